"""`pool debug`, on a pseudo-terminal and without one."""

import fcntl
import os
import signal
import stat
import struct
import tempfile
import termios
from pathlib import Path

import pytest

from personalpool import OptionError

from support import PATIENCE, eventually, write

SCRIPT = '#!/bin/sh\necho "$GREETING $2 $(cat data.txt)" | tee result.txt\nexit 3\n'
JOB = {
    "executable": "job.sh",
    "arguments": ["$$(OpSys)", "it's $HOME"],
    "environment": "GREETING=hello",
    "transfer_input_files": "data.txt",
    "should_transfer_files": "YES",
    "output": "job.out",
    "log": "job.log",
}


@pytest.fixture
def pool(module_pool):
    write("job.sh", SCRIPT)
    write("data.txt", "data")
    with module_pool.scope() as scope:
        yield module_pool
    scope.reset()


def failed(pool, **changes):
    [result] = pool.submit(JOB | changes).wait(PATIENCE)
    assert result.exit_code == 3
    return result.id


def files():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def queue(pool):
    return pool.run_command(["condor_q", "-allusers", "-af", "ClusterId"]).stdout.split()


def enter(terminal, keys, until):
    terminal.file.write(keys.encode())
    return terminal.read(until)


def test_a_failed_job_is_entered_on_a_real_terminal(pool, cli):
    id = failed(pool)
    before = files()
    assert f"pool debug {id} -d {pool.local_dir}" in cli("why", id, "-d", pool.local_dir).stdout
    terminal = cli.on_terminal("debug", id, "-d", pool.local_dir, columns=91)
    shown = terminal.read(f"job {id}$ ")
    assert "./job.sh LINUX 'it'\"'\"'s $HOME'" in shown
    assert "changed" not in shown
    enter(terminal, "\x1b[A\r", "hello it's $HOME data")  # the arrow key recalls the command
    enter(terminal, "stty size\r", "40 91")
    fcntl.ioctl(terminal.file, termios.TIOCSWINSZ, struct.pack("4H", 30, 120, 0, 0))
    enter(terminal, "until [ \"$(stty size)\" != '40 91' ]; do :; done; stty size\r", "30 120")
    enter(terminal, "sh -c 'echo first$?; exec sleep 600'\r", "first0")
    enter(terminal, "\x1a", "Stopped")
    enter(terminal, "sh -c 'echo second$?; exec sleep 600'\r", "second0")
    enter(terminal, "\x03", "^C")
    enter(terminal, "echo status$?; kill -9 %1; wait\r", "status130")
    enter(terminal, "echo more > result.txt; exit 7\r", None)
    assert terminal.child.wait(PATIENCE) == 7
    assert files() == before
    assert queue(pool) == []
    assert termios.tcgetattr(terminal.file)[3] & termios.ICANON


def test_a_visit_is_no_job_and_goes_with_a_killed_client(pool, cli):
    id = failed(pool)
    child = cli.start("debug", id, "-d", pool.local_dir, "--", "sh", "-c", "echo $$; sleep 600")
    shell = Path("/proc", child.stdout.readline().strip())

    def assert_it_is_unseen():
        assert [result.id for result in pool.jobs().wait(PATIENCE)] == [id]
        assert pool.jobs(constraint="true").ids == [id]
        assert pool.jobs(ended=False).info() == []
        assert [row["id"] for row in pool.jobs().report().rows] == [id]
        assert {event.job for event in pool.jobs().events()} == {id}
        assert pool.status().jobs["total"] == 0

    assert_it_is_unseen()
    pool.jobs().remove()
    assert shell.exists()
    child.kill()
    eventually(lambda: not (shell.exists() or any(pool.run_dir.glob("slot/visits/*"))))
    assert queue(pool) == []
    assert_it_is_unseen()


def test_a_job_on_a_shared_file_system_runs_in_a_copy(pool, cli, tmp_path):
    id = failed(pool, should_transfer_files="NO", transfer_input_files=None)
    before = files()
    script = f"echo new > {tmp_path}/data.txt; rm job.out; ./job.sh; cat result.txt"
    done = cli("debug", id, "-d", pool.local_dir, stdin=script)
    assert done.stdout == "hello  new\n" * 2
    assert files() == before


def test_such_a_job_also_gets_a_copy_of_its_other_temporary_directories(pool, cli):
    id = failed(pool, should_transfer_files="NO", transfer_input_files=None)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        state = write(f"{folder}/state", "old\n")
        script = f"echo new >> {state} && touch {folder}/more && cat {state}"
        assert cli("debug", id, "-d", pool.local_dir, stdin=script).stdout == "old\nnew\n"
        assert (os.listdir(folder), state.read_text()) == (["state"], "old\n")


def test_inputs_that_are_gone_or_changed_are_named(pool, cli):
    write("extra.txt", "")
    [id] = pool.submit(JOB | {"hold": True, "input": "extra.txt"}).ids
    write("data.txt", "other data")
    os.remove("extra.txt")
    done = cli("debug", id, "-d", pool.local_dir, "--", "cat", "data.txt")
    assert done.stdout == "other data"
    assert done.stderr.splitlines() == [
        "The input data.txt has changed since the job was submitted.",
        f"The input {Path('extra.txt').absolute()} is gone.",
    ]


def test_a_job_that_no_slot_fits_is_refused(pool, cli):
    [id] = pool.submit(JOB | {"request_cpus": 64}).ids
    assert "can get no slot" in cli("debug", id, "-d", pool.local_dir, code=125).stderr
    assert queue(pool) == [id.removesuffix(".0")]


def test_a_command_of_run_job_is_entered_from_python(pool, capfd):
    id = pool.run_job(["sh", "-c", "exit 3"], inputs=["data.txt"]).id
    assert pool.jobs(id).debug(["sh", "-c", "cat data.txt; kill $$"]) == 128 + signal.SIGTERM
    assert capfd.readouterr().out == "data"


def test_only_one_job_can_be_entered(pool):
    with pytest.raises(OptionError, match="2 jobs"):
        pool.submit(JOB | {"hold": True}, count=2).debug()


def test_a_stopped_pool_runs_only_the_visit_and_stops_at_a_hang_up(new_pool, cli, left):
    pool = new_pool(profile="test", cpus=2).start()
    write("job.sh", SCRIPT)
    write("data.txt", "data")
    with pool.outage("negotiator"):
        [id] = pool.submit(JOB).ids
        pool.stop()
    before, options = files(), (pool.local_dir / "pool.json").read_text()
    terminal = cli.on_terminal("debug", id, "-d", pool.local_dir)
    terminal.read(f"job {id}$ ")
    terminal.file.close()
    assert terminal.child.wait(PATIENCE) == 128 + signal.SIGHUP
    eventually(lambda: not left())
    assert pool.status().jobs["total"] == pool.status().jobs["idle"] == 1
    assert files() == before
    assert (pool.local_dir / "pool.json").read_text() == options


def test_a_visit_has_the_jobs_own_number_and_its_arguments_of_the_old_syntax(pool, cli):
    write("in1", "second")
    write(
        "a.sub",
        "executable = job.sh\narguments = a --seed 3\nenv = A=1;B=2\nhold = true\n"
        "should_transfer_files = YES\ntransfer_input_files = in$$([ProcId])\nqueue 2\n",
    )
    second = pool.submit("a.sub").ids[1]
    done = cli("debug", second, "-d", pool.local_dir, cwd=".", stdin="echo $B $(cat in1)\n")
    assert "./job.sh a --seed 3" in done.stderr
    assert done.stdout == "2 second\n"


def test_a_pool_that_was_started_for_a_visit_is_not_taken_for_one_that_is_up(new_pool, cli):
    pool = new_pool().start()
    id = pool.submit({"executable": "/bin/true", "hold": True}).ids[0]
    pool.stop()
    terminal = cli.on_terminal("debug", id, "-d", pool.local_dir)
    terminal.read(f"job {id}$ ")
    assert "pool debug" in cli("up", "-d", pool.local_dir, code=None).stderr
    pool.jobs(id).release()
    assert "pool debug" in pool.jobs(id).explain()[0].reason
    terminal.file.write(b"exit\n")
    terminal.read()
    assert pool.state.name == "STOPPED"


def test_a_socket_that_a_starter_left_does_not_keep_a_pool_down(new_pool):
    pool = new_pool().initialize()
    os.mknod(pool.execute_dir / "dir", stat.S_IFSOCK)
    assert pool.start().status().healthy
