"""Giving a job a view of the files without the caller's own. A determined job could undo it."""

from __future__ import annotations

import os
import sys

from personalpool.slot.setup import is_within
from personalpool.system.processes import enter_mount_namespace, mount

PRIVATE = ("/tmp", "/var/tmp")  # the job gets empty ones, as with MOUNT_UNDER_SCRATCH

# What any machine has, and the file systems that sites share with their workers.
_SYSTEM = {"usr", "etc", "bin", "sbin", "lib", "lib32", "lib64", "proc", "sys", "dev", "nix", "gnu"}
_SHARED = {"cvmfs", "afs", "eos", "staging", "software"}
# These hold both the machine's and the caller's, so only what the caller uses is covered.
_MIXED = {"var", "opt", "run"}
_SOURCES = ("/usr/src", "/usr/local/src")
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE = 1, 32, 4096, 16384


def to_hide(paths: list[str]) -> list[str]:
    """The directories to cover. Covering the topmost leaves no empty `/home/me` to `cd` into."""
    found = {*PRIVATE, "/dev/shm"}
    disks = [it.path for it in os.scandir("/") if it.is_dir(follow_symlinks=False)]
    for path in {*paths, *map(os.path.realpath, paths), *disks}:
        top, *rest = path.strip("/").split("/")
        is_source = any(is_within(os.path.dirname(path), it) for it in _SOURCES)
        if is_source or (top in _MIXED and rest not in ([], ["lib"])):
            found.add(path)
        elif top and top not in _SYSTEM | _SHARED | _MIXED:
            found.add("/" + top)
    real = {it for it in found if os.path.isdir(it)}
    return sorted(it for it in real if not any(is_within(it, other) for other in real - {it}))


def hide(hidden: list[str], kept: list[str], private: str, mounts: dict[str, str]) -> None:
    """Cover `hidden` for this process and its children. `private` holds their temporary files.

    `mounts` are paths of the site's, each with the local one that is to appear there.
    """
    cwd = os.getcwd()
    enter_mount_namespace()
    sources = {
        it: os.path.join(private, it[1:].replace("/", "_")) for it in PRIVATE if it in hidden
    }
    for source in sources.values():
        os.makedirs(source, exist_ok=True)
    needed = [it for it in kept if os.path.exists(it) and any(is_within(it, h) for h in hidden)]
    sources |= {path: path for path in sorted(needed)} | dict(sorted(mounts.items()))
    # A descriptor still reaches a path after it has been covered.
    opened = {to: f"/proc/self/fd/{os.open(path, os.O_PATH)}" for to, path in sources.items()}
    covers = [path for path in hidden if path not in PRIVATE]
    absent = {"/" + it.split("/")[1] for it in mounts if not os.path.exists(it)} - {*hidden}
    if absent:
        _new_root(os.path.join(private, "root"), absent - _SYSTEM)
    for path in covers:
        mount("tmpfs", path, 0, b"tmpfs")
    for target, source in opened.items():
        os.makedirs(target if os.path.isdir(source) else os.path.dirname(target), exist_ok=True)
        if not os.path.exists(target):
            os.close(os.open(target, os.O_CREAT))
        mount(source, target, _BIND | _RECURSIVE)
    for path in covers:
        if path != "/dev/shm":  # a write to the caller's home must fail, not vanish
            mount("", path, _REMOUNT | _BIND | _READ_ONLY)
    os.chdir(cwd)


def _new_root(root: str, left_out: set[str]) -> None:
    """One in which a directory like /staging can be made."""
    os.makedirs(root, exist_ok=True)
    mount("tmpfs", root, 0, b"tmpfs")
    for entry in os.scandir("/"):
        if entry.is_symlink():
            os.symlink(os.readlink(entry.path), root + entry.path)
        elif entry.is_dir() and entry.path not in left_out:
            os.mkdir(root + entry.path)
            mount(entry.path, root + entry.path, _BIND | _RECURSIVE)
    os.chroot(root)


def main() -> None:
    """A trial, which says on stderr why this machine lets no file be hidden."""
    try:
        hide(["/dev/shm"], [], "", {})
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
