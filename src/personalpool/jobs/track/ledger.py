"""The state of some jobs, worked out from what their schedd has said. Nothing here does I/O.

A ledger takes three kinds of input, and any of the first two may never come:

- Events say what happens.
- A final ad from the history says how a job ended, and has the last word.
- The queue says what neither can: that a job was submitted on hold, has not been made yet, or
  stays after its end.

Each of them may also say that a job is a retry. The retry of a selected job joins the selection,
and supersedes that job: from then on only the latest try counts.
"""

from __future__ import annotations

import dataclasses
import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from personalpool.htcondor.events import NO_PROC, JobEvent
from personalpool.htcondor.history import FinalAd
from personalpool.htcondor.ids import JobId, Selection
from personalpool.htcondor.queue import (
    COMPLETED,
    IDLE,
    REMOVED,
    RUNNING,
    SUSPENDED,
    Factory,
    Queued,
)

# A hold is not here: a shadow logs it before the queue shows it, and the queue has the last word.
_STATUS_AFTER = {
    "submit": IDLE,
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


@dataclass(slots=True)
class JobState:
    """How a job that has no final ad yet is doing."""

    status: str = IDLE
    logged_status: str = ""  # by its events alone
    event_number: int = 0  # of its latest event, among all of the ledger's
    executed: bool = False
    crashes: int = 0  # runs in a row that its shadow or starter cut short
    complaint: str = ""  # the daemons' words on the latest
    end_event: JobEvent | None = None


@dataclass(slots=True)
class ClusterState:
    """A cluster's jobs are made in order. Those to come are only counted: there may be millions."""

    made: int = 0
    total: int = 0  # 0 while that is unknown
    is_factory: bool = False
    pause_reason: str = ""
    is_full: bool = False  # of ended jobs that stay in the queue for good
    removed_job: JobId | None = None  # one that its factory had made


class QueueQuestion(NamedTuple):
    """What the ledger knew when the queue was asked. The answer does not overrule later events."""

    event_count: int
    jobs: list[JobId]
    unfinished_clusters: list[int]


class QueueAnswer(NamedTuple):
    factories: Mapping[int, Factory]  # asked first, so that no job is missed as it is made
    jobs: Sequence[Queued]
    staying: Mapping[JobId, FinalAd]


class Ledger:
    def __init__(self, selection: Selection, submitted: Mapping[int, int] | None = None) -> None:
        """`submitted` is the size of each cluster, if a submission has just told."""
        self._selection = selection
        self._joined: set[JobId] = set()  # retries that `selection` has yet to take in
        self._failed_nodes: dict[JobId, list[JobId]] = {}  # by their DAGMan
        self.superseded: set[JobId] = set()
        self.pending: dict[JobId, JobState] = {}
        self.ended: dict[JobId, FinalAd] = {}
        self.end_order: list[JobId] = []
        self.lost: list[JobId] = []  # gone from the queue, with no record of their end
        self.clusters = {id: ClusterState(total=size) for id, size in (submitted or {}).items()}
        # The first job that each cluster which ended short lacks, with the schedd's reason.
        self.shortfalls: dict[JobId, str] = {}
        self.event_count = 0
        self.knows_all = submitted is not None  # which jobs there are
        self.needs_queue_query = False

    # What it knows

    @property
    def selection(self) -> Selection:
        """The jobs that were asked for, and their retries."""
        if self._joined:
            jobs = self._selection.jobs | self._joined
            self._selection, self._joined = dataclasses.replace(self._selection, jobs=jobs), set()
        return self._selection

    def follows(self, job: JobId) -> bool:
        """As `job in selection`, which would be made anew for each of thousands of retries."""
        return job in self._selection or job in self._joined

    @property
    def done(self) -> bool:
        has_pending = any(job not in self.superseded for job in self.pending)
        return self.knows_all and not has_pending and not self.unfinished_clusters()

    def unfinished_clusters(self) -> list[int]:
        """Those with selected jobs that have not been made yet."""
        short = (id for id, cluster in self.clusters.items() if cluster.made < cluster.total)
        return [id for id in short if self.unmade(id)]

    def unmade(self, id: int) -> Sequence[int]:
        """The ProcIds that a cluster's selected jobs will get."""
        to_come = range(self.clusters[id].made, self.clusters[id].total)
        if self.selection.has_all_of(id):
            return to_come
        named = (job.proc for job in self.selection.jobs if job.cluster == id)
        return sorted(proc for proc in named if proc in to_come)

    def ids(self) -> Iterator[JobId]:
        """The latest tries, in job order."""
        made = sorted({*self.pending, *self.ended, *self.lost} - self.superseded)
        unmade = [(id, self.unmade(id)) for id in sorted(self.unfinished_clusters())]
        return heapq.merge(made, (JobId(id, proc) for id, procs in unmade for proc in procs))

    def __len__(self) -> int:
        pending = len(self.pending) - len(self.pending.keys() & self.superseded)
        return pending + self.ended_count() + len(self.lost) + self._unmade_count()

    def ended_count(self) -> int:
        """Of the latest tries."""
        return len(self.ended) - len(self.ended.keys() & self.superseded)

    def _unmade_count(self) -> int:
        return sum(len(self.unmade(id)) for id in self.unfinished_clusters())

    def counts(self) -> Counter[str]:
        """The latest tries, by status. A job that has not been made yet is idle."""
        counts: Counter[str] = Counter()
        for jobs in (self.pending, self.ended):
            counts.update(each.status for job, each in jobs.items() if job not in self.superseded)
        return counts + Counter({IDLE: self._unmade_count()})

    def cut_off_by_removal(self) -> dict[JobId, JobId]:
        """The first job that each removed factory had not made, with one that was removed."""
        found = {}
        for id, cluster in self.clusters.items():
            if cluster.removed_job and self.selection.has_all_of(id) and not self.unmade(id):
                size = self.ended[cluster.removed_job].values().integer("TotalSubmitProcs")
                if cluster.made < size:
                    found[JobId(id, cluster.made)] = cluster.removed_job
        return found

    def unknown_ids(self) -> list[str]:
        """Those of the selection that name no job."""
        made = {*self.pending, *self.ended, *self.lost, *self.shortfalls, *self.superseded}
        unfinished = self.unfinished_clusters()
        clusters = self.selection.clusters - {job.cluster for job in made} - set(unfinished)
        jobs = [
            job
            for job in self.selection.jobs - made
            if not (job.cluster in unfinished and job.proc in self.unmade(job.cluster))
        ]
        return [*map(str, sorted(clusters)), *map(str, sorted(jobs))]

    # What it is told

    def take_retry(self, job: JobId, earlier: Sequence[JobId]) -> None:
        """`job` takes the place of the `earlier` ones. Tell this before anything else of it."""
        failed_nodes = [node for each in earlier for node in self._failed_nodes.get(each, ())]
        self.superseded.update(earlier, failed_nodes)
        if not self.follows(job) and (failed_nodes or any(map(self.follows, earlier))):
            self._joined.add(job)
            self.clusters.setdefault(job.cluster, ClusterState())

    def take_failed_node(self, job: JobId, dagman: JobId) -> None:
        """A retry of the DAG supersedes it too. The nodes that succeeded do not run again."""
        self._failed_nodes.setdefault(dagman, []).append(job)
        if dagman in self.superseded:
            self.superseded.add(job)

    def take_final_ad(self, job: JobId, ad: FinalAd) -> None:
        self._note_made(job.cluster, job.proc + 1)
        if self.follows(job) and job not in self.ended:
            self.ended[job] = ad
            self.end_order.append(job)
            self.pending.pop(job, None)
            if ad.status == REMOVED and ad.values().text("JobMaterializeDigestFile"):
                self.clusters[job.cluster].removed_job = job

    def take_event(self, job: JobId, event: JobEvent) -> None:
        if not self._follows_some_of(job.cluster):
            return
        if job.proc == NO_PROC:
            self._take_cluster_event(job.cluster, event)
        elif state := self._state_of(job):
            self.event_count += 1
            state.event_number = self.event_count
            self.needs_queue_query |= event.kind == "hold"
            _apply(state, event)

    def _take_cluster_event(self, id: int, event: JobEvent) -> None:
        cluster = self.clusters.setdefault(id, ClusterState())
        cluster.is_factory = self.needs_queue_query = True
        if event.kind == "factory" and not cluster.total:
            self.knows_all = False
        elif event.kind == "factorypaused":
            cluster.pause_reason = event.get("Reason", "")
        elif event.kind == "clusterremove":
            self._note_made(id, event.get("NextProcId", 0))
            if event.get("Completion") in _GAVE_UP:
                self._note_shortfall(id, cluster.pause_reason or event.get("Notes", ""))
            cluster.total = cluster.made

    def question(self) -> QueueQuestion:
        """Call it just before the queue is asked."""
        self.needs_queue_query = False
        return QueueQuestion(self.event_count, list(self.pending), self.unfinished_clusters())

    def take_answer(self, question: QueueQuestion, answer: QueueAnswer) -> None:
        """The events and final ads up to the answer must have been taken."""
        self.knows_all = True
        for job, ad in answer.staying.items():
            self.take_final_ad(job, ad)
        for id, factory in answer.factories.items():
            if self.selection.has_some_of(id):
                self._take_factory(id, factory, answer.staying)
        for queued in answer.jobs:
            state = self._state_of(queued.id)
            if state and state.event_number <= question.event_count:
                _take_status(state, queued.status)
        present = {queued.id for queued in answer.jobs}
        for job in question.jobs:
            if job in self.pending and job not in present:
                self._account_for_job(job)
        for id in question.unfinished_clusters:
            if id not in answer.factories and self.unmade(id):
                self._account_for_unmade(id)

    def _take_factory(self, id: int, factory: Factory, staying: Mapping[JobId, FinalAd]) -> None:
        cluster = self.clusters.setdefault(id, ClusterState())
        self._note_made(id, factory.made)
        if not (cluster.is_factory and 0 < cluster.total == cluster.made):  # it has just ended
            cluster.total = factory.total
        cluster.is_factory, cluster.pause_reason = True, factory.pause_reason
        own = (ad.values() for job, ad in staying.items() if job.cluster == id)
        for_good = sum(values.is_true("LeaveJobInQueue") for values in own)
        cluster.is_full = factory.limit is not None and 0 < for_good >= factory.limit

    def _follows_some_of(self, cluster: int) -> bool:
        return cluster in self.clusters or self._selection.has_some_of(cluster)

    def _state_of(self, job: JobId) -> JobState | None:
        """For a job that is known to exist. None if it is not selected, or has ended."""
        self._note_made(job.cluster, job.proc + 1)
        if not self.follows(job) or job in self.ended:
            return None
        return self.pending.setdefault(job, JobState())

    def _note_made(self, id: int, count: int) -> None:
        """The cluster's first `count` jobs exist, or did."""
        if not self._follows_some_of(id):
            return
        cluster = self.clusters.setdefault(id, ClusterState())
        for proc in range(cluster.made, min(count, cluster.total)):
            if self.follows(job := JobId(id, proc)):
                self.pending[job] = JobState()
        cluster.made = max(cluster.made, count)

    def _note_shortfall(self, id: int, reason: str) -> None:
        first = JobId(id, self.clusters[id].made)
        named = (job for job in self.selection.jobs if job.cluster == id and job >= first)
        if lacking := first if first in self.selection else min(named, default=None):
            self.shortfalls[lacking] = reason

    def _account_for_job(self, job: JobId) -> None:
        """For one that is in neither the queue nor the history."""
        if event := self.pending[job].end_event:
            self.take_final_ad(job, FinalAd.from_event(event))
            return
        del self.pending[job]
        if self.selection.first is None and job not in self.superseded:
            self.lost.append(job)

    def _account_for_unmade(self, id: int) -> None:
        """For a cluster that has left the queue without them, and with no event to say why."""
        cluster = self.clusters[id]
        if not cluster.is_factory:
            self.lost.append(JobId(id, self.unmade(id)[0]))
        elif not any(job.cluster == id and ad.status == REMOVED for job, ad in self.ended.items()):
            self._note_shortfall(id, cluster.pause_reason)
        cluster.total = cluster.made


def _apply(state: JobState, event: JobEvent) -> None:
    if event.kind == "remove" and state.logged_status == COMPLETED:
        return  # it had stayed in the queue after its end
    if event.kind in _STATUS_AFTER:
        state.status = state.logged_status = _STATUS_AFTER[event.kind]
    if event.kind == "execute":
        state.executed = True
    elif event.kind in ("terminate", "remove"):
        state.end_event = event
    elif event.kind in ("exception", "lost"):
        state.crashes += 1
        state.complaint = event.get("Message") or event.get("Reason", "")
    elif event.kind == "error":
        state.complaint = event.get("ErrorMsg", "")
    elif event.kind == "evict" and event.get("TerminatedAndRequeued"):
        state.crashes = 0  # it ran to its end, and its policy wants another run


def _take_status(state: JobState, status: str) -> None:
    """The queue calls a job running for as long as it has a shadow, which the log does not."""
    if status == RUNNING and state.logged_status in (IDLE, COMPLETED, REMOVED):
        status = state.logged_status
    state.status = status
