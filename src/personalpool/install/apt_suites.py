"""The apt suites that this machine can take packages from, by its own mirrors and keyring."""

from __future__ import annotations

import re
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from personalpool.errors import OptionError, RuntimeUnavailableError
from personalpool.install import host
from personalpool.system.spawning import subprocess

_KEYRINGS = {
    "debian": Path("/usr/share/keyrings/debian-archive-keyring.gpg"),
    "ubuntu": Path("/usr/share/keyrings/ubuntu-archive-keyring.gpg"),
}
_COMPONENTS = {"debian": "main", "ubuntu": "main universe"}
_ROLLING = ("unstable", "sid", "experimental")  # these have no pockets
_ALIASES = ("oldstable", "stable", "testing", *_ROLLING)
_PPA = re.compile(r"://ppa\.|launchpad")


@dataclass(frozen=True)
class Suite:
    name: str
    lines: tuple[str, ...]  # of a sources.list: the suite itself, then its pockets


class Target(NamedTuple):
    """One index that the machine's own apt is configured to fetch."""

    uri: str
    suite: str
    component: str
    origin: str  # empty until `apt-get update` has run


def nearest_first() -> list[Suite]:
    """The machine's own release, and on Debian then stable, testing and unstable."""
    distribution, codename = _distribution()
    further = ("stable", "testing", "unstable") if distribution == "debian" else ()
    return _suites(dict.fromkeys((codename, *further)))


def named(name: str) -> Suite:
    if not re.fullmatch(r"[a-z][a-z0-9-]*", name):
        raise OptionError(f"{name!r} is not a suite.", remedy="Try stable, testing or unstable.")
    return _suites([name])[0]


def _distribution() -> tuple[str, str]:
    release = host.os_release()
    family = f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split()
    distribution = next((name for name in ("ubuntu", "debian") if name in family), "")
    keyring = _KEYRINGS.get(distribution)
    if not (keyring and keyring.exists() and shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise RuntimeUnavailableError(
            "This machine has no apt with Debian's or Ubuntu's keyring.",
            remedy="Leave out --suite, to get an official tarball.",
        )
    codename = release.get("UBUNTU_CODENAME") or release.get("VERSION_CODENAME") or "unstable"
    return distribution, codename


def _suites(names: Iterable[str]) -> list[Suite]:
    distribution, codename = _distribution()
    targets = [] if host.mirror() else _targets()
    main = host.mirror() or own_mirror(targets, distribution, (codename, *_ALIASES))
    if main is None:
        raise RuntimeUnavailableError(
            f"The machine's apt sources name no mirror of {distribution.title()}.",
            remedy="Set PERSONALPOOL_MIRROR to one.",
        )
    security = own_mirror(targets, distribution, [f"{n}-security" for n in (codename, *_ALIASES)])
    if distribution == "ubuntu":
        security = security or main  # Debian keeps that pocket in an archive of its own

    def line(uri: str, name: str) -> str:
        return f"deb [signed-by={_KEYRINGS[distribution]}] {uri} {name} {_COMPONENTS[distribution]}"

    suites = []
    for name in names:
        lines = [line(main, name)]
        if name not in _ROLLING and "-" not in name:
            lines.append(line(main, f"{name}-updates"))
            lines += [line(security, f"{name}-security")] if security else []
        suites.append(Suite(name, tuple(lines)))
    return suites


def own_mirror(targets: list[Target], distribution: str, suites: Iterable[str]) -> str | None:
    """The distribution's own archive that has one of `suites`. A PPA uses the same suite names."""
    suites = list(suites)
    origins = {target.uri: target.origin.lower() for target in targets if target.origin}
    with_updates = {target.uri for target in targets if target.suite.endswith("-updates")}
    candidates = [
        target
        for target in targets
        if target.suite in suites
        and target.component == "main"
        and origins.get(target.uri, distribution) == distribution
        and not _PPA.search(target.uri)
    ]

    def likelihood(target: Target) -> tuple[bool, ...]:
        looks_own = target.uri.rstrip("/").endswith((distribution, "-ports", "-security"))
        return (
            target.uri in origins,
            target.uri in with_updates,
            target.suite == suites[0],
            looks_own,
        )

    return max(candidates, key=likelihood).uri if candidates else None


def _targets() -> list[Target]:
    fields = "$(REPO_URI)\t$(RELEASE)\t$(COMPONENT)\t$(ORIGIN)"
    found = []
    # A machine that never ran `apt-get update` knows its sources, but not their origin.
    for flags in ([], ["--no-release-info"]):
        command = ["apt-get", "indextargets", *flags, "--format", fields]
        listing = subprocess.run(command, capture_output=True, text=True).stdout
        for line in listing.replace("$(ORIGIN)", "").splitlines():
            found.append(Target(*line.split("\t")))
    return found
