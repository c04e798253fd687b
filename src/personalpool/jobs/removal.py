"""Taking jobs out of a queue, and out of their slots."""

from __future__ import annotations

from collections.abc import Sequence

from personalpool.errors import PoolTimeoutError
from personalpool.htcondor.ids import Selection
from personalpool.htcondor.queue import BESIDE_THE_SCHEDD, COMPLETED, REMOVED, STATUS_CODES
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.startd import Startd
from personalpool.system.waiting import Deadline

FORCE_AFTER_SECONDS = 8
_STARTER_SECONDS = 1  # to exit, once its job has left the queue
_RELEASE_SECONDS = 0.3  # for the schedd to give back a slot that it has no job for


def remove(
    schedd: Schedd,
    startds: Sequence[Startd],
    selection: Selection,
    deadline: Deadline,
    *,
    spare_completed: bool = False,
    seconds_to_leave: float = FORCE_AFTER_SECONDS,
) -> None:
    """Return once the jobs have left the queue, and their processes on this machine have ended.

    With `spare_completed`, a selection without ids leaves completed jobs that stay in the queue:
    a spooled one's output would go with it. A job that is still in its slot after
    `seconds_to_leave` is killed.
    """
    spares = spare_completed and selection.first is not None

    def condor_rm(jobs: Selection, *flags: str) -> None:
        schedd.act(jobs, "condor_rm", *flags, timeout=deadline.left + 1)

    def left_the_queue() -> bool:
        jobs = schedd.with_nodes(selection, deadline.left + 1)
        jobs = [job for job in jobs if not (spares and job.status == COMPLETED)]
        if left := [job.id for job in jobs if job.status != REMOVED]:  # DAGMan may have added some
            condor_rm(Selection(jobs=frozenset(left)))
        elif jobs:
            staying = f"({selection.constraint}) && LeaveJobInQueue"
            is_beside = any(job.universe in BESIDE_THE_SCHEDD for job in jobs)  # like DAGMan
            patience = max(seconds_to_leave, FORCE_AFTER_SECONDS if is_beside else 0)
            force = deadline.elapsed > patience
            if force or schedd.query(staying, ["ProcId"], timeout=deadline.left + 1):
                condor_rm(Selection(jobs=frozenset(job.id for job in jobs)), "-forcex")
        return not jobs

    # Either also closes factories that have no job yet.
    if spares:
        unfinished = f"{selection.constraint} && JobStatus =!= {STATUS_CODES[COMPLETED]}"
        schedd.tools.run("condor_rm", "-constraint", unfinished, timeout=deadline.left + 1)
    else:
        condor_rm(selection)
    if not (
        deadline.until(left_the_queue) and wait_for_starters(schedd, startds, selection, deadline)
    ):
        raise PoolTimeoutError(
            f"Removed jobs had not ended after {deadline.seconds:g} s.",
            remedy=f"`{schedd.layout.command('restart')}` ends them.",
        )


def wait_for_starters(
    schedd: Schedd, startds: Sequence[Startd], selection: Selection, deadline: Deadline
) -> bool:
    """After `condor_rm -forcex` a starter has no shadow, and would wait out its job's lease."""
    grace = Deadline(_STARTER_SECONDS)
    for _ in deadline.ticks():
        running = [
            (startd, claim.slot, claim.job)
            for startd in startds
            if startd.has_starters
            for claim in startd.claims()
            if claim.job and schedd.submitted(claim.global_job_id)
        ]
        busy = Selection(jobs=frozenset(job for _, _, job in running))
        orphans = busy.jobs - {job.id for job in schedd.with_nodes(busy)} if running else ()
        if not orphans:
            return True
        for startd, slot, job in running if grace.passed else ():
            if job in orphans and job in selection:
                startd.kill_starter(slot)
    return False


def free_idle_slots(startd: Startd, deadline: Deadline) -> bool:
    """A job that is removed while a slot is being claimed for it can leave that slot claimed.

    Slots can only be vacated all at once, so this does nothing while a job runs.
    """
    grace = Deadline(_RELEASE_SECONDS)
    for _ in deadline.ticks():
        claims = startd.claims() if startd.is_working else []
        if not claims or any(claim.job for claim in claims):
            return True
        if grace.passed:
            startd.vacate_all()
            grace = Deadline(_RELEASE_SECONDS)
    return False
