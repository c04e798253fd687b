"""Our readers of HTCondor's event log and of ClassAd expressions."""

import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from personalpool.jobs import events, matching

LOG = b"""\
000 (007.000.000) 2026-12-25 08:00:00 Job submitted from host: <127.0.0.1:1>
...
001 (007.000.000) 2026-12-25 08:00:01 Job executing on host: <127.0.0.1:2>
...
005 (007.000.000) 2026-12-25 08:00:02 Job terminated.
\t(1) Normal termination (return value 3)
...
"""


@given(st.lists(st.integers(0, len(LOG))))
def test_events_are_read_once_however_the_writes_are_cut(cuts):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        reader, found = events.EventReader(Path(file.name)), []
        for cut in [*sorted(cuts), len(LOG)]:
            file.write(LOG[file.tell() : cut])
            found += reader.read()
    assert [(event.job, event.status, event.exit_code) for event in found] == [
        *(((7, 0), "idle", None), ((7, 0), "running", None), ((7, 0), "completed", 3))
    ]


_CLAUSES = st.sampled_from(["A", "f(B && C)", 'D == ") && ("', "(E) + (F) > 1", "G =?= {1,2}"])
_CONJUNCTIONS = st.recursive(
    _CLAUSES.map(lambda clause: (clause, [clause])),
    lambda inner: st.lists(inner, min_size=1, max_size=3).map(
        lambda parts: (
            "(" + " && ".join(text for text, _ in parts) + ")",
            [clause for _, clauses in parts for clause in clauses],
        )
    ),
)


@given(_CONJUNCTIONS)
def test_a_conjunction_splits_into_its_clauses(conjunction):
    text, clauses = conjunction
    assert list(matching.clauses(text)) == clauses


def test_what_binds_less_tightly_than_and_is_not_split():
    assert list(matching.clauses("(A && B || C) && (D ? E : F && G)")) == [
        "A && B || C",
        "D ? E : F && G",
    ]
