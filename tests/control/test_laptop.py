"""A pool neither starves nor loses work, and recovers when a fault ends."""

import os
import signal
import sys
from pathlib import Path
from unittest import mock

import pytest

from personalpool import PersonalPool
from personalpool import PersonalPoolState as State
from personalpool.keeper import shutdown, supervisor
from personalpool.keeper.record import RunRecord
from personalpool.system.processes import Process

from support import PATIENCE, daemon_pid, eventually, gated_job, laptop, lines, shell_job, write

DAY = 86400


def test_a_ready_pools_collector_has_the_masters_ad(new_pool):
    pool = new_pool().start()
    assert pool.run_command(["condor_status", "-master", "-af", "MyType"]).stdout == "DaemonMaster"


def test_jobs_that_wait_for_a_gpu_keep_no_later_job_off_a_free_core(new_pool):
    pool = new_pool(cpus=2, gpus="1xT4").start()
    pool.submit(shell_job("sleep 600", request_gpus=1), 25)
    eventually(lambda: pool.status().jobs["running"])
    assert pool.run_job(["true"], timeout=PATIENCE).returncode == 0


@pytest.mark.parametrize("large", [{"request_cpus": 3}, {"request_memory": 3000}])
def test_small_jobs_share_what_a_large_one_has_left(large, new_pool):
    pool = new_pool(cpus=3, memory=3072).start()
    pool.submit(shell_job("sleep 1; until [ -e gate ]; do sleep 0.1; done", **large))
    eventually(lambda: pool.status().jobs["running"])
    pool.submit(shell_job("echo run >> runs; sleep 600"), 3)
    write("gate", "")
    eventually(lambda: len(lines("runs")) == 3)


def test_a_stop_keeps_the_checkpoints_of_every_machine_and_schedd(new_pool):
    pool = new_pool(schedds=["ap1", "ap2"], machines={"cpu": {"count": 3}}).start()
    # The first machine is gone at once, and the second for longer than a master's back-off.
    places = {"slow": ("cpu-3", "ap2", 3), "quick": ("cpu-2", "ap1", 0.3)}
    for name, (machine, schedd, seconds) in places.items():
        job = laptop.checkpointing_job(".", name, seconds, requirements=f'Machine == "{machine}"')
        pool.submit(job, schedd=schedd)
    eventually(lambda: all(map(lines, places)))
    assert pool.stop(timeout=PATIENCE).status().stopped_by == "SIGTERM"
    pool.start().jobs().wait(PATIENCE)
    assert [lines(name) for name in places] == [["began", "resumed"]] * 2


def test_a_stop_keeps_a_checkpoint_though_the_master_and_the_schedd_are_frozen(new_pool):
    pool = new_pool().start()
    pool.submit(laptop.checkpointing_job(".", "job", 0))
    eventually(lambda: lines("job"))
    master, schedd = (Process.with_pid(daemon_pid(pool, name)) for name in ("master", "schedd"))
    master.signal(signal.SIGSTOP)
    eventually(lambda: not master.working)
    schedd.signal(signal.SIGSTOP)
    pool.stop(timeout=PATIENCE).start().jobs().wait(PATIENCE)
    assert lines("job") == ["began", "resumed"]


def test_a_stop_thaws_a_daemon_whose_freeze_is_still_pending():
    master, schedd = mock.Mock(alive=True, working=True), mock.Mock(working=True)
    everyone = [master, schedd]

    def end_the_pool(*_):
        master.alive = master.working = False
        everyone.clear()

    master.signal.side_effect = end_the_pool
    assert shutdown.escalate(master, lambda: everyone, PATIENCE) == "SIGTERM"
    schedd.signal.assert_called_once_with(signal.SIGCONT)


def test_a_heads_stop_keeps_the_checkpoints_of_its_workers(new_pool):
    head = new_pool(listen="127.0.0.1", cpus=0).start()
    with PersonalPool.join(head.invite("lab"), "worker", use_config=False):
        head.submit(laptop.checkpointing_job(".", "job", 0.3))
        eventually(lambda: lines("job"))
        head.stop(timeout=PATIENCE)
    saved = [state.read_text() for state in head.local_dir.glob("spool/**/state")]
    assert saved == ["saved\n"] or lines("job") == ["began", "resumed"]


@pytest.mark.parametrize("shape", ["plain", "machines", "worker"])
def test_a_running_job_survives_sleeps_longer_than_every_time_out(shape, new_pool):
    clock = laptop.WallClock(".")
    options = {"plain": {}, "machines": {"machines": {"cpu": {}}}, "worker": {"cpus": 0}}[shape]
    # The shadow's watch on its starter begins with the first update.
    config = clock.config | {"STARTER_INITIAL_UPDATE_INTERVAL": 0}
    pools = [pool := new_pool(config=config, **options).start()]
    if shape == "worker":
        pools.append(pool.add_worker(config=config))
    script = "echo run >> $0/runs; until [ -e $0/gate ]; do sleep 0.1; done"
    jobs = pool.submit({"executable": "/bin/sh", "arguments": ["-c", script, str(Path.cwd())]})
    eventually(lambda: lines("runs"))
    daemons = pool.status().daemons
    for seconds in (2 * DAY, 30 * DAY):
        clock.sleep(seconds, *pools)
        assert pool.run_job(["true"], timeout=PATIENCE).returncode == 0
    write("gate", "")
    assert jobs.wait(PATIENCE)[0].succeeded
    assert lines("runs") == ["run"]
    assert pool.status().daemons == daemons


def test_jobs_go_on_after_the_clock_is_set_back(new_pool, monkeypatch):
    clock, real = laptop.WallClock("."), supervisor.command

    def on_that_clock(*args):
        offset = f"int(open({str(clock.file)!r}).read())"
        patch = f"import main; sys.modules[main.__module__]._booted_at = lambda: {offset};"
        return [part.replace("import main;", patch) for part in real(*args)]

    monkeypatch.setattr(supervisor, "command", on_that_clock)
    pool = new_pool(config=clock.config).start()
    jobs = pool.submit(laptop.checkpointing_job(".", "job", 0))
    eventually(lambda: lines("job"))
    clock.sleep(-DAY, pool)
    eventually(lambda: len(lines("job")) == 2)
    assert lines("job") == ["began", "resumed"]
    assert jobs.wait(PATIENCE)[0].succeeded


FULL_DISK = """
import os, signal, sys
from personalpool import PersonalPool
from support import PATIENCE, daemon_pid, eventually, laptop, shell_job

with laptop.small_disk("disk") as disk:
    pool = PersonalPool(disk / "pool", use_config=False, detach=True).start()
    try:
        for log in pool.log_dir.glob("*Log") if sys.argv[1] != "master" else ():
            os.system(f"fallocate --keep-size --length 300K {log}")  # so that no other daemon dies
        victims = {name: daemon_pid(pool, name) for name in sys.argv[1].split("+")}
        with laptop.filled(disk) as keep_full:
            for pid in victims.values():
                os.kill(pid, signal.SIGKILL)
            keep_full(4)
        eventually(lambda: pool.status().healthy)
        assert pool.submit(shell_job("true", request_disk="5M")).wait(PATIENCE)[0].succeeded
        assert pool.status().restarts == 0
    finally:
        pool.stop(force=True)
"""


@pytest.mark.root
@pytest.mark.parametrize("victims", ["collector+schedd+startd", "master"])
def test_a_pool_recovers_once_a_full_disk_has_room_again(victims, programs):
    env = os.environ | {"PYTHONPATH": str(Path(laptop.__file__).parents[1])}
    command = [*laptop.WITH_OWN_MOUNTS, sys.executable, "-c", FULL_DISK, victims]
    child = programs.start(command, env=env)
    errors = child.communicate(timeout=3 * PATIENCE)[1]
    assert child.returncode == 0, errors


def test_up_repairs_a_degraded_pool_and_spares_its_jobs(new_pool, cli):
    pool = new_pool().start()
    jobs = gated_job(pool)
    pool.run_command(["condor_off", "-daemon", "negotiator"])
    eventually(lambda: daemon_pid(pool, "negotiator") is None)
    os.kill(daemon_pid(pool, "schedd"), signal.SIGSTOP)
    assert "The negotiator is not running" in cli("up", "-d", "pool").stderr
    assert pool.status().healthy
    write("gate", "")
    assert (jobs.wait(PATIENCE)[0].stdout, lines("runs")) == ("done\n", ["run"])


def test_up_fails_on_a_daemon_that_cannot_come_back(new_pool, cli, runtime):
    real = runtime.program("condor_negotiator")
    script = f'#!/bin/sh\n[ -e {Path.cwd()}/broken ] && exit 4\nexec {real} "$@"'
    pool = new_pool(config={"NEGOTIATOR": write("condor_negotiator", script)}).start()
    write("broken", "")
    os.kill(daemon_pid(pool, "negotiator"), signal.SIGKILL)
    assert "could not be repaired" in cli("up", "-d", "pool", code=1).stderr
    assert pool.state is State.READY


def test_up_fails_on_a_staged_fault_and_leaves_it(personal_pool, cli):
    with personal_pool.frozen("negotiator"):
        assert "negotiator is frozen" in cli("up", "-d", personal_pool.local_dir, code=1).stderr
        assert personal_pool.status().problems == ("The negotiator is frozen.",)


def test_an_outage_ends_without_waiting_for_a_pool_that_is_being_stopped(new_pool):
    pool = new_pool(stop_timeout=600, config={"MachineMaxVacateTime": 600}).start()
    script = "trap '' TERM; touch running; until [ -e gate ]; do sleep 0.1; done"
    pool.submit(shell_job(script))
    eventually(Path("running").exists)
    with pool.outage("negotiator"):
        RunRecord.load(pool.local_dir).keeper.signal(signal.SIGTERM)
        eventually(lambda: pool.state is State.STOPPING)
    assert pool.state is State.STOPPING
    write("gate", "")
