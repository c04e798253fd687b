"""Fetching a package with the machine's own apt, without root.

apt gets a private source list, lists directory, cache and empty status file. The mirror, the
proxy settings and the keyring are the machine's, and apt checks the signatures.
"""

from __future__ import annotations

import contextlib
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from personalpool.errors import RuntimeUnavailableError
from personalpool.install.apt_suites import Suite
from personalpool.install.progress import reporter
from personalpool.spec.units import version_tuple
from personalpool.system.spawning import subprocess
from personalpool.system.waiting import Deadline

_REMEDY = "Check the network and the machine's apt sources, or set PERSONALPOOL_MIRROR."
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
pkgCacheFile::Generate "false";
Acquire::AllowInsecureRepositories "false";
Acquire::GzipIndexes "false";
Acquire::Languages "none";
Acquire::Retries "2";
Acquire::http::Timeout "30";
Debug::NoLocking "true";
"""


_AT_ONCE = 3  # suites whose indexes are fetched together: on Debian the third usually serves
_GENERATE_CACHE = ("-o", "pkgCacheFile::Generate=true")


@dataclass(frozen=True)
class Offer:
    """A suite that has the package, with its indexes fetched into `state`."""

    package: str
    suite: Suite
    state: Path
    version: str
    size: int
    libraries: tuple[str, ...]


def find(
    package: str,
    suites: Sequence[Suite],
    scratch: Path,
    acceptable: Callable[[str], bool] = lambda version: True,
) -> Offer:
    """The package in the first of `suites` that has an acceptable version."""
    reporter.get().step("Reading the package index")
    tried = []
    for first in range(0, len(suites), _AT_ONCE):
        with contextlib.ExitStack() as running:
            updates = {
                suite: running.enter_context(_Apt(_prepare(suite, scratch), "apt-get", "update"))
                for suite in suites[first : first + _AT_ONCE]
            }
            for suite, update in updates.items():
                problems: Sequence[str] = ()
                try:
                    update.finish()
                except RuntimeUnavailableError as error:  # perhaps only a pocket is missing
                    problems = error.details or [error.what]
                offer = _offer(package, suite, scratch / suite.name)
                if offer and acceptable(offer.version):
                    return offer
                reasons = [f"it has only {offer.version}"] if offer else problems
                tried += [f"{suite.name}: {why}" for why in reasons or [f"it has no {package}"]]
    raise RuntimeUnavailableError(f"apt cannot supply the {package} package.", tried, _REMEDY)


def unpack(offer: Offer, scratch: Path, *, with_libraries: bool = True) -> tuple[Path, Path]:
    """Download and unpack. Returns the tree of the package and the tree of its libraries."""
    wanted = offer.libraries if with_libraries else ()
    plan = _run(
        offer.state, "apt-get", "install", *_GENERATE_CACHE, "--print-uris", "-qq",
        "--no-install-recommends", *wanted,
    )  # fmt: skip
    sizes = dict(re.findall(r"^'.*' ([^_\s]+)_\S+ (\d+)", plan, re.MULTILINE))
    libraries = list(filter(_is_library, sizes))
    names = [offer.package, *libraries]
    total = offer.size + sum(int(sizes[name]) for name in libraries)
    debs = offer.state / "debs"
    with _Apt(offer.state, "apt-get", "download", *_GENERATE_CACHE, *names) as download:
        while download.running():
            with contextlib.suppress(FileNotFoundError):
                done = sum(path.stat().st_size for path in debs.iterdir())
                reporter.get().step(f"Downloading {offer.package} {offer.version}", done, total)
        download.finish()

    def extract(deb: Path) -> None:
        tree = scratch / ("package" if deb.name.startswith(f"{offer.package}_") else "libraries")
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
    return scratch / "package", scratch / "libraries"


def _is_library(package: str) -> bool:
    return bool(re.match("z?lib", package)) and not re.search("perl|python|^libjs-", package)


def _prepare(suite: Suite, scratch: Path) -> Path:
    state = scratch / suite.name
    for name in ("lists/partial", "cache/archives/partial", "empty", "debs"):
        (state / name).mkdir(parents=True)
    (state / "status").touch()
    (state / "apt.conf").write_text(_PRIVATE_CONFIG)
    (state / "sources.list").write_text("\n".join(suite.lines) + "\n")
    return state


def _offer(package: str, suite: Suite, state: Path) -> Offer | None:
    """The highest version in the indexes that apt has verified. `apt-cache` would take seconds."""
    offers = []
    for index in (state / "lists").glob("*_Packages"):
        text = b"\n" + index.read_bytes() + b"\n\n"
        for start in re.finditer(re.escape(f"\nPackage: {package}\n".encode()), text):
            stanza = text[start.start() : text.index(b"\n\n", start.end())].decode()
            fields = dict(re.findall(r"^(\S+): (.*)", stanza, re.MULTILINE))
            version = re.sub(r"^\d+:|[^\d.:].*", "", fields["Version"])
            depends = re.findall(r"(?:^|, )([^\s:,]+)", fields.get("Depends", ""))
            libraries = tuple(filter(_is_library, depends))
            offers.append(Offer(package, suite, state, version, int(fields["Size"]), libraries))
    return max(offers, key=lambda offer: version_tuple(offer.version), default=None)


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
