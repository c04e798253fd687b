"""Running `pool`, and Python programs, as a user does."""

import contextlib
import fcntl
import json
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import textwrap

from support import PATIENCE, preloaded

POOL = [sys.executable, "-m", "personalpool"]
_PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def without_user_namespaces(command):
    # The only namespace there is room for makes it an ordinary user, whose pool needs none.
    script = "echo 1 >/proc/sys/user/max_user_namespaces; "
    script += 'exec unshare --map-user=1 --map-group=1 "$@"'
    return ["unshare", "-r", "sh", "-c", script, "-", *command]


class Programs(contextlib.ExitStack):
    """Child processes, which are killed at the end if they are still there."""

    def start(self, command, **options):
        child = self.enter_context(subprocess.Popen(command, **{"text": True, **_PIPES, **options}))
        self.callback(child.kill)
        return child

    def python(self, code, **options):
        head = "import os, signal, sys, threading, time\nfrom personalpool import *\n"
        return self.start([sys.executable, "-uc", head + textwrap.dedent(code)], **options)

    def on_terminal(self, command, columns=80, **options):
        ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, columns, 0, 0))
        env = {name: value for name, value in os.environ.items() if name != "NO_COLOR"}
        env |= {"TERM": "xterm-256color", "COLUMNS": str(columns), **options.pop("env", {})}
        streams = dict.fromkeys(_PIPES, theirs)
        child = self.start(["setsid", "--ctty", *command], env=env, **streams, **options)
        os.close(theirs)
        return Terminal(child, self.enter_context(open(ours, "r+b", buffering=0)))


class Terminal:
    def __init__(self, child, file):
        self.child, self.file, self._shown = child, file, b""

    def read(self, until=None):
        """All that has been shown, once it includes `until` or the program has ended."""
        while until is None or until.encode() not in self._shown:
            assert select.select([self.file], [], [], PATIENCE)[0], self._shown
            try:
                self._shown += self.file.read(2**16)
            except OSError:
                assert until is None, self._shown
                break
        return self._shown.decode(errors="replace")


class Cli:
    def __init__(self, programs):
        self._programs = programs
        self._started = {}

    def __call__(self, *args, code=0, stdin="", **options):
        """Run `pool ARGS`, and check its exit status and that it showed no traceback."""
        command = self._command(args)
        if options:
            child = self.start(*args, **options)
            stdout, stderr = child.communicate(stdin, timeout=2 * PATIENCE)
            done = subprocess.CompletedProcess(args, child.returncode, stdout, stderr)
        else:
            done = preloaded.run(command[len(POOL) :], stdin, 2 * PATIENCE)
        assert "Traceback" not in done.stderr
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done

    def start(self, *args, **options):
        return self._programs.start(self._command(args), **options)

    def on_terminal(self, *args, **options):
        return self._programs.on_terminal(self._command(args), **options)

    def json(self, *args, code=0):
        return json.loads(self(*args, "--json", code=code).stdout)

    def _command(self, args):
        args = list(map(str, args))
        if {"up", "restart", "join"} & set(args[:2]):
            where = args[args.index("-d") :][:2] if "-d" in args else ["--all"]
            self._started[tuple(where)] = dict(os.environ)
        return [*POOL, *args]

    def stop_pools(self):
        for where, env in self._started.items():
            preloaded.run(["down", *where], "", PATIENCE, env)
