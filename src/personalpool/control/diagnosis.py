"""Telling from the logs of this run why a pool does not start."""

from __future__ import annotations

import re

from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import PoolError, PoolFailedError, PortInUseError
from personalpool.keeper.settings import role
from personalpool.state import PersonalPoolState
from personalpool.store import logs
from personalpool.store.layout import Layout
from personalpool.system import shortages

_DEATH = re.compile(r"The (\w+) \(pid \d+\) ((?:exited with status|died due to signal) \d+)")
_UNSTARTABLE = re.compile(r"Cannot execute|Create_Process failed|Failed to start|failed to start")
_IN_USE = re.compile(r"Address already in use|bind failed.*\b98\b|Failed to listen\(")


class StartWatch:
    """Follows the master's log during a start. The master outlives a daemon that cannot run."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._master = logs.LogReader(
            snapshot.daemons.log_dir, snapshot.record.log_offsets, ["master"]
        )
        self._run_id = snapshot.record.run_id
        self._deaths: list[tuple[str, str]] = []

    def fault(self, snapshot: Snapshot) -> PoolError | None:
        self._deaths += filter(None, (_death(snapshot, line.text) for line in self._master.read()))
        # Daemons also end because someone stops the pool, which the keeper records beforehand.
        if self._deaths and not _was_stopped(snapshot.layout, self._run_id):
            return _failure(snapshot, *self._deaths[0])
        if snapshot.state is PersonalPoolState.FAILED:
            if snapshot.record.exit_code == 127:
                snapshot.tools.runtime.run_master()  # a broken runtime has the better error
            return _failure(snapshot, "master", snapshot.reason.rstrip("."))
        return None


def _death(snapshot: Snapshot, line: str) -> tuple[str, str] | None:
    """The daemon at fault and what happened, if a line of the master's log tells of that."""
    if death := _DEATH.search(line):
        return role(death[1]).lower(), f"The {snapshot.record.settings.label(death[1])} {death[2]}"
    if _UNSTARTABLE.search(line):
        return "master", "The master could not execute a daemon"
    return None


def _was_stopped(layout: Layout, run_id: int) -> bool:
    """A pool that is stopping may yet turn out to have failed."""
    now = observe(layout)
    stopped = (PersonalPoolState.STOPPING, PersonalPoolState.STOPPED)
    return now.state in stopped or now.record.run_id != run_id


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
    for line in (line for line in lines if line.daemon in (daemon, "master", "keeper")):
        if shortage := shortages.reported_in(line.text, "The pool cannot start"):
            return PoolFailedError(shortage.what, [str(line)], shortage.remedy)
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
