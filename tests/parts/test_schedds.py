"""Several schedds, each with a queue of its own."""

import asyncio
import subprocess

import pytest

from personalpool import JobHeldError, OptionError, PoolInUseError, PoolTimeoutError
from personalpool.htcondor import bindings

from support import PATIENCE, eventually, running_job, shell_job, write

two_schedds = pytest.mark.personal_pool(schedds=["ap1", "ap2"], cpus=4, clock=10)


@two_schedds
def test_each_schedd_has_its_own_jobs_events_and_ids(personal_pool):
    first = personal_pool.submit(shell_job("echo one; exit 3"))
    second = personal_pool.submit(shell_job("echo two"), schedd="ap2")
    results = personal_pool.jobs().wait(PATIENCE)
    ids = [f"{first.cluster}.0", f"ap2#{second.cluster}.0"]
    assert [(result.id, result.schedd, result.stdout, result.exit_code) for result in results] == [
        (ids[0], "ap1", "one\n", 3),
        (ids[1], "ap2", "two\n", 0),
    ]
    assert {event.job for event in second.events()} == {ids[1]}
    assert [job.id for job in personal_pool.jobs(ids[1]).info()] == [ids[1]]
    assert personal_pool.jobs(second.cluster, schedd="ap2").ids == [ids[1]]
    assert personal_pool.jobs(constraint="ExitCode == 0").ids == [ids[1]]
    assert [group.ids for group in personal_pool.jobs().explain()] == [(ids[0],)]
    assert personal_pool.run_job(["echo", "hi"], schedd="ap2").schedd == "ap2"


@two_schedds
def test_tools_and_bindings_find_a_schedd_by_its_bare_name(personal_pool):
    htcondor = bindings.htcondor()
    write("held.sub", "executable = /bin/true\nhold = true\n+Tag = $(tag)\nqueue\n")
    subprocess.run(["condor_submit", "tag=1", "held.sub"], check=True)
    subprocess.run(["condor_submit", "-name", "ap2", "tag=2", "held.sub"], check=True)
    env = personal_pool.env(schedd="ap2")
    subprocess.run(["condor_submit", "tag=3", "held.sub"], check=True, env=env)

    def tags(*flags):
        return subprocess.check_output(["condor_q", *flags, "-af", "Tag"], text=True).split()

    assert (tags("-name", "ap2"), tags("-name", "ap1", "-n", "ap2")) == (["2", "3"], list("123"))
    eventually(lambda: sorted(tags("-global")) == list("123"))
    located = htcondor.Schedd(htcondor.Collector().locate(htcondor.DaemonType.Schedd, "ap2"))
    assert len(located.query()) == len(personal_pool.schedds["ap2"].query()) == 2
    names = [ad["Name"] for ad in htcondor.Collector().locateAll(htcondor.DaemonType.Schedd)]
    assert sorted(names) == list(personal_pool.schedds) == ["ap1", "ap2"]


@two_schedds
def test_waits_status_reports_logs_and_the_reset_cover_every_schedd(personal_pool):
    scope = personal_pool.scope()
    running_job(personal_pool)
    [held] = personal_pool.submit(shell_job("true", hold=True), schedd="ap2").ids
    personal_pool.submit(shell_job("sleep 600"), schedd="ap2")
    personal_pool.jobs().wait_for("running", PATIENCE, count=2)
    with pytest.raises(JobHeldError, match=f"Job {held} is held"):
        personal_pool.jobs().wait(PATIENCE)
    status = personal_pool.status()
    assert (status.jobs["total"], status.stuck[0].ids, status.healthy) == (3, (held,), True)
    assert f"Job {held} held" in scope.report()
    assert "Problems" not in scope.report()
    assert {log.file for log in personal_pool.logs("ap2")} >= {"SchedLog@ap2", "ShadowLog@ap2"}
    assert scope.reset()
    assert [schedd.query() for schedd in personal_pool.schedds.values()] == [[], []]


@two_schedds
def test_a_dag_and_a_local_job_submit_to_their_own_schedd(personal_pool):
    write("child.sub", "executable = /bin/true\nqueue\n")
    personal_pool.submit_dag(write("a.dag", "JOB A child.sub\n"), schedd="ap2").wait(PATIENCE)
    for universe in ("local", "scheduler"):
        job = shell_job("condor_submit $FILE", universe=universe, environment='"FILE=child.sub"')
        assert personal_pool.submit(job, schedd="ap2").wait(PATIENCE)[0].succeeded
    assert [result.schedd for result in personal_pool.jobs().wait(PATIENCE)] == ["ap2"] * 6


@two_schedds
def test_an_unknown_schedd_is_refused(personal_pool):
    for call in (
        lambda: personal_pool.submit(shell_job("true"), schedd="ap3"),
        lambda: personal_pool.jobs("ap3#1.0"),
        lambda: personal_pool.env(schedd="ap3"),
        lambda: personal_pool.outage("ap3").__enter__(),
    ):
        with pytest.raises(OptionError, match=r"Choose from .*ap1.*ap2"):
            call()


def test_one_schedd_works_through_anothers_outage_which_keeps_its_address(new_pool):
    pool = new_pool(schedds=["ap1", "ap2"], clock=10).start()
    clients = dict(pool.schedds)

    async def meanwhile():
        async with pool.outage("ap2"), pool.frozen("negotiator"):
            jobs = pool.submit(shell_job("true", universe="local"))
            await jobs.wait_for_async("completed", PATIENCE)
            assert pool.status().problems[-1] == "The schedd ap2 is not running."
            with pytest.raises(PoolTimeoutError, match="schedd ap2 is frozen or not running"):
                pool.jobs().wait(0.1)
            return [result.succeeded async for result in jobs]

    assert asyncio.run(meanwhile()) == [True]
    with pool.outage("ap1"):
        assert pool.run_job(["true"], schedd="ap2").succeeded
    assert [client.query() for client in clients.values()] == [[], []]


def test_each_queue_outlasts_a_drain_and_no_restart_drops_one(new_pool):
    pool = new_pool(schedds=["ap1", "ap2"], cpus=1).start()
    write(
        "gate.sh", "#!/bin/sh\nuntil grep -q -i peaceful pool/log/SchedLog@ap2; do sleep 0.1; done"
    )
    pool.submit({"executable": "gate.sh"}, count=2, schedd="ap2").wait_for("running", count=1)
    master = pool.condor_master.pid
    for schedds in ([], ["ap1", "other"], ["ap2", "ap1"]):
        with pytest.raises(PoolInUseError, match="ap2 has 2 jobs"):
            pool.restart(schedds=schedds)
    assert pool.condor_master.pid == master
    pool.stop(drain=True, timeout=PATIENCE)
    assert (pool.status().jobs["idle"], pool.status().jobs["total"]) == (1, 1)
    with pytest.raises(PoolInUseError):
        pool.delete()
    assert [result.succeeded for result in pool.start().jobs().wait(PATIENCE)] == [True, True]
    assert dict(pool.restart(schedds=[]).schedds) == {}


def test_a_schedd_of_the_users_own_is_not_taken_for_ours(new_pool, tmp_path):
    (tmp_path / "spool2").mkdir()
    config = f"""
        OTHER = $(SCHEDD)
        OTHER_ARGS = -local-name other
        OTHER.SCHEDD_NAME = other@localhost.localdomain
        OTHER.SCHEDD_LOG = $(LOG)/OtherLog
        OTHER.SPOOL = {tmp_path}/spool2
        OTHER.SCHEDD_ADDRESS_FILE = $(LOG)/.other_address
        DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR OTHER SCHEDD STARTD
    """
    pool = new_pool(raw_config=config, cpus=2).start()
    ours = running_job(pool)
    write("a.sub", "executable = /bin/false\nlog = a.log\nqueue\n")
    submit = ["condor_submit", "-name", "other@localhost.localdomain", "a.sub"]
    eventually(lambda: pool.run_command(submit).returncode == 0)
    pool.run_command(["condor_wait", "-wait", PATIENCE, "a.log"], check=True)
    assert "terminate" not in [event.kind for event in ours.events()]


def test_the_command_line_takes_a_schedd(cli):
    cli("up", "--schedd", "ap1", "--schedd", "ap2", "--clock", "10")
    write("a.sub", "executable = /bin/true\nqueue\n")
    assert cli("submit", "a.sub", "--schedd", "ap2").stdout == "ap2#1\n"
    cli("wait", "ap2#1")
    assert cli("run", "--schedd", "ap2", "--", "echo", "hi").stdout == "hi\n"
    [job] = cli.json("jobs", "ap2#1.0")
    assert (job["id"], job["schedd"], job["machine"]) == ("ap2#1.0", "ap2", "localhost")
    assert cli.json("jobs", "--all", "--schedd", "ap1") == []
    listed = cli("exec", "--schedd", "ap2", "--", "condor_history", "-af", "ClusterId").stdout
    assert listed.split() == ["2", "1"]
    assert "ap2.conf" in cli("env", "--schedd", "ap2").stdout
