"""A job's peak memory and disk, as the keeper measured them.

This is the only source of those figures for a result, a row of a report and a rehearsal. HTCondor's
own are samples, taken seconds apart, so they are never used in place of a missing measurement.
"""

from __future__ import annotations

import json
import math
import re
from typing import NamedTuple

from personalpool.htcondor.cursor import WHOLE_LINES, Cursor
from personalpool.system.measurement_file import FORMAT, measurements_file

_LINE_OF_A_JOB = re.compile(r'(\{"format": \d+, "job": ("[^"\n]*").*)')


class MeasuredUsage(NamedTuple):
    """The most that any run of a job used. What was not measured is None."""

    memory_mb: int | None = None
    disk_mb: int | None = None
    cpu_seconds: float | None = None


def cursor(log_dir: str) -> Cursor:
    return Cursor(log_dir and measurements_file(log_dir), WHOLE_LINES)


class UsageLog:
    """The measurements from a place in their file on.

    A line is parsed only when its job is asked for, because most may be those of other jobs.
    """

    def __init__(self, place: Cursor) -> None:
        self._place = place
        self._unparsed: dict[str, list[str]] = {}  # by the job's id, as JSON writes it
        self._peaks: dict[str, dict[str, float]] = {}

    def update(self) -> None:
        """Take in the lines that were written since the last call."""
        for lines in self._place.read():
            for line, job in _LINE_OF_A_JOB.findall(lines.decode(errors="replace")):
                self._unparsed.setdefault(job, []).append(line)

    def for_job(self, global_job_id: str) -> MeasuredUsage:
        for line in self._unparsed.pop(json.dumps(global_job_id), ()):
            try:
                record = json.loads(line)
            except ValueError:  # a full disk has cut it short
                continue
            if record.get("format") == FORMAT:
                peaks = self._peaks.setdefault(global_job_id, {})
                for key in ("memory_kib", "disk_kib", "cpu_seconds"):  # 0.3.0 measured no disk
                    peaks[key] = max(peaks.get(key, 0), record.get(key, 0))
        peaks = self._peaks.get(global_job_id, {})
        memory, disk = whole_mib(peaks.get("memory_kib")), whole_mib(peaks.get("disk_kib"))
        return MeasuredUsage(memory, disk, peaks.get("cpu_seconds"))


def whole_mib(kib: float | None) -> int | None:
    return math.ceil(kib / 1024) if kib else None
