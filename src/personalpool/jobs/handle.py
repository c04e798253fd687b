"""`Jobs`: what `submit` and `jobs` return."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from personalpool.control.snapshot import observe
from personalpool.errors import JobError, NoJobsWarning, OptionError, PoolError
from personalpool.htcondor.events import JobEvent
from personalpool.htcondor.ids import JobId, abbreviate
from personalpool.htcondor.queue import COMPLETED, ENDED, HELD, REMOVED, RUNNING, STATUSES
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs import actions, removal
from personalpool.jobs.explain import dag_log, dags, ended, queued, words
from personalpool.jobs.explain.reasons import JobGroup
from personalpool.jobs.explain.words import Explanation
from personalpool.jobs.report import listing
from personalpool.jobs.report.listing import JobInfo
from personalpool.jobs.result import JobResult
from personalpool.jobs.track import choosing
from personalpool.jobs.track.follower import Follower
from personalpool.jobs.waiting import Watch
from personalpool.spec import units
from personalpool.spec.units import Duration
from personalpool.system.waiting import Deadline, offload

_REMOVE_SECONDS = 60
_EXPLAIN_SECONDS = 30
_PROGRESS_EVERY = 0.03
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
        self, follower: Follower, warnings: Sequence[str] = (), dag_log: Path | None = None
    ) -> None:
        self._follower, self._ledger = follower, follower.ledger
        self._layout = follower.schedd.layout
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
        with self._up_to_date():
            ledger = self._ledger
            made = {job.cluster for job in (*ledger.pending, *ledger.ended, *ledger.lost)}
            return sorted({*made, *ledger.unfinished_clusters(), *ledger.selection.clusters})

    @property
    def ids(self) -> list[str]:
        """Like "12.0", with a factory's unmade jobs. Raises `JobError` for an unknown id."""
        with self._up_to_date():
            return [str(job) for job in self._ledger.ids()]

    @property
    def warnings(self) -> tuple[str, ...]:
        """What HTCondor warned of when they were submitted."""
        return self._warnings

    def __len__(self) -> int:
        with self._up_to_date():
            return len(self._ledger)

    def __repr__(self) -> str:
        with self._follower.lock:
            self._follower.follow()
            first = list(itertools.islice(self._ledger.ids(), _IDS_IN_A_REPR))
            return f"Jobs({abbreviate(first, total=len(self._ledger))})"

    # Waiting

    def wait(
        self,
        timeout: Duration | None = None,
        *,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> list[JobResult]:
        """Wait until every job has ended and left the queue. The results are in job order.

        With no job it returns an empty list, and warns with `NoJobsWarning`.

        Raises `PoolTimeoutError` with each job's reason, `DagFailedError` for the DAG of
        `submit_dag`, or one of the errors that the class describes.
        """
        results = dict(self._results(Deadline(units.time_limit(timeout)), on_progress))
        return [results[job] for job in sorted(results)]

    def as_completed(self, timeout: Duration | None = None) -> Iterator[JobResult]:
        """Yield each job's result as it ends. The time-out counts from this call.

        Raises as `wait` does.
        """
        return (each for _, each in self._results(Deadline(units.time_limit(timeout)), None))

    def _results(
        self, deadline: Deadline, on_progress: Callable[[Progress], object] | None
    ) -> Iterator[tuple[JobId, JobResult]]:
        follower, given, next_report = self._follower, 0, 0.0
        watch = Watch(follower, deadline)
        for _ in watch.rounds():
            with follower.lock:
                done, newly_ended = self._ledger.done, self._ledger.end_order[given:]
            if on_progress and (done or deadline.elapsed >= next_report):
                next_report = deadline.elapsed + _PROGRESS_EVERY
                on_progress(self._progress(watch))
            for job in newly_ended:
                result = follower.results[job]
                if self._dag_log and not (result.succeeded or result.removed):
                    failure = dags.failure(follower, result, self._dag_log)
                    raise words.error(JobGroup(failure, [job]), self._layout)
                yield job, result
            given += len(newly_ended)
            if done:
                self._require_all_made()
                if not given:
                    warnings.warn(NoJobsWarning(_NO_JOBS), stacklevel=3)
                return

    def _progress(self, watch: Watch) -> Progress:
        running_first = sorted(watch.queued, key=lambda job: job.status != RUNNING)
        nodes = tuple(dict.fromkeys(job.node for job in running_first if job.node))
        if self._dag_log:
            return Progress(*dag_log.progress(self._dag_log), nodes)
        with self._follower.lock:
            return Progress(len(self._ledger.ended), len(self._ledger), nodes)

    def _require_all_made(self) -> None:
        for group in ended.never_made(self._follower):
            raise words.error(group, self._layout)

    def wait_for(
        self, status: str, timeout: Duration | None = None, *, count: int | None = None
    ) -> None:
        """Wait until every job is idle, running, suspended, held, completed or removed.

        With `count`, until at least that many are. While there is no job, it waits for one. A job
        that has completed counts as running, since a short one may never be seen so.

        Raises `JobError` once too few jobs are left that could, and otherwise as `wait` does.
        """
        wanted = str(getattr(status, "name", status)).lower()  # also takes htcondor2.JobStatus
        if wanted not in STATUSES:
            remedy = f"Choose from {', '.join(STATUSES)}."
            raise OptionError(f"{status!r} is not a job status.", remedy=remedy)
        least = None if count is None else units.count(count, "count", 1, _MOST_JOBS)
        enough = {wanted, COMPLETED} if wanted == RUNNING else {wanted}
        deadline = Deadline(units.time_limit(timeout))
        watch = Watch(self._follower, deadline, stuck_is_fine=wanted in (HELD, REMOVED))
        for _ in watch.rounds():
            with self._follower.lock:
                counts = self._ledger.counts()
            needed = least or max(1, counts.total())
            have = sum(counts[it] for it in enough)
            if have >= needed and (least or self._ledger.knows_all):
                if wanted != REMOVED and not least:
                    self._require_all_made()
                return
            if wanted != REMOVED:
                self._require_all_made()
            over = [it for it in ENDED if counts[it] and it not in enough]
            if over and not least:
                raise JobError(f"A job of {self} will never be {wanted}: it is {over[0]}.")
            candidates = counts.total() - sum(counts[it] for it in over)
            if candidates < needed and self._ledger.knows_all and not self._is_open:
                what = f"{self} has {units.counted(candidates, 'job')} that could be {wanted}"
                raise JobError(f"{what}, and the wait is for {needed}.")
            watch.spare_jobs = max(0, candidates - needed)
            watch.shortage = f"{have} of {needed} jobs are {wanted}." if least else ""

    @property
    def _is_open(self) -> bool:
        """Whether jobs that are submitted later join these."""
        return self._ledger.selection.first is not None

    def __await__(self) -> Generator[Any, None, list[JobResult]]:
        """As `wait`, without blocking the loop. Cancelling removes what this handle submitted."""

        def undo() -> None:
            with contextlib.suppress(PoolError):
                self.remove()

        return offload(self.wait, undo if self._follower.is_a_submission else None).__await__()

    # Looking

    def events(self) -> list[JobEvent]:
        """What has happened to them so far, in order. Raises `JobError` without an event log."""
        return list(self._follower.events())

    def ads(self) -> list[Any]:
        """Their current `classad2.ClassAd`s, in job order. An ended job has its last.

        Raises `JobError` if one has ended in a pool that keeps no history.
        """
        with self._up_to_date():
            may_know_too_few = self._ledger.unfinished_clusters()
        if may_know_too_few:
            self._follower.sync(self._schedd())
        with self._up_to_date():
            pending = list(self._ledger.pending)
        ads = self._schedd().classads(pending) if pending else {}
        with self._up_to_date():
            ads.update({job: each.ad for job, each in self._follower.results.items()})
        return [ads[job] for job in sorted(ads)]

    def info(self) -> list[JobInfo]:
        """A short description of each. Raises `JobError` for an id that names no job."""
        return listing.describe(self._checked())

    def explain(self) -> list[Explanation]:
        """Why those that have not succeeded are where they are. DAGs' nodes are included.

        Raises `JobError` for an id that names no job.
        """
        return [words.explanation(group, self._layout) for group in reasons_of(self)]

    # Acting

    def hold(self, reason: str = "Held for a test", *, code: int = 1, subcode: int = 0) -> None:
        """Hold them with this `HoldReason` and these codes. 34 is "over its memory limit".

        Raises `JobError` if none is in the queue.
        """
        actions.hold(self._schedd(), self._checked(), reason, code, subcode)

    def release(self) -> None:
        """Release those that are held. Raises `JobError` if none is."""
        actions.release(self._schedd(), self._checked())

    def evict(self) -> None:
        """Take their slots from those that are running. They start again by themselves.

        Raises `JobError` if none is running.
        """
        actions.evict(self._schedd(), self._checked())

    def remove(self) -> None:
        """Remove the jobs, and a DAG's nodes. Returns once they have ended.

        A completed job that stays in the queue, as a spooled one does, goes only if it was chosen.
        Raises `PoolTimeoutError` if they have not ended after a minute.
        """
        snapshot, selection = observe(self._layout), self._checked().selection
        schedd, deadline = snapshot.running_schedd(), Deadline(_REMOVE_SECONDS)
        removal.remove(schedd, snapshot.daemons.startd, selection, deadline, spare_completed=True)
        self._follower.follow()

    def _checked(self) -> Follower:
        """For whatever has no time-out, if the schedd was silent when these jobs were chosen."""
        if not self._follower.ids_are_checked:
            choosing.checked(observe(self._layout), self._follower)
        return self._follower

    @contextlib.contextmanager
    def _up_to_date(self) -> Iterator[None]:
        with self._checked().lock:
            self._follower.follow()
            yield

    def _schedd(self) -> Schedd:
        return observe(self._layout).running_schedd()


def reasons_of(jobs: Jobs) -> list[JobGroup]:
    """What `Jobs.explain` puts into words."""
    follower, groups = jobs._follower, []
    with jobs._up_to_date():
        done = follower.ledger.done
    snapshot = observe(follower.schedd.layout)
    if not done:
        waiting = follower.sync(snapshot.running_schedd())
        groups = queued.of_followed(
            snapshot.daemons, follower, waiting, _EXPLAIN_SECONDS, in_depth=True
        )
    return [*groups, *ended.of_followed(snapshot, follower)]
