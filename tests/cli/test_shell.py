import os
import shlex
import shutil
import signal
import subprocess

import pytest

from support import PATIENCE, taken_port, write
from support.commands import POOL


@pytest.mark.parametrize("temp", [True, False])
def test_exec_runs_here_and_passes_on_the_status(temp, cli, personal_pool, left):
    where = ["--temp"] if temp else ["-d", personal_pool.local_dir]
    script = "cat; condor_status -af Cpus > /dev/null && kill -TERM $$"
    done = cli("exec", *where, "--", "sh", "-c", script, stdin="in", code=None)
    assert (done.stdout, done.returncode % 128) == ("in", 15 if temp else -15 % 128)
    cli("exec", *where, "--", "no-such-command", code=127)
    assert not left()


def test_exec_temp_takes_a_port(cli):
    with taken_port() as holder:
        port = holder.getsockname()[1]
    query = ("condor_status", "-pool", f"127.0.0.1:{port}", "-af", "Cpus")
    assert cli("exec", "--temp", "--port", port, "--cpus", 3, "--", *query).stdout == "3\n"


def test_exec_without_a_pool_exits_125(cli):
    assert "not running" in cli("exec", "true", code=125).stderr


def test_exec_temp_passes_a_signal_on_and_then_cleans_up(cli, left, temp_dir):
    child = cli.start(
        "exec", "--temp", "sh", "-c", "trap 'exit 9' TERM; echo; while :; do sleep .1; done"
    )
    child.stdout.readline()
    child.send_signal(signal.SIGTERM)
    assert (child.wait(PATIENCE), left(), list(temp_dir.iterdir())) == (9, {}, [])


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "fish"])
def test_env_is_quoted_safely_and_can_be_undone(shell, new_pool, monkeypatch):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    pool = new_pool('it\'s a "$HOME" `touch hacked` \\ (x); é').start()
    monkeypatch.setenv("CONDOR_CONFIG", "earlier")
    monkeypatch.setenv("DIR", str(pool.local_dir))
    env = f'{shlex.join(POOL)} env --shell {shell} -d "$DIR"'
    apply = "{} | source" if shell == "fish" else 'eval "$({})"'
    script = [apply.format(env), "condor_config_val LOG", apply.format(f"{env} --unset")]
    script = "\n".join([*script, "printenv CONDOR_CONFIG PATH"])
    assert subprocess.check_output([shell, "-c", script], text=True).splitlines() == [
        *(str(pool.log_dir), "earlier", os.environ["PATH"])
    ]
    assert not os.path.exists("hacked")


@pytest.mark.parametrize("keep", [[], ["--keep"]])
def test_exec_temp_reports_on_the_pool_when_its_command_fails(keep, cli, temp_dir):
    write("job.sub", "executable = /bin/true\nhold = true\nqueue\n")
    script = "condor_submit job.sub > /dev/null; echo mine; exit 3"
    done = cli("exec", "--temp", *keep, "--", "sh", "-c", script, code=3)
    assert (done.stdout, "Job 1.0 held" in done.stderr) == ("mine\n", True)
    assert "CONDOR_CONFIG" not in done.stderr
    kept = list(temp_dir.iterdir())
    assert [str(path) in done.stderr for path in kept] == [True] * len(keep)


def test_exec_temp_suspects_a_lost_config_if_no_job_reached_the_pool(cli):
    assert "pass_env = CONDOR_CONFIG" in cli("exec", "--temp", "--", "false", code=1).stderr
