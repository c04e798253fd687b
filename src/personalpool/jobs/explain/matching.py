"""Matching a job to machines, for explanations and for the check of a site alike.

HTCondor reports a job that is waiting its turn like one that no slot could ever run. To tell them
apart, each slot is pictured empty, and the job's requirements are evaluated clause by clause.
"""

from __future__ import annotations

import functools
import os
import re
import shutil
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from personalpool.htcondor import bindings, queue
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.daemons import Daemons
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs.explain import reasons
from personalpool.jobs.explain.expressions import (
    clauses,
    could_hold,
    could_meet,
    machine_attributes,
    may_change,
    readable,
    references,
)
from personalpool.jobs.explain.reasons import (
    Missing,
    NoSlotCause,
    NoSuchResource,
    Reason,
    Unmatchable,
)
from personalpool.store import invites

_WORKER_SECONDS = 25  # how long a missing worker with a good ticket may take to come back
_ADDED_WORKER_SECONDS = 11  # one on this machine advertises every 5 s, and an ad may be lost


# The sizes that every machine has. Each unit is what a ClassAd's number is divided by: disk is in
# KiB there, and in MiB in a reason.
SIZE_UNITS = {"cpus": 1, "gpus": 1, "memory": 1, "disk": 1024}
# A new condor_submit leaves the comparison to a new startd. A job needs the disk all the same.
_DISK_CLAUSE = re.compile(
    r'versionGE\(split\(TARGET\.CondorVersion\)\[1\], ?"[\d.]+"\)'
    r" \|\| \(TARGET\.Disk >= RequestDisk\)"
)


class SetAside(NamedTuple):
    """No machine meets the clause, but it depends on attributes whose values are not all known."""

    clause: str
    unknown: frozenset[str]


Mismatch = reasons.TooLarge | NoSuchResource | reasons.UnmetClause | SetAside


class Match(NamedTuple):
    mismatches: list[Mismatch]
    machines: list[Any]  # that meet every clause which is not among the mismatches


def match(
    job: Any, machines: list[Any], unknown_in: Callable[[str], Collection[str]] = lambda clause: ()
) -> Match:
    """Find all that keeps a job from the machines, of which there must be at least one.

    If the machines are only examples of a site's, `unknown_in` gives the attributes in a clause
    that may have other values there. Such a clause is judged after the rest, so that it never makes
    another look unmet, and it is set aside if no machine meets it.
    """
    too_large = _too_large(job, machines)
    mismatches: list[Mismatch] = [*too_large]
    reported = {f"request{reason.resource}" for reason in too_large}
    unknown = {clause: frozenset(unknown_in(clause)) for clause in requirement_clauses(job)}
    candidates = machines

    def order(clause: str) -> tuple[bool, bool]:
        """Of the clauses in doubt, requests come first, since a job can hardly do without."""
        is_in_doubt = bool(unknown[clause])
        return is_in_doubt, is_in_doubt and not requested_resource(clause, job)

    for clause in sorted(unknown, key=order):
        if reported & _names_in(clause):
            continue
        if fitting := could_meet(clause, job, candidates):
            candidates = fitting
        elif resource := _missing_resource(clause, job, machines):
            mismatches.append(NoSuchResource(resource, readable(clause)))
        elif unknown[clause]:
            mismatches.append(SetAside(readable(clause), unknown[clause]))
        else:
            is_met_alone = bool(could_meet(clause, job, machines))
            mismatches.append(reasons.UnmetClause(readable(clause), is_met_alone))
    return Match(mismatches, candidates)


def requirement_clauses(job: Any) -> list[str]:
    found = clauses(str(job.get("Requirements", "true")))
    return [
        "TARGET.Disk >= RequestDisk" if _DISK_CLAUSE.fullmatch(each) else each for each in found
    ]


def _names_in(clause: str) -> set[str]:
    return {name.lower() for _, name in references(clause)}


def _too_large(job: Any, machines: list[Any]) -> list[reasons.TooLarge]:
    found = []
    for resource, unit in SIZE_UNITS.items():
        wanted = number_of(job, f"Request{resource}")
        most = max(number_of(machine, resource) for machine in machines)
        if wanted > most:
            found.append(reasons.TooLarge(resource, wanted / unit, most / unit))
    return found


def requested_resource(clause: str, job: Any) -> str | None:
    """The resource, in lower case, if the clause compares the job's request with a machine's.

    condor_submit writes `TARGET.X >= RequestX`, or counts the matches among `AvailableX`.
    """
    for name in sorted(machine_attributes(clause, job)):
        resource = name.lower().removeprefix("available")
        if f"request{resource}" in _names_in(clause):
            return resource
    return None


def _missing_resource(clause: str, job: Any, machines: list[Any]) -> str | None:
    """For `request_x`, condor_submit adds a clause that compares RequestX with the machine's X."""
    for name in sorted(machine_attributes(clause, job)):
        is_requested = f"request{name.lower()}" in _names_in(clause)
        if is_requested and not any(name in machine for machine in machines):
            return name
    return None


def why_no_slot_fits(job: Any, slots: list[Any]) -> NoSlotCause | None:
    """The first reason why none of a pool's slots could run the job, or None if one could."""
    mismatches, candidates = match(job, slots)
    if not mismatches:
        if any(could_hold("START", slot, job) for slot in candidates):
            return None
        return reasons.RefusedByStart(str(candidates[0].get("Start")))
    first = mismatches[0]
    if isinstance(first, (reasons.TooLarge, NoSuchResource)):
        return first
    is_met_alone = isinstance(first, reasons.UnmetClause) and first.is_met_alone
    if re.search(r"\bHas(Container|Singularity)\b", first.clause) and not is_met_alone:
        return Missing.APPTAINER
    if "FileSystemDomain" in first.clause:
        return Missing.SHARED_FILE_SYSTEM
    return reasons.UnmetClause(first.clause, is_met_alone)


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
            found = why_no_slot_fits(job, self._slots)
        else:
            on_their_way = "STARTD" in self._daemons or self._daemons.spec.listen
            found = None if on_their_way else Missing.SLOTS
        if found is None:
            return None
        return Unmatchable(found, self._seconds_for_workers(), self._by_kind(job))

    @property
    def lacks_a_machine(self) -> bool:
        """Whether a named machine has no slot in the collector, as just after its return."""
        hosts = {slot.get("Machine") for slot in self._slots}
        return any(startd.name and startd.name not in hosts for startd in self._daemons.startds)

    def _by_kind(self, job: Any) -> tuple[tuple[str, NoSlotCause], ...]:
        settings = self._schedd.settings
        kinds = {startd.name: settings.kind(startd.key) for startd in self._daemons.startds}
        slots: dict[str, list[Any]] = {kind: [] for kind in kinds.values() if kind}
        for slot in self._slots:
            slots.get(kinds.get(slot.get("Machine"), ""), []).append(slot)
        found = {kind: why_no_slot_fits(job, own) for kind, own in slots.items() if own}
        if len(found) <= 1:
            return ()
        return tuple((kind, reason) for kind, reason in found.items() if reason)

    def _seconds_for_workers(self) -> float:
        present = {
            Ad.evaluating(slot).text("AuthenticatedIdentity").partition("@")[0]
            for slot in self._slots
        }
        if invites.usable_names(self._daemons.layout) <= present:
            return 0
        return _WORKER_SECONDS if self._daemons.spec.listen else _ADDED_WORKER_SECONDS

    def in_parallel(self, job: Any) -> Reason | None:
        dedicated = [slot for slot in self._slots if slot.get("DedicatedScheduler")]
        if self._slots and not dedicated:
            return reasons.NoDedicatedSlot(self._scheduler(job))
        wanted = int(number_of(job, "MinHosts"))
        room = sum(_room_for(job, slot) for slot in dedicated)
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
        for clause in requirement_clauses(job):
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
        number_of(slot, size) // max(1, number_of(job, f"Request{size}"))
        for size in ("Cpus", "Memory")
    )
    return int(min(shares))


def emptied(slot: Any) -> Any:
    """A copy of a slot's ad, with the resources that it has while it runs no job."""
    slot = bindings.classad().ClassAd(str(slot))
    slot["GPUsInUse"] = slot.get("GPUs", 0) != slot.get("TotalSlotGPUs", 0)
    for resource in str(slot.get("MachineResources", "")).split():
        if f"TotalSlot{resource}" in slot:
            slot[resource] = slot.eval(f"TotalSlot{resource}")
    return slot


def number_of(ad: Any, attribute: str) -> float:
    """An attribute of a ClassAd, or 0 if it is no number."""
    return Ad.evaluating(ad).number(attribute) or 0


def closed_window(job: Any) -> float | None:
    """When the time passed in which a deferred job could start. A cron job gets another."""
    ad = Ad.evaluating(job)
    start, now = ad.number("DeferralTime"), ad.number("ServerTime")
    is_cron = any(name.lower().startswith("cron") for name in job.keys())  # noqa: SIM118
    if start is None or now is None or is_cron or may_change(job, "DeferralTime", job, set()):
        return None
    end = start + (ad.number("DeferralWindow") or 0)
    return end if now > end else None
