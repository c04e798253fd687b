"""Reading a text file that a person wrote, in whatever editor."""

from __future__ import annotations

import codecs
import os

from personalpool.errors import OptionError

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def normalize(text: str) -> str:
    """Unix line ends, no byte-order mark, and a newline at the end."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") or not text else text + "\n"


def read(path: str | os.PathLike[str], kind: str, limit_mb: int = 1) -> str:
    """The file's text, normalized. UTF-8, and UTF-16 or UTF-32 with a byte-order mark."""
    name = f"The {kind} {os.fspath(path)}"
    try:
        with open(path, "rb") as file:
            data = file.read(limit_mb * 2**20 + 1)
    except OSError as error:
        raise OptionError(
            f"{name} cannot be read: {error.strerror}.", remedy="Check the path."
        ) from None
    if len(data) > limit_mb * 2**20:
        raise OptionError(f"{name} is over {limit_mb} MB.", remedy=f"Check that it is a {kind}.")
    encoding = next((codec for mark, codec in _MARKS if data.startswith(mark)), "utf-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise OptionError(
            f"{name} is not {encoding.upper()} text.",
            [f"Line {line} has the byte 0x{data[error.start]:02x}: Latin-1 or Windows-1252?"],
            "Save it as UTF-8.",
        ) from None
    if "\0" in text:
        raise OptionError(
            f"{name} is not UTF-8 text.",
            ["It has NUL bytes: a binary file, or UTF-16 without a byte-order mark."],
            "Save it as UTF-8.",
        )
    return normalize(text)
