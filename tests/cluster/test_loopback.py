"""Heads and workers on one machine."""

import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from personalpool import JoinError, PersonalPool, PoolError
from personalpool import PersonalPoolState as State
from personalpool.store import tokens
from personalpool.store.ticket import Ticket

from support import (
    PATIENCE,
    daemon_pid,
    eventually,
    gated_job,
    leaks,
    lines,
    running_job,
    shell_job,
    write,
)


@pytest.fixture
def head(new_pool):
    return lambda: new_pool("head", listen="127.0.0.1", cpus=0).start()


def test_add_worker_adds_a_machine_that_stops_with_the_pool(left, temp_dir):
    with PersonalPool.temporary(cpus=1) as pool:
        pool.add_worker(cpus=8, config={"STARTD_ATTRS": "$(STARTD_ATTRS) Big", "Big": True})
        assert [slot.cpus for slot in pool.wait_for_slots(2, PATIENCE)] == [1, 8]
        write("in", "1")
        result = pool.run_job(
            ["sh", "-c", "cp in out; echo $PERSONALPOOL_WORKER"], cpus=8, inputs="in"
        )
        assert (result.stdout, lines("out")) == ("1\n", ["1"])
        assert pool.submit(shell_job("true", requirements="Big")).wait(PATIENCE)[0].exit_code == 0
    assert (left(), list(temp_dir.iterdir())) == ({}, [])


@pytest.mark.slow
def test_a_job_on_a_killed_worker_runs_again_elsewhere(tmp_path):
    with PersonalPool.temporary(cpus=0) as pool:
        first = pool.add_worker()
        script = f"cd {tmp_path}; echo run >> runs; until [ -e gate ]; do sleep 0.1; done"
        jobs = pool.submit(shell_job(script))
        eventually(lambda: lines("runs"))
        first.kill()
        pool.add_worker()
        Path("gate").touch()
        assert jobs.wait(2 * PATIENCE)[0].exit_code == 0
        assert (lines("runs"), len(list(pool.schedd.history("true", ["ProcId"])))) == (
            ["run"] * 2,
            1,
        )


def test_a_workers_job_outlives_the_pools_own_startd_and_schedd(new_pool, tmp_path):
    pool = new_pool(cpus=1).start()
    pool.add_worker(cpus=2)
    script = f"cd {tmp_path}; echo run >> runs; until [ -e gate ]; do sleep 0.1; done"
    jobs = running_job(pool, script, request_cpus=2)
    with pool.outage("schedd"), pool.outage("startd"):
        time.sleep(1.5)  # so that the keeper finds both gone
    eventually(lambda: "Trying to reconnect" in Path("pool/log/ShadowLog").read_text())
    time.sleep(1.5)  # and the shadow that reconnects
    write("gate", "")
    assert (jobs.wait(PATIENCE)[0].exit_code, lines("runs")) == (0, ["run"])


def test_a_pool_that_once_had_a_worker_reruns_a_job_whose_startd_died(new_pool):
    pool = new_pool().start()
    pool.add_worker()
    pool.restart()
    gated_job(pool)
    os.kill(daemon_pid(pool, "startd"), signal.SIGKILL)
    eventually(lambda: len(lines("runs")) == 2)


def test_invite_on_a_loopback_pool_says_what_to_do(personal_pool):
    with pytest.raises(PoolError, match="--listen ADDRESS"):
        personal_pool.invite()


def test_a_ticket_is_refused_as_an_argument(cli):
    said = cli("join", "pp1.e30.0123abcd", code=2).stderr
    assert "pool join -" in said
    assert "pp1." not in said


def test_a_worker_is_a_pool_like_any_other(head, cli, home):
    pool = head()
    ticket = cli("invite", "-d", "head", "lab1").stdout
    assert (
        "can run any code" in cli("join", "-", "--cpus", "3", "--memory", "1G", stdin=ticket).stderr
    )
    [worker] = cli.json("workers", "-d", "head")
    assert (worker["name"], worker["host"]) == ("lab1", os.uname().nodename)
    assert (worker["cpus"], worker["memory_mb"], worker["running_jobs"]) == (3, 1024, 0)
    assert worker["expires"] == pytest.approx(time.time() + 30 * 86400, abs=600)
    assert "lab1" in cli("workers", "-d", "head").stdout
    assert "already joined" in cli("join", "-", stdin=ticket).stderr
    cli("down")
    assert cli.json("up")["role"] == cli.json("ls")[0]["role"] == "worker"
    assert pool.run_job(["echo", "hi"], cpus=3, timeout=PATIENCE).stdout == "hi\n"

    signature = Ticket.decode(ticket).token.rpartition(".")[2].encode()
    command_lines = subprocess.check_output(["ps", "-eww", "-o", "args"])
    assert [
        secret for secret in (signature, ticket.strip().encode()) if secret in command_lines
    ] == []
    files = [path for path in Path().rglob("*") if path.is_file() and not path.is_symlink()]
    [secret] = [path for path in files if signature in path.read_bytes()]
    assert signature.decode() not in cli("status", "--json").stdout + cli("config", "--all").stdout
    assert {path.stat().st_mode & 0o777 for path in (secret, pool.passwords_dir / "POOL")} == {
        0o600
    }


def test_a_token_can_only_offer_slots(head):
    pool = head()
    write("tokens/token", Ticket.decode(pool.invite()).token).chmod(0o600)
    env = pool.env() | {
        "_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS",
        "_CONDOR_SEC_TOKEN_DIRECTORY": os.path.abspath("tokens"),
        "_CONDOR_SEC_TOKEN_POOL_SIGNING_KEY_FILE": "/no/key",
        "_CONDOR_SEC_PASSWORD_DIRECTORY": "/no/keys",
    }

    def allowed(daemon, level):
        command = ["condor_ping", "-type", daemon, "-quiet", level]
        return subprocess.run(command, env=env, capture_output=True).returncode == 0

    assert allowed("collector", "ADVERTISE_STARTD")
    for daemon in ("schedd", "master", "collector"):
        assert not allowed(daemon, "WRITE")
        assert not allowed(daemon, "ADMINISTRATOR")
    assert not allowed("schedd", "READ")


def test_a_failed_join_says_which_it_was_and_leaves_nothing(head, new_pool, left, temp_dir):
    pool, other = head(), new_pool("other", listen="127.0.0.1", cpus=0).start()
    good, brief = pool.invite(), pool.invite(expires=1)
    foreign = Ticket(Ticket.decode(good).head, Ticket.decode(other.invite()).token).encode()
    eventually(lambda: time.time() > tokens.claims(Ticket.decode(brief).token).expires)
    other.stop()

    def fails(ticket, why):
        with pytest.raises(JoinError, match=why):
            PersonalPool.join(ticket, "worker")
        assert not Path("worker").exists()

    fails(good[:-20], "mangled")
    fails(brief, "expired")
    fails(foreign, "refused")
    leaks.signal_all(left(), signal.SIGSTOP)
    fails(good, "unreachable")
    pool.stop()
    fails(good, "unreachable")
    assert not left()


def test_a_revoked_worker_gets_no_further_job(head, cli, tmp_path):
    pool = head()
    ticket = pool.invite("bad")
    script = (
        f"cd {tmp_path}; echo $_CONDOR_SCRATCH_DIR >> runs; until [ -e gate ]; do sleep .1; done"
    )
    with PersonalPool.join(ticket, "bad", cpus=1):
        jobs = pool.submit(shell_job(script), count=3)
        eventually(lambda: lines("runs"))
        cli("revoke", "-d", "head", "bad")
        Path("gate").touch()
        with PersonalPool.join(pool.invite("good"), "good", cpus=1):
            assert [result.exit_code for result in jobs.wait(PATIENCE)] == [0] * 3
            assert [(w.name, w.state) for w in pool.workers()] == [
                ("bad", "revoked"),
                ("good", "joined"),
            ]
    assert [Path(line).relative_to(tmp_path).parts[0] for line in lines("runs")] == [
        "bad",
        "good",
        "good",
        "good",
    ]
    pool.restart()
    with pytest.raises(JoinError, match="refused"):
        PersonalPool.join(ticket, "bad")


def test_an_htcondor_that_cannot_limit_a_ticket_is_not_opened(runtime, new_pool, tmp_path):
    old = tmp_path / "old"
    for folder in ("bin", "sbin"):
        shutil.copytree(runtime.root / folder, old / folder, copy_function=os.symlink)
    for folder in {path.name for path in runtime.root.glob("lib*")}:
        (old / folder).symlink_to(runtime.root / folder)
    (old / "bin/condor_config_val").unlink()
    real = runtime.program("condor_config_val")
    unknown = '[ "$1" = SEC_ENABLE_TOKEN_FETCH ] && exit 1'
    write(old / "bin/condor_config_val", f'#!/bin/sh\n{unknown}\nexec {real} "$@"\n')
    assert new_pool(runtime=old).initialize().state is State.INITIALIZED
    with pytest.raises(PoolError, match=r"(?s)CVE-2025-30093.*pool runtime install"):
        new_pool(runtime=old, listen="127.0.0.1").start()


def test_a_heads_daemons_offer_workers_no_proof_by_file(head):
    pool = head()
    for daemon in ("schedd", "shadow", "negotiator"):
        query = ["condor_config_val", "-subsystem", daemon, "SEC_CLIENT_AUTHENTICATION_METHODS"]
        assert pool.run_command(query).stdout == "IDTOKENS"


def test_an_unused_worker_leaves(head):
    worker = PersonalPool.join(head().invite(), "worker", idle_timeout=10)
    eventually(lambda: worker.state is State.STOPPED)
    assert "idle" in worker.status().reason
