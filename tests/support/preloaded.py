"""Runs `pool` in a fork of a server that has imported it, which saves most of a command's time.

The fork gets the test's directory, environment and label. `Cli.start` and the manual's examples
start a new Python, as users do.
"""

import atexit
import gc
import multiprocessing
import os
import pkgutil
import resource
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import personalpool.cli

_server = multiprocessing.get_context("forkserver")
_STREAMS = ("stdin", "stdout", "stderr")


def start():
    """Before any test, so that the server is not taken for a process that one has left."""
    modules = [it.name for it in pkgutil.walk_packages(personalpool.__path__, "personalpool.")]
    modules.remove("personalpool.__main__")
    _server.set_forkserver_preload([*modules, "pkgutil", "multiprocessing.popen_forkserver"])
    run(["--version"], "", None)


def run(args, stdin, timeout, env=None):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        files = [Path(folder, name) for name in _STREAMS]
        files[0].write_text(stdin)
        label = resource.getrlimit(resource.RLIMIT_RTTIME)
        child = _server.Process(target=_pool, args=(args, env or dict(os.environ), label, files))
        child.start()
        child.join(timeout)
        child.kill()
        child.join()
        return subprocess.CompletedProcess(args, child.exitcode, *map(Path.read_text, files[1:]))


def _pool(args, env, label, files):
    resource.setrlimit(resource.RLIMIT_RTTIME, label)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    for number, (name, file) in enumerate(zip(_STREAMS, files, strict=True)):
        with file.open("a+") as opened:
            opened.seek(0)
            os.dup2(opened.fileno(), number)
        setattr(sys, name, open(number, "w" if number else "r", closefd=False))  # noqa: SIM115
    gc.freeze()  # a collection would copy every page of the server's
    sys.argv = ["pool", *args]
    try:
        personalpool.cli.main()
    finally:
        atexit._run_exitfuncs()
