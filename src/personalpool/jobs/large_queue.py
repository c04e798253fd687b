"""Getting the picture of a large queue without listing all of it."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from personalpool.htcondor.queue import Queued
from personalpool.htcondor.schedd import Schedd
from personalpool.slot.job import NO_VISIT

_ONLY_WAITS = (
    "JobStatus == 1 && JobUniverse == 5 && NumShadowStarts is undefined && isInteger(AutoClusterId)"
    f" && {NO_VISIT}"
)
_A_FEW = ("-limit", "20")
_MOST_SAMPLES = 4  # after which the rest is listed


def sample(schedd: Schedd, timeout: float) -> tuple[list[Queued], int]:
    """Every job, but of those that only wait, a few of each kind. Also the number of all."""
    with ThreadPoolExecutor(2) as threads:
        idle_count = threads.submit(schedd.count, _ONLY_WAITS, timeout)
        others = threads.submit(schedd.queued, f"!({_ONLY_WAITS}) && {NO_VISIT}", timeout=timeout)
        idle: list[Queued] = []
        for limit in [*[_A_FEW] * _MOST_SAMPLES, ()]:
            seen = ", ".join(map(str, {job.group for job in idle}))
            unseen = f"{_ONLY_WAITS} && !member(AutoClusterId, {{{seen}}})"
            more = schedd.queued(unseen, *limit, timeout=timeout)
            if not more:
                break
            idle += more
    jobs = sorted({job.id: job for job in idle + others.result()}.values())
    return jobs, len(jobs) + max(0, idle_count.result() - len(idle))
