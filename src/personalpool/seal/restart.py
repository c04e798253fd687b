"""Making a thread repeat its system call with another path.

The watcher can open or delete a file for a caller, but it cannot change the caller's directory or
program. So for `chdir` and `execve` it attaches to the thread for a moment, as a debugger would.
"""

from __future__ import annotations

import os
import struct
import threading

from personalpool.seal import libc
from personalpool.seal.seccomp import Call
from personalpool.seal.syscalls import ARCHITECTURE

# Held to wait for any process, or the thread that collects children would see the stop instead.
WAITING = threading.Lock()

_DETACH, _GET_REGISTERS, _SET_REGISTERS, _SEIZE, _INTERRUPT = 17, 0x4204, 0x4205, 0x4206, 0x4207
_GENERAL_REGISTERS, _MOST_REGISTER_BYTES = 1, 512
_RESTART = 513  # the kernel's own ERESTARTNOINTR, which no program ever sees
_WAIT_FOR_THREADS = 0x40000000
_RED_ZONE = 256  # bytes below the stack pointer that the caller may still be using


def with_path(call: Call, path: str) -> None:
    """Raises OSError, with the call unanswered, if the thread cannot be attached to."""
    with WAITING:
        _restart(call, path)


def _restart(call: Call, path: str) -> None:
    libc.call("ptrace", _SEIZE, call.pid, 0, 0)
    libc.call("ptrace", _INTERRUPT, call.pid, 0, 0)
    call.fail(_RESTART)
    status = os.waitpid(call.pid, _WAIT_FOR_THREADS)[1]
    if not os.WIFSTOPPED(status):
        return
    try:
        _replace_first_argument(call, os.fsencode(path) + b"\0")
    finally:
        is_our_stop = status >> 16
        libc.call("ptrace", _DETACH, call.pid, 0, 0 if is_our_stop else os.WSTOPSIG(status))


def _replace_first_argument(call: Call, text: bytes) -> None:
    registers = libc.buffer(_MOST_REGISTER_BYTES)
    vector = libc.buffer(struct.pack("PN", libc.address_of(registers), len(registers)))
    libc.call("ptrace", _GET_REGISTERS, call.pid, _GENERAL_REGISTERS, vector)
    [stack] = struct.unpack_from("Q", registers, 8 * ARCHITECTURE.stack_pointer)
    address = stack - _RED_ZONE - len(text)
    call.write(address, text)
    struct.pack_into("Q", registers, 8 * ARCHITECTURE.first_argument, address)
    libc.call("ptrace", _SET_REGISTERS, call.pid, _GENERAL_REGISTERS, vector)
