"""The slots of a pool: what each machine offers, and how much of it is in use."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from personalpool.control.snapshot import observe
from personalpool.errors import PoolTimeoutError
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.daemons import Daemons
from personalpool.htcondor.tools import NoAnswerError
from personalpool.store.layout import Layout
from personalpool.system.waiting import Deadline

_ATTRIBUTES = (
    *("Name", "Machine", "DynamicSlot", "Activity", "State", "AuthenticatedIdentity", "Cpus"),
    *("Memory", "GPUs", "TotalSlotCpus", "TotalSlotMemory", "TotalSlotGPUs", "PersonalPoolHost"),
)


@dataclass(frozen=True)
class Slot:
    """By default a machine is one slot, which is split to fit each job."""

    name: str
    worker: str | None  # the name on its ticket; None for the pool's own machine
    host: str
    cpus: int
    cpus_used: int
    memory_mb: int
    memory_used_mb: int
    gpus: int
    gpus_used: int
    jobs: int


def look(daemons: Daemons, timeout: float = 30) -> list[Slot]:
    source = (
        daemons.startds[0] if daemons.spec.head else daemons.collector
    )  # a worker may not ask it
    ads = source.slots(_ATTRIBUTES, timeout)
    busy: dict[str, list[Ad]] = {}
    for ad in ads:
        if ad.text("State") in ("Claimed", "Preempting") and ad.text("Activity") != "Idle":
            slot, at, machine = ad.text("Name").partition("@")
            parent = slot.rpartition("_")[0] if ad.is_true("DynamicSlot") else slot
            busy.setdefault(parent + at + machine, []).append(ad)
    whole = [
        _slot(ad, busy.get(ad.text("Name"), []), daemons.spec.worker_name)
        for ad in ads
        if not ad.is_true("DynamicSlot")
    ]
    return sorted(whole, key=lambda slot: (slot.worker or "", slot.name))


def _slot(ad: Ad, busy: list[Ad], own_name: str | None) -> Slot:
    name, _, domain = ad.text("AuthenticatedIdentity").partition("@")
    cpus, memory, gpus = (
        (ad.integer(f"TotalSlot{resource}"), sum(part.integer(resource) for part in busy))
        for resource in ("Cpus", "Memory", "GPUs")
    )
    worker = name if domain == "workers" else own_name
    host = ad.text("PersonalPoolHost") or ad.text("Machine")
    return Slot(ad.text("Name"), worker, host, *cpus, *memory, *gpus, len(busy))


def wait(layout: Layout, count: int, deadline: Deadline) -> list[Slot]:
    found: list[Slot] = []

    def enough() -> bool:
        snapshot = observe(layout).require_running()
        with contextlib.suppress(NoAnswerError):
            found[:] = look(snapshot.daemons, min(5, deadline.left + 1))
        return len(found) >= count

    if not deadline.until(enough, 0.05):
        raise PoolTimeoutError(
            f"The pool has {len(found)} of {count} slots after {deadline.seconds:g} s.",
            [f"{slot.name}: {slot.cpus} cpus" for slot in found[:10]],
            "By default a machine is one slot, whatever its CPUs. Check that the workers are up.",
        )
    return found
