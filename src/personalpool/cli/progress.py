"""Showing progress, on stderr. Only a terminal gets a bar, and pays for importing rich."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from personalpool.cli.console import is_terminal, say
from personalpool.install.progress import Reporter

if TYPE_CHECKING:
    from personalpool import Progress
    from personalpool.cli.bars import Bar


class LazyBar:
    """A progress bar, for which rich is loaded only on a terminal."""

    _bar: Bar | None = None

    def update(self, label: str, done: int, total: int | None) -> None:
        if is_terminal(stderr=True):
            from personalpool.cli.bars import Bar

            self._bar = self._bar or Bar()
            self._bar.update(label, done, total)

    def close(self) -> None:
        if self._bar:
            self._bar.close()
            self._bar = None


class JobCounter(LazyBar):
    """A progress bar on a terminal, and otherwise a line now and then."""

    def __init__(self, label: str = "Running", words: str = "have ended") -> None:
        self._label, self._words = label, words
        self._next_line, self._pause = time.monotonic() + 5, 5.0

    def show(self, progress: Progress) -> None:
        self.update(self._label, progress.done, progress.total or None)
        if not is_terminal(stderr=True) and time.monotonic() >= self._next_line:
            self._pause = min(2 * self._pause, 60)
            self._next_line = time.monotonic() + self._pause
            say(f"{progress.done} of {progress.total or '?'} {self._words}.")


class InstallReporter(Reporter):
    """A progress bar on a terminal, and one line otherwise."""

    def __init__(self) -> None:
        self._bar = LazyBar()

    def step(self, label: str, done: int = 0, total: int | None = None) -> None:
        self._bar.update(label, done, total)

    def end(self) -> None:
        self._bar.close()
