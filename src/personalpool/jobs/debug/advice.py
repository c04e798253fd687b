"""Which jobs `pool debug` can enter, and the line with which a report points to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from personalpool.htcondor import queue
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId
from personalpool.jobs import result
from personalpool.jobs.track.follower import Follower
from personalpool.slot.job import VISIT

_VANILLA = 5  # the JobUniverse of containers too


def can_be_visited(ad: Ad) -> bool:
    return ad.integer("JobUniverse") == _VANILLA and not ad.text(VISIT)


def line(followers: Sequence[Follower]) -> str:
    """For the last of their jobs that failed, or else is held. It is empty if there is none."""
    for follower in followers:
        if job := max(_failed(follower), default=None) or max(_held(follower), default=None):
            name = f"{follower.schedd.prefix}{job}"
            command = follower.schedd.layout.command(f"debug {name}")
            return f"To open a shell in a new sandbox of job {name}: {command}"
    return ""


def _failed(follower: Follower) -> Iterator[JobId]:
    """From the schedd's files, so that it need not run."""
    follower.follow()
    for job, ended in follower.latest_results().items():
        has_failed = not (ended.succeeded or ended.removed)
        if has_failed and can_be_visited(result.artifacts(ended).ad.values()):
            yield job


def _held(follower: Follower) -> Iterator[JobId]:
    if follower.schedd.is_working and not follower.ledger.counts()[queue.HELD]:
        return  # a large queue's file takes seconds to read
    stored = queue.stored_ads(follower.schedd.queue_file, ("JobStatus", "JobUniverse", VISIT))
    for job, ad in stored.items():
        if follower.is_superseded(job):
            continue
        if job in follower.selection and queue.status_of(ad) == queue.HELD and can_be_visited(ad):
            yield job
