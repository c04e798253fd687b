import contextlib
import os
import re
import resource

import pytest

from personalpool import ConfigError, PoolError, PoolTimeoutError
from personalpool.htcondor import bindings
from personalpool.htcondor.cursor import Cursor
from personalpool.system.processes import Process


@contextlib.contextmanager
def free_descriptors(count):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    probes = [os.open(os.devnull, os.O_RDONLY) for _ in range(count + 1)]
    for probe in probes:
        os.close(probe)
    resource.setrlimit(resource.RLIMIT_NOFILE, (probes[-1], limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_a_process_does_not_look_dead_for_lack_of_descriptors():
    process = Process.with_pid(os.getpid())
    with pytest.raises(OSError, match="Too many open files"), free_descriptors(0):
        assert process.alive


@pytest.mark.parametrize("free", [0, 1])
def test_no_record_is_skipped_for_lack_of_descriptors(tmp_path, free):
    (tmp_path / "log.old").write_text("a\n")
    (tmp_path / "log").write_text("b\n")
    cursor = Cursor(str(tmp_path / "log"), re.compile(b"\n"))
    with pytest.raises(PoolError, match="limit on open files"), free_descriptors(free):
        list(cursor.read())
    assert list(cursor.read()) == [b"a\n", b"b\n"]


def test_a_slow_load_is_not_blamed_on_the_config():
    with pytest.raises(PoolTimeoutError, match="kept waiting") as raised:
        bindings.trial_load({"CONDOR_CONFIG": bindings.NEUTRAL_CONFIG}, timeout=0)
    assert not isinstance(raised.value, ConfigError)
