"""Choosing the HTCondor that a pool runs on."""

from __future__ import annotations

import logging
import os
import re
from pathlib import Path

from personalpool.errors import RuntimeUnavailableError
from personalpool.install import cache, host, sources
from personalpool.install.runtime import Runtime

log = logging.getLogger(__name__)


def find(choice: str | None = None, remembered: str | None = None) -> Runtime:
    """The chosen runtime, the pool's last one, or that of the first source that has one."""
    host.require_linux()
    if choice := choice or os.environ.get(host.RUNTIME_VARIABLE):
        return named(choice)
    if remembered and (runtime := Runtime.at(Path(remembered))):
        return runtime
    runtime = sources.at_hand() or _downloaded()
    if remembered:
        log.warning(
            "This pool's HTCondor is gone from %s, so it moves to %s in %s.",
            remembered, runtime.version, runtime.root,
        )  # fmt: skip
    return runtime


def _downloaded() -> Runtime:
    from personalpool.install import fetch  # apt, HTTPS and tar would slow every import

    return sources.first([*sources.AT_HAND, *fetch.DOWNLOADS])


def default() -> Runtime | None:
    """The runtime that a new pool gets, or None if it would have to be downloaded."""
    choice = os.environ.get(host.RUNTIME_VARIABLE)
    return named(choice) if choice else sources.at_hand()


def named(choice: str) -> Runtime:
    if entry := cache.lookup(choice):
        return entry.runtime
    if choice == "system" and (runtime := installed()):
        return runtime
    directory = Path(os.path.expanduser(choice))
    if runtime := Runtime.at(directory):
        return runtime
    cache.require_readable()
    names = ", ".join(entry.name for entry in cache.entries()) or "none"
    install = "pool runtime install"
    if re.fullmatch(r"[0-9]+(\.[0-9]+){0,2}", choice):
        install += f" --version {choice}"
    raise RuntimeUnavailableError(
        f"{choice!r} is not an HTCondor runtime.",
        [
            f"There is no {directory.absolute()}/sbin/condor_master.",
            f"Installed runtimes: {names}.",
        ],
        f"Name an installed one in --runtime, runtime= or {host.RUNTIME_VARIABLE},"
        f" or run `{install}`.",
    )


def installed() -> Runtime | None:
    return sources.at_hand([sources.INSTALLED])
