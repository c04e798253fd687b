"""The slots of a pool: what each machine offers, and how much of it is in use."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass

from personalpool.errors import PoolTimeoutError
from personalpool.layout import Layout
from personalpool.lifecycle.snapshot import Snapshot, observe
from personalpool.runtime.tools import Ad, NoAnswerError
from personalpool.waiting import Deadline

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


def look(snapshot: Snapshot, timeout: float = 30) -> list[Slot]:
    # A worker may not query its head.
    direct = ("-direct", snapshot.local_address("STARTD")) if snapshot.options.head else ()
    ads = snapshot.tools.ads("condor_status", *direct, attributes=_ATTRIBUTES, timeout=timeout)
    busy: dict[str, list[Ad]] = {}
    for ad in ads:
        if ad.get("State") in ("Claimed", "Preempting") and ad.get("Activity") != "Idle":
            slot, _, machine = ad["Name"].partition("@")
            parent = f"{slot.rpartition('_')[0]}@{machine}" if ad.get("DynamicSlot") else ad["Name"]
            busy.setdefault(parent, []).append(ad)
    whole = (
        _slot(snapshot, ad, busy.get(ad["Name"], [])) for ad in ads if not ad.get("DynamicSlot")
    )
    return sorted(whole, key=lambda slot: (slot.worker or "", slot.name))


def _slot(snapshot: Snapshot, ad: Ad, busy: list[Ad]) -> Slot:
    def amount(source: Ad, attribute: str) -> int:
        value = source.get(attribute)
        return int(value) if isinstance(value, (int, float)) else 0

    name, _, domain = ad.get("AuthenticatedIdentity", "").partition("@")
    cpus, memory, gpus = (
        (amount(ad, f"TotalSlot{resource}"), sum(amount(part, resource) for part in busy))
        for resource in ("Cpus", "Memory", "GPUs")
    )
    worker = name if domain == "workers" else snapshot.options.worker_name
    host = str(ad.get("PersonalPoolHost") or ad.get("Machine", ""))
    return Slot(ad["Name"], worker, host, *cpus, *memory, *gpus, len(busy))


def wait(layout: Layout, count: int, deadline: Deadline) -> list[Slot]:
    found: list[Slot] = []

    def enough() -> bool:
        snapshot = observe(layout).require_running()
        with contextlib.suppress(NoAnswerError):
            found[:] = look(snapshot, min(5, deadline.left + 1))
        return len(found) >= count

    if not deadline.until(enough, 0.05):
        raise PoolTimeoutError(
            f"The pool has {len(found)} of {count} slots after {deadline.seconds:g} s.",
            [f"{slot.name}: {slot.cpus} cpus" for slot in found[:10]],
            "By default a machine is one slot, whatever its CPUs. Check that the workers are up.",
        )
    return found
