"""The ledger, against a model of a schedd that may keep no event log, or no history."""

import datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from personalpool.htcondor.events import NO_PROC, JobEvent
from personalpool.htcondor.history import FinalAd
from personalpool.htcondor.ids import EVERY_JOB, JobId, Selection
from personalpool.htcondor.queue import STATUS_CODES, Factory, Queued
from personalpool.jobs.track.ledger import Ledger, QueueAnswer

CLUSTER, FIRST = 7, JobId(7, 0)
# From each status, the events that may come and the status after each.
MOVES = {
    "idle": {"execute": "running", "hold": "held", "remove": "removed"},
    "running": {"evict": "idle", "hold": "held", "terminate": "completed", "remove": "removed"},
    "held": {"release": "idle", "remove": "removed"},
}


def event(job, kind, **attributes):
    return job, JobEvent(str(job), kind, datetime.datetime(2026, 1, 1), attributes)


def final_ad(status):
    return FinalAd(f"JobStatus = {STATUS_CODES[status]}\n".encode(), b"")


def ask(ledger, *jobs, factory=None):
    answer = QueueAnswer({CLUSTER: factory} if factory else {}, jobs, {})
    ledger.take_answer(ledger.question(), answer)


class Model:
    def __init__(self, size, at_once, records):
        self.size, self.at_once, self.records = size, at_once, records
        self.statuses, self.events, self.history = {}, [], []
        self.is_factory = at_once < size
        if self.is_factory:
            self.log(JobId(CLUSTER, NO_PROC), "factory")
        self.make()

    def log(self, job, kind, **attributes):
        self.events += [event(job, kind, **attributes)] if "events" in self.records else []

    def queued(self):
        return [Queued(job, status) for job, status in self.statuses.items() if status in MOVES]

    def make(self):
        while len(self.statuses) < self.size and len(self.queued()) < self.at_once:
            self.statuses[job := JobId(CLUSTER, len(self.statuses))] = "idle"
            self.log(job, "submit")

    def step(self, choice):
        if not (queued := self.queued()):
            return
        job, status, *_ = queued[choice % len(queued)]
        kind, after = list(MOVES[status].items())[choice % len(MOVES[status])]
        self.statuses[job] = after
        self.log(job, kind)
        if after not in MOVES and "history" in self.records:
            self.history.append((job, final_ad(after)))
        self.make()
        if self.is_factory and not self.queued():
            self.log(JobId(CLUSTER, NO_PROC), "clusterremove", NextProcId=self.size, Completion=1)

    def follow(self, ledger):
        while self.history:
            ledger.take_final_ad(*self.history.pop(0))
        while self.events:
            ledger.take_event(*self.events.pop(0))

    def sync(self, ledger, meanwhile=((), ())):
        """The schedd goes on between the two queries, and before their answer is taken."""
        self.follow(ledger)
        question, factories = ledger.question(), {}
        if self.is_factory and self.queued():
            factories[CLUSTER] = Factory(len(self.statuses), self.size)
        for choice in meanwhile[0]:
            self.step(choice)
        jobs = self.queued()
        for choice in meanwhile[1]:
            self.step(choice)
        self.follow(ledger)
        ledger.take_answer(question, QueueAnswer(factories, jobs, {}))


CHOICES = st.lists(st.integers(0, 11), max_size=3)
STEPS = st.lists(st.integers(0, 11) | st.none() | st.tuples(CHOICES, CHOICES), max_size=30)


@settings(max_examples=400)
@given(
    size=st.integers(1, 5),
    at_once=st.integers(1, 5),
    records=st.sampled_from(["events and history", "events", "history"]),
    whose=st.sampled_from(["own", "a cluster", "everyone's", "one job"]),
    steps=STEPS,
)
def test_it_comes_to_agree_with_the_schedd_and_is_never_done_early(
    size, at_once, records, whose, steps
):
    model = Model(size, at_once, records)
    selection = {
        "everyone's": EVERY_JOB,
        "one job": Selection(jobs=frozenset([JobId(CLUSTER, size - 1)])),
    }.get(whose, Selection(frozenset([CLUSTER])))
    ledger = Ledger(selection, {CLUSTER: size} if whose == "own" else None)
    wanted = [job for proc in range(size) if (job := JobId(CLUSTER, proc)) in selection]
    for step in steps:
        if isinstance(step, int):
            model.step(step)
        elif step is None:
            model.follow(ledger)
        else:
            model.sync(ledger, step)
        if ledger.done:
            assert all(model.statuses.get(job, "idle") not in MOVES for job in wanted)
    model.sync(ledger)
    model.sync(ledger)
    assert (list(ledger.ids()), len(ledger)) == (wanted, len(wanted))
    assert (ledger.lost, ledger.shortfalls, ledger.unknown_ids()) == ([], {}, [])
    known = {job: it.status for job, it in (ledger.pending | ledger.ended).items()}
    assert known == {job: model.statuses[job] for job in wanted if job in model.statuses}
    assert sorted(ledger.end_order) == sorted(ledger.ended)


def test_a_job_runs_once_it_executes_and_not_once_it_has_a_shadow():
    ledger = Ledger(EVERY_JOB)
    ledger.take_event(*event(FIRST, "submit"))
    ask(ledger, Queued(FIRST, "running"))
    assert ledger.counts() == {"idle": 1}
    ledger.take_event(*event(FIRST, "execute"))
    assert ledger.counts() == {"running": 1}


def test_a_job_whose_start_came_before_the_origin_is_running():
    ledger = Ledger(EVERY_JOB)
    ledger.take_event(*event(FIRST, "usage"))
    ask(ledger, Queued(FIRST, "running"))
    assert ledger.counts() == {"running": 1}


def test_a_job_that_is_in_no_record_is_lost():
    ledger = Ledger(Selection(frozenset([CLUSTER])), {CLUSTER: 1})
    ask(ledger)
    assert (ledger.lost, ledger.ended) == ([FIRST], {})


def test_a_factory_that_gave_up_has_a_shortfall():
    ledger, cluster = Ledger(Selection(frozenset([CLUSTER])), {CLUSTER: 9}), JobId(CLUSTER, NO_PROC)
    ledger.take_final_ad(FIRST, final_ad("completed"))
    ledger.take_event(*event(cluster, "factorypaused", Reason="bad item"))
    ledger.take_event(*event(cluster, "clusterremove", NextProcId=1, Completion=-1))
    assert (ledger.done, ledger.shortfalls) == (True, {JobId(CLUSTER, 1): "bad item"})


def test_jobs_that_are_not_made_yet_take_no_room():
    ledger = Ledger(EVERY_JOB)
    ask(ledger, Queued(FIRST, "running"), factory=Factory(made=1, total=10**15))
    assert (len(ledger), ledger.counts()) == (10**15, {"running": 1, "idle": 10**15 - 1})
    assert next(ledger.ids()) == FIRST
