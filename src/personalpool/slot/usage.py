"""How much disk a job uses, counted as a site's quota would."""

from __future__ import annotations

import contextlib
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def files(folder: str, left_out: str) -> Iterator[tuple[str, os.stat_result]]:
    """Every file under `folder`, with its path from there."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if os.path.join(parent, name) != left_out]
        for name in names:
            path = os.path.join(parent, name)
            with contextlib.suppress(OSError):
                yield path[len(folder) + 1 :], os.lstat(path)


def disk_kib(folder: str, left_out: str) -> int:
    blocks = {status.st_ino: status.st_blocks for _, status in files(folder, left_out)}
    return sum(blocks.values()) // 2
