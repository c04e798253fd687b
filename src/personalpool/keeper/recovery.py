"""What the keeper does about faults from which the daemons would not recover by themselves."""

from __future__ import annotations

import os
import signal

from personalpool.keeper import daemons
from personalpool.system import processes, realtime, starters, storage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from personalpool.keeper.known_daemons import KnownDaemons
    from personalpool.keeper.record import RunRecord
    from personalpool.system.processes import Process

_LOOK_EVERY = 1  # seconds
_STARTING_SECONDS = 2  # during which a signal might kill a daemon


class FullDisk:
    """Repairs the daemons that started on a full disk, once there is room again.

    Such a daemon leaves its address file empty, so nobody finds it. A startd also measures its disk
    only as it starts, and would offer none for the rest of its life.
    """

    def __init__(
        self, record: RunRecord, root: str, known: KnownDaemons, log: Callable[[str], None]
    ) -> None:
        self._record, self._root, self._known, self._log = record, root, known, log
        self._seen: set[Process] = set()
        self._started_when_full: set[Process] = set()

    def do(self) -> float:
        """Return the seconds until the next turn."""
        settings, is_full = self._record.settings, storage.is_full(self._root)
        running = {
            process: key
            for key, process in self._known.running().items()
            if process and daemons.publishes(settings, key)
        }
        for process, key in running.items():
            if (is_full and process not in self._seen) or _is_empty(settings.address_file(key)):
                self._started_when_full.add(process)
        self._seen = set(running)
        self._started_when_full &= self._seen
        for process in () if is_full else list(self._started_when_full):
            if process.age > _STARTING_SECONDS:
                self._repair(running[process], process)
        return _LOOK_EVERY

    def _repair(self, key: str, process: Process) -> None:
        is_startd = key in self._record.settings.startds
        if is_startd and processes.children(process.pid):
            return  # its jobs come first
        self._log(f"Repairing the {self._record.settings.label(key)} after a full disk")
        # The master replaces a startd that exits. A reconfigured daemon writes its address again.
        process.signal(signal.SIGTERM if is_startd else signal.SIGHUP)
        self._started_when_full.remove(process)


def _is_empty(file: str) -> bool:
    try:
        return os.path.getsize(file) == 0
    except OSError:
        return False


class FrozenStarters:
    """Ends a starter that is frozen for its job's whole lease, so that the job runs elsewhere.

    A shadow would notice that by itself, but cannot tell it from a sleep of the whole pool: see
    sleep.conf. The keeper counts only the time during which it and the master are awake.
    """

    def __init__(self, record: RunRecord, known: KnownDaemons, log: Callable[[str], None]) -> None:
        self._record, self._known, self._log = record, known, log
        self._frozen_for: dict[Process, float] = {}  # in the daemons' seconds
        self._last_look = realtime.monotonic()

    def do(self) -> float:
        """Return the seconds until the next turn."""
        now = realtime.monotonic()
        awake = min(now - self._last_look, 2 * _LOOK_EVERY) * self._record.clock_rate
        self._last_look = now
        before = self._frozen_for
        self._frozen_for = {
            starter: before[starter] + awake if starter in before else 0
            for starter in self._frozen()
        }
        for starter, seconds in self._frozen_for.items():
            lease = starters.job_attribute(starter.pid, "JobLeaseDuration")
            if lease.isdecimal() and 0 < int(lease) <= seconds:
                self._log("Ending a starter that was frozen for its job's whole lease")
                starter.signal(signal.SIGKILL)
        return _LOOK_EVERY

    def _frozen(self) -> list[Process]:
        master = self._known.running()["MASTER"]
        if not (master and master.working):
            return []
        found = self._known.starters(*self._known.startds())
        return [starter for starter in found if starter.state == "T"]
