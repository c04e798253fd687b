"""A job's stdout or stderr: read when asked for, and kept if its file is about to be deleted."""

from __future__ import annotations

import contextlib
import io
import os
import re
import shutil
import stat
import tempfile
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from personalpool.errors import JobError
from personalpool.system import shortages

_SMALL = 4096  # kept in memory
_SPOOL_LIMIT = 2**28  # after which another is begun, so that the room of unused output comes back
_TAIL_BYTES, _LINE_LIMIT = 4096, 300
_ROUNDING_SECONDS = 2  # of a job's CompletionDate
_CLOCK_SKEW_SECONDS = 30  # a file server's clock may be that far ahead

# A terminal's sequences, as for colours, links and titles, even if cut short, and other controls.
_FOR_A_TERMINAL = re.compile(
    r"\x1b(\[[0-?]*[ -/]*[@-~]?|\][^\x07\x1b\n]*|[ -/]*[0-~])?|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)

_Stamp = tuple[int, int]
_OVERWRITTEN = (-1, -1)


class _Spool:
    """A file without a name, which holds many outputs on one descriptor."""

    _current: Callable[[], _Spool | None] = staticmethod(lambda: None)
    _lock = threading.Lock()

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._pid = os.getpid()
        weakref.finalize(self, self.file.close)

    @classmethod
    def add(cls, source: IO[bytes]) -> tuple[_Spool, int, int]:
        """Returns where the copy begins and ends."""
        with cls._lock:
            spool = cls._current()
            if spool is None or spool._pid != os.getpid() or spool.file.tell() > _SPOOL_LIMIT:
                spool = cls()
                cls._current = weakref.ref(spool)
            start = spool.file.tell()
            shutil.copyfileobj(source, spool.file, 2**20)
            return spool, start, spool.file.tell()


class _Slice(io.RawIOBase):
    def __init__(self, spool: _Spool, start: int, end: int) -> None:
        self._spool, self._start, self._size, self._position = spool, start, end - start, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        if origin + offset < 0:
            raise ValueError("negative seek position")
        self._position = origin + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = max(0, min(len(buffer), self._size - self._position))
        data = os.pread(self._spool.file.fileno(), wanted, self._start + self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


class Output:
    """One job's file of output. It gives that job's bytes, or raises."""

    __slots__ = ("__weakref__", "_kept", "_stamp", "is_in_the_pool", "path")

    def __init__(self, path: str, stamp: _Stamp | None = None, kept: bytes | None = None) -> None:
        self.path = path
        self.is_in_the_pool = False
        self._stamp = stamp  # of the file as the job left it, if that is known
        self._kept: bytes | tuple[_Spool, int, int] | None = kept

    def note_overwritten(self) -> None:
        self._stamp = _OVERWRITTEN

    def keep(self) -> None:
        """Copy the output, so that it outlives its file. If that fails, `open` will say so."""
        if self._kept is None:
            with (
                contextlib.suppress(JobError, OSError),
                shortages.explained("The job's output cannot be saved"),
                self.open() as file,
            ):
                small = os.fstat(file.fileno()).st_size <= _SMALL
                self._kept = file.read() if small else _Spool.add(file)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle has the bytes that would go with the pool's directory."""
        if self.is_in_the_pool or self._kept is not None:
            with contextlib.suppress(JobError), self.open() as file:
                return Output, (self.path, None, file.read())
        return Output, (self.path, self._stamp)

    def open(self) -> IO[bytes]:
        if isinstance(self._kept, tuple):
            return io.BufferedReader(_Slice(*self._kept))
        if self._kept is not None:
            return io.BytesIO(self._kept)
        try:
            if self._stamp not in (None, _stamp_of(os.stat(self.path))):
                raise JobError(
                    f"The job's output is gone: {self.path} has been written to since it began.",
                    remedy="Give each job a file of its own, as with out.$(ClusterId).$(ProcId).",
                )
            with shortages.explained("The job's output cannot be read"):
                return open(self.path, "rb")
        except OSError as error:
            raise JobError(
                f"The job's output cannot be read from {self.path}: {error.strerror}.",
                remedy="Hold on to a job's result, or read it, before its files are deleted.",
            ) from None

    def last_lines(self, count: int) -> list[str]:
        """The last lines, for a message. There are none if the file is missing."""
        with contextlib.suppress(JobError, OSError), self.open() as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = file.read(_TAIL_BYTES).decode(errors="replace").splitlines()
            plain = map(without_terminal_codes, lines[-count:])
            return [without_tokens(line)[:_LINE_LIMIT] for line in plain]
        return []


def without_terminal_codes(text: str) -> str:
    """Without the colour codes and other controls that a job wrote for a terminal."""
    return _FOR_A_TERMINAL.sub("", text)


def without_tokens(text: str) -> str:
    """Mask any JWT in the text. A job may print its token, which no report may hold."""
    return re.sub(r"eyJ[\w-]+\.[\w-]+\.[\w-]*", "<token>", text)


def _stamp_of(status: os.stat_result) -> _Stamp:
    return status.st_size, status.st_mtime_ns


class Outputs:
    """Makes the `Output`s of one pool's jobs, and knows those in use that are in its directory."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._in_use: weakref.WeakValueDictionary[str, Output] = weakref.WeakValueDictionary()

    def at(self, file: Path | str, completed_at: float | None = None) -> Output:
        path = str(file)
        if path.startswith(f"{self._root}/jobs.d/"):  # no other job has this file
            output = self._in_use.setdefault(path, Output(path))
            output.is_in_the_pool = True
            return output
        output = Output(path, _stamp_at_the_end(path, completed_at))
        if path.startswith(f"{self._root}/"):
            output.is_in_the_pool = True
            self._in_use[f"{path} {id(output)}"] = output
        return output

    def keep_all(self, under: Path | None = None) -> None:
        # valuerefs() is a copy, which other threads do not disturb.
        for reference in self._in_use.valuerefs():
            if (output := reference()) and output.path.startswith(f"{under or self._root}/"):
                output.keep()


def _stamp_at_the_end(path: str, completed_at: float | None) -> _Stamp | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    may_be_remote = os.major(status.st_dev) == 0  # as is any file system without a device
    slack = _CLOCK_SKEW_SECONDS if may_be_remote else _ROUNDING_SECONDS
    is_newer = completed_at and status.st_mtime > completed_at + slack
    return _OVERWRITTEN if is_newer else _stamp_of(status)
