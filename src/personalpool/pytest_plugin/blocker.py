"""Keeping the tests that have a pool, and their fixtures, away from the machine's own HTCondor.

While the blocker is on, the process's config is one that leads to no daemon, unless the test makes
another active. Clients that found their address earlier are refused, and a child process that would
get the machine's config gets the test's.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NoReturn

import pytest

from personalpool.htcondor import activation, bindings
from personalpool.htcondor.client_guard import ClientGuard
from personalpool.pytest_plugin import children
from personalpool.system import environ

_CONFIG = "CONDOR_CONFIG"
# Set while the blocker is on. An environment that lacks it was not copied during the test.
_IN_TEST = "PERSONALPOOL_IN_TEST"

_STALE = """\
{what} was not made in a pool of the test's, so it may lead to this machine's own HTCondor.
It was stopped before it acted. Make it inside the test, in a fixture that has the argument
personal_pool, or inside `with pool.use_config():`. If a module has to make it on import, run
`pool exec --temp -- pytest`."""
_NO_POOL = """\
{what} would look for this machine's own HTCondor, because no pool of the test's is active here.
Give this fixture the argument personal_pool. For a pool from personal_pool_factory, as in a
fixture of a wider scope, put the code inside `with pool.use_config():`."""


class Blocker:
    def __init__(self, first_config: str | None) -> None:
        """`first_config` is the value that CONDOR_CONFIG had before any test was imported."""
        outer = os.environ.get(environ.OUTER_POOL)
        config = os.environ.get(_CONFIG, "")
        # Under `pool exec --temp`, what was made on import leads to a pool that is thrown away.
        self._is_under_exec = bool(outer) and os.path.dirname(config) == outer
        self._fallback = config if self._is_under_exec else bindings.NO_POOL_CONFIG
        self._machine_configs = {first_config}
        self._stamp = os.urandom(4).hex()
        self._states = [False]  # whether it is on; the last one applies
        self._is_on = False
        self._undo: environ.Changes = {}
        self._params: bindings.SavedParams = {}
        self._chosen_config: str | None = None  # made active by a fixture that is still alive
        self._patches = pytest.MonkeyPatch()
        self._clients = ClientGuard(self, self._patch)
        children.correct_environments(self._correction, self._patch)
        children.update_forkserver_children(self._present_variables, self._patch)

    def _patch(self, owner: object, name: str, value: object) -> None:
        self._patches.setattr(owner, name, value, raising=False)

    @property
    def is_on(self) -> bool:
        return self._is_on

    def push(self, *, on: bool) -> None:
        """Switch on or off until the matching `pop`."""
        self._states.append(on)
        self._switch()

    def pop(self) -> None:
        self._states.pop()
        self._switch()

    def set_for_test(self, *, on: bool) -> None:
        """Switch on or off wherever no `push` applies."""
        self._states[0] = on
        self._switch()

    def close(self) -> None:
        self._states = [False]
        self._switch()
        self._patches.undo()

    def _switch(self) -> None:
        with environ.lock:
            if self._states[-1] and not self._is_on:
                self._turn_on()
            elif not self._states[-1]:
                self._turn_off()

    def _turn_on(self) -> None:
        self._clients.guard_new_bindings(objects_are_stale=True)
        self._is_on = True
        now = environ.current()
        config = now.get(_CONFIG)
        if config not in (self._fallback, self._chosen_config) or config is None:
            self._machine_configs.add(config)
            self._params = bindings.saved_params()
            self._undo = environ.apply(environ.changes_for(self._fallback, (), now))
            bindings.reload()
        environ.apply({_IN_TEST: self._stamp})

    def _turn_off(self) -> None:
        config = os.environ.get(_CONFIG)
        if self._is_on:
            self._clients.guard_new_bindings(objects_are_stale=False)
            self._is_on = False
            self._chosen_config = None if config in self._machine_configs else config
            environ.apply({_IN_TEST: None})
        # A config that a fixture has chosen stays, until its clean-up puts the fallback back.
        if self._undo and config in (self._fallback, None):
            environ.apply(self._undo if config else {**self._undo, _CONFIG: None})
            bindings.reload(self._params)
            self._undo, self._chosen_config = {}, None

    def _is_accidental(self, env: Mapping[str, str]) -> bool:
        """Whether `env` has the machine's config, though the test has not asked for that."""
        config = env.get(_CONFIG)
        if not config:
            return True
        was_made_in_the_test = env.get(_IN_TEST) == self._stamp
        is_the_machines = config in self._machine_configs and not self._is_under_exec
        return is_the_machines and not was_made_in_the_test

    def _config_of_the_test(self) -> str:
        if self._is_accidental(os.environ):
            return activation.latest_config() or self._fallback
        return os.environ[_CONFIG]

    def _correction(self, env: Mapping[str, str]) -> environ.Changes:
        if not (self._is_on and self._is_accidental(env)):
            return {}
        inherited = [name for name, value in env.items() if self._undo.get(name) == value]
        return {**dict.fromkeys(inherited), _CONFIG: self._config_of_the_test()}

    def _present_variables(self) -> environ.Changes:
        if not self._is_on:
            return {}
        present = {name: os.environ.get(name) for name in (*self._undo, "PATH")}
        return {**present, _CONFIG: self._config_of_the_test()}

    # The rules for the bindings' clients

    def default_is_safe(self) -> bool:
        has_no_pool = os.environ.get(_CONFIG) == bindings.NO_POOL_CONFIG
        return self._is_on and not has_no_pool and not self._is_accidental(os.environ)

    def check_default(self, what: str) -> None:
        __tracebackhide__ = True
        if self._is_on and not self.default_is_safe():
            _stop(_NO_POOL.format(what=what))

    def check_stale(self, what: str) -> None:
        __tracebackhide__ = True
        if not self._is_on or self._is_under_exec:
            return
        # The test itself may have made the machine's config active, as with a reused pool.
        if not (self.default_is_safe() and os.environ[_CONFIG] in self._machine_configs):
            _stop(_STALE.format(what=what))


def _stop(message: str) -> NoReturn:
    """Fail the test, with an exception that `except Exception` does not swallow."""
    __tracebackhide__ = True
    pytest.fail(message)
