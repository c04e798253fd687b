"""Saying that a path does not exist, and whether that would hold at the site too."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import os
import re
import shutil
from pathlib import Path

from personalpool.sites.findings import Finding
from personalpool.slot.setup import is_within
from personalpool.spec.names import did_you_mean
from personalpool.workfiles.text import shown

_MOST_NEIGHBOURS = 200  # among which a near name is looked for


def is_part_of_the_work(path: str | Path, folder: Path) -> bool:
    """Whether the site would have the same there: it is in the work's directory, or beside it."""
    top = folder.parent if len(folder.parts) > 3 else folder
    return is_within(os.path.normpath(path), str(top))


def stand_in_advice(path: str | Path) -> str:
    prefix = Path(*Path(path).parts[:3])
    return f"If the site has it, serve it from a local copy with --stand-in {prefix}=PATH."


def missing(place: Finding, noun: str, path: str | Path, folder: Path) -> Finding:
    """`place`, with a cause and a remedy."""
    if not is_part_of_the_work(path, folder):
        cause = f"The {noun} {os.path.normpath(path)} is not on this machine."
        return dataclasses.replace(place, cause=cause, remedy=stand_in_advice(path), lack=True)
    name = shown(path)
    if near := nearest(path):
        remedy = f"Did you mean {near}?"
    elif noun == "directory":
        remedy = f"Make it, with mkdir -p {name}."
    elif (
        noun == "executable"
        and "/" not in name
        and (program := shutil.which(name, path=os.defpath))
    ):
        remedy = f"HTCondor searches no PATH. Give the whole path, like {program}, or a script."
    else:
        remedy = "Correct its name, or make it."
    return dataclasses.replace(place, cause=f"The {noun} {name} does not exist.", remedy=remedy)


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
