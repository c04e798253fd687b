"""Fitting a job to the rehearsal's slots, when it wants a machine that the profile does not list.

To drop a clause from the job's requirements is not enough for a size or a GPU. The startd reads
the request itself, and would refuse each claim for ever. So the request is changed too.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from personalpool.jobs.explain import expressions, matching
from personalpool.jobs.explain.matching import Mismatch, SetAside, number_of
from personalpool.jobs.explain.reasons import TooLarge
from personalpool.sites.check.rules.site import amount, not_checked

_GPU_BOUND = re.compile(r"\bGPUsM(in|ax)\w+")  # as gpus_minimum_capability and the like set


@dataclass
class Fit:
    edits: dict[str, str] = field(default_factory=dict)  # empty if nothing can be set aside
    unchecked: list[str] = field(default_factory=list)
    gets_less: bool = False  # than it requested


def what_is_matched(job: Any) -> tuple[str, ...]:
    """Jobs that agree in this have the same fit."""
    names = sorted(name for name in job if name.lower().startswith(("require", "request")))
    return tuple(f"{name} = {job.lookup(name)} = {job.eval(name)}" for name in names)


def fit(job: Any, slots: list[Any], at_the_site: list[Mismatch]) -> Fit:
    """Set aside the requests that no slot meets, and the clauses that the check sets aside."""
    unknown = {each.clause: each.unknown for each in at_the_site if isinstance(each, SetAside)}

    def unknown_in(clause: str) -> Collection[str]:
        if resource := matching.requested_resource(clause, job):
            # A request that is not a number cannot be fitted.
            return [resource] if number_of(job, f"Request{resource}") else ()
        return unknown.get(expressions.readable(clause), ())

    mismatches, candidates = matching.match(job, slots, unknown_in)
    result, dropped = Fit(), set()
    resources = [each.resource for each in mismatches if isinstance(each, TooLarge)]
    for each in mismatches:
        if isinstance(each, SetAside):
            dropped.add(each.clause)
            if resource := matching.requested_resource(each.clause, job):
                resources.append(resource)
            else:
                result.unchecked.append(not_checked(each))
    if not (dropped or resources):
        return result
    slot = max(candidates, key=lambda slot: [number_of(slot, name) for name in resources])
    for resource in resources:
        _fit_request(result, job, slot, resource)
    kept = [
        f"({clause})"
        for clause in matching.requirement_clauses(job)
        if expressions.readable(clause) not in dropped
        and matching.requested_resource(clause, job) not in resources
    ]
    result.edits["Requirements"] = " && ".join(kept) or "true"
    return result


def _fit_request(result: Fit, job: Any, slot: Any, resource: str) -> None:
    if f"Require{resource}" in job:
        result.edits[f"Require{resource}"] = "true"
        written = str(job.lookup(f"Require{resource}"))
        wish = expressions.readable(_GPU_BOUND.sub(lambda name: str(job.get(name[0])), written))
        result.unchecked.append(f"The wish for {resource} with {wish}. The job took any.")
    wanted, there = number_of(job, f"Request{resource}"), number_of(slot, resource)
    if wanted > there:
        result.edits[f"Request{resource}"] = str(int(there))
        if f"UsersRequest{resource}" not in job:  # the report's table of usage shows this one
            result.edits[f"UsersRequest{resource}"] = str(int(wanted))
        unit = matching.SIZE_UNITS.get(resource, 1)
        asked, given = amount(resource, wanted / unit), amount(resource, there / unit)
        result.unchecked.append(f"The request for {asked}. The job was given {given}.")
        result.gets_less = True
