"""How much of this machine this process may use, where that is less than all of it."""

from __future__ import annotations

import contextlib
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from personalpool.system import environ, shortages

_MIB = 2**20
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# What Slurm, PBS, LSF and Grid Engine tell a job about its CPUs on this node.
_CPU_VARIABLES = ("SLURM_CPUS_ON_NODE", "PBS_NUM_PPN", "LSB_DJOB_NUMPROC", "NSLOTS")


def cpus() -> int:
    env = environ.current()
    limits = [len(os.sched_getaffinity(0))]
    limits += [_number(env.get(name)) for name in _CPU_VARIABLES]
    limits.append(_own_slot(env, "Cpus"))
    for group in _own_cgroups("cpu"):
        quota, _, period = _read(group / "cpu.max").partition(" ")
        quota = quota or _read(group / "cpu.cfs_quota_us")
        period = period or _read(group / "cpu.cfs_period_us")
        if _number(quota) and _number(period):
            limits.append(math.ceil(int(quota) / int(period)))
    return min(filter(None, limits))


def memory_mb() -> int | None:
    """The memory that this process may use, or None if nothing limits it."""
    env = environ.current()
    limits = [
        _number(env.get("SLURM_MEM_PER_NODE")),
        _number(env.get("SLURM_MEM_PER_CPU")) * _number(env.get("SLURM_CPUS_ON_NODE")),
        _own_slot(env, "Memory"),
    ]
    for group in _own_cgroups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            limits.append(_number(_read(group / name)) // _MIB)
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _MIB
    return min((limit for limit in limits if 0 < limit < installed), default=None)


def _own_slot(env: Mapping[str, str], resource: str) -> int:
    """What this process's slot has, if it runs inside a job of another HTCondor pool."""
    ad = _read(Path(env["_CONDOR_MACHINE_AD"])) if "_CONDOR_MACHINE_AD" in env else ""
    found = re.search(rf"^{resource} = (\d+)$", ad, re.MULTILINE)
    return int(found[1]) if found else 0


def _own_cgroups(controller: str) -> Iterator[Path]:
    """This process's group and those above it, in either version of the hierarchy."""
    for line in _read(_MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            yield from (_CGROUPS / controllers / each for each in (group, *group.parents))


def _read(path: Path) -> str:
    with contextlib.suppress(OSError), shortages.explained(f"{path} cannot be read"):
        return path.read_text(errors="replace").strip()
    return ""


def _number(text: str | None) -> int:
    """The limit as a number, or 0 for "max", -1 and whatever else means no limit."""
    return int(text) if text and text.isdecimal() else 0
