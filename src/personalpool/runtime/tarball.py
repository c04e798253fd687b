"""HTCondor's official tarballs: which one fits this machine, and checking it."""

from __future__ import annotations

import re
import urllib.parse
import urllib.request
from collections.abc import Mapping
from pathlib import Path

from personalpool import checksums
from personalpool.errors import OptionError, RuntimeUnavailableError
from personalpool.runtime import archive, download, system
from personalpool.runtime.installation import Runtime
from personalpool.runtime.progress import reporter

SITE = "https://htcss-downloads.chtc.wisc.edu/tarball"
DEFAULT_SERIES = "25.0"

_BUILDS = {
    "x86_64": {
        *("AlmaLinux8", "AlmaLinux9", "AlmaLinux10", "Debian12", "Debian13"),
        *("Ubuntu22", "Ubuntu24", "AmazonLinux2023", "openSUSE15", "openSUSE16"),
    },
    "aarch64": {"AlmaLinux8", "AlmaLinux9", "AlmaLinux10", "Ubuntu24"},
}
_FAMILIES = {
    **dict.fromkeys(("almalinux", "rhel", "rocky", "centos", "ol"), "AlmaLinux"),
    **dict.fromkeys(("opensuse-leap", "opensuse", "sles", "suse"), "openSUSE"),
    "amzn": "AmazonLinux",
    "ubuntu": "Ubuntu",
    "debian": "Debian",
}
_UBUNTU_BASES = {"jammy": "22", "noble": "24"}  # derivatives number their releases differently


def platform_name(release: Mapping[str, str], machine: str) -> str:
    """Such as x86_64_AlmaLinux9."""
    major = _UBUNTU_BASES.get(release.get("UBUNTU_CODENAME", ""))
    major = major or release.get("VERSION_ID", "").partition(".")[0]
    for name in f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split():
        if (build := f"{_FAMILIES.get(name)}{major}") in _BUILDS.get(machine, ()):
            return f"{machine}_{build}"
    raise RuntimeUnavailableError(
        f"HTCondor has no tarball for {release.get('PRETTY_NAME', 'this Linux')} on {machine}.",
        [f"It has: {', '.join(sorted(_BUILDS[machine]))}."] if machine in _BUILDS else [],
        "Install a close one with `pool runtime install --from FILE_OR_URL`.",
    )


def official_urls(version: str | None, platform: str) -> list[str]:
    """Where a release (25.0.3) or the newest of a series (25.0, 25.x, 25) may be."""
    site = system.mirror() or SITE
    version = version or DEFAULT_SERIES
    if found := re.fullmatch(r"([0-9]+)(\.0|\.x)?", version):
        series = found[1] + (found[2] or ".0")
        return [f"{site}/{series}/current/condor-{platform}-stripped.tar.gz"]
    if found := re.fullmatch(r"([0-9]+)\.([0-9]+)\.[0-9]+", version):
        file = f"{version}/release/condor-{version}-{platform}-stripped.tar.gz"
        # Long-term releases are in N.0 and feature releases in N.x; N.12 and the like live on.
        names = ["0"] if found[2] == "0" else ["x", found[2]]
        return [f"{site}/{found[1]}.{name}/{file}" for name in names]
    raise OptionError(
        f"{version!r} is not an HTCondor version.",
        remedy="Give a release like 25.0.3, or a series like 25.0 or 25.x.",
    )


def is_url(origin: str) -> bool:
    return bool(re.match(r"[a-zA-Z]+://", origin)) and not origin.startswith("file://")


def unpack(origin: str, sha256: str | None, scratch: Path) -> tuple[Path, str]:
    """Fetch, check and unpack a file or URL. Returns the runtime's tree and the file's SHA-256."""
    if is_url(origin):
        file = scratch / "download"
        download.fetch(origin, file, verified=sha256 is not None)
        sha256 = sha256 or _published_checksum(origin, scratch)
    else:
        is_file_url = origin.startswith("file://")
        file = Path(urllib.request.url2pathname(origin[7:]) if is_file_url else origin)
    try:
        digest = checksums.sha256(file)
    except OSError as error:
        raise RuntimeUnavailableError(
            f"{file} cannot be read: {error.strerror}.", remedy="Check the path."
        ) from None
    if sha256 is None:
        reporter.get().note(f"No checksum to check against. Its SHA-256 is {digest}.")
    elif digest != sha256.lower():
        raise RuntimeUnavailableError(
            "The tarball has the wrong checksum, and was not installed.",
            [f"expected {sha256.lower()}", f"found    {digest}"],
            "Get it again, and check where the checksum came from.",
        )
    unpacked = scratch / "unpacked"
    archive.unpack(file, unpacked)
    for tree in (unpacked, *sorted(unpacked.iterdir())):
        if not tree.is_symlink() and Runtime.at(tree):
            return tree, digest
    raise RuntimeUnavailableError(
        "The archive holds no HTCondor: it has no sbin/condor_master.",
        remedy="Use an official binary tarball, not the source.",
    )


def _published_checksum(url: str, scratch: Path) -> str | None:
    name = urllib.parse.urlsplit(url).path.rpartition("/")[2]
    try:
        download.fetch(urllib.parse.urljoin(url, "sha256sum.txt"), scratch / "sums")
    except download.NotFoundError:
        return None
    sums = (scratch / "sums").read_text(errors="replace")
    found = re.search(rf"^([0-9a-fA-F]{{64}})\s+\*?(?:\S*/)?{re.escape(name)}\s*$", sums, re.M)
    return found[1] if found else None
