"""Holding, releasing, evicting and pausing jobs. Each returns once its effect can be seen."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterator, Sequence

from personalpool.errors import JobError, OptionError
from personalpool.htcondor import events
from personalpool.htcondor.events import EventKind
from personalpool.htcondor.ids import Selection
from personalpool.htcondor.queue import BESIDE_THE_SCHEDD, HELD, RUNNING, SUSPENDED, Queued
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs.track.follower import Follower
from personalpool.jobs.waiting import Watch
from personalpool.spec import units
from personalpool.system.waiting import Deadline

Queues = Sequence[tuple[Schedd, Follower]]

_SECONDS = 60
_INT_MAX = 2**31 - 1
_BY_USER = 1  # HoldReasonCode


def hold(queues: Queues, reason: str, code: int, subcode: int) -> None:
    if not isinstance(reason, str) or not reason.isprintable():
        raise OptionError(f"{reason!r} is no hold reason.", remedy="Give one line of text.")
    code = units.count(code, "code", 1, _INT_MAX)
    subcode = units.count(subcode, "subcode", 0, _INT_MAX)
    text = reason.replace('"', '\\"') + (" " if reason.endswith("\\") else "")
    staged = {"HoldReason": f'"{text}"', "HoldReasonSubCode": str(subcode)}
    staged["HoldReasonCode"] = str(code)
    for schedd, follower, jobs in _chosen(queues, lambda job: True, "in the queue"):
        not_held = [job for job in jobs if job.status != HELD]
        with _until_it_happens(schedd, follower, not_held, "hold"), _shadows_paused(schedd, jobs):
            # condor_hold gives the code 1, and adds to the reason. The event of a job that has a
            # shadow is written as that exits, from the ad as it is then.
            flags = ("-reason", reason, "-subcode", str(subcode))
            schedd.act(_selection(not_held), "condor_hold", *flags, timeout=_SECONDS)
            schedd.edit(_selection(jobs), staged)


@contextlib.contextmanager
def _shadows_paused(schedd: Schedd, jobs: list[Queued]) -> Iterator[None]:
    shadows = schedd.shadows({job.id for job in jobs})
    try:
        for shadow in shadows:
            shadow.signal(signal.SIGSTOP)
        yield
    finally:
        for shadow in shadows:
            shadow.signal(signal.SIGCONT)


def release(queues: Queues) -> None:
    _act(queues, lambda job: job.status == HELD, "held", "release", "condor_release")


def evict(queues: Queues) -> None:
    states = (RUNNING, SUSPENDED)
    _act(queues, lambda job: job.status in states, "running", "evict", "condor_vacate_job")


def suspend(queues: Queues) -> None:
    def applies(job: Queued) -> bool:
        return job.status == RUNNING and job.universe not in BESIDE_THE_SCHEDD

    _act(queues, applies, "running in a slot", "suspend", "condor_suspend")


def resume(queues: Queues) -> None:
    _act(queues, lambda job: job.status == SUSPENDED, "suspended", "resume", "condor_continue")


def _act(
    queues: Queues, applies: Callable[[Queued], bool], state: str, kind: EventKind, tool: str
) -> None:
    for schedd, follower, jobs in _chosen(queues, applies, state):
        with _until_it_happens(schedd, follower, jobs, kind):
            schedd.act(_selection(jobs), tool, timeout=_SECONDS)


def _chosen(
    queues: Queues, applies: Callable[[Queued], bool], state: str
) -> list[tuple[Schedd, Follower, list[Queued]]]:
    found = []
    for schedd, follower in queues:
        own = (job for job in follower.sync(schedd) if job.id in follower.selection)
        if jobs := list(filter(applies, own)):
            found.append((schedd, follower, jobs))
    if not found:
        remedy = "Wait for that first, with wait_for()."
        raise JobError(f"None of these jobs is {state}.", remedy=remedy)
    return found


def _selection(jobs: list[Queued]) -> Selection:
    return Selection(jobs=frozenset(job.id for job in jobs))


@contextlib.contextmanager
def _until_it_happens(
    schedd: Schedd, follower: Follower, jobs: list[Queued], kind: EventKind
) -> Iterator[None]:
    """After the block, wait until each job has logged that kind of event, or has ended."""
    log, tries = schedd.now().events, {job.id: job.tries for job in jobs}
    # A shadow logs nothing while it waits for a frozen machine. The queue shows a hold at once.
    is_logged = schedd.keeps_events and not (kind == "hold" and schedd.has_a_frozen_machine)
    unlogged = set(tries) if is_logged else set()
    yield

    def has_happened(job: Queued) -> bool:
        if job.id in unlogged:
            return False
        # It may be on its next try already, or be held again.
        if job.tries > tries[job.id] or (kind == "release" and schedd.keeps_events):
            return True
        if kind in ("suspend", "resume"):
            return (job.status == SUSPENDED) == (kind == "suspend")
        if kind == "hold":
            return job.status == HELD
        return job.status not in (HELD, RUNNING, SUSPENDED)

    for _ in Watch([follower], Deadline(_SECONDS), stuck_is_fine=True).rounds():
        queued = [job for job in follower.sync(schedd) if job.id in tries]
        unlogged -= {job for job, event in events.read(log) if event.kind == kind}
        if all(map(has_happened, queued)):
            return
