"""How much memory and disk a job uses, counted as a site's cgroup and quota would."""

from __future__ import annotations

import contextlib
import os
import re

from personalpool.system import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_APPTAINERS_OWN = re.compile(r"apptainer|singularity|starter|(un|mk)squashfs|squashfuse\w*|fuse.*")


class MemoryMeter:
    """The peak of this process's descendants, in KiB. Pages of files are free, being cache."""

    def __init__(self, in_container: bool) -> None:
        self.peak = 0
        self._in_container = in_container
        self._most_in_files = self._apptainers_peak = 0

    def sample(self) -> None:
        sizes = {}
        for process in processes.descendants(os.getpid()):
            status = _fields(process.pid, "status")
            if self._in_container and _APPTAINERS_OWN.fullmatch(status.get("Name", "")):
                self._apptainers_peak = max(self._apptainers_peak, _kib(status, "VmHWM"))
            else:
                sizes[process.pid] = _kib(status, "RssAnon", "RssShmem")
                self._most_in_files = max(self._most_in_files, _kib(status, "RssFile"))
        total = sum(sizes.values())
        if total > self.peak and len(sizes) > 1:  # forked workers share pages, which count once
            shares = (_fields(pid, "smaps_rollup") for pid in sizes)
            total = sum(_kib(it, "Pss_Anon", "Pss_Shmem") for it in shares)
        if in_shm := _own_shm_kib(max(sizes, default=os.getpid())):  # mapped or not, once
            shares = (_fields(pid, "smaps_rollup") for pid in sizes)
            total = max(total, in_shm + sum(_kib(it, "Pss_Anon") for it in shares))
        self.peak = max(self.peak, total)

    def note_exit(self, largest_ever: int) -> None:
        """The kernel knows one process's highest mark, and so a spike between two samples."""
        if largest_ever > 1.5 * self._apptainers_peak:
            self.peak = max(self.peak, largest_ever - self._most_in_files)


def _own_shm_kib(pid: int) -> int:
    """What the process has in /dev/shm, unless that is the whole machine's."""
    with contextlib.suppress(OSError):
        if os.stat(path := f"/proc/{pid}/root/dev/shm").st_dev != os.stat("/dev/shm").st_dev:
            disk = os.statvfs(path)
            return (disk.f_blocks - disk.f_bfree) * disk.f_frsize // 1024
    return 0


def _fields(pid: int, name: str) -> dict[str, str]:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", errors="replace") as file:
        return {key: value.strip() for key, _, value in (line.partition(":") for line in file)}
    return {}


def _kib(fields: dict[str, str], *names: str) -> int:
    return sum(int(fields.get(name, "0").split()[0]) for name in names)


def files(folder: str, left_out: str) -> Iterator[tuple[str, os.stat_result]]:
    """Every file under `folder`, with its path from there."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if os.path.join(parent, name) != left_out]
        for name in names:
            path = os.path.join(parent, name)
            with contextlib.suppress(OSError):
                yield path[len(folder) + 1 :], os.lstat(path)


def disk_kib(folder: str, left_out: str) -> int:
    blocks = {status.st_ino: status.st_blocks for _, status in files(folder, left_out)}
    return sum(blocks.values()) // 2
