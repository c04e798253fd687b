"""A suggested request covers every job, and is lowered only on full evidence."""

import pytest

from personalpool.htcondor.ads import Ad
from personalpool.report.advice import Doubt, Suggestion, Use, job_use, suggest

SMALL = Use(used=20, requested=1024)


def stopped(used, requested, **more):
    return Use(used, requested, Doubt.UNFINISHED, **more)


@pytest.mark.parametrize(
    ("uses", "expected"),
    [
        ([SMALL, Use(300, 1024)], Suggestion(384)),
        ([SMALL, stopped(903, 1024)], Suggestion(1152)),
        ([SMALL, stopped(30, 1024)], Suggestion(1024, Doubt.UNFINISHED)),
        ([SMALL, stopped(None, 4096)], Suggestion(4096, Doubt.UNFINISHED)),
        ([SMALL, Use(None, 1024)], Suggestion(1024, Doubt.UNMEASURED)),
        ([Use(20, None), stopped(30, None)], Suggestion(None, Doubt.UNFINISHED)),
        ([Use(20, 256), stopped(270, 256)], Suggestion(512, is_a_minimum=True)),
        ([stopped(None, 256, was_held_for_it=True)], Suggestion(512, is_a_minimum=True)),
        ([Use(20, 4096), stopped(270, 256)], Suggestion(4096, is_a_minimum=True)),
        ([Use(None, 1024)], Suggestion(None)),
    ],
)
def test_what_is_suggested(uses, expected):
    assert suggest(uses) == expected


def test_a_sample_can_raise_a_request_and_never_lowers_one():
    assert suggest([SMALL], is_a_sample=True) == Suggestion(1024, Doubt.SAMPLE)
    assert suggest([Use(1000, 1024)], is_a_sample=True) == Suggestion(1280)


def test_a_hold_counts_against_its_own_resource_even_after_a_removal():
    ad = Ad({"LastHoldReasonCode": 34, "LastHoldReasonSubCode": 104}.get)
    uses = [job_use(resource, ad, 5, has_succeeded=False) for resource in ("memory", "disk")]
    assert [use.has_outgrown for use in uses] == [False, True]


@pytest.mark.parametrize(("transfers", "expected"), [("YES", 128), ("NO", 2048)])
def test_the_disk_of_a_job_that_writes_in_place_is_not_lowered(transfers, expected):
    ad = Ad({"ShouldTransferFiles": transfers, "RequestDisk": 2**21}.get)
    assert suggest([job_use("disk", ad, 1, has_succeeded=True)]).mib == expected
