"""Our readers of HTCondor's event log and of ClassAd expressions."""

import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from personalpool.htcondor import bindings, events
from personalpool.htcondor.ads import Ad
from personalpool.jobs import output
from personalpool.jobs.explain import matching, words


def event(number, **more):
    data = {"Cluster": 7, "Proc": 0, "EventTime": "2026-12-25T08:00:00.500Z", "Inner": {"A": 1}}
    return json.dumps({**data, "EventTypeNumber": number, **more}, indent=2).encode() + b"\n"


def cursor(path):
    return events.cursor(str(path))


LOG = event(0) + event(1)[:40] + event(1) + event(5, ReturnValue=3)  # one writer was killed


@given(st.lists(st.integers(0, len(LOG))))
def test_events_are_read_once_however_the_writes_are_cut(cuts):
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        place, found = cursor(file.name), []
        for cut in [*sorted(cuts), len(LOG)]:
            file.write(LOG[file.tell() : cut])
            found += events.read(place)
    assert [(job, each.kind, each.get("ReturnValue")) for job, each in found] == [
        ((7, 0), "submit", None),
        ((7, 0), "execute", None),
        ((7, 0), "terminate", 3),
    ]
    assert found[0][1].time.timestamp() == 1798185600.5


@given(st.lists(st.sampled_from(["write", "write", "rotate", "read"]), max_size=30))
def test_events_are_read_once_and_in_order_across_rotations(steps):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "events")
        place, found, written = cursor(path), [], 0
        for number, step in enumerate([*steps, "read"]):
            if step == "write":
                with path.open("ab") as file:
                    file.write(event(0, Serial=written))
                os.utime(path, (number, number))
                written += 1
            elif step == "rotate" and path.exists():
                path.rename(f"{path}.{100 - number}")
            elif step == "read":
                found += [each["Serial"] for _, each in events.read(place)]
    assert found == list(range(written))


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


def test_a_request_for_an_unknown_resource_is_named():
    classad = bindings.classad()
    job = classad.ClassAd(
        "[Requestwalltime = 9; Requirements = TARGET.walltime >= Requestwalltime]"
    )
    said = words.describe_cause(matching.why_no_slot_fits(job, [classad.ClassAd("[Cpus = 1]")]))
    assert said == "has request_walltime, and no machine has a resource of that name"


def test_an_unmet_requirement_has_its_numbers_as_they_were_written():
    classad = bindings.classad()
    job = classad.ClassAd('[Requirements = TARGET.Driver >= 10.1 || TARGET.Name == "1.0E+01"]')
    said = words.describe_cause(matching.why_no_slot_fits(job, [classad.ClassAd("[Driver = 9.0]")]))
    assert said == 'requires TARGET.Driver >= 10.1 || TARGET.Name == "1.0E+01"; no slot has that'


@pytest.mark.parametrize(
    ("remaps", "path"),
    [
        ("", "/d/_out"),
        ("_out=logs/a", "/d/logs/a"),
        ("x_out = no; _out = /e/a\\;b\\=c ;_err=no", "/e/a;b=c"),
        ("other=a\\;_out=no", "/d/_out"),
    ],
)
def test_a_remap_says_where_output_goes(remaps, path):
    ad = {"Iwd": "/d", "Out": "_out", "TransferOutputRemaps": remaps}
    assert output.path_of(Ad(ad.get), "stdout") == Path(path)
