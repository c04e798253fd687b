"""The user's cache of runtimes. A directory counts as installed once it has runtime.json."""

from __future__ import annotations

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from personalpool import processes, storage
from personalpool.errors import RuntimeUnavailableError
from personalpool.runtime.installation import Runtime
from personalpool.runtime.progress import reporter
from personalpool.waiting import Deadline

_MARKER = "runtime.json"
MARKER_FORMAT = 1


@dataclass(frozen=True)
class Entry:
    name: str
    version: str
    source: str
    installed_at: float
    directory: Path

    @property
    def runtime(self) -> Runtime:
        return Runtime.at(self.directory) or Runtime(self.directory / "usr")


def directory() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    base = base if base.is_absolute() else Path.home() / ".cache"
    return (base / "personalpool" / "runtimes").resolve()


def entries() -> list[Entry]:
    """Oldest first. The first is the default, so installing another changes no pool by surprise."""
    found = []
    for marker in directory().glob(f"*/{_MARKER}"):
        with contextlib.suppress(OSError, ValueError, KeyError, storage.NewerFormatError):
            data = storage.load(marker, format=MARKER_FORMAT) or {}
            fields = (data["version"], data["source"], data["installed_at"])
            found.append(Entry(marker.parent.name, *fields, marker.parent))
    return sorted(found, key=lambda entry: entry.installed_at)


def lookup(name: str) -> Entry | None:
    """By name, or by version or series (25.14.1, 25.14, 25)."""
    matches = [entry for entry in entries() if entry.name == name] or [
        entry for entry in entries() if f"{entry.version}.".startswith(f"{name}.")
    ]
    return matches[-1] if matches else None


@contextlib.contextmanager
def locked() -> Iterator[Path]:
    """Hold the cache for oneself, and get a scratch directory on the same file system."""
    cache = directory()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with open(cache.parent / "runtimes.lock", "a+") as lock:
            if not Deadline(1800).until(lambda: processes.try_lock(lock.fileno()), 0.05):
                raise RuntimeUnavailableError(
                    f"Another process has been installing into {cache} for 30 minutes.",
                    remedy="End it, then try again.",
                )
            _remove_unfinished(cache)
            try:
                (cache / ".scratch").mkdir()
                yield cache / ".scratch"
            finally:
                reporter.get().end()
                _remove_unfinished(cache)
    except OSError as error:
        raise RuntimeUnavailableError(
            f"The runtime cache {cache} cannot be written.",
            [str(error)],
            "Free some space or fix its permissions, or point XDG_CACHE_HOME elsewhere.",
        ) from None


def _remove_unfinished(cache: Path) -> None:
    for path in (cache / ".scratch", *cache.glob("apt-*"), *cache.glob("tarball-*")):
        if not (path / _MARKER).exists():
            shutil.rmtree(path, ignore_errors=True)


def commit(tree: Path, name: str, source: str) -> Entry:
    """Move a finished tree into place, and mark it installed if its master runs there."""
    target = directory() / name
    if target.exists():
        raise RuntimeUnavailableError(
            f"{target} was written by a newer personalpool, or its {_MARKER} is damaged.",
            remedy="Upgrade personalpool, or delete that directory.",
        )
    tree.rename(target)
    runtime = Runtime.at(target) or Runtime(target / "usr")
    runtime.check_complete()
    entry = Entry(name, runtime.run_master(), source, time.time(), target)
    fields = {"version": entry.version, "source": source, "installed_at": entry.installed_at}
    storage.save(target / _MARKER, fields, format=MARKER_FORMAT, sync=True)
    return entry


def remove(entry: Entry) -> None:
    with locked():
        (entry.directory / _MARKER).unlink(missing_ok=True)  # the rest goes as unfinished
