"""Waiting until a job that is submitted now will run, or until the logs tell why none will."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Mapping

from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import (
    NotRunningError,
    PoolError,
    PoolFailedError,
    PoolTimeoutError,
    PortInUseError,
)
from personalpool.htcondor.tools import NoAnswerError
from personalpool.keeper import probe
from personalpool.keeper.settings import role
from personalpool.state import PersonalPoolState
from personalpool.store import logs
from personalpool.store.layout import Layout
from personalpool.system import realtime, shortages
from personalpool.system.waiting import Deadline

# Called with the name of each daemon as it comes up, and last with "slots".
OnReady = Callable[[str], object]

NO_HEAD = "Its head is unreachable, or refuses its ticket."

_DEATH = re.compile(r"The (\w+) \(pid \d+\) ((?:exited with status|died due to signal) \d+)")
_UNSTARTABLE = re.compile(r"Cannot execute|Create_Process failed|Failed to start|failed to start")
_IN_USE = re.compile(r"Address already in use|bind failed.*\b98\b|Failed to listen\(")
_QUERY_SECONDS = 5
_REST = 3  # the pause after each look at the pool is this many times the CPU time that it took


def wait(snapshot: Snapshot, deadline: Deadline, on_ready: OnReady | None) -> None:
    """Return once the probe passes. Raise as soon as a daemon dies or the pool is stopped."""

    def ask(command: list[str], env: Mapping[str, str]) -> str | None:
        with contextlib.suppress(NoAnswerError):
            tools = snapshot.daemons.own_tools if snapshot.spec.head else snapshot.tools
            return tools.ask(command, env, min(_QUERY_SECONDS, deadline.left + 0.1))
        return None

    watch = _StartWatch(snapshot)
    _, startd_log_start = snapshot.record.log_offsets.get("StartLog", (0, 0))
    progress = probe.Probe(snapshot.record, ask, startd_log_start)
    while True:
        began = realtime.cpu_time()
        snapshot = observe(snapshot.layout)
        if snapshot.state is not PersonalPoolState.STOPPING:
            _require_alive(snapshot, watch)
            progress.record = snapshot.record
            before = list(progress.pending)
            ready = progress.passes()
            for name in before:
                if on_ready and name not in progress.pending:
                    on_ready(snapshot.record.settings.name(name) or name.lower())
            if ready:
                _require_alive(snapshot, watch)
                return
        if deadline.passed:
            raise _timed_out(snapshot, deadline, progress.missing or progress.pending)
        # Looking more often would take the CPU from the daemons.
        deadline.pause(max(progress.next_look, _REST * (realtime.cpu_time() - began)))


def _require_alive(snapshot: Snapshot, watch: _StartWatch) -> None:
    if fault := watch.fault(snapshot):
        raise fault
    if not snapshot.running:
        what = "The pool was stopped while it was starting."
        raise NotRunningError(what, filter(None, [snapshot.reason]), "Start it again.")


def _timed_out(snapshot: Snapshot, deadline: Deadline, awaited: list[str]) -> PoolTimeoutError:
    names = ", ".join(f"the {snapshot.record.settings.label(name)}" for name in awaited)
    return PoolTimeoutError(
        f"The pool was not ready after {deadline.seconds:g} s. Still waiting for {names}.",
        _recent_problems(snapshot),
        f"Allow more time (--timeout, start_timeout=), or see `{snapshot.layout.command('logs')}`.",
    )


def has_its_head(snapshot: Snapshot) -> bool:
    """False for a worker whose head is away, or refuses it."""
    with contextlib.suppress(NoAnswerError):
        return not snapshot.spec.head or head_accepts(snapshot, _QUERY_SECONDS)
    return False


def head_accepts(snapshot: Snapshot, timeout: float) -> bool:
    """Whether a worker's head takes its token. Raises if the head does not answer."""
    return probe.head_accepts(
        str(snapshot.spec.head),
        lambda command, env: snapshot.daemons.own_tools.ask(command, env, timeout),
    )


class _StartWatch:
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
            if snapshot.record.exit_code == 127:  # the loader could not run the master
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
    """Whether someone has stopped this run, which explains why its daemons end."""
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
        f"The whole log: {layout.command('logs')}" + (f" {daemon}" if own else ""),
    )


def _is_keepers_own(text: str) -> bool:
    return text.startswith(("Started the master", *PersonalPoolState.__members__))


def _recent_problems(snapshot: Snapshot) -> list[str]:
    lines = logs.LogReader(snapshot.daemons.log_dir, snapshot.record.log_offsets).read()
    return list(dict.fromkeys(str(line) for line in lines if line.is_problem))[-5:]
