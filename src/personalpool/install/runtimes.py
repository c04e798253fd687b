"""The runtimes on this machine, and the pools that depend on them: `pool runtime`'s work."""

from __future__ import annotations

from dataclasses import dataclass

from personalpool.errors import RuntimeUnavailableError
from personalpool.install import cache, find
from personalpool.install.runtime import Runtime
from personalpool.store import directory
from personalpool.store.layout import Layout, known_pools
from personalpool.system import processes


@dataclass(frozen=True)
class Available:
    name: str
    version: str
    source: str
    runtime: Runtime


def available() -> list[Available]:
    found = [Available(e.name, e.version, e.source, e.runtime) for e in cache.entries()]
    if system := find.installed():
        found.insert(0, Available("system", system.version, "this machine", system))
    return found


def chosen_for(layout: Layout, choice: str | None) -> Runtime:
    """The runtime on which this pool would start."""
    return find.find(choice, directory.remembered_runtime(layout))


def remove(name: str | None) -> tuple[str, list[Layout]]:
    """Delete a runtime from the cache. Returns its full name, and the pools that last ran on it."""
    entries = cache.entries()
    installed = f"Installed: {', '.join(each.name for each in entries) or 'none'}."
    if not name and len(entries) != 1:
        raise RuntimeUnavailableError("Name the runtime to remove.", remedy=installed)
    entry = cache.lookup(name) if name else entries[0]
    if entry is None:
        what = f"There is no runtime {name!r} in the cache."
        raise RuntimeUnavailableError(what, remedy=installed)
    if masters := processes.masters_from(str(entry.directory)):
        raise RuntimeUnavailableError(
            f"The runtime {entry.name} is in use, and was not removed.",
            [f"condor_master, pid {master.pid}" for master in masters],
            "Stop those pools first. `pool ls` shows the named ones.",
        )
    root = str(entry.runtime.root)
    cache.remove(entry)
    return entry.name, [
        pool for pool in known_pools() if directory.remembered_runtime(pool) == root
    ]
