"""What has become of some jobs, whoever submitted them.

The event log says what happens, and the history how each job ended. The queue is asked for what
neither can say: that a job was submitted on hold, has not been made yet, or stays after its end.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from personalpool.control import deletion
from personalpool.errors import JobError, JobStuckError
from personalpool.jobs import events, history, queue, result
from personalpool.jobs.cursor import Cursor
from personalpool.jobs.events import JobEvent
from personalpool.jobs.history import FinalAd
from personalpool.jobs.ids import JobId, Selection, format_id
from personalpool.jobs.output import Output
from personalpool.jobs.queue import Factory, Queued
from personalpool.jobs.result import JobResult
from personalpool.layout import Layout
from personalpool.lifecycle.queue import COMPLETED, ENDED, IDLE, REMOVED, RUNNING, SUSPENDED
from personalpool.lifecycle.snapshot import Snapshot

# A hold is not here: a shadow logs it before the queue shows it, and the queue has the last word.
_STATUS_AFTER = {
    "execute": RUNNING,
    "resume": RUNNING,
    "suspend": SUSPENDED,
    "evict": IDLE,
    "exception": IDLE,
    "lost": IDLE,
    "release": IDLE,
    "terminate": COMPLETED,
    "remove": REMOVED,
}
_GAVE_UP = (-1, 2)  # the Completion of a cluster that ended with its factory broken, or paused


@dataclass(frozen=True)
class Origin:
    """From where a pool's event log and history are read. None for one that it does not keep."""

    layout: Layout
    events: Cursor | None
    history: Cursor | None

    @classmethod
    def beginning(cls, snapshot: Snapshot) -> Origin:
        settings = snapshot.record.settings
        return cls(snapshot.layout, events.cursor(settings), history.cursor(settings))

    @classmethod
    def now(cls, snapshot: Snapshot) -> Origin:
        origin = cls.beginning(snapshot)
        for cursor in filter(None, (origin.events, origin.history)):
            cursor.skip_to_end()
        return origin


@dataclass(slots=True)
class Course:
    """How a job that has no result yet is doing."""

    status: str = IDLE
    seen: bool = False  # in the log or in the queue, and so more than expected
    news: int = 0  # the number of its latest event
    executed: bool = False
    crashes: int = 0  # runs in a row that its shadow or starter cut short
    complaint: str = ""  # the daemons' words on the latest
    awaited: str = ""  # a kind of event that someone has brought about, until it has come
    last_event: JobEvent | None = None  # of its end


class Tracker:
    def __init__(
        self, origin: Origin, selection: Selection, expected: Iterable[JobId] = ()
    ) -> None:
        """`expected` are all the jobs, if a submission has just named them."""
        self.origin = origin
        self.layout = origin.layout
        self.selection = selection
        self.pending = {job: Course() for job in expected}
        self.results: dict[JobId, JobResult] = {}
        self.ended: list[JobId] = []  # in the order in which they did
        self.lost: list[JobId] = []  # gone from the queue, with no record of their end
        self.factories: dict[int, Factory] = {}
        # By cluster that ended short: the first job that it lacks, and the schedd's reason.
        self.shortfalls: dict[int, tuple[JobId, str]] = {}
        self.history_length = 0  # everyone's ads since the origin
        self.knows_all = bool(self.pending)
        self.is_provisional = False  # its ids are yet to be checked against the queue
        self.wants_a_look = False  # at the queue
        self._is_own = self.knows_all
        self._were_factories: set[int] = set()
        self._pause_reasons: dict[int, str] = {}
        self._events = origin.events and origin.events.copy()
        self._history = origin.history and origin.history.copy()
        self._news = 0
        self._sample = b""
        self._lock = threading.RLock()
        _in_use.add(self)
        self.follow()

    @property
    def done(self) -> bool:
        return self.knows_all and not self.pending

    @property
    def ids(self) -> list[JobId]:
        with self._lock:
            return sorted([*self.pending, *self.results, *self.lost])

    def counts(self) -> Counter[str]:
        with self._lock:
            counts = Counter(course.status for course in self.pending.values())
            counts.update(REMOVED if each.removed else COMPLETED for each in self.results.values())
            return counts

    def events(self) -> Iterator[JobEvent]:
        if self.origin.events is None:
            raise JobError(
                f"{self.layout.subject} keeps no event log that personalpool can read.",
                remedy="Leave EVENT_LOG out of its config, and restart it.",
            )
        for job, event in events.read(self.origin.events.copy()):
            if job in self.selection and job[1] != events.NO_PROC:
                yield event

    def stderr_of(self, jobs: list[JobId]) -> dict[JobId, list[str]]:
        """The last lines of any jobs that have ended since the origin, such as a DAG's nodes."""
        origin = Origin(self.layout, None, self.origin.history)
        results = Tracker(origin, Selection(jobs=frozenset(jobs))).results
        return {job: result.artifacts(ended).stderr_tail() for job, ended in results.items()}

    def follow(self) -> None:
        """Take in what the event log and the history have gained."""
        with self._lock:
            # The history first: an event of a job that has a result needs no room.
            for job, text in history.read(self._history) if self._history else ():
                self.history_length += 1
                if job in self.selection:
                    self._sample = self._sample or text
                    self._finish(job, FinalAd(text, self._sample))
            for job, event in events.read(self._events) if self._events else ():
                if job[1] == events.NO_PROC:
                    self._note_factory(job[0], event)
                elif job in self.selection and job not in self.results:
                    self._apply(self.pending.setdefault(job, Course()), event)

    def _note_factory(self, cluster: int, event: JobEvent) -> None:
        if (cluster, 0) in self.selection:
            self._were_factories.add(cluster)
            self.wants_a_look = True
            if event.kind == "factory" and not self._is_own:
                self.knows_all = False
        if event.kind == "factorypaused":
            self._pause_reasons[cluster] = event.get("Reason", "")
        elif event.kind == "clusterremove":
            reason = self._pause_reasons.pop(cluster, "") or event.get("Notes", "")
            first = (cluster, event.get("NextProcId", 0))
            named = (job for job in self.selection.jobs if job[0] == cluster and job >= first)
            lacking = first if first in self.selection else min(named, default=None)
            if lacking and event.get("Completion") in _GAVE_UP:
                self.shortfalls[cluster] = lacking, reason

    def _apply(self, course: Course, event: JobEvent) -> None:
        self._news += 1
        course.seen, course.news = True, self._news
        if event.kind == "remove" and course.last_event and course.status == COMPLETED:
            return  # it had stayed in the queue after its end
        course.status = _STATUS_AFTER.get(event.kind, course.status)
        if event.kind == course.awaited:
            course.awaited = ""
        if event.kind == "execute":
            course.executed = True
        elif event.kind == "hold":
            self.wants_a_look = True
        elif event.kind in ("terminate", "remove"):
            course.last_event = event
        elif event.kind in ("exception", "lost"):
            course.crashes += 1
            course.complaint = event.get("Message") or event.get("Reason", "")
        elif event.kind == "error":
            course.complaint = event.get("ErrorMsg", "")
        elif event.kind == "evict" and event.get("TerminatedAndRequeued"):
            course.crashes = 0  # it ran to its end, and its policy wants another run

    def _finish(self, job: JobId, ad: FinalAd) -> None:
        if job not in self.results:
            self.results[job] = result.of(job, ad)
            self.ended.append(job)
            self.pending.pop(job, None)

    def sync(self, snapshot: Snapshot, timeout: float = 30) -> list[Queued]:
        """Compare with the queue. Returns the jobs there that have not ended, with DAGs' nodes."""
        self.follow()
        with self._lock:
            awaited, news, self.wants_a_look = list(self.pending), self._news, False
            may_have_factories = self._were_factories or not (self._events and self._is_own)
        # Factories first: a job that is made in between must not be missed by both.
        factories = queue.factories(snapshot, self.selection, timeout) if may_have_factories else {}
        queued = queue.look(snapshot, self.selection, timeout)
        if any(job.status in ENDED for job in queued):
            for cluster, count in self._finish_those_that_stay(snapshot, timeout).items():
                if (factory := factories.get(cluster)) and isinstance(factory.limit, int):
                    factories[cluster] = factory._replace(is_full=count >= factory.limit)
        with self._lock:
            self.knows_all = True
            self.follow()
            self._take_factories(factories)
            for job in queued:
                if job.id in self.selection and job.id not in self.results:
                    self._take_status(self.pending.setdefault(job.id, Course()), job, news)
            present = {job.id for job in queued}
            for missing in awaited:
                if missing in self.pending and missing not in present:
                    self._account_for(missing)
        return [job for job in queued if job.status not in ENDED and job.id not in self.results]

    def _take_factories(self, factories: dict[int, Factory]) -> None:
        self.factories = {}
        for cluster, factory in factories.items():
            unmade = [
                (cluster, proc) for proc in factory.unmade if (cluster, proc) in self.selection
            ]
            if unmade:
                self.factories[cluster] = factory
                self._were_factories.add(cluster)
                if not self._events:
                    self._pause_reasons[cluster] = factory.pause_reason
            for job in unmade:
                if job not in self.results:
                    self.pending.setdefault(job, Course())

    def _take_status(self, course: Course, job: Queued, news: int) -> None:
        # The queue calls a job running as soon as it has a shadow, and the log once it executes.
        starting = self._events and course.seen and (course.status, job.status) == (IDLE, RUNNING)
        ending = course.last_event and job.status == RUNNING
        if course.news <= news and not (starting or ending):
            course.status = job.status
        course.seen = True

    def _finish_those_that_stay(self, snapshot: Snapshot, timeout: float) -> Counter[int]:
        """A job that is left in the queue, as a spooled one is, has no history yet.

        Returns how many of each cluster stay until someone removes them.
        """
        for_good: Counter[int] = Counter()
        ended = f"({self.selection.constraint}) && member(JobStatus, {{3, 4}}) && LeaveJobInQueue"
        arguments = ("-allusers", "-constraint", ended, "-long")
        listing = snapshot.tools.output("condor_q", *arguments, timeout=timeout)
        with self._lock:
            for text in filter(str.strip, listing.split("\n\n")):
                values = history.Literals(text)
                job = (int(values.number("ClusterId") or 0), int(values.number("ProcId") or 0))
                for_good[job[0]] += values.get("LeaveJobInQueue") is True
                if job in self.selection:
                    self._sample = self._sample or text.encode()
                    self._finish(job, FinalAd(text.encode(), self._sample))
        return for_good

    def _account_for(self, job: JobId) -> None:
        """For a job that is in neither the queue nor the history."""
        cluster, proc = job
        course = self.pending[job]
        if cluster in self.factories and proc in self.factories[cluster].unmade:
            return
        if course.last_event:
            self._finish(job, FinalAd.from_event(course.last_event))
            return
        del self.pending[job]
        never_made = not course.seen and (self._events or cluster in self._were_factories)
        if not never_made and self.selection.first is None:
            self.lost.append(job)
        elif never_made and not self._events and cluster not in self.shortfalls:
            # With no log to say why the cluster ended, only a removed job shows that it was wanted.
            cancelled = any(id[0] == cluster and it.removed for id, it in self.results.items())
            if cluster in self._pause_reasons and not cancelled:
                self.shortfalls[cluster] = job, self._pause_reasons[cluster]
            self._pause_reasons.pop(cluster, None)

    def confirm(self) -> None:
        """Once the queue has answered, raise if an id of a provisional selection names no job."""
        if not (self.is_provisional and self.knows_all):
            return
        known = {*self.ids, *self.shortfall_errors()}
        unknown = [*map(format_id, self.selection.jobs - known)]
        unknown += map(str, self.selection.clusters - {cluster for cluster, _ in known})
        if unknown:
            remedy = f"`{self.layout.command('jobs')} --all` lists the jobs."
            raise JobError(f"There is no job {min(unknown)} in {self.layout.label}.", remedy=remedy)
        self.is_provisional = False

    def require_all_made(self) -> None:
        for error in self.shortfall_errors().values():
            raise error

    def shortfall_errors(self) -> dict[JobId, JobStuckError]:
        with self._lock:
            return {
                job: JobStuckError(
                    f"The schedd never made job {format_id(job)}, nor the rest of its cluster.",
                    filter(None, map(str.strip, reason.splitlines())),
                    "Correct the description, and submit those jobs again.",
                )
                for job, reason in self.shortfalls.values()
            }

    def require_none_lost(self) -> None:
        if self.lost:
            raise JobError(
                f"Job {format_id(self.lost[0])} has left the queue, and no record says how.",
                ["The pool's spool was lost or cleared, or its config turns off HISTORY."],
                "Submit it again.",
            )


_in_use: weakref.WeakSet[Tracker] = weakref.WeakSet()


def _keep_results(pool_root: Path) -> None:
    """Before a pool's directory is deleted: save what its jobs and results that are in use need."""
    for tracker in list(_in_use):
        if tracker.layout.root == pool_root:
            with contextlib.suppress(OSError):
                tracker.follow()
    Output.keep_all_under(pool_root)


deletion.before_deletion.append(_keep_results)
