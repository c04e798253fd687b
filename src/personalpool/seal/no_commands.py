"""The program that runs a tool so that the tool can start no other.

A submit file can name a command in many ways, also through a macro or an included file. With this,
a check need not know them all.
"""

from __future__ import annotations

import errno
import os
import sys

from personalpool.seal import seccomp
from personalpool.seal.seccomp import ALLOW, FAIL, HAS_BITS, Rule

_CLONE_THREAD = 0x10000
_RULES = [
    Rule("fork", FAIL | errno.EPERM),
    Rule("vfork", FAIL | errno.EPERM),
    Rule("clone", ALLOW, 0, HAS_BITS, _CLONE_THREAD, FAIL | errno.EPERM),
    Rule("clone3", FAIL | errno.ENOSYS),  # its flags are out of a filter's sight
]


def main(*argv: str) -> None:
    try:
        seccomp.install(_RULES, foreign=ALLOW)
    except OSError as error:
        sys.exit(f"ERROR: its commands cannot be kept from running, since {error.strerror}")
    os.execv(argv[0], argv)
