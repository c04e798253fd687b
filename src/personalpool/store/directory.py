"""A pool's directory: making it, recognising it, locking it and deleting it."""

from __future__ import annotations

import contextlib
import dataclasses
import errno
import itertools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from personalpool.errors import DirectoryError, PoolError
from personalpool.keeper import contents
from personalpool.keeper.record import EDITING_LOCK, invites_file, lock_file
from personalpool.spec.pool_spec import PoolSpec
from personalpool.store.layout import COMMON_SUBDIRECTORIES, SUBDIRECTORIES, Layout
from personalpool.system import processes, shortages, storage
from personalpool.system.waiting import Deadline

MANIFEST_FORMAT = 1
_DOMAIN = "personalpool"  # not the host's name, which a laptop changes
_MOST_NAMED = 10  # files in one message


@dataclass(frozen=True)
class Manifest:
    """pool.json: what marks a directory as a pool, and what the pool remembers."""

    id: str
    made: list[str]  # the entries that personalpool made, or ["."] for the directory itself
    uid_domain: str = _DOMAIN
    filesystem_domain: str = _DOMAIN
    spec: PoolSpec = field(default_factory=PoolSpec)  # of the last start that succeeded
    runtime: str | None = None
    head_port: int | None = None
    # Whether the config in `spec` is one program's own, which the next such program replaces.
    config_is_programs: bool = False

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Manifest:
        return cls(
            id=data["id"],
            made=data["made"],
            uid_domain=data.get("uid_domain", _DOMAIN),
            filesystem_domain=data.get("filesystem_domain", _DOMAIN),
            spec=PoolSpec.from_json(data.get("options", {})),
            runtime=data.get("runtime"),
            head_port=data.get("head_port"),
            config_is_programs=data.get("config_is_programs", False),
        )

    def save(self, layout: Layout) -> None:
        data = {
            "id": self.id,
            "made": self.made,
            "uid_domain": self.uid_domain,
            "filesystem_domain": self.filesystem_domain,
            "options": self.spec.to_json(),
            "runtime": self.runtime,
            "head_port": self.head_port,
            "config_is_programs": self.config_is_programs,
        }
        storage.save(layout.manifest_file, data, format=MANIFEST_FORMAT, sync=True)


@contextlib.contextmanager
def explaining_errors(layout: Layout) -> Iterator[None]:
    """Turn an OSError into an error that names its cause. No code of the user's may run inside."""
    try:
        yield
    except storage.NewerFormatError as error:
        raise DirectoryError(
            f"{layout.root} was written by a newer personalpool, and was left untouched.",
            [f"It has {error}."],
            "Upgrade personalpool.",
        ) from None
    except OSError as error:
        if isinstance(error, (PoolError, BrokenPipeError)):  # the latter is the caller's own
            raise
        if shortage := shortages.error_for(error.errno, f"{layout.subject} cannot be used"):
            raise shortage from error
        if not _concerns(layout, error):
            what = f"{error.filename or 'A file'} cannot be used: {error.strerror or error}."
            raise PoolError(what) from error
        full = error.errno in storage.DISK_FULL
        raise DirectoryError(
            f"The directory {layout.root} " + ("is full." if full else "cannot be used."),
            [f"{error.filename or layout.root}: {error.strerror}"],
            "Free some space, or choose another directory."
            if full
            else "Make it a directory that you can write to, or choose another.",
        ) from None


def _concerns(layout: Layout, error: OSError) -> bool:
    """Whether the error is about the pool's directory, and not about some other file."""
    if not isinstance(error.filename, (str, os.PathLike)):  # a write or a lock names no file
        return error.errno in (*storage.DISK_FULL, errno.EIO, errno.ENOLCK)
    names = [Path(name) for name in (error.filename, error.filename2) if name]
    roots = (layout.root, layout.root.resolve())
    return any(
        path.is_relative_to(root) or path in root.parents for path in names for root in roots
    )


def require_space(layout: Layout) -> None:
    """Before work that a daemon or a tool would fail at, with a less telling message."""
    if storage.is_full(layout.root):
        with explaining_errors(layout):
            raise OSError(errno.ENOSPC, "Its disk has under 2 MiB free")


def read_manifest(layout: Layout) -> Manifest | None:
    with explaining_errors(layout):
        _check_owner(layout)
        try:
            data = storage.load(layout.manifest_file, format=MANIFEST_FORMAT)
            return None if data is None else Manifest.from_json(data)
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise DirectoryError(
                f"{layout.manifest_file} is damaged, or is not a pool's.",
                [str(error)],
                "Move that file away. A pool then opens with its queue and default options.",
            ) from None


def remembered_runtime(layout: Layout) -> str | None:
    with contextlib.suppress(DirectoryError):
        if manifest := read_manifest(layout):
            return manifest.runtime
    return None


@contextlib.contextmanager
def editing(layout: Layout) -> Iterator[None]:
    """Keep other processes and threads from changing or starting the pool meanwhile."""
    with explaining_errors(layout):
        fd = os.open(lock_file(layout.root), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if not Deadline(60).until(lambda: processes.try_lock(fd, EDITING_LOCK)):
                raise DirectoryError(
                    f"Another process has been changing {layout.root} for a minute.",
                    remedy="End or resume that process, then try again.",
                )
            if os.fstat(fd).st_nlink == 0:
                raise FileNotFoundError(errno.ENOENT, "It was deleted meanwhile", layout.root)
            yield
        finally:
            processes.unlock(fd, EDITING_LOCK)
            os.close(fd)


@contextlib.contextmanager
def opened(layout: Layout, *, ours: bool = False) -> Iterator[Manifest]:
    """Make the directory a pool if it is not one yet, and hold it for editing."""
    root = layout.root
    with explaining_errors(layout):
        root.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            root.mkdir(0o700)
            ours = True
        if not root.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, "Not a directory", root)
        if read_manifest(layout) is None:
            _check_nothing_in_the_way(layout)
        require_space(layout)
        with editing(layout):
            manifest = stored = read_manifest(layout)
            manifest = manifest or _adopt(layout)
            manifest = dataclasses.replace(manifest, made=["."]) if ours else manifest
            if manifest != stored:
                manifest.save(layout)
            for name in SUBDIRECTORIES:
                (root / name).mkdir(0o700, exist_ok=True)
                if not os.access(root / name, os.W_OK):
                    raise PermissionError(errno.EACCES, "Permission denied", str(root / name))
                if stored is None:
                    (root / name).chmod(0o700)
            yield manifest


def _check_owner(layout: Layout) -> None:
    with contextlib.suppress(FileNotFoundError):
        if (owner := layout.root.stat().st_uid) != os.geteuid():
            raise DirectoryError(
                f"The directory {layout.root} belongs to another user (uid {owner}).",
                remedy="Run as that user, or choose a directory of your own.",
            )


def _check_nothing_in_the_way(layout: Layout) -> None:
    """A start replaces the config and empties execute/, so neither may be the user's own."""
    root = layout.root
    has_folders = all((root / name).is_dir() for name in COMMON_SUBDIRECTORIES)
    if has_folders and (layout.config_file.exists() or os.path.exists(lock_file(root))):
        return  # a pool of htcondor2.personal, or one that has lost its manifest
    taken = [name for name in SUBDIRECTORIES if _holds_anything(root / name)]
    files = (layout.config_file, Path(invites_file(root)))
    taken += [file.name for file in files if os.path.lexists(file)]
    if storage.tail(lock_file(root), 1):  # ours is empty
        taken.append(os.path.basename(lock_file(root)))
    # With a manifest by now, another process has just made the pool.
    if taken and not layout.manifest_file.exists():
        raise DirectoryError(
            f"{root} is not a pool, but already has {', '.join(taken)}.",
            remedy="Move that away, or choose an empty or new directory.",
        )


def _holds_anything(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else os.path.lexists(path)


def _adopt(layout: Layout) -> Manifest:
    """A manifest for a directory that was there before: empty, a person's, or another pool's."""
    root = layout.root
    present = {path.name for path in root.iterdir()} - {"pool.lock", layout.owner_file.name}
    if not present or layout.queue_file.exists():
        root.chmod(0o700)
    made = [name for name in (*SUBDIRECTORIES, "condor_config") if name not in present]
    if "condor_config" in present:
        names = (f"condor_config.orig{number or ''}" for number in itertools.count())
        shutil.copy(layout.config_file, root / next(name for name in names if name not in present))
        made = []  # another program's pool, which is not ours to delete
    # Queued jobs belong to user@domain and ask for a file system by name: keep both.
    queue = layout.queue_file.read_bytes() if layout.queue_file.exists() else b""
    user = re.search(rb'^103 \S+ User "[^"@]+@([\w.-]+)"', queue, re.MULTILINE)
    filesystem = re.search(rb'^103 \S+ FileSystemDomain "([\w.-]+)"', queue, re.MULTILINE)
    domains = [found[1].decode() if found else _DOMAIN for found in (user, filesystem)]
    return Manifest(os.urandom(8).hex(), made, domains[0], domains[1])


def deletable(layout: Layout) -> Manifest:
    manifest = read_manifest(layout)
    if manifest is None or not manifest.made:
        raise DirectoryError(
            f"{layout.root} is not a pool that personalpool made, so it was not deleted.",
            remedy="`pool ls` lists the pools. Delete any other directory yourself.",
        )
    return manifest


def delete(layout: Layout) -> None:
    """Delete what personalpool made, and nothing else. The caller holds `editing`."""
    made = deletable(layout).made
    contents.delete(layout.root.resolve(), made, temporary=layout.is_temporary)


def left_over(layout: Layout) -> list[Path]:
    """What `delete` has left."""
    with explaining_errors(layout):
        return [layout.root / path for path in contents.left_over(layout.root)]


def first_few(names: Sequence[str]) -> list[str]:
    """The first few names, as the details of a message."""
    more = len(names) - _MOST_NAMED
    return [*names[:_MOST_NAMED], f"and {more} more"] if more > 0 else list(names)


def describe_left(root: Path, left: Sequence[Path]) -> str:
    names = ", ".join(first_few([str(path.relative_to(root)) for path in left]))
    return f"{root} stays, with what the pool did not make: {names}"
