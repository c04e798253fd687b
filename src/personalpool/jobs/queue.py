"""What is in a pool's queue, and taking it out."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from personalpool.errors import PoolTimeoutError
from personalpool.jobs import events
from personalpool.jobs.events import JobId
from personalpool.lifecycle.view import View
from personalpool.waiting import Deadline

STATUS_NAMES = {
    "1": events.IDLE,
    "2": events.RUNNING,
    "3": events.REMOVED,
    "4": events.COMPLETED,
    "5": events.HELD,
    "6": events.RUNNING,  # transferring output
    "7": events.SUSPENDED,
}
SCHEDULER_UNIVERSE = "7"
_WITHOUT_SLOTS = (SCHEDULER_UNIVERSE, "9", "12")  # and grid, local
_COLUMNS = (
    *("ClusterId", "ProcId", "JobStatus", "JobUniverse", "LeaveJobInQueue", "AutoClusterId"),
    *("RequestCpus", "DAGNodeName", "HoldReason"),
)


class Queued(NamedTuple):
    id: JobId
    status: str
    universe: str
    stays: bool  # in the queue, after it has ended
    shape: str  # equal for jobs of one cluster that match the same slots
    node: str
    hold_reason: str

    @property
    def wants_slot(self) -> bool:
        return self.status == events.IDLE and self.universe not in _WITHOUT_SLOTS

    @property
    def label(self) -> str:
        return events.format_id(self.id) + (f" (node {self.node})" if self.node else "")


def in_clusters(clusters: Iterable[int], attribute: str = "ClusterId") -> str:
    return " || ".join(f"{attribute} =?= {cluster}" for cluster in sorted(clusters)) or "false"


def look(view: View, constraint: str = "true", timeout: float = 30) -> list[Queued]:
    args = ("-allusers", "-constraint", constraint, "-af:t", *_COLUMNS)
    found = []
    for line in view.tools.output("condor_q", *args, timeout=timeout).split("\n"):
        row = ["" if cell == "undefined" else cell for cell in line.split("\t", len(_COLUMNS) - 1)]
        if len(row) == len(_COLUMNS) and row[0].isdigit():  # else the rest of a long hold reason
            cluster, proc, status, universe, stays, group, cpus, node, reason = row
            job = (int(cluster), int(proc))
            state, shape = STATUS_NAMES.get(status, events.IDLE), f"{cluster} {group} {cpus}"
            found.append(Queued(job, state, universe, stays == "true", shape, node, reason))
    return sorted(found, key=lambda job: job.id)


def last_cluster(view: View) -> int:
    return max((job.id[0] for job in look(view)), default=0)


def stored_statuses(queue_file: Path) -> Counter[str]:
    """Count the jobs of a pool that is not running, from the schedd's own file."""
    statuses: dict[bytes, bytes] = {}
    change = re.compile(rb"10[123] (\d+\.\d+)(?: JobStatus (\d)| Job \S+)?\s*$")
    try:
        with queue_file.open("rb") as file:
            for found in filter(None, map(change.match, file)):
                if found[0].startswith(b"102"):
                    statuses.pop(found[1], None)
                elif not found[1].startswith(b"0."):
                    statuses[found[1]] = found[2] or b"1"
    except FileNotFoundError:
        pass
    names = (STATUS_NAMES.get(status.decode(), events.IDLE) for status in statuses.values())
    return Counter(events.IDLE if name == events.RUNNING else name for name in names)


def remove(view: View, constraint: str, deadline: Deadline) -> None:
    """Return once the jobs have left the queue, and their processes on this machine have ended."""
    tools = view.tools
    tools.run("condor_rm", "-constraint", constraint)  # also closes factories that have no job yet

    def left_the_queue() -> bool:
        jobs = look(view, constraint)
        if any(job.status != events.REMOVED for job in jobs):  # DAGMan may have added some
            tools.run("condor_rm", "-constraint", constraint)
        elif any(job.stays for job in jobs) or (jobs and deadline.elapsed > 8):
            tools.run("condor_rm", "-forcex", "-constraint", constraint)
        return not jobs

    def left_the_slots() -> bool:
        if "STARTD" not in view.daemons:
            return True
        direct = ("-direct", view.local_address("STARTD"))
        slots = tools.ads("condor_status", *direct, attributes=["JobId"])
        busy = {int(slot["JobId"].partition(".")[0]) for slot in slots if "JobId" in slot}
        return not busy or busy <= {job.id[0] for job in look(view, f"!({constraint})")}

    if not (deadline.until(left_the_queue) and deadline.until(left_the_slots)):
        raise PoolTimeoutError(
            f"Removed jobs had not ended after {deadline.seconds:g} s.",
            remedy=f"`{view.layout.command('restart')}` ends them.",
        )
