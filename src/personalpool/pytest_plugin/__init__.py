"""The pytest plugin. pytest imports it for every run, so the real work is imported on first use."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from personalpool import PersonalPool, PoolFactory
    from personalpool.pytest_plugin.blocker import Blocker
    from personalpool.pytest_plugin.pools import Pools

_POOLS = pytest.StashKey["Pools"]()
_BLOCKER = pytest.StashKey["Blocker"]()
# For each node, the fixtures that are used below it by a test that has a pool.
_POOLED_FIXTURES = pytest.StashKey[set[str]]()
_ITEM = pytest.StashKey[pytest.Item]()  # the test that is being set up or run
# What ends each fixture that depends on the pool of a class or a module, the oldest first.
_HELD_FIXTURES = pytest.StashKey[list[Callable[[], None]]]()
_FIRST_CONFIG = os.environ.get("CONDOR_CONFIG")  # plugins are loaded before any conftest.py
_OPTIONS = {
    "runtime": ("NAME|DIR", "the HTCondor to run on"),
    "profile": ("NAME", "the pools' profile (default: test)"),
    "config": ("KEY=VALUE", "an HTCondor setting for the pools; may be repeated"),
    "keep": (None, "keep the pools' directories after the run"),
    "reuse": ("NAME", "use this named pool, starting it if need be, and leave it running"),
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("personalpool", "a real HTCondor pool for tests")
    for name, (metavar, help) in _OPTIONS.items():
        flag, key = f"--personal-pool-{name}", f"personal_pool_{name}"
        if metavar is None:
            group.addoption(flag, action="store_true", default=None, help=help)
            parser.addini(key, help, type="bool")
        elif name == "config":
            group.addoption(flag, action="append", metavar=metavar, help=help)
            parser.addini(key, help, type="linelist")
        else:
            group.addoption(flag, metavar=metavar, help=help)
            parser.addini(key, help)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "personal_pool(**options): run the test in a pool with these options"
    )


def _has_a_pool(item: pytest.Item) -> bool:
    is_marked = item.get_closest_marker("personal_pool") is not None
    names = getattr(item, "fixturenames", ())
    return is_marked or "personal_pool" in names or "personal_pool_factory" in names


def _blocker(config: pytest.Config) -> Blocker:
    """The blocker is made when first needed, so that a run without pools is left alone."""
    if _BLOCKER not in config.stash:
        from personalpool.pytest_plugin.blocker import Blocker

        config.stash[_BLOCKER] = Blocker(_FIRST_CONFIG)
        config.add_cleanup(config.stash[_BLOCKER].close)
    return config.stash[_BLOCKER]


def pytest_collection_finish(session: pytest.Session) -> None:
    for item in filter(_has_a_pool, session.items):
        names = getattr(item, "fixturenames", ())
        for node in item.listchain()[:-1]:
            node.stash.setdefault(_POOLED_FIXTURES, set()).update(names)


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, Any, None]:
    """A fixture of a wider scope is set up and cleaned up during whichever test is at hand.

    So whether it is blocked depends on the tests that use it, and not on the one that is running.
    """
    if request.scope == "function" and (pools := request.config.stash.get(_POOLS, None)):
        pools.enter_test(request.node)  # the fixtures of wider scopes have been set up
    if request.scope == "function" or _POOLED_FIXTURES not in request.session.stash:
        yield
        return
    _note_if_held(fixturedef, request)
    blocker = _blocker(request.config)
    is_blocked = blocker.is_on or fixturedef.argname in request.node.stash.get(_POOLED_FIXTURES, ())
    request.addfinalizer(blocker.pop)  # finalizers run in reverse order
    blocker.push(on=is_blocked)
    yield
    blocker.pop()
    request.addfinalizer(functools.partial(blocker.push, on=is_blocked))


def _note_if_held(fixturedef: pytest.FixtureDef[Any], request: Any) -> None:
    from personalpool.pytest_plugin import xunit

    stash = request.config.stash
    if _ITEM in stash and xunit.depends_on_a_held_pool(stash[_ITEM], fixturedef.argname):
        held = stash.setdefault(_HELD_FIXTURES, [])
        finish = functools.partial(fixturedef.finish, request)
        held.append(finish)
        request.addfinalizer(functools.partial(held.remove, finish))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, None]:
    item.config.stash[_ITEM] = item
    if _has_a_pool(item):
        _blocker(item.config).set_for_test(on=True)
    outcome = yield
    blocker = item.config.stash.get(_BLOCKER, None)
    if blocker and not outcome.excinfo:  # after Ctrl-C, the fixtures have yet to be cleaned up
        blocker.set_for_test(on=False)


@pytest.fixture(scope="session")
def _personal_pools(pytestconfig: pytest.Config) -> Iterator[Pools]:
    from personalpool.pytest_plugin.pools import Pools

    pools = pytestconfig.stash[_POOLS] = Pools(pytestconfig, _blocker(pytestconfig))
    yield pools
    pools.close()


@pytest.fixture(scope="session")
def personal_pool_factory(request: pytest.FixtureRequest, _personal_pools: Pools) -> PoolFactory:
    """Starts a new pool with the given options of `PersonalPool`, for fixtures of any scope.

    A pool that is made inside a test ends with that test, and any other with the run.
    """
    from personalpool.pytest_plugin import options

    defaults = options.from_parameter(getattr(request, "param", None))

    def make(**given: Any) -> PersonalPool:
        __tracebackhide__ = True
        return _personal_pools.make(**options.merged(defaults, given))

    return make


@pytest.fixture
def personal_pool(request: pytest.FixtureRequest, _personal_pools: Pools) -> Iterator[PersonalPool]:
    """A running HTCondor pool with an empty queue, whose environment is active during the test."""
    with _personal_pools.lease(request.node) as pool:
        yield pool


@pytest.fixture(scope="class")
def _personal_pool_of_class(pytestconfig: pytest.Config, _personal_pools: Pools) -> Iterator[None]:
    with _personal_pools.hold(pytestconfig.stash[_ITEM]):
        yield


@pytest.fixture(scope="module")
def _personal_pool_of_module(pytestconfig: pytest.Config, _personal_pools: Pools) -> Iterator[None]:
    with _personal_pools.hold(pytestconfig.stash[_ITEM]):
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """A marked test has its pool, even if it names no fixture. It comes after those it names."""
    names = getattr(item, "fixturenames", None)
    if names is None or not ("personal_pool" in names or item.get_closest_marker("personal_pool")):
        return
    from personalpool.pytest_plugin import xunit

    # It is a new list, because parametrized tests share theirs.
    vars(item)["fixturenames"] = xunit.with_pools(item, [*names, "personal_pool"])
    held = item.config.stash.get(_HELD_FIXTURES, [])
    if held and (pools := item.config.stash.get(_POOLS, None)) and pools.holds_another_pool(item):
        # What setUpClass has made would lead to the wrong pool, so pytest must run it again.
        with contextlib.ExitStack() as finishing:
            for finish in held:
                finishing.callback(finish)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None, Any, None]:
    yield
    if pools := item.config.stash.get(_POOLS, None):
        pools.undo_leaked_variables()


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    pools = item.config.stash.get(_POOLS, None)
    if pools:
        pools.begin_test(item)
    yield
    if pools:
        pools.test = None


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, Any, None]:
    pools = item.config.stash.get(_POOLS, None)
    if pools and call.excinfo:
        pools.mask_secrets(call.excinfo.value)
    report = (yield).get_result()
    if pools and report.failed and report.when != "teardown":
        for text in pools.explain_failure():
            if hasattr(report.longrepr, "addsection"):  # which also goes into a JUnit file
                report.longrepr.addsection("HTCondor pool", text)
            else:
                report.sections.append(("HTCondor pool", text))


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if pools := config.stash.get(_POOLS, None):
        for path in pools.kept:
            terminalreporter.line(f"personalpool: kept {path}")
