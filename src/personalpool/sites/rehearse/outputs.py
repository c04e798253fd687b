"""What a rehearsal changed in its working copy, and bringing its outputs back."""

from __future__ import annotations

import filecmp
import itertools
import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from personalpool.seal import plan as plans
from personalpool.seal.working_copy import look_at
from personalpool.sites.rehearse.workspace import Workspace
from personalpool.slot.setup import is_placeholder
from personalpool.workfiles.text import shown

DEFAULT_PARENT = "rehearsals"
_BESIDE_ITS_OWN = ".rehearsal"


@dataclass
class Changes:
    made: list[str] = field(default_factory=list)  # the real paths of new and rewritten files
    # Each real file, with "replaced", "deleted", "moved to PATH" or "given another mode".
    real_files: dict[str, str] = field(default_factory=dict)


@dataclass
class Delivery:
    directory: Path | None = None  # None if there was no output
    kept: dict[str, str] = field(default_factory=dict)  # each spared file, and the new one
    refused: list[str] = field(default_factory=list)


def find_changes(workspace: Workspace) -> Changes:
    changes = Changes()
    _compare(workspace, "", changes)
    return changes


def _compare(workspace: Workspace, directory: str, changes: Changes) -> None:
    present = _names(workspace.root + directory)
    for name in sorted(present | _names(workspace.copy.brought + directory)):
        path = f"{directory}/{name}"
        if name == "__pycache__" or workspace.copy.is_left_out(path):
            continue
        now = look_at(workspace.root + path) if name in present else None
        real = look_at(path) if look_at(workspace.copy.brought + path) else None
        if now and stat.S_ISDIR(now.st_mode):
            _compare(workspace, path, changes)
        if now and (
            workspace.is_as_put(path, now) or (real and _is_unchanged(workspace, path, now, real))
        ):
            continue
        if now and is_placeholder(now):
            changes.real_files[shown(workspace.copy.origin(path))] = f"moved to {shown(path)}"
        is_a_new_file = now and stat.S_ISREG(now.st_mode) and not is_placeholder(now)
        if now and real and is_a_new_file and _has_same_content(now, real):
            changes.real_files[shown(path)] = "given another mode"
            continue
        if is_a_new_file:
            changes.made.append(path)
        if real:
            name = shown(path) + ("/" if stat.S_ISDIR(real.st_mode) else "")
            changes.real_files.setdefault(name, "replaced" if now else "deleted")


def _names(directory: str) -> set[str]:
    try:
        return set(os.listdir(directory))
    except OSError:
        return set()


def _is_unchanged(
    workspace: Workspace, path: str, now: os.stat_result, real: os.stat_result
) -> bool:
    if is_placeholder(now):
        return workspace.copy.origin(path) == path
    if stat.S_ISLNK(now.st_mode):
        is_a_real_link = stat.S_ISLNK(real.st_mode) and path not in workspace.plan.direct
        real_text = os.readlink(path) if is_a_real_link else path
        return os.readlink(workspace.root + path) in (
            real_text,
            workspace.copy.link_text(real_text),
        )
    if stat.S_ISREG(now.st_mode):
        return _has_same_content(now, real) and now.st_mode == real.st_mode
    return stat.S_IFMT(now.st_mode) == stat.S_IFMT(real.st_mode)


def _has_same_content(now: os.stat_result, real: os.stat_result) -> bool:
    """A copy is given the real file's time, which any write changes."""
    return (now.st_mtime_ns, now.st_size) == (real.st_mtime_ns, real.st_size)


def deliver(
    workspace: Workspace, made: list[str], folder: Path, out: Path | None, name: str
) -> Delivery:
    """Copy the outputs to `out`, or else to a new directory for this `name`. No file is replaced.

    `folder` is the one that the work runs in. If `out` is the current directory, each output goes
    where a real run would put it.
    """
    delivery, folder = Delivery(), folder.resolve()
    in_place = out is not None and out.resolve() == Path.cwd()
    outputs = {Path(workspace.root + path): Path(path) for path in made}
    if not in_place:
        outputs = {copy: _relative(path, folder) for copy, path in outputs.items()}
    uploads = Path(plans.uploads_dir(workspace.plan.root))
    outputs |= {copy: copy.relative_to(uploads) for copy in uploads.rglob("*") if copy.is_file()}
    if not outputs:
        return delivery
    try:
        delivery.directory = out or _new_directory(name)
    except OSError as error:
        delivery.refused.append(f"{shown(error.filename)} ({error.strerror})")
        return delivery
    for copy, path in outputs.items():
        _copy_back(copy, delivery.directory / path, delivery)
    return delivery


def _relative(path: Path, folder: Path) -> Path:
    return path.relative_to(folder if path.is_relative_to(folder) else "/")


def _new_directory(name: str) -> Path:
    parent = Path(DEFAULT_PARENT).absolute()
    parent.mkdir(exist_ok=True)
    numbers = (each.name.removeprefix(f"{name}-") for each in parent.iterdir())
    number = max((int(text) for text in numbers if text.isdecimal()), default=0)
    while True:
        number += 1
        try:
            (parent / f"{name}-{number}").mkdir()
        except FileExistsError:  # another rehearsal has just taken it
            continue
        return parent / f"{name}-{number}"


def _copy_back(copy: Path, wanted: Path, delivery: Delivery) -> None:
    try:
        path = next(each for each in _with_other_names(wanted) if _is_free_for(each, copy))
        if path != wanted:
            delivery.kept[shown(wanted)] = shown(path)
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            _copy_whole(copy, path)
    except OSError as error:
        delivery.refused.append(f"{shown(wanted)} ({error.strerror})")


def _copy_whole(copy: Path, path: Path) -> None:
    """A full disk must not leave half of an output."""
    try:
        shutil.copyfile(copy, path)
    except OSError:
        path.unlink(missing_ok=True)
        raise
    shutil.copystat(copy, path)


def _with_other_names(path: Path) -> Iterator[Path]:
    yield path
    yield Path(f"{path}{_BESIDE_ITS_OWN}")
    yield from (Path(f"{path}{_BESIDE_ITS_OWN}{number}") for number in itertools.count(2))


def _is_free_for(path: Path, copy: Path) -> bool:
    return not os.path.lexists(path) or (path.is_file() and filecmp.cmp(copy, path, shallow=False))
