import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from personalpool import CommandNotFoundError, JobError, JobFailedError, OptionError
from personalpool.system.waiting import Deadline

from support import PATIENCE, daemon_pid, eventually, lines, write

_PIECES = [
    *(" ", "'", '"', "\\", "\n", "\r", "\t", "$(Cluster)", "$$(Name)", "$HOME", "`id`", "é池"),
    *(";", "#", "*", "-n", "=", "%s", "\udcff"),
]
_TEXT = st.lists(st.sampled_from(_PIECES), max_size=5).map("".join)
_NAMES = st.sampled_from(["A", "b c", "1", "é", "IFS", "PS1", "OPTIND", "-i", "TMPDIR"])
_ECHO = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(_TEXT, max_size=6), st.dictionaries(_NAMES, _TEXT, max_size=4))
@example(["", *_PIECES], {"A": "".join(_PIECES), "b c": ""})
def test_arguments_and_environment_arrive_byte_for_byte(personal_pool, args, env):
    result = personal_pool.run_job([sys.executable, "-c", _ECHO, *args], env=env, check=True)
    got_args, got_env = json.loads(result.stdout)
    assert got_args == args
    assert {name: got_env.get(name) for name in env} == env


def test_a_job_gets_the_callers_directory_and_environment(personal_pool, monkeypatch, tmp_path):
    monkeypatch.setenv("COLOUR", "red")
    command = ["/bin/sh", "-c", "echo $COLOUR; pwd; echo $_CONDOR_SLOT >&2; exit 3"]
    result = personal_pool.run_job(command)
    assert (result.stdout, result.returncode) == (f"red\n{tmp_path}\n", 3)
    assert result.stderr.startswith("slot1")
    assert personal_pool.run_job(command, env={}, cwd="home").stdout == f"\n{tmp_path}/home\n"


def test_check_raises_like_subprocess(personal_pool):
    with pytest.raises(subprocess.CalledProcessError, match=r"status 2\.\n  oops") as caught:
        personal_pool.run_job(["sh", "-c", "echo oops >&2; exit 2"], check=True)
    assert isinstance(caught.value, JobFailedError)
    assert (caught.value.returncode, caught.value.stderr) == (2, "oops\n")


def test_a_signal_is_reported(personal_pool):
    result = personal_pool.run_job(["sh", "-c", "kill -TERM $$"])
    assert (result.exit_code, result.signal, result.returncode) == (None, 15, -15)


@pytest.mark.parametrize("command", [["no-such-command"], ["./no/such"], "echo hi"])
def test_a_missing_command(personal_pool, command):
    with pytest.raises(FileNotFoundError) as caught:
        personal_pool.run_job(command)
    assert isinstance(caught.value, CommandNotFoundError)


@pytest.mark.parametrize(
    "arguments",
    [
        {"args": []},
        {"args": ["a\0"]},
        {"cwd": "nowhere"},
        {"env": {"A=": ""}},
        {"cpus": 0},
        {"inputs": ["nothing"]},
    ],
    ids=repr,
)
def test_bad_arguments_submit_nothing(personal_pool, arguments):
    with pytest.raises(OptionError):
        personal_pool.run_job(**{"args": ["true"], **arguments})
    assert personal_pool.schedd.query() == []


def test_a_time_out_removes_the_job_with_its_children(new_pool, left, monkeypatch):
    pool = new_pool().start()
    script = "trap '' TERM; sleep 601 & echo begun; wait"

    def run_out_of_time(stream, data):
        passed = property(lambda self: self.left <= 0 or self.seconds > 500)
        monkeypatch.setattr(Deadline, "passed", passed)

    with pytest.raises(subprocess.TimeoutExpired, match=r"Job \S+ running: ") as caught:
        pool.run_job(["sh", "-c", script], timeout=600, on_output=run_out_of_time)
    assert isinstance(caught.value, TimeoutError)
    assert (caught.value.output, pool.schedd.query()) == ("begun", [])
    assert "sleep 601" not in left().values()


def test_inputs_go_to_a_scratch_directory_and_new_files_come_back(personal_pool):
    write("data/deep/a b,c.txt", "1")
    write("tool", "#!/bin/sh\nls; cat data/deep/*; echo 2 > changed; mkdir out; echo 3 > out/new\n")
    write("changed", "old")
    write("not-sent", "")
    before = Path("tool").stat()
    result = personal_pool.run_job(["./tool"], inputs=["tool", "data", "changed"], check=True)
    assert result.stdout == "changed\ndata\ntool\n1"
    assert (lines("changed"), lines("out/new")) == (["2"], ["3"])
    assert Path("tool").stat().st_mtime_ns == before.st_mtime_ns


@pytest.mark.personal_pool(cpus=32, memory="200G", gpus=2)
def test_hardware_may_be_pretended(personal_pool):
    command = ["sh", "-c", "echo $CUDA_VISIBLE_DEVICES"]
    result = personal_pool.run_job(command, cpus=32, memory="200G", gpus=2, timeout=PATIENCE)
    assert len(result.stdout.split(",")) == 2
    assert (result.ad["CpusProvisioned"], result.ad["MemoryProvisioned"]) == (32, 204800)


def test_large_output_is_not_read_into_memory(personal_pool, programs):
    child = programs.python(f"""
        import resource
        pool = PersonalPool.attach({os.fspath(personal_pool.local_dir)!r})
        result = pool.run_job(["head", "-c", "300M", "/dev/zero"], check=True)
        with result.open() as file:
            print(sum(map(len, iter(lambda: file.read(2**20), b""))))
        status = open("/proc/self/status").read()
        print(status.partition("VmHWM:")[2].split()[0])
    """)
    size, peak_kib = map(int, child.communicate(timeout=3 * PATIENCE)[0].split())
    assert size == 300 * 2**20
    assert peak_kib < 100 * 2**10
    assert all(it.stat().st_size < 2**20 for it in personal_pool.local_dir.glob("jobs.d/*/stdout"))


@pytest.mark.parametrize("inputs", [None, []])
def test_output_is_that_of_subprocess_also_through_dev_stderr(personal_pool, inputs):
    command = ["sh", "-c", "echo a long line >&2; echo b > /dev/stderr; echo c | tee /dev/stdout"]
    wanted = subprocess.run(command, capture_output=True, text=True)
    result = personal_pool.run_job(command, inputs=inputs)
    assert (result.stdout, result.stderr) == (wanted.stdout, wanted.stderr)


def test_links_empty_directories_and_pipes_go_both_ways(personal_pool):
    write("real/a", "1")
    Path("data/empty").mkdir(parents=True)
    for name, target in {"run": "../real", "nowhere": "gone", "circle": "."}.items():
        Path("data", name).symlink_to(target)
    os.mkfifo("data/pipe")
    script = """cat data/run/a; readlink data/nowhere data/circle; [ -d data/empty -a -p data/pipe ]
        mkdir out bare; echo 2 > out/b; ln -s out latest; ln -s $PWD/out/b full; mkfifo made"""
    result = personal_pool.run_job(["sh", "-ec", script], inputs="data", check=True)
    assert result.stdout == "1gone\n.\n"
    assert (lines("latest/b"), lines("full"), os.readlink("latest")) == (["2"], ["2"], "out")
    assert (Path("bare").is_dir(), Path("made").is_fifo(), Path("data/run").is_symlink()) == (
        True,
    ) * 3


@pytest.mark.parametrize(
    ("text", "mode", "named"),
    [
        ("#!/bin/sh\r\ntrue\r\n", 0o755, "CRLF"),
        ("#!/usr/bin/env sh\r\ntrue\r\n", 0o755, "CRLF"),
        ("#!/bin/sh\ntrue\n", 0o644, "no execute bit"),
        ("#!/no/shell\ntrue\n", 0o755, "interpreter /no/shell"),
    ],
)
def test_a_flawed_script_is_called_that(personal_pool, text, mode, named):
    write("script", text).chmod(mode)
    with pytest.raises(JobFailedError, match=named) as caught:
        personal_pool.run_job(["./script"], check=True)
    assert "not found" not in str(caught.value)
    if "env" not in text:  # which does start, and fails by itself
        with pytest.raises(JobError, match=named):
            personal_pool.submit({"executable": "script"}).wait(PATIENCE)


def test_a_time_out_holds_though_the_schedd_is_frozen(new_pool):
    pool = new_pool(stop_timeout=2).start()
    os.kill(daemon_pid(pool, "schedd"), signal.SIGSTOP)
    with pytest.raises(subprocess.TimeoutExpired, match="The schedd is frozen"):
        pool.run_job(["true"], timeout=1)


@pytest.mark.parametrize("end", ["waited for", "unseen", "removed unseen"])
def test_no_environment_stays_on_disk_after_a_job(personal_pool, monkeypatch, end):
    def has_the_secret():
        return subprocess.run(["grep", "-rqF", secret, personal_pool.local_dir]).returncode == 0

    monkeypatch.setenv("SECRET", secret := os.urandom(8).hex())
    cpus = 999 if end == "removed unseen" else 1
    started = [personal_pool.start_job("true", env=it, cpus=cpus) for it in (None, {"A": secret})]
    if end == "removed unseen":
        assert has_the_secret()
        personal_pool.run_command(["condor_rm", "-all"], check=True)
    if end == "waited for":
        assert all(jobs.wait(PATIENCE)[0].succeeded for jobs in started)
        assert not has_the_secret()
    eventually(lambda: not has_the_secret())
