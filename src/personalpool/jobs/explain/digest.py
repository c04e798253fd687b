"""A few lines on each of some jobs, for the report on a failed test or command."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from personalpool.control.snapshot import Snapshot
from personalpool.errors import PoolError
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId
from personalpool.htcondor.queue import Queued
from personalpool.jobs import listing, result
from personalpool.jobs.explain import ended, last_run, queued, reasons, words
from personalpool.jobs.explain.reasons import JobGroup
from personalpool.jobs.track.follower import Follower

_MOST_JOBS = 8
_ANSWER_SECONDS = 5


def lines(snapshot: Snapshot, follower: Follower) -> list[str]:
    """Stuck jobs come first, then those that failed, those under way and those that succeeded."""
    waiting, groups, found = [], [], []
    try:
        waiting = follower.sync(snapshot.running_now(follower.schedd), _ANSWER_SECONDS)
        groups = queued.of_followed(
            snapshot.daemons, follower, waiting, _ANSWER_SECONDS, in_depth=False
        )
    except PoolError as error:
        if snapshot.running or follower.ledger.pending:
            found.append(f"The jobs of the {follower.schedd.label} are not known: {error.what}")
    by_id = {job.id: job for job in waiting}
    found += [_of_group(snapshot, group) for group in ended.never_made(follower)]
    found += [_of_group(snapshot, group) for group in groups if group.ids[0] not in by_id]
    jobs = list(_in_order([group for group in groups if group.ids[0] in by_id], follower))
    judge = ended.EndJudge(snapshot, follower)
    for job in jobs[:_MOST_JOBS]:
        if job in follower.results:
            found.append("\n  ".join(_of_ended(snapshot, follower, judge, job)))
        else:
            found.append("\n  ".join(_of_queued(snapshot, follower, by_id[job])))
    if len(jobs) > _MOST_JOBS:
        found.append(f"and {len(jobs) - _MOST_JOBS} more jobs")
    return found


def _in_order(groups: list[JobGroup], follower: Follower) -> Iterator[JobId]:
    """One job of each group comes before the second of any, so that no reason is crowded out."""
    with follower.lock:
        results = dict(follower.results)
    stuck = [it.ids for it in groups if reasons.patience(it.reason) is not None]
    under_way = [it.ids for it in groups if reasons.patience(it.reason) is None]
    ways: dict[object, list[JobId]] = {}
    for job, each in sorted(results.items()):
        if not each.succeeded:
            ways.setdefault((job.cluster, each.returncode), []).append(job)
    kinds = [*stuck, *ways.values(), *under_way]
    yield from (ids[0] for ids in kinds)
    yield from (job for ids in kinds for job in ids[1:])
    yield from (job for job, each in results.items() if each.succeeded)


def _of_group(snapshot: Snapshot, group: JobGroup) -> str:
    return str(words.explanation(group, snapshot.layout))


def _of_queued(snapshot: Snapshot, follower: Follower, job: Queued) -> list[str]:
    name = f"Job {follower.schedd.prefix}{job.id}"
    with contextlib.suppress(PoolError, KeyError):  # the latter if it has just left
        schedd = snapshot.daemons.now(follower.schedd)
        ad = Ad.evaluating(schedd.classads([job.id], _ANSWER_SECONDS)[job.id])
        groups = queued.of_followed(
            snapshot.daemons, follower, [job], _ANSWER_SECONDS, in_depth=True
        )
        [told] = [words.explanation(it, snapshot.layout) for it in groups if it.ids == [job.id]]
        return [f"{name} {told.status}: {told.reason}", *told.details, *_facts(ad)]
    return [f"{name} {job.status}"]


def _of_ended(
    snapshot: Snapshot, follower: Follower, judge: ended.EndJudge, job: JobId
) -> list[str]:
    each = follower.results[job]
    ad = result.artifacts(each).ad.values()
    node = [f"Node: {ad.text('DAGNodeName')}"] if ad.text("DAGNodeName") else []
    how = f"signal {each.signal}" if each.signal else f"exit code {each.exit_code}"
    first = f"Job {each.id} " + ("removed" if each.removed else f"completed, {how}")
    reason = None if each.succeeded else judge.reason([job])
    if reason is None or isinstance(reason, reasons.Failed):
        details = words.quoted(last_run.of_ended(snapshot.layout, each).said)
    else:
        sentence, details, _ = words.of(reason, snapshot.layout)
        first += f": {sentence}"
    return [first, *node, *details, *_facts(ad)]


def _facts(ad: Ad) -> list[str]:
    machine = ad.text("RemoteHost") or ad.text("LastRemoteHost")
    return [f"command: {listing.command_of(ad)}", *([f"machine: {machine}"] if machine else [])]
