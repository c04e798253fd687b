"""Telling which of a job's inputs are no longer what the job got."""

from __future__ import annotations

import logging
import os

from personalpool.slot import setup
from personalpool.store.layout import Layout

log = logging.getLogger(__name__)


class InputCheck:
    def __init__(self, layout: Layout, since: float | None, moment: str) -> None:
        """`moment` says what happened at `since`, which is None if that time is not known."""
        self._copy = setup.working_copy_dir(os.path.realpath(layout.root))
        self._since, self._moment = since, moment

    def is_there(self, folder: str, name: str) -> bool:
        """Warns of an input that is gone or has changed. A URL is fetched anew, and so is there."""
        if "://" in name or "$$(" in name:
            return True
        path = self._source(os.path.realpath(os.path.join(folder, name)))
        shown = name.removeprefix(self._copy)
        if not os.path.exists(path):
            log.warning("The input %s is gone.", shown)
            return False
        if self._since is not None and self._last_change(path) > self._since:
            log.warning("The input %s has changed since the job %s.", shown, self._moment)
        return True

    def _source(self, path: str) -> str:
        """In a rehearsal, the user's own file serves until the work has changed its copy."""
        real = path.removeprefix(self._copy)
        if not os.path.exists(path) or os.path.isdir(path):
            return real if os.path.exists(real) else path
        return real if setup.is_placeholder(os.stat(path)) else path

    def _last_change(self, path: str) -> float:
        paths = [path]
        for parent, folders, files in os.walk(path):
            paths += (os.path.join(parent, name) for name in folders + files)
        # Only ctime shows that an older file was moved here. In a copy, it shows the copying.
        is_a_copy = setup.is_within(path, self._copy)
        return max(each.st_mtime if is_a_copy else each.st_ctime for each in map(os.lstat, paths))
