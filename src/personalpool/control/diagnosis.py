"""Telling from the logs of this run why a pool does not start."""

from __future__ import annotations

import re

from personalpool.control.snapshot import Snapshot
from personalpool.errors import PoolError, PoolFailedError, PortInUseError
from personalpool.keeper.settings import role
from personalpool.state import PersonalPoolState
from personalpool.store import logs

_DEATH = re.compile(r"The (\w+) \(pid \d+\) ((?:exited with status|died due to signal) \d+)")
_UNSTARTABLE = re.compile(r"Cannot execute|Create_Process failed|Failed to start|failed to start")
_IN_USE = re.compile(r"Address already in use|bind failed.*\b98\b|Failed to listen\(")


class StartWatch:
    """Follows the master's log during a start. The master outlives a daemon that cannot run."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._master = logs.LogReader(
            snapshot.daemons.log_dir, snapshot.record.log_offsets, ["master"]
        )

    def fault(self, snapshot: Snapshot) -> PoolError | None:
        for line in self._master.read():
            if death := _DEATH.search(line.text):
                label = snapshot.record.settings.label(death[1])
                return _failure(snapshot, role(death[1]).lower(), f"The {label} {death[2]}")
            if _UNSTARTABLE.search(line.text):
                return _failure(snapshot, "master", "The master could not execute a daemon")
        if snapshot.state is PersonalPoolState.FAILED:
            if snapshot.record.exit_code == 127:
                snapshot.tools.runtime.run_master()  # a broken runtime has the better error
            return _failure(snapshot, "master", snapshot.reason.rstrip("."))
        return None


def _failure(snapshot: Snapshot, daemon: str, what: str) -> PoolError:
    lines = logs.LogReader(snapshot.daemons.log_dir, snapshot.record.log_offsets).read()
    layout = snapshot.layout
    if taken := [line for line in lines if _IN_USE.search(line.text)]:
        port = re.search(r":([1-9]\d*)", snapshot.record.settings.collector_host)
        return PortInUseError(
            f"{f'Port {port[1]}' if port else 'A port'} is in use, so the {daemon} cannot start.",
            map(str, taken[:2]),
            "Stop the program that has it, or choose another port.",
        )
    # What a daemon prints before its log is open goes to the keeper's.
    own = [line for line in lines if line.daemon == daemon]
    stray = [line for line in lines if line.daemon == "keeper" and not _is_keepers_own(line.text)]
    master = [line for line in lines if line.daemon == "master" and line.is_problem]
    evidence = (
        [line for line in own if line.is_problem][-4:] + stray[-4:] or own[-3:] or master[-3:]
    )
    return PoolFailedError(
        f"{what} while the pool was starting.",
        dict.fromkeys(map(str, evidence)),
        f"Fix the cause, then start it again. More: {layout.command('logs')}"
        + (f" {daemon}" if own else ""),
    )


def _is_keepers_own(text: str) -> bool:
    return text.startswith(("Started the master", *PersonalPoolState.__members__))


def recent_problems(snapshot: Snapshot) -> list[str]:
    lines = logs.LogReader(snapshot.daemons.log_dir, snapshot.record.log_offsets).read()
    return list(dict.fromkeys(str(line) for line in lines if line.is_problem))[-5:]
