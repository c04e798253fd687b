"""A wait ends as soon as it is pointless, and never sooner."""

import pytest

from personalpool import JobHeldError, JobStuckError
from personalpool.control.snapshot import observe
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs.explain.matching import Matcher
from personalpool.store.layout import Layout

from support import PATIENCE, eventually, lines, shell_job, write

FAILS_ONCE = "echo run >> runs; [ `wc -l < runs` = 2 ]"
HOLD = {"on_exit_hold": "ExitCode != 0"}


@pytest.mark.parametrize("release", ["NumJobStarts < 3", "time() - EnteredCurrentStatus > 3"])
def test_a_hold_that_the_jobs_policy_releases_is_waited_out(personal_pool, release):
    jobs = personal_pool.submit(shell_job(FAILS_ONCE, **HOLD, periodic_release=release))
    assert (jobs.wait(PATIENCE)[0].succeeded, len(lines("runs"))) == (True, 2)


@pytest.mark.personal_pool(config={"SYSTEM_PERIODIC_RELEASE": "HoldReasonCode == 3"})
def test_a_hold_that_the_pools_policy_releases_is_waited_out(personal_pool):
    assert personal_pool.submit(shell_job(FAILS_ONCE, **HOLD)).wait(PATIENCE)[0].succeeded


def test_a_hold_that_the_policy_ends_by_removal_is_a_removal(personal_pool):
    jobs = personal_pool.submit(shell_job("false", **HOLD, periodic_remove="JobStatus == 5"))
    assert jobs.wait(PATIENCE)[0].removed
    assert "PeriodicRemove" in jobs.explain()[0].reason


@pytest.mark.parametrize(
    "policy",
    [
        {"periodic_release": "NumJobStarts < 2 && time() - EnteredCurrentStatus > 1"},
        {"periodic_remove": "time() - QDate > 7 * 86400"},
    ],
)
def test_a_hold_that_the_policy_has_given_up_on_raises(personal_pool, policy):
    with pytest.raises(JobHeldError, match="OnExitHold"):
        personal_pool.submit(shell_job("false", **HOLD, **policy)).wait(PATIENCE)


def test_a_starter_that_dies_each_time_is_quoted(personal_pool):
    jobs = personal_pool.submit(shell_job("true", **{"MY.SendCredential": True}))
    with pytest.raises(JobStuckError, match=r"(?si)dies at each try.*log/StarterLog.*cred"):
        jobs.wait(PATIENCE)
    assert [group.status for group in personal_pool.status().stuck] == ["stuck"]


def test_a_shadow_that_dies_each_time_is_quoted(new_pool, runtime):
    real = runtime.program("condor_shadow")
    shadow = write("shadow", f'#!/bin/sh\n[ "$1" != -classad ] || exec {real} "$@"\nexit 4\n')
    with pytest.raises(JobStuckError, match="exited with"):
        new_pool(config={"SHADOW": shadow}).start().run_job(["true"], timeout=PATIENCE)


def test_a_missing_negotiator_is_named(new_pool):
    pool = new_pool(config={"DAEMON_LIST": "MASTER COLLECTOR SCHEDD STARTD"}).start()
    with pytest.raises(JobStuckError, match="no negotiator"):
        pool.run_job(["true"], timeout=PATIENCE)


@pytest.mark.parametrize(
    ("commands", "named"),
    [
        ({"universe": "scheduler", "request_cpus": 4096}, "Cpus >= RequestCpus"),
        ({"universe": "local", "requirements": "HasUnicorn"}, "HasUnicorn"),
        ({"universe": "parallel", "machine_count": 2}, "DedicatedScheduler"),
    ],
)
def test_a_job_of_another_universe_that_can_never_start(personal_pool, commands, named):
    with pytest.raises(JobStuckError, match=named):
        personal_pool.submit(shell_job("true", **commands)).wait(PATIENCE)


@pytest.mark.personal_pool(cpus=2, memory="1G")
def test_a_time_out_gives_each_group_its_reason(personal_pool):
    personal_pool.submit(shell_job("sleep 600")).wait_for("running", PATIENCE)
    personal_pool.submit(shell_job("true", request_cpus=2))
    released_later = shell_job("false", **HOLD, periodic_release="time() > QDate + 3000")
    personal_pool.submit(released_later).wait_for("held", PATIENCE)
    with pytest.raises(TimeoutError) as caught:
        personal_pool.jobs().wait(2)
    for part in (".0 running: ", "a slot that fits", "periodic_release will release it"):
        assert part in str(caught.value)


def test_retries_that_htcondor_does_not_count_are_not_waited_out(personal_pool):
    jobs = personal_pool.submit(shell_job("false", universe="local", max_retries=0))
    with pytest.raises(JobStuckError, match="counts no retries"):
        jobs.wait(PATIENCE)


def test_a_hold_that_ends_between_two_looks_is_no_verdict(personal_pool, monkeypatch):
    jobs, classads = personal_pool.submit(shell_job("true", hold=True)), Schedd.classads

    def after_a_release(*args):
        personal_pool.run_command(["condor_release", *jobs.ids])
        return classads(*args)

    monkeypatch.setattr(Schedd, "classads", after_a_release)
    assert jobs.wait(PATIENCE)[0].succeeded


def test_a_parallel_job_is_explained_before_the_schedd_has_named_its_scheduler(personal_pool):
    jobs = personal_pool.submit(shell_job("true", universe="parallel", machine_count=1))
    name = eventually(lambda: jobs.ads()[0].get("Scheduler"))
    [ad] = jobs.ads()
    del ad["Scheduler"]
    daemons = observe(Layout(personal_pool.local_dir)).daemons
    matcher = Matcher(daemons, daemons.schedds[0], PATIENCE)
    assert matcher.in_parallel(ad).scheduler == name


@pytest.mark.parametrize(
    ("commands", "words"),
    [
        ({"on_exit_remove": "ExitCode == 0"}, r"(?s)\d+ starts.*exited with status 9"),
        (
            {
                "transfer_output_files": "nope",
                "should_transfer_files": "YES",
                "periodic_release": True,
            },
            r"(?s)(?=.*\d+ holds).*nope",
        ),
    ],
)
def test_a_job_that_fails_in_a_loop_is_called_that(personal_pool, commands, words):
    jobs = personal_pool.submit(shell_job("exit 9", **commands))
    eventually(lambda: jobs.ads()[0]["NumJobStarts"] > 2)
    for _ in range(8):  # it is idle, running or held in turn
        with pytest.raises(TimeoutError, match=words) as caught:
            jobs.wait(0.3)
        assert "To limit its runs" in caught.value.remedy


@pytest.mark.parametrize("universe", ["vanilla", "local", "scheduler"])
def test_a_script_without_an_execute_bit_is_called_that(personal_pool, universe):
    write("script", "#!/bin/sh\n").chmod(0o644)
    job = {"executable": "script", "universe": universe, "should_transfer_files": "NO"}
    with pytest.raises(JobHeldError, match="has no execute bit"):
        personal_pool.submit(job).wait(PATIENCE)


def test_the_status_of_a_large_queue_counts_every_job_and_finds_the_stuck(new_pool):
    pool = new_pool(cpus=1).start()
    pool.submit(shell_job("sleep 600")).wait_for("running", PATIENCE)
    pool.submit(shell_job("true"), 3000)
    pool.submit(shell_job("true", hold=True), 2)
    last = ["condor_q", "2.2999", "-af", "AutoClusterId"]
    eventually(lambda: pool.run_command(last).stdout != "undefined")  # grouped by the schedd
    status = pool.status()
    assert [status.jobs[key] for key in ("total", "idle", "running", "held")] == [3003, 3000, 1, 2]
    assert [(group.status, group.count) for group in status.stuck] == [("held", 2)]
    pool.submit(shell_job("true", request_cpus=2), 50)
    largest = pool.status().stuck[0]
    assert (largest.status, largest.count) == ("unmatchable", 50)
    pool.jobs("4.0", "4.49").hold()  # so that neither end of their group speaks for it
    status = pool.status()
    assert (status.stuck[0].status, status.stuck[0].count) == ("unmatchable", 48)
    assert [status.jobs[key] for key in ("total", "idle", "held")] == [3053, 3048, 4]


def test_a_factory_that_is_full_of_ended_jobs_is_stuck_until_they_go(personal_pool):
    jobs = personal_pool.submit(shell_job("true", max_materialize=1, leave_in_queue=True), 2)
    with pytest.raises(JobStuckError, match=r"\.1 is stuck: after 1 job, .* leave_in_queue"):
        jobs.wait(PATIENCE)
    personal_pool.jobs(jobs.ids[0]).remove()
    assert [each.succeeded for each in jobs.wait(PATIENCE)] == [True, True]


def test_each_of_many_kinds_of_job_is_analysed(personal_pool):
    jobs = personal_pool.submit(shell_job("true", request_cpus="1000 + $(ProcId)"), 60)
    assert [(each.status, len(each.ids)) for each in jobs.explain()] == [("unmatchable", 1)] * 60
