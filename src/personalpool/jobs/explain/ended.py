"""Finding the reason for each job that has ended without success."""

from __future__ import annotations

import contextlib
import functools

from personalpool.control.snapshot import Snapshot
from personalpool.errors import PoolError
from personalpool.htcondor import queue
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId
from personalpool.jobs import result
from personalpool.jobs.explain import dag_log, dags, last_run, reasons
from personalpool.jobs.explain.last_run import hold_before_removal
from personalpool.jobs.explain.matching import Matcher
from personalpool.jobs.explain.reasons import JobGroup, Reason
from personalpool.jobs.result import JobResult
from personalpool.jobs.track.follower import Follower

_MOST_READ = 20  # of a group's jobs, in search of one that has said something
_MOST_MATCHED = 100  # kinds of removed job that are held against the slots
_QUERY_SECONDS = 5
_SAME_WORK = ("Iwd", "Cmd", "Args", "Arguments", "In", "TransferInput", "Environment", "ProcId")
_SAME_NODE = ("DAGManNodesLog", "DAGNodeName", "ProcId")


def group_failed_jobs(snapshot: Snapshot, follower: Follower) -> list[JobGroup]:
    """By the way in which they failed, in job order."""
    judge = EndJudge(snapshot, follower)
    with follower.lock:
        failed = sorted(job for job, ended in follower.results.items() if not ended.succeeded)
    ways: dict[object, list[JobId]] = {}
    for job in failed:
        ways.setdefault(judge.likeness(job), []).append(job)
    groups: dict[object, JobGroup] = {}
    for ids in ways.values():
        reason = judge.reason(ids)
        groups.setdefault(reasons.key(reason), JobGroup(reason, [])).ids.extend(ids)
    found = [
        group._replace(ids=sorted(group.ids), prefix=follower.schedd.prefix)
        for group in groups.values()
    ]
    return sorted([*found, *never_made(follower)], key=lambda group: group.ids[0])


def never_made(follower: Follower) -> list[JobGroup]:
    with follower.lock:
        shortfalls = [reasons.NeverMade(*each) for each in follower.ledger.shortfalls.items()]
    return [JobGroup(reason, [reason.job], prefix=follower.schedd.prefix) for reason in shortfalls]


class EndJudge:
    def __init__(self, snapshot: Snapshot, follower: Follower) -> None:
        self._follower, self._layout = follower, snapshot.layout
        self._matcher = Matcher(snapshot.daemons, follower.schedd, _QUERY_SECONDS)
        self._matches_left = _MOST_MATCHED if snapshot.daemons.collector.is_working else 0

    def likeness(self, job: JobId) -> object:
        """Equal for jobs that one reason will do for."""
        ended = self._follower.results[job]
        ad = _values(ended)
        if dag_log.path_of(ad):
            return job
        if not ended.removed:
            return result.exit_of(ended), bool(self._made_good_by(job))
        requests = [ad.number(f"Request{name}") for name in ("Cpus", "Memory", "GPUs")]
        never_ran = (job.cluster, *requests) if _only_waited(ad) else None
        return (
            ad.text("RemoveReason"),
            hold_before_removal(ad),
            last_run.exit_of(ad),
            never_ran,
        )

    def reason(self, alike: list[JobId]) -> Reason:
        first = self._follower.results[alike[0]]
        ad = _values(first)
        if log := dag_log.path_of(ad):
            if not first.removed:
                return dags.failure(self._follower, first, log)
            dag = dags.so_far(self._follower, ad, log) if first.started_at else None
            held = hold_before_removal(ad)
            return reasons.Removed(ad.text("RemoveReason"), held, None, reasons.LastRun(), dag)
        # If they shared a file, only the last to end still has it.
        sample = (
            self._follower.results[job] for job in (*alike[:_MOST_READ], *alike[-_MOST_READ:])
        )
        runs = (last_run.for_ended_job(self._layout, each) for each in sample)
        run = next((run for run in runs if run.said), last_run.for_ended_job(self._layout, first))
        if first.removed:
            cause = self._why_no_slot_fitted(first) if _only_waited(ad) else None
            return reasons.Removed(ad.text("RemoveReason"), hold_before_removal(ad), cause, run)
        return reasons.Failed(result.exit_of(first), run.said, self._made_good_by(alike[0]))

    def _why_no_slot_fitted(self, removed: JobResult) -> reasons.NoSlotCause | None:
        if self._matches_left:
            self._matches_left -= 1
            with contextlib.suppress(PoolError):
                found = self._matcher.on_slots(removed.ad)
                may_fit = self._follower.schedd.settings.flocks or self._matcher.lacks_a_machine
                return found.cause if found and not may_fit else None
            self._matches_left = 0
        return None

    def _made_good_by(self, job: JobId) -> JobId | None:
        failed = self._follower.results[job]
        later = self._latest_successes.get(_work(_values(failed)))
        if later and later.cluster > job.cluster:
            submitted, ended = self._follower.results[later].submitted_at, failed.ended_at
            return later if submitted and ended and submitted >= ended else None
        return None

    @functools.cached_property
    def _latest_successes(self) -> dict[object, JobId]:
        with self._follower.lock:
            good = sorted(job for job, ended in self._follower.results.items() if ended.succeeded)
        return {_work(_values(self._follower.results[job])): job for job in good}


def _values(ended: JobResult) -> Ad:
    return result.artifacts(ended).ad.values()


def _work(ad: Ad) -> object:
    return tuple(map(ad.get, _SAME_NODE if ad.text("DAGNodeName") else _SAME_WORK))


def _only_waited(ad: Ad) -> bool:
    needs_a_slot = ad.integer("JobUniverse") not in (*queue.BESIDE_THE_SCHEDD, queue.GRID)
    return (
        needs_a_slot and queue.status_before(ad) == queue.IDLE and not ad.integer("NumShadowStarts")
    )
