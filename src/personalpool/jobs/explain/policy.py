"""Telling whether the job's or the pool's own policy will end a hold."""

from __future__ import annotations

import re
from typing import Any

from personalpool.htcondor import bindings
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.queue import HELD, status_of
from personalpool.jobs.explain.reasons import HoldOutlook, Policy
from personalpool.keeper.settings import Settings
from personalpool.slot import holding
from personalpool.spec import versions

_BY_USER, _SPOOLING = 1, 16  # HoldReasonCode
# How far ahead an expression is tried. A removal in a week is no reason to wait for it.
_RELEASE_HORIZONS = (0, 10, 60, 600, 3600, 86400, 365 * 86400)
_REMOVE_HORIZONS = (0, 10, 60)
_POINTLESS_HOLDS = 5
_NOW = re.compile(r'("(?:\\.|[^"\\])*")|\btime\(\)|\b(?:MY\.)?CurrentTime\b', re.IGNORECASE)


def outlook(job: Any, settings: Settings, version: str) -> HoldOutlook | Policy:
    """What will take a job off hold. `job` is its ClassAd."""
    ad = Ad.evaluating(job)
    if status_of(ad) != HELD:  # its ad is newer than our last look
        return HoldOutlook.HAS_ENDED
    code = ad.integer("HoldReasonCode")
    if code == _SPOOLING:
        return HoldOutlook.SPOOLING
    if (
        code == _BY_USER
        and "usage of" in ad.text("HoldReason")
        and ad.integer("HoldReasonSubCode") in holding.SUBCODES.values()
    ):
        return HoldOutlook.NOT_ANALYSED  # the job wrapper is about to give it its code
    limit = settings.max_releases if versions.limits_releases(version) else None
    is_past_the_limit = limit is not None and ad.integer("NumHolds") >= limit
    lasting = HoldOutlook.LASTS
    if code != _BY_USER:  # HTCondor releases no such job by policy
        for name, expression in _expressions(job, settings, "release").items():
            if _becomes_true(job, expression, _RELEASE_HORIZONS) and not _loops(job, expression):
                if not is_past_the_limit:
                    return Policy(name, "release")
                lasting = HoldOutlook.PAST_MAX_RELEASES
    for name, expression in _expressions(job, settings, "remove").items():
        if _becomes_true(job, expression, _REMOVE_HORIZONS):
            return Policy(name, "remove")
    return lasting


def _expressions(job: Any, settings: Settings, action: str) -> dict[str, str]:
    found = settings.policy(action)
    if f"Periodic{action}" in job:
        found[f"periodic_{action}"] = str(job.lookup(f"Periodic{action}"))
    return found


def _becomes_true(job: Any, expression: str, horizons: tuple[int, ...]) -> bool:
    return any(_value_in(job, expression, seconds) for seconds in horizons)


def _value_in(job: Any, expression: str, seconds: int) -> bool:
    """The expression, and the attributes that it uses, with the schedd's clock put forward."""
    classad = bindings.classad()
    later = classad.ClassAd(str(job))
    try:
        later["PersonalPoolPolicy"] = classad.ExprTree(expression)
    except (classad.ClassAdException, SyntaxError, ValueError):
        return False  # the schedd passes over it too
    now = Ad.evaluating(job).integer("ServerTime")
    then = str(now + seconds) if now else f"(time() + {seconds})"
    for name in ["PersonalPoolPolicy", *later.internalRefs(later.lookup("PersonalPoolPolicy"))]:
        if name in later:
            text = _NOW.sub(lambda found: found[1] or then, _as_written(later, name))
            later[name] = classad.ExprTree(text)
    value = later.eval("PersonalPoolPolicy")
    return type(value) in (bool, int, float) and bool(value)


def _as_written(ad: Any, name: str) -> str:
    """An attribute as it is written in a ClassAd."""
    holder = bindings.classad().ClassAd({"value": ad.lookup(name)})
    return str(repr(holder).partition("=")[2].rpartition("]")[0].strip())


def _loops(job: Any, expression: str) -> bool:
    """Released again and again, with no count to end that, and never started."""
    ad = Ad.evaluating(job)
    if ad.integer("NumJobStarts") or ad.integer("NumHolds") < _POINTLESS_HOLDS:
        return False
    used = job.internalRefs(bindings.classad().ExprTree(expression))
    return not any(
        re.match("Num(Shadow|Holds|SystemHolds|JobMatches)", name, re.I) for name in used
    )
