"""Deleting a pool."""

from __future__ import annotations

import contextlib
from pathlib import Path

from personalpool.control.snapshot import observe
from personalpool.errors import DirectoryError, PoolInUseError
from personalpool.keeper import contents
from personalpool.spec import units
from personalpool.store import directory
from personalpool.store.layout import Layout
from personalpool.system import processes


def check(layout: Layout, *, force: bool) -> None:
    directory.deletable(layout)
    if force:
        return
    snapshot = observe(layout)
    objections = ["is running"] if snapshot.running else []
    if jobs := sum(schedd.stored_counts().total() for schedd in snapshot.daemons.schedds):
        objections.append(f"has {units.counted(jobs, 'job')}")
    if objections:
        raise PoolInUseError(
            f"{layout.subject} {' and '.join(objections)}.",
            remedy="Add --force, or force=True, to delete it anyway.",
        )


def delete(layout: Layout) -> None:
    """Delete what personalpool made of a pool that is at rest."""
    if not layout.manifest_file.exists():
        return  # its stop has done so, as it does for a temporary pool
    with directory.editing(layout):
        # Besides the pool itself, another may be running on a runtime in its directory.
        if observe(layout).running or processes.masters_from(str(layout.root)):
            what = f"{layout.subject} was not deleted: a running pool is using files in it."
            raise PoolInUseError(what, remedy="Stop that pool first.")
        directory.delete(layout)


def delete_scratch(layout: Layout) -> list[Path]:
    """Returns the user's files, for whose sake the directory stays."""
    if layout.manifest_file.exists():
        try:
            delete(layout)
        except PoolInUseError:
            return []
    else:  # an interrupt came as the directory was being made or deleted
        with contextlib.suppress(DirectoryError), directory.explaining_errors(layout):
            contents.delete(layout.root, temporary=True)
    return directory.left_over(layout)
