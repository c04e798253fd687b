"""Small files that must never be seen half written. Standard library only: the keeper uses it."""

from __future__ import annotations

import contextlib
import errno
import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    StrPath = str | os.PathLike[str]

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_LEAST_FREE_BYTES = 2 * 2**20  # what the daemons write as they start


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


def encode(data: dict[str, Any], *, format: int) -> str:
    return json.dumps({"format": format, **data}, indent=1) + "\n"


def save(path: StrPath, data: dict[str, Any], *, format: int, sync: bool = False) -> None:
    replace(path, encode(data, format=format), sync=sync)


def load(path: StrPath, *, format: int) -> dict[str, Any] | None:
    """What `save` stored, in `format` or an earlier one, or None if there is no file.

    Raises ValueError for a damaged file.
    """
    try:
        with open(path, encoding="utf-8") as file:
            data = json.load(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not isinstance(data, dict) or not isinstance(data.get("format"), int):
        raise ValueError("it has no format version")
    if data["format"] > format:
        raise NewerFormatError(f"format {data['format']}; this release reads up to format {format}")
    return data


def tail(path: StrPath, size: int) -> bytes:
    """The last bytes of a file, and none of one that cannot be read."""
    with contextlib.suppress(OSError), open(path, "rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - size))
        return file.read(size)
    return b""


def is_full(directory: StrPath) -> bool:
    """Whether the disk that holds `directory` has too little room for a pool to work."""
    try:
        disk = os.statvfs(directory)
    except OSError:
        return False
    free_blocks = disk.f_bfree if os.geteuid() == 0 else disk.f_bavail
    return bool(disk.f_blocks) and free_blocks * disk.f_frsize < _LEAST_FREE_BYTES


def remove(path: StrPath) -> None:
    """Delete a file or a tree, also one in which a job has left read-only directories.

    A link is deleted, and never followed.
    """
    import shutil  # here, because it would add a third to the keeper's start

    if not os.path.lexists(path):
        return
    if os.path.islink(path) or not os.path.isdir(path):
        os.unlink(path)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        os.chmod(path, 0o700)
        for parent, names, _ in os.walk(path):
            for name in names:
                folder = os.path.join(parent, name)
                if not os.path.islink(folder):
                    os.chmod(folder, 0o700)
        shutil.rmtree(path)
