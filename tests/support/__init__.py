"""What the tests share."""

import contextlib
import random
import socket
import time
from pathlib import Path

PATIENCE = 90  # seconds; only a failing test waits this long


def eventually(condition, timeout=PATIENCE):
    """Wait until `condition` returns something true, and return that."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, f"still {value!r} after {timeout} s"
        time.sleep(min(0.05 + waited / 10, 1))  # a look may cost as much as starting a pool
    return value


def write(path, text):
    """Write a file; one that starts with #! is executable."""
    path = Path(path).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if text.startswith("#!"):
        path.chmod(0o755)
    return path


def lines(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def shell_job(script, **commands):
    """A description of a job that runs `script` in the current directory."""
    return {"executable": "/bin/sh", "arguments": ["-c", script], **commands}


def running_job(pool, script="sleep 600", **commands):
    """Submit `script`, and return once it has got as far as its last `sleep`."""
    started = Path(f"started-{time.monotonic_ns()}").absolute()
    before, _, after = script.rpartition("sleep")
    jobs = pool.submit(shell_job(f"{before}touch {started}; sleep{after}", **commands))
    eventually(started.exists)
    jobs.wait_for("running", PATIENCE)
    return jobs


def gated_job(pool, **commands):
    """A running job that adds a line to `runs` at each start, and ends once `gate` exists."""
    script = "echo run >> runs; until [ -e gate ]; do sleep 0.1; done; echo done"
    return running_job(pool, script, **commands)


def daemon_pid(pool, name):
    return next(daemon.pid for daemon in pool.status().daemons if daemon.name == name)


def taken_port():
    """A listening socket. Its port is below those that the kernel hands out by itself."""
    while True:
        with contextlib.suppress(OSError):
            return socket.create_server(
                ("127.0.0.1", random.SystemRandom().randrange(10000, 19000))
            )
