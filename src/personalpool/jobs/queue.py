"""The jobs that are in a pool's queue, and taking them out."""

from __future__ import annotations

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from personalpool.errors import PoolTimeoutError
from personalpool.jobs.ids import JobId, Selection, format_id
from personalpool.lifecycle.queue import COMPLETED, IDLE, REMOVED, STATUS_NAMES, query
from personalpool.lifecycle.snapshot import Snapshot
from personalpool.runtime import bindings
from personalpool.runtime.tools import Ad
from personalpool.waiting import Deadline

SCHEDULER, GRID, PARALLEL, LOCAL = 7, 9, 11, 12  # JobUniverse
EVERY_JOB = Selection(first=0)

_FORCE_AFTER_SECONDS = 8
_ONLY_WAITS = (
    "JobStatus == 1 && JobUniverse == 5 && NumShadowStarts is undefined && isInteger(AutoClusterId)"
)
_SAMPLE_SIZE, _MOST_SAMPLES = 20, 4
_COLUMNS = (
    "ClusterId",
    "ProcId",
    "JobStatus",
    "JobUniverse",
    "AutoClusterId",
    "DAGManJobId",
    "DAGNodeName",
    "HoldReason",
    "NumShadowStarts",
    "NumJobStarts",
    "NumHolds",
)


class Queued(NamedTuple):
    id: JobId
    status: str
    universe: int
    group: int | None  # equal for jobs that match the same slots, once the schedd has grouped them
    dag: int | None  # the cluster of the DAGMan that submitted it
    node: str
    hold_reason: str
    tries: int  # shadows that were started for it
    starts: int
    holds: int

    @property
    def wants_slot(self) -> bool:
        return self.status == IDLE and self.universe not in (SCHEDULER, GRID, LOCAL)

    @property
    def label(self) -> str:
        return f"{format_id(self.id)} (node {self.node})" if self.node else format_id(self.id)


class Factory(NamedTuple):
    """A cluster whose jobs the schedd makes a few at a time."""

    unmade: range  # of ProcId
    pause_reason: str
    limit: int | None  # max_materialize
    is_full: bool = False  # of ended jobs that stay in the queue for good


def look(snapshot: Snapshot, selection: Selection, timeout: float = 30) -> list[Queued]:
    """The selected jobs, and the nodes of any DAG among them, in job order."""
    found = []
    dags = set()
    for job in sorted(map(_queued, query(snapshot, selection.constraint, _COLUMNS, timeout))):
        if job.id in selection or job.dag in dags:
            found.append(job)
            if job.universe == SCHEDULER:
                dags.add(job.id[0])
        elif job.dag and (job.dag, 0) in selection:  # its DAGMan has left already
            found.append(job)
    return found


def survey(snapshot: Snapshot, timeout: float) -> tuple[list[Queued], int]:
    """Every job, but of a crowd that only waits, a few of each group. Also their number."""

    def ask(constraint: str, limit: int | None = None) -> list[Queued]:
        return [_queued(ad) for ad in query(snapshot, constraint, _COLUMNS, timeout, limit=limit)]

    count = ("condor_q", "-allusers", "-totals", "-constraint", _ONLY_WAITS)
    with ThreadPoolExecutor(2) as threads:
        totals = threads.submit(snapshot.tools.output, *count, timeout=timeout)
        others = threads.submit(ask, f"!({_ONLY_WAITS})")
        crowd: list[Queued] = []
        for limit in [*[_SAMPLE_SIZE] * _MOST_SAMPLES, None]:
            groups = ", ".join(map(str, {job.group for job in crowd}))
            crowd += (more := ask(f"{_ONLY_WAITS} && !member(AutoClusterId, {{{groups}}})", limit))
            if not more:
                break
    jobs = sorted({job.id: job for job in crowd + others.result()}.values())
    waiting = re.search(r"Total for query: (\d+)", totals.result())
    return jobs, len(jobs) + max(0, int(waiting[1] if waiting else 0) - len(crowd))


def _queued(ad: Ad) -> Queued:
    def typed(name: str, kind: type) -> Any:
        """A job may set any of these to anything."""
        return ad[name] if isinstance(ad.get(name), kind) else None

    return Queued(
        id=(ad["ClusterId"], ad["ProcId"]),
        status=STATUS_NAMES.get(ad["JobStatus"], IDLE),
        universe=ad["JobUniverse"],
        group=typed("AutoClusterId", int),
        dag=typed("DAGManJobId", int),
        node=typed("DAGNodeName", str) or "",
        hold_reason=typed("HoldReason", str) or "",
        tries=typed("NumShadowStarts", int) or 0,
        starts=typed("NumJobStarts", int) or 0,
        holds=typed("NumHolds", int) or 0,
    )


def factories(snapshot: Snapshot, selection: Selection, timeout: float) -> dict[int, Factory]:
    made, total, reason = (
        "JobMaterializeNextProcId",
        "TotalSubmitProcs",
        "JobMaterializePauseReason",
    )
    attributes = ("ClusterId", made, total, reason, "JobMaterializePaused", "JobMaterializeLimit")
    found = {}
    for ad in query(snapshot, selection.constraint, attributes, timeout, factories=True):
        # 1 is a hold of the factory, and below 0 an error. 2 and 3 are ways to be finished.
        paused = ad.get("JobMaterializePaused", 0) == 1 or ad.get("JobMaterializePaused", 0) < 0
        unmade = range(ad.get(made, 0), ad.get(total, 0))
        why = ad.get(reason, "paused") if paused else ""
        found[ad["ClusterId"]] = Factory(unmade, why, ad.get("JobMaterializeLimit"))
    return found


def classads(snapshot: Snapshot, jobs: Iterable[JobId], timeout: float = 30) -> dict[JobId, Any]:
    """The whole ads of those of `jobs` that are still in the queue."""
    found = {}
    for ids in Selection(jobs=frozenset(jobs)).arguments():
        text = snapshot.tools.output("condor_q", "-allusers", *ids, "-long:new", timeout=timeout)
        found.update({(ad["ClusterId"], ad["ProcId"]): ad for ad in bindings.parse_ads(text)})
    return found


def last_cluster(snapshot: Snapshot) -> int:
    return max((ad["ClusterId"] for ad in query(snapshot, "true", ["ClusterId"])), default=0)


def act(snapshot: Snapshot, selection: Selection, tool: str, *flags: str, timeout: float) -> str:
    """Run condor_rm or one of its kin. Returns its complaints: an ended job is one, and no harm."""
    calls = selection.arguments()
    return "".join(snapshot.tools.run(tool, *flags, *ids, timeout=timeout).stderr for ids in calls)


def remove(
    snapshot: Snapshot, selection: Selection, deadline: Deadline, *, spare_completed: bool = False
) -> None:
    """Return once the jobs have left the queue, and their processes on this machine have ended.

    With `spare_completed`, a selection without ids leaves completed jobs that stay in the queue:
    a spooled one's output would go with it.
    """
    spares = spare_completed and selection.first is not None

    def condor_rm(jobs: Selection, *flags: str) -> None:
        act(snapshot, jobs, "condor_rm", *flags, timeout=deadline.left + 1)

    def left_the_queue() -> bool:
        jobs = look(snapshot, selection, deadline.left + 1)
        jobs = [job for job in jobs if not (spares and job.status == COMPLETED)]
        if left := [job.id for job in jobs if job.status != REMOVED]:  # DAGMan may have added some
            condor_rm(Selection(jobs=frozenset(left)))
        elif jobs:
            staying = f"({selection.constraint}) && LeaveJobInQueue"
            force = deadline.elapsed > _FORCE_AFTER_SECONDS
            if force or query(snapshot, staying, ["ProcId"], deadline.left + 1):
                condor_rm(Selection(jobs=frozenset(job.id for job in jobs)), "-forcex")
        return not jobs

    def left_the_slots() -> bool:
        startd = snapshot.daemon_processes().get("STARTD")
        if not (startd and startd.working):
            return True
        direct = ("-direct", snapshot.local_address("STARTD"))
        slots = snapshot.tools.ads("condor_status", *direct, attributes=["JobId"])
        busy = Selection.parse(slot["JobId"] for slot in slots if "JobId" in slot)
        return not busy.jobs or busy.jobs <= {job.id for job in look(snapshot, busy)}

    # Either also closes factories that have no job yet.
    if spares:
        unfinished = f"{selection.constraint} && JobStatus =!= 4"
        snapshot.tools.run("condor_rm", "-constraint", unfinished, timeout=deadline.left + 1)
    else:
        condor_rm(selection)
    if not (deadline.until(left_the_queue) and deadline.until(left_the_slots)):
        raise PoolTimeoutError(
            f"Removed jobs had not ended after {deadline.seconds:g} s.",
            remedy=f"`{snapshot.layout.command('restart')}` ends them.",
        )
