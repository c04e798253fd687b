"""Putting a runtime into the cache, from apt or from a tarball."""

from __future__ import annotations

import platform
import re
from pathlib import Path

from personalpool.errors import OptionError, RuntimeUnavailableError
from personalpool.runtime import apt, cache, download, relocate, system, tarball
from personalpool.runtime.installation import Runtime
from personalpool.runtime.progress import reporter


def install(
    *,
    suite: str | None = None,
    version: str | None = None,
    origin: str | None = None,
    sha256: str | None = None,
) -> cache.Entry:
    """Install what is asked for, unless it is there. With no argument, make sure of a default."""
    system.require_linux()
    if sum(choice is not None for choice in (suite, version, origin)) > 1:
        raise OptionError("--suite, --version and --from exclude each other.", remedy="Give one.")
    if sha256 is not None and not (re.fullmatch("[0-9a-fA-F]{64}", sha256) and (origin or version)):
        raise OptionError(
            "--sha256 takes 64 hexadecimal digits, and goes with --from or --version.",
            remedy="`sha256sum FILE` prints them.",
        )
    if version is not None:
        tarball.official_urls(version, "")  # refuses what is no version
    with cache.locked() as scratch:
        if origin is not None:
            return _from_tarball(origin, sha256, scratch)
        if version and not sha256 and (entry := cache.lookup(version)) and entry.version == version:
            return entry
        if suite is None and version is None and (installed := cache.entries()):
            return installed[0]  # another process was first
        system.require_online()
        reporter.get().begin(f"Installing HTCondor into {cache.directory()} (needed only once).")
        if suite is not None:
            return _from_apt(suite, scratch)
        if version is not None:
            return _official(version, sha256, scratch)
        try:
            return _from_apt(None, scratch)
        except RuntimeUnavailableError as no_apt:
            try:
                return _official(None, None, scratch)
            except RuntimeUnavailableError as error:
                details = [no_apt.what, *no_apt.details, error.what, *error.details]
                what = "HTCondor could not be downloaded."
                raise RuntimeUnavailableError(what, details, error.remedy) from None


def _from_apt(suite: str | None, scratch: Path) -> cache.Entry:
    offer = apt.find(suite, scratch)
    name = f"apt-{offer.version}"
    if entry := cache.lookup(name):
        return entry
    package, libraries = apt.unpack(offer, scratch)
    reporter.get().step("Relocating")
    relocate.relocate(package, libraries, scratch / "tree", cache.directory() / name)
    return cache.commit(scratch / "tree", name, f"apt, {offer.source.suite}")


def _official(version: str | None, sha256: str | None, scratch: Path) -> cache.Entry:
    build = tarball.platform_name(system.os_release(), platform.machine())
    urls = tarball.official_urls(version, build)
    for url in urls:
        try:
            return _from_tarball(url, sha256, scratch)
        except download.NotFoundError:
            continue
    raise RuntimeUnavailableError(
        f"There is no HTCondor {version or tarball.DEFAULT_SERIES} for {build}.",
        [f"not found: {download.redacted(url)}" for url in urls],
        "Check the version, or name a tarball with `pool runtime install --from FILE_OR_URL`.",
    )


def _from_tarball(origin: str, sha256: str | None, scratch: Path) -> cache.Entry:
    tree, digest = tarball.unpack(origin, sha256, scratch)
    version = (Runtime.at(tree) or Runtime(tree)).run_master()
    name = f"tarball-{version}-{digest[:6]}"
    source = download.redacted(origin) if tarball.is_url(origin) else Path(origin).name
    return cache.lookup(name) or cache.commit(tree, name, source)
