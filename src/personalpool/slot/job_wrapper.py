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

from personalpool.slot import credentials, hiding, setup
from personalpool.slot.job import (
    ABOUT_TO_START,
    VISIT,
    CannotStartError,
    MissingDependencyError,
    StandInError,
    StartingJob,
)
from personalpool.slot.setup import Setup
from personalpool.slot.streams import Stream
from personalpool.system import processes, realtime, storage
from personalpool.system.job_usage import JobUsage, walk_files
from personalpool.system.process_table import ProcessTable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OWN = ".personalpool"  # the wrapper's folder in the scratch directory
_IMAGES = f"{OWN}/images"  # a site unpacks no image, so these do not count as the job's
# A job's kill_sig may be any signal. The rest cannot be caught, or come from a fault of our own.
_PASSED_ON = signal.valid_signals() - {
    *(signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD, signal.SIGPIPE, signal.SIGXFSZ),
    *(signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL),
}
_SAMPLE_EVERY, _LONGEST_PAUSE = 0.02, 1.0  # seconds
_REST = 10  # times as long as a measurement took
_MOST_NAMES = 2000
_LINGER_SECONDS = 0.1  # in which a helper like `tee` ends after the job's own program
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
        self.stdout, self.stderr = Stream(1, job.scratch), Stream(2, job.scratch)
        self.usage.ignored_inodes |= {self.stdout.spare_inode, self.stderr.spare_inode}
        self.table = ProcessTable()
        self.pids: set[int] = set()  # the job's
        self.memory_limit = _largest_request(job, "Memory", job.number("Memory", "MACHINE")) * 1024
        disk = job.number("RequestDisk") or job.number("Disk", "MACHINE")
        self.disk_limit = max(_largest_request(job, "Disk", disk), 1024)
        self.report: dict[str, Any] = {"breach": "", "reason": "", "not_hidden": ""}

    def run(self) -> int:
        """Run the job, and return its wait status."""
        os.makedirs(self.images, exist_ok=True)
        os.utime(self.images)  # to read the file system's own clock
        pretend_files = credentials.supply(self.job)
        before, began = dict(self.files()), realtime.monotonic()
        started_at = os.stat(self.images).st_mtime_ns
        processes.adopt_orphans()
        try:
            status = self.watch(self.start())
        except CannotStartError as error:
            self.report |= {"breach": "start", "reason": str(error)}
            self.report["lacks_stand_in"] = isinstance(error, StandInError)
            self.report["is_a_lack"] = isinstance(error, MissingDependencyError)
            status = 127 << 8
        credentials.withdraw(pretend_files)
        self.usage.record()
        last = self.last_report()
        # After a checkpoint, the starter runs the job anew in the same directory.
        earlier = last if last.get("scratch") == self.job.scratch else {}
        changed = {name: stamp for name, stamp in self.files() if before.get(name) != stamp}
        # tar and unzip give a file its old time back.
        made = [name for name, (changed_at, _) in changed.items() if changed_at >= started_at]
        made += [name for name in earlier.get("made", ()) if os.path.lexists(self.inside(name))]
        made_now = set(made)
        self.report |= {
            "seconds": realtime.monotonic() - began,
            "cpu_seconds": self.usage.cpu_seconds,
            "arrived": earlier.get("arrived") or _shallowest(list(before)),
            "scratch": self.job.scratch,
            "memory_kib": max(self.usage.memory_kib, last.get("memory_kib", 0)),
            "memory_limit_kib": self.memory_limit,
            "disk_kib": max(self.usage.disk_kib, last.get("disk_kib", 0)),
            "disk_limit_kib": self.disk_limit,
            "in_container": self.in_container,
            "hidden": self.hidden,
            "credentials": credentials.places(self.job),
            "made": _shallowest(made),
            "empty": _shallowest([name for name, (_, size) in changed.items() if not size]),
            "unpacked": _shallowest([name for name in changed if name not in made_now]),
            "stdout": self.stdout.tail(),
            "stderr": self.stderr.tail(),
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

    def inside(self, name: str) -> str:
        return os.path.join(self.job.scratch, name)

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
        # On a shared file system, a rehearsed job runs in the copy of its directory.
        is_in_place = setup.is_within(os.getcwd(), setup.working_copy_dir(self.pool.root))
        if self.job.text(VISIT):
            from personalpool.slot import visit

            is_in_place |= visit.connect(self.job)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, *_PASSED_ON})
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
                _execute(self.job)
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
                self.let_helpers_end()
                return status
            self.stdout.trim()
            self.stderr.trim()

    def let_helpers_end(self) -> None:
        """What still runs after this was left in the background, and the starter kills it."""
        deadline = realtime.monotonic() + _LINGER_SECONDS
        while processes.children(os.getpid()) and (left := deadline - realtime.monotonic()) > 0:
            signal.sigtimedwait({signal.SIGCHLD}, left)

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


def _shallowest(names: list[str]) -> list[str]:
    return sorted(set(names), key=lambda name: (name.count("/"), name))[:_MOST_NAMES]


def _execute(job: StartingJob) -> None:
    os.access(ABOUT_TO_START, os.F_OK)
    job.execute()


def main(root: str, *argv: str) -> None:
    job = StartingJob(list(argv))
    if job.number("JobUniverse") == _LOCAL:  # it runs on the access point, in no slot
        _execute(job)
    processes.exit_as(JobWrapper(Setup.load(root), job).run())
