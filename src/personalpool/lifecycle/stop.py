"""Stopping a pool from outside: by asking its keeper, or by doing the work if there is none."""

from __future__ import annotations

import contextlib
import logging
import signal

from personalpool import processes, storage
from personalpool.errors import PoolFailedError
from personalpool.layout import Layout
from personalpool.lifecycle import directory, shutdown
from personalpool.lifecycle.record import stop_request_file
from personalpool.lifecycle.view import View, observe
from personalpool.processes import Process
from personalpool.runtime.tools import NoAnswerError
from personalpool.state import RUNNING, Event, PersonalPoolState
from personalpool.waiting import Deadline

log = logging.getLogger(__name__)


def stop(
    layout: Layout, timeout: float, *, mark: int = 0, fault: str = "", keep_failure: bool = False
) -> str:
    """Return once no process of the pool is left, with the step that ended its master.

    With `mark`, only that life of the pool is stopped, and never one that somebody began since.
    """
    deadline = Deadline(timeout)
    view = observe(layout)
    if view.foreign:
        return "" if mark else _stop_foreign(view, timeout)
    # A keeper that has only just been started has not yet said who it is.
    while view.running and not _keeper(view) and not deadline.passed:
        deadline.pause(0.002)
        view = observe(layout)
    if mark and view.record.mark != mark:
        _sweep(mark)  # its directory was deleted, or started again by someone else
        return ""
    step = ""
    if keeper := _keeper(view):
        _ask_keeper(view, keeper, deadline, fault)
        step = observe(layout).record.stopped_by or "SIGKILL"
        log.info("%s was stopped by %s", layout.root, step)
    if (after := observe(layout)).state is PersonalPoolState.FAILED:
        with directory.editing(layout):
            after = sweep_remains(observe(layout))
            if after.state is PersonalPoolState.FAILED and not keep_failure:
                after.record.advance(Event.STOP)
                after.record.reason = ""
                with contextlib.suppress(OSError):
                    after.record.save(layout.root)
    return step


def kill(layout: Layout) -> None:
    """End every process with no goodbye. All are frozen first, so none sees another die."""
    view = observe(layout)
    if keeper := _keeper(view):
        for process in (keeper, *processes.descendants(keeper.pid)):
            process.signal(signal.SIGSTOP)
        _overrule(view, keeper)


def _keeper(view: View) -> Process | None:
    keeper = view.record.keeper
    return keeper if keeper and keeper.alive else None


def _ask_keeper(view: View, keeper: Process, deadline: Deadline, fault: str) -> None:
    with contextlib.suppress(OSError):  # on a full disk, the keeper uses the pool's own time-out
        request = {"timeout": deadline.left, "fault": fault}
        storage.save(stop_request_file(view.layout.root), request)
    try:
        keeper.signal(signal.SIGTERM, signal.SIGCONT)
        if not Deadline(deadline.left + 1).until(lambda: not keeper.alive, 0.002):
            _overrule(view, keeper)
    except KeyboardInterrupt:
        keeper.signal(signal.SIGQUIT, signal.SIGCONT)
        Deadline(shutdown.HURRIED_SECONDS + 2).until(lambda: not keeper.alive, 0.002)
        raise


def _overrule(view: View, keeper: Process) -> None:
    processes.sweep(lambda: processes.descendants(keeper.pid) if keeper.alive else [])
    processes.sweep(lambda: [keeper] if keeper.alive else [])
    _sweep(view.record.mark)


def _sweep(mark: int) -> None:
    if mark and (left := processes.sweep(lambda: processes.marked(mark))):
        raise PoolFailedError(
            "Some of the pool's processes survived SIGKILL.",
            [f"pid {process.pid}: {process.program}" for process in left[:5]],
            "They may be waiting for a dead file system. Try again once it is back.",
        )


def sweep_remains(view: View) -> View:
    """End what a killed keeper left behind. The caller holds the editing lock."""
    record = view.record
    if not view.running and record.state in RUNNING:
        if record.master:
            record.master.signal(signal.SIGKILL)
        _sweep(record.mark)
        record.state, record.reason = view.state, "Its keeper was killed."
    return view


def _stop_foreign(view: View, timeout: float) -> str:
    """With no subreaper above them, the master's descendants are noted as they are seen."""
    master = view.record.master
    seen = {master} if master else set()

    def everyone() -> list[Process]:
        for process in [process for process in seen if process.alive]:
            seen.update(processes.descendants(process.pid))
        return [process for process in seen if process.alive]

    everyone()
    return shutdown.escalate(master, everyone, timeout)


def drain(layout: Layout, deadline: Deadline) -> bool:
    """Start no more jobs, and wait for the running ones. False if the deadline came first."""
    view = observe(layout)
    if view.state is not PersonalPoolState.READY:
        return True
    # A schedd that is leaving peacefully starts nothing, on workers either.
    daemon = "SCHEDD" if "SCHEDD" in view.daemons else "STARTD"
    process = view.daemon_processes().get(daemon)
    if process is None:
        return True
    view.tools.output("condor_off", "-peaceful", "-daemon", daemon.lower())

    def drained() -> bool:
        if daemon == "SCHEDD":
            # DAGMan would wait for ever for nodes that cannot start. It resumes after `up`.
            with contextlib.suppress(NoAnswerError):
                return not view.tools.jobs(
                    "(JobStatus == 2 || JobStatus == 6) && JobUniverse != 7", ["ProcId"]
                )
        return not process.alive

    return deadline.until(drained, 0.2)
