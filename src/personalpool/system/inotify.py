"""Learning from the kernel that something was made in a directory, without polling."""

from __future__ import annotations

import contextlib
import ctypes
import os

_IN_CREATE = 0x100
_LIBC = ctypes.CDLL(None, use_errno=True)


class CreationWatch:
    """Its descriptor is readable from the moment of a creation until `clear` is called."""

    def __init__(self) -> None:
        self.fd = _checked(_LIBC.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def add(self, directory: str) -> None:
        """Watch this directory too. Adding one twice does no harm."""
        _checked(_LIBC.inotify_add_watch(self.fd, os.fsencode(directory), _IN_CREATE))

    def clear(self) -> bool:
        """Return whether anything was made since the last call."""
        events = b""
        with contextlib.suppress(BlockingIOError):
            events = os.read(self.fd, 2**16)
        return bool(events)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"inotify: {os.strerror(ctypes.get_errno())}")
    return result
