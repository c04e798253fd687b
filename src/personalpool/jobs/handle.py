"""`Jobs`: what `submit` returns."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

from personalpool.config import units
from personalpool.config.units import Duration
from personalpool.errors import JobError, OptionError, PoolError
from personalpool.jobs import dag, events, queue
from personalpool.jobs.result import JobResult
from personalpool.jobs.tracker import Tracker, abbreviate
from personalpool.lifecycle.queue import (
    COMPLETED,
    ENDED,
    HELD,
    REMOVED,
    RUNNING,
    STATUSES,
)
from personalpool.lifecycle.snapshot import observe
from personalpool.waiting import Deadline, offload

OnProgress = Callable[[int, int], object]


class Jobs:
    """The jobs of one submission, or the DAGMan job of one DAG.

    No wait just times out. A held job raises `JobHeldError`, a job that can never match
    `JobUnmatchableError`, and a pool that has ended its own error. The jobs stay in the queue.
    """

    def __init__(self, tracker: Tracker, dag_log: Path | None = None) -> None:
        self._tracker = tracker
        self._dag_log = dag_log

    @property
    def cluster(self) -> int:
        return min(self._tracker.clusters)

    @property
    def ids(self) -> list[str]:
        return [events.format_id(job) for job in sorted(self._tracker.jobs)]

    def __len__(self) -> int:
        return len(self._tracker.jobs)

    def __repr__(self) -> str:
        return f"Jobs({abbreviate(self.ids, 3)})"

    def wait(
        self, timeout: Duration | None = None, *, on_progress: OnProgress | None = None
    ) -> list[JobResult]:
        """Wait until every job has ended and left the queue. The results are in job order.

        `on_progress` is told now and then how many jobs or DAG nodes are done, and of how many.
        """
        results = self._results(Deadline(units.time_limit(timeout)), on_progress)
        return sorted(results, key=lambda result: tuple(map(int, result.id.split("."))))

    def as_completed(self, timeout: Duration | None = None) -> Iterator[JobResult]:
        """Yield each job's result as it ends. The time-out counts from this call."""
        return self._results(Deadline(units.time_limit(timeout)), None)

    def _results(self, deadline: Deadline, on_progress: OnProgress | None) -> Iterator[JobResult]:
        tracker = self._tracker

        def tell() -> None:
            if on_progress and self._dag_log:
                on_progress(*dag.progress(self._dag_log))
            elif on_progress:
                on_progress(len(tracker.ended), len(tracker.jobs))

        for result in tracker.results(deadline, tell):
            if self._dag_log and result.returncode and not result.removed:
                raise dag.failure(result, self._dag_log)
            yield result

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
        stuck_is_fine = wanted in (HELD, REMOVED)
        for _ in self._tracker.rounds(deadline, stuck_is_fine=stuck_is_fine):
            others = self._tracker.counts().keys() - enough
            if not others:
                return
            if ended := others.intersection(ENDED):
                raise JobError(f"A job of {self} will never be {wanted}: it is {ended.pop()}.")

    def remove(self) -> None:
        """Remove the jobs, and a DAG's nodes. Returns once they have ended."""
        snapshot = observe(self._tracker.layout).require_running("SCHEDD")
        queue.remove(snapshot, self._tracker.constraint, Deadline(60))

    def __await__(self) -> Generator[Any, None, list[JobResult]]:
        """As `wait`, without blocking the loop. Cancelling removes the jobs."""

        def undo() -> None:
            with contextlib.suppress(PoolError):
                self.remove()

        return offload(self.wait, undo).__await__()
