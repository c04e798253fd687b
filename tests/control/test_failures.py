"""Failures are quick, and explain themselves."""

import os
import re
import shutil
import subprocess
import sys
import textwrap

import pytest

from personalpool import (
    ConfigError,
    DirectoryError,
    NotRunningError,
    PersonalPool,
    PoolError,
    PoolFailedError,
    PoolTimeoutError,
    PortInUseError,
    RuntimeUnavailableError,
)
from personalpool import PersonalPoolState as State
from personalpool.htcondor import bindings, config_reading

from support import PATIENCE, eventually, taken_port, write
from support.commands import POOL


def test_a_syntax_error_quotes_its_line_and_spares_the_interpreter(tmp_path):
    bindings.htcondor()
    with pytest.raises(ConfigError, match="line 2 of raw_config") as caught:
        PersonalPool(tmp_path / "pool", raw_config="A = 1\nthis is no setting\n")
    assert "this is no setting" in caught.value.details
    assert "CONDOR_CONFIG" not in os.environ


def test_a_syntax_error_names_its_file(cli):
    file = write("my.conf", "# fine\n\nthis is no setting\n")
    assert f"line 3 of {file}" in cli("up", "--config", "my.conf", code=1).stderr


@pytest.mark.parametrize("daemon", ["SCHEDD", "STARTD", "COLLECTOR", "NEGOTIATOR", "MASTER"])
def test_a_daemon_that_exits_is_named(daemon, new_pool, left):
    pool = new_pool(config={daemon: write("daemon", "#!/bin/sh\nexit 7\n")})
    with pytest.raises(PoolFailedError, match=f"The {daemon.lower()} exited with status 7"):
        pool.start()
    assert (pool.state, left()) == (State.FAILED, {})


@pytest.mark.parametrize("content", [None, "not a program", "#!/no/such/shell\n"])
def test_a_daemon_that_cannot_be_executed_is_named(content, new_pool, left, tmp_path):
    program = write("broken", content) if content else tmp_path / "broken"
    with pytest.raises(PoolFailedError, match=re.escape(str(program))):
        new_pool(config={"SCHEDD": program}).start()
    assert not left()


def test_the_evidence_is_from_this_run(new_pool):
    with pytest.raises(PoolFailedError, match=r"(?s)schedd exited.*SchedLog.*first"):
        new_pool(config={"JOB_QUEUE_LOG": "/proc/first/queue"}).start()
    with pytest.raises(PoolFailedError, match="second") as caught:
        new_pool(config={"JOB_QUEUE_LOG": "/proc/second/queue"}).start()
    assert "/proc/first" not in str(caught.value)


@pytest.mark.parametrize("how", ["port", "COLLECTOR_HOST", "COLLECTOR_PORT", "SHARED_PORT_PORT"])
def test_a_port_in_use(how, new_pool, left):
    with taken_port() as server:
        port = server.getsockname()[1]
        value = f"127.0.0.1:{port}" if how == "COLLECTOR_HOST" else port
        pool = new_pool(**{"port": port} if how == "port" else {"config": {how: value}})
        with pytest.raises(PortInUseError, match=f"{port} is in use"):
            pool.start()
    assert not left()


def test_a_range_gives_its_first_free_port(new_pool):
    with taken_port() as server:
        port = server.getsockname()[1]
        pool = new_pool(port=f"{port}-{port + 50}").start()
    assert port < int(pool.status().address.rpartition(":")[2]) <= port + 3


def test_a_time_out_names_what_it_waited_for(new_pool, left):
    pool = new_pool(config={"SCHEDD": write("slow", "#!/bin/sh\nsleep 600\n")}, start_timeout=5)
    with pytest.raises(TimeoutError, match=r"waiting for.* the schedd"):
        pool.start()
    assert not left()


def test_a_temporary_pool_that_failed_keeps_its_logs(temp_dir):
    pool = PersonalPool.temporary(config={"SCHEDD": "/bin/false"})
    with pytest.raises(PoolFailedError, match=re.escape(f"kept in {pool.log_dir}")):
        pool.start()
    assert (pool.stop().log_dir / "MasterLog").exists()


@pytest.mark.parametrize("directory", ["/proc/pool", "file", "file/pool"])
def test_an_unusable_directory(directory):
    write("file", "mine")
    with pytest.raises(DirectoryError, match="cannot be used"):
        PersonalPool(directory)


def test_a_full_directory(tmp_path):
    (tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=64k none small && exec "$@" up -d small/pool'
    done = subprocess.run(["unshare", "-rm", "sh", "-c", script, "sh", *POOL], capture_output=True)
    if b"unshare" in done.stderr:
        pytest.skip("needs user namespaces")
    assert done.returncode == 1
    assert b"is full" in done.stderr


@pytest.mark.root
def test_another_users_directory(tmp_path):
    (tmp_path / "theirs").mkdir()
    os.chown(tmp_path / "theirs", 12345, 12345)
    with pytest.raises(DirectoryError, match="another user"):
        PersonalPool("theirs")
    assert not list((tmp_path / "theirs").iterdir())


def test_a_persons_own_folders_are_not_taken_over():
    notes = write("project/execute/notes.txt", "mine")
    with pytest.raises(DirectoryError, match="not a pool"):
        PersonalPool("project")
    assert notes.exists()


@pytest.mark.parametrize("missing", ["bin/condor_q", "lib"])
def test_a_broken_runtime(missing, runtime, new_pool, tmp_path, left):
    copy = tmp_path / "broken"
    for name in (
        "sbin/condor_master",
        *(f"bin/condor_{n}" for n in ("config_val", "q", "status", "submit")),
    ):
        if name != missing:
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(runtime.root / name, copy / name)
    with pytest.raises(RuntimeUnavailableError, match="is broken"):
        new_pool(runtime=copy).start()
    assert not left()


def test_a_disk_that_fills_up_is_named_by_every_call_and_by_the_failure(programs, tmp_path):
    code = """
        import contextlib, time
        from personalpool import *
        pool = PersonalPool("small/pool").start()
        with contextlib.suppress(OSError), open("small/ballast", "wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))
        job = {"executable": "/bin/true"}
        for call in (lambda: pool.run_job(["true"]), lambda: pool.submit(job), pool.restart):
            try:
                call()
            except PoolError as error:
                print(error.what)
        pool.condor_master.kill()
        while pool.state != "FAILED":
            time.sleep(0.05)
        print(pool.status().reason)
    """
    (tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=20m none small && exec unshare --map-user=1 --map-group=1 "$@"'
    python = [sys.executable, "-c", textwrap.dedent(code)]
    child = programs.start(["unshare", "-rm", "sh", "-c", script, "sh", *python])
    stdout, stderr = child.communicate(timeout=PATIENCE)
    if "unshare" in stderr:
        pytest.skip("needs user namespaces")
    assert ["is full" in line for line in stdout.splitlines()] == [True] * 4, stdout + stderr


@pytest.mark.parametrize(
    "key", ["LOCAL_DIR", "LOG", "SPOOL", "EXECUTE", "LOCK", "RUN", "SCHEDD_ADDRESS_FILE"]
)
def test_a_path_that_is_moved_to_nowhere_is_refused_by_name(key, new_pool, tmp_path):
    with pytest.raises(ConfigError, match=key):
        new_pool(config={key: tmp_path / "no/where"}).start()


def test_paths_that_are_moved_to_directories_work(new_pool, tmp_path):
    moved = {key: tmp_path / key for key in ("LOG", "SPOOL", "EXECUTE", "LOCK", "RUN")}
    for folder in moved.values():
        folder.mkdir()
    pool = new_pool(config=moved).start()
    assert pool.run_job(["echo", "hi"], timeout=PATIENCE).stdout == "hi\n"
    pool.submit({"executable": "/bin/true", "hold": True})
    assert pool.stop().status().jobs["held"] == 1
    assert {"keeper", "schedd"} <= {record.daemon for record in pool.logs()}


def test_a_shortage_of_descriptors_is_named_by_every_call(programs):
    child = programs.python("""
        import contextlib, resource
        pool = PersonalPool("pool").start()
        calls = [
            lambda: pool.submit({"executable": "/bin/true", "hold": True}),
            lambda: pool.get_config_val("LOG"),
            lambda: PersonalPool("other", use_config=False).initialize(),
        ]
        for call in calls:
            call()  # its modules are loaded now
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        held = []
        with contextlib.suppress(OSError):
            while True:
                held.append(os.open(os.devnull, os.O_RDONLY))
        for _ in range(6):
            for call in calls:
                try:
                    call()
                except PoolError as error:
                    print(error.what.rpartition(": ")[2])
            os.close(held.pop())
        for fd in held:
            os.close(fd)
    """)
    stdout, stderr = child.communicate(timeout=PATIENCE)
    assert (set(stdout.splitlines()), stderr) == ({"the limit on open files is reached."}, "")


def test_a_command_line_that_is_too_long_is_named(personal_pool):
    with pytest.raises(PoolError, match="command line or its environment is too long"):
        personal_pool.submit({"executable": "/bin/true"}, macros={"x": "a" * 2**18})


def test_a_daemon_that_is_short_of_descriptors_is_not_blamed(new_pool, runtime):
    script = f'#!/bin/sh\nulimit -n 3\nexec {runtime.program("condor_master")} "$@"\n'
    with pytest.raises(PoolFailedError, match="limit on open files"):
        new_pool(config={"MASTER": write("master", script)}).start()


def test_a_slow_read_of_the_config_is_told_from_an_endless_one(new_pool, monkeypatch):
    monkeypatch.setattr(config_reading, "_READ_CPU_SECONDS", 0.5)
    with pytest.raises(ConfigError, match="macros that refer to each other"):
        new_pool(raw_config="A = $(B)\nB = $(A)\n").initialize()
    monkeypatch.setattr(config_reading, "_READ_SECONDS", 1.2)
    waits = write("waits", "#!/bin/sh\nwhile kill -0 $PPID; do sleep 0.05; done\n")
    with pytest.raises(PoolTimeoutError, match="overloaded"):
        new_pool(raw_config=f"include command : {waits}\n").initialize()


def test_a_stop_during_a_start_is_no_crash(new_pool, tmp_path):
    runs = tmp_path / "runs"
    script = f"touch {runs}; exec sleep 600"
    pool = new_pool(config={"SCHEDD": write("slow", f"#!/bin/sh\n{script}\n")})

    def stop_once_the_schedd_runs(daemon):
        eventually(runs.exists)
        new_pool().stop(force=True)

    with pytest.raises(NotRunningError, match="stopped while it was starting"):
        pool.start(on_ready=stop_once_the_schedd_runs)
    assert pool.state is State.STOPPED
