import multiprocessing.util
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

import personalpool
from personalpool import PersonalPool
from personalpool.htcondor import bindings
from personalpool.install import cache, faketime, find
from personalpool.system import environ

from support import leaks, preloaded
from support.commands import Cli, Programs

# A suite that runs in a shell's background, or under nohup, would make its programs ignore these.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

_LABEL = pytest.StashKey()


@pytest.fixture(scope="session")
def runtime():
    """Found, or fetched, with the real HOME. Everything after this has a scratch one."""
    return find.find()


@pytest.fixture(scope="session")
def cached_runtimes():
    """By major version. `make test` installs 23 beside 25, where Debian's apt is to be had."""
    return {entry.version[:2]: entry.runtime for entry in cache.entries()}


@pytest.fixture(scope="session", autouse=True)
def _scratch_run(runtime, cached_runtimes, tmp_path_factory):
    scratch, clock_library = tmp_path_factory.mktemp("run"), faketime.find()
    multiprocessing.util.get_temp_dir()  # now, or pytest would delete it before its owner does
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("PERSONALPOOL_", "XDG_")) or environ.overrides_config(name):
                patch.delenv(name)
        patch.delenv("CONDOR_CONFIG", raising=False)
        patch.setenv("PERSONALPOOL_RUNTIME", str(runtime.root))
        patch.setenv(faketime.VARIABLE, str(clock_library))
        patch.setenv("PERSONALPOOL_OFFLINE", "1")
        patch.setenv("HOME", str(scratch))
        patch.setenv("TMPDIR", str(scratch))
        patch.setattr(tempfile, "tempdir", None)
        # pytester forgets the modules that a test has loaded, and classad2 cannot be loaded twice.
        bindings.classad(), bindings.htcondor()
        for name in personalpool.__all__:
            getattr(personalpool, name)
        preloaded.start()
        with leaks.labelled(label := leaks.new_label()):
            yield
        leaks.check(label)


@pytest.fixture(autouse=True)
def home(request, tmp_path, monkeypatch):
    """Each test has its own HOME and directory, and fails if it leaves a process behind."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    request.node.stash[_LABEL] = label = leaks.new_label()
    yield tmp_path / "home"
    leaks.check(label)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    # Pools that are shared between tests start in fixtures, and are checked at the end of the run.
    with leaks.labelled(item.stash[_LABEL]):
        return (yield)


def pytest_collection_modifyitems(items):
    # xdist gives each worker an equal stretch of the list, and a slow test should begin one.
    slow = [item for item in items if item.get_closest_marker("slow")]
    stretch = len(items) // int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    items[:] = [item for item in items if item not in slow]
    for number, item in enumerate(slow):
        items.insert(number * stretch % (len(items) + 1), item)
    for item in items:
        if item.get_closest_marker("root") and os.geteuid() != 0:
            item.add_marker(pytest.mark.skip(reason="needs root"))


@pytest.fixture
def left(request):
    """Lists the processes that this test has started, however indirectly, and that still run."""
    return lambda: leaks.find(request.node.stash[_LABEL])


@pytest.fixture
def temp_dir(tmp_path, monkeypatch):
    """Where this test's temporary pools go."""
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return tmp_path / "tmp"


@pytest.fixture
def venv_on_path(monkeypatch):
    """Puts `pool`, `pytest` and this Python first on PATH, as an active environment does."""
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")


@pytest.fixture
def new_pool(tmp_path):
    """Makes lasting pools, not yet started, and stops them after the test."""
    made = []

    def make(directory="pool", **options):
        made.append(PersonalPool(tmp_path / directory, **{"use_config": False, **options}))
        return made[-1]

    yield make
    for pool in made:
        pool.stop(force=True)


@pytest.fixture
def programs():
    with Programs() as started:
        yield started


@pytest.fixture
def cli(programs):
    command = Cli(programs)
    yield command
    command.stop_pools()
