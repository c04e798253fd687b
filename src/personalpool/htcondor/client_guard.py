"""Stopping the bindings' clients that lead to the machine's own HTCondor.

A client, like a location ad, keeps the address that it found when it was made, whatever config is
loaded later. So each is marked with where its address came from, and each use checks the mark.
"""

from __future__ import annotations

import functools
import gc
import inspect
import sys
from collections.abc import Callable
from typing import Any, Protocol

from personalpool.htcondor import bindings

_CLIENTS = (
    *("Schedd", "Collector", "Startd", "Negotiator", "Credd", "Placementd"),
    *("RemoteParam", "Claim", "DAGMan"),
)
_CONTACT_NOTHING_WHEN_MADE = ("Collector", "DAGMan")
_MAPPING_METHODS = ("__getitem__", "__setitem__", "__delitem__")  # of RemoteParam
_TAKE_A_LOCATION = ("send_command", "send_alive", "ping")
# Where a client of htcondor2 keeps its address. A guard there also stops a method that was bound
# before its class was patched, as by `remove = Schedd().act`.
_ADDRESS_ATTRIBUTES = ("_addr", "_handle")

Patch = Callable[[object, str, object], None]  # a `setattr` that can be undone


class ClientRules(Protocol):
    def default_is_safe(self) -> bool:
        """Whether a client that is made now with no address leads to a pool of the test's."""

    def check_default(self, what: str) -> None:
        """Raise if no client may look for the default daemon now."""

    def check_stale(self, what: str) -> None:
        """Raise if nothing may be used now that leads to the machine's own HTCondor."""


class ClientGuard:
    def __init__(self, rules: ClientRules, patch: Patch) -> None:
        self._rules, self._patch = rules, patch
        self._guarded: list[Any] = []

    def guard_new_bindings(self, *, objects_are_stale: bool) -> None:
        """Patch the bindings that have been imported since the last call.

        Nothing tells where their existing objects lead, so the caller says what to assume.
        """
        for module in bindings.imported():
            if module in self._guarded:
                continue
            self._guarded.append(module)
            if objects_are_stale:
                _mark_existing_location_ads()
            for name in _CLIENTS:
                if hasattr(module, name):
                    self._guard_class(getattr(module, name), objects_are_stale)
            for name in _TAKE_A_LOCATION:
                if hasattr(module, name):
                    self._guard_function(getattr(module, name))

    def _guard_class(self, cls: type[Any], stale_by_default: bool) -> None:
        def is_stale(client: object) -> bool:
            return bool(vars(client).get(bindings.STALE, stale_by_default))

        def check(client: object) -> None:
            if is_stale(client):
                self._rules.check_stale(f"This {cls.__name__}")

        def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(method)
            def call(client: object, *args: Any, **kwargs: Any) -> Any:
                __tracebackhide__ = True
                check(client)
                found = method(client, *args, **kwargs)
                if cls.__name__ == "Collector" and is_stale(client):
                    _mark_location_ads(found if isinstance(found, list) else [found])
                return found

            return call

        for name, member in list(vars(cls).items()):
            is_public = not name.startswith("_") or name in _MAPPING_METHODS
            if is_public and inspect.isfunction(member):
                self._patch(cls, name, guarded(member))
        for name in _ADDRESS_ATTRIBUTES:
            self._patch(cls, name, _checked_attribute(name, check))
        self._patch(cls, "__init__", self._marking_constructor(cls))

    def _marking_constructor(self, cls: type[Any]) -> Callable[..., None]:
        original = cls.__init__

        @functools.wraps(original)
        def construct(client: object, *args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            given = [*args[:1], *(value for key, value in kwargs.items() if key != "security")]
            if cls.__name__ == "DAGMan" or not any(given):  # a DAGMan is given a job's id
                if cls.__name__ not in _CONTACT_NOTHING_WHEN_MADE:
                    self._rules.check_default(f"{cls.__name__}()")
                is_stale = not self._rules.default_is_safe()
            else:
                is_stale = self._check_locations(given)
            vars(client)[bindings.STALE] = (
                False  # or the constructor could not read its own address
            )
            original(client, *args, **kwargs)
            vars(client)[bindings.STALE] = is_stale

        return construct

    def _guard_function(self, function: Callable[..., Any]) -> None:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            self._check_locations([*args, *kwargs.values()])
            return function(*args, **kwargs)

        for module in list(sys.modules.values()):  # any of which may have imported it by name
            if inspect.ismodule(module) and vars(module).get(function.__name__) is function:
                self._patch(module, function.__name__, call)

    def _check_locations(self, arguments: list[Any]) -> bool:
        """Returns whether one of them is a stale ad."""
        __tracebackhide__ = True
        is_stale = any(getattr(each, "__dict__", {}).get(bindings.STALE) for each in arguments)
        if is_stale:
            self._rules.check_stale("This location ad")
        return is_stale


def _checked_attribute(name: str, check: Callable[[object], None]) -> property:
    def read(client: object) -> object:
        if name not in vars(client):
            raise AttributeError(name)
        check(client)
        return vars(client)[name]

    def write(client: object, value: object) -> None:
        vars(client)[name] = value

    return property(read, write)


def _mark_existing_location_ads() -> None:
    # The garbage collector may not track the first bindings' ads, but it tracks what holds them.
    _mark_location_ads(gc.get_referents(*gc.get_objects()))


def _mark_location_ads(objects: list[Any]) -> None:
    modules = (sys.modules.get(name) for name in ("classad2", "classad"))
    ad_types = {getattr(module, "ClassAd", None) for module in modules}
    for each in objects:
        if type(each) in ad_types and "MyAddress" in each:
            vars(each).setdefault(bindings.STALE, True)
