import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from personalpool import OptionError
from personalpool.spec import units


@pytest.mark.parametrize("size", [4096, "4096", "4G", "4gb", "4 GiB", " 4096M ", "4194304k"])
def test_sizes_are_binary(size):
    assert units.size_mib(size) == 4096


@pytest.mark.parametrize("size", ["", "G", "-1", 0, "4 bananas", "1e3", "4,5G", True, "9999999T"])
def test_a_nonsense_size_is_refused(size):
    with pytest.raises(OptionError, match="not a size"):
        units.size_mib(size)


@pytest.mark.parametrize(
    ("duration", "seconds"),
    [
        *[(90, 90), ("90", 90), ("90s", 90), ("1.5h", 5400), ("1h30m", 5400), ("1H 30 min", 5400)],
        *[("250ms", 0.25), ("30d", 2592000), (datetime.timedelta(minutes=2), 120)],
    ],
)
def test_durations(duration, seconds):
    assert units.seconds(duration, "ttl") == seconds


@pytest.mark.parametrize("duration", ["", "soon", "-5", 0, "1h30", "1y", float("nan"), True])
def test_a_nonsense_duration_is_refused_by_name(duration):
    with pytest.raises(OptionError, match=r"^ttl: .* is not a duration"):
        units.seconds(duration, "ttl")


@pytest.mark.parametrize("ports", ["9618-9620", "9618 - 9620", range(9618, 9621)])
def test_a_range_of_ports_includes_its_last(ports):
    assert list(units.ports(ports)) == [9618, 9619, 9620]


@pytest.mark.parametrize("ports", [0, 65536, "9700-9618", "http", "9618-"])
def test_nonsense_ports_are_refused(ports):
    with pytest.raises(OptionError, match="not a port"):
        units.ports(ports)


@given(st.integers(1, 10**8))
def test_a_formatted_duration_reads_back_to_its_two_largest_units(seconds):
    assert seconds * 0.95 <= units.seconds(units.format_duration(seconds), "it") <= seconds


@given(st.integers(1, 10**9))
def test_a_formatted_size_reads_back(mib):
    assert units.size_mib(units.format_size(mib)) == pytest.approx(mib, rel=0.051)


@given(st.text("0123456789.-+ eghmsbkiw٣", max_size=8))
def test_any_text_is_positive_or_refused(text):
    for read in (units.size_mib, lambda value: units.seconds(value, "it")):
        try:
            value = read(text)
        except OptionError:
            continue
        assert value > 0
