"""What becomes of a temporary pool's directory when the pool stops."""

from __future__ import annotations

import enum
import logging
from collections.abc import Callable

from personalpool.control import deletion
from personalpool.control.snapshot import Snapshot
from personalpool.state import PersonalPoolState
from personalpool.store.layout import Layout

log = logging.getLogger(__name__)


class Disposal(enum.Enum):
    DELETE_UNLESS_FAILED = enum.auto()
    DELETE = enum.auto()  # its failure was asked for
    KEEP_FOR_LOGS = enum.auto()  # until it is started again
    KEEP = enum.auto()
    GONE = enum.auto()


class ScratchDirectory:
    def __init__(self, layout: Layout, before_deletion: Callable[[], None]) -> None:
        self._before_deletion = before_deletion
        self._layout = layout
        self.disposal = Disposal.DELETE_UNLESS_FAILED

    def decide(self, disposal: Disposal) -> None:
        """A wish to keep the directory outweighs whatever happens later."""
        if self.disposal is not Disposal.KEEP:
            self.disposal = disposal

    def settle(self, before_stop: Snapshot) -> None:
        failed = before_stop.state is PersonalPoolState.FAILED
        if failed and self.disposal is Disposal.DELETE_UNLESS_FAILED:
            reason, logs = before_stop.reason, before_stop.daemons.log_dir
            log.warning("A pool failed. %s Its logs are kept in %s", reason, logs)
            self.disposal = Disposal.KEEP_FOR_LOGS
        if self.disposal in (Disposal.DELETE, Disposal.DELETE_UNLESS_FAILED):
            self._before_deletion()
            deletion.delete_scratch(self._layout)
            if not self._layout.root.exists():
                self.disposal = Disposal.GONE
