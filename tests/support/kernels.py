"""Running a command as on a machine whose kernel offers less than this one's."""

import sys

_WITHOUT_LANDLOCK = """
import errno, os, sys
from personalpool.seal import seccomp, syscalls
syscalls.NUMBERS["landlock_create_ruleset"] = 444
absent = seccomp.Rule("landlock_create_ruleset", seccomp.FAIL | errno.ENOSYS)
seccomp.install([absent], foreign=seccomp.ALLOW)
os.execvp(sys.argv[1], sys.argv[1:])
"""
_AS_IN_DOCKER = """
import errno, os, sys
from personalpool.seal import seccomp, syscalls
syscalls.NUMBERS["unshare"] = {"x86_64": 272, "aarch64": 97}[syscalls.MACHINE]
seccomp.install([seccomp.Rule("unshare", seccomp.FAIL | errno.EPERM)], foreign=seccomp.ALLOW)
os.execvp(sys.argv[1], sys.argv[1:])
"""


def without_landlock(command):
    return [sys.executable, "-c", _WITHOUT_LANDLOCK, *map(str, command)]


def as_in_docker(command):
    """No namespace can be made, and the user stays the same, also if that is root."""
    return [sys.executable, "-c", _AS_IN_DOCKER, *map(str, command)]
