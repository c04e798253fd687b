"""Holding, releasing, evicting and pausing jobs. Each returns once its effect can be seen."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Callable, Iterator, Sequence

from personalpool.errors import JobError, OptionError
from personalpool.htcondor import events
from personalpool.htcondor.events import EventKind
from personalpool.htcondor.ids import Selection
from personalpool.htcondor.queue import BESIDE_THE_SCHEDD, GRID, HELD, RUNNING, SUSPENDED, Queued
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.tools import NoAnswerError
from personalpool.jobs import preconditions
from personalpool.jobs.track.follower import Follower
from personalpool.jobs.waiting import Watch
from personalpool.spec import units
from personalpool.system.waiting import Deadline

Queues = Sequence[tuple[Schedd, Follower]]
_Chosen = list[tuple[Schedd, Follower, list[Queued]]]

_SECONDS = 60
_ANSWER_SECONDS = 3
_UPDATE_SECONDS = 0.1  # for a shadow to finish an update of the queue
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
    chosen = _chosen(queues, lambda job: True, "in the queue")
    for schedd, _, jobs in chosen:
        preconditions.require_machines(schedd, _suspended(jobs))
    for schedd, follower, jobs in chosen:
        # A suspended job's shadow would write its own status over the hold, and the schedd would
        # then remove the job. A job is continued anyway before it is told to leave.
        _resume(schedd, follower, _suspended(jobs))
        not_held = [job for job in jobs if job.status != HELD]
        with (
            _until_it_happens(schedd, follower, not_held, "hold"),
            _shadows_paused(schedd, not_held),
        ):
            # condor_hold gives the code 1, and adds to the reason. The event of a job that has a
            # shadow is written as that exits, from the ad as it is then.
            flags = ("-reason", reason, "-subcode", str(subcode))
            schedd.act(_selection(not_held), "condor_hold", *flags, timeout=_SECONDS)
            schedd.edit(_selection(jobs), staged)


@contextlib.contextmanager
def _shadows_paused(schedd: Schedd, jobs: list[Queued]) -> Iterator[None]:
    shadows = schedd.shadows({job.id for job in jobs if _is_in_a_slot(job)})

    def signal_all(number: signal.Signals) -> None:
        for shadow in shadows:
            shadow.signal(number)

    try:
        # The schedd serves nobody else while a shadow is paused in the middle of an update.
        for _ in Deadline(_SECONDS).ticks(_UPDATE_SECONDS) if shadows else ():
            signal_all(signal.SIGSTOP)
            with contextlib.suppress(NoAnswerError):
                schedd.count("false", _ANSWER_SECONDS)
                break
            signal_all(signal.SIGCONT)
        yield
    finally:
        signal_all(signal.SIGCONT)


def release(queues: Queues) -> None:
    chosen = _chosen(queues, lambda job: job.status == HELD, "held")
    for schedd, _, jobs in chosen:
        preconditions.require_schedd(schedd, makes_jobs_idle=True)
        preconditions.require_machines(schedd, jobs)
    for schedd, follower, jobs in chosen:
        preconditions.await_end_of_shadows(schedd, _selection(jobs))
        with _until_it_happens(schedd, follower, jobs, "release"):
            schedd.act(_selection(jobs), "condor_release", timeout=_SECONDS)
            holds = {job.id: job.holds for job in jobs}
            for job in follower.sync(schedd):
                if job.status == HELD and job.holds == holds.get(job.id):
                    raise JobError(
                        f"The schedd refuses to release job {schedd.prefix}{job.id}.",
                        ["It does so for the hold code 16, which means that input is on its way."],
                        "Send the job's input, or hold it with another code.",
                    )


def evict(queues: Queues) -> None:
    def applies(job: Queued) -> bool:
        return job.status in (RUNNING, SUSPENDED) and job.universe != GRID

    chosen = _within_reach(queues, applies, "running")
    for schedd, _, _ in chosen:
        preconditions.require_schedd(schedd, makes_jobs_idle=True)
    for schedd, follower, jobs in chosen:
        _resume(schedd, follower, _suspended(jobs))  # the schedd vacates only a running job
        with _until_it_happens(schedd, follower, jobs, "evict"):
            schedd.act(_selection(jobs), "condor_vacate_job", timeout=_SECONDS)


def suspend(queues: Queues) -> None:
    def applies(job: Queued) -> bool:
        return job.status == RUNNING and _is_in_a_slot(job)

    chosen = _within_reach(queues, applies, "running in a slot", must_have_started=True)
    for schedd, follower, jobs in chosen:
        with _until_it_happens(schedd, follower, jobs, "suspend"):
            schedd.act(_selection(jobs), "condor_suspend", timeout=_SECONDS)


def resume(queues: Queues) -> None:
    for found in _within_reach(queues, lambda job: job.status == SUSPENDED, "suspended"):
        _resume(*found)


def _resume(schedd: Schedd, follower: Follower, jobs: list[Queued]) -> None:
    if jobs:
        preconditions.await_shadows(schedd, follower, jobs, must_have_started=True)
        with _until_it_happens(schedd, follower, jobs, "resume"):
            schedd.act(_selection(jobs), "condor_continue", timeout=_SECONDS)


def _suspended(jobs: list[Queued]) -> list[Queued]:
    return [job for job in jobs if job.status == SUSPENDED]


def _is_in_a_slot(job: Queued) -> bool:
    return job.status in (RUNNING, SUSPENDED) and job.universe not in (*BESIDE_THE_SCHEDD, GRID)


def _chosen(queues: Queues, applies: Callable[[Queued], bool], state: str) -> _Chosen:
    found = []
    for schedd, follower in queues:
        own = (job for job in follower.sync(schedd) if job.id in follower.selection)
        if jobs := list(filter(applies, own)):
            found.append((schedd, follower, jobs))
    if not found:
        remedy = "Wait for that first, with wait_for()."
        raise JobError(f"None of these jobs is {state}.", remedy=remedy)
    return found


def _within_reach(
    queues: Queues,
    applies: Callable[[Queued], bool],
    state: str,
    *,
    must_have_started: bool = False,
) -> _Chosen:
    """As `_chosen`, for an action that the jobs' machines carry out."""
    chosen = _chosen(queues, applies, state)
    for schedd, _, jobs in chosen:
        preconditions.require_machines(schedd, jobs)
    for schedd, follower, jobs in chosen:
        preconditions.await_shadows(schedd, follower, jobs, must_have_started=must_have_started)
    return _chosen(queues, applies, state)  # a job may have lost its slot meanwhile


def _selection(jobs: list[Queued]) -> Selection:
    return Selection(jobs=frozenset(job.id for job in jobs))


@contextlib.contextmanager
def _until_it_happens(
    schedd: Schedd, follower: Follower, jobs: list[Queued], kind: EventKind
) -> Iterator[None]:
    """After the block, wait until each job shows the effect of that kind of event, or has ended."""
    log, before = schedd.now().events, {job.id: job for job in jobs}
    unlogged = set(before) if schedd.keeps_events else set()
    seconds = _SECONDS
    if kind == "hold":
        # A shadow logs nothing while it waits for a frozen machine. The queue shows a hold at once.
        startds = preconditions.out_of_reach(schedd, jobs)
        unlogged -= {job for job, startd in startds.items() if startd.process}
    if kind == "evict":
        # A shadow logs before the queue changes, and logs no eviction of a job that is starting.
        unlogged -= {job.id for job in jobs if _is_in_a_slot(job)}
    if kind in ("hold", "evict") and any(map(_is_in_a_slot, jobs)):
        seconds += schedd.seconds_to_leave(_selection(jobs))
    yield

    def has_happened(job: Queued) -> bool:
        if job.id in unlogged:
            return False
        # It may be on its next try already, or be held again.
        was = before[job.id]
        is_restarted = job.universe in BESIDE_THE_SCHEDD and job.starts > was.starts
        if job.tries > was.tries or is_restarted or (kind == "release" and schedd.keeps_events):
            return True
        if kind in ("suspend", "resume"):
            return (job.status == SUSPENDED) == (kind == "suspend")
        if kind == "hold":
            return job.status == HELD
        return job.status not in (RUNNING, SUSPENDED) and (kind == "evict" or job.status != HELD)

    for _ in Watch([follower], Deadline(seconds), stuck_is_fine=True).rounds():
        queued = [job for job in follower.sync(schedd) if job.id in before]
        unlogged -= {job for job, event in events.read(log) if event.kind == kind}
        if all(map(has_happened, queued)):
            return
