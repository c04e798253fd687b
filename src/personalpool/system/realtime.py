"""Clocks and sleep that stay real under freezegun, time-machine and a mocked `time.sleep`.

Standard library only: the keeper uses it.
"""

import select
import time

# Neither library patches this clock, which is also the one by which the daemons count seconds.
_CLOCK_REALTIME_COARSE = 5


def monotonic() -> float:
    return time.clock_gettime(time.CLOCK_MONOTONIC)


def now() -> float:
    return time.clock_gettime(_CLOCK_REALTIME_COARSE)


def sleep(seconds: float) -> None:
    select.select([], [], [], max(0.0, seconds))


def cpu_time() -> float:
    """The CPU time of the calling thread."""
    return time.clock_gettime(time.CLOCK_THREAD_CPUTIME_ID)
