"""A held or unmatchable job is told what would cure its own cause."""

from pathlib import Path

import pytest

from personalpool.jobs.explain import reasons, words
from personalpool.jobs.result import Exit
from personalpool.store.layout import Layout


def held(code, subcode=0):
    return reasons.Held("why", reasons.HoldOutlook.LASTS, code=code, subcode=subcode)


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        (held(34, 102), "`pool retry -d /p ID --memory SIZE`"),
        (held(34, 104), "ID --disk SIZE`"),
        (held(47), "allowed_execute_duration"),
        (held(1), "`condor_release ID`"),
        (reasons.Unmatchable(reasons.TooLarge("gpus", 2, 0)), "`pool restart -d /p --gpus 2`"),
        (reasons.Unmatchable(reasons.TooLarge("disk", 5000, 10)), "--disk 5G`"),
    ],
)
def test_the_remedy_fits_the_cause(reason, expected):
    assert expected in words.describe(reason, Layout(Path("/p"))).remedy


def test_a_job_whose_output_is_missing_is_not_told_to_release_it(personal_pool):
    job = {"executable": "/bin/true", "should_transfer_files": "YES"}
    jobs = personal_pool.submit({**job, "transfer_output_files": "never-written"})
    jobs.wait_for("held")
    [explanation] = jobs.explain()
    assert explanation.remedy.startswith("Have it write each of its transfer_output_files")


def test_a_signal_is_named_if_it_has_a_name():
    assert str(Exit(None, 11)) == "was killed by signal 11 (SIGSEGV)"
    assert str(Exit(None, 40)) == "was killed by signal 40"
