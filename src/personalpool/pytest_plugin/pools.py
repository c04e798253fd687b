"""The pools of one pytest process: made on first use, shared, and reset between tests."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from personalpool.config.options import Options, parse_settings
from personalpool.errors import AlreadyRunningError, OptionError, PoolError
from personalpool.layout import Layout
from personalpool.lifecycle.view import observe
from personalpool.pool import PersonalPool
from personalpool.pytest_plugin import report
from personalpool.pytest_plugin.shared import SharedPool

_MOST_SHARED = 8  # idle pools are cheap, but a suite may ask for hundreds of different ones


class Pools:
    def __init__(self, config: pytest.Config) -> None:
        def option(name: str) -> Any:
            return config.getoption(f"personal_pool_{name}") or config.getini(
                f"personal_pool_{name}"
            )

        self._keep, self._reuse = option("keep"), option("reuse")
        if self._reuse and (worker := getattr(config, "workerinput", None)):
            self._reuse += f"-{worker['workerid']}"
        self._defaults = {name: option(name) for name in ("runtime", "profile") if option(name)}
        self._settings = [
            *config.getini("personal_pool_config"),
            *(config.getoption("personal_pool_config") or ()),
        ]
        self._shared: dict[str, SharedPool] = {}  # the most recently used is last
        self._made: list[PersonalPool] = []
        self._watched: list[report.Watch] = []  # the pools of the present test
        self._of_failed_tests: set[PersonalPool] = set()
        self.kept: list[Path] = []
        self.test: pytest.Item | None = None  # while its body runs

    def make(self, **options: Any) -> PersonalPool:
        __tracebackhide__ = True
        pool = PersonalPool.temporary(**{"use_config": False, **self._with_defaults(options)})
        self._made.append(pool.start())
        if self.test:
            self._watched.append(report.Watch(Layout(pool.local_dir)))
            self.test.addfinalizer(lambda: self._end(pool))
        return pool

    @contextlib.contextmanager
    def lease(self, options: dict[str, Any], test: str) -> Iterator[PersonalPool]:
        key = repr(_ordered({name: value for name, value in options.items() if value != {}}))
        shared = self._shared.pop(key, None)
        if shared and not shared.is_intact():
            self._retire(shared)
            shared = None
        try:
            if shared is None and self._reuse and not options:
                shared = SharedPool(self._reused_pool(), reused=True)
            shared = shared or SharedPool(self.make(**options))
        except (PoolError, TypeError) as error:
            message = f"The pool for {test} could not be started.\n{error}"
            raise pytest.fail.Exception(message, pytrace=False) from None
        self._shared[key] = shared
        while len(self._shared) > _MOST_SHARED:
            self._retire(self._shared.pop(next(iter(self._shared))))
        watch = shared.begin()
        self._watched.append(watch)
        try:
            with shared.pool.use_config():
                yield shared.pool
        finally:
            self._watched.remove(watch)
            if not shared.reset():
                self._retire(self._shared.pop(key))

    def begin_test(self, item: pytest.Item, uses_factory: bool) -> None:
        self.test = item
        before = list(self._watched)
        shared = [each.pool for each in self._shared.values()]
        for pool in self._made if uses_factory else ():
            if pool not in shared:
                self._watched.append(report.Watch(Layout(pool.local_dir)))

        def forget_its_pools() -> None:
            self._watched[:] = before

        item.addfinalizer(forget_its_pools)

    def explain_failure(self) -> list[str]:
        watched = [watch for watch in self._watched if watch.layout.root.exists()]
        roots = {watch.layout.root for watch in watched}
        self._of_failed_tests.update(pool for pool in self._made if pool.local_dir in roots)
        return [watch.describe() for watch in watched]

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            for pool in list(self._made):
                stack.callback(self._end, pool)

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        config = {**parse_settings(self._settings), **(options.get("config") or {})}
        return {**self._defaults, **options, "config": config or None}

    def _reused_pool(self) -> PersonalPool:
        options = self._with_defaults({})
        pool = PersonalPool(name=self._reuse, detach=True, use_config=False, **options)
        with contextlib.suppress(AlreadyRunningError):
            return pool.start()
        view = observe(layout := Layout(pool.local_dir))
        if differences := view.differences(Options.parse(**options)):
            what = f"The pool {self._reuse!r} is running with other options."
            raise OptionError(what, differences, f"Run `{layout.command('down')}` first.")
        return pool

    def _retire(self, shared: SharedPool) -> None:
        if shared.reused:
            # One that is broken is stopped, so that the next test starts it afresh.
            shared.pool.stop(force=not shared.is_healthy())
        else:
            self._end(shared.pool)

    def _end(self, pool: PersonalPool) -> None:
        if pool in self._made:
            self._made.remove(pool)
            pool._keep_logs = self._keep or pool in self._of_failed_tests
            pool.stop(force=True)
            if os.path.exists(pool.local_dir):
                self.kept.append(pool.local_dir)


def _ordered(value: Any) -> Any:
    return (
        sorted((str(k), _ordered(v)) for k, v in value.items())
        if isinstance(value, dict)
        else value
    )
