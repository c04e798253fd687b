"""Finding the reason for each job that has ended without success."""

from __future__ import annotations

import functools
from pathlib import Path

from personalpool.htcondor.ids import JobId, Selection
from personalpool.jobs import result
from personalpool.jobs.explain import dag_log, reasons
from personalpool.jobs.explain.reasons import JobGroup, Reason
from personalpool.jobs.result import JobResult
from personalpool.jobs.track.follower import Follower

_MOST_READ = 20  # of a group's jobs, in search of one that has said something


def of_followed(follower: Follower) -> list[JobGroup]:
    """By the way in which they failed, in job order."""
    with follower.lock:
        failed = sorted(job for job, ended in follower.results.items() if not ended.succeeded)
    ways: dict[object, list[JobId]] = {}
    for job in failed:
        ended = follower.results[job]
        values = result.artifacts(ended).ad.values()
        how = values.text("RemoveReason") if ended.removed else result.exit_of(ended)
        ways.setdefault((how, dag_log.path_of(values)), []).append(job)
    groups = [JobGroup(_reason(follower, ids), ids) for ids in ways.values()]
    return sorted([*groups, *never_made(follower)], key=lambda group: group.ids[0])


def _reason(follower: Follower, alike: list[JobId]) -> Reason:
    first = follower.results[alike[0]]
    values = result.artifacts(first).ad.values()
    if not first.removed and (log := dag_log.path_of(values)):
        return of_dag(follower, first, log)
    # If they shared a file, only the last to end still has it.
    sample = [follower.results[job] for job in (*alike[:_MOST_READ], *alike[-_MOST_READ:])]
    stderr = next(filter(None, map(_stderr, sample)), ())
    if first.removed:
        return reasons.Removed(values.text("RemoveReason"), stderr)
    return reasons.Failed(result.exit_of(first), stderr)


def of_dag(follower: Follower, dagman: JobResult, log: Path) -> Reason:
    return dag_log.failure(result.exit_of(dagman), log, functools.partial(_stderr_of, follower))


def never_made(follower: Follower) -> list[JobGroup]:
    with follower.lock:
        shortfalls = follower.ledger.shortfalls.items()
        return [JobGroup(reasons.NeverMade(job, words), [job]) for job, words in shortfalls]


def _stderr(ended: JobResult) -> tuple[str, ...]:
    return tuple(result.artifacts(ended).stderr_tail())


def _stderr_of(follower: Follower, nodes: list[JobId]) -> dict[JobId, tuple[str, ...]]:
    results = follower.of_others(Selection(jobs=frozenset(nodes))).results
    return {job: _stderr(ended) for job, ended in results.items()}
