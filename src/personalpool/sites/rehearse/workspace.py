"""Preparing the working copy in which a rehearsal runs, and pointing the jobs at it.

A transform moves each job's paths into the copy. That needs no namespace, which many laptops
refuse. The seal brings each file in when the work asks for it.
"""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path

from personalpool.seal import plan as plans
from personalpool.seal.plan import SealPlan
from personalpool.seal.working_copy import WorkingCopy
from personalpool.slot import setup
from personalpool.slot.setup import is_placeholder, is_within
from personalpool.system import storage

_PATHS = dict.fromkeys(("Iwd", "In", "Out", "Err", "UserLog"), "^")
_PATHS |= {"TransferInput": "^|,", "TransferOutputRemaps": "="}
SETTINGS = {
    "JOB_TRANSFORM_NAMES": "$(JOB_TRANSFORM_NAMES) "
    + " ".join(f"PersonalPoolView{name}" for name in _PATHS),
    **{
        f"JOB_TRANSFORM_PersonalPoolView{name}": f"REQUIREMENTS isString({name})\n"
        f'EVALSET {name} replaceall(strcat("({start})\\\\s*/(?!dev/|\\\\Q",'
        f' substr($(PERSONALPOOL_ROOT_TEXT), 1), "\\\\E/)"), {name},'
        ' strcat("\\\\1", $(PERSONALPOOL_ROOT_TEXT), "/view/"))'
        for name, start in _PATHS.items()
    },
    # condor_submit would create or empty the job's files, before the transforms.
    "SUBMIT_SKIP_FILECHECKS": "true",
}


class Workspace:
    """Nothing here is sealed, so it writes only where no link leads out."""

    def __init__(self, plan: SealPlan, *, afresh: bool = True) -> None:
        self.plan, self.copy = plan, WorkingCopy(plan)
        self.root = self.copy.root
        self._as_put: dict[str, tuple[int, int]] = {}
        self._outputs: set[str] = set()
        self._opened: dict[str, str] = {}
        for old in (self.root, plans.directory(plan.root)) if afresh else ():
            storage.remove(old)
        for folder in (self.root, self.copy.brought):
            os.makedirs(folder, exist_ok=True)
        plan.save()
        for site_path, local in plan.stand_ins.items():
            self.open(local if os.path.isdir(local) else os.path.dirname(local))
            with contextlib.suppress(FileExistsError):  # it lies in another stand-in
                os.symlink(self.root + local, self._make_room(site_path))

    def path_of(self, path: str | Path) -> Path:
        return Path(self.root + os.path.normpath(path))

    def without_root(self, text: str, pool_dir: Path) -> str:
        return text.replace(setup.working_copy_dir(str(pool_dir)), "").replace(self.root, "")

    def open(self, directory: str) -> str:
        """Bring in a directory of the user's, empty at first. Returns its real path."""
        if directory not in self._opened:
            self._opened[directory] = self.copy.bring_directory(directory)
        return self._opened[directory]

    def will_write(self, path: str) -> None:
        """Only the newest HTCondor makes every directory that an output needs."""
        with contextlib.suppress(OSError):
            self._outputs.add(self._make_room(path))

    def put(self, path: Path, data: bytes) -> None:
        """In the place of one of the user's files. That does not count as the work's change."""
        copy = self._make_room(str(path))
        self.copy.bring(copy.removeprefix(self.root))
        Path(copy).unlink(missing_ok=True)
        Path(copy).write_bytes(data)
        self._as_put[copy] = _stamp(os.stat(copy))

    def is_as_put(self, path: str, status: os.stat_result) -> bool:
        return self._as_put.get(self.root + path) == _stamp(status)

    def _make_room(self, path: str) -> str:
        """Returns the path's place in the copy, whose directory is then there."""
        parent, name = os.path.split(path)
        folder = self.root + self.open(parent)
        if not is_within(os.path.realpath(folder), self.root):
            raise PermissionError(f"{parent} is one of the system's directories")
        os.makedirs(folder, exist_ok=True)
        return os.path.join(folder, name)

    def take(self, path: str) -> None:
        """Copy a file or a whole directory now, for a program that runs outside the seal."""
        path = os.path.normpath(path)
        self.open(path)
        real = os.path.realpath(path)
        if not is_within(os.path.realpath(self.root + real), self.root):
            return
        status = self.copy.bring(real)
        if status and is_placeholder(status):
            with contextlib.suppress(PermissionError):  # the job will say so
                self.copy.fill(real)
        elif status and stat.S_ISDIR(status.st_mode):
            for entry in _entries(real):
                if not (entry.is_symlink() and entry.is_dir()):  # HTCondor sends no such link
                    self.take(entry.path)

    def link_surroundings(self, folders: Iterable[str]) -> None:
        """Without the seal, scripts get copies of the files here, and links to the directories."""
        for folder in map(self.open, folders):
            for entry in _entries(folder):
                if entry.is_file() or self.root + entry.path in self._outputs:
                    self.take(entry.path)
                elif not self.copy.is_left_out(entry.path):
                    with contextlib.suppress(FileExistsError):
                        os.symlink(entry.path, self.root + entry.path)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return list(entries)
    return []


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_mtime_ns, status.st_size
