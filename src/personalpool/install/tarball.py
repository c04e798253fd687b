"""HTCondor's official tarballs: where they are, and checking and unpacking one."""

from __future__ import annotations

import contextlib
import os
import re
import tarfile
import urllib.parse
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from personalpool.errors import OptionError, RuntimeUnavailableError
from personalpool.install import archive, download, host
from personalpool.install.progress import reporter
from personalpool.install.runtime import Runtime
from personalpool.install.sources import TamperedError
from personalpool.system import checksums

SITE = "https://htcss-downloads.chtc.wisc.edu/tarball"


@dataclass(frozen=True)
class Release:
    """One release (25.0.3), or the newest of a series (25.0, 25.x, 24.12, 25)."""

    name: str
    series: tuple[str, ...]  # in which it may be
    version: str | None

    @classmethod
    def parse(cls, name: str) -> Release:
        if found := re.fullmatch(r"([0-9]+)(\.[0-9]+|\.x)?", name):
            return cls(name, (found[1] + (found[2] or ".0"),), None)
        if found := re.fullmatch(r"([0-9]+)\.([0-9]+)\.[0-9]+", name):
            # Long-term releases are in N.0 and feature releases in N.x; N.12 and the like live on.
            minors = ["0"] if found[2] == "0" else ["x", found[2]]
            return cls(name, tuple(f"{found[1]}.{minor}" for minor in minors), name)
        raise OptionError(
            f"{name!r} is not an HTCondor version.",
            remedy="Give a release like 25.0.3, or a series like 25.0 or 25.x.",
        )

    def urls(self, build: str) -> list[str]:
        file = f"current/condor-{build}-stripped.tar.gz"
        if self.version:
            file = f"{self.version}/release/condor-{self.version}-{build}-stripped.tar.gz"
        return [f"{host.mirror() or SITE}/{series}/{file}" for series in self.series]


def is_url(origin: str) -> bool:
    return bool(re.match(r"[a-zA-Z]+://", origin)) and not origin.startswith("file://")


def unpack(origin: str, sha256: str | None, scratch: Path) -> tuple[Path, str]:
    """Fetch, check and unpack a file or URL. Returns the runtime's tree and the file's SHA-256."""
    expected = [sha256.lower()] if sha256 else []
    if is_url(origin):
        file = scratch / "download"
        download.fetch(origin, file, verified=sha256 is not None)
        lists = (
            _published_checksums(origin, url, scratch) for url in _checksum_lists(origin, file)
        )
        expected = expected or next(filter(None, lists), [])
        if not expected and origin.startswith(f"{SITE}/"):  # which lists every tarball
            raise RuntimeUnavailableError(
                "The official tarball has no published checksum, and was not installed.",
                [f"No sha256sum.txt lists {download.redacted(origin)}"],
                "Try again later, or give its checksum: `pool runtime install --from URL"
                " --sha256 HEX`.",
            )
    else:
        is_file_url = origin.startswith("file://")
        file = Path(urllib.request.url2pathname(origin[7:]) if is_file_url else origin)
    try:
        digest = checksums.sha256(file)
    except OSError as error:
        raise RuntimeUnavailableError(
            f"{file} cannot be read: {error.strerror}.", remedy="Check the path."
        ) from None
    if not expected:
        reporter.get().note(f"No checksum to check against. Its SHA-256 is {digest}.")
    elif digest not in expected:
        raise TamperedError(
            "The tarball has the wrong checksum, and was not installed.",
            [f"expected {expected[-1]}", f"found    {digest}"],
            "Get it again, and check where the checksum came from.",
        )
    unpacked = scratch / "unpacked"
    archive.unpack(file, unpacked)
    for tree in (unpacked, *sorted(unpacked.iterdir())):
        if not tree.is_symlink() and Runtime.at(tree):
            _add_library_link(tree)
            return tree, digest
    raise RuntimeUnavailableError(
        "The archive holds no HTCondor: it has no sbin/condor_master.",
        remedy="Use an official binary tarball, not the source.",
    )


def _add_library_link(tree: Path) -> None:
    """Debian's and Ubuntu's builds lack this, so nothing in libexec finds its libraries."""
    libexec = tree / "usr" / "libexec"
    is_own = libexec.is_dir() and libexec.resolve().is_relative_to(tree.resolve())
    if is_own and not os.path.lexists(libexec / "lib"):
        (libexec / "lib").symlink_to("../lib")


def _checksum_lists(url: str, file: Path) -> Iterator[str]:
    """Upstream's scripts put the list into a release's own directory. `current/` may have none."""
    yield urllib.parse.urljoin(url, "sha256sum.txt")
    if urllib.parse.urljoin(url, ".").endswith("/current/"):
        with contextlib.suppress(tarfile.TarError, OSError, EOFError), tarfile.open(file) as tar:
            top = tar.next()
            if top and (version := re.match(r"(?:\./)?condor-(\d+\.\d+\.\d+)-", top.name)):
                yield urllib.parse.urljoin(url, f"../{version[1]}/release/sha256sum.txt")


def _published_checksums(url: str, list_url: str, scratch: Path) -> list[str]:
    """In `current/` a file's name has no version, while the list names it with one."""
    name = urllib.parse.urlsplit(url).path.rpartition("/")[2]
    try:
        download.fetch(list_url, scratch / "sums")
    except download.NotFoundError:
        return []
    sums = (scratch / "sums").read_text(errors="replace")
    listed = re.findall(r"^([0-9a-fA-F]{64})\s+\*?(?:\S*/)?(\S+)\s*$", sums, re.MULTILINE)
    return [
        digest.lower()
        for digest, file in listed
        if name in (file, re.sub(r"^condor-[\d.]+(-[\d.]+)?-", "condor-", file))
    ]
