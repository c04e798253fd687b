"""Taking jobs out of a queue, and out of their slots."""

from __future__ import annotations

from personalpool.errors import PoolTimeoutError
from personalpool.htcondor.ids import Selection
from personalpool.htcondor.queue import COMPLETED, REMOVED, STATUS_CODES
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.startd import Startd
from personalpool.system.waiting import Deadline

_FORCE_AFTER_SECONDS = 8


def remove(
    schedd: Schedd,
    startd: Startd,
    selection: Selection,
    deadline: Deadline,
    *,
    spare_completed: bool = False,
) -> None:
    """Return once the jobs have left the queue, and their processes on this machine have ended.

    With `spare_completed`, a selection without ids leaves completed jobs that stay in the queue:
    a spooled one's output would go with it.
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
            force = deadline.elapsed > _FORCE_AFTER_SECONDS
            if force or schedd.query(staying, ["ProcId"], timeout=deadline.left + 1):
                condor_rm(Selection(jobs=frozenset(job.id for job in jobs)), "-forcex")
        return not jobs

    def left_the_slots() -> bool:
        busy = startd.jobs() if startd.is_working else frozenset()
        return not busy or busy <= {job.id for job in schedd.with_nodes(Selection(jobs=busy))}

    # Either also closes factories that have no job yet.
    if spares:
        unfinished = f"{selection.constraint} && JobStatus =!= {STATUS_CODES[COMPLETED]}"
        schedd.tools.run("condor_rm", "-constraint", unfinished, timeout=deadline.left + 1)
    else:
        condor_rm(selection)
    if not (deadline.until(left_the_queue) and deadline.until(left_the_slots)):
        raise PoolTimeoutError(
            f"Removed jobs had not ended after {deadline.seconds:g} s.",
            remedy=f"`{schedd.layout.command('restart')}` ends them.",
        )
