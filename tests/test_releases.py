"""What an earlier release stored opens whole. Each is run from the history of this repository."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from personalpool import PersonalPool
from personalpool import PersonalPoolState as State

from support import PATIENCE, eventually, lines, shell_job, write
from support.mirror import pack_like_the_official_one

RELEASES = {"0.1.0": "16ffc56", "0.2.0": "87e1118", "0.3.0": "e7d8d94"}
HELD = "executable = /bin/echo\narguments = old\noutput = old.out\nhold = true\nqueue\n"


@pytest.fixture(scope="module", params=RELEASES)
def old(request, tmp_path_factory):
    """Runs that release's `pool`, and returns its output."""
    tree = tmp_path_factory.mktemp("release")
    export = ["git", "-C", Path(__file__).parents[1], "archive", RELEASES[request.param]]
    subprocess.run(["tar", "xC", tree], input=subprocess.check_output(export), check=True)

    def run(*args):
        env = os.environ | {"PYTHONPATH": str(tree / "src")}
        command = [sys.executable, "-m", "personalpool", *args]
        return subprocess.check_output(command, env=env, text=True, timeout=PATIENCE)

    assert run("--version") == f"personalpool {request.param}\n"
    return run


def test_a_stopped_pool_opens_with_its_options_and_queue(old, cli):
    old("up", "--cpus", "5", "--set", "COLOUR=red")
    old("submit", write("held.sub", HELD))
    old("down")
    assert cli.json("status", code=3)["jobs"]["held"] == 1
    assert cli.json("up")["slots"][0]["cpus"] == 5
    assert cli("config", "COLOUR").stdout.startswith("COLOUR = red")
    cli("exec", "condor_release", "-all")
    eventually(lambda: lines("old.out") == ["old"])


def test_a_stopped_pool_is_deleted_but_for_the_users_files(old, new_pool):
    old("up", "-d", "pool")
    old("submit", "-d", "pool", write("held.sub", HELD))
    old("down", "-d", "pool")
    notes = write("pool/notes.txt", "mine")
    assert new_pool().delete(force=True) == [notes]
    assert os.listdir("pool") == ["notes.txt"]


def test_a_running_pool_is_used_restarted_and_deleted(old, new_pool, left):
    pool = new_pool()
    old("up", "-d", "pool", "--cpus", "3")
    old("submit", "-d", "pool", write("held.sub", HELD))
    assert pool.status().healthy
    assert pool.run_job(["echo", "hi"], timeout=PATIENCE).stdout == "hi\n"
    assert [r.exit_code for r in pool.submit(shell_job("exit 3"), 2).wait(PATIENCE)] == [3, 3]
    assert [job.status for job in pool.jobs().info()] == ["held", *["completed"] * 3]
    with pool.outage("schedd"):
        pass
    pool.add_worker(cpus=1).stop()
    status = pool.restart().status()
    assert (status.slots[0].cpus, status.jobs["held"]) == (3, 1)
    pool.delete(force=True)
    assert (left(), pool.local_dir.exists()) == ({}, False)


def test_a_ticket_joins_a_head_that_remembers_it(old, new_pool):
    head = new_pool("head")
    old("up", "-d", "head", "--listen", "127.0.0.1", "--cpus", "0")
    good, bad = (old("invite", "-d", "head", name) for name in ("good", "bad"))
    old("revoke", "-d", "head", "bad")
    head.restart()
    with PersonalPool.join(good, "worker", cpus=1):
        assert head.run_job(["echo", "hi"], timeout=PATIENCE).stdout == "hi\n"
        assert {w.name: w.state for w in head.workers()} == {"good": "joined", "bad": "revoked"}
    with pytest.raises(Exception, match="refused"):
        PersonalPool.join(bad, "refused")


def test_a_cache_is_used(old, runtime, cli, monkeypatch):
    pack_like_the_official_one(runtime, "condor.tar.gz", absolute_link=False)
    name = old("runtime", "install", "--from", "condor.tar.gz").strip()
    monkeypatch.setenv("PERSONALPOOL_RUNTIME", name)
    assert name in [each["name"] for each in cli.json("runtime", "list")]
    assert cli("run", "echo", "hi").stdout == "hi\n"


@pytest.mark.parametrize("file", ["pool.json", "run/state.json"])
def test_an_option_of_a_later_release_is_passed_over(file, new_pool):
    pool = new_pool(cpus=3).start().stop()
    stored = json.loads((pool.local_dir / file).read_text())
    stored["options"]["teleport"] = True
    (pool.local_dir / file).write_text(json.dumps(stored))
    assert pool.status().state is State.STOPPED
    assert new_pool().start().status().slots[0].cpus == 3
