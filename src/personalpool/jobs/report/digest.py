"""A few lines on each of some jobs, for the report on a failed test or command."""

from __future__ import annotations

import contextlib

from personalpool.control.snapshot import Snapshot
from personalpool.errors import PoolError
from personalpool.jobs import result
from personalpool.jobs.explain import ended, queued, words
from personalpool.jobs.track.follower import Follower

_MOST_JOBS = 8
_ANSWER_SECONDS = 5


def lines(snapshot: Snapshot, follower: Follower) -> list[str]:
    groups = []
    with contextlib.suppress(PoolError):
        waiting = follower.sync(snapshot.running_schedd(), _ANSWER_SECONDS)
        groups = queued.of_followed(snapshot.daemons, follower, waiting, _ANSWER_SECONDS)
    jobs = []
    for group in [*groups, *ended.never_made(follower)]:
        told = words.explanation(group, snapshot.layout)
        jobs += [[f"Job {id} {told.status}: {told.reason}", *told.details] for id in told.ids]
    for each in sorted(follower.results.values(), key=lambda each: each.succeeded):
        how = f"signal {each.signal}" if each.signal else f"exit code {each.exit_code}"
        said = [f"stderr: {line}" for line in result.artifacts(each).stderr_tail()]
        jobs.append(
            [f"Job {each.id} " + ("removed" if each.removed else f"completed, {how}"), *said]
        )
    found = ["\n  ".join(job) for job in jobs[:_MOST_JOBS]]
    if len(jobs) > _MOST_JOBS:
        found.append(f"and {len(jobs) - _MOST_JOBS} more jobs")
    return found
