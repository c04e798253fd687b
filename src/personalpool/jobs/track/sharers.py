"""Finding the queued jobs that name the same output file as a job that has ended."""

from __future__ import annotations

import functools
import os
import re
import threading
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from personalpool.errors import PoolError
from personalpool.htcondor import queue
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.cursor import WHOLE_LINES, Cursor
from personalpool.htcondor.ids import JobId
from personalpool.htcondor.schedd import Schedd

_NAMING = ("Iwd", "Out", "Err", "TransferOutputRemaps", "PersonalPoolRun")
_ATTRIBUTES = (
    *_NAMING,
    *("ClusterId", "ProcId", "JobStatus", "JobUniverse", "NumJobStarts", "JobCurrentStartDate"),
    *("ShouldTransferFiles", "TransferInStarted", "StreamOut", "StreamErr"),
    *("CompletionDate", "ExitCode", "ExitBySignal"),
)
_NAMES = "|".join(_NAMING)
# In the queue's file, 101 makes an ad, 102 destroys one, and 103 sets an attribute.
_CHANGE = re.compile(rf"\n10([12]|3(?= \S+ (?:{_NAMES}) )) (\d+)\.(-?\d+)(?: ({_NAMES}) (.*))?")
_QUERY_SECONDS = 5
_MOST_QUEUES = 16

FilesOf = Callable[[Ad], Collection[str]]


def started_jobs(
    schedd: Schedd, files: Collection[str], files_of: FilesOf, ended: Collection[JobId]
) -> list[Ad]:
    """Those that name one of `files`, unless they have `ended`.

    The queue's file tells who names a file, so the schedd is asked only if one is shared.
    """
    naming = _index(schedd.queue_file, os.getpid()).jobs_naming(files, files_of)
    if not (sharers := {job for job in naming if job not in ended}):
        return []
    ads: Iterable[Ad]
    try:
        ads = schedd.query("JobCurrentStartDate > 0", _ATTRIBUTES, timeout=_QUERY_SECONDS)
    except PoolError:  # second best, because a schedd may be late in writing down a start
        ads = queue.stored_ads(schedd.queue_file, _ATTRIBUTES).values()
    return [ad for ad in ads if JobId.from_ad(ad) in sharers]


@functools.lru_cache(_MOST_QUEUES)
def _index(queue_file: Path, pid: int) -> _FileIndex:
    """One for all of a process's submissions, or each would read the whole queue again."""
    return _FileIndex(queue_file)


class _FileIndex:
    def __init__(self, queue_file: Path) -> None:
        self._lock = threading.Lock()
        self._cursor = Cursor(str(queue_file), WHOLE_LINES, with_rotated=False)
        self._values: dict[JobId, dict[str, str]] = {}  # also of the clusters' own ads
        self._changed: set[JobId] = set()
        self._files: dict[JobId, Collection[str]] = {}
        self._jobs: dict[str, set[JobId]] = {}

    def jobs_naming(self, files: Collection[str], files_of: FilesOf) -> set[JobId]:
        with self._lock:
            for lines in self._cursor.read():
                self._take("\n" + lines.decode(errors="surrogateescape"))
            for job in self._changed:
                self._update(job, files_of)
            self._changed.clear()
            return {job for file in files for job in self._jobs.get(file, ())}

    def _take(self, text: str) -> None:
        for operation, cluster, proc, name, value in _CHANGE.findall(text):
            job = JobId(int(cluster), int(proc))
            if operation == "1":
                self._values[job] = {}
            elif operation == "2":
                self._values.pop(job, None)
            elif name:
                self._values.setdefault(job, {})[name] = value
            self._changed.add(job)

    def _update(self, job: JobId, files_of: FilesOf) -> None:
        for file in self._files.pop(job, ()):
            self._jobs[file].discard(job)
            if not self._jobs[file]:
                del self._jobs[file]
        if job.proc >= 0 and job in self._values:
            values = self._values.get(JobId(job.cluster, -1), {}) | self._values[job]
            self._files[job] = files_of(Ad.from_expressions(values))
            for file in self._files[job]:
                self._jobs.setdefault(file, set()).add(job)
