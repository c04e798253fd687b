"""Runs beside a job of `run_job`, with whatever Python 3 its machine has. It stands alone.

The command writes to pipes, as under `subprocess.run`: `> /dev/stderr` would empty a file. In a
sandbox, links and special files are then listed and taken out, since HTCondor would hold the job.

Usage: relay.py live|quiet SCRIPT
"""

import os
import select
import signal
import stat
import sys

WORK = "work"  # the command's directory within a sandbox
SPECIALS = "specials"  # records of kind, path and a link's target, each field ended by a NUL
LINK, FIFO, OTHER = b"link", b"fifo", b"other"
_PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


def main(mode: str, script: str) -> None:
    in_sandbox = not os.path.exists("here")
    pipes = [os.pipe(), os.pipe()]
    child = os.fork()
    if child == 0:
        _become_the_command(script, pipes[0][1], pipes[1][1])
    for number in _PASSED_ON:
        signal.signal(number, lambda number, frame: os.kill(child, number))
    targets = {}
    for (source, inlet), name, stream in zip(pipes, ("stdout", "stderr"), (1, 2)):  # noqa: B905
        os.close(inlet)
        targets[source] = [os.open(name, os.O_WRONLY | os.O_APPEND)]
        if in_sandbox and mode == "live":
            targets[source].append(stream)

    wakeups, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    ended = status = 0
    while not ended:
        ended, status = os.waitpid(child, os.WNOHANG)
        # After its end only what the pipes hold counts: its children may never close them.
        for source in select.select([wakeups, *targets], [], [], 0 if ended else None)[0]:
            data = os.read(source, 2**20)
            for target in targets.get(source, ()):
                _write(target, data)
            if not data:
                del targets[source]
    if in_sandbox:
        _take_out_specials()
    _end_as_it_did(status)


def _become_the_command(script: str, stdout: int, stderr: int) -> None:
    os.dup2(stdout, 1)
    os.dup2(stderr, 2)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    with open("/proc/self/environ", "rb") as file:  # Python may have added LC_CTYPE to its own
        entries = [entry.partition(b"=") for entry in file.read().split(b"\0") if entry]
    os.execve("/bin/sh", ["sh", script, "relayed"], {name: value for name, _, value in entries})


def _write(target: int, data: bytes) -> None:
    while data:
        data = data[os.write(target, data) :]


def _take_out_specials() -> None:
    with open(SPECIALS, "wb") as listing:
        for parent, folders, files in os.walk(os.fsencode(WORK)):
            for name in folders + files:
                path = os.path.join(parent, name)
                mode = os.lstat(path).st_mode
                if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
                    os.chmod(path, stat.S_IMODE(mode) | (0o700 if stat.S_ISDIR(mode) else 0o400))
                    continue
                kind = LINK if stat.S_ISLNK(mode) else FIFO if stat.S_ISFIFO(mode) else OTHER
                target = os.readlink(path) if kind == LINK else b""
                if target.startswith(os.fsencode(os.path.abspath(WORK) + "/")):
                    target = os.path.relpath(target, parent)  # the sandbox will be gone
                listing.write(b"\0".join([kind, os.path.relpath(path, WORK.encode()), target, b""]))
                os.unlink(path)


def _end_as_it_did(status: int) -> None:
    if os.WIFSIGNALED(status):
        if os.WTERMSIG(status) != signal.SIGKILL:
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))


if __name__ == "__main__":
    main(*sys.argv[1:])
