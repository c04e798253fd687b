"""Advice for a path that does not exist."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
from pathlib import Path

from personalpool.spec.names import did_you_mean
from personalpool.workfiles.text import shown

_MOST_NEIGHBOURS = 200  # among which a near name is looked for


def stand_in_advice(path: str | Path) -> str:
    prefix = Path(*Path(path).parts[:3])
    return f"If the site has it, serve it from a local copy. Give: --stand-in {prefix}=PATH"


def nearest(path: str | Path) -> str:
    folder, name = os.path.split(os.path.normpath(path))
    names = [it for it in _listed(folder, _changed_at(folder)) if abs(len(it) - len(name)) < 3]
    near = did_you_mean(name, names, 0.8)
    # The next file of a series is no misspelling.
    is_a_sibling = re.sub(r"\d", "", near) == re.sub(r"\d", "", name)
    return shown(os.path.join(folder, near)) if near and not is_a_sibling else ""


def _changed_at(folder: str) -> int:
    with contextlib.suppress(OSError):
        return os.stat(folder).st_mtime_ns
    return 0


@functools.lru_cache(64)
def _listed(folder: str, changed_at: int) -> list[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [entry.name for entry in itertools.islice(entries, _MOST_NEIGHBOURS)]
    return []
