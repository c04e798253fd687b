"""An explanation has what came before a job's last event."""

import time

import pytest

from personalpool import JobHeldError, JobStuckError
from personalpool.spec import versions

from support import PATIENCE, eventually, running_job, shell_job, write

LOSES_ITS_OUTPUT = {"should_transfer_files": "YES", "transfer_output_files": "result.tgz"}


def story(jobs):
    return "\n".join(f"{each}\n{each.remedy}" for each in jobs.explain())


def test_a_hold_has_the_crash_before_it_and_a_removal_has_both(personal_pool):
    jobs = personal_pool.submit(shell_job("echo no such key >&2; exit 37", **LOSES_ITS_OUTPUT))
    crash = "Its last run exited with status 37.\n  stderr: no such key"
    with pytest.raises(JobHeldError, match=f"(?s)result.tgz.*{crash}"):
        jobs.wait(PATIENCE)
    jobs.remove()
    for part in (f"by user {personal_pool.owner}", "It was held: ", "result.tgz", crash):
        assert part in story(jobs)


def test_a_removed_job_that_could_never_have_run_says_so(personal_pool):
    jobs = personal_pool.submit(shell_job("true", request_cpus=999))
    fitting = personal_pool.submit(shell_job("true", requirements="time() > QDate + 9999"))
    personal_pool.jobs().remove()
    assert "It could never run: it requests 999 cpus" in story(jobs)
    assert fitting.explain()[0].details == ()


def test_stdout_stands_in_for_an_empty_stderr(personal_pool):
    jobs = personal_pool.submit(shell_job("echo gave up; exit 1"))
    jobs.wait(PATIENCE)
    assert jobs.explain()[0].details == ("stdout: gave up",)


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_a_running_jobs_output_is_shown_and_never_an_earlier_jobs(personal_pool, transfer):
    write("err", "old\n")
    commands = {"error": "err", "should_transfer_files": transfer}
    jobs = running_job(personal_pool, "echo no scheduler >&2; sleep 600", **commands)
    eventually(lambda: jobs.explain()[0].details == ("stderr: no scheduler",))
    with pytest.raises(TimeoutError) as caught:
        jobs.wait(0)
    assert "old" not in caught.value.details


def test_a_deferral_that_was_missed_is_no_wait(personal_pool):
    past = int(time.time()) - 600
    with pytest.raises(JobStuckError, match="deferral_time and window passed"):
        personal_pool.submit(shell_job("true", deferral_time=past)).wait(PATIENCE)
    for commands in ({"deferral_time": past + 9000}, {"cron_month": 1, "cron_minute": 0}):
        assert personal_pool.submit(shell_job("true", **commands)).explain()[0].status == "idle"


@pytest.mark.personal_pool(clock=20, config={"SYSTEM_MAX_RELEASES": 2})
def test_a_hold_past_the_pools_limit_on_releases_lasts(personal_pool, runtime):
    job = shell_job("false", on_exit_hold=True, periodic_release="NumHolds < 4")
    with pytest.raises(JobHeldError) as caught:
        (jobs := personal_pool.submit(job)).wait(PATIENCE)
    is_limited = versions.limits_releases(runtime.version)
    assert ("SYSTEM_MAX_RELEASES" in str(caught.value)) == is_limited
    assert jobs.ads()[0]["NumHolds"] == (2 if is_limited else 4)


def test_a_failure_that_a_later_job_made_good_is_called_that(personal_pool):
    for arguments in ("echo oops >&2; test -e fixed", "false"):
        personal_pool.submit(shell_job(arguments)).wait(PATIENCE)
    write("fixed", "")
    [good] = personal_pool.submit(shell_job("echo oops >&2; test -e fixed")).wait(PATIENCE)
    assert [(good.id in it.reason, it.details) for it in personal_pool.jobs().explain()] == [
        (True, ()),
        (False, ()),
    ]
