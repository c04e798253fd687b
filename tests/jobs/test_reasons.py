"""Each reason has a status and words. No daemon is needed."""

import enum
import typing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from personalpool import JobError
from personalpool.htcondor.ids import JobId
from personalpool.jobs.explain import reasons, words
from personalpool.store.layout import Layout

LAYOUT = Layout(Path("/pool"))


def values_of(kind, within=()):
    """A reason that may hold one of its own kind, as a removed DAG does, holds it once."""
    inner = typing.get_args(kind)
    if kind is float:
        return st.floats(0, 1e9)
    if kind is Path:
        return st.just(Path("/a/file"))
    if typing.get_origin(kind) is typing.Literal:
        return st.sampled_from(inner)
    if typing.get_origin(kind) is tuple and inner[-1] is ...:
        if inner[0] in within:
            return st.just(())
        return st.lists(values_of(inner[0], within), max_size=2).map(tuple)
    if typing.get_origin(kind) is tuple:
        return st.tuples(*(values_of(it, within) for it in inner))
    if inner:
        return st.one_of(*(values_of(it, within) for it in inner if it not in within))
    if issubclass(kind, tuple):
        return st.builds(kind, *(values_of(it, (*within, kind)) for it in hints(kind)))
    if issubclass(kind, enum.Enum):
        return st.sampled_from(kind)
    return st.just("text") if kind is str else st.from_type(kind)


def hints(kind):
    return typing.get_type_hints(kind).values()


@pytest.mark.parametrize("kind", typing.get_args(reasons.Reason), ids=lambda kind: kind.__name__)
@settings(max_examples=15)
@given(data=st.data())
def test_a_reason_has_words_and_one_that_ends_a_wait_has_a_remedy(kind, data):
    group = reasons.JobGroup(data.draw(values_of(kind)), [JobId(1, 0)])
    told = words.explanation(group, LAYOUT)
    assert (bool(told.reason), told.ids) == (True, ("1.0",))
    if reasons.patience(group.reason) is not None:
        error = words.error(group, LAYOUT)
        assert (isinstance(error, JobError), bool(error.remedy)) == (True, True)


def test_a_job_that_was_not_analysed_is_not_said_to_wait_for_its_turn():
    assert "not known" in words.describe(reasons.NotAnalysed(), LAYOUT).sentence
    assert reasons.patience(reasons.NotAnalysed()) is None
