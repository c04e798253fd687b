"""Which of HTCondor's official builds can run on this machine."""

from __future__ import annotations

import platform
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from personalpool.errors import RuntimeUnavailableError
from personalpool.install import host
from personalpool.spec.units import version_tuple

# Each build, and the glibc of the system that it is made on.
_GLIBC = {
    "AlmaLinux8": (2, 28),
    "AlmaLinux9": (2, 34),
    "AlmaLinux10": (2, 39),
    "AmazonLinux2023": (2, 34),
    "Debian12": (2, 36),
    "Debian13": (2, 41),
    "Ubuntu22": (2, 35),
    "Ubuntu24": (2, 39),
    "Ubuntu26": (2, 43),
    "SLES15SP5": (2, 31),
    "openSUSE15": (2, 38),
    "openSUSE16": (2, 40),
}
_BUILDS = {
    "x86_64": tuple(_GLIBC),
    "aarch64": ("AlmaLinux8", "AlmaLinux9", "AlmaLinux10", "Ubuntu24", "Ubuntu26"),
    "ppc64le": ("AlmaLinux8",),
}
# By ID or ID_LIKE in os-release.
_FAMILIES = {
    **dict.fromkeys(("almalinux", "rhel", "rocky", "centos", "ol"), "AlmaLinux"),
    **dict.fromkeys(("opensuse-leap", "opensuse", "sles", "suse"), "openSUSE"),
    "amzn": "AmazonLinux",
    "ubuntu": "Ubuntu",
    "debian": "Debian",
}
# Derivatives number their releases differently.
_UBUNTU_BASES = {"jammy": "22", "noble": "24", "resolute": "26"}


@dataclass(frozen=True)
class Host:
    release: Mapping[str, str]  # os-release
    machine: str
    glibc: tuple[int, ...]  # empty with another C library
    has_avx2: bool = True

    @classmethod
    def detect(cls) -> Host:
        library, version = platform.libc_ver()
        glibc = version_tuple(version) if library == "glibc" else ()
        has_avx2 = bool(re.search(r"\bavx2\b", Path("/proc/cpuinfo").read_text()))
        return cls(host.os_release(), platform.machine(), glibc, has_avx2)


def fitting(host: Host) -> list[str]:
    """Names such as x86_64_AlmaLinux9: the distribution's own, then the nearest that can run."""
    ids = f"{host.release.get('ID', '')} {host.release.get('ID_LIKE', '')}".split()
    families = [_FAMILIES[name] for name in ids if name in _FAMILIES]
    major = _UBUNTU_BASES.get(host.release.get("UBUNTU_CODENAME", ""))
    major = major or host.release.get("VERSION_ID", "").partition(".")[0]
    # AlmaLinux's builds bring the most libraries of their own, so they suit a stranger best.
    kin = (*families, "AlmaLinux")

    def nearness(build: str) -> tuple[bool, int, tuple[int, ...]]:
        is_own = build in [f"{family}{major}" for family in families]
        kinship = next((n for n, family in enumerate(kin) if build.startswith(family)), len(kin))
        return is_own, -kinship, _GLIBC[build]

    runnable = [build for build in _BUILDS.get(host.machine, ()) if _GLIBC[build] <= host.glibc]
    if "sles" in ids and "SLES15SP5" in runnable and "openSUSE15" not in runnable:
        kin = ("SLES", *kin)
    if not runnable:
        name = host.release.get("PRETTY_NAME", "this Linux")
        raise RuntimeUnavailableError(
            f"HTCondor has no tarball that runs on {name} on {host.machine}.",
            [f"Its builds need glibc 2.28 or later, on {' or '.join(_BUILDS)}."],
            "Install one of your own with `pool runtime install --from FILE_OR_URL`.",
        )
    return [_full_name(build, host) for build in sorted(runnable, key=nearness, reverse=True)]


def _full_name(build: str, host: Host) -> str:
    # The plain build of AlmaLinux 10 needs x86-64-v3.
    older_cpu = (build, host.machine, host.has_avx2) == ("AlmaLinux10", "x86_64", False)
    return f"x86_64_v2_{build}" if older_cpu else f"{host.machine}_{build}"
