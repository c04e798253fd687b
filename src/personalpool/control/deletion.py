"""Deleting a pool: on request, or because it is a temporary one that has ended.

A temporary pool's owner deletes its directory after a clean stop, and the keeper does if the owner
is killed. For the moments in which there is no keeper, the owner holds a lock on a file in the
directory, and the next pool to start deletes each directory whose lock is free. A directory that
is to stay has no such file.
"""

from __future__ import annotations

import contextlib
import enum
import logging
import os
import stat
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from personalpool.control import stop
from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import DirectoryError, PoolError, PoolInUseError
from personalpool.keeper import contents
from personalpool.spec import units
from personalpool.state import PersonalPoolState
from personalpool.store import directory
from personalpool.store.layout import TEMPORARY_PREFIX, Layout
from personalpool.system import processes, realtime

log = logging.getLogger(__name__)

_CLAIM_SECONDS = 60  # far more than lies between making a directory and locking its file


def check(layout: Layout, *, force: bool) -> None:
    """Refuse a directory that is no pool and, without `force`, a pool that runs or has jobs."""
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


def _delete_scratch(layout: Layout) -> list[Path]:
    """Delete a temporary pool. Returns the user's files, which stay in its directory."""
    if layout.manifest_file.exists():
        try:
            delete(layout)
        except PoolInUseError:
            return []
    else:  # an interrupt came as the directory was being made or deleted
        with contextlib.suppress(DirectoryError), directory.explaining_errors(layout):
            contents.delete(layout.root, temporary=True)
    return directory.left_over(layout)


class Disposal(enum.Enum):
    DELETE_UNLESS_FAILED = enum.auto()
    DELETE = enum.auto()  # even if it failed, because the user killed or deleted it
    KEEP_FOR_LOGS = enum.auto()  # until it is started again
    KEEP = enum.auto()
    GONE = enum.auto()


class ScratchDirectory:
    def __init__(self, layout: Layout, before_deletion: Callable[[], None]) -> None:
        self._before_deletion = before_deletion
        self._layout = layout
        self._owner_file: BinaryIO | None = None
        self.disposal = Disposal.DELETE_UNLESS_FAILED

    def decide(self, disposal: Disposal) -> None:
        """Choose what becomes of the directory. Once that is `KEEP`, it stays so."""
        if self.disposal is Disposal.KEEP:
            return
        self.disposal = disposal
        if disposal is Disposal.DELETE_UNLESS_FAILED:
            self._claim()
        elif disposal in (Disposal.KEEP, Disposal.KEEP_FOR_LOGS):
            spare(self._layout)
            self._unlock()

    def settle(self, before_stop: Snapshot) -> None:
        """Delete or keep the directory, now that the pool has stopped."""
        failed = before_stop.state is PersonalPoolState.FAILED
        if failed and self.disposal is Disposal.DELETE_UNLESS_FAILED:
            self.decide(Disposal.KEEP_FOR_LOGS)
            reason, logs = before_stop.reason, before_stop.daemons.log_dir
            log.warning("A pool failed. %s Its logs are kept in %s", reason, logs)
        if self.disposal in (Disposal.DELETE, Disposal.DELETE_UNLESS_FAILED):
            self._before_deletion()
            if left := _delete_scratch(self._layout):
                log.warning("%s", directory.describe_left(self._layout.root, left))
            if not self._layout.manifest_file.exists():
                self.disposal = Disposal.GONE
                self._unlock()

    def _claim(self) -> None:
        """Make the directory, and mark it as one that goes with this process."""
        if self._owner_file and os.fstat(self._owner_file.fileno()).st_nlink:
            return
        self._unlock()
        try:
            with directory.explaining_errors(self._layout):
                self._layout.root.mkdir(0o700, parents=True, exist_ok=True)
                self._owner_file = self._layout.owner_file.open("ab", buffering=0)
                weakref.finalize(self, self._owner_file.close).atexit = False
                processes.try_lock(self._owner_file.fileno())  # or else a parent process has it
                self._owner_file.write(b"%d\n" % os.getpid())  # so an empty file is not locked yet
        except BaseException:
            spare(self._layout)
            self._unlock()
            with contextlib.suppress(OSError):
                self._layout.root.rmdir()
            raise

    def _unlock(self) -> None:
        if self._owner_file:
            self._owner_file.close()
            self._owner_file = None


def spare(layout: Layout) -> None:
    """Keep `delete_abandoned` away from this pool."""
    if layout.is_temporary:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            layout.owner_file.unlink()


def delete_abandoned() -> None:
    """Delete the temporary pools whose owners were killed. What cannot be deleted stays."""
    try:
        parent = tempfile.gettempdir()
        names = [name for name in os.listdir(parent) if name.startswith(TEMPORARY_PREFIX)]
    except OSError:
        return
    for layout in (Layout(Path(parent, name)) for name in names):
        with contextlib.suppress(OSError, PoolError):
            status = layout.root.lstat()
            is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
            if is_ours and layout.is_temporary:
                _delete_if_abandoned(layout, realtime.now() - status.st_mtime > _CLAIM_SECONDS)


def _delete_if_abandoned(layout: Layout, is_old: bool) -> None:
    if not layout.owner_file.exists():
        if is_old:
            layout.root.rmdir()  # which fails unless it is empty
        return
    with layout.owner_file.open("r+b", buffering=0) as file:
        is_being_claimed = not (file.read(1) or is_old)
        if is_being_claimed or not processes.try_lock(file.fileno()):
            return
        if not layout.owner_file.exists():
            return  # its owner chose to keep it just now
        snapshot = observe(layout)
        # The record says FAILED only of a pool that failed by itself, whose logs tell why.
        if snapshot.running or snapshot.record.state is PersonalPoolState.FAILED:
            return
        with directory.editing(layout):
            stop.sweep_remains(observe(layout))
        _delete_scratch(layout)
