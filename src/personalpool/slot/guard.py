"""The USER_JOB_WRAPPER of a site's profile.

It runs the job without the caller's files, ends it when it outgrows its slot, and reports what
it saw. HTCondor's own polls, seconds apart, would miss most short jobs altogether.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal
import stat

from personalpool.slot import credentials, hiding, setup, usage
from personalpool.slot.job import CannotStartError, LackError, StandInError, StartingJob
from personalpool.slot.setup import Setup
from personalpool.system import processes, realtime, storage
from personalpool.system.memory import MemoryMeter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

OWN = ".personalpool"  # in the scratch directory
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
_SAMPLE_EVERY = 0.02
_REST = 10  # times as long as a measurement took
_HEAD_BYTES, _TAIL_BYTES, _MOST_NAMES = 2**20, 8192, 200
_PARALLEL, _LOCAL = 11, 12
_EVICTION_SECONDS = 60


class Guard:
    def __init__(self, pool: Setup, job: StartingJob) -> None:
        self.pool, self.job = pool, job
        self.in_container = job.argv[0] == os.path.join(setup.directory(pool.root), "container")
        self.own = os.path.join(job.scratch, OWN)
        self.images = os.path.join(self.own, "images")  # a site unpacks none
        self.hidden = hiding.to_hide([*pool.hidden, job.text("OrigIwd") or "/"])
        self.memory = MemoryMeter(self.in_container)
        self.disk_kib, self.cpu_seconds = 0, 0.0
        self.memory_limit = _most(job, "Memory", job.number("Memory", "MACHINE")) * 1024
        disk = job.number("RequestDisk") or job.number("Disk", "MACHINE")
        self.disk_limit = max(_most(job, "Disk", disk), 1024)
        self.report: dict[str, Any] = {"breach": "", "reason": "", "not_hidden": ""}

    def run(self) -> int:
        """Returns the job's wait status."""
        os.makedirs(self.images, exist_ok=True)
        credentials.supply(self.job, os.path.join(self.own, "credentials"))
        before, began = dict(self.files()), realtime.monotonic()
        processes.adopt_orphans()
        try:
            status = self.watch(self.start())
        except CannotStartError as error:
            self.report |= {"breach": "start", "reason": str(error)}
            self.report["lacks_stand_in"] = isinstance(error, StandInError)
            self.report["is_a_lack"] = isinstance(error, LackError)
            status = 127 << 8
        earlier = self.before_a_checkpoint()
        made = [
            name
            for name, stamp in self.files()
            if before.get(name) != stamp or name in earlier.get("made", ())
        ]
        self.report |= {
            "seconds": realtime.monotonic() - began,
            "cpu_seconds": self.cpu_seconds,
            "arrived": _shallowest(list(before)),
            "crashes": _lines(2, CRASHED),
            "scratch": self.job.scratch,
            "memory_kib": max(self.memory.peak, earlier.get("memory_kib", 0)),
            "memory_limit_kib": self.memory_limit,
            "disk_kib": max(self.disk_kib, earlier.get("disk_kib", 0)),
            "disk_limit_kib": self.disk_limit,
            "in_container": self.in_container,
            "hidden": self.hidden,
            "made": _sample(made),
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

    def before_a_checkpoint(self) -> dict[str, Any]:
        """After a checkpoint, the starter runs the job anew in the same directory."""
        with contextlib.suppress(OSError, ValueError):
            last = storage.load(setup.report_file(self.pool.root, self.job.id), format=setup.FORMAT)
            if last and last.get("scratch") == self.job.scratch:
                return last
        return {}

    def files(self) -> list[tuple[str, tuple[int, int]]]:
        found = usage.files(self.job.scratch, self.images)
        return [(name, (it.st_mtime_ns, it.st_size)) for name, it in found]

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
        is_in_place = setup.is_within(os.getcwd(), setup.view(self.pool.root))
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
                is_hidden = any(setup.is_within(path, it) for it in self.hidden)
                is_shared = any(setup.is_within(path, it) for it in self.pool.kept)
                if is_hidden and not is_shared and not self.pool.stand_in_for(f"file://{path}"):
                    self.report["url"] = f"file://{path}"
                    raise CannotStartError(f"file://{path} is on this machine, not on the site's.")

    def uses_chirp(self) -> bool:
        """A site has HTCondor installed where such a job finds it."""
        job = self.job
        if job.text("WantIOProxy") == "true" or job.number("JobUniverse") == _PARALLEL:
            return True
        said = os.fsencode(" ".join(job.argv))
        with contextlib.suppress(OSError), open(job.argv[0], "rb") as program:
            said += program.read(2**16)
        return b"condor_chirp" in said or b"condor_config_val" in said

    def fork(self, *, hide: bool) -> int:
        """Raises PermissionError if this machine does not let files be hidden."""
        reader, writer = os.pipe()
        if not (pid := os.fork()):
            step = "hide"
            try:
                if hide:
                    slot = self.job.scratch.removesuffix("/scratch")  # 25 keeps more beside it
                    kept = [*self.pool.kept, slot, "/etc/resolv.conf"]  # WSL links it into /mnt
                    kept.append(setup.view(self.pool.root))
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
        next_walk, pause = 0.0, _SAMPLE_EVERY
        while True:
            arrived = signal.sigtimedwait({signal.SIGCHLD, *_PASSED_ON}, pause)
            if arrived and arrived.si_signo in _PASSED_ON:
                os.kill(pid, arrived.si_signo)
            status = self.reap(pid)
            began = realtime.monotonic()
            self.memory.sample([it.pid for it in processes.descendants(os.getpid())])
            pause = max(_SAMPLE_EVERY, _REST * (realtime.monotonic() - began))
            if began >= next_walk or status is not None:
                self.disk_kib = max(self.disk_kib, usage.disk_kib(self.job.scratch, self.images))
                next_walk = began + _REST * (realtime.monotonic() - began)
            if self.is_over_a_limit():
                processes.sweep(lambda: processes.descendants(os.getpid()))
                return signal.SIGKILL
            if status is not None:
                return status

    def reap(self, pid: int) -> int | None:
        """The job's status, once it has ended."""
        status = None
        with contextlib.suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                self.memory.note_mark(ended[2].ru_maxrss)
                self.cpu_seconds += ended[2].ru_utime + ended[2].ru_stime
                status = ended[1] if ended[0] == pid else status
        return status

    def is_over_a_limit(self) -> bool:
        for what, used, limit in (
            ("memory", self.memory.peak, self.memory_limit),
            ("disk", self.disk_kib, self.disk_limit),
        ):
            if used > limit:
                reason = f"{what} usage of {-(-used // 1024)} MiB exceeded request_{what}"
                self.report |= {"breach": what, "reason": f"{reason} ({limit // 1024} MiB)"}
                return True
        return False

    def ask_for_a_hold(self) -> None:
        from personalpool.slot import holding

        breach, reason, peak = self.report["breach"], self.report["reason"], self.memory.peak
        used = {
            "MemoryUsage": -(-peak // 1024),
            "ResidentSetSize": peak,
            "DiskUsage": self.disk_kib,
        }
        if breach in holding.SUBCODES and holding.as_out_of_resources(
            self.job, self.pool, breach, reason, used
        ):
            # Were the job to exit now, its shadow might take that for its end.
            signal.sigtimedwait({signal.SIGTERM, signal.SIGQUIT}, _EVICTION_SECONDS)
        else:
            holding.by_policy(self.job, self.pool, reason)


def _most(job: StartingJob, resource: str, first: int) -> int:
    """With retry_request_memory or _disk, the site would run the job again in larger slots."""
    request = f"Request{resource}"
    step = job.text(f"TransformBody_{request}").partition(f"SET {request} ")[2].strip()
    as_written = job.text(f"PersonalPoolRetry{resource}")
    sizes = as_written or job.text(f"Retry{request}") or job.text(f"Max{request}") or step
    size = re.compile(r"(\d+(?:\.\d*)?)\s*(?:([KMGT])B?)?", re.IGNORECASE)
    if size.sub("", sizes).strip(" ,{}"):  # an expression, which may grow with each try
        return job.number(f"Total{resource}", "MACHINE")
    own = "M" if resource == "Memory" else "K"
    powers = ((it, "KMGT".index((unit or own).upper())) for it, unit in size.findall(sizes))
    return max([first, *(int(float(it) * 1024 ** (n - "KMGT".index(own))) for it, n in powers)])


def _sample(names: list[str]) -> list[str]:
    """A few of each directory's, the shallowest first."""
    one_each = {os.path.dirname(name) or name: name for name in names}
    return _shallowest(list(one_each.values()))


def _shallowest(names: list[str]) -> list[str]:
    return sorted(names, key=lambda name: (name.count("/"), name))[:_MOST_NAMES]


def _lines(fd: int, pattern: str) -> list[str]:
    """Those that match, near the start or the end."""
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
    guard = Guard(Setup.load(root), job)
    if os.path.samestat(os.fstat(2), os.stat(os.devnull)):  # it may hold the cause of a failure
        os.dup2(os.open(guard.job.scratch, os.O_TMPFILE | os.O_WRONLY, 0o600), 2)
    processes.exit_as(guard.run())
