"""Ending a master and all that it started, with escalating force and no RPC."""

from __future__ import annotations

import signal

from personalpool.system import processes, realtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection

    from personalpool.system.processes import Process

# What is left for the last two steps once someone is in a hurry. It keeps the promise that a
# pool is gone 3 s after its owner.
HURRIED_SECONDS = 0.7
GRACEFUL_SHARE = 0.6  # of a stop's time-out, in which jobs may save their state
_FAST_SHARE = 0.85  # of that time-out, after which the master is killed
_POLL_SECONDS = 0.005
_SIGNAL_SECONDS = 0.5  # for a stop to get from the master to the jobs


def escalate(
    master: Process | None,
    everyone: Callable[[], list[Process]],
    timeout: float,
    pause: Callable[[float], object] = realtime.sleep,
    hurried: Callable[[], bool] = lambda: False,
    startds: Collection[Process] = (),
) -> str:
    """End the master and `everyone` within `timeout`. Return the signal that ended the master.

    A job's checkpoint needs its schedd, so `startds` are gone before the master stops any schedd.
    """
    start = realtime.monotonic()
    step = ""
    if master and master.alive:
        # Jobs are vacated and go back to idle. A frozen master gets no time to exit.
        step, vacated_by = "SIGTERM", start + GRACEFUL_SHARE * timeout

        def wait_while(condition: Callable[[], bool]) -> None:
            while condition() and realtime.monotonic() < vacated_by and not hurried():
                pause(_POLL_SECONDS)

        _thaw([process for process in everyone() if process != master])
        if startds:
            _stop_startds(master, startds, wait_while)
        master.signal(signal.SIGTERM)
        wait_while(lambda: master.working)
    if master and master.alive:
        # Jobs are killed, and the daemons exit at once.
        step = "SIGQUIT"
        master.signal(signal.SIGQUIT, signal.SIGCONT)
        _thaw(everyone())
        began, end = realtime.monotonic(), start + _FAST_SHARE * timeout
        while master.alive and realtime.monotonic() < end:
            if hurried() and realtime.monotonic() > began + HURRIED_SECONDS:
                break
            pause(_POLL_SECONDS)
    if master and master.alive:
        step = "SIGKILL"
        master.signal(signal.SIGKILL)
    processes.sweep(everyone)
    return step


def cutting_jobs_short(
    pause: Callable[[float], object], startds: Collection[Process], seconds: float | None
) -> Callable[[float], object]:
    """A pause for `escalate`. After `seconds`, it has the startds kill the jobs that are left.

    A startd would give each job the time to leave that it asks for, which may be minutes.
    """
    if seconds is None:
        return pause
    end, waiting = realtime.monotonic() + seconds + _SIGNAL_SECONDS, list(startds)

    def pause_and_check(interval: float) -> None:
        pause(interval)
        while waiting and realtime.monotonic() > end:
            waiting.pop().signal(signal.SIGQUIT)

    return pause_and_check


def _thaw(everyone: list[Process]) -> None:
    """Those that seem to work too. One that waits for a disk or a CPU may have a stop pending."""
    for process in everyone:
        process.signal(signal.SIGCONT)


def _stop_startds(
    master: Process,
    startds: Collection[Process],
    wait_while: Callable[[Callable[[], bool]], None],
) -> None:
    """The master is frozen meanwhile, or it would replace each startd that exits."""
    was_working = master.working
    master.signal(signal.SIGSTOP)
    for startd in startds:
        startd.signal(signal.SIGTERM)
    wait_while(lambda: any(startd.alive for startd in startds))
    if was_working:
        master.signal(signal.SIGCONT)
