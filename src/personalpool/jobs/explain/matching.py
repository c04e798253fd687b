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

from personalpool.htcondor import bindings, queue
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.daemons import Daemons
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs.explain import reasons
from personalpool.jobs.explain.reasons import Lack, Obstacle, Reason, Unmatchable
from personalpool.store import invites

_WORKER_SECONDS = 25  # for one that has a good ticket, and is missing, to come back
_ADDED_WORKER_SECONDS = 6  # on this machine, it advertises every 5 s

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

    def __init__(self, daemons: Daemons, schedd: Schedd, timeout: float) -> None:
        self._daemons, self._schedd, self._timeout = daemons, schedd, timeout

    @functools.cached_property
    def _slots(self) -> list[Any]:
        return [emptied(ad) for ad in self._daemons.collector.whole_slots(self._timeout)]

    @functools.cached_property
    def _schedds(self) -> list[Any]:
        has_collector = "COLLECTOR" in self._daemons
        ads = self._daemons.collector.schedds(self._timeout) if has_collector else []
        return [ad for ad in ads if self._schedd.submitted(f"{ad['Name']}#")]

    def on_slots(self, job: Any) -> Unmatchable | None:
        if self._slots:
            found = obstacle(job, self._slots)
        else:
            on_their_way = "STARTD" in self._daemons or self._daemons.spec.listen
            found = None if on_their_way else Lack.SLOTS
        if found is None:
            return None
        return Unmatchable(found, self._seconds_for_workers(), self._by_kind(job))

    @property
    def lacks_a_machine(self) -> bool:
        """Whether a named machine has no slot in the collector, as just after its return."""
        hosts = {slot.get("Machine") for slot in self._slots}
        return any(it.name and it.name not in hosts for it in self._daemons.startds)

    def _by_kind(self, job: Any) -> tuple[tuple[str, Obstacle], ...]:
        settings = self._schedd.settings
        kinds = {startd.name: settings.kind(startd.key) for startd in self._daemons.startds}
        slots: dict[str, list[Any]] = {kind: [] for kind in kinds.values() if kind}
        for slot in self._slots:
            slots.get(kinds.get(slot.get("Machine"), ""), []).append(slot)
        found = [(kind, obstacle(job, its)) for kind, its in slots.items() if its]
        return tuple((kind, its) for kind, its in found if its) if found[1:] else ()

    def _seconds_for_workers(self) -> float:
        present = {Ad(it.get).text("AuthenticatedIdentity").partition("@")[0] for it in self._slots}
        if invites.usable_names(self._daemons.layout) <= present:
            return 0
        return _WORKER_SECONDS if self._daemons.spec.listen else _ADDED_WORKER_SECONDS

    def in_parallel(self, job: Any) -> Reason | None:
        dedicated = [slot for slot in self._slots if slot.get("DedicatedScheduler")]
        if self._slots and not dedicated:
            return reasons.NoDedicatedSlot(self._scheduler(job))
        wanted, room = int(_number(job, "MinHosts")), sum(_room_for(job, it) for it in dedicated)
        return reasons.TooManyNodes(wanted, room) if dedicated and wanted > room else None

    def _scheduler(self, job: Any) -> str:
        """The schedd puts this name into a parallel job's ad only some time after it is queued."""
        if "Scheduler" in job:
            return str(job["Scheduler"])
        names = (schedd["Name"] for schedd in self._schedds)
        return f"DedicatedScheduler@{next(names, '$(FULL_HOSTNAME)')}"

    def on_the_schedd(self, job: Any) -> Reason | None:
        """The schedd matches such a job with its own ad, to which it adds its machine's size."""
        if not self._schedds:
            return None
        schedd = self._schedds[0]
        schedd["Cpus"] = os.cpu_count() or 1
        schedd["Memory"] = self._daemons.spec.memory or schedd.get("DetectedMemory", 0)
        schedd["Disk"] = shutil.disk_usage(self._daemons.layout.root).free // 1024
        schedd["Arch"], schedd["OpSys"] = self._daemons.master.settings.arch, "LINUX"
        for clause in clauses(str(job.get("Requirements", "true"))):
            if not could_hold(clause, job, schedd):
                return reasons.ScheddTooSmall(readable(clause), schedd["Cpus"], schedd["Memory"])
        is_local = job["JobUniverse"] == queue.LOCAL
        start = "StartLocalUniverse" if is_local else "StartSchedulerUniverse"
        if start in schedd and not could_hold(start, schedd, job):
            return reasons.RefusedBySchedd(start, str(schedd[start]))
        return None


def _room_for(job: Any, slot: Any) -> int:
    """How many of a parallel job's nodes fit into a slot."""
    if not slot.get("PartitionableSlot"):
        return 1
    shares = (
        _number(slot, it) // max(1, _number(job, f"Request{it}")) for it in ("Cpus", "Memory")
    )
    return int(min(shares))


def obstacle(job: Any, slots: list[Any]) -> Obstacle | None:
    """Why none of the slots could run the job, or None if one could."""
    if shortage := _shortage(job, slots):
        return shortage
    candidates = slots
    for clause in clauses(str(job.get("Requirements", "true"))):
        fitting = [slot for slot in candidates if could_hold(clause, job, slot)]
        if not fitting:
            alone = any(could_hold(clause, job, slot) for slot in slots)
            if re.search(r"\bHas(Container|Singularity)\b", clause) and not alone:
                return Lack.APPTAINER
            if "FileSystemDomain" in clause:
                return Lack.SHARED_FILE_SYSTEM
            return reasons.UnmetClause(readable(clause), alone)
        candidates = fitting
    if not any(could_hold("START", slot, job) for slot in candidates):
        return reasons.RefusedByStart(str(candidates[0].get("Start")))
    return None


def readable(clause: str) -> str:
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


def emptied(slot: Any) -> Any:
    slot = bindings.classad().ClassAd(str(slot))
    slot["GPUsInUse"] = slot.get("GPUs", 0) != slot.get("TotalSlotGPUs", 0)
    for resource in str(slot.get("MachineResources", "")).split():
        if f"TotalSlot{resource}" in slot:
            slot[resource] = slot.eval(f"TotalSlot{resource}")
    return slot


def _number(ad: Any, attribute: str) -> float:
    return Ad.evaluating(ad).number(attribute) or 0


def _shortage(job: Any, slots: list[Any]) -> reasons.TooLarge | None:
    for resource, unit in (("Cpus", 1), ("GPUs", 1), ("Memory", 1), ("Disk", 1024)):
        wanted, most = _number(job, f"Request{resource}"), max(_number(s, resource) for s in slots)
        if wanted > most:
            return reasons.TooLarge(resource.lower(), wanted / unit, most / unit)
    return None


def could_hold(clause: str, mine: Any, target: Any) -> bool:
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


def closed_window(job: Any) -> float | None:
    """When the time passed in which a deferred job could start. A cron job gets another."""
    ad = Ad.evaluating(job)
    start, now = ad.number("DeferralTime"), ad.number("ServerTime")
    is_cron = any(name.lower().startswith("cron") for name in job.keys())  # noqa: SIM118
    if start is None or now is None or is_cron or _may_change(job, "DeferralTime", job, set()):
        return None
    end = start + (ad.number("DeferralWindow") or 0)
    return end if now > end else None
