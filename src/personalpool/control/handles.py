"""What a program still holds of one pool's jobs. It is saved before the directory is deleted."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from pathlib import Path
from typing import Protocol

from personalpool.store.output import Outputs


class Following(Protocol):
    def follow(self) -> None:
        """Read on in the pool's files."""


class Handles:
    def __init__(self, root: Path) -> None:
        self.outputs = Outputs(root)
        self._followers: list[weakref.ref[Following]] = []
        self._tidy_at = 1
        self._lock = threading.Lock()

    def add(self, follower: Following) -> None:
        with self._lock:
            self._followers.append(weakref.ref(follower))
            if len(self._followers) > self._tidy_at:
                self._followers = [alive for alive in self._followers if alive()]
                self._tidy_at = 2 * len(self._followers)

    def save_results(self) -> None:
        with self._lock:
            followers = [follower for alive in self._followers if (follower := alive())]
        for follower in followers:
            with contextlib.suppress(OSError):
                follower.follow()
        self.outputs.keep_all()


_shared: weakref.WeakValueDictionary[tuple[int, Path], Handles] = weakref.WeakValueDictionary()


def shared_handles(root: Path) -> Handles:
    """Two objects for one directory share theirs, since either may be the one that deletes it."""
    return _shared.setdefault((os.getpid(), root), Handles(root))
