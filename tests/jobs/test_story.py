"""An explanation has what came before a job's last event."""

import time

import pytest

from personalpool import DagFailedError, JobHeldError, JobStuckError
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


@pytest.mark.parametrize(
    ("script", "end"), [("exit 37", "exited with status 37"), ("kill -9 $$", "signal 9")]
)
def test_a_local_job_has_the_exit_that_its_ad_lacks(script, end, personal_pool):
    jobs = personal_pool.submit(shell_job(script, universe="local", on_exit_hold=True))
    with pytest.raises(JobHeldError, match=end):
        jobs.wait(PATIENCE)
    jobs.remove()
    assert end in story(jobs)


def test_a_local_job_that_was_told_to_end_has_no_exit_of_its_own(personal_pool):
    jobs = running_job(personal_pool, universe="local")
    jobs.remove()
    assert "It was removed" in story(jobs)
    assert "last run" not in story(jobs)


@pytest.mark.personal_pool(schedds=["ap1", "ap2"])
def test_local_jobs_with_one_number_on_two_schedds_have_their_own_exits(personal_pool):
    for schedd, status in (("ap1", 11), ("ap2", 12)):
        job = shell_job(f"exit {status}", universe="local", on_exit_hold=True)
        personal_pool.submit(job, schedd=schedd).wait_for("held", PATIENCE)
    assert "status 11" in story(personal_pool.jobs(schedd="ap1"))
    assert "status 12" in story(personal_pool.jobs(schedd="ap2"))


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


def test_a_failed_command_is_explained_after_its_result_is_gone(personal_pool):
    assert personal_pool.run_job(["sh", "-c", "echo oops >&2; exit 3"]).exit_code == 3
    assert personal_pool.jobs().explain()[0].details == ("stderr: oops",)


@pytest.mark.personal_pool(clock=20)
def test_a_node_that_was_held_and_removed_has_both_in_the_dags_error(personal_pool):
    commands = "".join(f"{key} = {value}\n" for key, value in LOSES_ITS_OUTPUT.items())
    write("h.sub", f"executable = /bin/true\n{commands}periodic_remove = JobStatus == 5\nqueue\n")
    with pytest.raises(DagFailedError, match=r"(?s)H: It was removed.*It was held: .*result\.tgz"):
        personal_pool.submit_dag(write("a.dag", "JOB H h.sub\n")).wait(PATIENCE)


@pytest.mark.personal_pool(clock=20)
def test_a_removed_dag_names_the_node_that_had_failed(personal_pool):
    write("bad.sub", "executable = /bin/false\nqueue\n")
    write("slow.sub", "executable = /bin/sleep\narguments = 600\nqueue\n")
    jobs = personal_pool.submit_dag(write("a.dag", "JOB A bad.sub\nJOB B slow.sub\n"))
    eventually(lambda: "failed in node A" in story(jobs))
    jobs.remove()
    assert "\n  A: " in story(jobs)
    assert "Of 2 nodes: 0 done" in story(jobs)


@pytest.mark.personal_pool(clock=20)
def test_a_node_reads_the_item_list_that_an_earlier_node_wrote(personal_pool):
    write("items", "old\n\n")
    write("make.sh", "#!/bin/sh\necho new > items\n")
    write("make.sub", "executable = make.sh\nqueue\n")
    write("use.sub", "executable = /bin/touch\narguments = $(x)\nqueue x from items\n")
    dag = write("a.dag", "JOB M make.sub\nJOB U use.sub\nPARENT M CHILD U\n")
    personal_pool.submit_dag(dag).wait(PATIENCE)
    assert [dag.with_name(it).exists() for it in ("old", "new", "a.dag.utf8")] == [0, 1, 0]
