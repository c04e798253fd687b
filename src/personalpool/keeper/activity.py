"""Telling a quiet pool, in which the chores may sleep, from one that has something going on."""

from __future__ import annotations

import contextlib
import os

from personalpool.system import realtime, storage
from personalpool.system.inotify import CreationWatch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from personalpool.keeper.known_daemons import KnownDaemons

_QUIET_AFTER_SECONDS = 10
_LOOK_EVERY = 1  # seconds


class SandboxWatch:
    """Its descriptor becomes readable when a starter makes a job's sandbox."""

    def __init__(self, execute_dir: str) -> None:
        self._execute_dir = execute_dir
        self._watch = CreationWatch()
        self.fd = self._watch.fd
        self._add_directories()

    def has_news(self) -> bool:
        if is_new := self._watch.clear():
            self._add_directories()
        return is_new

    def _add_directories(self) -> None:
        """A named machine has its own execute directory, within the pool's."""
        with contextlib.suppress(FileNotFoundError):
            self._watch.add(self._execute_dir)
            for name in os.listdir(self._execute_dir):
                if not name.startswith("dir_"):
                    self._watch.add(os.path.join(self._execute_dir, name))


class Activity:
    def __init__(self, root: str, known: KnownDaemons) -> None:
        self._root, self._known = root, known
        self.note()

    def note(self) -> None:
        self.is_quiet = False
        self._quiet_from = realtime.monotonic() + _QUIET_AFTER_SECONDS

    def do(self) -> float:
        """Look for a job, a missing daemon or a full disk. Return the seconds to the next look."""
        running = self._known.running()
        # Once the pool is quiet, a new starter is announced by its sandbox.
        has_a_starter = not self.is_quiet and self._known.starters(*self._known.startds())
        if has_a_starter or not all(running.values()) or storage.is_full(self._root):
            self.note()
        self.is_quiet = realtime.monotonic() > self._quiet_from
        return _LOOK_EVERY
