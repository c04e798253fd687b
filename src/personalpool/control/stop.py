"""Stopping a pool from outside: by asking its keeper, or by doing the work if there is none."""

from __future__ import annotations

import contextlib
import logging
import signal

from personalpool.control import htcondor2_personal
from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import PoolFailedError
from personalpool.htcondor.daemon import PoolDaemon
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.tools import NoAnswerError
from personalpool.keeper import clock, shutdown, supervisor
from personalpool.keeper.record import request_stop
from personalpool.state import RUNNING, Event, PersonalPoolState
from personalpool.store import directory
from personalpool.store.layout import Layout
from personalpool.system import processes
from personalpool.system.processes import Process
from personalpool.system.waiting import Deadline

log = logging.getLogger(__name__)


def stop(
    layout: Layout, timeout: float, *, run_id: int = 0, fault: str = "", keep_failure: bool = False
) -> None:
    """Return once no process of the pool is left.

    With `run_id`, only that run of the pool is stopped, and never one that somebody began since.
    """
    deadline = Deadline(timeout)
    snapshot = observe(layout)
    if snapshot.foreign:
        if not run_id:
            htcondor2_personal.stop(snapshot.record.master, timeout)
        return
    # A keeper that has only just been started has not yet said who it is.
    while snapshot.running and not _keeper(snapshot) and not deadline.passed:
        for starting in processes.running_main(supervisor.__name__, str(layout.root)):
            starting.signal(signal.SIGCONT)  # it may have been frozen before it could
        deadline.pause(0.002)
        snapshot = observe(layout)
    if run_id and snapshot.record.run_id != run_id:
        _sweep(run_id)  # its directory was deleted, or started again by someone else
        return
    if keeper := _keeper(snapshot):
        _ask_keeper(snapshot, keeper, deadline, fault)
        log.info("%s has stopped", layout.root)
    if (after := observe(layout)).state is PersonalPoolState.FAILED:
        with directory.editing(layout):
            after = sweep_remains(observe(layout))
            if after.state is PersonalPoolState.FAILED and not keep_failure:
                after.record.advance(Event.STOP)
                after.record.reason = ""
                with contextlib.suppress(OSError):
                    after.record.save(layout.root)


def kill(layout: Layout) -> None:
    """Kill every process. All are frozen first, so that none sees another die."""
    snapshot = observe(layout)
    if keeper := _keeper(snapshot):
        for process in (keeper, *processes.descendants(keeper.pid)):
            process.signal(signal.SIGSTOP)
        _kill_run(snapshot, keeper)


def _keeper(snapshot: Snapshot) -> Process | None:
    keeper = snapshot.record.keeper
    return keeper if keeper and keeper.alive else None


def _ask_keeper(snapshot: Snapshot, keeper: Process, deadline: Deadline, fault: str) -> None:
    with contextlib.suppress(OSError):  # on a full disk, the keeper uses the pool's own time-out
        request_stop(snapshot.layout.root, deadline.left, fault)
    try:
        keeper.signal(signal.SIGTERM, signal.SIGCONT)
        if not Deadline(deadline.left + 1).until(lambda: not keeper.alive, 0.002):
            _kill_run(snapshot, keeper)
    except KeyboardInterrupt:
        keeper.signal(signal.SIGQUIT, signal.SIGCONT)
        Deadline(shutdown.HURRIED_SECONDS + 2).until(lambda: not keeper.alive, 0.002)
        raise


def _kill_run(snapshot: Snapshot, keeper: Process) -> None:
    """Kill the keeper and all the processes of its run."""
    processes.sweep(lambda: processes.descendants(keeper.pid) if keeper.alive else [])
    processes.sweep(lambda: [keeper] if keeper.alive else [])
    _sweep(snapshot.record.run_id)
    clock.release(snapshot.record)


def _sweep(run_id: int) -> None:
    if run_id and (left := processes.sweep(lambda: processes.with_run_id(run_id))):
        raise PoolFailedError(
            "Some of the pool's processes survived SIGKILL.",
            [f"pid {process.pid}: {process.program}" for process in left[:5]],
            "They may be waiting for a dead file system. Try again once it is back.",
        )


def sweep_remains(snapshot: Snapshot) -> Snapshot:
    """End what a killed keeper left behind. The caller holds the editing lock."""
    record = snapshot.record
    if not snapshot.running and record.state in RUNNING:
        if record.master:
            record.master.signal(signal.SIGKILL)
        _sweep(record.run_id)
        clock.release(record)
        record.state, record.reason = snapshot.state, "Its keeper was killed."
    return snapshot


def drain(layout: Layout, deadline: Deadline) -> None:
    """Start no more jobs, and wait for the running ones."""
    snapshot = observe(layout)
    if snapshot.state is not PersonalPoolState.READY:
        return
    # A schedd that is leaving peacefully starts nothing, on workers either.
    schedds = snapshot.daemons.schedds if "SCHEDD" in snapshot.daemons else []
    leaving: dict[PoolDaemon, Process] = {
        daemon: process
        for daemon in schedds or snapshot.daemons.startds
        if (process := daemon.process)
    }
    for daemon in leaving:
        daemon.leave_peacefully()

    def has_drained(daemon: PoolDaemon) -> bool:
        if isinstance(daemon, Schedd):
            # DAGMan would wait for ever for nodes that cannot start. It resumes after `up`.
            with contextlib.suppress(NoAnswerError):
                running = "(JobStatus == 2 || JobStatus == 6) && JobUniverse != 7"
                return not daemon.query(running, ["ProcId"])
        return not leaving[daemon].alive

    if not deadline.until(lambda: all(map(has_drained, leaving)), 0.2):
        log.warning("The time is up, so the running jobs go back to the queue.")
