"""Small files that must never be seen half written. Standard library only: the keeper uses it."""

from __future__ import annotations

import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    StrPath = str | os.PathLike[str]

FORMAT = 1


class NewerFormatError(Exception):
    """The file was written by a later release."""


def replace(path: StrPath, text: str, *, sync: bool = False) -> None:
    """Put `text` at `path` in one step, readable by its owner alone."""
    draft = f"{os.fspath(path)}.{os.urandom(4).hex()}.new"
    try:
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with open(fd, "w", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
            if sync:
                file.flush()
                os.fsync(fd)
        os.replace(draft, path)
    except BaseException:
        if os.path.exists(draft):
            os.unlink(draft)
        raise


def save(path: StrPath, data: dict[str, Any], *, sync: bool = False) -> None:
    replace(path, json.dumps({"format": FORMAT, **data}, indent=1) + "\n", sync=sync)


def load(path: StrPath) -> dict[str, Any] | None:
    """What `save` stored, or None if there is no file. Raises ValueError for a damaged one."""
    try:
        with open(path, encoding="utf-8") as file:
            data = json.load(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise ValueError("it has no format version")
    if (version := data.pop("format")) > FORMAT:
        raise NewerFormatError(f"format {version}; this release reads up to format {FORMAT}")
    return data
