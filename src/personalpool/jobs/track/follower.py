"""Feeding a ledger from a schedd's event log, history and queue, whoever submitted the jobs."""

from __future__ import annotations

import re
import threading
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from personalpool.control.handles import Handles
from personalpool.errors import JobError
from personalpool.htcondor import events, history, queue, tries
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.events import JobEvent, PlainEvent
from personalpool.htcondor.history import FinalAd
from personalpool.htcondor.ids import EARLIER_TRIES, JobId, Selection
from personalpool.htcondor.queue import ENDED, Queued
from personalpool.htcondor.schedd import Bookmark, Schedd
from personalpool.htcondor.usage import UsageLog
from personalpool.jobs import result
from personalpool.jobs.result import JobResult
from personalpool.jobs.track.ledger import Ledger, QueueAnswer
from personalpool.jobs.track.writers import Writers
from personalpool.keeper import environments
from personalpool.slot.job import NO_VISIT, VISIT

_VISITS_LINE = f"\n{VISIT} = ".encode()
_RETRY_LINE = f"{EARLIER_TRIES} = ".encode()
_OUR_MARKS = b"PersonalPool"  # with which both begin
_SCAN_MARGIN = 100  # jobs that may end while the history is searched


class Query(NamedTuple):
    """A constraint, and the jobs among which it chooses."""

    among: Follower
    constraint: str

    def matching(self, schedd: Schedd, timeout: float = 30) -> frozenset[JobId]:
        """The queue first, so that a job which ends in between is found in the history."""
        constraint = f"({self.constraint}) && {NO_VISIT}"
        ads = schedd.query(constraint, ("ClusterId", "ProcId"), timeout=timeout)
        found = {JobId.from_ad(ad) for ad in ads}
        self.among.follow()
        if length := self.among.history_length:
            found.update(schedd.search_history(constraint, length + _SCAN_MARGIN))
        return frozenset(job for job in found if job in self.among.selection)


class Follower:
    """Any thread may use it. Hold `lock` to walk through the ledger."""

    def __init__(
        self,
        handles: Handles,
        schedd: Schedd,
        origin: Bookmark,
        selection: Selection,
        submitted: Mapping[int, int] | None = None,
    ) -> None:
        self.schedd = schedd
        self.ledger = Ledger(selection, submitted)
        self.results: dict[JobId, JobResult] = {}  # in the order in which the jobs ended
        self.lock = threading.RLock()
        self.is_a_submission = submitted is not None
        self.ids_are_checked = self.is_a_submission
        self.history_length = 0  # everyone's ads since the origin
        self.query: Query | None = None  # if a constraint chose the jobs
        self._origin = origin
        self._place = origin.copy()
        self.usage = UsageLog(self._place.usage)
        self.handles = handles
        self._writers = Writers(schedd)
        self._sample = b""
        self._visits: set[int] = set()  # the clusters of `pool debug`, which are nobody's jobs
        self.follow()
        handles.add(self)

    @property
    def selection(self) -> Selection:
        """The jobs that were asked for, and their retries."""
        with self.lock:
            return self.ledger.selection

    def is_superseded(self, job: JobId) -> bool:
        """Whether a retry has taken its place. That of a DAG takes the place of failed nodes."""
        return job in self.ledger.superseded

    def latest_results(self) -> dict[JobId, JobResult]:
        """`results`, without the jobs that are superseded."""
        with self.lock:
            return {job: each for job, each in self.results.items() if not self.is_superseded(job)}

    def ended_ever(self, selection: Selection) -> dict[JobId, JobResult]:
        """The results of other jobs in the whole history, such as a DAG's nodes."""
        only_history = self.schedd.beginning()._replace(events=events.cursor(""))
        return Follower(self.handles, self.schedd, only_history, selection).results

    def since_the_beginning(self, selection: Selection) -> Follower:
        """A follower of other jobs of the same schedd, however long ago they ended."""
        return Follower(self.handles, self.schedd, self.schedd.beginning(), selection)

    def for_others(self, selection: Selection) -> Follower:
        """A follower of other jobs of the same schedd, from the same place on."""
        other = Follower(self.handles, self.schedd, self._origin, selection)
        other.ids_are_checked = True
        return other

    def events(self) -> Iterator[JobEvent]:
        if not self.schedd.keeps_events:
            raise JobError(
                f"{self.schedd.layout.subject} keeps no event log that personalpool can read.",
                remedy="Leave EVENT_LOG out of its config, and restart it.",
            )
        selection = self.selection
        for job, event in events.read(self._origin.events.copy(), self.schedd.prefix):
            if job in selection and job.proc != events.NO_PROC and not self._hides(job, event):
                yield event

    def plain_events(self, kinds: Collection[str]) -> Iterator[PlainEvent]:
        """Those of all of the schedd's jobs. There are none if it keeps no event log."""
        if not self.schedd.keeps_events:
            return iter(())
        return events.read_plain(self._origin.events.copy(), kinds)

    def follow(self) -> None:
        """Take in what the event log and the history have gained."""
        with self.lock:
            # The history first: the events of a job that has ended need no room.
            self._read_history()
            self._check_writers()
            for job, event in events.read(self._place.events, skipping=self.ledger.ended):
                if event.kind == "submit" and (earlier := tries.in_event(event)):
                    self.ledger.take_retry(job, earlier)
                if not self._hides(job, event):
                    self.ledger.take_event(job, event)

    def _hides(self, job: JobId, event: JobEvent) -> bool:
        """Whether the event is a visit's. Its first one tells."""
        if event.get("LogNotes") == VISIT:
            self._visits.add(job.cluster)
        return job.cluster in self._visits

    def _read_history(self) -> None:
        for job, text in history.read(self._place.history):
            self.history_length += 1
            has_a_mark = _OUR_MARKS in text  # which spares most ads two more searches
            if has_a_mark and _RETRY_LINE in text:
                self._make_results()  # which tells the ledger of a DAG's failed nodes
                ad = Ad.from_lines(text.decode(errors="replace"))
                self.ledger.take_retry(job, tries.in_ad(ad))
            if has_a_mark and _VISITS_LINE in b"\n" + text:
                self._visits.add(job.cluster)
                self.ledger.pending.pop(job, None)  # if it was followed from after its first event
            elif self.ledger.follows(job):
                self.ledger.take_final_ad(job, self._final_ad(text))
            else:
                self._writers.note(Ad.from_lines(text.decode(errors="surrogateescape")))
        self._make_results()

    def _check_writers(self) -> None:
        """A job that has written to a new result's file is in the queue, or has just left it."""
        while self._writers.check_queue(self.results):
            self._read_history()

    def sync(self, schedd: Schedd, timeout: float = 30) -> list[Queued]:
        """Also ask the queue. Returns the latest tries that have not ended, with DAGs' nodes.

        `schedd` is the same one as it runs now: the pool may have been restarted.
        """
        self.follow()
        with self.lock:
            question = self.ledger.question()
        may_make_jobs = question.unfinished_clusters or not self.is_a_submission
        factories = schedd.factories(self.selection, timeout) if may_make_jobs else {}
        candidates = schedd.queued(self.selection.constraint, timeout=timeout)
        with self.lock:
            for job in candidates:
                if job.earlier_tries:
                    self.ledger.take_retry(job.id, job.earlier_tries)
        queued = queue.with_nodes(candidates, self.selection)
        any_ended = any(job.status in ENDED for job in queued)
        texts = schedd.staying(self.selection, timeout) if any_ended else []
        with self.lock:
            self.follow()
            staying = {
                JobId.from_ad(Ad.from_lines(text)): self._final_ad(text.encode()) for text in texts
            }
            self.ledger.take_answer(question, QueueAnswer(factories, queued, staying))
            self._make_results()
            self._check_writers()
        latest = (job for job in queued if not self.is_superseded(job.id))
        return [job for job in latest if job.status not in ENDED and job.id not in self.results]

    def check_ids(self) -> None:
        """Once the queue has answered, raise if an id of the selection names no job."""
        with self.lock:
            if self.ids_are_checked or not self.ledger.knows_all:
                return
            if unknown := self.ledger.unknown_ids():
                layout = self.schedd.layout
                remedy = f"`{layout.command('jobs')} --all` lists the jobs."
                what = f"There is no job {self.schedd.prefix}{unknown[0]} in {layout.label}."
                raise JobError(what, remedy=remedy)
            self.ids_are_checked = True

    def _final_ad(self, text: bytes) -> FinalAd:
        self._sample = self._sample or text
        return FinalAd(text, self._sample)

    def _make_results(self) -> None:
        newly_ended = self.ledger.end_order[len(self.results) :]
        if newly_ended:
            self.usage.update()
        for job in newly_ended:
            ad = self.ledger.ended[job]
            values = ad.values()
            measured = self.usage.for_job(values.text("GlobalJobId"))
            self.results[job] = result.from_final_ad(
                self.schedd, job, ad, values, measured, self.handles.outputs
            )
            if not self.results[job].succeeded and (dagman := values.integer("DAGManJobId")):
                self.ledger.take_failed_node(job, JobId(dagman, 0))
            self._writers.note(values, result.artifacts(self.results[job]).outputs)
            if (folder := values.text("PersonalPoolRun")) and re.fullmatch(r"\w+", folder):
                environments.delete(str(self.schedd.layout.root), folder)
