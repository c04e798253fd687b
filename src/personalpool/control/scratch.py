"""What becomes of a temporary pool's directory when the pool stops."""

from __future__ import annotations

import enum
import logging

from personalpool.control import deletion
from personalpool.layout import Layout
from personalpool.lifecycle.snapshot import Snapshot
from personalpool.state import PersonalPoolState

log = logging.getLogger(__name__)


class Fate(enum.Enum):
    DELETE_UNLESS_FAILED = enum.auto()
    DELETE = enum.auto()  # its failure was asked for
    KEEP_FOR_LOGS = enum.auto()  # until it is started again
    KEEP = enum.auto()
    GONE = enum.auto()


class ScratchDirectory:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.fate = Fate.DELETE_UNLESS_FAILED

    def decide(self, fate: Fate) -> None:
        """A wish to keep the directory outweighs whatever happens later."""
        if self.fate is not Fate.KEEP:
            self.fate = fate

    def settle(self, before_stop: Snapshot) -> None:
        failed = before_stop.state is PersonalPoolState.FAILED
        if failed and self.fate is Fate.DELETE_UNLESS_FAILED:
            reason, logs = before_stop.reason, before_stop.log_dir
            log.warning("A pool failed. %s Its logs are kept in %s", reason, logs)
            self.fate = Fate.KEEP_FOR_LOGS
        if self.fate in (Fate.DELETE, Fate.DELETE_UNLESS_FAILED):
            deletion.delete_scratch(self._layout)
            if not self._layout.root.exists():
                self.fate = Fate.GONE
