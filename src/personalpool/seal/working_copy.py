"""A private copy of the user's files, which is made as the work comes to need them.

The copy of /home/me/a is ROOT/home/me/a. A file first appears there as a *placeholder*: an empty
file with the sticky bit, which means nothing else on Linux. It stands for the real file until the
work changes it, so nothing is copied that is only read. A placeholder that is moved holds the real
file's path.

All state is on disk, so several processes can use one copy, one after the other or side by side.
"""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator

from personalpool.seal import plan as plans
from personalpool.seal.plan import SealPlan
from personalpool.slot import setup
from personalpool.slot.setup import is_placeholder, is_within

_PLACEHOLDER = stat.S_ISVTX | 0o600
_BESIDE_A_DAG = re.compile(
    r"(.+)\.(condor\.sub|dagman\.(out|log)|lib\.(out|err)|nodes\.log|rescue\d{3}(\.old)?"
    r"|lock|metrics|halt|utf8)"
)


def look_at(path: str) -> os.stat_result | None:
    """As `lstat`, but None for a path that is not there."""
    try:
        return os.lstat(path)
    except OSError:
        return None


class WorkingCopy:
    """Its methods take the real path of an entry, with no link before the last component."""

    def __init__(self, plan: SealPlan) -> None:
        self.root = setup.working_copy_dir(plan.root)
        # Has an entry for each that was brought in, so that one which is deleted stays away.
        self.brought = os.path.join(plans.directory(plan.root), "brought")
        self._direct, self._dags = set(plan.direct), set(plan.dags)
        self._left_out = set(plan.left_out)
        self._listed: set[str] = set()

    def bring(self, path: str) -> os.stat_result | None:
        """Give the copy this entry, whose directory it has. Returns what the copy has there."""
        copy, mark = self.root + path, self.brought + path
        if present := look_at(copy):
            return present
        # A directory that the work has made has no real entries, even in the place of a real link.
        is_in_a_real_directory = os.path.isdir(os.path.dirname(mark))
        real = look_at(path) if is_in_a_real_directory and not look_at(mark) else None
        if not real or self.is_left_out(path):
            return None
        with self._undisturbed(os.path.dirname(path)), contextlib.suppress(FileExistsError):
            self._imitate(path, real)  # unless another process was quicker
        return look_at(copy)

    @contextlib.contextmanager
    def _undisturbed(self, directory: str) -> Iterator[None]:
        """Let entries be brought into a directory, and keep its mode and its time."""
        copy = self.root + directory
        before = os.stat(copy)
        is_closed = before.st_mode & stat.S_IRWXU != stat.S_IRWXU
        if is_closed:
            os.chmod(copy, before.st_mode | stat.S_IRWXU)
        try:
            yield
        finally:
            if is_closed:
                os.chmod(copy, before.st_mode)
            with contextlib.suppress(PermissionError):  # root made it, and the daemons are nobody
                _take_times(copy, before)

    def _imitate(self, path: str, real: os.stat_result) -> None:
        copy, mark = self.root + path, self.brought + path
        if path in self._direct:
            os.symlink(path, copy)
        elif stat.S_ISLNK(real.st_mode):
            os.symlink(self.link_text(os.readlink(path)), copy)
            _take_times(copy, real)
        elif stat.S_ISREG(real.st_mode) and real.st_size:
            os.mknod(copy, stat.S_IFREG | _PLACEHOLDER)
        elif stat.S_IFMT(real.st_mode) in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFIFO):
            # An empty file is often a lock, which the work must not share with its real run.
            if stat.S_ISDIR(real.st_mode):
                os.makedirs(mark, exist_ok=True)
                os.mkdir(copy)
            else:
                os.mknod(copy, stat.S_IFMT(real.st_mode))
            _take_mode_and_times(copy, real)
        else:  # a socket or a device, which would lead out of the rehearsal
            return
        if not os.path.isdir(mark):
            os.mknod(mark)

    def link_text(self, real_text: str) -> str:
        """What a link says in the copy. It leads into the copy too."""
        is_direct = any(is_within(real_text, folder) for folder in (*self._direct, "/dev"))
        return self.root + real_text if os.path.isabs(real_text) and not is_direct else real_text

    def is_left_out(self, path: str) -> bool:
        """DAGMan's own files belong to the real run, and a rehearsal's to the rehearsal."""
        if path in self._left_out:
            return True
        beside = _BESIDE_A_DAG.fullmatch(path)
        if not beside:
            return False
        # A sub-DAG that a node writes is known by the log that DAGMan puts beside it.
        log = f"{beside[1]}.dagman.out"
        return beside[1] in self._dags or os.path.exists(log) or os.path.exists(self.root + log)

    def bring_children(self, directory: str) -> None:
        if directory in self._listed or not os.path.isdir(self.brought + (directory or "/")):
            return
        with contextlib.suppress(FileNotFoundError, PermissionError):
            for name in os.listdir(directory or "/"):
                self.bring(f"{directory}/{name}")
        self._listed.add(directory)

    def bring_directory(self, directory: str) -> str:
        """Bring a directory with all that leads to it, links too. Returns its real path.

        The rehearsal may write in these, even if they are read-only here.
        """
        real = "/"
        for name in filter(None, directory.split("/")):
            entry = os.path.normpath(os.path.join(real, name))
            status = self.bring(entry)
            if status and stat.S_ISDIR(status.st_mode) and not status.st_mode & stat.S_IWUSR:
                os.chmod(self.root + entry, status.st_mode | stat.S_IWUSR)
            real = os.path.realpath(entry)
            if real != entry and not os.path.islink(real):  # which would be a loop of links
                self.bring_directory(real)
        return real

    def untie(self, path: str, *, leaves_the_copy: bool) -> None:
        """Make an entry, with all that is in it, independent of its name."""
        status = self.bring(path)
        if status and stat.S_ISDIR(status.st_mode):
            self.bring_children(path)
            for name in os.listdir(self.root + path):
                self.untie(f"{path}/{name}", leaves_the_copy=leaves_the_copy)
        elif status and is_placeholder(status) and leaves_the_copy:
            self.fill(path)
        elif status and is_placeholder(status) and not status.st_size:
            with open(self.root + path, "wb") as placeholder:
                placeholder.write(os.fsencode(path))

    def origin(self, path: str) -> str:
        """The real file for which a placeholder stands."""
        with open(self.root + path, "rb") as placeholder:
            return os.fsdecode(placeholder.read()) or path

    def fill(self, path: str, *, with_content: bool = True) -> None:
        """Turn a placeholder into a true copy. It stays the same file, for its hard links."""
        origin, copy = self.origin(path), self.root + path
        real = os.stat(origin)
        if with_content:
            import shutil  # here, because most rehearsals never need it

            try:
                shutil.copyfile(origin, copy)
            except OSError:  # as on a full disk. It must not stand for half of the file.
                with open(copy, "wb") as placeholder:
                    placeholder.write(os.fsencode(origin))
                raise
        else:
            os.truncate(copy, 0)
        _take_mode_and_times(copy, real)


def _take_mode_and_times(copy: str, real: os.stat_result) -> None:
    os.chmod(copy, stat.S_IMODE(real.st_mode) & ~stat.S_ISVTX)
    _take_times(copy, real)


def _take_times(copy: str, status: os.stat_result) -> None:
    os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
