"""The states of a pool, and the one table that says how they follow each other."""

from __future__ import annotations

import enum


class PersonalPoolState(str, enum.Enum):
    """Where a pool is in its lifecycle."""

    UNINITIALIZED = "UNINITIALIZED"
    INITIALIZED = "INITIALIZED"
    STARTING = "STARTING"
    READY = "READY"
    STOPPING = "STOPPING"
    STOPPED = "STOPPED"
    FAILED = "FAILED"


class Event(enum.Enum):
    INITIALIZE = enum.auto()
    START = enum.auto()
    PROBE_PASSED = enum.auto()
    STOP = enum.auto()  # stop(), Ctrl-C during start, owner gone, ttl over
    FAULT = enum.auto()  # a daemon died during start, the deadline passed, the master crashed
    RESTART = enum.auto()  # a fault of a detached pool that has restarts left
    ENDED = enum.auto()  # no process is left
    ENDED_BY_FAULT = enum.auto()


_S = PersonalPoolState
_AT_REST = (_S.UNINITIALIZED, _S.INITIALIZED, _S.STOPPED, _S.FAILED)
RUNNING = (_S.STARTING, _S.READY, _S.STOPPING)

TRANSITIONS = {
    (source, event): target
    for sources, event, target in [
        (_AT_REST, Event.INITIALIZE, _S.INITIALIZED),
        (_AT_REST, Event.START, _S.STARTING),
        ((_S.STARTING,), Event.PROBE_PASSED, _S.READY),
        ((_S.STARTING, _S.READY), Event.STOP, _S.STOPPING),
        ((_S.STARTING, _S.READY), Event.FAULT, _S.STOPPING),
        ((_S.STARTING, _S.READY), Event.RESTART, _S.STARTING),
        ((_S.STOPPING,), Event.ENDED, _S.STOPPED),
        ((_S.STOPPING,), Event.ENDED_BY_FAULT, _S.FAILED),
        ((_S.FAILED,), Event.STOP, _S.STOPPED),
    ]
    for source in sources
}


def advance(state: PersonalPoolState, event: Event) -> PersonalPoolState:
    """The state after `event`. An event that the table does not allow is a bug in the caller."""
    try:
        return TRANSITIONS[state, event]
    except KeyError:
        raise AssertionError(f"{event.name} cannot happen in state {state.name}") from None
