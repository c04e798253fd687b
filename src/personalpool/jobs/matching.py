"""Telling a job that is waiting its turn from one that no slot could ever run.

HTCondor reports the two alike. Here each slot is pictured empty, and the job's requirements are
evaluated against it clause by clause.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

from personalpool.config import units
from personalpool.jobs import events
from personalpool.jobs.queue import Queued
from personalpool.lifecycle.snapshot import Snapshot
from personalpool.runtime import bindings

_MOST_SHAPES = 25
# A clause that depends on one of these may turn true by itself.
_CHANGING = re.compile(
    r"\b(time|random)\s*\(|\b(CurrentTime|ServerTime|Clock(Min|Day)|\w*LoadAvg|\w+Idle|State"
    r"|Activity|Entered\w+|MyCurrentTime|NumDynamicSlots|Child\w+|SlotType|DynamicSlot)\b",
    re.IGNORECASE,
)
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|&&|\|\||=\?=|[(){}\[\]?]')


def unmatchable(snapshot: Snapshot, jobs: Iterable[Queued], timeout: float = 30) -> dict[str, str]:
    """For each shape of idle job that could never run here, the reason."""
    samples: dict[str, Queued] = {}
    for job in jobs:
        if job.wants_slot and len(samples) < _MOST_SHAPES:
            samples.setdefault(job.shape, job)
    if not samples:
        return {}

    def query(tool: str, *args: str) -> list[Any]:
        text = snapshot.tools.output(tool, *args, "-long:new", timeout=timeout).strip()
        classad = bindings.classad()
        holder = classad.ClassAd(f"[ads = {text or '{}'}]")
        return [classad.ClassAd(str(ad)) for ad in holder["ads"]]  # in 23.10 they die with it

    slots = [_emptied(ad) for ad in query("condor_status", "-constraint", "DynamicSlot =!= true")]
    if not slots:
        if "STARTD" in snapshot.daemons or snapshot.options.listen:
            return {}  # slots are on their way
        return dict.fromkeys(samples, "needs a slot, and the pool has none")
    shapes = {job.id: shape for shape, job in samples.items()}
    ads = query("condor_q", "-allusers", *map(events.format_id, shapes))
    verdicts = {shapes[ad["ClusterId"], ad["ProcId"]]: explain(ad, slots) for ad in ads}
    return {shape: verdict for shape, verdict in verdicts.items() if verdict}


def explain(job: Any, slots: list[Any]) -> str | None:
    """Why none of the slots could run the job, or None if one could."""
    if shortage := _shortage(job, slots):
        return shortage
    candidates = slots
    for clause in clauses(str(job.get("Requirements", "true"))):
        fitting = [slot for slot in candidates if _could_hold(clause, job, slot)]
        if not fitting:
            alone = any(_could_hold(clause, job, slot) for slot in slots)
            if "FileSystemDomain" in clause:
                return "needs a shared file system; no slot has one (should_transfer_files = YES)"
            return f"requires {clause}; no slot " + (
                "has that and the rest" if alone else "has that"
            )
        candidates = fitting
    if not any(_could_hold("START", slot, job) for slot in candidates):
        return f"is refused by every slot that fits: START = {candidates[0].get('Start')}"
    return None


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
    texts = [clause]
    seen: set[str] = set()
    for text in texts:
        bare = re.sub(r'"(?:\\.|[^"\\])*"', "", text)
        if _CHANGING.search(bare):
            return True
        for name in set(re.findall(r"[A-Za-z_]\w*", bare)) - seen:
            seen.add(name)
            values = (ad.get(name) for ad in (mine, target))
            texts += [str(value) for value in values if isinstance(value, classad.ExprTree)]
    return False
