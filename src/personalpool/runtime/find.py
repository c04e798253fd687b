"""Choosing the HTCondor that a pool runs on."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from personalpool.errors import RuntimeUnavailableError
from personalpool.runtime import cache, system
from personalpool.runtime.installation import Runtime

VARIABLE = "PERSONALPOOL_RUNTIME"
_SYSTEM_DIRS = ("/usr/local/sbin", "/usr/sbin")  # often missing from an ordinary user's PATH


def find(choice: str | None = None, remembered: str | None = None) -> Runtime:
    """As `existing`, and downloading one as the last resort."""
    if runtime := existing(choice, remembered):
        return runtime
    from personalpool.runtime.install import install

    try:
        system.require_online()
        return install().runtime
    except RuntimeUnavailableError as error:
        raise not_found(
            f"a download: {error.what}", *(f"  {line}" for line in error.details)
        ) from None


def existing(choice: str | None = None, remembered: str | None = None) -> Runtime | None:
    """The chosen runtime, the pool's last one, an installed HTCondor, or the cache's default."""
    system.require_linux()
    if choice := choice or os.environ.get(VARIABLE):
        return named(choice)
    if remembered and (runtime := Runtime.at(Path(remembered))):
        return runtime
    return unchosen()


def unchosen() -> Runtime | None:
    return installed() or next((entry.runtime for entry in cache.entries()), None)


def named(choice: str) -> Runtime:
    if entry := cache.lookup(choice):
        return entry.runtime
    if choice == "system" and (runtime := installed()):
        return runtime
    directory = Path(os.path.expanduser(choice))
    if runtime := Runtime.at(directory):
        return runtime
    names = ", ".join(entry.name for entry in cache.entries()) or "none"
    raise RuntimeUnavailableError(
        f"{choice!r} is not an HTCondor runtime.",
        [
            f"There is no {directory.absolute()}/sbin/condor_master.",
            f"Installed runtimes: {names}.",
        ],
        f"Correct --runtime, runtime= or {VARIABLE}, or run `pool runtime install`.",
    )


def installed() -> Runtime | None:
    for directory in (*os.get_exec_path(), *_SYSTEM_DIRS):
        master = shutil.which("condor_master", path=directory or None)
        if master and (runtime := Runtime.at(Path(master).resolve().parents[1])):
            return runtime
    return None


def not_found(*also_tried: str) -> RuntimeUnavailableError:
    return RuntimeUnavailableError(
        "No HTCondor runtime was found. Tried:",
        [
            f"--runtime and {VARIABLE}: not set",
            f"PATH, {' and '.join(_SYSTEM_DIRS)}: no condor_master",
            f"the cache {cache.directory()}: empty",
            *also_tried,
        ],
        "Run `pool runtime install` (with `--from TARBALL` if there is no network), or point"
        f" {VARIABLE} at an HTCondor installation.",
    )
