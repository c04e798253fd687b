"""Failures on demand. `make test-faults` runs each of these 20 times."""

import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from personalpool import (
    JobError,
    JobHeldError,
    OptionError,
    PersonalPool,
    PoolFailedError,
    PoolTimeoutError,
    SubmitError,
)
from personalpool.htcondor import bindings
from personalpool.htcondor.schedd import Schedd
from personalpool.system import processes

from support import PATIENCE, daemon_pid, eventually, gated_job, lines, shell_job, write

DAEMONS = ["schedd", "collector", "negotiator", "startd"]
pytestmark = pytest.mark.parametrize("round", range(int(os.environ.get("FAULT_ROUNDS", 1))))


def kinds(jobs):
    return [event.kind for event in jobs.events() if event.kind != "usage"]


def test_a_running_job_is_held_with_any_reason_and_released(personal_pool, round):
    jobs = gated_job(personal_pool)
    jobs.hold('over "memory" $(x) \\n', code=34, subcode=102)
    [ad] = personal_pool.schedd.query()
    assert (ad["JobStatus"], ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (5, 34, 102)
    assert ad["HoldReason"] == 'over "memory" $(x) \\n'
    with pytest.raises(JobHeldError, match="over"):
        jobs.wait(PATIENCE)
    jobs.release()
    assert personal_pool.schedd.query()[0]["JobStatus"] != 5
    write("gate", "")
    assert jobs.wait(PATIENCE)[0].succeeded
    assert [kind for kind in kinds(jobs) if kind != "evict"][2:4] == ["hold", "release"]
    [event] = (event for event in jobs.events() if event.kind == "hold")
    assert (event["HoldReasonCode"], event["HoldReason"]) == (34, ad["HoldReason"])


def test_a_suspended_job_keeps_its_slot_and_goes_on(personal_pool, round):
    jobs = gated_job(personal_pool)
    with pytest.raises(JobError, match="None of these jobs is suspended"):
        jobs.resume()
    jobs.suspend()
    assert jobs.info()[0].status == "suspended"
    eventually(lambda: personal_pool.status().slots[0].jobs == 1)  # the collector lags
    write("gate", "")
    jobs.resume()
    assert (jobs.wait(PATIENCE)[0].succeeded, lines("runs")) == (True, ["run"])


def test_faults_that_cannot_nest_are_refused_and_the_others_work(personal_pool, round):
    jobs = gated_job(personal_pool)
    with personal_pool.frozen("collector"), pytest.raises(PoolFailedError, match="is frozen"):
        personal_pool.outage("schedd").__enter__()
    with personal_pool.frozen("startd"):
        with pytest.raises(PoolFailedError, match="already"):
            personal_pool.outage("startd").__enter__()
        jobs.hold("meanwhile", code=13)
        assert jobs.ads()[0]["HoldReasonCode"] == 13


def test_a_staged_hold_meets_the_jobs_own_policy(personal_pool, round):
    jobs = gated_job(personal_pool, periodic_release="HoldReasonCode == 34")
    jobs.hold("over memory", code=34)
    write("gate", "")
    assert (jobs.wait(PATIENCE)[0].succeeded, len(lines("runs"))) == (True, 2)


def test_an_evicted_job_starts_again_and_its_ad_follows(personal_pool, round):
    jobs = gated_job(personal_pool)
    jobs.evict()
    assert "evict" in kinds(jobs)
    eventually(lambda: jobs.ads()[0].get("NumJobStarts") == 2)  # HTCondor's default is minutes
    write("gate", "")
    assert (jobs.wait(PATIENCE)[0].stdout, len(lines("runs"))) == ("done\n", 2)
    with pytest.raises(JobError, match="None of these jobs is running"):
        jobs.evict()


@pytest.mark.parametrize("daemon", DAEMONS)
def test_an_outage_refuses_connections_and_ends_with_the_queue_whole(daemon, personal_pool, round):
    htcondor = bindings.htcondor()
    schedd, jobs = htcondor.Schedd(), gated_job(personal_pool)
    assert len(schedd.query()) == 1
    address = (personal_pool.log_dir / f".{daemon}_address").read_text()
    port = int(address.partition("?")[0].rpartition(":")[2])

    def fails_inside():
        with personal_pool.outage(daemon):
            assert f"The {daemon} is not running." in personal_pool.status().problems
            socket.create_connection(("127.0.0.1", port))

    with pytest.raises(ConnectionRefusedError):
        fails_inside()
    assert (len(schedd.query()), personal_pool.status().healthy) == (1, True)
    write("gate", "")
    assert jobs.wait(PATIENCE)[0].succeeded
    assert personal_pool.run_job(["true"], timeout=PATIENCE).succeeded


@pytest.mark.parametrize("daemon", DAEMONS)
def test_after_an_outage_the_collector_knows_every_daemon(daemon, personal_pool, round):
    with personal_pool.outage(daemon):
        pass
    found = {ad["MyType"] for ad in bindings.htcondor().Collector().query()}
    assert {"Scheduler", "Negotiator", "Machine"} <= found


@pytest.mark.parametrize("other", ["negotiator", "collector"])
def test_an_outage_inside_another_fault_ends_with_its_daemon_up(other, personal_pool, round):
    with personal_pool.outage(other):
        with personal_pool.outage("schedd"):
            pass
        assert (personal_pool.log_dir / ".schedd_address").exists()


@pytest.mark.parametrize("daemon", DAEMONS)
def test_a_frozen_daemon_never_answers_until_the_block_ends(daemon, personal_pool, round):
    jobs = gated_job(personal_pool)
    query = ["condor_config_val", "-address", "", "LOG"]
    query[2] = lines(personal_pool.log_dir / f".{daemon}_address")[0]
    with personal_pool.frozen(daemon), pytest.raises(subprocess.TimeoutExpired):
        personal_pool.run_command(query, timeout=1)
    assert personal_pool.run_command(query, timeout=PATIENCE).stdout == str(personal_pool.log_dir)
    write("gate", "")
    assert (jobs.wait(PATIENCE)[0].succeeded, lines("runs")) == (True, ["run"])


@pytest.mark.parametrize("fault", ["outage", "frozen"])
def test_an_added_workers_startd(fault, round):
    with PersonalPool.temporary(cpus=0, job_env={"COLOUR": "red"}) as pool:
        worker = pool.add_worker(cpus=1)
        with getattr(worker, fault)("startd"):
            assert "startd" in worker.status().problems[0]
        assert pool.submit(shell_job("echo $COLOUR")).wait(PATIENCE)[0].stdout == "red\n"


def test_a_workers_fault_ends_while_its_head_is_away(round):
    with PersonalPool.temporary(cpus=0) as pool:
        worker = pool.add_worker(cpus=1)
        with pool.outage("collector"), worker.outage("startd"):
            pass
        assert pool.run_job(["true"], timeout=PATIENCE).succeeded


@pytest.mark.parametrize("fault", ["outage", "frozen"])
def test_a_fault_ends_when_its_test_is_killed(fault, new_pool, programs, round):
    pool = new_pool().start()
    child = programs.python(f"""
        with PersonalPool.attach("pool").{fault}("schedd"):
            print()
            time.sleep(600)
    """)
    child.stdout.readline()
    assert not pool.status().healthy
    child.send_signal(signal.SIGKILL)
    eventually(lambda: pool.status().healthy)


def test_faults_nest_and_a_time_out_names_the_daemon(personal_pool, round):
    with personal_pool.outage("negotiator"):
        jobs = personal_pool.submit(shell_job("true"))
        with personal_pool.frozen("schedd"), pytest.raises(TimeoutError, match="schedd is frozen"):
            jobs.wait(0.1)
        with pytest.raises(TimeoutError, match="negotiator is not running"):
            jobs.wait(1)
        assert daemon_pid(personal_pool, "negotiator") is None
    assert jobs.wait(PATIENCE)[0].succeeded
    with pytest.raises(OptionError, match="Choose from"), personal_pool.outage("master"):
        pass


def test_a_remote_user_spools_her_own_jobs_and_can_do_no_more(personal_pool, round):
    def run(user, *command, stdin=""):
        env = personal_pool.client_env(user)
        return subprocess.run(command, env=env, input=stdin, capture_output=True, text=True)

    owners = personal_pool.submit(shell_job("true", hold=True))
    description = "executable = /bin/echo\narguments = hers\noutput = out\nqueue\n"
    cluster = run("alice", "condor_submit", "-spool", "-terse", stdin=description).stdout.split(
        "."
    )[0]
    [result] = personal_pool.jobs(cluster).wait(PATIENCE)
    assert (result.ad["Owner"], result.succeeded) == ("alice", True)
    for command in (
        ["condor_rm", owners.ids[0]],
        ["condor_off"],
        ["condor_drain", "slot1@localhost"],
    ):
        run("alice", *command)
    assert run("bob", "condor_rm", cluster).returncode == 1
    assert run("alice", "condor_transfer_data", cluster).returncode == 0
    assert (Path("out").read_text(), owners.ads()[0]["JobStatus"]) == ("hers\n", 5)
    assert personal_pool.run_job(["true"], timeout=PATIENCE).succeeded


def test_a_job_that_starts_just_before_its_hold_is_held(personal_pool, monkeypatch, round):
    jobs, act = personal_pool.submit(shell_job("sleep 600", request_cpus=1000)), Schedd.act

    def after_its_start(*args, **options):
        personal_pool.run_command(["condor_qedit", *jobs.ids, "RequestCpus", 1], check=True)
        eventually(lambda: jobs.ads()[0].get("NumShadowStarts"))
        act(*args, **options)

    monkeypatch.setattr(Schedd, "act", after_its_start)
    jobs.hold(code=13)
    assert jobs.ads()[0]["HoldReasonCode"] == 13


def test_a_submission_in_an_outage_blames_the_schedd(personal_pool, round):
    files = write("a.sub", "executable = /bin/true\nqueue\n"), write("a.dag", "JOB A a.sub\n")
    with personal_pool.outage("schedd"):
        for submit, file in zip(
            (personal_pool.submit, personal_pool.submit_dag), files, strict=True
        ):
            with pytest.raises(PoolFailedError, match="the schedd is not running") as raised:
                submit(file)
            assert isinstance(raised.value, SubmitError)
            assert "refused the submission" not in str(raised.value)


def test_so_does_one_in_which_the_schedd_dies(personal_pool, round):
    schedd = daemon_pid(personal_pool, "schedd")

    def pages():
        return int(Path(f"/proc/{schedd}/statm").read_text().split()[1])

    before = pages()
    with ThreadPoolExecutor() as threads:
        submission = threads.submit(personal_pool.submit, shell_job("true", hold=True), 20000)
        eventually(lambda: pages() > before + 500)  # with jobs that are not yet committed
        os.kill(schedd, signal.SIGKILL)
    with pytest.raises(PoolFailedError, match="the schedd is not running") as raised:
        submission.result()
    assert "Failed to connect" not in str(raised.value)


def test_a_syntax_error_is_one_while_the_schedd_is_frozen_too(personal_pool, round):
    write("a.sub", "executable = /bin/true\nno sense\nqueue\n")
    with personal_pool.frozen("schedd"), pytest.raises(SubmitError, match="refused the submission"):
        personal_pool.submit("a.sub")


@pytest.mark.parametrize("daemon", ["schedd", "collector"])
def test_a_submission_that_a_freeze_stalls_names_it(daemon, new_pool, round):
    pool = new_pool().start()

    def submit_until_it_stalls():
        for _ in range(100):  # the schedd turns to the collector once it has a job
            pool.submit(shell_job("true"))

    with pool.frozen(daemon), pytest.raises(PoolFailedError, match=f"{daemon} is frozen") as raised:
        submit_until_it_stalls()
    assert not isinstance(raised.value, SubmitError)
    assert pool.run_job(["true"], timeout=PATIENCE).succeeded


def test_a_frozen_procd_is_named_by_all_that_it_stalls(new_pool, round):
    pool = new_pool().start()
    jobs = gated_job(pool)
    children = processes.children(pool.condor_master.pid)
    [procd] = [child for child in children if child.argv[0] == "condor_procd"]

    def freeze_it():
        procd.signal(signal.SIGSTOP)
        eventually(lambda: not procd.working)

    with pytest.raises(PoolFailedError, match="procd is frozen"), pool.frozen("negotiator"):
        freeze_it()
    with pytest.raises(PoolFailedError, match="procd is frozen"), pool.outage("startd"):
        pass
    with pytest.raises(PoolTimeoutError, match="procd is frozen"):
        jobs.wait(0.1)
    assert "procd is frozen" in " ".join(pool.status().problems)
    procd.signal(signal.SIGCONT)
    write("gate", "")
    assert jobs.wait(PATIENCE)[0].succeeded


def test_an_outage_names_a_frozen_master(new_pool, round):
    pool = new_pool().start()
    os.kill(pool.condor_master.pid, signal.SIGSTOP)
    eventually(lambda: not pool.status().healthy)
    with pytest.raises(PoolFailedError, match="master is frozen"), pool.outage("schedd"):
        pass
