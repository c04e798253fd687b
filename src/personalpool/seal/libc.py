"""System calls that Python's `os` lacks."""

from __future__ import annotations

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)
_LIBC.syscall.restype = ctypes.c_long
_PR_SET_NO_NEW_PRIVS = 38

Buffer = ctypes.Array[ctypes.c_char]
Argument = int | bytes | Buffer


def buffer(start: bytes | int) -> Buffer:
    """Of these bytes, or of so many zeros."""
    return ctypes.create_string_buffer(start, start if isinstance(start, int) else len(start))


def address_of(data: Buffer) -> int:
    return ctypes.addressof(data)


def call(function: str, *arguments: Argument) -> int:
    """Raises OSError if the C library's function returns -1."""
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_LIBC, function)(*words)
    if result == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def give_up_new_privileges() -> None:
    """Landlock and seccomp ask this of an ordinary user. It makes setuid programs plain ones."""
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
