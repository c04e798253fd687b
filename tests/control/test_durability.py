"""Nothing is lost."""

import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from personalpool import AlreadyRunningError, DirectoryError, PersonalPool

from support import PATIENCE, eventually, gated_job, lines, shell_job, write


@pytest.mark.parametrize("interruption", ["stop", "restart", "kill"])
def test_queue_history_and_output_survive(interruption, new_pool):
    pool = new_pool().start()
    pool.submit(shell_job("echo early", output="early.out")).wait(PATIENCE)
    pool.submit(shell_job("true", hold=True))
    running = gated_job(pool)
    getattr(pool, interruption)().start()
    eventually(lambda: len(lines("runs")) == 2)  # far less than its lease of 40 minutes
    Path("gate").touch()
    assert running.wait(PATIENCE)[0].stdout == "done\n"
    assert [ad["ClusterId"] for ad in pool.schedd.query()] == [2]
    assert {ad["ClusterId"] for ad in pool.schedd.history("true", ["ClusterId"])} == {1, 3}
    assert lines("early.out") == ["early"]


def test_drain_lets_running_jobs_finish_and_starts_no_more(new_pool, cli):
    pool = new_pool(cpus=1).start()
    first = gated_job(pool)
    second = pool.submit(shell_job("touch second"))
    down = cli.start("down", "--drain", "-d", pool.local_dir)
    eventually(lambda: "peaceful" in (pool.log_dir / "SchedLog").read_text().lower())
    Path("gate").touch()
    assert down.wait(PATIENCE) == 0
    assert (first.wait(0)[0].stdout, lines("runs")) == ("done\n", ["run"])
    assert not Path("second").exists()
    pool.start()
    assert second.wait(PATIENCE)[0].returncode == 0


def test_a_drain_with_a_time_limit_requeues_the_rest(new_pool, cli):
    pool = new_pool().start()
    gated_job(pool)
    assert "time is up" in cli("down", "--drain", "--timeout", "1", "-d", pool.local_dir).stderr
    assert pool.status().jobs["idle"] == 1


def test_exactly_one_of_racing_starts_wins(new_pool):
    pools = [new_pool(cpus=number) for number in range(1, 7)]
    barrier = threading.Barrier(len(pools))

    def wins(pool):
        barrier.wait()
        try:
            return bool(pool.start())
        except AlreadyRunningError:
            return False

    with ThreadPoolExecutor(len(pools)) as threads:
        won = list(threads.map(wins, pools))
    assert won.count(True) == 1
    for loser in (pool for pool, it_won in zip(pools, won, strict=True) if not it_won):
        loser.initialize().stop()
    assert pools[0].get_config_val("NUM_CPUS") == str(won.index(True) + 1)
    assert pools[0].status().slots[0].cpus == won.index(True) + 1


def test_racing_pool_ups_all_succeed_with_one_pool(cli, left):
    racers = [cli.start("up") for _ in range(4)]
    said = [racer.communicate(timeout=PATIENCE)[1] for racer in racers]
    assert [racer.returncode for racer in racers] == [0] * 4, said
    assert sum("already up" in text for text in said) == 3


@pytest.mark.parametrize("file", ["pool.json", "run/state.json"])
def test_a_newer_format_is_refused_untouched(file, cli, tmp_path):
    root = PersonalPool("pool", use_config=False).initialize().local_dir
    (root / file).write_text(json.dumps({"format": 2}))

    def contents():
        return {path: path.lstat().st_mtime_ns for path in root.rglob("*")}

    before = contents()
    for command in (["up"], ["status"], ["down"], ["rm", "--force"]):
        assert "newer personalpool" in cli(*command, "-d", root, code=1).stderr
    with pytest.raises(DirectoryError):
        PersonalPool(root)
    assert contents() == before


def test_a_pool_of_format_1_opens_with_its_options(new_pool):
    stored = {"format": 1, "id": "0123456789abcdef", "made": ["."], "options": {"cpus": 9}}
    write("pool/pool.json", json.dumps(stored))
    assert new_pool().start().status().slots[0].cpus == 9


def test_a_pool_of_htcondor2_personal_is_attached_stopped_and_reopened(
    runtime, programs, new_pool, cli, left
):
    config = runtime.paths | {
        "NETWORK_INTERFACE": "127.0.0.1",
        "BIND_ALL_INTERFACES": "false",
        "NETWORK_HOSTNAME": "localhost",
        "SEC_FS_ENFORCE_CHANNEL_BINDING": "false",
    }
    theirs = f"""
        import pathlib, htcondor2, htcondor2.personal
        directory = pathlib.Path("pool").absolute()
        pool = htcondor2.personal.PersonalPool(directory, {config}, detach=True)
        job = dict(executable="/bin/echo", arguments="old", output="old.out", hold="true")
        pool.start().schedd.submit(htcondor2.Submit(job))
    """
    ours = """
        from personalpool import PersonalPool
        with PersonalPool.attach("pool") as pool:
            assert pool.status().jobs["held"] == len(pool.schedd.query()) == 1
    """
    # htcondor2.personal hangs as root.
    as_user = ["unshare", "--map-user=1", "--map-group=1"] if os.geteuid() == 0 else []
    env = {**os.environ, "PATH": f"{runtime.root}/bin:{runtime.root}/sbin:{os.environ['PATH']}"}
    both = ["sh", "-c", '"$0" -c "if 1:$1"; "$0" -c "if 1:$2"', sys.executable, theirs, ours]
    with open("said", "w") as said:
        child = programs.start([*as_user, *both], env=env, stdout=said, stderr=said)
    assert child.wait(PATIENCE) == 0, lines("said")
    assert not left()
    pool = new_pool().start()
    assert pool.run_command(["condor_release", "-all"]).returncode == 0
    eventually(lambda: lines("old.out") == ["old"])
    assert "not a pool that personalpool made" in cli("rm", "-f", "-d", "pool", code=1).stderr
