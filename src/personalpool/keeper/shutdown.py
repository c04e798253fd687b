"""Ending a master and all that it started, with escalating force and no RPC."""

from __future__ import annotations

import signal

from personalpool.system import processes, realtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from personalpool.system.processes import Process

# What is left for the last two steps once someone is in a hurry. It keeps the promise that a
# pool is gone 3 s after its owner.
HURRIED_SECONDS = 0.7


def escalate(
    master: Process | None,
    everyone: Callable[[], list[Process]],
    timeout: float,
    pause: Callable[[float], object] = realtime.sleep,
    hurried: Callable[[], bool] = lambda: False,
) -> str:
    """Return, within `timeout`, the signal that ended the master. Nothing is left running."""
    start = realtime.monotonic()
    step = ""
    if master and master.alive:
        # Jobs are vacated and go back to idle. A frozen master would never get to it.
        step = "SIGTERM"
        master.signal(signal.SIGTERM)
        end = start + 0.6 * timeout
        while master.working and realtime.monotonic() < end and not hurried():
            pause(0.005)
    if master and master.alive:
        # Jobs are killed, and the daemons exit at once.
        step = "SIGQUIT"
        master.signal(signal.SIGQUIT, signal.SIGCONT)
        for process in everyone():
            process.signal(signal.SIGCONT)
        began, end = realtime.monotonic(), start + 0.85 * timeout
        while master.alive and realtime.monotonic() < end:
            if hurried() and realtime.monotonic() > began + HURRIED_SECONDS:
                break
            pause(0.005)
    if master and master.alive:
        step = "SIGKILL"
        master.signal(signal.SIGKILL)
    processes.sweep(everyone)
    return step
