"""Long-lived pools look after themselves."""

import os
import signal

import pytest

from personalpool import PersonalPoolState as State
from personalpool import PoolFailedError
from personalpool.keeper import supervisor
from personalpool.keeper.record import RunRecord
from personalpool.system import processes

from support import PATIENCE, daemon_pid, eventually, gated_job, lines, write
from support.commands import POOL


def crash(pool):
    master = pool.condor_master
    master.kill()
    master.wait(PATIENCE)
    eventually(lambda: pool.state in (State.READY, State.FAILED))


def test_a_dead_daemon_shows_by_name_until_it_is_back(new_pool, cli):
    pool = new_pool().start()
    schedd = daemon_pid(pool, "schedd")
    pool.condor_master.send_signal(signal.SIGSTOP)  # so that it is not back too soon
    os.kill(schedd, signal.SIGKILL)
    assert "The schedd is not running." in cli.json("status", "-d", "pool", code=4)["problems"]
    assert "degraded" in cli("status", "-d", "pool", code=4).stdout
    pool.condor_master.send_signal(signal.SIGCONT)
    eventually(lambda: pool.status().healthy)
    assert pool.run_job(["true"], timeout=PATIENCE).returncode == 0


@pytest.mark.parametrize(("victims", "runs"), [("startd", 2), ("schedd", 1), ("schedd+startd", 2)])
def test_a_running_job_ends_after_a_daemon_dies(victims, runs, new_pool):
    pool = new_pool().start()
    jobs, pids = gated_job(pool), {name: daemon_pid(pool, name) for name in victims.split("+")}
    for pid in pids.values():
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: all(daemon_pid(pool, name) not in (pid, None) for name, pid in pids.items()))
    eventually(lambda: len(lines("runs")) == runs)
    write("gate", "")
    assert (jobs.wait(PATIENCE)[0].stdout, len(lines("runs"))) == ("done\n", runs)


def test_a_job_runs_again_if_its_daemons_are_back_before_the_keeper_looks(new_pool):
    pool = new_pool().start()
    gated_job(pool)
    keeper = RunRecord.load(pool.local_dir).keeper.pid
    with pool.outage("schedd"):
        os.kill(keeper, signal.SIGSTOP)
        os.kill(startd := daemon_pid(pool, "startd"), signal.SIGKILL)
        eventually(lambda: daemon_pid(pool, "startd") not in (startd, None))
    os.kill(keeper, signal.SIGCONT)
    eventually(lambda: len(lines("runs")) == 2)


def test_a_job_runs_again_if_its_starter_can_take_no_new_shadow(new_pool):
    """The moment cannot be hit at will, so the starter's complaint is put into its log."""
    pool = new_pool().start()
    jobs, startd = gated_job(pool), daemon_pid(pool, "startd")
    with (pool.local_dir / "log" / "StarterLog.slot1_1").open("a") as log:
        log.write("failed to get security session info from shadow\n")
    with pool.outage("schedd"):
        eventually(lambda: not processes.children(startd))
    eventually(lambda: len(lines("runs")) == 2)
    write("gate", "")
    assert jobs.wait(PATIENCE)[0].stdout == "done\n"


def test_a_frozen_schedd_does_not_hang_a_submission(new_pool):
    pool = new_pool(stop_timeout=2).start()
    os.kill(daemon_pid(pool, "schedd"), signal.SIGSTOP)
    with pytest.raises(PoolFailedError, match="no answer"):
        pool.submit({"executable": "/bin/true"})
    assert pool.status().problems == ("The schedd is frozen.",)


def test_a_detached_master_is_restarted_five_times(new_pool, left):
    pool = new_pool(detach=True).start()
    gated_job(pool)
    for count in range(1, 6):
        crash(pool)
        assert (pool.state, pool.status().restarts) == (State.READY, count)
        if count == 1:
            eventually(lambda: len(lines("runs")) == 2)
    crash(pool)
    assert pool.state is State.FAILED
    assert "died of signal 9, after 5 restarts" in pool.status().reason
    eventually(lambda: not left())


def test_a_quiet_spell_resets_the_count(new_pool, monkeypatch):
    real = supervisor.command

    def with_short_spell(*args):
        patch = "import main; sys.modules[main.__module__].QUIET_SECONDS = 2;"
        return [part.replace("import main;", patch) for part in real(*args)]

    monkeypatch.setattr(supervisor, "command", with_short_spell)
    pool = new_pool(detach=True).start()
    crash(pool)
    assert "STARTING The master died" in (pool.log_dir / "KeeperLog").read_text()
    eventually(lambda: pool.status().restarts == 0)


def test_ttl_stops_the_pool(cli, left):
    cli("up", "--ttl", "5s", code=None)  # on a busy machine it may be over before the start is
    eventually(lambda: not left())
    assert "time to live" in cli.json("status", code=3)["reason"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_foreground_pool_stops_cleanly_on_a_signal(number, cli, left):
    up = cli.start("up", "--foreground")
    eventually(lambda: "is ready" in up.stderr.readline())
    up.send_signal(number)
    assert up.wait(PATIENCE) == 0
    assert not left()


def test_a_foreground_pool_exits_1_when_it_fails(cli):
    up = cli.start("up", "--foreground")
    eventually(lambda: "is ready" in up.stderr.readline())
    os.kill(cli.json("status")["pid"], signal.SIGKILL)
    assert "died of signal 9" in up.communicate(timeout=PATIENCE)[1]
    assert up.returncode == 1


@pytest.mark.root
def test_a_foreground_pool_works_as_pid_1(programs, left):
    job = write("job.sub", "executable = /bin/echo\narguments = hi\noutput = out\nqueue\n")
    up = programs.start(["unshare", "-pf", "--mount-proc", *POOL, "up", "--foreground"])
    eventually(lambda: "is ready" in up.stderr.readline())
    [init] = [pid for pid, command in left().items() if command.startswith(POOL[0] + " -m")]
    inside = ["nsenter", "-t", str(init), "-p", "-m", f"--wd={job.parent}", *POOL]
    assert programs.start([*inside, "submit", "--wait", job]).wait(PATIENCE) == 0
    os.kill(init, signal.SIGTERM)
    assert (up.wait(PATIENCE), lines("out")) == (0, ["hi"])
