"""The text of a submit file, a DAG or a list of items, by its lines."""

from __future__ import annotations

import functools
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, TypeVar

from personalpool.errors import OptionError
from personalpool.spec import textfile

FILE_LIMIT_MB = 100
BLANKS = " \t\r\f\v"  # to HTCondor, a no-break space is a letter like any other


class Span(Protocol):
    """Some lines of a file, which count from 1."""

    @property
    def first(self) -> int: ...

    @property
    def last(self) -> int: ...


_Span = TypeVar("_Span", bound=Span)
_File = TypeVar("_File", bound="WorkFile")


class WorkFile:
    """`text` is what the author meant: it has Unix line ends and no byte-order mark."""

    KIND = "item list"  # for messages

    def __init__(self, path: Path, text: str, *, saved: bytes | None = None) -> None:
        self.path, self.text = path, text
        self.saved = saved  # the bytes of the file, if it was read from one

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @classmethod
    def read(cls: type[_File], path: str | os.PathLike[str]) -> _File:
        """Raises `OptionError` for a file that cannot be read, is too large or is not text."""
        if _is_a_pipe(path):
            data = cls._read_pipe(os.fspath(path))
        else:
            data = textfile.read_bytes(path, cls.KIND, FILE_LIMIT_MB)
        text = textfile.decode(data, f"The {cls.KIND} {os.fspath(path)}", errors="surrogateescape")
        return cls(Path(path).absolute(), text, saved=data)

    @classmethod
    def _read_pipe(cls, path: str) -> bytes:
        """An ordinary `open` would wait for ever for a writer."""
        limit = FILE_LIMIT_MB * 2**20
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
                os.set_blocking(pipe.fileno(), True)
                data = pipe.read(limit + 1)
        except OSError as error:
            what = f"The {cls.KIND} {path} cannot be read: {error.strerror}."
            raise OptionError(what, remedy="Name a file.") from None
        if not 0 < len(data) <= limit:
            amount = f"over {FILE_LIMIT_MB} MB" if data else "nothing"
            what = f"The {cls.KIND} {path} is a pipe that gives {amount}."
            raise OptionError(what, remedy="Name a file.")
        return data

    @classmethod
    def read_regular(cls: type[_File], path: str | os.PathLike[str]) -> _File:
        """Like `read`, for a file that HTCondor will read too, which rules out a pipe."""
        if os.path.exists(path) and not os.path.isfile(path):
            what = f"The {cls.KIND} {shown(os.fspath(path))} is not a file."
            raise OptionError(what, remedy="Name a file.")
        return cls.read(path)

    @property
    def name(self) -> str:
        return shown(self.path)

    @property
    def encoding(self) -> str:
        return textfile.encoding_of(self.saved or b"")

    @functools.cached_property
    def is_readable_as_saved(self) -> bool:
        """Whether HTCondor reads `text` from the file itself.

        It takes any bytes and CRLF, but no byte-order mark, UTF-16 or bare CR.
        """
        if self.saved is None or not os.path.isfile(self.path):  # a pipe cannot be read twice
            return False
        return encode(self.text).rstrip(b"\n") == self.saved.replace(b"\r\n", b"\n").rstrip(b"\n")

    def replaced(self, texts: Mapping[_Span, str]) -> str:
        """With other text for some spans. If each is one line, other lines keep their places."""
        lines = list(self.lines)
        for span, text in texts.items():
            lines[span.first - 1 : span.last] = [text, *[""] * (span.last - span.first)]
        return "\n".join(lines)


def _is_a_pipe(path: str | os.PathLike[str]) -> bool:
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def save(path: Path, text: str) -> Path:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(encode(text))
    return path


def shown(path: str | Path) -> str:
    """A path as the user would write it here."""
    return os.path.normpath(path).removeprefix(os.getcwd().rstrip("/") + "/")
