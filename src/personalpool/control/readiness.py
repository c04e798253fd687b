"""Waiting until a job that is submitted now will run, or until it is clear why none will."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping

from personalpool.control import diagnosis
from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import NotRunningError, PoolTimeoutError
from personalpool.htcondor.tools import NoAnswerError
from personalpool.keeper import probe
from personalpool.state import PersonalPoolState
from personalpool.system import realtime
from personalpool.system.waiting import Deadline

# Told the name of each daemon as it comes up, and last "slots".
OnReady = Callable[[str], object]

NO_HEAD = "Its head is unreachable, or refuses its ticket."

_QUERY_SECONDS = 5
_REST = 3  # times the CPU time of a look


def wait(snapshot: Snapshot, deadline: Deadline, on_ready: OnReady | None) -> None:
    """Return once the probe passes. Raise as soon as a daemon dies or the pool is stopped."""

    def ask(command: list[str], env: Mapping[str, str]) -> str | None:
        with contextlib.suppress(NoAnswerError):
            tools = snapshot.daemons.own_tools if snapshot.spec.head else snapshot.tools
            return tools.ask(command, env, min(_QUERY_SECONDS, deadline.left + 0.1))
        return None

    watch = diagnosis.StartWatch(snapshot)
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


def _require_alive(snapshot: Snapshot, watch: diagnosis.StartWatch) -> None:
    if fault := watch.fault(snapshot):
        raise fault
    if not snapshot.running:
        what = "The pool was stopped while it was starting."
        raise NotRunningError(what, filter(None, [snapshot.reason]), "Start it again.")


def _timed_out(snapshot: Snapshot, deadline: Deadline, awaited: list[str]) -> PoolTimeoutError:
    names = ", ".join(f"the {snapshot.record.settings.label(name)}" for name in awaited)
    return PoolTimeoutError(
        f"The pool was not ready after {deadline.seconds:g} s. Still waiting for {names}.",
        diagnosis.recent_problems(snapshot),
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
