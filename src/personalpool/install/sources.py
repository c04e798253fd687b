"""Where an HTCondor comes from when nobody has chosen one, in the order of trying."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from personalpool.errors import RuntimeUnavailableError
from personalpool.install import cache, host
from personalpool.install.runtime import Runtime
from personalpool.spec import versions

log = logging.getLogger(__name__)

SYSTEM_DIRS = ("/usr/local/sbin", "/usr/sbin")  # often missing from an ordinary user's PATH


class TamperedError(RuntimeUnavailableError):
    """A download is not what was published. No other source is tried after that."""


@dataclass(frozen=True)
class Source:
    label: str
    get: Callable[[], Runtime]  # raises RuntimeUnavailableError, with the reason
    downloads: bool = False  # so it is called with the cache locked
    last_resort: bool = False  # so an old version from it comes with a warning


def _installed() -> Runtime:
    for directory in (*os.get_exec_path(), *SYSTEM_DIRS):
        master = shutil.which("condor_master", path=directory or None)
        if master and (runtime := Runtime.at(Path(master).resolve().parents[1])):
            return runtime
    raise RuntimeUnavailableError(f"no condor_master on PATH or in {' or '.join(SYSTEM_DIRS)}")


def _cached(*, recent: bool) -> Runtime:
    """The first that was installed, so that installing another changes no default by surprise.

    One that upstream no longer supports gives way to one that it does.
    """
    for entry in sorted(
        cache.entries(), key=lambda cached: not versions.is_supported(cached.version)
    ):
        if versions.is_recent(entry.version) or not recent:
            return entry.runtime
    cache.require_readable()
    raise RuntimeUnavailableError(f"none in {cache.directory()}")


INSTALLED = Source("an installed HTCondor", _installed)
CACHED = Source("a recent version in the cache", lambda: _cached(recent=True))
CACHED_ANY = Source("any version in the cache", lambda: _cached(recent=False))
AT_HAND = (INSTALLED, CACHED, CACHED_ANY)  # `fetch.DOWNLOADS` come after these


def first(sources: Sequence[Source]) -> Runtime:
    """The runtime of the first source that has one. Otherwise the error has each one's reason."""
    tried: list[str] = []
    with contextlib.ExitStack() as stack:
        locked = False
        for number, source in enumerate(sources):
            try:
                if source.downloads and not locked:
                    host.require_online()
                    stack.enter_context(cache.locked())
                    locked = True
                    if runtime := at_hand(sources[:number]):  # another process was first
                        return runtime
                    cache.require_executable()
                    cache.announce()
                runtime = source.get()
                if source.last_resort and not versions.is_recent(runtime.version):
                    log.warning(
                        "Only HTCondor %s is to be had, which upstream no longer supports. Tried:"
                        "\n  %s\n`pool runtime install` tries again for a newer one.",
                        runtime.version, "\n  ".join(tried),
                    )  # fmt: skip
                return runtime
            except (TamperedError, cache.CacheError):
                raise
            except RuntimeUnavailableError as error:
                tried += [f"{source.label}: {error.what}", *(f"  {d}" for d in error.details)]
    raise RuntimeUnavailableError(
        "No HTCondor runtime was found. Tried:",
        [f"--runtime and {host.RUNTIME_VARIABLE}: not set", *tried],
        "Run `pool runtime install` (with `--from TARBALL` if there is no network), or point"
        f" {host.RUNTIME_VARIABLE} at an HTCondor installation.",
    )


def at_hand(sources: Sequence[Source] = AT_HAND) -> Runtime | None:
    """As `first`, without a download."""
    for source in sources:
        with contextlib.suppress(RuntimeUnavailableError):
            if not source.downloads:
                return source.get()
    return None
