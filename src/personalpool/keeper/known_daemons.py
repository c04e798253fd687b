"""A running pool's daemons and starters, for the chores, which ask every second."""

from __future__ import annotations

from personalpool.keeper import daemons
from personalpool.system.process_table import ProcessTable
from personalpool.system.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from personalpool.keeper.record import RunRecord


class KnownDaemons:
    """A search can read all of /proc, so this searches again only while a daemon is missing."""

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._running: dict[str, Process | None] = {"MASTER": None}
        self._table = ProcessTable()

    def running(self) -> dict[str, Process | None]:
        """The process of each configured daemon."""
        if not all(process and process.alive for process in self._running.values()):
            self._running = daemons.running(self._record)
        return self._running

    def startds(self) -> list[Process]:
        return list(filter(None, map(self.running().get, self._record.settings.startds)))

    def starters(self, *startds: Process) -> list[Process]:
        """Each call lists /proc, so ask for all the startds at once."""
        if not (parents := {startd.pid for startd in startds}):
            return []
        self._table.refresh()
        pids = [entry.pid for entry in self._table.entries.values() if entry.parent in parents]
        return [process for process in map(Process.with_pid, pids) if process and process.alive]
