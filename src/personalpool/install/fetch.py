"""Putting a runtime into the cache, from apt or from a tarball. All but `install` need its lock."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from pathlib import Path

from personalpool.errors import OptionError
from personalpool.install import (
    apt,
    apt_suites,
    builds,
    cache,
    download,
    host,
    relocate,
    sources,
    tarball,
)
from personalpool.install.progress import reporter
from personalpool.install.runtime import Runtime
from personalpool.install.sources import Source
from personalpool.spec import versions

_PACKAGE = "condor"


def install(
    *,
    suite: str | None = None,
    version: str | None = None,
    origin: str | None = None,
    sha256: str | None = None,
) -> cache.Entry:
    """Install what is asked for, unless it is there. With no argument, a recent version."""
    host.require_linux()
    given = [choice for choice in (suite, version, origin) if choice is not None]
    if len(given) > 1:
        raise OptionError("--suite, --version and --from exclude each other.", remedy="Give one.")
    if sha256 is not None and not (re.fullmatch("[0-9a-fA-F]{64}", sha256) and (origin or version)):
        raise OptionError(
            "--sha256 takes 64 hexadecimal digits, and goes with --from or --version.",
            remedy="`sha256sum FILE` prints them.",
        )
    if not given:
        old = dataclasses.replace(sources.CACHED_ANY, last_resort=True)
        runtime = sources.first([sources.CACHED, *DOWNLOADS, old])
        return next(entry for entry in cache.entries() if entry.runtime == runtime)
    release = None if version is None else tarball.Release.parse(version)
    with cache.locked():
        cache.require_executable()
        if origin is not None:
            return _from_tarball(origin, sha256)
        if version and not sha256 and (entry := cache.lookup(version)) and entry.version == version:
            return entry
        host.require_online()
        cache.announce()
        if release:
            return _official(release, sha256)
        return _from_apt(apt.find(_PACKAGE, [apt_suites.named(str(suite))], cache.scratch()))


def recent_from_apt() -> cache.Entry:
    suites = apt_suites.nearest_first()
    return _from_apt(apt.find(_PACKAGE, suites, cache.scratch(), versions.is_recent))


def default_tarball() -> cache.Entry:
    """Of the oldest long-term series that upstream still supports, if it has made that yet."""
    if (major := versions.oldest_supported()) != versions.TESTED:
        with contextlib.suppress(download.NotFoundError):
            return _official(tarball.Release.parse(f"{major}.0"), None)
    return _official(tarball.Release.parse(f"{versions.TESTED}.0"), None)


def any_from_apt() -> cache.Entry:
    return _from_apt(apt.find(_PACKAGE, apt_suites.nearest_first(), cache.scratch()))


DOWNLOADS = (
    Source("a recent version through apt", lambda: recent_from_apt().runtime, downloads=True),
    Source("the official tarball", lambda: default_tarball().runtime, downloads=True),
    Source(
        "any version through apt", lambda: any_from_apt().runtime, downloads=True, last_resort=True
    ),
)


def _from_apt(offer: apt.Offer) -> cache.Entry:
    name = f"apt-{offer.version}"
    if entry := cache.lookup(name):
        return entry
    scratch = cache.scratch()
    package, libraries = apt.unpack(offer, scratch)
    reporter.get().step("Relocating")
    relocate.relocate(package, libraries, scratch / "tree", cache.directory() / name)
    return cache.commit(scratch / "tree", name, f"apt, {offer.suite.name}")


def _official(release: tarball.Release, sha256: str | None) -> cache.Entry:
    fitting = builds.fitting(builds.Host.detect())
    answers = []
    for url in (url for build in fitting for url in release.urls(build)):
        try:
            return _from_tarball(url, sha256)
        except download.NotFoundError as error:
            answers.append(error.what)
    raise download.NotFoundError(
        f"There is no HTCondor {release.name} for {fitting[0]}.",
        answers[:3],
        "Check the version, or name a tarball with `pool runtime install --from FILE_OR_URL`.",
    )


def _from_tarball(origin: str, sha256: str | None) -> cache.Entry:
    tree, digest = tarball.unpack(origin, sha256, cache.scratch())
    version = (Runtime.at(tree) or Runtime(tree)).run_master()
    name = f"tarball-{version}-{digest[:6]}"
    source = download.redacted(origin) if tarball.is_url(origin) else Path(origin).name
    return cache.lookup(name) or cache.commit(tree, name, source)
