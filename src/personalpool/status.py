"""A pool's health, slots and jobs at one moment. `pool status --json` prints these fields."""

from __future__ import annotations

import dataclasses
import logging
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from personalpool.cluster import slots
from personalpool.cluster.slots import Slot
from personalpool.control import readiness
from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import PoolError
from personalpool.htcondor.daemon import FROZEN_PROCD
from personalpool.htcondor.daemons import Daemons
from personalpool.htcondor.queue import ENDED, HELD, IDLE, RUNNING, STATUSES, Queued
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs import large_queue
from personalpool.slot.job import NO_VISIT
from personalpool.state import PersonalPoolState
from personalpool.store.layout import Layout, known_pools
from personalpool.system import storage

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 4
_LARGE_QUEUE_BYTES = 200_000
_SAMPLE_IDS = 5


@dataclass(frozen=True)
class Daemon:
    """One of the pool's daemons. A frozen one is not running."""

    name: str
    pid: int | None
    running: bool


@dataclass(frozen=True)
class Stuck:
    """Jobs that will not run as they are, for one reason."""

    status: Literal["held", "unmatchable", "stuck"]
    reason: str
    count: int
    ids: tuple[str, ...]  # the first few


@dataclass(frozen=True)
class PoolStatus:
    """A pool at one moment."""

    name: str | None
    dir: Path
    state: PersonalPoolState
    healthy: bool  # ready, with every daemon running and answering
    problems: tuple[str, ...]  # why it is not healthy
    reason: str  # why it stopped or failed
    stopped_by: str  # the signal that ended its master, once it has stopped
    pid: int | None  # the master's
    address: str | None  # the collector's, which on a worker is its head's
    role: Literal["pool", "head", "worker"]
    condor_version: str | None
    uptime_seconds: float | None
    restarts: int
    daemons: tuple[Daemon, ...]
    slots: tuple[Slot, ...]
    jobs: dict[str, int]  # by status, and "total"
    stuck: tuple[Stuck, ...]

    def as_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`."""
        return dataclasses.asdict(self) | {"dir": str(self.dir), "state": self.state.value}


def query(snapshot: Snapshot) -> PoolStatus:
    record, spec = snapshot.record, snapshot.spec
    ready = snapshot.state is PersonalPoolState.READY
    problems = [snapshot.reason] if snapshot.state is PersonalPoolState.FAILED else []
    if snapshot.running and storage.is_full(snapshot.layout.root):
        problems.append("The disk that holds the pool is full.")
    daemons, up = [], set()
    for key, process in snapshot.daemons.processes().items() if snapshot.running else ():
        state, settings = process.state if process else "", record.settings
        name = settings.name(key) or key.lower()
        daemons.append(Daemon(name, process and process.pid, state not in ("", "T")))
        if ready and daemons[-1].running:
            up.add(key)
        elif ready:
            problems.append(f"The {settings.label(key)} is {'frozen' if state else 'not running'}.")
    if ready and "PROCD" in snapshot.daemons.frozen():
        problems.append(FROZEN_PROCD)

    found: list[Slot] = []
    stuck: list[Stuck] = []
    counts = Counter[str]()
    source = "STARTD" if spec.head else "COLLECTOR"
    with ThreadPoolExecutor(1) as thread:
        slot_query = (
            thread.submit(slots.look, snapshot.daemons, _ANSWER_SECONDS) if source in up else None
        )
        for schedd in snapshot.daemons.schedds:
            if schedd.key not in up:
                counts += schedd.stored_counts()
                continue
            try:
                own_counts, own_stuck = _jobs(snapshot.daemons, schedd)
                counts, stuck = counts + own_counts, stuck + own_stuck
            except PoolError:
                problems.append(f"The {schedd.label} does not answer.")
        try:
            found = slot_query.result() if slot_query else []
        except PoolError:
            problems.append(f"The {source.lower()} does not answer.")
    if spec.head and ready:
        counts[RUNNING] = sum(slot.jobs for slot in found)
        problems += _head_problems(snapshot)

    alive = record.master if snapshot.running and record.master and record.master.alive else None
    since = (record.keeper or alive) if snapshot.running else None
    return PoolStatus(
        name=snapshot.layout.name,
        dir=snapshot.layout.root,
        state=snapshot.state,
        healthy=ready and not problems,
        problems=tuple(problems),
        reason=snapshot.reason,
        stopped_by="" if snapshot.running else record.stopped_by,
        pid=alive and alive.pid,
        address=(spec.head or snapshot.daemons.collector.endpoint) if snapshot.running else None,
        role="worker" if spec.head else "head" if spec.listen else "pool",
        condor_version=record.version or None,
        uptime_seconds=round(since.age, 1) if since else None,
        restarts=record.restarts,
        daemons=tuple(daemons),
        slots=tuple(found),
        jobs={"total": counts.total()} | {status: counts[status] for status in STATUSES},
        stuck=tuple(stuck),
    )


def list_pools() -> list[PoolStatus]:
    """The default pool and the named ones. A pool that cannot be read is logged and left out."""

    def look(layout: Layout) -> PoolStatus | None:
        try:
            return query(observe(layout))
        except PoolError as error:
            log.warning("%s", error)
            return None

    with ThreadPoolExecutor(4) as threads:
        return list(filter(None, threads.map(look, known_pools())))


def _head_problems(snapshot: Snapshot) -> list[str]:
    try:
        accepted = readiness.head_accepts(snapshot, _ANSWER_SECONDS)
    except PoolError:
        accepted = False
    return [] if accepted else [readiness.NO_HEAD]


def _jobs(daemons: Daemons, schedd: Schedd) -> tuple[Counter[str], list[Stuck]]:
    """A large queue is listed whole only if a sample shows that idle jobs may be stuck."""
    if schedd.queue_file.stat().st_size > _LARGE_QUEUE_BYTES:
        jobs, total = large_queue.sample(schedd, _ANSWER_SECONDS)
        stuck = _stuck(daemons, schedd, jobs)
        if total == len(jobs) or all(group.status == HELD for group in stuck):
            return Counter(job.status for job in jobs) + Counter({IDLE: total - len(jobs)}), stuck
    jobs = schedd.queued(NO_VISIT, timeout=_ANSWER_SECONDS)
    return Counter(job.status for job in jobs), _stuck(daemons, schedd, jobs)


def _stuck(daemons: Daemons, schedd: Schedd, jobs: list[Queued]) -> list[Stuck]:
    waiting = [job for job in jobs if job.status not in ENDED]
    if not waiting:
        return []
    from personalpool.jobs.explain import queued, reasons, words

    found = []
    for group in queued.group_jobs(daemons, schedd, waiting, {}, _ANSWER_SECONDS):
        status = reasons.status_of(group.reason)
        if status in (HELD, reasons.UNMATCHABLE, reasons.STUCK):
            sentence, details, _ = words.describe(group.reason, daemons.layout)
            ids = group._replace(ids=group.ids[:_SAMPLE_IDS]).names
            found.append(Stuck(status, " ".join([sentence, *details[:2]]), group.size, ids))
    return sorted(found, key=lambda group: -group.count)
