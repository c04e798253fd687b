"""Finding every process that a test started, without the product's help.

The label is the soft limit on real-time CPU use, which binds none of these processes. It is
inherited through `setsid`, `env -i`, namespaces and a change of user.
"""

import contextlib
import os
import random
import resource
import signal
import time
from pathlib import Path


def new_label():
    return random.SystemRandom().randrange(10**15, 10**16)


@contextlib.contextmanager
def labelled(label):
    before = resource.getrlimit(resource.RLIMIT_RTTIME)
    resource.setrlimit(resource.RLIMIT_RTTIME, (label, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_RTTIME, before)


def find(label):
    """{pid: command line} of the living processes with this label, apart from this one."""
    found = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/limits", "rb", 0) as limits:
            if b" %d " % label in limits.read() and pid != os.getpid():
                command = Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").strip()
                if command:  # a zombie has none
                    found[pid] = command.decode(errors="replace")
    return found


def check(label):
    deadline = time.monotonic() + 10  # for a process that has been killed, and is on its way out
    while (left := find(label)) and time.monotonic() < deadline:
        time.sleep(0.02)
    signal_all(left, signal.SIGKILL)
    assert not left, f"processes were left behind: {left}"


def signal_all(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
