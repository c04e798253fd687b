"""Nothing is left behind."""

import json
import os
import signal
import sys
import time

import pytest

from personalpool import PersonalPoolState as State
from personalpool import PoolFailedError, PoolTimeoutError
from personalpool.keeper import supervisor

from support import PATIENCE, eventually, leaks, running_job, write

OWNER = """
    pool = PersonalPool.temporary().start()
    pool.submit({"executable": "/bin/sh", "arguments": ["-c", "trap '' TERM; touch up; sleep 600"]})
    while not os.path.exists("up"):
        time.sleep(0.02)
    print("ready")
"""


def record(pool):
    return json.loads((pool.run_dir / "state.json").read_text())


@pytest.mark.parametrize(
    "death",
    [
        "os.kill(os.getpid(), signal.SIGKILL)",
        "os.kill(os.getpid(), signal.SIGTERM)",
        "os._exit(0)",
        "sys.exit(0)",
    ],
)
def test_a_pool_ends_with_its_owner(death, programs, left, temp_dir):
    owner = programs.python(f"{OWNER}    {death}")
    assert owner.communicate(timeout=PATIENCE) == ("ready\n", "")
    eventually(lambda: not left())
    assert not list(temp_dir.iterdir())


def test_a_pool_ends_when_its_owners_terminal_closes(programs, left):
    code = f"import os, time\nfrom personalpool import *\nif True:{OWNER}    time.sleep(600)"
    terminal = programs.on_terminal([sys.executable, "-c", code])
    terminal.read("ready")
    terminal.file.close()
    assert terminal.child.wait(PATIENCE) == -signal.SIGHUP
    eventually(lambda: not left())


def test_a_pool_ends_with_its_owner_though_a_fork_lives_on(programs, left):
    owner = programs.python(f"{OWNER}    print(os.fork() or sys.stdin.read()); os._exit(0)")
    owner.stdout.readline()
    fork = int(owner.stdout.readline())
    eventually(lambda: list(left()) == [fork])


def test_a_pool_carries_on_when_a_fork_or_an_attacher_exits(programs):
    owner = programs.python("""
        import subprocess
        with PersonalPool("pool") as pool:
            if os.fork() == 0:
                sys.exit()
            os.wait()
            attach = "from personalpool import *; PersonalPool.attach('pool')"
            subprocess.run([sys.executable, "-c", attach], check=True)
            print(pool.run_job(["echo", "alive"]).stdout, end="")
    """)
    assert owner.communicate(timeout=PATIENCE) == ("alive\n", "")


@pytest.mark.parametrize("step", range(12))
def test_ctrl_c_at_any_moment_of_a_run_leaves_nothing(step, programs, left, temp_dir):
    owner = programs.python("""
        pool = PersonalPool.temporary()
        print("go")
        while True:
            pool.start().stop()
    """)
    owner.stdout.readline()
    time.sleep(0.012 * step**2)
    owner.send_signal(signal.SIGINT)
    assert owner.communicate(timeout=PATIENCE)[1].rstrip().endswith("KeyboardInterrupt")
    eventually(lambda: not left())
    assert not list(temp_dir.iterdir())


def test_ctrl_c_hurries_a_slow_stop(programs, left):
    owner = programs.python(
        OWNER.replace("()", "(stop_timeout=600, config={'MachineMaxVacateTime': 600})", 1)
        + "    print(pool.run_dir); pool.stop()"
    )
    owner.stdout.readline()
    with open(owner.stdout.readline().strip() + "/../log/KeeperLog") as log:
        eventually(lambda: "STOPPING" in log.read())
    owner.send_signal(signal.SIGINT)
    owner.wait(PATIENCE)  # its own time-out is 600 s
    assert not left()


def test_stop_escalates_past_a_frozen_master(new_pool, left):
    pool = new_pool().start()
    running_job(pool)
    pool.condor_master.send_signal(signal.SIGSTOP)
    assert pool.stop().state is State.STOPPED
    assert (left(), record(pool)["stopped_by"]) == ({}, "SIGQUIT")


def test_stop_escalates_past_a_job_that_ignores_sigterm(new_pool, left):
    pool = new_pool(stop_timeout=4, config={"MachineMaxVacateTime": 600}).start()
    running_job(pool, "trap '' TERM; sleep 600")
    pool.stop()
    assert not left()
    assert record(pool)["stopped_by"] in ("SIGQUIT", "SIGKILL")


def test_stop_kills_a_master_that_obeys_nothing_else(new_pool, left):
    master = write("master", "#!/bin/sh\ntrap '' TERM QUIT\nwhile :; do sleep 1; done\n")
    pool = new_pool(config={"MASTER": master}, start_timeout=2)
    with pytest.raises(TimeoutError):
        pool.start()
    assert (left(), record(pool)["stopped_by"]) == ({}, "SIGKILL")


def test_a_keeper_that_froze_before_it_named_itself_is_not_left(new_pool, left, monkeypatch):
    usual = supervisor.command

    def freezing(*args):
        command = usual(*args)
        command[4] = f"import os; os.kill(os.getpid(), {signal.SIGSTOP:d}); {command[4]}"
        return command

    monkeypatch.setattr(supervisor, "command", freezing)
    with pytest.raises(PoolTimeoutError):
        new_pool(start_timeout=3).start()
    eventually(lambda: not left())


def test_stop_overrules_a_frozen_keeper(new_pool, left):
    pool = new_pool().start()
    leaks.signal_all(left(), signal.SIGSTOP)
    assert pool.stop().state is State.STOPPED
    assert not left()


ESCAPE = "(setsid env -i /bin/sleep 601 &); sleep 600"


def test_a_job_cannot_escape(new_pool, left):
    pool = new_pool().start()
    running_job(pool, ESCAPE)
    eventually(lambda: "/bin/sleep 601" in left().values())
    pool.stop()
    assert not left()


def test_an_owned_pool_fails_when_its_master_is_killed(new_pool, left):
    pool = new_pool().start()
    jobs = running_job(pool)
    pool.condor_master.kill()
    with pytest.raises(PoolFailedError, match="master died of signal 9"):
        jobs.wait(PATIENCE)
    assert (pool.state, pool.condor_master.poll()) == (State.FAILED, -9)
    eventually(lambda: not left())
    assert pool.stop().state is State.STOPPED


@pytest.mark.parametrize("victims", [["keeper"], ["keeper", "master"]], ids="+".join)
@pytest.mark.parametrize("then", ["down", "up"])
def test_what_a_killed_keeper_leaves_is_swept(victims, then, new_pool, cli, left):
    pool = new_pool(detach=True).start()
    running_job(pool, ESCAPE)
    eventually(lambda: "/bin/sleep 601" in left().values())
    before = left()
    pids = [record(pool)[victim][0] for victim in victims]
    leaks.signal_all(pids, signal.SIGSTOP)
    leaks.signal_all(pids, signal.SIGKILL)
    eventually(lambda: pool.state is State.FAILED)
    assert "keeper was killed" in cli.json("status", "-d", pool.local_dir, code=4)["reason"]
    cli(then, "-d", pool.local_dir)
    assert not before.keys() & left().keys()


def test_a_pid_in_a_stale_state_file_is_never_signalled(new_pool, programs):
    pool = new_pool().start().stop()
    bystander = programs.start(["cat"])
    stale = record(pool) | {"state": "READY"}
    stale["keeper"][0] = stale["master"][0] = bystander.pid
    for action in (lambda: pool.stop(force=True), pool.kill, pool.start):
        (pool.run_dir / "state.json").write_text(json.dumps(stale))
        assert pool.state is State.FAILED
        action()
    assert bystander.communicate("alive", timeout=PATIENCE)[0] == "alive"


def test_a_pool_whose_directory_was_deleted_still_stops(new_pool, left):
    pool = new_pool().start()
    os.rename(pool.local_dir, "elsewhere")
    pool.stop()
    eventually(lambda: not left())
