import os
import re
import signal
import subprocess

import pytest

from personalpool import PersonalPool, __version__
from personalpool.cli.app import build

from support import PATIENCE, eventually, running_job, shell_job
from support.commands import POOL

NASTY = "[bold]x[/] \x1b[31m :smile:"


@pytest.mark.personal_pool(cpus=4, memory="4G", gpus=2)
def test_status_shows_use_and_why_jobs_are_stuck(cli, personal_pool):
    where = ("-d", personal_pool.local_dir)
    running_job(personal_pool, request_memory="1G", request_gpus=1)
    held = personal_pool.submit(shell_job("true", request_cpus=99), count=30)
    personal_pool.run_command(["condor_hold", "-reason", NASTY, held.cluster], check=True)
    personal_pool.submit(shell_job("true", request_cpus=99))
    eventually(lambda: personal_pool.status().slots[0].jobs == 1)
    text = cli("status", *where).stdout
    for part in ("1 of 4", "1 GiB of 4 GiB", "1 of 2", "1 idle, 1 running, 30 held", "and 25 more"):
        assert part in text
    assert "requests 99 cpus; the largest slot has 4" in text
    assert "[bold]x[/] \\x1b[31m :smile:" in text
    assert text.isascii()
    assert "\x1b" not in text
    narrow = cli.on_terminal("status", *where, columns=40).read()
    assert "\x1b[1" in narrow
    assert max(map(len, re.sub(r"\x1b\[[\d;]*m", "", narrow).splitlines())) <= 40
    assert "\x1b" not in cli.on_terminal("status", *where, env={"NO_COLOR": "1"}).read()


def test_watch_follows_the_pool(cli, personal_pool):
    terminal = cli.on_terminal("status", "--watch", "-d", personal_pool.local_dir)
    terminal.read("none")
    personal_pool.submit(shell_job("true", hold=True))
    terminal.read("1 held")
    terminal.file.write(b"\x03")
    assert terminal.child.wait(PATIENCE) == 0


def test_logs_of_a_failed_pool(cli):
    cli("up", "--set", "SCHEDD=/bin/false", code=1)
    everything = cli("logs").stdout.splitlines()
    assert {"master", "keeper"} <= {line.split()[2] for line in everything}
    problems = cli("logs", "--problems").stdout
    assert re.search(r"master +.*SCHEDD.*exited with status 1", problems)
    assert len(problems.splitlines()) < len(everything) / 4
    assert "Choose from" in cli("logs", "nonsense", code=2).stderr


def test_logs_follow_across_rotation_and_show_escapes(cli, new_pool):
    log = new_pool().initialize().log_dir / "SchedLog"
    log.write_text("12/25/26 08:00:00 first\n")
    follower = cli.start("logs", "-d", "pool", "schedd", "-f")
    assert follower.stdout.readline().split() == ["2026-12-25", "08:00:00.000", "schedd", "first"]
    log.rename(f"{log}.old")
    log.write_text(f"12/25/26 08:00:01 {NASTY}\n")
    assert follower.stdout.readline().endswith(" [bold]x[/] \\x1b[31m :smile:\n")
    follower.send_signal(signal.SIGINT)
    assert follower.wait(PATIENCE) == 0


def test_config_names_each_layer(cli, new_pool):
    new_pool(
        profile="desktop", cpus=3, config={"A": "$(NUM_CPUS)"}, raw_config="B = 2"
    ).initialize()
    found = {
        each["key"]: (each["value"], each["layer"]) for each in cli.json("config", "-d", "pool")
    }
    assert [
        found[key] for key in ("NEGOTIATOR_INTERVAL", "JOB_RENICE_INCREMENT", "NUM_CPUS", "A", "B")
    ] == [
        *(
            ("1", "defaults"),
            ("19", "profile desktop"),
            ("3", "options"),
            ("3", "config"),
            ("2", "raw_config"),
        )
    ]
    cli("config", "-d", "pool", "NO_SUCH_KEY", code=1)


@pytest.mark.parametrize(
    "command", [["config", "--all"], ["status"], ["status", "--json"], ["ls"], ["--help"]]
)
def test_a_closed_pipe_is_quiet(command):
    PersonalPool(use_config=False).initialize()
    closed, pipe = os.pipe()
    os.close(closed)
    done = subprocess.run([*POOL, *command], stdout=pipe, stderr=subprocess.PIPE)
    os.close(pipe)
    assert done.stderr == b""


def test_doctor_runs_a_job_and_finds_a_stale_pool(cli, temp_dir):
    cli("up", "-n", "broken", "--set", "SCHEDD=/bin/false", code=1)
    found = {finding["check"]: finding for finding in cli.json("doctor")}
    assert list(found) == [
        "runtime",
        "bindings",
        "user",
        "namespaces",
        "fast clock",
        "host name",
        "disk",
        "pools",
        "job",
    ]
    assert (found["job"]["level"], found["pools"]["level"]) == ("ok", "warning")
    assert "pool down -n broken" in found["pools"]["remedy"]


def test_doctor_fails_without_a_runtime(cli):
    assert "pool runtime install" in cli("doctor", "--runtime", "typo", code=1).stdout


def test_help_version_and_verbose(cli):
    assert cli("--version").stdout == f"personalpool {__version__}\n"
    overview = cli("--help").stdout
    assert all(f"{profile}:" in overview for profile in ("default", "desktop", "strict", "test"))
    assert not re.search(r"\w\.\.\.$", overview.partition("Commands:")[2], re.MULTILINE)
    for command in build().registered_commands:
        assert f"pool {command.name}" in command.callback.__doc__
    assert "Running condor_submit" in cli("run", "-v", "true").stderr


def test_completion_offers_pool_names(cli):
    for name in ("alpha", "beta"):
        PersonalPool(name=name, use_config=False).initialize()
    words = {
        "_POOL_COMPLETE": "complete_bash",
        "COMP_WORDS": "pool status -n al",
        "COMP_CWORD": "3",
    }
    assert cli(env=os.environ | words).stdout.split() == ["alpha"]
