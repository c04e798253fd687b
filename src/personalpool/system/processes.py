"""Linux's process calls. Standard library only, and quick to import: the keeper uses it."""

from __future__ import annotations

import os
import signal
import struct
import sys
import time
from collections import namedtuple

from personalpool.system import realtime

if sys.platform == "linux":
    import fcntl
    import resource

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any

# The directory that holds the personalpool package.
PACKAGES = os.path.abspath(os.path.join(__file__, "..", "..", ".."))

_MOST_OPEN_FILES = 16384
_RLIMIT_LOCKS = 10
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_FLOCK = "hhqqi4x"  # type, whence, start, length, pid


class Process(namedtuple("Process", "pid started boot")):
    """One particular process. A pid alone is not that, because the kernel reuses it."""

    __slots__ = ()

    @classmethod
    def with_pid(cls, pid: int) -> Process | None:
        fields = stat_fields(pid)
        return cls(pid, int(fields[19]), _BOOT) if fields else None

    @classmethod
    def load(cls, stored: Sequence[Any] | None) -> Process | None:
        return cls(*stored) if stored else None

    @property
    def state(self) -> str:
        """The kernel's letter, such as S or T; empty once the process has ended."""
        fields = stat_fields(self.pid)
        if not fields or (int(fields[19]), _BOOT) != (self.started, self.boot):
            return ""
        return "" if fields[0] in "ZX" and fields[17] == "1" else fields[0]

    @property
    def alive(self) -> bool:
        return bool(self.state)

    @property
    def working(self) -> bool:
        """Alive, and not frozen."""
        return self.state not in ("", "T")

    @property
    def age(self) -> float:
        ticks = os.sysconf("SC_CLK_TCK")
        return time.clock_gettime(time.CLOCK_BOOTTIME) - float(self.started) / ticks

    @property
    def argv(self) -> list[str]:
        return _read(f"/proc/{self.pid}/cmdline").rstrip("\0").split("\0")

    @property
    def program(self) -> str:
        return os.path.basename(self.argv[0])

    def signal(self, *numbers: int) -> None:
        """Signal this process if it still exists, and never one that has taken over its pid."""
        if self.pid <= 1:
            return
        pidfd = open_pidfd(self.pid)  # pins the pid between the check and the signal
        try:
            for number in numbers if self.alive else ():
                if pidfd is None:
                    os.kill(self.pid, number)
                else:
                    signal.pidfd_send_signal(pidfd, number)
        except (ProcessLookupError, PermissionError):
            pass
        finally:
            if pidfd is not None:
                os.close(pidfd)


def open_pidfd(pid: int) -> int | None:
    """A descriptor that is readable once the process has ended. None before Linux 5.3."""
    try:
        return os.pidfd_open(pid)
    except (AttributeError, OSError):
        return None


def python_command(module: str, *args: object, packages: str = PACKAGES) -> list[str]:
    """The command line that runs a module's `main`, with no virtual environment to rely on."""
    code = "import sys; sys.path.append(sys.argv[1]);"
    code += f" from {module} import main; main(*sys.argv[2:])"
    python = os.path.realpath(sys.executable)
    return [python, "-I", "-S", "-c", code, packages, *map(str, args)]


def running_main(module: str, first_argument: str) -> list[Process]:
    """The processes that were started with such a `python_command`, by any installation."""

    def matches(pid: int) -> bool:
        argv = _read(f"/proc/{pid}/cmdline").split("\0")
        return argv[6:7] == [first_argument] and f" from {module} import main" in argv[4]

    return _living(filter(matches, _pids()))


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return os.fsdecode(file.read())
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return ""  # gone, or another user's. Running out of descriptors is raised.


def stat_fields(pid: int) -> list[str]:
    """The fields of /proc/PID/stat, from the state on. See proc_pid_stat(5)."""
    return _read(f"/proc/{pid}/stat").rpartition(")")[2].split()


_BOOT = _read("/proc/sys/kernel/random/boot_id").strip()


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _living(pids: Iterable[int]) -> list[Process]:
    return [process for pid in pids if (process := Process.with_pid(pid)) and process.alive]


def child_lister() -> Callable[[int], list[int]]:
    """A function from a pid to its children's. On some kernels, it misses later processes."""
    if os.path.exists(f"/proc/self/task/{os.getpid()}/children"):

        def listed_by_kernel(pid: int) -> list[int]:
            try:
                tasks = os.listdir(f"/proc/{pid}/task")
            except OSError:
                return []
            return [int(n) for t in tasks for n in _read(f"/proc/{pid}/task/{t}/children").split()]

        return listed_by_kernel
    table: dict[int, list[int]] = {}
    for pid in _pids():
        if fields := stat_fields(pid):
            table.setdefault(int(fields[1]), []).append(pid)
    return lambda pid: table.get(pid, [])


def name(pid: int) -> str:
    return _read(f"/proc/{pid}/comm").strip()


def cpu_seconds(pid: int, *, with_children: bool = True) -> float:
    """A process's CPU time, by default with that of the children for which it has waited."""
    fields = stat_fields(pid)
    ticks = fields[11:15] if with_children else fields[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def parent(pid: int) -> int:
    """The pid of a process's parent, or 0 if the process is gone."""
    return int(fields[1]) if (fields := stat_fields(pid)) else 0


def start_time(pid: int) -> str:
    """In clock ticks since the boot, or empty if the process is gone."""
    return "".join(stat_fields(pid)[19:20])


def process_and_parent(thread: int) -> tuple[int, int]:
    """The pids of a thread's process and of that one's parent."""
    fields = _named_fields(f"/proc/{thread}/status")
    return int(fields.get("Tgid", thread)), int(fields.get("PPid", 0))


def write_calls(pid: int) -> int:
    return int(_named_fields(f"/proc/{pid}/io").get("syscw", 0))


def _named_fields(path: str) -> dict[str, str]:
    return dict(line.partition(":")[::2] for line in _read(path).splitlines())


def variable(process: Process, name: str) -> str:
    """A variable of the environment with which the process started."""
    entries = _read(f"/proc/{process.pid}/environ").split("\0")
    return next((entry.partition("=")[2] for entry in entries if entry.startswith(f"{name}=")), "")


def children(pid: int) -> list[Process]:
    return _living(child_lister()(pid))


def descendants(pid: int) -> list[Process]:
    children_of = child_lister()
    found = list(children_of(pid))
    for child in found:
        found.extend(children_of(child))
    return _living(found)


def masters_of(config_file: str) -> list[Process]:
    """The condor_master processes whose CONDOR_CONFIG is this file, whoever started them."""

    def matches(pid: int) -> bool:
        if _read(f"/proc/{pid}/comm") != "condor_master\n":
            return False
        return any(
            os.path.realpath(entry.removeprefix("CONDOR_CONFIG=")) == os.path.realpath(config_file)
            for entry in _read(f"/proc/{pid}/environ").split("\0")
            if entry.startswith("CONDOR_CONFIG=")
        )

    return _living(filter(matches, _pids()))


def masters_from(directory: str) -> list[Process]:
    """The condor_master processes whose program is under this directory, whoever started them."""
    prefix = os.path.join(os.path.realpath(directory), "")
    masters = _living(pid for pid in _pids() if _read(f"/proc/{pid}/comm") == "condor_master\n")
    return [m for m in masters if m.argv[0].startswith(prefix) or executable(m).startswith(prefix)]


def executable(process: Process) -> str:
    try:
        return os.readlink(f"/proc/{process.pid}/exe")
    except OSError:
        return process.argv[0]


def new_run_id() -> int:
    return int.from_bytes(os.urandom(7), "big") | 1 << 60


def set_run_id(run_id: int) -> None:
    """Label this process and all its descendants, so that they are found even with no keeper.

    The label is the soft limit on file locks, which Linux stopped enforcing in 2.4. Unlike a
    session or a variable, it survives `setsid` and `env -i`.
    """
    _, hard = resource.getrlimit(_RLIMIT_LOCKS)
    if hard == resource.RLIM_INFINITY:
        resource.setrlimit(_RLIMIT_LOCKS, (run_id, hard))


def limit_open_files() -> None:
    """Some Docker set-ups allow a billion, and HTCondor tries to close each when it forks."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if not 0 <= soft <= _MOST_OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (_MOST_OPEN_FILES, hard))


def with_run_id(run_id: int) -> list[Process]:
    def has_the_id(pid: int) -> bool:
        return f" {run_id} " in _read(f"/proc/{pid}/limits")

    # The second look ties the run id to the identity that was read in between.
    found = _living(filter(has_the_id, _pids()))
    return [process for process in found if has_the_id(process.pid) and process.pid != os.getpid()]


def sweep(find: Callable[[], list[Process]], seconds: float = 5) -> list[Process]:
    """Kill what `find` returns until it returns nothing. The result is what would not die."""
    end = realtime.monotonic() + seconds
    while (left := find()) and realtime.monotonic() < end:
        for process in left:
            process.signal(signal.SIGKILL)
        realtime.sleep(0.002)
    return left


def _prctl(option: int, value: int) -> None:
    import ctypes

    ctypes.CDLL(None).prctl(option, *(ctypes.c_ulong(arg) for arg in (value, 0, 0, 0)))


def _call(function: str, subject: str, *arguments: object) -> None:
    import ctypes

    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), subject)


def enter_mount_namespace() -> None:
    """Move to new user and mount namespaces, in which this process may mount as the same user."""
    uid, gid = os.geteuid(), os.getegid()
    _call("unshare", "a user namespace", 0x10000000 | 0x20000)
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def exit_as(wait_status: int) -> None:
    """End this process as a child has ended: with its exit status, or by its signal."""
    code = os.waitstatus_to_exitcode(wait_status)
    if code < 0:
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-code})
        os.kill(os.getpid(), -code)
    os._exit(code % 256)


def mount(source: str, target: str, flags: int, kind: bytes | None = None) -> None:
    _call("mount", target, os.fsencode(source), os.fsencode(target), kind, flags, None)


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def signal_when_parent_dies(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


# Open file description locks pass to a child with the descriptor, belong to no thread, and can be
# tested without being taken. A file has one lock for each byte.


def try_lock(fd: int, byte: int = 0) -> bool:
    try:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack(_FLOCK, fcntl.F_WRLCK, 0, byte, 1, 0))
    except (BlockingIOError, PermissionError):
        return False
    return True


def unlock(fd: int, byte: int = 0) -> None:
    fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack(_FLOCK, fcntl.F_UNLCK, 0, byte, 1, 0))


def is_locked(path: str | os.PathLike[str], byte: int = 0) -> bool:
    try:
        fd = os.open(path, os.O_RDONLY)
    except (FileNotFoundError, NotADirectoryError):
        return False
    try:
        query = struct.pack(_FLOCK, fcntl.F_WRLCK, 0, byte, 1, 0)
        kind: int = struct.unpack(_FLOCK, fcntl.fcntl(fd, fcntl.F_OFD_GETLK, query))[0]
        return kind != fcntl.F_UNLCK
    finally:
        os.close(fd)
