import pytest

from personalpool import PersonalPoolState as State
from personalpool.state import TRANSITIONS, Event, advance


def test_every_state_can_be_reached():
    assert set(TRANSITIONS.values()) == set(State) - {State.UNINITIALIZED}


def test_a_running_pool_comes_to_rest_only_through_stopping():
    for (source, _), target in TRANSITIONS.items():
        if source in (State.STARTING, State.READY):
            assert target in (State.STARTING, State.READY, State.STOPPING)


def test_an_event_outside_the_table_is_refused():
    with pytest.raises(AssertionError, match="START cannot happen in state READY"):
        advance(State.READY, Event.START)
