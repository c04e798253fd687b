"""The keeper's life, which `Keeper.run` tells in order: start the master, wait, and stop it.

The keeper holds the pool's lock, adopts orphans, notices the death of the pool's owner, restarts a
detached pool's master, and carries out every shutdown, so that an interrupted caller cannot
abandon one. shutdown.py has the signals of a stop. Nothing in chores.py bears on either.

The owner talks to it through a pipe, and anyone may signal it: SIGTERM stops the pool as the
stop request file says, and SIGQUIT stops it in a hurry.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import time

from personalpool.keeper import clock, contents, daemons, shutdown
from personalpool.keeper.probe import Probe, startd_log_size
from personalpool.keeper.record import RUNNING_LOCK, RunRecord, requested_stop
from personalpool.state import Event, PersonalPoolState
from personalpool.system import processes, storage
from personalpool.system.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

# What the owner may write to the pipe.
READY = b"R"  # the pool has passed the readiness probe
DETACH = b"D"  # the pool is to outlive its owner
KEEP = b"K"  # a temporary pool's directory is not to be deleted

MAX_RESTARTS = 5
QUIET_SECONDS = 3600  # without a crash, after which the count starts again
ORPHANED_STOP_SECONDS = 2
FAILED_STOP_SECONDS = 2  # after an error in the keeper itself
PROBE_SECONDS = 60
CLOCK_STEP_SECONDS = 1200  # backwards, for which HTCondor too would restart its daemons

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
_LONGEST_PAUSE = 5  # seconds
_PARENT_POLL_SECONDS = 0.25  # where the kernel has no pidfd to tell of the owner's death
_LAST_SWEEP_SECONDS = 5
_CLEAN_EXITS = (0, 99)  # 99 is HTCondor's "do not restart me"


def command(*args: object) -> list[str]:
    """The command line of a keeper. The arguments are those of `main`."""
    return processes.python_command(__name__, *args)


def _now() -> float:
    return time.clock_gettime(time.CLOCK_BOOTTIME)  # a ttl runs on while a laptop sleeps


def _booted_at() -> float:
    """The time of the boot by the wall clock, which changes only when that clock is set."""
    return time.time() - _now()


def _log(message: str) -> None:
    now = time.time()
    stamp = time.strftime("%m/%d/%y %H:%M:%S", time.localtime(now)) + f".{int(now % 1 * 1000):03}"
    with contextlib.suppress(OSError):
        os.write(2, f"{stamp} {message}\n".encode(errors="replace"))


def describe_exit(code: int | None) -> str:
    if code is None:
        return "did not become ready again"
    return f"exited with status {code}" if code >= 0 else f"died of signal {-code}"


class Keeper:
    def __init__(self, root: str, owner_pipe: int, owner_pid: int) -> None:
        # Imported here, so that whoever imports this module to start a keeper loads no chore.
        from personalpool.keeper.chores import Chores

        self.root = root
        self.record = RunRecord.load(root)
        self.chores = Chores(self.record, root, _log)
        self.owner_pipe: int | None = owner_pipe  # None once the pool is detached or orphaned
        self.owner_pid = owner_pid
        # A fork of the owner can hold the pipe open, so its own end is watched for too.
        self.owner_pidfd = processes.open_pidfd(owner_pid)
        self.detached = self.orphaned = self.stop_requested = self.hurried = False
        self.expires = _now() + (self.record.options.get("ttl") or float("inf"))
        self.last_crash = 0.0
        self.booted_at = _booted_at()
        self.probe_pid = 0
        self.probe_failed = False
        self.wakeups, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        os.set_blocking(owner_pipe, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        handled = (*_STOP_SIGNALS, signal.SIGQUIT, signal.SIGCHLD)
        for number in handled:
            signal.signal(number, self.on_signal)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def run(self) -> None:
        processes.adopt_orphans()
        processes.limit_open_files()
        self.record.keeper = Process.with_pid(os.getpid())
        self.start_master()
        try:
            reason, is_fault, timeout = self.wait_for_a_reason_to_stop()
        except Exception as error:  # whatever went wrong, the daemons must not be left behind
            reason, is_fault, timeout = f"The keeper failed: {error!r}.", True, FAILED_STOP_SECONDS
        self.stop(reason, is_fault, timeout)

    # Starting.

    def start_master(self) -> None:
        record = self.record
        for daemon in record.settings.daemons:
            with contextlib.suppress(OSError):
                os.unlink(record.settings.address_file(daemon))
        self.chores.before_a_master_starts()
        record.exit_code, self.probe_failed = None, False
        clock.resume(record)  # without a fast clock, the command is just `condor_master -f`
        record.master = Process.with_pid(self.spawn(clock.command(record)))
        clock.publish(record, self.root)
        _log(f"Started the master, pid {record.master and record.master.pid}")
        self.save()

    def spawn(self, argv: list[str]) -> int:
        def execute() -> None:
            env = {**os.environ, "PERSONALPOOL_STORED": str(not self.record.temporary)}  # test.conf
            try:
                os.execvpe(argv[0], argv, env)
            except OSError as error:
                _log(f"Cannot execute {argv[0]}: {error.strerror}")

        return self.fork(execute)

    def fork(self, work: Callable[[], None]) -> int:
        """Do `work` in a child that belongs to the pool. If `work` returns, it has failed."""
        if pid := os.fork():
            return pid
        try:
            signal.set_wakeup_fd(-1)
            for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
                signal.signal(number, signal.SIG_DFL)
            processes.set_run_id(self.record.run_id)
            processes.signal_when_parent_dies(signal.SIGQUIT)
            work()
        finally:
            os._exit(127)

    # Running.

    def wait_for_a_reason_to_stop(self) -> tuple[str, bool, float]:
        """Return the reason, whether it is a fault, and the seconds that the stop may take."""
        record = self.record
        while True:
            if self.orphaned:
                return "Its owner exited.", False, ORPHANED_STOP_SECONDS
            if self.stop_requested:
                return self.read_stop_request()
            if _now() >= self.expires:
                return "Its time to live was over.", False, record.stop_timeout
            if record.exit_code in _CLEAN_EXITS and record.state is PersonalPoolState.READY:
                if "idle_timeout" in record.options:
                    return "It was idle for too long, or was told to exit.", False, 0
                return "Its master was told to exit.", False, 0
            if record.exit_code is not None or self.probe_failed:
                crash = describe_exit(record.exit_code)
                if not self.detached:
                    return f"The master {crash}.", True, 0
                if storage.is_full(self.root):
                    self.restart_when_there_is_room(f"The master {crash}.")
                    continue
                if record.restarts >= MAX_RESTARTS:
                    return f"The master {crash}, after {MAX_RESTARTS} restarts.", True, 0
                self.restart_after_a_crash(f"The master {crash}.")
            self.restart_if_the_clock_was_set_back()
            if record.restarts and _now() > self.last_crash + QUIET_SECONDS:
                record.restarts = 0
                self.save()
            next_chore = self.chores.do_those_due()
            polls_its_parent = not self.detached and self.owner_pidfd is None
            longest = _PARENT_POLL_SECONDS if polls_its_parent else _LONGEST_PAUSE
            self.pause(min(next_chore, longest, self.expires - _now()), self.chores.descriptors)

    # Stopping.

    def stop(self, reason: str, is_fault: bool, timeout: float) -> None:
        if is_fault and storage.is_full(self.root):
            reason += " The disk that holds the pool is full."
        self.record.reason = reason
        self.advance(Event.FAULT if is_fault else Event.STOP, reason)
        self.record.stopped_by = self.end_processes(timeout)
        self.chores.after_the_stop()
        self.advance(Event.ENDED_BY_FAULT if is_fault else Event.ENDED, self.record.stopped_by)
        if self.orphaned and self.record.temporary and not is_fault:
            with contextlib.suppress(OSError):
                contents.delete(self.root, temporary=True)

    def end_processes(self, timeout: float) -> str:
        """End all of the pool's processes, and return the signal that ended the master."""

        def everyone() -> list[Process]:
            self.reap()
            return processes.descendants(os.getpid())

        self.probe_pid = 0
        # The master itself waits only for the startd that is called STARTD, if it is not frozen.
        keys, running = self.record.settings.startds, daemons.running(self.record)
        is_frozen = running["MASTER"] and running["MASTER"].state == "T"
        needs_help = set(keys) - {"STARTD"} or is_frozen
        startds = list(filter(None, map(running.get, keys)))
        master = running["MASTER"] or self.record.master
        pause = shutdown.cutting_jobs_short(
            self.pause,
            startds,
            self.record.settings.seconds_to_leave_at_a_stop(),
        )
        first = startds if needs_help else []
        step = shutdown.escalate(master, everyone, timeout, pause, lambda: self.hurried, first)
        # A listing can miss a process that is moving to a new parent. Having no child is proof.
        end = _now() + _LAST_SWEEP_SECONDS
        while self.reap() and _now() < end:
            processes.sweep(everyone, 0.1)
            time.sleep(0.001)
        clock.release(self.record)
        return step

    def read_stop_request(self) -> tuple[str, bool, float]:
        timeout, fault = requested_stop(self.root) or (self.record.stop_timeout, "")
        return fault, bool(fault), timeout

    # Restarting the master.

    def restart_after_a_crash(self, why: str) -> None:
        self.record.restarts += 1
        self.last_crash = _now()
        self.advance(Event.RESTART, why)
        self.end_processes(0)
        self.restart_master()

    def restart_when_there_is_room(self, why: str) -> None:
        """A master dies when it cannot write its log. That uses up none of its restarts."""
        self.advance(Event.RESTART, f"{why} The disk is full.")
        self.end_processes(0)
        while storage.is_full(self.root):
            if self.stop_requested or _now() >= self.expires:
                return
            self.pause(1)
        self.restart_master()

    def restart_if_the_clock_was_set_back(self) -> None:
        """The daemons' timers would stand still for as long. See also sleep.conf."""
        before, self.booted_at = self.booted_at, _booted_at()
        is_ready = self.record.state is PersonalPoolState.READY
        if is_ready and before - self.booted_at > CLOCK_STEP_SECONDS:
            self.advance(Event.RESTART, "The clock was set back.")
            # A startd would not vacate a job that seems to have begun in the future.
            for process in processes.descendants(os.getpid()):
                if process.program == "condor_starter":
                    process.signal(signal.SIGTERM)
            self.end_processes(self.record.stop_timeout)
            self.restart_master()

    def restart_master(self) -> None:
        """No owner waits for this start, so a child of the keeper runs the readiness probe."""
        probe = Probe(self.record, self.run_tool, startd_log_size(self.record))
        self.start_master()

        def wait_until_ready() -> None:
            signal.alarm(PROBE_SECONDS)
            while not probe.passes():
                time.sleep(probe.next_look)
            os._exit(0)

        self.probe_pid = self.fork(wait_until_ready)

    def run_tool(self, command: list[str], env: Mapping[str, str]) -> str | None:
        # HTCondor reads a worker's token only for the file's owner.
        wrapper = daemons.wrapper(self.record) if self.record.options.get("head") else []
        done = subprocess.run(
            [*wrapper, daemons.tool(self.record, command[0]), *command[1:]],
            env={**os.environ, **env},
            capture_output=True,
            errors="replace",
        )
        return None if done.returncode else done.stdout

    # Hearing of signals, children and the owner.

    def on_signal(self, number: int, frame: object) -> None:
        self.stop_requested |= number != signal.SIGCHLD
        self.hurried |= number == signal.SIGQUIT

    def pause(self, seconds: float, descriptors: Iterable[int] = ()) -> None:
        """Sleep until something happens, and take note of it."""
        owners = () if self.owner_pipe is None else (self.owner_pipe, self.owner_pidfd)
        poll = select.poll()
        for fd in (self.wakeups, *owners, *descriptors):
            if fd is not None:
                poll.register(fd, select.POLLIN)
        poll.poll(max(seconds, 0) * 1000)
        with contextlib.suppress(BlockingIOError):
            os.read(self.wakeups, 4096)
        self.reap()
        self.listen_to_owner()  # second, so that a DETACH that came before a crash counts

    def listen_to_owner(self) -> None:
        if self.owner_pipe is None:
            return
        gone = os.getppid() != self.owner_pid  # before reading: its last words may be DETACH
        messages = b""
        with contextlib.suppress(BlockingIOError):
            messages = os.read(self.owner_pipe, 4096)
            gone |= not messages
        if READY in messages:
            self.probe_passed()
        if KEEP in messages:
            self.record.temporary = False
        if gone or DETACH in messages:
            os.close(self.owner_pipe)
            self.owner_pipe = None
            self.detached = DETACH in messages
            self.orphaned = not self.detached
            self.hurried |= self.orphaned and self.record.state is PersonalPoolState.STOPPING

    def reap(self) -> bool:
        """Collect the children that have ended. Return whether any is left."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not pid:
                return True
            master = self.record.master
            if master and pid == master.pid and self.record.exit_code is None:
                self.record.exit_code = os.waitstatus_to_exitcode(status)
            elif pid == self.probe_pid:
                self.probe_pid, self.probe_failed = 0, status != 0
                if status == 0:
                    self.probe_passed()

    def probe_passed(self) -> None:
        if self.record.state is PersonalPoolState.STARTING:
            self.advance(Event.PROBE_PASSED)

    def advance(self, event: Event, detail: str = "") -> None:
        """Move the pool to its next state, and log and store that."""
        self.record.advance(event)
        _log(f"{self.record.state.name} {detail}".strip())
        self.save()

    def save(self) -> None:
        with contextlib.suppress(OSError):  # a full disk must not keep a pool from stopping
            self.record.save(self.root)


def main(root: str, lock: str, owner_pipe: str, owner_pid: str) -> None:
    for fd in (lock, owner_pipe):
        os.set_inheritable(int(fd), False)
    Keeper(root, int(owner_pipe), int(owner_pid)).run()
    # Closing would not do, if the owner forked while it had the descriptor.
    processes.unlock(int(lock), RUNNING_LOCK)
    os._exit(0)
