"""Whether a rehearsal ran out of room on this machine, which says nothing of the site.

Any step may be the one to fail, each in words of its own, and some then delete what they wrote. So
the disk itself is watched for as long as the rehearsal runs.
"""

from __future__ import annotations

import dataclasses
import os
import tempfile
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from personalpool.errors import JobError
from personalpool.sites.findings import Finding, Rehearsal
from personalpool.sites.rehearse.runs import JobRun
from personalpool.spec import units
from personalpool.system import storage

KIND = "room"  # of its finding
_LOOK_EVERY = 0.05  # seconds
_MARGIN = 128 * 2**20  # what a fast program could write and delete between two looks
_PROBE = 4096  # bytes. Only a write shows a quota.
_FEWEST_INODES = 50  # daemons make and delete some as they start
_HOPELESS_AFTER = 3  # seconds without room
_TRANSFER_HOLDS = (12, 13)  # their subcode is the errno
# Findings of these kinds have no cause of their own, so a write that failed may be behind them.
_UNEXPLAINED_KINDS = ("failed", "held", "stuck", "crash", "output")

# The schedd starts DAGMan or a local job only if this machine has the disk that it requests. A
# site's default request is meant for a slot.
SETTINGS = {
    "JOB_TRANSFORM_NAMES": "$(JOB_TRANSFORM_NAMES) PersonalPoolRoom",
    "JOB_TRANSFORM_PersonalPoolRoom": "REQUIREMENTS JobUniverse == 7 || JobUniverse == 12\n"
    "SET RequestDisk DiskUsage",
}


class NoRoomError(JobError):
    """Ends the wait for jobs, since daemons that cannot write may never finish them."""


class RoomWatch:
    """Watches the disk of `directory` within a `with` block."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._full_since: float | None = None
        self.has_run_out = self._was_tight = False
        self._free_at_first = self._look()

    def __enter__(self) -> RoomWatch:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._is_over.wait(_LOOK_EVERY):
            self._look()

    def _look(self) -> int:
        """Returns the bytes that are free."""
        disk = os.statvfs(self._directory)
        free = disk.f_bavail * disk.f_frsize
        self._was_tight |= bool(disk.f_blocks) and free < _MARGIN  # some disks tell no size
        lacks_inodes = disk.f_files and disk.f_favail < _FEWEST_INODES
        if lacks_inodes or storage.is_full(self._directory) or not self._has_room_for(_PROBE):
            self.has_run_out = True
            self._full_since = self._full_since or time.monotonic()
        else:
            self._full_since = None
        return free

    def _has_room_for(self, size: int) -> bool:
        try:
            with tempfile.TemporaryFile(dir=self._directory) as file:
                os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            return error.errno not in storage.DISK_FULL
        return True

    def raise_if_hopeless(self) -> None:
        since = self._full_since
        if since and time.monotonic() - since > _HOPELESS_AFTER:
            raise NoRoomError(f"There is no room left in {self._directory}.")

    def note_holds(self, runs: Iterable[JobRun]) -> None:
        for run in runs:
            is_a_transfer = run.values.integer("HoldReasonCode") in _TRANSFER_HOLDS
            if is_a_transfer and run.values.integer("HoldReasonSubCode") in storage.DISK_FULL:
                self.has_run_out = True

    def explains(self, error: BaseException | None) -> bool:
        """Whether this error of the rehearsal's own came from a lack of room."""
        self._look()
        while error:
            if isinstance(error, OSError) and error.errno in storage.DISK_FULL:
                self.has_run_out = True
            error = error.__cause__ or error.__context__
        return self.has_run_out

    def qualified(self, report: Rehearsal) -> Rehearsal:
        """The report, in which no finding holds for the site that a lack of room may have made."""
        doubtful = report.findings
        if not self.has_run_out:
            doubtful = [each for each in doubtful if _may_be_a_failed_write(each)]
            if not doubtful or (not self._was_tight and self._has_room_for(_MARGIN)):
                return report
        findings = [_without_blame(each) if each in doubtful else each for each in report.findings]
        return dataclasses.replace(report, findings=[self._finding(), *findings])

    def _finding(self) -> Finding:
        verb = "ran out of" if self.has_run_out else "may have run out of"
        free = units.format_size(self._free_at_first // 2**20)
        return Finding(
            KIND,
            f"The rehearsal {verb} room on this machine, in {self._directory}.",
            "Set TMPDIR to a directory with more room, or rehearse with smaller inputs.",
            (f"Its disk had {free} free at the start. A quota may allow less.",),
            lack=True,
        )


def _without_blame(finding: Finding) -> Finding:
    return finding if finding.lack else dataclasses.replace(finding, lack=True, remedy="")


def _may_be_a_failed_write(finding: Finding) -> bool:
    return not finding.rule and finding.kind in _UNEXPLAINED_KINDS
