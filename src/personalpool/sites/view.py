"""A private copy of the files that the work needs, so that a rehearsal changes none of the user's.

The copy of /home/me/a is VIEW/home/me/a, and a transform moves each job's paths there. Large inputs
are links. This needs no namespace, which many laptops refuse.
"""

from __future__ import annotations

import contextlib
import filecmp
import os
import re
import shutil
from collections import deque
from collections.abc import Iterable
from pathlib import Path

from personalpool.sites.sources import shown
from personalpool.slot import setup
from personalpool.slot.setup import is_within

_SMALL = 2**20
_MOST_BYTES, _MOST_ENTRIES = 2**29, 50_000  # that are copied
_BESIDE_A_DAG = re.compile(
    r"(.+)\.(condor\.sub|dagman\.(out|log)|lib\.(out|err)|nodes\.log|rescue\d{3}(\.old)?"
    r"|lock|metrics|halt|utf8)"
)
_SAVE_POINTS = "save_files"
_BESIDE_ITS_OWN = ".rehearsal"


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


class View:
    def __init__(self, pool_root: Path, folder: Path, dagmans_files: Iterable[str]) -> None:
        self.root, self._folder = setup.view(str(pool_root)), folder
        self._pool_root, self._dagmans_files = str(pool_root), set(dagmans_files)
        self._as_taken: dict[str, tuple[int, int]] = {}
        self._written: set[str] = set()
        self._open: dict[str, str] = {"/": "/"}  # directories, and their real paths
        self._bytes_left, self._entries_left = _MOST_BYTES, _MOST_ENTRIES
        self.linked: list[str] = []  # what no job names, and was too large to copy
        shutil.rmtree(self.root, ignore_errors=True)
        os.mkdir(self.root)

    def of(self, path: str | Path) -> Path:
        return Path(self.root + os.path.normpath(path))

    def without_root(self, text: str) -> str:
        return text.replace(self.root, "")

    def open(self, directory: str) -> str:
        """Make a directory of the user's, empty at first. Returns its real path."""
        if directory not in self._open:
            parent, name = os.path.split(directory)
            path = os.path.join(self.open(parent), name)
            if os.path.islink(path):
                real = self.open(os.path.realpath(path))
                self._link(path, self.root + real)
            elif os.path.isdir(real := path):
                os.makedirs(self.root + path, exist_ok=True)
            self._open[directory] = real
        return self._open[directory]

    def pass_through(self, path: str) -> None:
        """A stand-in is the site's storage, to which jobs really write."""
        real = self._real(os.path.realpath(path))
        if not is_within(str(self._folder), real):
            self._link(real, real)

    def will_write(self, path: str) -> None:
        self._written.add(self._real(path))

    def take(self, path: str) -> None:
        """An input, with all that is in it."""
        path = self._real(os.path.normpath(path))
        if os.path.islink(path) and os.path.exists(path):
            self._link(path, self.root + (target := os.path.realpath(path)))
            path = self._real(target)
        if os.path.isdir(path) and not os.path.islink(self.root + path):
            self._take_tree(path, is_named=True)
        elif os.path.isfile(path):
            self._take_file(path, is_named=True)

    def take_surroundings(self, directories: set[str]) -> None:
        """For work that runs scripts on the access point, which may read any file."""
        tops = {self.open(directory) for directory in directories}
        for top in tops:
            if not any(str(parent) in tops for parent in Path(top).parents):
                self._take_tree(top, is_named=False)
        written = {os.path.dirname(path) for path in self._written}
        for parent in set(self._open.values()):
            with contextlib.suppress(OSError), os.scandir(parent) as entries:
                for entry in entries:
                    is_spared = parent in written or self._is_dagmans(entry.path)
                    if os.path.isdir(entry.path) or not is_spared:
                        self._link(entry.path, entry.path)

    def put(self, path: Path, data: bytes) -> None:
        """In the place of one of the user's files."""
        copy = Path(self.root + self._real(str(path)))
        assert is_within(os.path.realpath(copy.parent), os.path.realpath(self.root))
        copy.unlink(missing_ok=True)
        copy.write_bytes(data)
        self._note(str(copy))

    def _real(self, path: str) -> str:
        parent, name = os.path.split(path)
        return os.path.join(self.open(parent), name)

    def _link(self, path: str, target: str) -> None:
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            os.symlink(target, self.root + path)

    def _note(self, copy: str) -> None:
        status = os.stat(copy)
        self._as_taken[copy] = (status.st_mtime_ns, status.st_size)

    def _take_tree(self, top: str, *, is_named: bool) -> None:
        """The shallowest come first, in case that there are too many."""
        waiting = deque([top])
        while waiting:
            self.open(directory := waiting.popleft())
            with contextlib.suppress(PermissionError), os.scandir(directory) as entries:
                for entry in entries:
                    self._entries_left -= 1
                    path, copy = entry.path, self.root + entry.path
                    if path == self._pool_root or os.path.islink(copy) or self._is_dagmans(path):
                        continue
                    if entry.is_symlink() and not os.path.isfile(path):
                        target = os.path.realpath(path)
                        self._link(path, self.root + target if is_within(target, top) else target)
                    elif entry.is_file():
                        self._take_file(path, is_named=is_named)
                    elif not entry.is_dir():
                        continue
                    elif is_named or (self._entries_left > 0 and entry.name != ".git"):
                        waiting.append(path)
                    elif not os.path.exists(copy):
                        self._link(path, path)
                        self.linked += [path] if entry.name != ".git" else []

    def _take_file(self, path: str, *, is_named: bool) -> None:
        copy, size = self.root + path, os.path.getsize(path)
        if os.path.lexists(copy):
            return
        is_written = any(str(it) in self._written for it in (path, *Path(path).parents))
        if is_written and not is_named and size > self._bytes_left:
            return
        if is_written or (size <= self._bytes_left and (size <= _SMALL or not is_named)):
            with contextlib.suppress(PermissionError):
                shutil.copy2(path, copy)
                os.chmod(copy, os.stat(copy).st_mode | 0o200)
                self._note(copy)
                self._bytes_left -= size
        else:
            self._link(path, os.path.realpath(path))
            self.linked += [] if is_named else [path]

    def _is_dagmans(self, path: str) -> bool:
        if path in self._dagmans_files or os.path.basename(path) == _SAVE_POINTS:
            return True
        dag = _BESIDE_A_DAG.fullmatch(path)
        return bool(dag and (os.path.isfile(dag[1]) or os.path.isfile(self.root + dag[1])))

    def deliver(self, out: Path | None) -> tuple[dict[str, str], list[str]]:
        """Bring back what the work made or changed, and replace no file.

        Returns each file that was kept with the new one beside it, and what could not be written.
        """
        kept, refused = {}, []
        for copy in self._changed():
            path = Path(copy.removeprefix(self.root))
            if out:
                folder = os.path.realpath(self._folder)
                path = out / path.relative_to(folder if path.is_relative_to(folder) else "/")
            try:
                if os.path.lexists(path):
                    if path.is_file() and filecmp.cmp(copy, path, shallow=False):
                        continue
                    own, path = path, path.with_name(path.name + _BESIDE_ITS_OWN)
                    kept[shown(own)] = shown(path)
                    path.unlink(missing_ok=True)
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(copy, path)
            except OSError as error:
                refused.append(f"{shown(path)} ({error.strerror})")
        return kept, refused

    def _changed(self) -> list[str]:
        found = []
        for parent, folders, names in os.walk(self.root):
            folders[:] = [name for name in folders if name != _SAVE_POINTS]
            for copy in (os.path.join(parent, name) for name in names):
                status = os.lstat(copy)
                is_new = self._as_taken.get(copy) != (status.st_mtime_ns, status.st_size)
                is_a_file = os.path.isfile(copy) and not os.path.islink(copy)
                if is_new and is_a_file and not self._is_dagmans(copy.removeprefix(self.root)):
                    found.append(copy)
        return sorted(found)
