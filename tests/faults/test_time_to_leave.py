"""A job gets the time to leave that it asks for, except at a stop."""

from pathlib import Path

import pytest

from support import PATIENCE, eventually, shell_job


def start_job_that_saves(pool, seconds):
    # A kill may reach `sleep` a moment before its shell, which must not save then.
    script = f"trap 'sleep {seconds} && touch saved; exit' TERM; touch ready; sleep 600 & wait"
    jobs = pool.submit(shell_job(script, job_max_vacate_time=60))
    eventually(Path("ready").exists)
    jobs.wait_for("running", PATIENCE)
    return jobs


@pytest.mark.parametrize("personal_pool", [{}, {"clock": 120}], indirect=True)
def test_an_evicted_job_gets_longer_than_the_profile_gives(personal_pool):
    jobs = start_job_that_saves(personal_pool, 3)
    jobs.evict()
    assert Path("saved").exists()
    assert jobs.ads()[0].eval("JobMaxVacateTime") == 60


def test_a_stop_does_not_wait_for_that_time(new_pool):
    pool = new_pool(profile="test", stop_timeout=600).start()
    start_job_that_saves(pool, 45)
    pool.stop()
    assert not Path("saved").exists()
