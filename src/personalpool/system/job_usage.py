"""The one measure of a job's memory and disk.

Under a site's profile the job wrapper takes this measure, and enforces it. In any other pool the
keeper takes it from outside. No job is measured by both.
"""

from __future__ import annotations

import contextlib
import math
import os
import re
import stat

from personalpool.system import realtime
from personalpool.system.measurement_file import add_measurement

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Collection, Iterator

_WALK_SECONDS = 0.05  # at a stretch, so that a huge directory never keeps the caller busy
_DISK_REST = 20  # times as long as the last walk took
_APPTAINER_TOOLS = re.compile(
    r"apptainer|singularity|starter(-suid)?|(un|mk)squashfs|squashfuse\w*|fuse.*"
)


class JobUsage:
    """The peaks of one run of a job, in KiB.

    Memory is counted as a site's cgroup would count it: shared pages once, and cached files not at
    all. Disk is counted as a quota would: all that is in the scratch directory, with the files
    there that are deleted but still open.
    """

    def __init__(self, job_id: str, scratch: str, log_dir: str, *, in_container: bool) -> None:
        self.memory_kib = self.disk_kib = 0
        self.cpu_seconds = 0.0
        self.ignored_folder = ""  # in the scratch directory, but not the job's
        self.ignored_inodes: set[int] = set()
        self._job_id, self._log_dir = job_id, log_dir
        self._scratch = os.path.realpath(scratch)
        self._in_container = in_container
        self._most_in_files_kib = self._apptainer_peak_kib = 0
        self._recorded_mib = (0, 0)
        self._walk: Iterator[tuple[str, os.stat_result]] | None = None
        self._blocks: dict[int, int] = {}  # by inode, of the walk that is under way
        self._next_walk = 0.0

    def sample(self, pids: Collection[int]) -> None:
        """Take one look at the job, whose processes are `pids`."""
        self._sample_memory(pids)
        if realtime.monotonic() >= self._next_walk:
            self._sample_disk(pids, _WALK_SECONDS)

    def sample_at_exit(self, seconds: float = math.inf) -> None:
        """Count what the job has left in its scratch directory, for at most so long."""
        self._walk = None
        self._sample_disk((), seconds)

    def note_high_water_mark(self, resident_kib: int) -> None:
        """The kernel knows each process's largest size, and so a spike between two samples."""
        if resident_kib > 1.5 * self._apptainer_peak_kib:  # or else it may be Apptainer's own
            self.memory_kib = max(self.memory_kib, resident_kib - self._most_in_files_kib)

    def record(self) -> None:
        self._recorded_mib = self._peaks_in_mib()
        add_measurement(
            self._log_dir,
            job=self._job_id,
            memory_kib=self.memory_kib,
            disk_kib=self.disk_kib,
            cpu_seconds=round(self.cpu_seconds, 3),
        )

    def record_if_grown(self) -> None:
        """Users see whole MiB. So the record is always current, however suddenly the job ends."""
        if self._peaks_in_mib() != self._recorded_mib:
            self.record()

    def _peaks_in_mib(self) -> tuple[int, int]:
        return math.ceil(self.memory_kib / 1024), math.ceil(self.disk_kib / 1024)

    def _sample_memory(self, pids: Collection[int]) -> None:
        sizes = {}
        for pid in pids:
            status = _proc_fields(pid, "status")
            if self._in_container and self._is_apptainers(pid, status.get("Name", "")):
                self._apptainer_peak_kib = max(self._apptainer_peak_kib, _kib(status, "VmHWM"))
            elif "VmHWM" in status:  # a process that has ended has none
                sizes[pid] = _kib(status, "RssAnon", "RssShmem")
                self._most_in_files_kib = max(self._most_in_files_kib, _kib(status, "RssFile"))
                self.note_high_water_mark(_kib(status, "VmHWM"))
        if not sizes:
            return
        total = sum(sizes.values())
        in_shm = _private_shm_kib(max(sizes))
        # Shares are slow to read, so they are read only if they might make a new peak.
        if total + in_shm > self.memory_kib and (in_shm or len(sizes) > 1):
            shares = [_proc_fields(pid, "smaps_rollup") for pid in sizes]
            anonymous = sum(_kib(share, "Pss_Anon") for share in shares)
            mapped = sum(_kib(share, "Pss_Shmem") for share in shares)
            total = anonymous + max(mapped, in_shm)
        self.memory_kib = max(self.memory_kib, total)

    def _is_apptainers(self, pid: int, name: str) -> bool:
        """Apptainer's tools are files of this machine. A namesake in the job or image is not."""
        if not _APPTAINER_TOOLS.fullmatch(name):
            return False
        link = f"/proc/{pid}/exe"
        try:
            path = os.readlink(link)
        except OSError:
            return True  # only a setuid program hides its file
        if path.startswith(self._scratch + "/"):
            return False
        try:
            is_a_tool = bool(_APPTAINER_TOOLS.fullmatch(os.path.basename(path)))
            return is_a_tool and os.path.samefile(link, path)
        except OSError:
            return False

    def _sample_disk(self, pids: Collection[int], seconds: float) -> None:
        began = realtime.monotonic()
        if self._walk is None:
            self._walk = walk_files(self._scratch, self.ignored_folder)
            self._blocks = {file.st_ino: file.st_blocks for file in self._deleted_files(pids)}
        for _, file in self._walk:
            self._blocks[file.st_ino] = file.st_blocks
            if realtime.monotonic() > began + seconds:
                break
        else:
            self._walk = None
            self._next_walk = began + _DISK_REST * (realtime.monotonic() - began)
        self.disk_kib = max(self.disk_kib, sum(self._blocks.values()) // 2)  # of 512 bytes each

    def _deleted_files(self, pids: Collection[int]) -> Iterator[os.stat_result]:
        """Those that these processes hold open in the scratch directory."""
        for pid in pids:
            try:
                descriptors = os.listdir(f"/proc/{pid}/fd")
            except OSError:
                continue
            for descriptor in descriptors:
                link = f"/proc/{pid}/fd/{descriptor}"
                with contextlib.suppress(OSError):
                    # Reading the link asks no file system, so a hung one cannot block this.
                    path = os.readlink(link)
                    if path.endswith(" (deleted)") and self._may_be_in_scratch(pid, path):
                        file = os.stat(link)
                        if self._takes_room_in_scratch(file):
                            yield file

    def _may_be_in_scratch(self, pid: int, path: str) -> bool:
        """With mounts of its own, a job sees parts of that directory elsewhere, as in /tmp."""
        if path.startswith(self._scratch + "/"):
            return True
        return os.readlink(f"/proc/{pid}/ns/mnt") != os.readlink("/proc/self/ns/mnt")

    def _takes_room_in_scratch(self, file: os.stat_result) -> bool:
        is_on_that_disk = file.st_dev == os.stat(self._scratch).st_dev
        is_ignored = file.st_ino in self.ignored_inodes
        return stat.S_ISREG(file.st_mode) and is_on_that_disk and not is_ignored


def walk_files(top: str, ignored_folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Every file under `top`, with its path from there. Links are not followed."""
    folders = [""]
    while folders:
        folder = folders.pop()
        with contextlib.suppress(OSError), os.scandir(os.path.join(top, folder)) as entries:
            for entry in entries:
                path = os.path.join(folder, entry.name)
                with contextlib.suppress(OSError):  # the job may delete a file at any moment
                    if not entry.is_dir(follow_symlinks=False):
                        yield path, entry.stat(follow_symlinks=False)
                    elif path != ignored_folder:
                        folders.append(path)


def _private_shm_kib(pid: int) -> int:
    """What the process has in /dev/shm, unless that is the whole machine's."""
    path = f"/proc/{pid}/root/dev/shm"
    with contextlib.suppress(OSError):
        disk = os.statvfs(path)
        used_kib = (disk.f_blocks - disk.f_bfree) * disk.f_frsize // 1024
        if used_kib and os.stat(path).st_dev != os.stat("/dev/shm").st_dev:
            return used_kib
    return 0


def _proc_fields(pid: int, name: str) -> dict[str, str]:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", errors="replace") as file:
        return {key: value.strip() for key, _, value in (line.partition(":") for line in file)}
    return {}


def _kib(fields: dict[str, str], *names: str) -> int:
    return sum(int(fields.get(name, "0").split()[0]) for name in names)
