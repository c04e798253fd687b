"""Reading a text file that a person wrote, in whatever editor, and writing one for a person."""

from __future__ import annotations

import json
import os

from personalpool.errors import OptionError


def normalize(text: str) -> str:
    """Unix line ends, no byte-order mark, and a newline at the end."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") or not text else text + "\n"


def read(path: str | os.PathLike[str], kind: str) -> str:
    """The text of a file of up to 1 MB, normalized."""
    return decode(read_bytes(path, kind, 1), f"The {kind} {os.fspath(path)}")


def read_bytes(path: str | os.PathLike[str], kind: str, limit_mb: int) -> bytes:
    name = f"The {kind} {os.fspath(path)}"
    try:
        with open(path, "rb") as file:
            data = file.read(limit_mb * 2**20 + 1)
    except OSError as error:
        what = f"{name} cannot be read: {error.strerror}."
        raise OptionError(what, remedy="Check the path.") from None
    if len(data) > limit_mb * 2**20:
        raise OptionError(f"{name} is over {limit_mb} MB.", remedy=f"Check that it is a {kind}.")
    return data


def encoding_of(data: bytes) -> str:
    return json.detect_encoding(data)


def decode(data: bytes, name: str, errors: str = "strict") -> str:
    """UTF-8, UTF-16 or UTF-32, normalized."""
    try:
        text = data.decode(encoding_of(data), errors)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        byte = error.object[error.start]
        raise OptionError(
            f"{name} is not {error.encoding.upper()} text.",
            [f"Line {line} has the byte 0x{byte:02x}: Latin-1 or Windows-1252?"],
            "Save it as UTF-8.",
        ) from None
    if "\0" in text:
        raise OptionError(f"{name} is not text: it has NUL bytes.", remedy="Check the path.")
    return normalize(text)


def write(path: str | os.PathLike[str], text: str) -> None:
    try:
        with open(path, "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        what = f"{os.fspath(path)} cannot be written: {error.strerror}."
        raise OptionError(what, remedy="Name another file.") from None
