"""The user's cache of runtimes. A directory counts as installed once it has runtime.json."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from personalpool.errors import PoolError, RuntimeUnavailableError
from personalpool.install.progress import reporter
from personalpool.install.runtime import MOVE, Runtime, is_noexec
from personalpool.spec.units import version_tuple
from personalpool.system import processes, shortages, storage
from personalpool.system.identity import home
from personalpool.system.waiting import Deadline

_MARKER = "runtime.json"
MARKER_FORMAT = 1


class CacheError(RuntimeUnavailableError):
    """The cache cannot be used, whatever is to go into it."""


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
    base = base if base.is_absolute() else home() / ".cache"
    return (base / "personalpool" / "runtimes").resolve()


def entries() -> list[Entry]:
    """The cached runtimes, in the order in which they were installed."""
    found = []
    for marker in directory().glob(f"*/{_MARKER}"):
        with contextlib.suppress(OSError, ValueError, KeyError, storage.NewerFormatError):
            with shortages.explained("The runtime cache cannot be read"):
                data = storage.load(marker, format=MARKER_FORMAT) or {}
            fields = (data["version"], data["source"], data["installed_at"])
            found.append(Entry(marker.parent.name, *fields, marker.parent))
    return sorted(found, key=lambda entry: entry.installed_at)


def lookup(name: str) -> Entry | None:
    """By name, or by version or series (25.14.1, 25.14, 25). Of several, the highest."""
    matches = [entry for entry in entries() if entry.name == name] or [
        entry for entry in entries() if f"{entry.version}.".startswith(f"{name}.")
    ]
    return max(reversed(matches), key=lambda entry: version_tuple(entry.version), default=None)


def require_readable() -> None:
    """Raise if a runtime may be here that this user cannot see, as in an image that root made."""
    cache = directory()
    for path in (*reversed(cache.parents), cache, *cache.glob("*"), *cache.glob(f"*/{_MARKER}")):
        needed = os.X_OK if path in cache.parents else os.R_OK
        if os.path.exists(path) and not os.access(path, needed):
            raise CacheError(
                f"The runtime cache cannot be read by this user: {path} is closed.",
                remedy=f"Open it with `chmod -R a+rX {cache.parent}`, and the directories above"
                " it, or point XDG_CACHE_HOME elsewhere.",
            )


def require_executable() -> None:
    if is_noexec(directory()):
        what = f"HTCondor cannot run from {directory()}: its file system is mounted noexec."
        raise CacheError(what, remedy=MOVE)


def announce() -> None:
    reporter.get().begin(f"Installing HTCondor into {directory()} (needed only once).")


def scratch() -> Path:
    """A new directory on the cache's file system, which goes when the lock is released."""
    return Path(tempfile.mkdtemp(dir=directory() / ".scratch"))


@contextlib.contextmanager
def locked() -> Iterator[None]:
    """Lock the cache against other processes."""
    cache = directory()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with open(cache.parent / "runtimes.lock", "a+") as lock:
            if not Deadline(1800).until(lambda: processes.try_lock(lock.fileno()), 0.05):
                raise CacheError(
                    f"Another process has been installing into {cache} for 30 minutes.",
                    remedy="End it, then try again.",
                )
            _remove_unfinished(cache)
            try:
                (cache / ".scratch").mkdir()
                yield
            finally:
                reporter.get().end()
                _remove_unfinished(cache)
    except OSError as error:
        if isinstance(error, PoolError):  # such as a time-out
            raise
        if shortage := shortages.error_for(error.errno, "The installation failed"):
            raise shortage from error
        path = Path(str(error.filename2 or error.filename or ""))
        is_the_caches = path.is_relative_to(cache.parent) or path in cache.parents
        if not (is_the_caches or error.errno in storage.DISK_FULL):
            what = f"The installation failed: {error}."
            raise RuntimeUnavailableError(what) from None
        raise CacheError(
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
    (target / _MARKER).chmod(0o644)  # whoever can read the runtime can use it
    return entry


def remove(entry: Entry) -> None:
    with locked():
        (entry.directory / _MARKER).unlink(missing_ok=True)  # the rest goes as unfinished
