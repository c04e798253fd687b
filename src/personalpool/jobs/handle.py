"""`Jobs`: what `submit` and `jobs` return."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import warnings
from collections import Counter
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import personalpool
from personalpool.control.snapshot import observe
from personalpool.errors import JobError, NoJobsWarning, OptionError, PoolError
from personalpool.htcondor.events import JobEvent
from personalpool.htcondor.ids import JobId, abbreviate
from personalpool.htcondor.queue import (
    COMPLETED,
    ENDED,
    HELD,
    REMOVED,
    RUNNING,
    SCHEDULER,
    STATUS_CODES,
    STATUSES,
    JobStatus,
)
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs import actions, listing, preconditions, removal
from personalpool.jobs.debug import advice
from personalpool.jobs.explain import dag_log, dags, ended, queued, words
from personalpool.jobs.explain.reasons import JobGroup
from personalpool.jobs.explain.words import Explanation
from personalpool.jobs.listing import JobInfo
from personalpool.jobs.result import JobResult
from personalpool.jobs.track import choosing
from personalpool.jobs.track.follower import Follower
from personalpool.jobs.track.ledger import Ledger
from personalpool.jobs.waiting import Watch
from personalpool.spec import units
from personalpool.spec.units import Duration
from personalpool.system.waiting import Deadline, offload

_REMOVE_SECONDS = 60
_EXPLAIN_SECONDS = 30
_PROGRESS_EVERY = 0.03
_CHOOSE_EVERY = 0.25
_CHOOSE_SECONDS = 1.5  # for the answer, after the time-out
_IDS_IN_A_REPR = 3
_MOST_JOBS = 2**31 - 1
_NO_JOBS = (
    "There was no job to wait for, so the empty result shows no success. If the jobs come from"
    ' another thread, call wait_for("running") first. If they came, they went to another pool.'
)


@dataclass(frozen=True)
class Progress:
    """How far a wait is. For a DAG, it counts nodes."""

    done: int
    total: int  # 0 while that is unknown
    nodes: tuple[str, ...]  # the DAG nodes that are in the queue, the running ones first


class Jobs:
    """Some jobs of a pool: those of one submission, one DAG's DAGMan, or anyone's.

    No wait just times out. A held job raises `JobHeldError`, one that can never match
    `JobUnmatchableError`, one that cannot go on for another reason `JobStuckError`, and a pool
    that has ended its own error. The jobs stay in the queue.

    Whatever needs the queue raises `NotRunningError` if the pool is down, and `PoolFailedError`
    if its schedd does not answer.
    """

    def __init__(
        self,
        followers: Sequence[Follower],
        warnings: Sequence[str] = (),
        dag_log: Path | None = None,
    ) -> None:
        self._followers = followers  # one for each schedd, in the pool's order
        self._layout = followers[0].schedd.layout
        self._warnings = tuple(warnings)
        self._dag_log = dag_log

    @property
    def cluster(self) -> int:
        """The first, if there are several. Raises `JobError` if there is no job."""
        if clusters := self.clusters:
            return clusters[0]
        raise JobError("There is no job, and so no cluster.")

    @property
    def clusters(self) -> list[int]:
        """The number of each cluster, in order. Raises `JobError` for an id that names no job."""
        found = []
        for follower in self._followers:
            with self._up_to_date(follower) as ledger:
                made = {job.cluster for job in (*ledger.pending, *ledger.ended, *ledger.lost)}
                found += sorted({*made, *ledger.unfinished_clusters(), *ledger.selection.clusters})
        return found

    @property
    def ids(self) -> list[str]:
        """Like "12.0", with a factory's unmade jobs. Raises `JobError` for an unknown id."""
        found = []
        for follower in self._followers:
            with self._up_to_date(follower) as ledger:
                found += [f"{follower.schedd.prefix}{job}" for job in ledger.ids()]
        return found

    @property
    def warnings(self) -> tuple[str, ...]:
        """What HTCondor warned of when they were submitted."""
        return self._warnings

    def __len__(self) -> int:
        total = 0
        for follower in self._followers:
            with self._up_to_date(follower) as ledger:
                total += len(ledger)
        return total

    def __repr__(self) -> str:
        first, total = [], 0
        for follower in self._followers:
            with follower.lock:
                follower.follow()
                ids = itertools.islice(follower.ledger.ids(), _IDS_IN_A_REPR)
                first += [f"{follower.schedd.prefix}{job}" for job in ids]
                total += len(follower.ledger)
        return f"Jobs({abbreviate(first, _IDS_IN_A_REPR, total)})"

    # Waiting

    def wait(
        self,
        timeout: Duration | None = None,
        *,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> list[JobResult]:
        """Wait until every job has ended and left the queue. The results are in job order.

        Of a job that was retried, only the latest try counts, and has a result here.
        With no job it returns an empty list, and warns with `NoJobsWarning`.

        Raises `PoolTimeoutError` with each job's reason, `DagFailedError` for the DAG of
        `submit_dag`, or one of the errors that the class describes.
        """
        results = dict(self._results(Deadline(units.time_limit(timeout)), on_progress))
        return [
            results[number, job]
            for number, job in sorted(results)
            if not self._followers[number].is_superseded(job)  # it may be so only since its end
        ]

    def as_completed(self, timeout: Duration | None = None) -> Iterator[JobResult]:
        """Yield each job's result as it ends. The time-out counts from this call.

        Raises as `wait` does.
        """
        return (each for _, each in self._results(Deadline(units.time_limit(timeout)), None))

    def _results(
        self, deadline: Deadline, on_progress: Callable[[Progress], object] | None
    ) -> Iterator[tuple[tuple[int, JobId], JobResult]]:
        """Each with what puts it in job order."""
        given, next_report = [0] * len(self._followers), 0.0
        self._look_for_retries(deadline)
        watch = Watch(self._followers, deadline)
        for _ in watch.rounds():
            done, newly_ended = True, []
            for number, follower in enumerate(self._followers):
                with follower.lock:
                    done &= follower.ledger.done
                    new = follower.ledger.end_order[given[number] :]
                newly_ended += [(number, job) for job in new]
            if on_progress and (done or deadline.elapsed >= next_report):
                next_report = deadline.elapsed + _PROGRESS_EVERY
                on_progress(self._progress(watch))
            for number, job in newly_ended:
                given[number] += 1
                if not self._followers[number].is_superseded(job):
                    yield (number, job), self._result(self._followers[number], job)
            if done:
                self._require_all_made()
                if not any(given):
                    warnings.warn(NoJobsWarning(_NO_JOBS), stacklevel=3)
                return

    def _look_for_retries(self, deadline: Deadline) -> None:
        """With no event log, only the queue tells of one, and a wait that is over asks no queue."""
        for follower in self._followers:
            if not follower.schedd.keeps_events and follower.results:
                with contextlib.suppress(PoolError):  # the results of a stopped pool stand
                    timeout = min(_EXPLAIN_SECONDS, deadline.left + _CHOOSE_SECONDS)
                    follower.sync(self._schedd(follower), timeout)

    def _result(self, follower: Follower, job: JobId) -> JobResult:
        result = follower.results[job]
        if self._dag_log and not (result.succeeded or result.removed):
            failure = dags.failure(follower, result, self._dag_log)
            raise words.error(JobGroup(failure, [job]), self._layout)
        return result

    def _progress(self, watch: Watch) -> Progress:
        running_first = sorted(watch.queued, key=lambda job: job.status != RUNNING)
        nodes = tuple(dict.fromkeys(job.node for job in running_first if job.node))
        if self._dag_log:
            return Progress(*dag_log.progress(self._dag_log), nodes)
        done = total = 0
        for follower in self._followers:
            with follower.lock:
                done, total = done + follower.ledger.ended_count(), total + len(follower.ledger)
        return Progress(done, total, nodes)

    def _require_all_made(self) -> None:
        for follower in self._followers:
            for group in ended.never_made(follower):
                raise words.error(group, self._layout)

    def wait_for(
        self, status: JobStatus, timeout: Duration | None = None, *, count: int | None = None
    ) -> None:
        """Wait until every job is idle, running, suspended, held, completed or removed.

        With `count`, until at least that many are. While there is no job, it waits for one. A job
        that has completed counts as running, since a short one may never be seen so.

        If a constraint chose the jobs, then in both cases those that come to satisfy it join them,
        such as a DAG's later node. Without `timeout`, only a DAG in the queue is waited for.

        Raises `JobError` once too few jobs are left that could, and otherwise as `wait` does.
        """
        wanted = str(getattr(status, "name", status)).lower()  # also takes htcondor2.JobStatus
        if wanted not in STATUSES:
            remedy = f"Choose from {', '.join(STATUSES)}."
            raise OptionError(f"{status!r} is not a job status.", remedy=remedy)
        least = None if count is None else units.count(count, "count", 1, _MOST_JOBS)
        deadline = Deadline(units.time_limit(timeout))
        while not self._wait_for(wanted, least, deadline, has_timeout=timeout is not None):
            pass

    def _wait_for(
        self, wanted: str, least: int | None, deadline: Deadline, *, has_timeout: bool
    ) -> bool:
        """Returns False if more jobs have joined, so that the wait must begin again."""
        enough = {wanted, COMPLETED} if wanted == RUNNING else {wanted}
        next_choice, may_grow = 0.0, self._is_open
        watch = Watch(self._followers, deadline, stuck_is_fine=wanted in (HELD, REMOVED))
        for _ in watch.rounds():
            counts, knows_all = Counter[str](), True
            for follower in self._followers:
                with follower.lock:
                    counts += follower.ledger.counts()
                    knows_all &= follower.ledger.knows_all
            needed = least or max(1, counts.total())
            have = sum(counts[name] for name in enough)
            if have >= needed and (least or knows_all):
                if wanted != REMOVED and not least:
                    self._require_all_made()
                return True
            takes_new_matches = self._followers[0].query and (least or not counts.total())
            if takes_new_matches and deadline.elapsed >= next_choice:
                may_grow = has_timeout or self._has_a_dag_in_the_queue()
                if self._add_new_matches(deadline):
                    return False
                next_choice = deadline.elapsed + _CHOOSE_EVERY
            if wanted != REMOVED:
                self._require_all_made()
            over = [name for name in ENDED if counts[name] and name not in enough]
            if over and not least:
                raise JobError(f"A job of {self} will never be {wanted}: it is {over[0]}.")
            candidates = counts.total() - sum(counts[name] for name in over)
            if candidates < needed and knows_all and not may_grow:
                what = f"{self} has {units.counted(candidates, 'job')} that could be {wanted}"
                raise JobError(f"{what}, and the wait is for {needed}.")
            watch.spare_jobs = max(0, candidates - needed)
            watch.shortage = f"{have} of {needed} jobs are {wanted}." if least else ""
        raise AssertionError("The rounds end only by raising.")

    def _add_new_matches(self, deadline: Deadline) -> bool:
        snapshot, before = observe(self._layout), list(self._followers)
        timeout = min(_EXPLAIN_SECONDS, deadline.left + _CHOOSE_SECONDS)
        self._followers = [choosing.with_new_matches(snapshot, each, timeout) for each in before]
        return self._followers != before

    def _has_a_dag_in_the_queue(self) -> bool:
        active = f"JobUniverse == {SCHEDULER} && JobStatus <= {STATUS_CODES[RUNNING]}"
        return any(self._schedd(follower).count(active) for follower in self._followers)

    @property
    def _is_open(self) -> bool:
        """Whether jobs that are submitted later join these."""
        return self._followers[0].selection.first is not None

    def __await__(self) -> Generator[Any, None, list[JobResult]]:
        """As `wait`, without blocking the loop. Cancelling removes what this handle submitted."""

        def undo() -> None:
            with contextlib.suppress(PoolError):
                self.remove()

        is_a_submission = self._followers[0].is_a_submission
        return offload(self.wait, undo if is_a_submission else None).__await__()

    async def __aiter__(self) -> AsyncIterator[JobResult]:
        """As `as_completed`, without blocking the loop. Leaving the loop removes no job."""
        results = self.as_completed()
        while result := await offload(lambda: next(results, None)):
            yield result

    async def wait_for_async(
        self, status: JobStatus, timeout: Duration | None = None, *, count: int | None = None
    ) -> None:
        """As `wait_for`, and raises the same, without blocking the loop."""
        await offload(lambda: self.wait_for(status, timeout, count=count))

    # Looking

    def events(self) -> list[JobEvent]:
        """What has happened to them so far, in order. Raises `JobError` without an event log."""
        logs = [follower.events() for follower in self._followers]
        return list(heapq.merge(*logs, key=lambda event: event.time))

    def ads(self) -> list[Any]:
        """Their current `classad2.ClassAd`s, in job order. An ended job has its last.

        Raises `JobError` if one has ended in a pool that keeps no history.
        """
        return [ad for follower in self._followers for ad in self._ads_of(follower)]

    def _ads_of(self, follower: Follower) -> list[Any]:
        with self._up_to_date(follower) as ledger:
            may_know_too_few = ledger.unfinished_clusters()
        if may_know_too_few:
            follower.sync(self._schedd(follower))
        with self._up_to_date(follower):
            pending = list(ledger.pending)
        ads = self._schedd(follower).classads(pending) if pending else {}
        with self._up_to_date(follower):
            ads.update({job: each.ad for job, each in follower.results.items()})
        return [ads[job] for job in sorted(ads) if not follower.is_superseded(job)]

    def info(self) -> list[JobInfo]:
        """A short description of each try. Raises `JobError` for an id that names no job."""
        return [
            job for follower in self._followers for job in listing.describe(self._checked(follower))
        ]

    def explain(self) -> list[Explanation]:
        """Why those that have not succeeded are where they are. DAGs' nodes are included.

        Raises `JobError` for an id that names no job.
        """
        return [words.explanation(group, self._layout) for group in reasons_of(self)]

    def report(self) -> personalpool.Report:
        """What each was, where and how long it ran, and what it used. A DAG's nodes are included.

        It works in a stopped pool too. Raises `JobError` for an id that names no job.
        """
        from personalpool import report  # built on the pool, so it is loaded only when asked for

        if self._is_open:  # there are no ids to check
            return report.build(self._followers)
        return report.build([self._checked(follower) for follower in self._followers])

    def debug(self, args: Sequence[Any] | None = None) -> int:
        """Open a shell, or run `args`, in a new sandbox of this one job's. Returns the exit status.

        It uses this process's stdin, stdout and stderr. Nothing comes back from the sandbox. A pool
        that is down is started for the visit, and runs no other job.

        Raises `OptionError` unless this is one job, and `JobError` if that can get no slot, or if
        a site's rule ends the visit.
        """
        from personalpool.jobs.debug import visiting

        if isinstance(args, (str, bytes)):
            raise OptionError("args is one string.", remedy='Give a list, like ["ls", "-l"].')
        if len(self) != 1:
            what = f"That is {units.counted(len(self), 'job')}, and only one can be debugged."
            raise OptionError(what, remedy="Name one, like 12.0.")
        [(follower, job)] = [(each, job) for each in self._followers for job in each.ledger.ids()]
        return visiting.debug(follower, job, [str(word) for word in args or ()])

    # Acting

    def hold(self, reason: str = "Held for a test", *, code: int = 1, subcode: int = 0) -> None:
        """Hold them with this `HoldReason` and these codes. 34 is "over its memory limit".

        Raises `JobError` if none is in the queue.
        """
        actions.hold(self._queues(), reason, code, subcode)

    def release(self) -> None:
        """Release those that are held. Raises `JobError` if none is."""
        actions.release(self._queues())

    def evict(self) -> None:
        """Take their slots from those that are running. They start again by themselves.

        It returns once they have left, for which each gets its `job_max_vacate_time`.

        Raises `JobError` if none is running.
        """
        actions.evict(self._queues())

    def suspend(self) -> None:
        """Pause those that are running. They keep their slots until `resume`.

        Raises `JobError` if none is running in a slot.
        """
        actions.suspend(self._queues())

    def resume(self) -> None:
        """Let those that are suspended go on. Raises `JobError` if none is."""
        actions.resume(self._queues())

    def retry(
        self,
        *,
        cpus: int | str | None = None,
        memory: units.Size | None = None,
        disk: units.Size | None = None,
    ) -> Jobs:
        """Queue again those that failed, were removed or are held. Returns the new jobs, if any.

        Each has the arguments and file names that it had, with the requests that are given here.
        A DAG resumes from its rescue file. From then on, this handle follows the latest tries.

        Raises `JobError` if some did not succeed and none can be retried, and `SubmitError`.
        """
        from personalpool.jobs import retry  # built on this class, as a report is

        return retry.retry(self._queues(), cpus, memory, disk)

    def remove(self) -> None:
        """Remove the jobs, and a DAG's nodes. Returns once they have ended.

        A completed job that stays in the queue, as a spooled one does, goes only if it was chosen.
        Raises `PoolTimeoutError` if they have not ended a minute after their time to leave.
        """
        startds = observe(self._layout).daemons.startds
        for schedd, follower in self._queues():
            asked = schedd.seconds_to_leave(follower.selection)
            removal.remove(
                schedd,
                startds,
                follower.selection,
                Deadline(_REMOVE_SECONDS + asked),
                spare_completed=True,
                seconds_to_leave=removal.FORCE_AFTER_SECONDS + asked,
            )
            follower.follow()

    def _checked(self, follower: Follower) -> Follower:
        """For whatever has no time-out, if the schedd was silent when these jobs were chosen."""
        if not follower.ids_are_checked:
            choosing.checked(observe(self._layout), follower)
        return follower

    @contextlib.contextmanager
    def _up_to_date(self, follower: Follower) -> Iterator[Ledger]:
        with self._checked(follower).lock:
            follower.follow()
            yield follower.ledger

    def _schedd(self, follower: Follower) -> Schedd:
        return observe(self._layout).running_now(follower.schedd)

    def _queues(self) -> list[tuple[Schedd, Follower]]:
        """Those to act on. Raises at once if a schedd is frozen or away."""
        queues = []
        for follower in self._followers:
            schedd = self._schedd(follower)
            preconditions.require_schedd(schedd)
            queues.append((schedd, self._checked(follower)))
        return queues


def debug_advice(jobs: Jobs) -> str:
    """A line with the command that enters one of these that failed or is held, if there is one."""
    return advice.line(jobs._followers)


def failures_within_successes(jobs: Jobs) -> list[str]:
    """Lines on the failed nodes of those that are DAGs and have succeeded all the same."""
    found = (dag for each in jobs._followers for _, dag in dags.succeeded_despite_failures(each))
    return [line for dag in found for line in words.despite_success(dag)]


def reasons_of(jobs: Jobs) -> list[JobGroup]:
    """What `Jobs.explain` puts into words."""
    followers = [jobs._checked(follower) for follower in jobs._followers]
    waiting, snapshot = reasons_of_queued(followers), observe(jobs._layout)
    return [
        *waiting,
        *(group for follower in followers for group in ended.group_failed_jobs(snapshot, follower)),
    ]


def reasons_of_queued(followers: Sequence[Follower]) -> list[JobGroup]:
    """Why the jobs that have not ended are where they are, the most urgent first."""
    waiting = []
    for follower in followers:
        with follower.lock:
            follower.follow()
            done = follower.ledger.done
        if not done:
            snapshot = observe(follower.schedd.layout)
            in_the_queue = follower.sync(snapshot.running_now(follower.schedd))
            waiting += queued.group_followed_jobs(
                snapshot.daemons, follower, in_the_queue, _EXPLAIN_SECONDS, in_depth=True
            )
    return sorted(waiting, key=queued.urgency)
