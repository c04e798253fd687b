"""Following submitted jobs, and noticing when waiting for them is pointless.

The event log says what happens. The queue is asked now and then, for what a log cannot say: that
a job will never match, that it was submitted on hold, or that an event was lost in a crash.
"""

from __future__ import annotations

import contextlib
import datetime
import functools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from personalpool.errors import JobError, JobHeldError, JobUnmatchableError, PoolTimeoutError
from personalpool.jobs import events, matching, queue
from personalpool.jobs.events import JobId
from personalpool.jobs.history import History, ending
from personalpool.jobs.queue import Queued
from personalpool.jobs.result import JobArtifacts, JobResult
from personalpool.layout import Layout
from personalpool.lifecycle import directory, invites
from personalpool.lifecycle.queue import (
    ENDED,
    HELD,
    IDLE,
    REMOVED,
    RUNNING,
)
from personalpool.lifecycle.snapshot import Snapshot, observe
from personalpool.runtime.tools import NoAnswerError
from personalpool.state import PersonalPoolState
from personalpool.waiting import Deadline

_FIRST_CHECK = 0.5
_WORKER_GRACE = 25  # for an invited worker that may be on its way back


@dataclass(slots=True)
class Progress:
    status: str = IDLE
    exit_code: int | None = None
    signal: int | None = None
    submitted: float | None = None
    started: float | None = None
    ended: float | None = None


class Tracker:
    def __init__(self, layout: Layout, ids: Iterable[JobId], log: Path, history: History) -> None:
        self.layout = layout
        ids = list(ids)
        self.jobs = {job: Progress() for job in ids if job[1] >= 0}
        self.clusters = history.clusters = {cluster for cluster, _ in ids}
        self.ended: list[JobId] = []  # in the order in which they did
        self._factories: set[int] = set()  # clusters that will get more jobs
        self._dagmen: set[int] = set()
        self._events = events.EventReader(log)
        self._history = history
        self._lock = threading.RLock()
        self._hold_seen = False
        self._unmatchable_since: dict[str, float] = {}
        self._ads: dict[JobId, str] = {}  # of ended jobs that stay in the queue
        self.follow()

    @property
    def constraint(self) -> str:
        """Selects the jobs, and the nodes of any DAG among them."""
        nodes = queue.in_clusters(self.clusters | self._dagmen, "DAGManJobId")
        return f"{queue.in_clusters(self.clusters)} || {nodes}"

    @property
    def done(self) -> bool:
        return len(self.ended) == len(self.jobs) and not self._factories

    def follow(self) -> None:
        with self._lock:
            for event in self._events.read():
                if event.job[0] in self.clusters:
                    self._apply(event)

    def _apply(self, event: events.JobEvent) -> None:
        if event.code == events.FACTORY_OPENED:
            self._factories.add(event.job[0])
        elif event.code == events.FACTORY_CLOSED:
            self._factories.discard(event.job[0])
        elif status := event.status:
            job = self.jobs.setdefault(event.job, Progress())
            if event.code == events.SUBMITTED:
                job.submitted = event.time
            elif job.status not in ENDED:
                job.status = status
                self._hold_seen |= status == HELD
                if status == RUNNING:
                    job.started = event.time
                elif status in ENDED:
                    job.exit_code, job.signal, job.ended = event.exit_code, event.signal, event.time
                    self.ended.append(event.job)

    def results(self, deadline: Deadline, each_round: Callable[[], object]) -> Iterator[JobResult]:
        """Yield each job's result as it ends, until all have."""
        given = 0
        for _ in self.rounds(deadline):
            done = self.done
            each_round()
            if done:
                self.settle()
            while given < len(self.ended):
                yield self.result(self.ended[given])
                given += 1
            if done:
                return

    def rounds(self, deadline: Deadline, *, stuck_is_fine: bool = False) -> Iterator[None]:
        """Yield after each look at the jobs, until the caller has seen enough.

        Raises as soon as a job is held or cannot match, the pool ends, or the deadline passes.
        """
        next_check, next_observe, last_news = _FIRST_CHECK, 0.1, 0.0
        while True:
            ended = len(self.ended)
            self.follow()
            yield
            now = deadline.elapsed
            last_news = now if len(self.ended) > ended else last_news
            due = now >= next_check or self._hold_seen or deadline.passed
            if due or now >= next_observe:
                snapshot, next_observe = observe(self.layout), now + 0.1
                if not snapshot.running:
                    self.follow()
                    yield
                    raise snapshot.not_running()
                if due and snapshot.state is PersonalPoolState.READY:
                    # A shadow logs a hold just before the queue shows it.
                    soon, self._hold_seen = self._hold_seen and not stuck_is_fine, False
                    with contextlib.suppress(NoAnswerError):  # the schedd may be restarting
                        self._check(snapshot, min(10, deadline.left + 2), stuck_is_fine)
                    cost = deadline.elapsed - now
                    next_check = deadline.elapsed + (0.05 if soon else max(1, 15 * cost))
                    yield
            if deadline.passed:
                raise self._timed_out(deadline)
            deadline.pause(min(0.05, 0.003 + (deadline.elapsed - last_news) / 50))

    def _check(self, snapshot: Snapshot, timeout: float, stuck_is_fine: bool) -> None:
        with self._lock:
            known = [job for job, progress in self.jobs.items() if progress.status not in ENDED]
        directory.require_space(self.layout)
        queued = queue.look(snapshot, self.constraint, timeout)
        with self._lock:
            self._dagmen |= {
                job.id[0] for job in queued if job.universe == queue.SCHEDULER_UNIVERSE
            }
            self.follow()
            for job in queued:
                progress = self.jobs.get(job.id)
                if progress and progress.status == IDLE and job.status == HELD:
                    progress.status = HELD
            present = {job.id for job in queued if not (job.stays and job.status in ENDED)}
            for missing in known:
                if missing not in present and self.jobs[missing].status not in ENDED:
                    self._recover(missing)
        held = [job for job in queued if job.status == HELD]
        if held and not stuck_is_fine:
            raise JobHeldError(
                f"Job {held[0].label} is held{_others(held)}: {held[0].hold_reason}",
                remedy="Fix the cause and release it (`condor_release`), or remove it.",
            )
        if not stuck_is_fine:
            self._check_matches(snapshot, queued, timeout)

    def _recover(self, job: JobId) -> None:
        """For a job that ended with no event: a crash came between the two writes."""
        ad = ""
        with contextlib.suppress(JobError):
            ad = self._ad(job)
        progress = self.jobs[job]
        progress.status, progress.exit_code, progress.signal = ending(ad)
        progress.ended = time.time()
        self.ended.append(job)

    def _check_matches(self, snapshot: Snapshot, queued: list[Queued], timeout: float) -> None:
        verdicts = matching.unmatchable(snapshot, queued, timeout)
        now = time.monotonic()
        self._unmatchable_since = {s: self._unmatchable_since.get(s, now) for s in verdicts}
        grace = _WORKER_GRACE if verdicts and invites.awaited(snapshot) else 0
        for shape, since in self._unmatchable_since.items():
            if now - since >= grace:
                stuck = [job for job in queued if job.shape == shape and job.wants_slot]
                raise JobUnmatchableError(
                    f"Job {stuck[0].label} can never run{_others(stuck)}: it {verdicts[shape]}.",
                    remedy="Change the job, or the pool: its cpus, memory and gpus may exceed the"
                    " hardware.",
                )

    def _timed_out(self, deadline: Deadline) -> PoolTimeoutError:
        by_status: dict[str, list[str]] = {}
        for job, progress in sorted(self.jobs.items()):
            by_status.setdefault(progress.status, []).append(events.format_id(job))
        return PoolTimeoutError(
            f"Still waiting for jobs after {deadline.seconds:g} s.",
            [f"{len(ids)} {status}: {abbreviate(ids)}" for status, ids in by_status.items()],
            "Allow more time, or remove them.",
        )

    def counts(self) -> Counter[str]:
        with self._lock:
            return Counter(progress.status for progress in self.jobs.values())

    def settle(self) -> None:
        """A job's last event comes just before it leaves the queue. Wait for that too."""

        def gone() -> bool:
            if self._history.has_all(self.ended):
                return True
            if deadline.elapsed < 0.1:
                return False
            with contextlib.suppress(NoAnswerError):
                if (snapshot := observe(self.layout)).running:
                    return all(job.stays for job in queue.look(snapshot, self.constraint, 5))
            return True

        deadline = Deadline(10)
        deadline.until(gone, 0.002)

    def result(self, job: JobId) -> JobResult:
        progress = self.jobs[job]
        submitted, started, ended = (
            None if stamp is None else datetime.datetime.fromtimestamp(stamp).astimezone()
            for stamp in (progress.submitted, progress.started, progress.ended)
        )
        return JobResult(
            id=events.format_id(job),
            exit_code=progress.exit_code,
            signal=progress.signal,
            removed=progress.status == REMOVED,
            submitted_at=submitted,
            started_at=started,
            ended_at=ended,
            _artifacts=JobArtifacts(self.layout.root, functools.partial(self._ad, job)),
        )

    def _ad(self, job: JobId) -> str:
        if job in self._ads:
            return self._ads[job]
        if ad := self._history.find(job):
            return ad
        if (snapshot := observe(self.layout)).running:
            Deadline(0.5).until(lambda: self._history.find(job))
            if ad := self._history.find(job):
                return ad
            with contextlib.suppress(NoAnswerError):
                ad = snapshot.tools.output("condor_q", "-long", events.format_id(job)).strip()
            if ad:
                return self._ads.setdefault(job, ad)
        if ad := self._history.find(job):
            return ad
        raise JobError(
            f"The ad of job {events.format_id(job)} is in neither the queue nor the history.",
            remedy="Leave HISTORY set, and read results before the pool is deleted.",
        )


def _others(jobs: Sequence[object]) -> str:
    return f" (with {len(jobs) - 1} more)" if len(jobs) > 1 else ""


def abbreviate(ids: Sequence[str], most: int = 10) -> str:
    return ", ".join(ids[:most]) + (f" and {len(ids) - most} more" if len(ids) > most else "")
