"""A job's stdout or stderr: read when asked for, and kept if its file is about to be deleted."""

from __future__ import annotations

import io
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

_SMALL = 4096
_MOST_DESCRIPTORS = 8


class _Held:
    """An open file that may have no name any more."""

    def __init__(self, file: IO[bytes]) -> None:
        self.fd = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.fd)


class _Slice(io.RawIOBase):
    def __init__(self, held: _Held, start: int, size: int) -> None:
        self._held, self._position, self._end = held, start, start + size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = os.pread(self._held.fd, min(len(buffer), self._end - self._position), self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class Output:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._kept: bytes | tuple[_Held, int, int] | None = None

    def open(self) -> IO[bytes]:
        if isinstance(self._kept, tuple):
            return io.BufferedReader(_Slice(*self._kept))
        try:
            return self.path.open("rb") if self._kept is None else io.BytesIO(self._kept)
        except FileNotFoundError:  # the job never started
            return io.BytesIO()

    def text(self) -> str:
        with self.open() as file:
            return file.read().decode(errors="replace")

    def last_lines(self, count: int) -> list[str]:
        end = b""
        with self.open() as file:
            if file.seekable():
                file.seek(max(0, file.seek(0, os.SEEK_END) - _SMALL))
            while chunk := file.read(2**20):
                end = (end + chunk)[-_SMALL:]
        return [line[:300] for line in end.decode(errors="replace").splitlines()[-count:]]


def keep(outputs: Iterable[Output]) -> None:
    """Make outputs outlive their files, with little memory and few descriptors."""
    large = []
    for output in outputs:
        if output._kept is None:
            with output.open() as file:
                start = file.read(_SMALL + 1)
            if len(start) <= _SMALL:
                output._kept = start
            else:
                large.append((output.path.stat().st_size, output))
    large.sort(key=lambda pair: -pair[0])
    for size, output in large[:_MOST_DESCRIPTORS]:
        with output.open() as file:
            output._kept = (_Held(file), 0, size)
    if rest := large[_MOST_DESCRIPTORS:]:
        with tempfile.TemporaryFile() as pack:
            held = _Held(pack)
            for _, output in rest:
                offset = pack.tell()
                with output.open() as file:
                    shutil.copyfileobj(file, pack)
                output._kept = (held, offset, pack.tell() - offset)
