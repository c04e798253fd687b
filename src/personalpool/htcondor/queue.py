"""What a schedd's queue says of its jobs, and what its file says while there is no schedd."""

from __future__ import annotations

import contextlib
import mmap
import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Final, Literal, NamedTuple

from personalpool.htcondor import tries
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import EARLIER_TRIES, JobId, Selection

JobStatus = Literal["idle", "running", "suspended", "held", "completed", "removed"]
IDLE: Final = "idle"
RUNNING: Final = "running"
SUSPENDED: Final = "suspended"
HELD: Final = "held"
COMPLETED: Final = "completed"
REMOVED: Final = "removed"
STATUSES = (IDLE, RUNNING, SUSPENDED, HELD, COMPLETED, REMOVED)
ENDED = (COMPLETED, REMOVED)
STATUS_CODES: dict[JobStatus, int] = {
    IDLE: 1, RUNNING: 2, REMOVED: 3, COMPLETED: 4, HELD: 5, SUSPENDED: 7,
}  # fmt: skip
_TRANSFERRING_OUTPUT = 6
STATUS_NAMES = {code: name for name, code in STATUS_CODES.items()}
STATUS_NAMES[_TRANSFERRING_OUTPUT] = RUNNING

SCHEDULER, GRID, PARALLEL, LOCAL = 7, 9, 11, 12  # JobUniverse
BESIDE_THE_SCHEDD = (SCHEDULER, LOCAL)

_REQUESTS = ("RequestCpus", "RequestMemory", "RequestGPUs")
QUEUED_ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "JobUniverse", "AutoClusterId", "DAGManJobId"),
    *("DAGNodeName", "HoldReason", "NumShadowStarts", "NumJobStarts", "NumHolds", *_REQUESTS),
    EARLIER_TRIES,
)
FACTORY_ATTRIBUTES = (
    *("ClusterId", "TotalSubmitProcs", "JobMaterializeNextProcId", "JobMaterializeLimit"),
    *("JobMaterializePaused", "JobMaterializePauseReason"),
)

# The file's operations are 101 (a new ad), 102 (its end) and 103 (an attribute).
_CHANGE = re.compile(rb"10([123]) ([1-9]\d*\.\d+)(?: JobStatus (\d)| Job \S+)?\s*$")
_RECORD = re.compile(r"10([234]) (\d+)\.(-?\d+)(?: (\w+))?(?: (.*))?")  # 104 deletes an attribute
_NEXT_CLUSTER = b"\n103 0.0 NextClusterNum "
_USER_DISABLED = re.compile(rb"^103 \S+ Enabled (0|false)", re.MULTILINE)


class Queued(NamedTuple):
    id: JobId
    status: JobStatus
    universe: int = 0
    group: int = 0  # equal for jobs that match the same slots, once the schedd has grouped them
    requests: tuple[str, ...] = ()  # which tell a cluster's jobs apart until then
    dag: int = 0  # the cluster of the DAGMan that submitted it
    node: str = ""
    hold_reason: str = ""
    tries: int = 0  # shadows that were started for it
    starts: int = 0
    holds: int = 0
    earlier_tries: tuple[JobId, ...] = ()

    @classmethod
    def from_ad(cls, ad: Ad) -> Queued:
        group = ad.integer("AutoClusterId")
        return cls(
            id=JobId.from_ad(ad),
            status=status_of(ad),
            universe=ad.integer("JobUniverse"),
            group=group,
            requests=() if group else tuple(str(ad.get(name)) for name in _REQUESTS),
            dag=ad.integer("DAGManJobId"),
            node=ad.text("DAGNodeName"),
            hold_reason=ad.text("HoldReason"),
            tries=ad.integer("NumShadowStarts"),
            starts=ad.integer("NumJobStarts"),
            holds=ad.integer("NumHolds"),
            earlier_tries=tries.in_ad(ad),
        )

    @property
    def wants_slot(self) -> bool:
        return self.status == IDLE and self.universe not in (*BESIDE_THE_SCHEDD, GRID)


class Factory(NamedTuple):
    """A cluster whose jobs the schedd makes a few at a time."""

    made: int
    total: int
    pause_reason: str = ""
    limit: float | None = None  # max_materialize

    @classmethod
    def from_ad(cls, ad: Ad) -> Factory:
        # 1 is a hold of the factory, and below 0 an error. 2 and 3 are ways to be finished.
        mode = ad.integer("JobMaterializePaused")
        is_paused = mode == 1 or mode < 0
        return cls(
            made=ad.integer("JobMaterializeNextProcId"),
            total=ad.integer("TotalSubmitProcs"),
            pause_reason=(ad.text("JobMaterializePauseReason") or "paused") if is_paused else "",
            limit=ad.number("JobMaterializeLimit"),
        )


def with_nodes(in_job_order: Iterable[Queued], selection: Selection) -> list[Queued]:
    """The selected jobs, and the nodes of any DAG among them."""
    found = []
    dags = set()
    for job in in_job_order:
        if job.id in selection or job.dag in dags:
            found.append(job)
            if job.universe == SCHEDULER:
                dags.add(job.id.cluster)
        elif job.dag and JobId(job.dag, 0) in selection:  # its DAGMan has left already
            found.append(job)
    return found


def status_of(ad: Ad) -> JobStatus:
    return STATUS_NAMES.get(ad.integer("JobStatus"), IDLE)


def machine_of(ad: Ad) -> str | None:
    """Where a job runs, or last ran: "gpu" for the slot slot1_2@gpu."""
    host = (ad.text("RemoteHost") or ad.text("LastRemoteHost")).rpartition("@")[2]
    return host.partition(".")[0] or None


def status_before(ad: Ad) -> str | None:
    return STATUS_NAMES.get(ad.integer("LastJobStatus"))


def stored_counts(file: Path) -> Counter[str]:
    """The jobs by status, as the next schedd will find them."""
    statuses: dict[bytes, int] = {}
    with contextlib.suppress(FileNotFoundError), file.open("rb") as lines:
        for change in filter(None, map(_CHANGE.match, lines)):
            operation, job, status = change.groups()
            if operation == b"2":
                statuses.pop(job, None)
            else:
                statuses[job] = int(status or STATUS_CODES[IDLE])
    names = (STATUS_NAMES.get(status, IDLE) for status in statuses.values())
    return Counter(IDLE if name == RUNNING else name for name in names)


def stored_ads(file: Path, attributes: Collection[str]) -> dict[JobId, Ad]:
    """The jobs as the next schedd will find them, with only the plain values of `attributes`."""
    ads: dict[JobId, dict[str, str]] = {}
    with contextlib.suppress(FileNotFoundError), file.open(errors="replace") as lines:
        for change in filter(None, map(_RECORD.match, lines)):
            operation, cluster, proc, name, value = change.groups()
            job = JobId(int(cluster), int(proc))
            if operation == "2":
                ads.pop(job, None)
            elif name in attributes:
                ads.setdefault(job, {})[name] = value or ""
    found = {}
    for job in (job for job in ads if job.cluster and job.proc >= 0):
        values = ads.get(JobId(job.cluster, -1), {}) | ads[job]
        found[job] = Ad.from_expressions(values)
    return found


def next_cluster(file: Path) -> int:
    """The number that the next submission will get. The file is ten times as quick as a query."""
    with (
        contextlib.suppress(FileNotFoundError, ValueError),  # the latter if it is empty
        file.open("rb") as opened,
        mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        if (start := text.rfind(_NEXT_CLUSTER)) >= 0:
            text.seek(start + len(_NEXT_CLUSTER))
            return int(text.readline())
    return 0


def disables_a_user(changes: bytes) -> bool:
    return bool(_USER_DISABLED.search(changes))
