"""The state file of a pool's latest run. It only describes: the lock says whether a pool runs.

While a pool runs, its keeper is the only writer.
"""

from __future__ import annotations

import os

from personalpool.keeper.settings import Settings
from personalpool.state import Event, PersonalPoolState, advance
from personalpool.system import storage
from personalpool.system.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from personalpool.system.storage import StrPath

STATE_FORMAT = 1
STOP_REQUEST_FORMAT = 1
# Blanks at the end of the state file, into which it can grow when the disk is full.
_SPARE_BYTES = 1024

# The bytes of the lock file.
RUNNING_LOCK = 0  # held by the keeper for as long as it lives
EDITING_LOCK = 1  # held briefly by whoever changes a pool that is at rest
FAULT_LOCKS = range(2, 130)  # one is held for each outage or freeze that is staged


def lock_file(root: StrPath) -> str:
    return os.path.join(root, "pool.lock")


def invites_file(root: StrPath) -> str:
    return os.path.join(root, "pool-invites.json")


def fragments_dir(root: StrPath) -> str:
    return os.path.join(root, "run", "fragments")


def fragment_file(root: StrPath, name: str) -> str:
    return os.path.join(fragments_dir(root), f"{name}.conf")


def state_file(root: StrPath) -> str:
    return os.path.join(root, "run", "state.json")


def stop_request_file(root: StrPath) -> str:
    return os.path.join(root, "run", "stop.json")


class RunRecord:
    """A plain class, because importing dataclasses would add 10 ms to every start."""

    def __init__(self) -> None:
        self.state = PersonalPoolState.UNINITIALIZED
        # Written with the config.
        self.author = ""  # which PersonalPool object wrote it
        self.runtime = ""
        self.version = ""
        self.options: dict[str, Any] = {}  # the PoolSpec, as JSON
        self.settings = Settings({})
        # Written before the keeper starts.
        self.command: list[str] = []
        self.run_id = 0  # see processes.set_run_id
        self.stop_timeout = 10.0
        self.temporary = False
        self.log_offsets: dict[str, list[int]] = {}
        self.clock_library = ""  # libfaketime, for a fast clock
        # Written by the keeper.
        self.clock_rate = 1
        self.clock_started = 0.0  # the real time at which the present master began to count
        self.clock_lead = 0.0  # how far ahead of the real time it was then
        self.keeper: Process | None = None
        self.master: Process | None = None
        self.exit_code: int | None = None
        self.restarts = 0
        self.reason = ""  # why it stopped or failed
        self.stopped_by = ""  # the step of the shutdown that worked

    def to_json(self) -> dict[str, Any]:
        return {
            "state": self.state.value,
            "author": self.author,
            "runtime": self.runtime,
            "version": self.version,
            "options": self.options,
            "settings": self.settings.to_json(),
            "command": self.command,
            "mark": self.run_id,
            "stop_timeout": self.stop_timeout,
            "temporary": self.temporary,
            "log_offsets": self.log_offsets,
            "keeper": self.keeper,
            "master": self.master,
            "exit_code": self.exit_code,
            "restarts": self.restarts,
            "reason": self.reason,
            "stopped_by": self.stopped_by,
            "clock": {
                "library": self.clock_library,
                "rate": self.clock_rate,
                "started": self.clock_started,
                "lead": self.clock_lead,
            },
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> RunRecord:
        record = cls()
        record.state = PersonalPoolState(data["state"])
        record.author = data["author"]
        record.runtime = data["runtime"]
        record.version = data["version"]
        record.options = data["options"]
        record.settings = Settings(dict(data["settings"]))
        record.command = data["command"]
        record.run_id = data["mark"]
        record.stop_timeout = data["stop_timeout"]
        record.temporary = data["temporary"]
        record.log_offsets = data["log_offsets"]
        record.keeper = Process.load(data["keeper"])
        record.master = Process.load(data["master"])
        record.exit_code = data["exit_code"]
        record.restarts = data["restarts"]
        record.reason = data["reason"]
        record.stopped_by = data["stopped_by"]
        if clock := data.get("clock"):  # 0.1.0 has none
            record.clock_library, record.clock_rate = clock["library"], clock["rate"]
            record.clock_started, record.clock_lead = clock["started"], clock["lead"]
        return record

    @classmethod
    def load(cls, root: StrPath) -> RunRecord:
        try:
            data = storage.load(state_file(root), format=STATE_FORMAT)
            return cls.from_json(data) if data else cls()
        except (ValueError, TypeError, KeyError):
            return cls()  # lost in a power cut, after which no process is left to describe

    def save(self, root: StrPath) -> None:
        """On a full disk the file is overwritten in place, so that it can still say why."""
        text = storage.encode(self.to_json(), format=STATE_FORMAT)
        try:
            storage.replace(state_file(root), text + " " * _SPARE_BYTES)
        except OSError as error:
            if error.errno not in storage.DISK_FULL or not os.path.exists(state_file(root)):
                raise
            with open(state_file(root), "r+b", buffering=0) as file:
                file.write(text.encode().ljust(os.fstat(file.fileno()).st_size))

    def advance(self, event: Event) -> None:
        self.state = advance(self.state, event)


def request_stop(root: StrPath, timeout: float, fault: str) -> None:
    """Say how the keeper is to stop the pool, when it gets SIGTERM."""
    data = {"timeout": timeout, "fault": fault}
    storage.save(stop_request_file(root), data, format=STOP_REQUEST_FORMAT)


def requested_stop(root: StrPath) -> tuple[float, str] | None:
    """What `request_stop` said, if it could."""
    try:
        data = storage.load(stop_request_file(root), format=STOP_REQUEST_FORMAT)
        return (data["timeout"], data["fault"]) if data else None
    except (OSError, ValueError, KeyError, storage.NewerFormatError):
        return None
