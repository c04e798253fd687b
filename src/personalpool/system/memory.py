"""How much memory a job's processes use, counted as a site's cgroup would."""

from __future__ import annotations

import contextlib
import os
import re

_APPTAINERS_OWN = re.compile(r"apptainer|singularity|starter|(un|mk)squashfs|squashfuse\w*|fuse.*")


class MemoryMeter:
    """The peak of a job's processes, in KiB. Pages of files are free, being cache."""

    def __init__(self, in_container: bool) -> None:
        self.peak = 0
        self._in_container = in_container
        self._most_in_files = self._apptainers_peak = 0

    def sample(self, pids: list[int]) -> None:
        sizes = {}
        for pid in pids:
            status = _fields(pid, "status")
            if self._in_container and _APPTAINERS_OWN.fullmatch(status.get("Name", "")):
                self._apptainers_peak = max(self._apptainers_peak, _kib(status, "VmHWM"))
            else:
                sizes[pid] = _kib(status, "RssAnon", "RssShmem")
                self._most_in_files = max(self._most_in_files, _kib(status, "RssFile"))
                self.note_mark(_kib(status, "VmHWM"))
        total = sum(sizes.values())
        if total > self.peak and len(sizes) > 1:  # forked workers share pages, which count once
            shares = (_fields(pid, "smaps_rollup") for pid in sizes)
            total = sum(_kib(it, "Pss_Anon", "Pss_Shmem") for it in shares)
        if in_shm := _own_shm_kib(max(sizes, default=os.getpid())):  # mapped or not, once
            shares = (_fields(pid, "smaps_rollup") for pid in sizes)
            total = max(total, in_shm + sum(_kib(it, "Pss_Anon") for it in shares))
        self.peak = max(self.peak, total)

    def note_mark(self, largest_ever: int) -> None:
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
