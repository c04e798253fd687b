"""What to request, for a report and for a rehearsal. The advice must never get a job killed."""

from __future__ import annotations

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

from personalpool.htcondor.ads import Ad
from personalpool.slot import holding

# What `job_use` reads from a job's ad.
ATTRIBUTES = (
    *("RequestMemory", "RequestDisk", "UsersRequestMemory", "UsersRequestDisk"),
    *("HoldReasonCode", "HoldReasonSubCode", "LastHoldReasonCode", "LastHoldReasonSubCode"),
    *("ShouldTransferFiles", "TransferInStarted"),
)
_HEADROOM = 1.25
_GROWTH = 2  # for a job that was stopped at its limit, and so has not shown what it needs


class Doubt(enum.Enum):
    """Why jobs may need more than they were seen to use. Each value ends a sentence."""

    UNFINISHED = "not every job has run to a successful end"
    SAMPLE = "these are only some of the jobs"
    UNMEASURED = "not every job was measured"


class Use(NamedTuple):
    """One job's memory or disk, in MiB."""

    used: int | None
    requested: int | None  # None for an expression
    doubt: Doubt | None = None
    was_held_for_it: bool = False

    @property
    def has_outgrown(self) -> bool:
        is_over = bool(self.used and self.requested and self.used > self.requested)
        return self.doubt is Doubt.UNFINISHED and (is_over or self.was_held_for_it)


class Suggestion(NamedTuple):
    mib: int | None  # None if there is nothing to go by
    kept_because: Doubt | None = None  # if the present requests should stay
    is_a_minimum: bool = False  # a job was stopped before it had all that it wanted


def suggest(uses: Sequence[Use], *, is_a_sample: bool = False) -> Suggestion:
    """A request that covers every job. It is below a present one only if there is no doubt."""
    outgrown = [use for use in uses if use.has_outgrown]
    needs = [enough(use.used) for use in uses if use.used]
    needs += [_GROWTH * use.requested for use in outgrown if use.requested]
    if not needs:
        return Suggestion(None)
    doubts = {use.doubt or (None if use.used else Doubt.UNMEASURED) for use in uses}
    if is_a_sample:
        doubts.add(Doubt.SAMPLE)
    doubt = next((each for each in Doubt if each in doubts), None)
    if doubt is None:
        return Suggestion(max(needs))
    requests = [use.requested for use in uses if use.requested]
    if outgrown:
        return Suggestion(max(needs + requests), is_a_minimum=True)
    if len(requests) < len(uses):  # any figure might be less than an expression gives
        return Suggestion(None, kept_because=doubt)
    if not any(map(_is_tight, uses)):
        return Suggestion(max(requests), kept_because=doubt)
    return Suggestion(max(needs + requests))


def job_use(resource: str, ad: Ad, used: int | None, *, has_succeeded: bool) -> Use:
    """The evidence of one job on `resource`, which is "memory" or "disk"."""
    requested = _requested_mib(resource, ad)
    if not has_succeeded:
        return Use(used, requested, Doubt.UNFINISHED, _was_held_for(resource, ad))
    if resource == "disk" and not _ran_in_scratch(ad):
        return Use(used, requested, Doubt.UNMEASURED)
    return Use(used, requested)


def _requested_mib(resource: str, ad: Ad) -> int | None:
    """As the user wrote it, before a rehearsal fitted it to a slot."""
    name = f"Request{resource.title()}"
    asked = ad.number(f"Users{name}") or ad.number(name)
    if not asked:
        return None
    return math.ceil(asked if resource == "memory" else asked / 1024)  # RequestDisk is in KiB


def _was_held_for(resource: str, ad: Ad) -> bool:
    """A release or a removal moves the codes of a hold to attributes that begin with Last."""
    prefix = "" if ad.integer("HoldReasonCode") else "Last"
    codes = ad.integer(f"{prefix}HoldReasonCode"), ad.integer(f"{prefix}HoldReasonSubCode")
    return codes == (holding.OUT_OF_RESOURCES, holding.SUBCODES[resource])


def _ran_in_scratch(ad: Ad) -> bool:
    """Only that directory is measured, and a job that transfers no files writes elsewhere."""
    return ad.text("ShouldTransferFiles") == "YES" or bool(ad.number("TransferInStarted"))


def _is_tight(use: Use) -> bool:
    return bool(use.used and use.requested and use.used * _HEADROOM > use.requested)


def enough(used_mib: int) -> int:
    """With a quarter to spare, and rounded up."""
    step = 128 if used_mib < 2048 else 1024
    return math.ceil(used_mib * _HEADROOM / step) * step
