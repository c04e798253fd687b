"""The memory and disk that the rehearsed jobs used, also those that had not ended."""

from __future__ import annotations

import math
from collections.abc import Iterator

from personalpool.report import summary
from personalpool.sites.findings import Usage
from personalpool.sites.rehearse.runs import JobRun


def by_submit_file(runs: list[JobRun]) -> Iterator[Usage]:
    by_file: dict[str, list[JobRun]] = {}
    for run in runs:
        # The job wrapper reports only at a job's end, but it measures from the start.
        is_measured = run.measured.memory_mb is not None
        if run.seen.get("breach") != "start" and (run.seen or is_measured):
            by_file.setdefault(run.source.name, []).append(run)
    for file, same in by_file.items():
        memory = max(filter(None, (run.measured.memory_mb for run in same)), default=None)
        disk = max(filter(None, (run.measured.disk_mb for run in same)), default=None)
        yield Usage(
            file=file,
            jobs=len(same),
            memory_mb=memory,
            requested_memory_mb=max(_requested(run, "Memory") for run in same),
            suggested_memory_mb=summary.enough(memory) if memory else None,
            disk_mb=disk,
            requested_disk_mb=math.ceil(max(_requested(run, "Disk") for run in same) / 1024),
            suggested_disk_mb=summary.enough(disk) if disk else None,
        )


def _requested(run: JobRun, resource: str) -> int:
    """Before the site has rounded it up."""
    asked = run.values.number(f"UsersRequest{resource}") or run.values.number(f"Request{resource}")
    return math.ceil(asked or 0)
