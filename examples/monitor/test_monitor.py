"""The monitor's error paths, with no mock. Run `pytest` in this directory."""

import pytest
from monitor import GaveUp, Monitor

JOB = {"executable": "/bin/sleep", "arguments": "3", "request_memory": "100"}


def test_a_job_over_its_memory_gets_twice_as_much(personal_pool):
    monitor = Monitor(JOB)
    personal_pool.jobs().hold("over its memory limit", code=34)
    assert monitor.wait()["RequestMemory"] == 200


def test_any_other_hold_is_final(personal_pool):
    monitor = Monitor(JOB)
    personal_pool.jobs().hold("the input is missing", code=13)
    with pytest.raises(GaveUp, match="input is missing"):
        monitor.wait()


def test_an_eviction_uses_up_no_retry(personal_pool):
    monitor = Monitor(JOB, retries=0)
    jobs = personal_pool.jobs()
    jobs.wait_for("running", timeout=60)
    jobs.evict()
    assert monitor.wait()["NumShadowStarts"] == 2


def test_an_outage_is_sat_out(personal_pool):
    monitor = Monitor(JOB)
    with personal_pool.outage("schedd"):
        assert monitor.poll() is None
    assert monitor.wait()["ExitCode"] == 0


@pytest.mark.personal_pool(clock=120)
def test_a_job_that_never_ends_is_given_up_after_a_quarter_of_an_hour(personal_pool):
    monitor = Monitor({**JOB, "arguments": "600", "allowed_execute_duration": "300"}, retries=1)
    with pytest.raises(GaveUp, match="execute duration"):
        monitor.wait()
    assert personal_pool.jobs().ads()[0]["AllowedExecuteDuration"] == 600
