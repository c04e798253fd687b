"""Staged failures in any order. `benchmarks/faults.py --sequences` runs many more of them."""

import pytest

from personalpool import JobError

from support import eventually, shell_job
from support.fault_model import Sequence


def test_a_random_sequence_does_what_the_model_says(personal_pool, tmp_path):
    Sequence(personal_pool, tmp_path).run_random(seed=1, length=10)


def test_so_do_the_orders_that_htcondor_gets_wrong_by_itself(personal_pool, tmp_path):
    steps = ["suspend", "hold", "release", "suspend", "evict"]
    steps += ["frozen schedd", "hold", "outage startd", "end"]
    steps += ["frozen startd", "evict", "hold", "release", "end", "release"]
    Sequence(personal_pool, tmp_path).run(steps)


def test_a_job_that_is_only_just_starting_is_suspended(personal_pool):
    jobs = personal_pool.submit(shell_job("sleep 600"))
    eventually(lambda: personal_pool.schedd.query()[0]["JobStatus"] == 2)
    jobs.suspend()
    assert jobs.ads()[0]["JobStatus"] == 7


def test_a_release_that_the_schedd_refuses_raises(personal_pool):
    jobs = personal_pool.submit(shell_job("true", hold=True))
    jobs.hold(code=16)
    with pytest.raises(JobError, match="refuses to release"):
        jobs.release()
