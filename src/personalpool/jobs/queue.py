"""What is in a pool's queue, and taking it out."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from personalpool.errors import PoolTimeoutError
from personalpool.jobs import events
from personalpool.jobs.events import JobId
from personalpool.lifecycle.queue import (
    IDLE,
    REMOVED,
    STATUS_NAMES,
    query,
)
from personalpool.lifecycle.snapshot import Snapshot
from personalpool.waiting import Deadline

SCHEDULER_UNIVERSE = 7
_WITHOUT_SLOTS = (SCHEDULER_UNIVERSE, 9, 12)  # and grid, local
_COLUMNS = (
    "ClusterId",
    "ProcId",
    "JobStatus",
    "JobUniverse",
    "LeaveJobInQueue",
    "AutoClusterId",
    "RequestCpus",
    "DAGNodeName",
    "HoldReason",
)


class Queued(NamedTuple):
    id: JobId
    status: str
    universe: int
    stays: bool  # in the queue, after it has ended
    shape: str  # equal for jobs of one cluster that match the same slots
    node: str
    hold_reason: str

    @property
    def wants_slot(self) -> bool:
        return self.status == IDLE and self.universe not in _WITHOUT_SLOTS

    @property
    def label(self) -> str:
        return events.format_id(self.id) + (f" (node {self.node})" if self.node else "")


def in_clusters(clusters: Iterable[int], attribute: str = "ClusterId") -> str:
    return " || ".join(f"{attribute} =?= {cluster}" for cluster in sorted(clusters)) or "false"


def look(snapshot: Snapshot, constraint: str = "true", timeout: float = 30) -> list[Queued]:
    found = [
        Queued(
            id=(ad["ClusterId"], ad["ProcId"]),
            status=STATUS_NAMES.get(ad["JobStatus"], IDLE),
            universe=ad["JobUniverse"],
            stays=bool(ad.get("LeaveJobInQueue")),
            shape=f"{ad['ClusterId']} {ad.get('AutoClusterId')} {ad.get('RequestCpus')}",
            node=ad.get("DAGNodeName", ""),
            hold_reason=ad.get("HoldReason") or "",
        )
        for ad in query(snapshot, constraint, _COLUMNS, timeout)
    ]
    return sorted(found, key=lambda job: job.id)


def last_cluster(snapshot: Snapshot) -> int:
    return max((job.id[0] for job in look(snapshot)), default=0)


def remove(snapshot: Snapshot, constraint: str, deadline: Deadline) -> None:
    """Return once the jobs have left the queue, and their processes on this machine have ended."""
    tools = snapshot.tools
    tools.run("condor_rm", "-constraint", constraint)  # also closes factories that have no job yet

    def left_the_queue() -> bool:
        jobs = look(snapshot, constraint)
        if any(job.status != REMOVED for job in jobs):  # DAGMan may have added some
            tools.run("condor_rm", "-constraint", constraint)
        elif any(job.stays for job in jobs) or (jobs and deadline.elapsed > 8):
            tools.run("condor_rm", "-forcex", "-constraint", constraint)
        return not jobs

    def left_the_slots() -> bool:
        if "STARTD" not in snapshot.daemons:
            return True
        direct = ("-direct", snapshot.local_address("STARTD"))
        slots = tools.ads("condor_status", *direct, attributes=["JobId"])
        busy = {int(slot["JobId"].partition(".")[0]) for slot in slots if "JobId" in slot}
        return not busy or busy <= {job.id[0] for job in look(snapshot, f"!({constraint})")}

    if not (deadline.until(left_the_queue) and deadline.until(left_the_slots)):
        raise PoolTimeoutError(
            f"Removed jobs had not ended after {deadline.seconds:g} s.",
            remedy=f"`{snapshot.layout.command('restart')}` ends them.",
        )
