"""Keeping the end of a job's stdout or stderr, which may hold the cause of its failure."""

from __future__ import annotations

import contextlib
import os
import stat

_TAIL_BYTES = 8192
_MOST_SPARE_BYTES = 2**23


class Stream:
    def __init__(self, fd: int, scratch: str) -> None:
        """If the job discards the stream, a spare file with no name takes its place."""
        self._fd = fd
        self._trimmed = b""  # the end of what `trim` last dropped
        self.spare_inode = 0  # a site would not store that file, so it is not the job's disk
        if os.path.samestat(os.fstat(fd), os.stat(os.devnull)):
            spare = os.open(scratch, os.O_TMPFILE | os.O_WRONLY | os.O_APPEND, 0o600)
            os.dup2(spare, fd)
            os.close(spare)
            self.spare_inode = os.fstat(fd).st_ino

    def trim(self) -> None:
        if self.spare_inode and os.fstat(self._fd).st_size > _MOST_SPARE_BYTES:
            self._trimmed = self._last_bytes()
            os.ftruncate(self._fd, 0)

    def tail(self) -> str:
        """Empty for a stream that goes straight to the access point."""
        return (self._trimmed + self._last_bytes())[-_TAIL_BYTES:].decode(errors="replace")

    def _last_bytes(self) -> bytes:
        with contextlib.suppress(OSError):
            if stat.S_ISREG((status := os.fstat(self._fd)).st_mode):
                with open(f"/proc/self/fd/{self._fd}", "rb") as file:
                    file.seek(max(0, status.st_size - _TAIL_BYTES))
                    return file.read(_TAIL_BYTES)
        return b""
