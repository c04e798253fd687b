"""Fetching the distribution's `condor` package with the machine's own apt, without root.

apt gets a private source list, lists directory, cache and empty status file. The mirror, the
proxy settings and the keyring are the machine's, and apt checks the signatures.
"""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from personalpool.errors import OptionError, RuntimeUnavailableError
from personalpool.runtime import system
from personalpool.runtime.progress import reporter
from personalpool.waiting import Deadline

_REMEDY = "Check the network and the machine's apt sources, or set PERSONALPOOL_MIRROR."
_KEYRINGS = {
    "debian": Path("/usr/share/keyrings/debian-archive-keyring.gpg"),
    "ubuntu": Path("/usr/share/keyrings/ubuntu-archive-keyring.gpg"),
}
# Hooks would touch the machine's own state, and only the package index is needed.
_PRIVATE_CONFIG = """\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Architectures;
#clear Acquire::IndexTargets::deb::Contents-deb;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::DEP-11-icons;
#clear Acquire::IndexTargets::deb::DEP-11-icons-small;
#clear Acquire::IndexTargets::deb::CNF;
APT::Default-Release "";
APT::Get::AllowUnauthenticated "false";
APT::Sandbox::User "";
APT::Update::Error-Mode "any";
Acquire::AllowInsecureRepositories "false";
Acquire::GzipIndexes "false";
Acquire::Languages "none";
Acquire::Retries "2";
Acquire::http::Timeout "30";
Debug::NoLocking "true";
"""


@dataclass(frozen=True)
class Source:
    uri: str
    suite: str
    components: str
    keyring: Path


@dataclass(frozen=True)
class Offer:
    """A source that has `condor`, with its index fetched into `state`."""

    source: Source
    state: Path
    version: str
    libraries: tuple[str, ...]


def find(suite: str | None, scratch: Path) -> Offer:
    """`condor` in `suite`; by default in the machine's own release, or else in Debian stable."""
    sources = _sources(suite)
    reporter.get().step("Reading the package index")
    states = [scratch / f"apt{number}" for number in range(len(sources))]
    # All indexes are fetched at once, because the first usually has no condor.
    with contextlib.ExitStack() as running:
        updates = [
            running.enter_context(_Apt(_prepare(source, state), "apt-get", "update"))
            for source, state in zip(sources, states, strict=True)
        ]
        tried = []
        for source, state, update in zip(sources, states, updates, strict=True):
            try:
                update.finish()
                return _offer(source, state)
            except RuntimeUnavailableError as error:
                tried += [f"{source.suite}: {line}" for line in error.details or [error.what]]
    raise RuntimeUnavailableError("apt cannot supply the condor package.", tried, _REMEDY)


def unpack(offer: Offer, scratch: Path) -> tuple[Path, Path]:
    """Download and unpack. Returns the tree of `condor` and the tree of its libraries."""
    plan = _run(
        offer.state, "apt-get", "install", "--print-uris", "-qq", "--no-install-recommends",
        *offer.libraries,
    )  # fmt: skip
    sizes = dict(re.findall(r"^'.*' ([^_\s]+)_\S+ (\d+)", plan, re.MULTILINE))
    names = ["condor", *filter(_is_library, sizes)]
    own = re.search(r"^Size: (\d+)", _run(offer.state, "apt-cache", "show", "condor"), re.MULTILINE)
    total = sum(int(sizes[name]) for name in names[1:]) + (int(own[1]) if own else 0)
    debs = offer.state / "debs"
    with _Apt(offer.state, "apt-get", "download", *names) as download:
        while download.running():
            with contextlib.suppress(FileNotFoundError):
                done = sum(path.stat().st_size for path in debs.iterdir())
                reporter.get().step(f"Downloading HTCondor {offer.version}", done, total)
        download.finish()

    def extract(deb: Path) -> None:
        tree = scratch / ("condor" if deb.name.startswith("condor_") else "libraries")
        done = subprocess.run(["dpkg-deb", "-x", deb, tree], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeUnavailableError(
                f"{deb.name} cannot be unpacked.",
                done.stderr.splitlines()[-3:],
                "Check that the disk has 200 MB free.",
            )

    reporter.get().step("Unpacking")
    (scratch / "libraries").mkdir()
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(extract, sorted(debs.glob("*.deb"))))
    return scratch / "condor", scratch / "libraries"


def _is_library(package: str) -> bool:
    return bool(re.match("z?lib", package)) and not re.search("perl|python|^libjs-", package)


def _sources(suite: str | None) -> list[Source]:
    if suite is not None and not re.fullmatch(r"[a-z][a-z0-9-]*", suite):
        raise OptionError(f"{suite!r} is not a suite.", remedy="Try stable, testing or unstable.")
    release = system.os_release()
    family = f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split()
    distribution = next((name for name in ("ubuntu", "debian") if name in family), "")
    keyring = _KEYRINGS.get(distribution)
    if not (keyring and keyring.exists() and shutil.which("apt-get") and shutil.which("dpkg-deb")):
        raise RuntimeUnavailableError(
            "This machine has no apt with Debian's or Ubuntu's keyring.",
            remedy="Leave out --suite, to get an official tarball.",
        )
    codename = release.get("UBUNTU_CODENAME") or release.get("VERSION_CODENAME") or "unstable"
    uri = system.mirror() or _machine_mirror(distribution, codename)
    if distribution == "ubuntu":
        return [Source(uri, suite or codename, "main universe", keyring)]
    return [
        Source(uri, name, "main", keyring) for name in ([suite] if suite else [codename, "stable"])
    ]


def _machine_mirror(distribution: str, codename: str) -> str:
    """The mirror of the distribution itself, among the machine's sources."""
    own_suites = (codename, "oldstable", "stable", "testing", "unstable", "sid")
    fields = "$(REPO_URI)\t$(RELEASE)\t$(COMPONENT)\t$(ORIGIN)"
    mirrors = []
    # A machine that never ran `apt-get update` knows its sources, but not their origin.
    for flags in ([], ["--no-release-info"]):
        command = ["apt-get", "indextargets", *flags, "--format", fields]
        for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines():
            uri, suite, component, origin = line.split("\t")
            if suite in own_suites and component == "main":
                looks_own = uri.rstrip("/").endswith((distribution, "-ports"))
                rank = (origin.lower() == distribution, suite == codename, looks_own)
                mirrors.append((rank, uri))
    if not mirrors:
        raise RuntimeUnavailableError(
            f"The machine's apt sources name no mirror of {distribution.title()}.",
            remedy="Set PERSONALPOOL_MIRROR to one.",
        )
    return max(mirrors, key=lambda mirror: mirror[0])[1]


def _prepare(source: Source, state: Path) -> Path:
    for name in ("lists/partial", "cache/archives/partial", "empty", "debs"):
        (state / name).mkdir(parents=True)
    (state / "status").touch()
    (state / "apt.conf").write_text(_PRIVATE_CONFIG)
    (state / "sources.list").write_text(
        f"deb [signed-by={source.keyring}] {source.uri} {source.suite} {source.components}\n"
    )
    return state


def _offer(source: Source, state: Path) -> Offer:
    try:
        record = _run(state, "apt-cache", "show", "--no-all-versions", "condor")
    except RuntimeUnavailableError:
        record = ""
    version = re.search(r"^Version: (?:\d+:)?(\d+\.\d+\.\d+)", record, re.MULTILINE)
    depends = re.search(r"^Depends: (.*)", record, re.MULTILINE)
    if not (version and depends):
        raise RuntimeUnavailableError("it has no condor package")
    names = (re.split(r"[\s:]", item.strip())[0] for item in depends[1].split(","))
    return Offer(source, state, version[1], tuple(filter(_is_library, names)))


def _run(state: Path, *command: str) -> str:
    with _Apt(state, *command) as apt:
        return apt.finish()


class _Apt(contextlib.AbstractContextManager["_Apt"]):
    """One apt command on private state. Leaving the block ends it."""

    def __init__(self, state: Path, program: str, *args: str) -> None:
        paths = {
            "Etc::SourceList": "sources.list",
            "Etc::SourceParts": "empty",
            "Etc::Preferences": "status",
            "Etc::PreferencesParts": "empty",
            "State": ".",
            "State::Lists": "lists",
            "State::status": "status",
            "Cache": "cache",
            "Cache::pkgcache": "cache/pkgcache.bin",
            "Cache::srcpkgcache": "cache/srcpkgcache.bin",
            "Log": "cache",
        }
        options = [
            part for key, path in paths.items() for part in ("-o", f"Dir::{key}={state / path}")
        ]
        self._name = f"{program} {args[0]}"
        self._deadline = Deadline(900)
        self._output = tempfile.TemporaryFile("w+", errors="replace", dir=state)  # noqa: SIM115
        self._process = subprocess.Popen(
            [program, "-c", state / "apt.conf", *options, *args],
            cwd=state / "debs",
            env={**os.environ, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.STDOUT,
        )

    def running(self) -> bool:
        self._deadline.pause(0.02)
        return self._process.poll() is None and not self._deadline.passed

    def finish(self) -> str:
        while self.running():
            pass
        self._output.seek(0)
        output = self._output.read()
        if self._process.returncode != 0:
            problems = re.findall(r"^[EW]: (.*)", output, re.MULTILINE)[:3]
            outcome = "took over 15 minutes" if self._deadline.passed else "failed"
            raise RuntimeUnavailableError(f"`{self._name}` {outcome}.", problems, _REMEDY)
        return output

    def __exit__(self, *exc_info: object) -> None:
        self._process.kill()
        self._process.wait()
        self._output.close()
