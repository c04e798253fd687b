"""A place in a file of records that is appended to and rotated. It holds no file open."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from typing import BinaryIO

from personalpool.system import shortages

WHOLE_LINES = re.compile(rb"(?s)\A.*\n")  # as a `record_end`, it gives many lines at a time
_CHUNK_BYTES = 2**20
_CHECKED_BYTES = 64


class Cursor:
    def __init__(
        self, path: str, record_end: re.Pattern[bytes], *, with_rotated: bool = True
    ) -> None:
        """Before the first record of the oldest file. An empty `path` is a file never written."""
        self._path = path
        self._record_end = record_end
        self._with_rotated = with_rotated
        # By inode: how much has been read, and its last bytes, since a new file may get the inode.
        self._places: dict[int, tuple[int, bytes]] = {}
        self._last_seen: tuple[int, int, int] | None = None

    def copy(self) -> Cursor:
        twin = Cursor(self._path, self._record_end, with_rotated=self._with_rotated)
        twin._places, twin._last_seen = dict(self._places), self._last_seen
        return twin

    def skip_to_end(self) -> Cursor:
        with self._files() as files:
            for file in files:
                self._note(file, file.seek(0, os.SEEK_END))
        return self

    def read(self) -> Iterator[bytes]:
        """The whole records that were written since the last call."""
        if not self._path:
            return
        try:
            stat = os.stat(self._path)
            seen = (stat.st_ino, stat.st_size, stat.st_mtime_ns)
        except OSError:
            seen = None  # between a rotation and the next record
        if seen is None or seen != self._last_seen:
            with self._files() as files:
                for file in files:
                    yield from self._read_on(file)
            self._last_seen = seen

    @contextlib.contextmanager
    def _files(self) -> Iterator[list[BinaryIO]]:
        """Oldest first. The newest is opened first, so that a rotation meanwhile hides none."""
        with contextlib.ExitStack() as stack:
            files: list[BinaryIO] = []

            def add(name: str) -> None:
                with contextlib.suppress(OSError), shortages.explained(f"{name} cannot be read"):
                    files.append(stack.enter_context(open(name, "rb")))

            add(self._path)
            for name in self._rotated() if self._path and self._with_rotated else ():
                add(name)
            files.reverse()  # so that the newest is last among equals
            yield sorted(files, key=lambda file: os.fstat(file.fileno()).st_mtime_ns)

    def _rotated(self) -> list[str]:
        """Not by `glob`, which takes a lack of descriptors for an empty directory."""
        folder, name = os.path.split(self._path)
        pattern = re.compile(re.escape(name) + r"\.(old|\d[\dT]*)")
        with contextlib.suppress(OSError), shortages.explained(f"{folder} cannot be read"):
            names = os.listdir(folder or ".")
            return [os.path.join(folder, each) for each in names if pattern.fullmatch(each)]
        return []

    def _read_on(self, file: BinaryIO) -> Iterator[bytes]:
        position, last_bytes = self._places.get(os.fstat(file.fileno()).st_ino, (0, b""))
        file.seek(position - len(last_bytes))
        if file.read(len(last_bytes)) != last_bytes:
            position = file.seek(0)
        unread = b""
        while chunk := file.read(_CHUNK_BYTES):
            unread += chunk
            ends = [end.end() for end in self._record_end.finditer(unread)]
            for start, end in zip([0, *ends], ends, strict=False):
                yield unread[start:end]
            if ends:
                position, unread = position + ends[-1], unread[ends[-1] :]
                self._note(file, position)

    def _note(self, file: BinaryIO, position: int) -> None:
        start = max(0, position - _CHECKED_BYTES)
        last_bytes = os.pread(file.fileno(), position - start, start)
        self._places[os.fstat(file.fileno()).st_ino] = (position, last_bytes)
