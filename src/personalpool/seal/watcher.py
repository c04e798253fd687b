"""The program that runs a command under the seal, and answers its system calls until it ends.

It stays the command's parent, because most kernels let only an ancestor read a process's memory.
"""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import queue
import signal
import socket
import struct
import sys
import threading

from personalpool.seal import network, recorder, restart, seccomp, syscalls
from personalpool.seal import plan as plans
from personalpool.seal.confinement import Confinement
from personalpool.seal.file_calls import FileCalls
from personalpool.seal.plan import Attempt, SealPlan
from personalpool.seal.seccomp import ALLOW, EQUALS, FAIL, HAS_BITS, NOTIFY, Call, Rule
from personalpool.system import processes, starters

CANNOT_SEAL = 125  # the exit status, after the reason on stderr
# All but the first are passed on.
_SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGQUIT, signal.SIGINT, signal.SIGHUP)
_KEYS, _SI_KERNEL = (signal.SIGINT, signal.SIGQUIT), 0x80  # a terminal sends these to the child too
_STUCK_SECONDS = 0.05
# Each would get past the watcher, and programs do without them on an older kernel.
_ABSENT = ("io_uring_setup", "openat2", "fchmodat2", "setxattrat", "removexattrat", "file_setattr")
_SA_RESTART, _SA_FLAGS_OFFSET = 0x10000000, 8
_ONLY_RECORDED = {syscalls.NUMBERS[name] for name in recorder.CALLS}
_MOST_ATTEMPTS = 20  # of one kind that are reported for one job


def _rules() -> list[Rule]:
    return [
        # These are how the C library asks about a descriptor.
        Rule("newfstatat", ALLOW, 3, HAS_BITS, syscalls.AT_EMPTY_PATH, NOTIFY),
        Rule("statx", ALLOW, 2, HAS_BITS, syscalls.AT_EMPTY_PATH, NOTIFY),
        *(Rule(kind.name, NOTIFY) for kind in syscalls.FILE_CALLS.values()),
        *(Rule(name, FAIL | errno.ENOSYS) for name in _ABSENT),
        Rule("rt_sigaction", NOTIFY, 0, EQUALS, signal.SIGCHLD),
        Rule("bind", NOTIFY),
        Rule("sendto", ALLOW, 5, EQUALS, 0, NOTIFY),  # it names no address
        *(Rule(name, NOTIFY) for name in (*network.CALLS, *recorder.CALLS)),
    ]


class Watcher:
    def __init__(self, plan: SealPlan, confinement: Confinement) -> None:
        self._root = plan.root
        self._files = FileCalls(plan, confinement, self._report)
        self._network = network.Network(plan, confinement, self._report)
        self._recorder = recorder.Recorder(plan.root)
        self._reported: dict[tuple[str, str], set[str]] = {}
        self._procd = 0  # which reads all of /proc for each job, and nothing of the work's

    def answer(self, call: Call) -> None:
        try:
            if call.pid == self._procd:
                call.proceed()
            elif call.number is None:
                self._report(call.pid, plans.UNSUPPORTED, "a 32-bit program")
                call.fail(errno.ENOSYS)
            elif kind := syscalls.FILE_CALLS.get(call.number):
                if kind.name == "execve" and self._starts_the_procd(call):
                    self._procd = call.pid
                self._files.answer(call, kind, self._recorder.note_file_call)
            elif call.number in _ONLY_RECORDED:
                self._recorder.note_call(call)
                call.proceed()
            elif call.number == syscalls.NUMBERS["bind"]:
                self._files.check_socket(call)
            elif call.number == syscalls.NUMBERS["rt_sigaction"]:
                _restart_calls_after_handler(call)
            else:
                self._network.answer(call, self._recorder.note_connection)
        except OSError as error:
            call.fail(error.errno or errno.EIO)
        except (OverflowError, ValueError, struct.error):  # it was given a bad pointer or size
            call.fail(errno.EFAULT)

    def _starts_the_procd(self, call: Call) -> bool:
        return not self._procd and call.read_string(call.arguments[0]).endswith(b"/condor_procd")

    def _report(self, pid: int, kind: str, target: str) -> None:
        if "/__pycache__" in target:  # Python tries that for each module, and does without
            return
        job = _job_of(pid)
        targets = self._reported.setdefault((job, kind), set())
        if target not in targets and len(targets) < _MOST_ATTEMPTS:
            targets.add(target)
            plans.add_attempt(self._root, Attempt(kind, target, processes.name(pid), job))


def _restart_calls_after_handler(call: Call) -> None:
    """Set SA_RESTART for SIGCHLD.

    A signal can interrupt a call that waits for the watcher. A shell does not expect that of
    `stat` or `open`, and would say "not found" when one of its children happened to end.
    """
    with contextlib.suppress(OSError):
        if call.arguments[1]:
            address = call.arguments[1] + _SA_FLAGS_OFFSET
            [flags] = struct.unpack("Q", call.read(address, 8))
            call.write(address, struct.pack("Q", flags | _SA_RESTART))
    call.proceed()


def _job_of(pid: int) -> str:
    while pid > 1 and pid != os.getpid():
        if processes.name(pid) == "condor_starter" and (job := starters.global_job_id(pid)):
            return job
        pid = processes.parent(pid)
    return ""


def _start(argv: tuple[str, ...]) -> tuple[int, seccomp.Listener]:
    ours, theirs = socket.socketpair()
    if not (pid := os.fork()):
        try:
            _become(argv, _rules(), theirs)
        except OSError as error:
            print(error.strerror, file=sys.stderr, flush=True)
        finally:
            os._exit(CANNOT_SEAL)
    theirs.close()
    with ours:
        listeners = socket.recv_fds(ours, 1, 1)[1]
    if not listeners:
        sys.exit(CANNOT_SEAL)
    return pid, seccomp.Listener(listeners[0])


def _become(argv: tuple[str, ...], rules: list[Rule], to_parent: socket.socket) -> None:
    """A filter holds for one thread, so another can still send its listener to the watcher."""
    processes.signal_when_parent_dies(signal.SIGKILL)
    listeners: queue.SimpleQueue[int] = queue.SimpleQueue()
    sender = threading.Thread(
        target=lambda: socket.send_fds(to_parent, [b"."], [listeners.get()]), daemon=True
    )
    sender.start()
    listeners.put(seccomp.install_with_listener(rules))
    sender.join()
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.execvp(argv[0], argv)


class _Answerer:
    """Answers calls on one thread, and goes on with a new one if that thread gets stuck.

    It may be copying a large file, or looking into a container's FUSE mount, whose own program
    cannot serve it until one of its calls is answered.
    """

    def __init__(self, listener: seccomp.Listener, watcher: Watcher) -> None:
        self._listener, self._watcher = listener, watcher
        self._call: Call | None = None  # the one that is being answered
        self._call_at_last_look: Call | None = None
        self._start_thread()

    def _start_thread(self) -> None:
        self._call = None
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        try:
            while self._thread is threading.current_thread():
                if call := self._listener.receive():
                    self._call = call
                    self._watcher.answer(call)
                    if self._call is call:
                        self._call = None
        except BaseException:  # the sealed processes must not wait for ever
            sys.excepthook(*sys.exc_info())
            os._exit(CANNOT_SEAL)

    def look_after(self) -> None:
        if self._call and self._call is self._call_at_last_look:
            self._start_thread()
        self._call_at_last_look = self._call


def _watch(child: int, answerer: _Answerer) -> int:
    """Returns the child's wait status."""
    while True:
        arrived = signal.sigtimedwait(_SIGNALS, _STUCK_SECONDS)
        is_typed = arrived and arrived.si_signo in _KEYS and arrived.si_code == _SI_KERNEL
        if arrived and arrived.si_signo != signal.SIGCHLD and not is_typed:
            os.kill(child, arrived.si_signo)
        with restart.WAITING:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == child:
                    return ended[1]
        answerer.look_after()


def main(root: str, *argv: str) -> None:
    plan = SealPlan.load(root)
    # On a fast clock, the daemons share its origin in these.
    clock = glob.glob(f"/dev/shm/*faketime_*_{os.getpid()}")
    try:
        watcher = Watcher(plan, Confinement([plan.root, *clock]))
        processes.adopt_orphans()
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        child, listener = _start(argv)
    except OSError as error:
        print(error.strerror, file=sys.stderr)
        sys.exit(CANNOT_SEAL)
    processes.exit_as(_watch(child, _Answerer(listener, watcher)))
