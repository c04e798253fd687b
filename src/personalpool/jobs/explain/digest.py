"""A few lines on each of some jobs, for the report on a failed test or command."""

from __future__ import annotations

import contextlib
import dataclasses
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
        groups = queued.group_followed_jobs(
            snapshot.daemons, follower, waiting, _ANSWER_SECONDS, in_depth=False
        )
    except PoolError as error:
        if snapshot.running or follower.ledger.pending:
            found.append(f"The jobs of the {follower.schedd.label} are not known: {error.what}")
    by_id = {job.id: job for job in waiting}
    unmade = [group for group in groups if group.ids[0] not in by_id]
    for group in (*ended.never_made(follower), *unmade):
        found.append(str(words.explanation(group, snapshot.layout)))
    jobs = list(_in_order([group for group in groups if group.ids[0] in by_id], follower))
    judge = ended.EndJudge(snapshot, follower)
    for job in jobs[:_MOST_JOBS]:
        if job in follower.results:
            found.append(_describe_ended(snapshot, follower, judge, job))
        else:
            found.append(_describe_queued(snapshot, follower, by_id[job]))
    if len(jobs) > _MOST_JOBS:
        found.append(f"and {len(jobs) - _MOST_JOBS} more jobs")
    return found


def _in_order(groups: list[JobGroup], follower: Follower) -> Iterator[JobId]:
    """One job of each group comes before the second of any, so that no reason is crowded out."""
    results = follower.latest_results()
    stuck = [group.ids for group in groups if reasons.patience(group.reason) is not None]
    under_way = [group.ids for group in groups if reasons.patience(group.reason) is None]
    ways: dict[object, list[JobId]] = {}
    for job, each in sorted(results.items()):
        if not each.succeeded:
            ways.setdefault((job.cluster, each.returncode), []).append(job)
    kinds = [*stuck, *ways.values(), *under_way]
    yield from (ids[0] for ids in kinds)
    yield from (job for ids in kinds for job in ids[1:])
    yield from (job for job, each in results.items() if each.succeeded)


def _describe_queued(snapshot: Snapshot, follower: Follower, job: Queued) -> str:
    with contextlib.suppress(PoolError, KeyError):  # the latter if it has just left the queue
        schedd = snapshot.daemons.now(follower.schedd)
        ad = Ad.evaluating(schedd.classads([job.id], _ANSWER_SECONDS)[job.id])
        groups = queued.group_followed_jobs(
            snapshot.daemons, follower, [job], _ANSWER_SECONDS, in_depth=True
        )
        [group] = [group for group in groups if group.ids == [job.id]]
        return _explained(snapshot, group, ad)
    return f"Job {follower.schedd.prefix}{job.id} {job.status}"


def _describe_ended(
    snapshot: Snapshot, follower: Follower, judge: ended.EndJudge, job: JobId
) -> str:
    each = follower.results[job]
    ad = result.artifacts(each).ad.values()
    node = ad.text("DAGNodeName")
    reason = None if each.succeeded else judge.reason([job])
    if reason is not None and not isinstance(reason, reasons.Failed):
        group = JobGroup(
            reason, [job], nodes=(node,) if node else (), prefix=follower.schedd.prefix
        )
        return _explained(snapshot, group, ad)
    # A job that simply exited needs no explanation, only its status and its last output.
    how = f"signal {each.signal}" if each.signal else f"exit code {each.exit_code}"
    output = words.quoted(last_run.for_ended_job(snapshot.layout, each).said)
    node_line = f"Node: {node}" if node else ""
    return words.paragraph(f"Job {each.id} completed, {how}", node_line, *output, *_facts(ad))


def _explained(snapshot: Snapshot, group: JobGroup, ad: Ad) -> str:
    """Without the remedy, since the pool of a failed test is gone by the time that it is read."""
    explanation = dataclasses.replace(words.explanation(group, snapshot.layout), remedy="")
    return words.paragraph(str(explanation), *_facts(ad))


def _facts(ad: Ad) -> list[str]:
    machine = ad.text("RemoteHost") or ad.text("LastRemoteHost")
    return [f"command: {listing.command_of(ad)}", *([f"machine: {machine}"] if machine else [])]
