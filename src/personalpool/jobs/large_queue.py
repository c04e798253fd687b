"""Getting the picture of a large queue without listing all of it."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor

from personalpool.htcondor.queue import Queued
from personalpool.htcondor.schedd import Schedd

_ONLY_WAITS = (
    "JobStatus == 1 && JobUniverse == 5 && NumShadowStarts is undefined && isInteger(AutoClusterId)"
)
_A_FEW = ("-limit", "20")
_MOST_SAMPLES = 4  # after which the rest is listed


def sample(schedd: Schedd, timeout: float) -> tuple[list[Queued], int]:
    """Every job, but of a crowd that only waits, a few of each group. Also their number."""
    with ThreadPoolExecutor(2) as threads:
        crowd_size = threads.submit(schedd.count, _ONLY_WAITS, timeout)
        others = threads.submit(schedd.queued, f"!({_ONLY_WAITS})", timeout=timeout)
        crowd: list[Queued] = []
        for limit in [*[_A_FEW] * _MOST_SAMPLES, ()]:
            seen = ", ".join(map(str, {job.group for job in crowd}))
            unseen = f"{_ONLY_WAITS} && !member(AutoClusterId, {{{seen}}})"
            more = schedd.queued(unseen, *limit, timeout=timeout)
            if not more:
                break
            crowd += more
    jobs = sorted({job.id: job for job in crowd + others.result()}.values())
    return jobs, len(jobs) + max(0, crowd_size.result() - len(crowd))
