"""Telling a job that is waiting its turn from one that no slot could ever run.

HTCondor reports the two alike. Here each slot is pictured empty, and the job's requirements are
evaluated against it clause by clause.
"""

from __future__ import annotations

import functools
import os
import re
import shutil
from collections.abc import Iterator
from typing import Any

from personalpool.config import units
from personalpool.jobs import queue
from personalpool.lifecycle.snapshot import Snapshot
from personalpool.runtime import bindings

NEEDS_A_CONTAINER = "needs a container, and the pool found no Apptainer"

# A clause that depends on one of these attributes or functions may turn true by itself.
_CHANGING = re.compile(
    r"CurrentTime|ServerTime|Clock(Min|Day)|\w*LoadAvg|\w+Idle|State|Activity|Entered\w+"
    r"|MyCurrentTime|NumDynamicSlots|Child\w+|SlotType|DynamicSlot|Total\w+Running",
    re.IGNORECASE,
)
_CHANGING_CALL = re.compile(r"\b(time|random)\(", re.IGNORECASE)
# The library has no way to take an expression apart, so this finds the && in what it prints.
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|&&|\|\||=\?=|[(){}\[\]?]')
# It prints 10.1 as 1.010000000000000E+01. The first part passes over text.
_REAL = re.compile(r'("(?:\\.|[^"\\])*")|\b\d\.\d+E[+-]\d+\b')


class Matcher:
    """Says why a job could never start, or None. It asks for the pool's ads when it needs them."""

    def __init__(self, snapshot: Snapshot, timeout: float) -> None:
        self._snapshot, self._timeout = snapshot, timeout

    def _ads(self, *selection: str) -> list[Any]:
        arguments = ("condor_status", *selection, "-long:new")
        return bindings.parse_ads(self._snapshot.tools.output(*arguments, timeout=self._timeout))

    @functools.cached_property
    def _slots(self) -> list[Any]:
        return [_emptied(ad) for ad in self._ads("-constraint", "DynamicSlot =!= true")]

    def on_slots(self, job: Any) -> str | None:
        if self._slots:
            return explain(job, self._slots)
        on_their_way = "STARTD" in self._snapshot.daemons or self._snapshot.options.listen
        return None if on_their_way else "needs a slot, and the pool has none"

    def in_parallel(self, job: Any) -> tuple[str, str] | None:
        """With its remedy."""
        dedicated = [slot for slot in self._slots if slot.get("DedicatedScheduler")]
        if self._slots and not dedicated:
            return (
                "the parallel universe needs slots with a DedicatedScheduler, and none has one.",
                f'Set DedicatedScheduler = "{self._scheduler(job)}" and add it to STARTD_ATTRS.',
            )
        room = sum(_room_for(job, slot) for slot in dedicated)
        if dedicated and _number(job, "MinHosts") > room:
            needs = f"it needs {_number(job, 'MinHosts'):.0f} machines at once"
            return (
                f"{needs}, and the pool has room for {room}.",
                "Give the pool more cpus or memory.",
            )
        return None

    def _scheduler(self, job: Any) -> str:
        """The schedd puts this name into a parallel job's ad only some time after it is queued."""
        if "Scheduler" in job:
            return str(job["Scheduler"])
        names = (schedd["Name"] for schedd in self._ads("-schedd"))
        return f"DedicatedScheduler@{next(names, '$(FULL_HOSTNAME)')}"

    def on_the_schedd(self, job: Any) -> str | None:
        """The schedd matches such a job with its own ad, to which it adds its machine's size."""
        if "COLLECTOR" not in self._snapshot.daemons or not (ads := self._ads("-schedd")):
            return None
        schedd, settings = ads[0], self._snapshot.record.settings
        schedd["Cpus"] = os.cpu_count() or 1
        schedd["Memory"] = schedd.get("DetectedMemory", 0)
        if self._snapshot.options.memory:
            schedd["Memory"] = self._snapshot.options.memory
        schedd["Disk"] = shutil.disk_usage(self._snapshot.layout.root).free // 1024
        schedd["Arch"], schedd["OpSys"] = settings.get("ARCH", ""), "LINUX"
        for clause in clauses(str(job.get("Requirements", "true"))):
            if not _could_hold(clause, job, schedd):
                has = f"{schedd['Cpus']} cpus and {units.format_size(schedd['Memory'])} of memory"
                unmet = f"which the schedd's machine, with {has}, does not meet"
                return f"requires {_readable(clause)}, {unmet}"
        start = (
            "StartLocalUniverse" if job["JobUniverse"] == queue.LOCAL else "StartSchedulerUniverse"
        )
        if start in schedd and not _could_hold(start, schedd, job):
            return f"the schedd refuses it: {start} = {schedd[start]}"
        return None


def _room_for(job: Any, slot: Any) -> int:
    """How many of a parallel job's nodes fit into a slot."""
    if not slot.get("PartitionableSlot"):
        return 1
    shares = (
        _number(slot, it) // max(1, _number(job, f"Request{it}")) for it in ("Cpus", "Memory")
    )
    return int(min(shares))


def explain(job: Any, slots: list[Any]) -> str | None:
    """Why none of the slots could run the job, or None if one could."""
    if shortage := _shortage(job, slots):
        return shortage
    candidates = slots
    for clause in clauses(str(job.get("Requirements", "true"))):
        fitting = [slot for slot in candidates if _could_hold(clause, job, slot)]
        if not fitting:
            alone = any(_could_hold(clause, job, slot) for slot in slots)
            if re.search(r"\bHas(Container|Singularity)\b", clause) and not alone:
                return NEEDS_A_CONTAINER
            if "FileSystemDomain" in clause:
                return "needs a shared file system; no slot has one (should_transfer_files = YES)"
            return f"requires {_readable(clause)}; no slot " + (
                "has that and the rest" if alone else "has that"
            )
        candidates = fitting
    if not any(_could_hold("START", slot, job) for slot in candidates):
        return f"is refused by every slot that fits: START = {candidates[0].get('Start')}"
    return None


def _readable(clause: str) -> str:
    return _REAL.sub(lambda found: found[1] or str(float(found[0])), clause)


def clauses(expression: str) -> Iterator[str]:
    """The parts of a conjunction, however they are nested in parentheses."""
    text = expression.strip()
    depth, cuts, first_close = 0, [], None
    for token in _TOKEN.finditer(text):
        depth += (token[0] in "({[") - (token[0] in ")}]")
        if depth == 0 and token[0] in ("||", "?"):  # these bind less tightly than &&
            yield text
            return
        if depth == 0 and token[0] == "&&":
            cuts.append(token.start())
        if depth == 0 and token[0] == ")" and first_close is None:
            first_close = token.end()
    if cuts:
        for start, end in zip([-2, *cuts], [*cuts, len(text)], strict=True):
            yield from clauses(text[start + 2 : end])
    elif text.startswith("(") and first_close == len(text):
        yield from clauses(text[1:-1])
    else:
        yield text


def _emptied(slot: Any) -> Any:
    slot = bindings.classad().ClassAd(str(slot))
    slot["GPUsInUse"] = slot.get("GPUs", 0) != slot.get("TotalSlotGPUs", 0)
    for resource in str(slot.get("MachineResources", "")).split():
        if f"TotalSlot{resource}" in slot:
            slot[resource] = slot.eval(f"TotalSlot{resource}")
    return slot


def _number(ad: Any, attribute: str) -> float:
    value = ad.eval(attribute) if attribute in ad else 0
    return float(value) if type(value) in (int, float) else 0


def _shortage(job: Any, slots: list[Any]) -> str | None:
    for resource, noun, per_mib in (
        ("Cpus", "cpus", 0),
        ("GPUs", "gpus", 0),
        ("Memory", "of memory", 1),
        ("Disk", "of disk", 1024),
    ):
        amounts = _number(job, f"Request{resource}"), max(_number(s, resource) for s in slots)
        if amounts[0] > amounts[1]:
            wanted, most = (
                units.format_size(n / per_mib) if per_mib else f"{n:.0f}" for n in amounts
            )
            return f"requests {wanted} {noun}; the largest slot has {most}"
    return None


def _could_hold(clause: str, mine: Any, target: Any) -> bool:
    """Whether `clause`, as an expression of `mine`, is true of `target` or might become so."""
    classad = bindings.classad()
    trial = classad.ClassAd(str(mine))
    trial["Requirements"] = classad.ExprTree(clause)
    if target.matches(trial):
        return True
    # Slots list only the GPUs that are free, so a busy one's properties cannot be checked.
    if "AvailableGPUs" in clause and target.get("GPUsInUse"):
        return True
    return _may_change(trial, "Requirements", target, set())


def _may_change(ad: Any, name: str, other: Any, seen: set[tuple[int, str]]) -> bool:
    """Whether an attribute depends on something that changes by itself, in either ad."""
    if _CHANGING.fullmatch(name):
        return True
    if (id(ad), name.lower()) in seen or not isinstance(ad.get(name), bindings.classad().ExprTree):
        return False
    seen.add((id(ad), name.lower()))
    expression = ad.lookup(name)
    own = ad.internalRefs(expression)
    others = [reference.rpartition(".")[2] for reference in ad.externalRefs(expression)]
    return (
        bool(_CHANGING_CALL.search(str(expression)))
        or any(_may_change(ad, reference, other, seen) for reference in own)
        or any(_may_change(other, reference, ad, seen) for reference in others)
    )
