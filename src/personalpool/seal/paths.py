"""Following a sealed process's path, as the kernel would if the working copy were in its place.

A directory is known by its inode, and not by its name. So a job from which the user's files are
hidden does not reach their copy, and a container reaches it wherever it is mounted.
"""

from __future__ import annotations

import errno
import os
import re
import stat
from typing import NamedTuple

from personalpool.seal.plan import SealPlan
from personalpool.seal.syscalls import AT_FDCWD
from personalpool.seal.working_copy import WorkingCopy, look_at
from personalpool.slot.setup import is_within

# Any program may put a file of its own into these. What others have there is not its own.
SCRATCH = ("/tmp", "/var/tmp", "/dev/shm")
_MOST_LINKS = 40
_OWN_LINK = re.compile(r"(?:self|thread-self)/(cwd|fd/\d+)(?:/(.*))?", re.DOTALL)


class Place(NamedTuple):
    """Where a path leads."""

    path: str  # in the copy, the real path that it stands for. Else the process's own name for it.
    in_copy: bool
    redirected: bool  # whether the kernel itself would have gone elsewhere
    status: os.stat_result | None  # from `lstat`. None if nothing is there yet.


_ROOT = Place("", False, False, None)


class OutOfSightError(Exception):
    """The path leads into /proc, or to what has no name, such as a pipe."""


class Resolver:
    def __init__(self, plan: SealPlan, copy: WorkingCopy) -> None:
        self._copy, self._direct = copy, set(plan.direct)
        self._private = {_inode(os.stat(path)): path for path in plan.private}
        self._scratch = {
            _inode(os.stat(path)): os.path.realpath(path) for path in SCRATCH if os.path.isdir(path)
        }
        # A slot mounts the copy of a stand-in at the site's path.
        served = [path for path in plan.stand_ins.values() if os.path.isdir(copy.root + path)]
        self._copied = {_inode(os.stat(copy.root + path)): path for path in ("", *served)}
        self._site_paths = set(map(first_absent, plan.stand_ins))
        self._mounts = os.readlink("/proc/self/ns/mnt")
        self._opened: set[str] = set()

    def on_disk(self, pid: int, place: Place) -> str:
        """The path by which the watcher reaches it."""
        start = self._copy.root if place.in_copy else f"/proc/{pid}/root"
        return start + (place.path or "/")

    def resolve(self, pid: int, directory: int, path: str, *, follow: bool) -> Place:
        """Raises OSError as the kernel would, or `OutOfSightError`."""
        if path.startswith("/"):
            trail, names = [_ROOT], path.split("/")[::-1]
        else:
            start = "cwd" if directory == AT_FDCWD else f"fd/{directory}"
            base = read_own_link(pid, start)
            trail, names = self._begin(f"{base}/{path}" if path else base)
        links = 0
        while names:
            name = names.pop()
            if name in ("", "."):
                continue
            if name == "..":
                trail = trail[:-1] or trail
                continue
            if name == "proc" and len(trail) == 1:
                trail, names = self._begin(_through_proc(pid, names))
                continue
            place = self._step(pid, trail[-1], name)
            is_last = not any(names)
            if place.status and stat.S_ISLNK(place.status.st_mode) and (follow or names):
                if (links := links + 1) > _MOST_LINKS:
                    raise OSError(errno.ELOOP, path)
                trail = self._follow(pid, place, trail, names)
            elif place.status and (stat.S_ISDIR(place.status.st_mode) or not names):
                trail.append(place)
            elif is_last and not place.status:
                return place
            else:
                raise OSError(errno.ENOTDIR if place.status else errno.ENOENT, path)
        last = trail[-1]
        return last if last.status else last._replace(status=look_at(self.on_disk(pid, last)))

    def _begin(self, path: str) -> tuple[list[Place], list[str]]:
        """Where a link's absolute target begins, and its other names, last first."""
        trail = [_ROOT]
        if is_within(path, self._copy.root):  # which the process's own mounts may not show
            trail.append(Place("", True, False, None))
            path = path.removeprefix(self._copy.root)
        return trail, path.split("/")[::-1]

    def _follow(self, pid: int, link: Place, trail: list[Place], names: list[str]) -> list[Place]:
        target = os.readlink(self.on_disk(pid, link))
        if target.startswith("/"):
            trail, first_names = self._begin(target)
        else:
            first_names = target.split("/")[::-1]
        names += first_names
        return [place._replace(redirected=True) for place in trail] if link.redirected else trail

    def _step(self, pid: int, parent: Place, name: str) -> Place:
        path = f"{parent.path}/{name}"
        if parent.in_copy and not (parent.redirected and path in self._direct):
            return Place(path, True, parent.redirected, self._copy.bring(path))
        if path in self._site_paths and os.readlink(f"/proc/{pid}/ns/mnt") == self._mounts:
            return Place(path, True, True, self._copy.bring(path))
        status = look_at(f"/proc/{pid}/root{path}")
        if not status and parent.status and (scratch := self._scratch.get(_inode(parent.status))):
            return self._enter(f"{scratch}/{name}")
        if status and _inode(status) in self._copied and self._is_still_there(status):
            return Place(self._copied[_inode(status)], True, parent.redirected, status)
        if status and _inode(status) in self._private and not _is_apptainer(pid):
            return self._enter(self._private[_inode(status)])
        return Place(path, False, parent.redirected and not parent.in_copy, status)

    def _is_still_there(self, status: os.stat_result) -> bool:
        """The work may have moved the copy of a stand-in, or deleted it and reused its inode."""
        now = look_at(self._copy.root + self._copied[_inode(status)])
        return now is not None and _inode(now) == _inode(status)

    def _enter(self, path: str) -> Place:
        if (directory := os.path.dirname(path)) not in self._opened:
            self._copy.bring_directory(directory)
            self._opened.add(directory)
        return Place(path, True, True, self._copy.bring(path))


def first_absent(site_path: str) -> str:
    """From here on, a path of the site's is only in the working copy."""
    while not os.path.isdir(parent := os.path.dirname(site_path)):
        site_path = parent
    return site_path


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def read_own_link(pid: int, name: str) -> str:
    target = os.readlink(f"/proc/{pid}/{name}")
    if not target.startswith("/") or target.endswith(" (deleted)"):
        raise OutOfSightError
    root = os.readlink(f"/proc/{pid}/root")  # a job may be in a chroot
    return (target.removeprefix(root) or "/") if root != "/" and is_within(target, root) else target


def _through_proc(pid: int, names: list[str]) -> str:
    """The C library changes the mode of an open file by way of /proc/self/fd."""
    if not (found := _OWN_LINK.fullmatch("/".join(reversed(names)))):
        raise OutOfSightError
    target = read_own_link(pid, found[1])
    return os.path.join(target, found[2]) if found[2] else target


def _is_apptainer(pid: int) -> bool:
    """It mounts an image's directory, and the kernel would not fill a copy of that."""
    program = os.path.basename(os.readlink(f"/proc/{pid}/exe"))
    return program in ("apptainer", "singularity", "starter")
