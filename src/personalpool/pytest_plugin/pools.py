"""The pools of one pytest process: made on first use, shared, and reset between tests."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from personalpool import PersonalPool, PoolError, Scope
from personalpool.htcondor.bindings import NO_POOL_CONFIG
from personalpool.jobs.handle import debug_advice
from personalpool.pytest_plugin.blocker import Blocker
from personalpool.pytest_plugin.options import for_test
from personalpool.pytest_plugin.outer import Outer
from personalpool.scope import leave_page, secrets_in
from personalpool.spec.checks import parse_settings
from personalpool.spec.language import job_variable
from personalpool.store.layout import Layout
from personalpool.system import environ

_ACTIVATED = ("CONDOR_CONFIG", "PATH")
_MOST_SHARED = 8  # idle pools are cheap, but a suite may ask for hundreds of different ones
# A job gets no CONDOR_CONFIG from its slot, so a tool that it runs would read the machine's config.
_JOBS_FIND_NO_POOL = {
    "PERSONALPOOL_JOB_ENV": " ".join(
        [
            job_variable("CONDOR_CONFIG", NO_POOL_CONFIG),
            "PERSONALPOOL_QUIET=true",
            "$(PERSONALPOOL_JOB_ENV)",
        ]
    )
}


class Pools:
    def __init__(self, config: pytest.Config, blocker: Blocker) -> None:
        def option(name: str) -> Any:
            return config.getoption(f"personal_pool_{name}") or config.getini(
                f"personal_pool_{name}"
            )

        self._blocker = blocker
        self._keep, self._reuse = option("keep"), option("reuse")
        if self._reuse and (worker := getattr(config, "workerinput", None)):
            self._reuse += f"-{worker['workerid']}"
        self._defaults = {name: option(name) for name in ("runtime", "profile") if option(name)}
        self._settings = [
            *config.getini("personal_pool_config"),
            *(config.getoption("personal_pool_config") or ()),
        ]
        self._shared: dict[str, PersonalPool] = {}  # the most recently used is last
        self._last_scope: dict[PersonalPool, Scope] = {}
        self._made: list[PersonalPool] = []
        self._held: list[PersonalPool] = []  # by a class or a module
        self._entered: pytest.Item | None = None  # from its first fixture until its last has ended
        self._factory_scopes: dict[PersonalPool, Scope] = {}  # that test's, in older pools
        self._watched: list[tuple[PersonalPool, Scope]] = []  # the pools of the present test
        self._activated: dict[str, tuple[str | None, str]] = {}  # before and in the last test
        self._at_first = {name: os.environ.get(name) for name in _ACTIVATED}
        self._outer = Outer(is_shared=hasattr(config, "workerinput"))
        self.kept: list[Path] = []
        self.test: pytest.Item | None = None  # while its body runs

    def make(self, **options: Any) -> PersonalPool:
        __tracebackhide__ = True
        self._blocker.set_for_test(on=True)  # the test may have asked with getfixturevalue()
        options = self._with_defaults(options)
        if options.get("profile") in (None, "test"):  # a site's would hide the file from jobs
            options["config"] = {**_JOBS_FIND_NO_POOL, **(options["config"] or {})}
        pool = PersonalPool.temporary(**{"use_config": False, **options})
        if self._keep:
            pool.keep()
        self._made.append(pool.start())
        if self.test:
            self._watched.append((pool, pool.scope()))
            self.test.addfinalizer(lambda: self._end(pool))
        return pool

    @contextlib.contextmanager
    def hold(self, item: pytest.Item) -> Iterator[None]:
        """Keep a test's pool active for its class or module, with the jobs that those submit."""
        with self.lease(item) as pool:
            self._held.append(pool)
            try:
                yield
            finally:
                self._held.remove(pool)

    def holds_another_pool(self, item: pytest.Item) -> bool:
        """Whether this test will get another pool than its class or its module has."""
        its_pool = self._shared.get(_key(for_test(item)))
        return any(pool is not its_pool for pool in self._held)

    @contextlib.contextmanager
    def lease(self, item: pytest.Item) -> Iterator[PersonalPool]:
        self._blocker.set_for_test(on=True)
        options = for_test(item)
        key = _key(options)
        pool = self._shared.pop(key, None)
        if pool and pool not in self._held and not self._is_ready_for_a_test(pool):
            self._retire(pool)
            pool = None
        try:
            if pool is None:
                pool = self._new_shared(options)
            self._last_scope[pool] = scope = pool.scope()
        except (PoolError, TypeError) as error:
            message = f"The pool for {item.nodeid} could not be started.\n{error}"
            raise pytest.fail.Exception(message, pytrace=False) from None
        self._shared[key] = pool
        own = [key for key, each in self._shared.items() if each in self._made]
        for oldest in own[:-_MOST_SHARED]:
            self._retire(self._shared.pop(oldest))
        self._watched.append((pool, scope))
        try:
            before = {name: os.environ.get(name) for name in _ACTIVATED}
            with pool.use_config(), scope:
                self._activated = {name: (was, os.environ[name]) for name, was in before.items()}
                yield pool
        finally:
            self._watched.remove((pool, scope))
            self._last_scope[pool] = scope
            if not scope.reset() or self._shared.get(key) is not pool:
                self._shared.pop(key, None)
                if pool not in self._held:  # or else tearDownClass has yet to run in it
                    self._retire(pool)

    def _is_ready_for_a_test(self, pool: PersonalPool) -> bool:
        """A job or a claim may have come in since the last test. Others may use a pool not ours."""
        scope = self._last_scope[pool]
        return scope.reset() if pool in self._made else scope.intact

    def _new_shared(self, options: dict[str, Any]) -> PersonalPool:
        if options:
            return self.make(**options)
        return (
            self._reused_pool()
            if self._reuse
            else self._outer.pool(self._with_defaults({})) or self.make()
        )

    def undo_leaked_variables(self) -> None:
        """A monkeypatch that is undone after the pool's fixture puts the pool's values back."""
        activated, self._activated = self._activated, {}
        for name, (was, its) in activated.items():
            if os.getenv(name) == its != self._at_first[name]:  # an outer pool's stay
                environ.apply({name: was})

    def enter_test(self, item: pytest.Item) -> None:
        """From now on, `jobs()` of the factory's pools has only this test's jobs."""
        if self._entered is item:
            return
        self._entered = item
        entered = contextlib.ExitStack()
        entered.callback(self._leave_test)
        item.addfinalizer(entered.close)
        for pool in self._factory_pools():
            if pool.local_dir.exists():
                self._factory_scopes[pool] = entered.enter_context(pool.scope())

    def _leave_test(self) -> None:
        self._entered = None
        self._factory_scopes.clear()

    def _factory_pools(self) -> list[PersonalPool]:
        return [pool for pool in self._made if pool not in self._last_scope]

    def begin_test(self, item: pytest.Item) -> None:
        """The test's body is about to run."""
        self.enter_test(item)
        self.test = item
        before = list(self._watched)
        if "personal_pool_factory" in getattr(item, "fixturenames", ()):
            for pool in self._factory_pools():
                self._watched.append((pool, self._factory_scopes.get(pool) or pool.scope()))

        def forget_its_pools() -> None:
            self._watched[:] = before

        item.addfinalizer(forget_its_pools)

    def mask_secrets(self, error: BaseException) -> None:
        """Our errors quote jobs' output, and pytest copies them into a JUnit file."""
        ours = [each for each in _with_causes(error) if isinstance(each, PoolError)]
        for _, scope in self._watched if ours else ():
            mask = secrets_in(scope).mask
            for each in ours:
                each.what, each.details = mask(each.what), tuple(map(mask, each.details))

    def explain_failure(self) -> list[str]:
        """A report on each pool of the present test, whose directory is then kept."""
        sections = []
        for pool, scope in dict(self._watched).items():  # a test's scope, rather than its class's
            if self._outer.is_its(pool):
                sections.append(
                    f"{scope.report()}\nTo keep the logs, give `pool exec` --keep. With"
                    " --report FILE it writes a page of the jobs."
                )
            elif pool.local_dir.exists():
                pool.keep()
                command = Layout(pool.local_dir).command("logs")
                logs = f"Logs are kept in {pool.log_dir} ({command})"
                name = f"report-{len(list(pool.log_dir.glob('report-*.html'))) + 1}.html"
                lines = [
                    scope.report(),
                    _way_in(scope),
                    leave_page(scope, pool.log_dir / name),
                    logs,
                ]
                sections.append("\n".join(filter(None, lines)))
        return sections

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for pool in list(self._made):
                stack.callback(self._end, pool)

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        config = {**parse_settings(self._settings), **(options.get("config") or {})}
        return {**self._defaults, **options, "config": config or None}

    def _reused_pool(self) -> PersonalPool:
        pool = PersonalPool.open(name=self._reuse, detach=True, **self._with_defaults({}))
        return pool.start(exist_ok=True)

    def _retire(self, pool: PersonalPool) -> None:
        scope = self._last_scope.pop(pool)
        if pool in self._made:
            self._end(pool)
        elif self._outer.is_its(pool):
            self._outer.give_up("a test has changed or harmed it")
        elif not scope.intact:  # a reused pool, which the next test starts afresh
            pool.stop(force=True)

    def _end(self, pool: PersonalPool) -> None:
        if pool in self._made:
            self._made.remove(pool)
            pool.stop(force=True)
            if pool.local_dir.exists():
                self.kept.append(pool.local_dir)


def _key(options: dict[str, Any]) -> str:
    return repr(_ordered({name: value for name, value in options.items() if value != {}}))


def _way_in(scope: Scope) -> str:
    with contextlib.suppress(PoolError):  # the report has said what is wrong with the pool
        return debug_advice(scope.jobs())
    return ""


def _ordered(value: Any) -> Any:
    if isinstance(value, dict):
        return sorted((str(key), _ordered(item)) for key, item in value.items())
    return value


def _with_causes(error: BaseException) -> list[BaseException]:
    """The error and every other that its traceback shows, including a group's members."""
    found = [error]
    for each in found:
        members = getattr(each, "exceptions", ())
        linked = (each.__cause__, each.__context__, *(members if type(members) is tuple else ()))
        for other in linked:
            if isinstance(other, BaseException) and not any(other is seen for seen in found):
                found.append(other)
    return found
