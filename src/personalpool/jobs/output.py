"""A job's stdout or stderr: read when asked for, and kept if its file is about to be deleted."""

from __future__ import annotations

import contextlib
import io
import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, ClassVar

from personalpool.errors import JobError
from personalpool.jobs import queue

STREAMS = ("stdout", "stderr")
_REMAP = re.compile(r"((?:\\.|[^;=])+)=((?:\\.|[^;])*)")
_SMALL = 4096  # kept in memory
_SPOOL_LIMIT = 2**28  # after which another is begun, so that the room of unused output comes back
_TAIL_BYTES, _LINE_LIMIT = 4096, 300


def path_of(attribute: Callable[[str], Any], stream: str) -> Path | None:
    """Where a job's output goes, by the attributes of its ad. None if it is discarded."""

    def expanded(name: str) -> Any:
        """With its $$() replaced, once the job has been matched."""
        return attribute(f"MATCH_EXP_{name}") or attribute(name)

    directory = Path(attribute("Iwd") or "/")
    if attribute("PersonalPoolRun"):
        return directory / stream
    name = expanded("Out" if stream == "stdout" else "Err") or os.devnull
    # With file transfer, the ad names a file in the sandbox, and where that is put.
    remaps = expanded("TransferOutputRemaps") or ""
    name = next((target for source, target in _remaps(remaps) if source == name), name)
    return None if name == os.devnull else directory / name


def _remaps(text: str) -> Iterator[list[str]]:
    for pair in _REMAP.findall(text):
        yield [re.sub(r"\\(.)", r"\1", side.strip()) for side in pair]


def is_written_in_place(attribute: Callable[[str], Any], stream: str) -> bool:
    """Whether a job that has not ended writes to its file. If not, that may be an older job's."""
    if attribute("PersonalPoolRun"):  # in a new directory
        return True
    if not attribute("NumJobStarts"):
        return False
    if attribute("JobUniverse") in (queue.SCHEDULER, queue.LOCAL):
        return True
    # With IF_NEEDED it depends on the slot.
    transfers = attribute("ShouldTransferFiles") == "YES" or attribute("TransferInStarted")
    return not transfers or attribute("StreamOut" if stream == "stdout" else "StreamErr") is True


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
    """One file of output. Whoever asks for the same path gets the same object, and its copy."""

    __slots__ = ("__weakref__", "_kept", "path")
    _in_use: ClassVar[weakref.WeakValueDictionary[str, Output]] = weakref.WeakValueDictionary()

    def __init__(self, path: str, kept: bytes | None = None) -> None:
        self.path = path
        self._kept: bytes | tuple[_Spool, int, int] | None = kept

    @classmethod
    def at(cls, path: str | Path) -> Output:
        return cls._in_use.setdefault(str(path), cls(str(path)))

    @classmethod
    def keep_all_under(cls, directory: Path) -> None:
        """Make the outputs that are in use outlive their files."""
        for reference in cls._in_use.valuerefs():
            if (output := reference()) and output.path.startswith(f"{directory}/"):
                with contextlib.suppress(JobError, OSError):  # reading it will then say so
                    output._keep()

    def _keep(self) -> None:
        if self._kept is None:
            with self.open() as file:
                small = os.fstat(file.fileno()).st_size <= _SMALL
                self._kept = file.read() if small else _Spool.add(file)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._kept is None:
            return Output.at, (self.path,)
        with self.open() as file:
            return Output, (self.path, file.read())

    def open(self) -> IO[bytes]:
        if isinstance(self._kept, tuple):
            return io.BufferedReader(_Slice(*self._kept))
        if self._kept is not None:
            return io.BytesIO(self._kept)
        try:
            return open(self.path, "rb")
        except OSError as error:
            raise JobError(
                f"The job's output cannot be read from {self.path}: {error.strerror}.",
                remedy="Hold on to a job's result, or read it, before its files are deleted.",
            ) from None

    def last_lines(self, count: int) -> list[str]:
        """For a message, so none if there is no file."""
        with contextlib.suppress(JobError, OSError), self.open() as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            lines = file.read(_TAIL_BYTES).decode(errors="replace").splitlines()
            return [line[:_LINE_LIMIT] for line in lines[-count:]]
        return []
