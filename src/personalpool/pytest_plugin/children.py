"""Correcting the environment of the child processes that a test starts."""

from __future__ import annotations

import functools
import multiprocessing.spawn
import os
import subprocess
from collections.abc import Callable, Mapping
from typing import Any

from personalpool.htcondor.client_guard import Patch
from personalpool.system import environ

# From a child's environment to the changes that it needs.
Correction = Callable[[Mapping[str, str]], environ.Changes]

# Each way to give a child an environment, with the position of `env` among its arguments.
# asyncio uses Popen, and the other exec and spawn functions of `os` use execve.
_STARTERS = (
    (subprocess.Popen, "__init__", 11),
    (os, "execve", 2),
    (os, "posix_spawn", 2),
    (os, "posix_spawnp", 2),
)


def correct_environments(correction: Correction, patch: Patch) -> None:
    for owner, name, position in _STARTERS:
        patch(owner, name, _correcting(getattr(owner, name), position, correction))


def _correcting(start: Callable[..., Any], position: int, correction: Correction) -> Any:
    @functools.wraps(start)
    def call(*args: Any, **kwargs: Any) -> Any:
        is_positional = len(args) > position
        given = args[position] if is_positional else kwargs.get("env")
        items = (os.environ if given is None else given).items()
        env = {os.fsdecode(name): os.fsdecode(value) for name, value in items}
        if changes := correction(env):
            env = environ.changed(env, changes)
            if is_positional:
                args = (*args[:position], env, *args[position + 1 :])
            else:
                kwargs["env"] = env
        return start(*args, **kwargs)

    return call


def update_forkserver_children(changes: Callable[[], environ.Changes], patch: Patch) -> None:
    """multiprocessing's fork server would hand on the environment in which it was started."""
    original = multiprocessing.spawn.get_preparation_data

    def preparation_data(name: str) -> dict[str, Any]:
        data = original(name)
        if wanted := changes():
            data["personalpool"] = _AppliedOnArrival(wanted)
        return data

    patch(multiprocessing.spawn, "get_preparation_data", preparation_data)


class _AppliedOnArrival:
    """Changes the environment of the process that unpickles it."""

    def __init__(self, changes: environ.Changes) -> None:
        self._changes = changes

    def __reduce__(self) -> tuple[Any, ...]:
        return environ.apply, (self._changes,)
