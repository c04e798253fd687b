"""Following the machine's processes as they come and go."""

from __future__ import annotations

import os
from collections import namedtuple

from personalpool.system.processes import stat_fields

_FORKED_WITHOUT_EXEC = 0x40  # PF_FORKNOEXEC, among a process's flags


class ProcessEntry(namedtuple("ProcessEntry", "pid parent session started has_executed")):
    """A process as it was when it was first seen, so `parent` outlasts the parent's exit."""

    __slots__ = ()


class ProcessTable:
    """The machine's processes. Each is read only once, which makes frequent looks cheap."""

    def __init__(self) -> None:
        self.entries: dict[int, ProcessEntry] = {}

    def refresh(self) -> list[ProcessEntry]:
        """Drop the processes that are gone, and return the new ones, parents first."""
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}
        for pid in self.entries.keys() - pids:
            del self.entries[pid]
        new = list(filter(None, map(_read_entry, sorted(pids - self.entries.keys()))))
        self.entries.update((entry.pid, entry) for entry in new)
        return sorted(new, key=lambda entry: entry.started)

    def read_again(self, pid: int) -> None:
        """Have the next refresh take this process for a new one."""
        del self.entries[pid]


def _read_entry(pid: int) -> ProcessEntry | None:
    if not (fields := stat_fields(pid)):
        return None
    parent, session, flags, started = (int(fields[index]) for index in (1, 3, 6, 19))
    return ProcessEntry(pid, parent, session, started, not flags & _FORKED_WITHOUT_EXEC)
