"""Holding, releasing and evicting jobs on demand. Each returns once its effect can be seen."""

from __future__ import annotations

from collections.abc import Callable

from personalpool.errors import JobError, OptionError
from personalpool.htcondor import events
from personalpool.htcondor.ids import Selection
from personalpool.htcondor.queue import HELD, RUNNING, SUSPENDED, Queued
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs.track.follower import Follower
from personalpool.jobs.waiting import Watch
from personalpool.spec import units
from personalpool.system.waiting import Deadline

_SECONDS = 60
_INT_MAX = 2**31 - 1


def hold(schedd: Schedd, follower: Follower, reason: str, code: int, subcode: int) -> None:
    if not isinstance(reason, str) or not reason.isprintable():
        raise OptionError(f"{reason!r} is no hold reason.", remedy="Give one line of text.")
    code = units.count(code, "code", 1, _INT_MAX)
    subcode = units.count(subcode, "subcode", 0, _INT_MAX)
    jobs = _chosen(schedd, follower, lambda job: True, "in the queue")
    not_held = [job for job in jobs if job.status != HELD]
    flags = ("-reason", reason, "-subcode", str(subcode))
    _act(schedd, follower, not_held, "hold", "condor_hold", *flags)
    # condor_hold gives every hold the code 1, and adds to its reason.
    text = reason.replace('"', '\\"') + (" " if reason.endswith("\\") else "")
    edits = {"HoldReason": f'"{text}"', "HoldReasonSubCode": subcode, "HoldReasonCode": code}
    schedd.edit(_selection(jobs), {name: str(value) for name, value in edits.items()})


def release(schedd: Schedd, follower: Follower) -> None:
    jobs = _chosen(schedd, follower, lambda job: job.status == HELD, "held")
    _act(schedd, follower, jobs, "release", "condor_release")


def evict(schedd: Schedd, follower: Follower) -> None:
    jobs = _chosen(schedd, follower, lambda job: job.status in (RUNNING, SUSPENDED), "running")
    _act(schedd, follower, jobs, "evict", "condor_vacate_job")


def _chosen(
    schedd: Schedd, follower: Follower, applies: Callable[[Queued], bool], state: str
) -> list[Queued]:
    jobs = [job for job in follower.sync(schedd) if job.id in follower.selection and applies(job)]
    if not jobs:
        remedy = "Wait for that first, with wait_for()."
        raise JobError(f"None of these jobs is {state}.", remedy=remedy)
    return jobs


def _selection(jobs: list[Queued]) -> Selection:
    return Selection(jobs=frozenset(job.id for job in jobs))


def _act(
    schedd: Schedd, follower: Follower, jobs: list[Queued], kind: str, tool: str, *flags: str
) -> None:
    """Run the tool, and wait until each job has logged that kind of event, or has ended."""
    if not jobs:
        return
    log, tries = schedd.now().events, {job.id: job.tries for job in jobs}
    unlogged = set(tries) if schedd.keeps_events else set()
    schedd.act(_selection(jobs), tool, *flags, timeout=_SECONDS)

    def has_happened(job: Queued) -> bool:
        if job.id in unlogged:
            return False
        # It may be on its next try already, or be held again.
        if job.tries > tries[job.id] or (kind == "release" and schedd.keeps_events):
            return True
        if kind == "hold":
            return job.status == HELD
        return job.status not in (HELD, RUNNING, SUSPENDED)

    for _ in Watch(follower, Deadline(_SECONDS), stuck_is_fine=True).rounds():
        queued = [job for job in follower.sync(schedd) if job.id in tries]
        unlogged -= {job for job, event in events.read(log) if event.kind == kind}
        if all(map(has_happened, queued)):
            return
