"""Finding the reason for each job that has ended without success."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

from personalpool.control.snapshot import Snapshot
from personalpool.errors import PoolError
from personalpool.htcondor import queue
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId
from personalpool.jobs import result
from personalpool.jobs.explain import dag_log, dags, error_text, last_run, reasons
from personalpool.jobs.explain.dag_state import DagState
from personalpool.jobs.explain.last_run import hold_before_removal
from personalpool.jobs.explain.matching import Matcher
from personalpool.jobs.explain.reasons import JobGroup, Reason
from personalpool.jobs.result import JobResult
from personalpool.jobs.track.follower import Follower

_MOST_READ = 20  # of a group's jobs, in search of one that has said something
_MOST_MATCHED = 100  # kinds of removed job that are held against the slots
_MOST_ERRORS = 20  # that are shown apart, among the jobs with one exit status
_QUERY_SECONDS = 5
_SAME_WORK = ("Iwd", "Cmd", "Args", "Arguments", "In", "TransferInput", "Environment", "ProcId")
_REMOVED = "Its factory was removed."
_SAME_NODE = ("DAGManNodesLog", "DAGNodeName", "ProcId")


def group_failed_jobs(
    snapshot: Snapshot, follower: Follower, *, by_error: bool = True
) -> list[JobGroup]:
    """By the way in which they failed, in job order. `by_error` reads each job's stderr."""
    judge = EndJudge(snapshot, follower)
    failed = sorted(job for job, ended in follower.latest_results().items() if not ended.succeeded)
    failed = _without_settled_nodes(snapshot, follower, failed)
    ways: dict[object, list[JobId]] = {}
    for job in failed:
        ways.setdefault(judge.likeness(job), []).append(job)
    groups: dict[object, JobGroup] = {}
    for alike in ways.values():
        for reason, ids in judge.by_error(alike) if by_error else [(judge.reason(alike), alike)]:
            groups.setdefault(reasons.key(reason), JobGroup(reason, [])).ids.extend(ids)
    found = [
        group._replace(ids=sorted(group.ids), prefix=follower.schedd.prefix)
        for group in groups.values()
    ]
    return sorted([*found, *never_made(follower)], key=lambda group: group.ids[0])


def _without_settled_nodes(
    snapshot: Snapshot, follower: Follower, failed: list[JobId]
) -> list[JobId]:
    """Where its DAG is explained too, a job is no failure if DAGMan retried it or forgave it."""
    by_dagman: dict[JobId, list[JobId]] = {}
    for job in failed:
        if cluster := _values(follower.results[job]).integer("DAGManJobId"):
            by_dagman.setdefault(JobId(cluster, 0), []).append(job)
    ads = {job: _values(follower.results[job]) for job in by_dagman if job in follower.results}
    running = [job for job in by_dagman if job in follower.ledger.pending]
    schedd = snapshot.daemons.now(follower.schedd)
    if running and snapshot.running and schedd.is_working:
        with contextlib.suppress(PoolError):
            classads = schedd.classads(running, _QUERY_SECONDS)
            ads |= {job: Ad.evaluating(classad) for job, classad in classads.items()}
    settled: set[JobId] = set()
    for dagman, ad in ads.items():
        if log := dag_log.path_of(ad):
            dag = DagState(snapshot.layout, ad, log, has_ended=dagman not in running)
            clusters = dag.settled_clusters()
            settled.update(job for job in by_dagman[dagman] if job.cluster in clusters)
    # All that failed within such a sub-DAG goes with it. Its DAGMan is older than its nodes.
    for dagman, jobs in sorted(by_dagman.items()):
        settled.update(jobs if dagman in settled else ())
    return [job for job in failed if job not in settled]


def never_made(follower: Follower) -> list[JobGroup]:
    """A removed job stands for the rest of its factory, until a retry takes its place."""
    with follower.lock:
        ledger = follower.ledger
        removals = ledger.cut_off_by_removal().items()
        lacking = {job: _REMOVED for job, removed in removals if removed in ledger.superseded}
        shortfalls = [reasons.NeverMade(*each) for each in (lacking | ledger.shortfalls).items()]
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

    def by_error(self, alike: list[JobId]) -> Iterator[tuple[Reason, list[JobId]]]:
        """The reasons of jobs that ended in one way, and whose errors may differ."""
        reason = self.reason(alike)
        if len(alike) == 1 or not isinstance(reason, reasons.Failed) or reason.made_good_by:
            yield reason, alike
            return
        by_error: dict[str, list[JobId]] = {}
        errors = {job: self._error(job) for job in alike}
        for job, error in errors.items():
            by_error.setdefault(error_text.likeness(error), []).append(job)
        commonest_first = sorted(by_error.values(), key=len, reverse=True)
        shown = _MOST_ERRORS if len(by_error) > _MOST_ERRORS + 1 else len(by_error)
        for ids in commonest_first[:shown]:
            own = self.reason(ids)
            if isinstance(own, reasons.Failed):
                own = own._replace(errors_vary=len({errors[job] for job in ids}) > 1)
            yield own, ids
        if rest := commonest_first[shown:]:
            others = reason._replace(said=None, other_errors=len(rest))
            yield others, [job for ids in rest for job in ids]

    def _error(self, job: JobId) -> str:
        """A site's job wrapper has kept the stderr of a job that discards it."""
        ended = self._follower.results[job]
        if result.artifacts(ended).output("stderr"):
            return error_text.of_job(ended)
        said = last_run.with_wrapper_report(self._layout, _values(ended), reasons.LastRun()).said
        return error_text.of_lines(list(said.lines)) if said else ""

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
