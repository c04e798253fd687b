"""A private copy of the files that the work needs, so that a rehearsal changes none of the user's.

The copy of /home/me/a is VIEW/home/me/a, and a transform moves each job's paths there. Large inputs
are links. This needs no namespace, which many laptops refuse.
"""

from __future__ import annotations

import contextlib
import filecmp
import itertools
import os
import re
import shutil
from collections import deque
from pathlib import Path

from personalpool.sites.sources import shown
from personalpool.sites.work import Work
from personalpool.slot import setup
from personalpool.slot.setup import is_within

_SMALL = 2**20
_MOST_BYTES, _MOST_ENTRIES = 2**29, 50_000  # that are copied
_BESIDE_A_DAG = re.compile(
    r"(.+)\.(condor\.sub|dagman\.(out|log)|lib\.(out|err)|nodes\.log|rescue\d{3}(\.old)?"
    r"|lock|metrics|halt|utf8)"
)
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
    def __init__(self, pool_root: Path, work: Work) -> None:
        self.root, self._folder = setup.view(str(pool_root)), work.folder
        self._pool_root = str(pool_root)
        self._dagmans_files = set(map(os.path.realpath, work.dagmans_files))
        self._dags = {os.path.realpath(dag.path) for dag in work.dags}
        self._walked: set[tuple[str, bool]] = set()
        self._as_taken: dict[str, tuple[int, int]] = {}
        self._written: set[str] = set()
        self._open: dict[str, str] = {"/": "/"}  # directories, and their real paths
        self._bytes_left, self._entries_left = _MOST_BYTES, _MOST_ENTRIES
        self.left_out: list[str] = []  # what no job names, and there was no room for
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
        """Only the newest HTCondor makes every directory that an output needs."""
        self._written.add(real := self._real(path))
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(self.root + real), exist_ok=True)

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

    def take_surroundings(self, paths: set[str]) -> None:
        """For work that runs scripts on the access point. They get copies, or nothing."""
        for path in sorted(paths):
            if os.path.isdir(path):
                self._take_tree(self.open(path), is_named=False)
            elif os.path.isfile(real := self._real(path)):
                self._take_file(real, is_named=False)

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
            directory = self.open(waiting.popleft())
            if (directory, is_named) in self._walked or os.path.islink(self.root + directory):
                continue
            self._walked.add((directory, is_named))
            with contextlib.suppress(PermissionError), os.scandir(directory) as entries:
                for entry in entries:
                    self._entries_left -= 1
                    path = entry.path
                    if path == self._pool_root or self._is_dagmans(path):
                        continue
                    if not is_named and (self._entries_left < 0 or entry.name == ".git"):
                        self.left_out += [path] if entry.name != ".git" else []
                    elif os.path.isfile(path):
                        self._take_file(path, is_named=is_named)
                    elif os.path.isdir(path):
                        waiting.append(path)

    def _take_file(self, path: str, *, is_named: bool) -> None:
        copy, size = self.root + path, os.path.getsize(path)
        if os.path.lexists(copy):
            return
        is_written = any(str(it) in self._written for it in (path, *Path(path).parents))
        fits = size <= self._bytes_left and (size <= _SMALL or not is_named)
        if fits or (is_named and is_written):
            with contextlib.suppress(PermissionError):
                shutil.copy2(path, copy)
                os.chmod(copy, os.stat(copy).st_mode | 0o200)
                self._note(copy)
                self._bytes_left -= size
        elif is_named:
            self._link(path, os.path.realpath(path))
        else:
            self.left_out.append(path)

    def _is_dagmans(self, path: str) -> bool:
        if path in self._dagmans_files:
            return True
        # A sub-DAG that a node writes is known by what DAGMan puts beside it.
        dag = _BESIDE_A_DAG.fullmatch(path)
        return bool(
            dag and (dag[1] in self._dags or os.path.exists(f"{self.root}{dag[1]}.dagman.out"))
        )

    def deliver(self, out: Path | None) -> tuple[dict[str, str], list[str]]:
        """Bring back what the work made or changed, and replace no file.

        Returns each file that was kept with the new one beside it, and what could not be written.
        """
        kept, refused = dict[str, str](), []
        for copy in self._changed():
            path = Path(copy.removeprefix(self.root))
            if out:
                folder = os.path.realpath(self._folder)
                path = out / path.relative_to(folder if path.is_relative_to(folder) else "/")
            try:
                names = (f"{path}{_BESIDE_ITS_OWN}{n if n > 1 else ''}" for n in itertools.count(1))
                places = itertools.chain([path], map(Path, names))
                own, path = path, next(it for it in places if _is_free_for(it, copy))
                kept |= {shown(own): shown(path)} if path != own else {}
                if path.exists():
                    continue
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(copy, path)
            except OSError as error:
                refused.append(f"{shown(path)} ({error.strerror})")
        return kept, refused

    def _changed(self) -> list[str]:
        found = []
        for parent, folders, names in os.walk(self.root):
            folders[:] = [
                it
                for it in folders
                if not self._is_dagmans(f"{parent}/{it}".removeprefix(self.root))
            ]
            for copy in (os.path.join(parent, name) for name in names):
                status = os.lstat(copy)
                is_new = self._as_taken.get(copy) != (status.st_mtime_ns, status.st_size)
                is_a_file = os.path.isfile(copy) and not os.path.islink(copy)
                if is_new and is_a_file and not self._is_dagmans(copy.removeprefix(self.root)):
                    found.append(copy)
        return sorted(found)


def _is_free_for(path: Path, copy: str) -> bool:
    return not os.path.lexists(path) or (path.is_file() and filecmp.cmp(copy, path, shallow=False))
