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
_DECODER, _ENCODER = json.JSONDecoder(), json.JSONEncoder()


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
        self._peaks: dict[str, MeasuredUsage] = {}

    def update(self) -> None:
        """Take in the lines that were written since the last call."""
        for lines in self._place.read():
            for line, quoted in _LINE_OF_A_JOB.findall(lines.decode(errors="replace")):
                self._unparsed.setdefault(quoted, []).append(line)

    def for_job(self, global_job_id: str) -> MeasuredUsage:
        if lines := self._unparsed.pop(_ENCODER.encode(global_job_id), None):
            self._take(global_job_id, lines)
        return self._peaks.get(global_job_id) or MeasuredUsage()

    def _take(self, global_job_id: str, lines: list[str]) -> None:
        records = []
        for line in lines:
            try:
                record, _ = _DECODER.raw_decode(line)
            except ValueError:  # a full disk has cut it short
                continue
            if record.get("format") == FORMAT:  # 0.3.0 measured no disk
                records.append(
                    (
                        record.get("memory_kib", 0),
                        record.get("disk_kib", 0),
                        record.get("cpu_seconds", 0),
                    )
                )
        if before := self._peaks.get(global_job_id):
            records.append(
                ((before.memory_mb or 0) * 1024, (before.disk_mb or 0) * 1024, before.cpu_seconds)
            )
        if records:
            memory_kib, disk_kib, cpu_seconds = map(max, zip(*records, strict=True))
            self._peaks[global_job_id] = MeasuredUsage(
                whole_mib(memory_kib), whole_mib(disk_kib), cpu_seconds
            )


def whole_mib(kib: float | None) -> int | None:
    return math.ceil(kib / 1024) if kib else None
