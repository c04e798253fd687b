"""Deadlines, and the bridge from blocking waits to asyncio."""

from __future__ import annotations

import contextlib
import errno
import math
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from personalpool.system import realtime, shortages

T = TypeVar("T")

_LONGEST_PAUSE = 0.25

_thread = threading.local()


class Cancelled(BaseException):
    """Raised inside an offloaded wait whose task was cancelled. It unwinds like Ctrl-C."""


class Deadline:
    """A moment on the monotonic clock, shared by nested waits. `None` seconds is never."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds
        self._start = realtime.monotonic()

    @property
    def elapsed(self) -> float:
        return realtime.monotonic() - self._start

    @property
    def left(self) -> float:
        return math.inf if self.seconds is None else max(0.0, self.seconds - self.elapsed)

    @property
    def passed(self) -> bool:
        return self.left <= 0

    def pause(self, seconds: float) -> None:
        """Sleep, but not past the deadline. This is where a cancellation arrives, once."""
        cancel: threading.Event | None = getattr(_thread, "cancel", None)
        if cancel is None:
            realtime.sleep(min(seconds, self.left))
        elif cancel.wait(min(seconds, self.left)):
            _thread.cancel = None  # the clean-up that follows may need to wait too
            raise Cancelled

    def ticks(self, every: float = 0.005) -> Iterator[None]:
        """Yield at once, then less often as time goes by, and a last time at the deadline."""
        yield
        while not self.passed:
            self.pause(max(every, min(self.elapsed / 20, _LONGEST_PAUSE)))
            yield

    def until(self, condition: Callable[[], object], every: float = 0.005) -> bool:
        """Poll until the condition holds. Returns False if the deadline came first."""
        return any(condition() for _ in self.ticks(every))


async def offload(work: Callable[[], T], undo: Callable[[], object] | None = None) -> T:
    """Run blocking `work` in a thread of its own, so that many waits cannot starve each other.

    If the task is cancelled, `work` is interrupted at its next pause and `undo` runs; the
    cancellation goes on only after both have finished.
    """
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    cancel = threading.Event()

    def run() -> T:
        _thread.cancel = cancel
        return work()

    def clean_up() -> None:
        _thread.cancel = None
        if undo is not None:
            undo()

    thread = ThreadPoolExecutor(1, "personalpool")
    try:
        submitted = thread.submit(run)
    except RuntimeError as error:  # threads count as processes
        raise shortages.error_for(errno.EAGAIN, "No thread can be started") or error from None
    outcome = asyncio.wrap_future(submitted)
    try:
        return await asyncio.shield(outcome)
    except asyncio.CancelledError:
        cancel.set()
        with contextlib.suppress(Exception, Cancelled):
            cleaned = asyncio.wrap_future(thread.submit(clean_up))
            await asyncio.shield(asyncio.gather(outcome, cleaned, return_exceptions=True))
        raise
    finally:
        thread.shutdown(wait=False)
