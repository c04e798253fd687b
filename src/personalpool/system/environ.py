"""The environment that points HTCondor at a pool. The only module that writes `os.environ`."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

# Held while os.environ or the bindings' config is read or switched.
lock = threading.RLock()

Changes = dict[str, str | None]  # None unsets

# The directory of the throw-away pool under which `pool exec --temp` runs a command.
OUTER_POOL = "PERSONALPOOL_OUTER"

_INHERITED = ("CONDOR_INHERIT", "CONDOR_PRIVATE_INHERIT", "CONDOR_IDS", "CONDOR_PROCD_ADDRESS")


def overrides_config(name: str) -> bool:
    """Whether this variable would override or break a pool's own config."""
    upper = name.upper()
    return upper.startswith(("_CONDOR_", "_CONDOR.", "CONDOR_PROCD_")) or upper in _INHERITED


def current() -> dict[str, str]:
    with lock:
        return dict(os.environ)


def changes_for(config_file: str | Path, path: Sequence[str], now: Mapping[str, str]) -> Changes:
    """What turns the environment `now` into the pool's."""
    changes: Changes = dict.fromkeys(filter(overrides_config, now))
    changes["CONDOR_CONFIG"] = str(config_file)
    if path:
        rest = without_tools(now.get("PATH", os.defpath)).split(":")
        changes["PATH"] = ":".join([*path, *(entry for entry in rest if entry not in path)])
    return changes


def without_tools(path: str) -> str:
    """PATH without the tools of any pool."""
    return ":".join(entry for entry in path.split(":") if not entry.endswith("/tools.d"))


def for_pool(
    config_file: Path, path: Sequence[str], base: Mapping[str, str] | None = None
) -> dict[str, str]:
    base = current() if base is None else base
    return changed(base, changes_for(config_file, path, base))


def changed(base: Mapping[str, str], changes: Changes) -> dict[str, str]:
    merged = {**base, **changes}
    return {name: value for name, value in merged.items() if value is not None}


def apply(changes: Mapping[str, str | None]) -> Changes:
    """Change this process's environment, and return the changes that undo it."""
    with lock:
        undo = {name: os.environ.get(name) for name in changes}
        for name, value in changes.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        return undo


def _reset_lock_after_fork() -> None:
    global lock
    lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_lock_after_fork)
