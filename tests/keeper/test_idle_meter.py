"""Without inotify, the meter of an idle pool is asked for a look ten times a second."""

import os
from types import SimpleNamespace
from unittest import mock

import pytest

from personalpool.keeper.meter import Meter
from personalpool.system import process_table, realtime


@pytest.mark.parametrize(("pause", "reads"), [(0.1, 1), (60, 2)])
def test_a_process_is_read_again_only_after_a_long_sleep(monkeypatch, pause, reads):
    read_entry = mock.Mock(wraps=process_table._read_entry)
    monkeypatch.setattr(process_table, "_read_entry", read_entry)
    meter = Meter(SimpleNamespace(master=None), SimpleNamespace(startds=list))
    for now in (100, 100 + pause):
        with mock.patch.object(realtime, "monotonic", return_value=now):
            meter.do()
    assert read_entry.call_args_list.count(mock.call(os.getpid())) == reads
