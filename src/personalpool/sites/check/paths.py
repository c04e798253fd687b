"""Advice for a path that does not exist."""

from __future__ import annotations

import contextlib
import difflib
import functools
import itertools
import os
import re
import unicodedata
from pathlib import Path

from personalpool.seal.plan import is_the_systems
from personalpool.spec.names import did_you_mean
from personalpool.workfiles.text import shown

_MOST_NEIGHBOURS = 200  # among which a near name is looked for
_MOST_TYPOS = 2  # letters that are wrong, missing or extra
_ALIKE = 0.8  # as difflib measures it
_SERIAL = re.compile(r"\d+|(?<![A-Za-z])[A-Za-z](?![A-Za-z])")  # a number, or a lone letter


def stand_in_advice(path: str | Path) -> str:
    if is_the_systems(str(path)):
        return "If the site has it, install it here too, or name an image in container_image."
    prefix = Path(*Path(path).parts[:3])
    return f"If the site has it, serve it from a local copy. Give: --stand-in {prefix}=PATH"


def nearest(path: str | Path) -> str:
    """The file of which the path may be a misspelling, or an empty string."""
    folder, name = os.path.split(os.path.normpath(path))
    neighbours = _listed(folder, _changed_at(folder))
    composed = unicodedata.normalize("NFC", name)  # macOS writes an accent as a character apart
    for other in neighbours:
        if unicodedata.normalize("NFC", other) == composed and other != name:
            return shown(os.path.join(folder, other))
    candidates = [other for other in neighbours if _may_be_misspelt(name, other)]
    near = did_you_mean(name, candidates, _ALIKE)
    return shown(os.path.join(folder, near)) if near else ""


def _may_be_misspelt(name: str, other: str) -> bool:
    if abs(len(name) - len(other)) > _MOST_TYPOS:
        return False
    if _SERIAL.sub("", name) == _SERIAL.sub("", other) and name.lower() != other.lower():
        return False  # such as the next file of a series
    matcher = difflib.SequenceMatcher(None, name.lower(), other.lower())
    matches = sum(block.size for block in matcher.get_matching_blocks())
    typos = max(len(name), len(other)) - matches
    # `tool.def` is another file than `tool.sif`, though `data.cvs` is `data.csv`.
    has_the_same_suffix = Path(name).suffix == Path(other).suffix
    return typos <= (_MOST_TYPOS if has_the_same_suffix else 1)


def _changed_at(folder: str) -> int:
    with contextlib.suppress(OSError):
        return os.stat(folder).st_mtime_ns
    return 0


@functools.lru_cache(64)
def _listed(folder: str, changed_at: int) -> list[str]:
    """`changed_at` is only a key of the cache."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [entry.name for entry in itertools.islice(entries, _MOST_NEIGHBOURS)]
    return []
