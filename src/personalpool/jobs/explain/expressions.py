"""Taking a ClassAd expression apart, and asking what it depends on and whether it could hold."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from personalpool.htcondor import bindings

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
_STRING = re.compile(r'"(?:\\.|[^"\\])*"')
_REFERENCE = re.compile(r"(?<![\w.])(?:(my|target|other)\.)?([a-z_]\w*)\b(?!\s*\()", re.IGNORECASE)
_KEYWORDS = {"true", "false", "undefined", "error", "is", "isnt"}
_DEEPEST_REFERENCE = 3  # attributes may refer to each other in a circle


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


def references(expression: str) -> list[tuple[str, str]]:
    """The attributes that an expression names, each after its scope in lower case, if any."""
    found = _REFERENCE.findall(_STRING.sub('""', expression))
    return [(scope.lower(), name) for scope, name in found if name.lower() not in _KEYWORDS]


def machine_attributes(expression: str, job: Any, depth: int = _DEEPEST_REFERENCE) -> set[str]:
    """The attributes of a machine on which an expression of the job depends."""
    names = set()
    for scope, name in references(expression):
        is_the_jobs = scope == "my" or (not scope and name in job)
        if not is_the_jobs:
            names.add(name)
        # RequireGPUs is evaluated against each GPU, and not against the machine.
        elif depth and name in job and name.lower() != "requiregpus":
            names |= machine_attributes(str(job.lookup(name)), job, depth - 1)
    return names


def could_hold(clause: str, mine: Any, target: Any) -> bool:
    """Whether `clause`, as an expression of `mine`, is true of `target` or might become so."""
    return bool(could_meet(clause, mine, [target]))


def could_meet(clause: str, mine: Any, targets: list[Any]) -> list[Any]:
    """The targets of which `clause`, as an expression of `mine`, is true or might become so."""
    classad = bindings.classad()
    probe = classad.ClassAd(str(mine))
    probe["Requirements"] = classad.ExprTree(clause)
    return [
        target
        for target in targets
        if target.matches(probe)
        # Slots list only the GPUs that are free, so a busy one's properties cannot be checked.
        or ("AvailableGPUs" in clause and target.get("GPUsInUse"))
        or may_change(probe, "Requirements", target, set())
    ]


def may_change(ad: Any, name: str, other: Any, seen: set[tuple[int, str]]) -> bool:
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
        or any(may_change(ad, reference, other, seen) for reference in own)
        or any(may_change(other, reference, ad, seen) for reference in others)
    )
