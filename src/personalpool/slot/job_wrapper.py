"""The job wrapper: the USER_JOB_WRAPPER of a site's profile.

It runs the job without the caller's files, ends it when it outgrows its slot, and reports what
it saw. HTCondor's own polls, seconds apart, would miss most short jobs altogether.
"""

from __future__ import annotations

import contextlib
import math
import os
import re
import signal
import stat

from personalpool.slot import credentials, hiding, setup
from personalpool.slot.job import (
    CannotStartError,
    MissingDependencyError,
    StandInError,
    StartingJob,
)
from personalpool.slot.setup import Setup
from personalpool.system import processes, realtime, storage
from personalpool.system.job_usage import JobUsage, walk_files
from personalpool.system.process_table import ProcessTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OWN = ".personalpool"  # the wrapper's folder in the scratch directory
_IMAGES = f"{OWN}/images"  # a site unpacks no image, so these do not count as the job's
MISSING = (
    "No such file|not found|not exist|cannot open|can't open|can't cd|could not open"
    "|Read-only file system|nonexistent"
)
CRASHED = (
    r"^Traceback \(most recent|^\w*(Error|Exception): |Segmentation (fault|violation)|core dumped"
    r"|Bus error|Illegal instruction|^Execution halted|^terminate called|^Exception in thread"
)
_MISSING_SOFTWARE = "No module named|no package called"
# In stdout, where `2>&1` sends them, only the system's own words count.
_SURELY_MISSING = "No such file or directory|: (command )?not found$|^ModuleNotFoundError"
_PASSED_ON = {
    *(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGTSTP, signal.SIGCONT),
}
_SAMPLE_EVERY, _LONGEST_PAUSE = 0.02, 1.0  # seconds
_REST = 10  # times as long as a measurement took
_HEAD_BYTES, _TAIL_BYTES, _MOST_NAMES = 2**20, 8192, 200
_PARALLEL, _LOCAL = 11, 12  # universes
_EVICTION_SECONDS = 60
_KIB_IN = {"K": 1, "M": 2**10, "G": 2**20, "T": 2**30}


class JobWrapper:
    def __init__(self, pool: Setup, job: StartingJob) -> None:
        self.pool, self.job = pool, job
        self.in_container = job.argv[0] == os.path.join(setup.directory(pool.root), "container")
        self.own = os.path.join(job.scratch, OWN)
        self.images = os.path.join(job.scratch, _IMAGES)
        self.hidden = hiding.to_hide([*pool.hidden, job.text("OrigIwd") or "/"])
        self.usage = JobUsage(job.id, job.scratch, pool.log_dir, in_container=self.in_container)
        self.usage.ignored_folder = _IMAGES
        self.table = ProcessTable()
        self.pids: set[int] = set()  # the job's
        self.memory_limit = _largest_request(job, "Memory", job.number("Memory", "MACHINE")) * 1024
        disk = job.number("RequestDisk") or job.number("Disk", "MACHINE")
        self.disk_limit = max(_largest_request(job, "Disk", disk), 1024)
        self.report: dict[str, Any] = {"breach": "", "reason": "", "not_hidden": ""}

    def run(self) -> int:
        """Run the job, and return its wait status."""
        os.makedirs(self.images, exist_ok=True)
        credentials.supply(self.job, os.path.join(self.own, "credentials"))
        before, began = dict(self.files()), realtime.monotonic()
        processes.adopt_orphans()
        try:
            status = self.watch(self.start())
        except CannotStartError as error:
            self.report |= {"breach": "start", "reason": str(error)}
            self.report["lacks_stand_in"] = isinstance(error, StandInError)
            self.report["is_a_lack"] = isinstance(error, MissingDependencyError)
            status = 127 << 8
        self.usage.record()
        last = self.last_report()
        # After a checkpoint, the starter runs the job anew in the same directory.
        earlier = last if last.get("scratch") == self.job.scratch else {}
        made = [
            name
            for name, stamp in self.files()
            if before.get(name) != stamp or name in earlier.get("made", ())
        ]
        self.report |= {
            "seconds": realtime.monotonic() - began,
            "cpu_seconds": self.usage.cpu_seconds,
            "arrived": _shallowest(list(before)),
            "crashes": _lines(2, CRASHED),
            "scratch": self.job.scratch,
            "memory_kib": max(self.usage.memory_kib, last.get("memory_kib", 0)),
            "memory_limit_kib": self.memory_limit,
            "disk_kib": max(self.usage.disk_kib, last.get("disk_kib", 0)),
            "disk_limit_kib": self.disk_limit,
            "in_container": self.in_container,
            "hidden": self.hidden,
            "made": _one_of_each_folder(made),
            "printed": bool(_read(1)),
            "stderr": _read(2),
            "complaints": [
                *_lines(2, f"{MISSING}|{_MISSING_SOFTWARE}"),
                *_lines(1, _SURELY_MISSING),
            ],
        }
        with contextlib.suppress(OSError):
            storage.save(
                setup.report_file(self.pool.root, self.job.id), self.report, format=setup.FORMAT
            )
        if self.report["breach"]:
            self.ask_for_a_hold()
        return status

    def last_report(self) -> dict[str, Any]:
        """That of the job's previous run, if there was one. A job's figures cover all its runs."""
        file = setup.report_file(self.pool.root, self.job.id)
        try:
            return storage.load(file, format=setup.FORMAT) or {}
        except (OSError, ValueError):
            return {}

    def files(self) -> list[tuple[str, tuple[int, int]]]:
        found = walk_files(self.job.scratch, _IMAGES)
        return [(name, (file.st_mtime_ns, file.st_size)) for name, file in found]

    def start(self) -> int:
        self.refuse_host_urls()
        if self.in_container:
            from personalpool.slot import container

            container.prepare(self.job, self.pool, self.hidden, self.images)
        elif self.uses_chirp():
            path = self.job.env.get("PATH", "/usr/local/bin:/usr/bin:/bin")
            own = os.path.join(setup.directory(self.pool.root), "bin")
            self.job.env["PATH"] = f"{path}:{own}:{self.pool.libexec}:{self.pool.tools}"
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, *_PASSED_ON})
        # On a shared file system, a rehearsed job runs in the copy of its directory.
        is_in_place = setup.is_within(os.getcwd(), setup.working_copy_dir(self.pool.root))
        self.hidden = [] if is_in_place else self.hidden
        try:
            return self.fork(hide=not (self.in_container or is_in_place))
        except PermissionError as error:
            self.report["not_hidden"] = str(error)
            return self.fork(hide=False)

    def refuse_host_urls(self) -> None:
        """A file:// URL is a path of the machine that runs the job, which the starter sees here."""
        for name in ("TransferInput", "TransferOutputRemaps", "OutputDestination"):
            for path in map(str.strip, re.findall(r"\bfile://(/[^,;]*)", self.job.text(name))):
                is_hidden = any(setup.is_within(path, folder) for folder in self.hidden)
                is_shared = any(setup.is_within(path, folder) for folder in self.pool.kept)
                if is_hidden and not is_shared and not self.pool.stand_in_for(f"file://{path}"):
                    self.report["url"] = f"file://{path}"
                    raise CannotStartError(f"file://{path} is on this machine, not on the site's.")

    def uses_chirp(self) -> bool:
        """Whether the job calls HTCondor's tools, which a site has installed."""
        job = self.job
        if job.text("WantIOProxy") == "true" or job.number("JobUniverse") == _PARALLEL:
            return True
        text = os.fsencode(" ".join(job.argv))
        with contextlib.suppress(OSError), open(job.argv[0], "rb") as program:
            text += program.read(2**16)
        return b"condor_chirp" in text or b"condor_config_val" in text

    def fork(self, *, hide: bool) -> int:
        """Start the job. Raise PermissionError if this machine does not let files be hidden."""
        reader, writer = os.pipe()
        if not (pid := os.fork()):
            step = "hide"
            try:
                if hide:
                    slot = self.job.scratch.removesuffix("/scratch")  # 25 keeps more beside it
                    kept = [*self.pool.kept, slot, "/etc/resolv.conf"]  # WSL links it into /mnt
                    kept.append(setup.working_copy_dir(self.pool.root))
                    kept += [*self.pool.mounts.values(), *map(os.path.realpath, kept)]
                    hiding.hide(self.hidden, kept, self.own, self.pool.mounts)
                step = "execute"
                signal.pthread_sigmask(signal.SIG_SETMASK, ())
                self.job.execute()
            except OSError as error:
                os.write(writer, os.fsencode(f"{step} {error.filename}: {error.strerror}"))
            finally:
                os._exit(127)
        os.close(writer)
        with open(reader, errors="replace") as pipe:
            step, _, complaint = pipe.read().partition(" ")
        if not step:
            return pid
        os.waitpid(pid, 0)
        if step == "hide":
            raise PermissionError(complaint)
        raise CannotStartError(f"Failed to execute {complaint.replace(self.job.scratch + '/', '')}")

    def watch(self, pid: int) -> int:
        """Measure the job until it ends, or must be ended. Return its wait status."""
        pause = _SAMPLE_EVERY
        while True:
            arrived = signal.sigtimedwait({signal.SIGCHLD, *_PASSED_ON}, pause)
            if arrived and arrived.si_signo in _PASSED_ON:
                os.kill(pid, arrived.si_signo)
            status = self.reap(pid)
            began = realtime.monotonic()
            self.usage.sample(self.find_processes())
            pause = min(max(_SAMPLE_EVERY, _REST * (realtime.monotonic() - began)), _LONGEST_PAUSE)
            if status is not None:
                self.usage.sample_at_exit()
            self.usage.record_if_grown()  # the starter may kill this process at any time
            if self.is_over_a_limit():
                processes.sweep(lambda: processes.descendants(os.getpid()))
                return signal.SIGKILL
            if status is not None:
                return status

    def find_processes(self) -> set[int]:
        """The wrapper adopts the job's orphans, so each of the job's processes descends from it."""
        new = self.table.refresh()
        self.pids &= self.table.entries.keys()
        for entry in new:
            if entry.parent == os.getpid() or entry.parent in self.pids:
                self.pids.add(entry.pid)
        return self.pids

    def reap(self, pid: int) -> int | None:
        """Collect the children that have ended. Return the job's status, if it is among them."""
        status = None
        with contextlib.suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                child, child_status, resources = ended
                self.usage.note_high_water_mark(resources.ru_maxrss)
                self.usage.cpu_seconds += resources.ru_utime + resources.ru_stime
                if child == pid:
                    status = child_status
        return status

    def is_over_a_limit(self) -> bool:
        for what, used, limit in (
            ("memory", self.usage.memory_kib, self.memory_limit),
            ("disk", self.usage.disk_kib, self.disk_limit),
        ):
            if used > limit:
                reason = f"{what} usage of {math.ceil(used / 1024)} MiB exceeded request_{what}"
                self.report |= {"breach": what, "reason": f"{reason} ({limit // 1024} MiB)"}
                return True
        return False

    def ask_for_a_hold(self) -> None:
        from personalpool.slot import holding

        breach, reason = self.report["breach"], self.report["reason"]
        peak = self.usage.memory_kib
        used = {
            "MemoryUsage": math.ceil(peak / 1024),
            "ResidentSetSize": peak,
            "DiskUsage": self.usage.disk_kib,
        }
        if breach in holding.SUBCODES and holding.as_out_of_resources(
            self.job, self.pool, breach, reason, used
        ):
            # Were the job to exit now, its shadow might take that for its end.
            signal.sigtimedwait({signal.SIGTERM, signal.SIGQUIT}, _EVICTION_SECONDS)
        else:
            holding.by_policy(self.job, self.pool, reason)


def _largest_request(job: StartingJob, resource: str, first: int) -> int:
    """With retry_request_memory or _disk, the site would run the job again in larger slots."""
    request = f"Request{resource}"
    step = job.text(f"TransformBody_{request}").partition(f"SET {request} ")[2].strip()
    as_written = job.text(f"PersonalPoolRetry{resource}")
    sizes = as_written or job.text(f"Retry{request}") or job.text(f"Max{request}") or step
    size = re.compile(r"(\d+(?:\.\d*)?)\s*(?:([KMGT])B?)?", re.IGNORECASE)
    if size.sub("", sizes).strip(" ,{}"):  # an expression, which may grow with each try
        return job.number(f"Total{resource}", "MACHINE")
    default_unit = "M" if resource == "Memory" else "K"
    requests = [first]
    for number, unit in size.findall(sizes):
        kib = float(number) * _KIB_IN[(unit or default_unit).upper()]
        requests.append(int(kib / _KIB_IN[default_unit]))
    return max(requests)


def _one_of_each_folder(names: list[str]) -> list[str]:
    """One name from each directory, the shallowest first."""
    one_each = {os.path.dirname(name) or name: name for name in names}
    return _shallowest(list(one_each.values()))


def _shallowest(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: (name.count("/"), name))[:_MOST_NAMES]


def _lines(fd: int, pattern: str) -> list[str]:
    """The lines of a stream that match, near its start or its end."""
    text = _read(fd, _HEAD_BYTES, start=0) + "\n" + _read(fd)
    found = filter(re.compile(pattern, re.IGNORECASE).search, text.splitlines())
    return list(dict.fromkeys(line[:1000] for line in found))[:_MOST_NAMES]


def _read(fd: int, size: int = _TAIL_BYTES, start: int | None = None) -> str:
    """Part of a stream of the job's, by default its end."""
    with contextlib.suppress(OSError):
        if stat.S_ISREG((status := os.fstat(fd)).st_mode):
            with open(f"/proc/self/fd/{fd}", "rb") as file:
                file.seek(max(0, status.st_size - size) if start is None else start)
                return file.read(size).decode(errors="replace")
    return ""


def main(root: str, *argv: str) -> None:
    job = StartingJob(list(argv))
    if job.number("JobUniverse") == _LOCAL:  # it runs on the access point, in no slot
        job.execute()
    wrapper = JobWrapper(Setup.load(root), job)
    # A stderr that the job discards may hold the cause of its failure.
    if os.path.samestat(os.fstat(2), os.stat(os.devnull)):
        os.dup2(os.open(job.scratch, os.O_TMPFILE | os.O_WRONLY, 0o600), 2)
        wrapper.usage.ignored_inodes.add(os.fstat(2).st_ino)  # a site would not store it
    processes.exit_as(wrapper.run())
