"""Finding ended jobs' ads in the schedd's history files, without holding them in memory."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import threading
import weakref
from collections.abc import Collection
from pathlib import Path

from personalpool.jobs.events import JobId
from personalpool.lifecycle.queue import (
    COMPLETED,
    REMOVED,
)

_BANNER = re.compile(rb"\*\*\* .*ClusterId ?= ?(\d+) ProcId ?= ?(\d+)")


class History:
    """The ads of some clusters. Files stay open once read, so rotation or deletion loses none."""

    def __init__(self, path: Path) -> None:
        """Made before the jobs are submitted: what the files hold so far is skipped."""
        self._path = path
        self._lock = threading.Lock()
        self._scanned = {stat.st_ino: stat.st_size for _, stat in self._files()}
        self._open: dict[int, int] = {}
        self._places: dict[JobId, tuple[int, int, int]] = {}
        self.clusters: Collection[int] = ()
        weakref.finalize(self, _close, self._open)

    def find(self, job: JobId) -> str | None:
        with self._lock:
            if job not in self._places:
                self._scan()
            place = self._places.get(job)
        return os.pread(*place).decode(errors="replace") if place else None

    def jobs(self) -> list[JobId]:
        with self._lock:
            self._scan()
            return list(self._places)

    def has_all(self, jobs: Collection[JobId]) -> bool:
        with self._lock:
            self._scan()
            return all(job in self._places for job in jobs)

    def _files(self) -> list[tuple[str, os.stat_result]]:
        found = []
        for name in glob.glob(glob.escape(str(self._path)) + "*"):
            with contextlib.suppress(FileNotFoundError):
                found.append((name, os.stat(name)))
        return found

    def _scan(self) -> None:
        for name, stat in self._files():
            if stat.st_size == self._scanned.get(stat.st_ino):
                continue
            with (
                contextlib.suppress(FileNotFoundError, IsADirectoryError),
                open(name, "rb") as file,
            ):
                inode = os.fstat(file.fileno()).st_ino
                start = self._scanned.get(inode, 0)
                start = position = file.seek(start if start <= stat.st_size else 0)
                for line in file:
                    if line.startswith(b"***") and line.endswith(b"\n"):
                        banner = _BANNER.match(line)
                        if banner and int(banner[1]) in self.clusters:
                            if inode not in self._open:
                                self._open[inode] = os.dup(file.fileno())
                            job = (int(banner[1]), int(banner[2]))
                            self._places[job] = (self._open[inode], position - start, start)
                        start = position + len(line)
                    position += len(line)
                self._scanned[inode] = start


def ending(ad: str) -> tuple[str, int | None, int | None]:
    """An ended job's status, exit code and signal."""
    numbers = dict(re.findall(r"^(JobStatus|ExitCode|ExitSignal) = (\d+)$", ad, re.MULTILINE))
    if numbers.get("JobStatus") != "4":
        return REMOVED, None, None
    if re.search("^ExitBySignal = true$", ad, re.MULTILINE):
        return COMPLETED, None, int(numbers.get("ExitSignal", 0))
    return COMPLETED, int(numbers.get("ExitCode", 0)), None


def _close(descriptors: dict[int, int]) -> None:
    for descriptor in descriptors.values():
        os.close(descriptor)
