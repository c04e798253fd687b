"""The state file of a pool's latest life. It only describes: the lock says whether a pool runs.

While a pool runs, its keeper is the only writer. Standard library only: the keeper uses it.
"""

from __future__ import annotations

import os

from personalpool import storage
from personalpool.processes import Process
from personalpool.state import Event, PersonalPoolState, advance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from personalpool.storage import StrPath

# The bytes of the lock file.
RUNNING_LOCK = 0  # held by the keeper for as long as it lives
EDITING_LOCK = 1  # held briefly by whoever changes a pool that is at rest


def lock_file(root: StrPath) -> str:
    return os.path.join(root, "pool.lock")


def invites_file(root: StrPath) -> str:
    return os.path.join(root, "pool-invites.json")


def state_file(root: StrPath) -> str:
    return os.path.join(root, "run", "state.json")


def stop_request_file(root: StrPath) -> str:
    return os.path.join(root, "run", "stop.json")


class Record:
    """A plain class, because importing dataclasses would add 10 ms to every start."""

    def __init__(self) -> None:
        self.state = PersonalPoolState.UNINITIALIZED
        # Written with the config.
        self.author = ""  # which PersonalPool object wrote it
        self.runtime = ""
        self.version = ""
        self.options: dict[str, Any] = {}
        self.settings: dict[str, str] = {}  # the ones that personalpool needs, expanded
        # Written before the keeper starts.
        self.command: list[str] = []
        self.mark = 0  # see processes.set_mark
        self.stop_timeout = 10.0
        self.temporary = False
        self.log_offsets: dict[str, list[int]] = {}
        # Written by the keeper.
        self.keeper: Process | None = None
        self.master: Process | None = None
        self.exit_code: int | None = None
        self.restarts = 0
        self.reason = ""  # why it stopped or failed
        self.stopped_by = ""  # the step of the shutdown that worked

    @classmethod
    def load(cls, root: StrPath) -> Record:
        record = cls()
        try:
            data = storage.load(state_file(root)) or {}
            vars(record).update(data)
            record.state = PersonalPoolState(record.state)
            record.keeper = Process.load(data.get("keeper"))
            record.master = Process.load(data.get("master"))
        except (ValueError, TypeError):
            return cls()  # lost in a power cut, after which no process is left to describe
        return record

    def save(self, root: StrPath) -> None:
        storage.save(state_file(root), vars(self))

    def advance(self, event: Event) -> None:
        self.state = advance(self.state, event)
