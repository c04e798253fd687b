"""`Jobs`: what `submit` and `jobs` return."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from personalpool.config import units
from personalpool.config.units import Duration
from personalpool.errors import JobError, OptionError, PoolError
from personalpool.jobs import dag_log, listing, queue, result, staging, why
from personalpool.jobs.events import JobEvent
from personalpool.jobs.ids import abbreviate, format_id
from personalpool.jobs.listing import JobInfo
from personalpool.jobs.result import JobResult
from personalpool.jobs.tracker import Tracker
from personalpool.jobs.watch import Watch
from personalpool.lifecycle.queue import COMPLETED, ENDED, HELD, REMOVED, RUNNING, STATUSES
from personalpool.lifecycle.snapshot import Snapshot, observe
from personalpool.waiting import Deadline, offload

_REMOVE_SECONDS = 60
_PROGRESS_EVERY = 0.03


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
    """

    def __init__(
        self, tracker: Tracker, warnings: Sequence[str] = (), dag_log: Path | None = None
    ) -> None:
        self._tracker = tracker
        self._warnings = tuple(warnings)
        self._dag_log = dag_log

    @property
    def cluster(self) -> int:
        """The first, if there are several."""
        self._confirmed().follow()
        if clusters := self._tracker.selection.clusters or [job[0] for job in self._tracker.ids]:
            return min(clusters)
        raise JobError("There is no job, and so no cluster.")

    @property
    def ids(self) -> list[str]:
        self._confirmed().follow()
        return [format_id(job) for job in self._tracker.ids]

    @property
    def warnings(self) -> tuple[str, ...]:
        """What HTCondor warned of when they were submitted."""
        return self._warnings

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        self._tracker.follow()
        return f"Jobs({abbreviate([format_id(job) for job in self._tracker.ids], 3)})"

    # Waiting

    def wait(
        self,
        timeout: Duration | None = None,
        *,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> list[JobResult]:
        """Wait until every job has ended and left the queue. The results are in job order."""
        results = self._results(Deadline(units.time_limit(timeout)), on_progress)
        return sorted(results, key=lambda each: tuple(map(int, each.id.split("."))))

    def as_completed(self, timeout: Duration | None = None) -> Iterator[JobResult]:
        """Yield each job's result as it ends. The time-out counts from this call."""
        return self._results(Deadline(units.time_limit(timeout)), None)

    def _results(
        self, deadline: Deadline, on_progress: Callable[[Progress], object] | None
    ) -> Iterator[JobResult]:
        tracker, given, next_report = self._tracker, 0, 0.0
        watch = Watch(tracker, deadline)
        for _ in watch.rounds():
            done = tracker.done
            if on_progress and (done or deadline.elapsed >= next_report):
                next_report = deadline.elapsed + _PROGRESS_EVERY
                on_progress(self._progress(watch))
            while given < len(tracker.ended):
                ended = tracker.results[tracker.ended[given]]
                if self._dag_log and not (ended.succeeded or ended.removed):
                    raise dag_log.failure(result.outcome(ended), self._dag_log, tracker.stderr_of)
                yield ended
                given += 1
            if done:
                tracker.require_all_made()
                return

    def _progress(self, watch: Watch) -> Progress:
        running_first = sorted(watch.queued, key=lambda job: job.status != RUNNING)
        nodes = tuple(dict.fromkeys(job.node for job in running_first if job.node))
        if self._dag_log:
            return Progress(*dag_log.progress(self._dag_log), nodes)
        done = len(self._tracker.ended)
        return Progress(done, done + len(self._tracker.pending), nodes)

    def wait_for(self, status: str, timeout: Duration | None = None) -> None:
        """Wait until every job is idle, running, suspended, held, completed or removed.

        A job that has completed counts as running, since a short one may never be seen so.
        """
        wanted = str(getattr(status, "name", status)).lower()  # also takes htcondor2.JobStatus
        if wanted not in STATUSES:
            remedy = f"Choose from {', '.join(STATUSES)}."
            raise OptionError(f"{status!r} is not a job status.", remedy=remedy)
        enough = {wanted, COMPLETED} if wanted == RUNNING else {wanted}
        deadline = Deadline(units.time_limit(timeout))
        for _ in Watch(self._tracker, deadline, stuck_is_fine=wanted in (HELD, REMOVED)).rounds():
            others = self._tracker.counts().keys() - enough
            if wanted != REMOVED:
                self._tracker.require_all_made()
            if not others and self._tracker.knows_all:
                return
            if ended := others.intersection(ENDED):
                raise JobError(f"A job of {self} will never be {wanted}: it is {ended.pop()}.")

    def __await__(self) -> Generator[Any, None, list[JobResult]]:
        """As `wait`, without blocking the loop. Cancelling removes the jobs."""

        def undo() -> None:
            with contextlib.suppress(PoolError):
                self.remove()

        return offload(self.wait, undo).__await__()

    # Looking

    def events(self) -> list[JobEvent]:
        """What has happened to them so far, in order."""
        return list(self._tracker.events())

    def ads(self) -> list[Any]:
        """Their current `classad2.ClassAd`s, in job order. An ended job has its last."""
        tracker = self._confirmed()
        tracker.follow()
        ads = queue.classads(self._snapshot(), list(tracker.pending)) if tracker.pending else {}
        tracker.follow()
        ads.update({job: ended.ad for job, ended in list(tracker.results.items())})
        return [ads[job] for job in sorted(ads)]

    def info(self) -> list[JobInfo]:
        """A short description of each, as `pool jobs` shows them."""
        return listing.describe(self._confirmed())

    def explain(self) -> list[why.Explanation]:
        """Why those that have not succeeded are where they are. DAGs' nodes are included."""
        tracker, groups = self._confirmed(), []
        tracker.follow()
        if not tracker.done:
            snapshot = self._snapshot()
            jobs = tracker.sync(snapshot)
            groups = why.queued(snapshot, jobs, tracker.pending, tracker.factories, timeout=30)
        results = [tracker.results[job] for job in sorted(tracker.results)]
        failures = why.ended(results, tracker.stderr_of)
        failures += why.never_made(tracker.shortfall_errors())
        failures.sort(key=lambda each: int(each.ids[0].partition(".")[0]))
        return [*(group.explanation() for group in groups), *failures]

    # Acting

    def hold(self, reason: str = "Held for a test", *, code: int = 1, subcode: int = 0) -> None:
        """Hold them with this `HoldReason` and these codes. 34 is "over its memory limit"."""
        staging.hold(self._snapshot(), self._confirmed(), reason, code, subcode)

    def release(self) -> None:
        """Release those that are held."""
        staging.release(self._snapshot(), self._confirmed())

    def evict(self) -> None:
        """Take their slots from those that are running. They start again by themselves."""
        staging.evict(self._snapshot(), self._confirmed())

    def remove(self) -> None:
        """Remove the jobs, and a DAG's nodes. Returns once they have ended.

        A completed job that stays in the queue, as a spooled one does, goes only if it was chosen.
        """
        deadline = Deadline(_REMOVE_SECONDS)
        queue.remove(self._snapshot(), self._confirmed().selection, deadline, spare_completed=True)

    def _confirmed(self) -> Tracker:
        """For whatever has no time-out, if the schedd was silent when these jobs were chosen."""
        if self._tracker.is_provisional:
            listing.synced(observe(self._tracker.layout), self._tracker)
        return self._tracker

    def _snapshot(self) -> Snapshot:
        return observe(self._tracker.layout).require_running("SCHEDD")
