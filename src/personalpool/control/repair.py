"""Making sure that a pool which is already up will run a job, or saying why it will not."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import logging
import signal
from collections.abc import Iterator

from personalpool.control import readiness
from personalpool.control.snapshot import Snapshot
from personalpool.errors import DirectoryError, PoolFailedError, PoolTimeoutError
from personalpool.keeper.record import FAULT_LOCKS, lock_file
from personalpool.store import logs
from personalpool.store.layout import Layout
from personalpool.system import processes, storage
from personalpool.system.waiting import Deadline

log = logging.getLogger(__name__)

_REPAIR_SECONDS = 30  # a collector that is back hears from every daemon within 5


@contextlib.contextmanager
def postponed(layout: Layout) -> Iterator[None]:
    """Around a fault that is staged on purpose, and that no repair may end."""
    with open(lock_file(layout.root), "r+b") as lock:
        held = next((byte for byte in FAULT_LOCKS if processes.try_lock(lock.fileno(), byte)), None)
        try:
            yield
        finally:
            if held:  # closing would not do, if the caller has forked
                processes.unlock(lock.fileno(), held)


def require_room(layout: Layout) -> None:
    if storage.is_full(layout.root):
        raise DirectoryError(
            f"{layout.subject} is up, but the disk that holds it is full.",
            remedy=f"Free some space on the disk that holds {layout.root}. The pool then recovers.",
        )


def repair(snapshot: Snapshot, deadline: Deadline) -> None:
    """Thaw and start the daemons that need it. Return once the pool is ready, or raise."""
    if snapshot.foreign:
        return
    layout = snapshot.layout
    require_room(layout)
    # Only what is logged from now on says anything about the repair.
    record = copy.copy(snapshot.record)
    record.log_offsets = logs.offsets(snapshot.daemons.log_dir)
    snapshot = dataclasses.replace(snapshot, record=record)
    if problems := _problems(snapshot):
        if any(processes.is_locked(lock_file(layout.root), byte) for byte in FAULT_LOCKS):
            remedy = "A program is inside an outage() or frozen() block. Let that end."
            raise PoolFailedError(f"{layout.subject} is up, but degraded.", problems, remedy)
        log.warning("%s Repairing the pool.", " ".join(problems))
    try:
        if problems:
            _bring_back(snapshot)
        _await_health(snapshot, Deadline(min(_REPAIR_SECONDS, deadline.left)))
    except (PoolFailedError, PoolTimeoutError) as error:
        raise PoolFailedError(
            f"{layout.subject} is up, but degraded, and could not be repaired.",
            [error.what, *error.details],
            f"Run `{layout.command('restart')}`. More: {layout.command('logs --problems')}",
        ) from None


def _problems(snapshot: Snapshot) -> list[str]:
    label = snapshot.record.settings.label
    frozen = [f"The {label(key)} is frozen." for key in snapshot.daemons.frozen()]
    return frozen + [f"The {label(key)} is not running." for key in _missing(snapshot)]


def _missing(snapshot: Snapshot) -> list[str]:
    return [key for key, process in snapshot.daemons.processes().items() if not process]


def _bring_back(snapshot: Snapshot) -> None:
    if master := snapshot.record.master:
        for process in (master, *processes.children(master.pid)):
            process.signal(signal.SIGCONT)
    address = snapshot.daemons.master.address
    for key in _missing(snapshot):
        snapshot.tools.output("condor_on", "-addr", address, "-daemon", key.lower())


def _await_health(snapshot: Snapshot, deadline: Deadline) -> None:
    if not snapshot.spec.head:
        readiness.wait(snapshot, deadline, None)
    # A worker's probe looks for its startd's first update, which may be long past.
    elif not deadline.until(lambda: not _problems(snapshot)):
        raise PoolTimeoutError(" ".join(_problems(snapshot)))
    elif not readiness.has_its_head(snapshot):
        raise PoolFailedError(readiness.NO_HEAD)
