"""Hiding the caller's own files from a job. A determined job could undo it."""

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
    disks = [entry.path for entry in os.scandir("/") if entry.is_dir(follow_symlinks=False)]
    for path in {*paths, *map(os.path.realpath, paths), *disks}:
        top, *rest = path.strip("/").split("/")
        is_source = any(is_within(os.path.dirname(path), folder) for folder in _SOURCES)
        if is_source or (top in _MIXED and rest not in ([], ["lib"])):
            found.add(path)
        elif top and top not in _SYSTEM | _SHARED | _MIXED:
            found.add("/" + top)
    real = {path for path in found if os.path.isdir(path)}
    return sorted(
        path for path in real if not any(is_within(path, other) for other in real - {path})
    )


def hide(hidden: list[str], kept: list[str], private: str, mounts: dict[str, str]) -> None:
    """Cover `hidden` for this process and its children. `private` holds their temporary files.

    `mounts` are paths of the site's, each with the local one that is to appear there.
    """
    cwd = os.getcwd()
    enter_mount_namespace()
    sources = {
        path: os.path.join(private, path[1:].replace("/", "_"))
        for path in PRIVATE
        if path in hidden
    }
    for source in sources.values():
        os.makedirs(source, exist_ok=True)
    needed = [
        path
        for path in kept
        if os.path.exists(path) and any(is_within(path, top) for top in hidden)
    ]
    sources |= {path: path for path in sorted(needed)} | dict(sorted(mounts.items()))
    # A descriptor still reaches a path after it has been covered.
    opened = {to: f"/proc/self/fd/{os.open(path, os.O_PATH)}" for to, path in sources.items()}
    covers = [path for path in hidden if path not in PRIVATE]
    absent = {"/" + path.split("/")[1] for path in mounts if not os.path.exists(path)} - {*hidden}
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
    """Move to a copy of the root directory, in which one like /staging can be made."""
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
    """Try to hide a directory. If this machine does not allow that, say why on stderr."""
    try:
        hide(["/dev/shm"], [], "", {})
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}")
