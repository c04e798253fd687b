"""Seccomp filters, and answering the calls that one hands to a watcher."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import struct
from typing import NamedTuple

from personalpool.seal import libc, syscalls

ALLOW, NOTIFY, FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000  # FAIL is joined with an errno
EQUALS, HAS_BITS = 0x15, 0x45


class Rule(NamedTuple):
    """With a `test`, the call gets `action` if its argument passes, and else `otherwise`."""

    call: str
    action: int
    argument: int = 0
    test: int = 0
    value: int = 0
    otherwise: int = ALLOW


_LOAD, _RETURN = 0x20, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # places in struct seccomp_data
_SET_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 1, 8, 32
# Before Linux 5.16, a filter would by default also turn off some of the CPU's speculation.
_KEEP_SPECULATION = 4
_RECEIVE, _SEND, _ADD_FD, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_CONTINUE, _SYNC_WAKE_UP, _AT_THAT_NUMBER = 1, 1, 1
_NOTIFICATION = struct.Struct("QIIiIQ6q")
_PATH_MAX = 4096


def install(rules: list[Rule], *, foreign: int) -> None:
    """For this process and its children. `foreign` is the action for a 32-bit program's calls."""
    _install(_compile(rules, foreign), 0)


def install_with_listener(rules: list[Rule]) -> int:
    """Returns the descriptor from which a `Listener` reads."""
    program = _compile(rules, NOTIFY)
    try:
        # Since Linux 5.19, a signal cannot interrupt a call that the watcher has begun to answer.
        return _install(program, _NEW_LISTENER | _KEEP_SPECULATION | _WAIT_KILLABLE)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return _install(program, _NEW_LISTENER | _KEEP_SPECULATION)


def _install(program: bytes, flags: int) -> int:
    if not syscalls.IS_SUPPORTED:
        raise OSError(errno.ENOSYS, f"the system calls of {syscalls.MACHINE} are not known")
    libc.give_up_new_privileges()
    code = libc.buffer(program)
    header = struct.pack("HP", len(program) // 8, libc.address_of(code))
    return libc.call("syscall", syscalls.NUMBERS["seccomp"], _SET_FILTER, flags, header)


def _compile(rules: list[Rule], foreign: int) -> bytes:
    """As classic BPF. An instruction has a code, how far to jump if true or false, and a value."""
    program = [
        (_LOAD, 0, 0, _ARCHITECTURE),
        (EQUALS, 1, 0, syscalls.ARCHITECTURE.audit_id),
        (_RETURN, 0, 0, foreign),
        (_LOAD, 0, 0, _NUMBER),
    ]
    for rule in rules:
        if rule.call not in syscalls.NUMBERS:  # this architecture has only its newer form
            continue
        body = [(_RETURN, 0, 0, rule.action)]
        if rule.test:
            load = (_LOAD, 0, 0, _ARGUMENTS + 8 * rule.argument)
            body = [load, (rule.test, 0, 1, rule.value), *body, (_RETURN, 0, 0, rule.otherwise)]
        program += [(EQUALS, 0, len(body), syscalls.NUMBERS[rule.call]), *body]
    program.append((_RETURN, 0, 0, ALLOW))
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


class Listener:
    def __init__(self, fd: int) -> None:
        """Raises OSError on a kernel that cannot hand a descriptor to a caller."""
        self.fd = fd
        try:
            fcntl.ioctl(fd, _ADD_FD, struct.pack("QIIII", 0, 0, fd, 0, 0))
        except OSError as error:
            if error.errno != errno.ENOENT:  # for the call that this names and that nobody made
                raise OSError(error.errno, "its Linux is older than 5.9") from None
        with contextlib.suppress(OSError):  # Linux 6.6 can switch straight to the other side
            fcntl.ioctl(fd, _SET_FLAGS, _SYNC_WAKE_UP)

    def receive(self) -> Call | None:
        """None if the caller has been killed or interrupted meanwhile."""
        data = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.fd, _RECEIVE, data)
        except (FileNotFoundError, InterruptedError):
            return None
        id, pid, _, number, architecture, _, *arguments = _NOTIFICATION.unpack(data)
        is_foreign = architecture != syscalls.ARCHITECTURE.audit_id
        return Call(self.fd, id, pid, None if is_foreign else number, arguments)


class Call:
    """A system call whose thread waits for one of the answers. A 32-bit one has no `number`."""

    def __init__(
        self, listener: int, id: int, pid: int, number: int | None, arguments: list[int]
    ) -> None:
        self._listener, self._id = listener, id
        self.pid, self.number, self.arguments = pid, number, arguments
        self._strings = {0: b""}  # by address

    def integer(self, index: int) -> int:
        """An argument of C's type int, of whose register only the lower half counts."""
        return (self.arguments[index] + 2**31) % 2**32 - 2**31

    def read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.pid}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def read_string(self, address: int) -> bytes:
        if address not in self._strings:
            self._strings[address] = self.read(address, _PATH_MAX).partition(b"\0")[0]
        return self._strings[address]

    def write(self, address: int, data: bytes) -> None:
        memory = os.open(f"/proc/{self.pid}/mem", os.O_WRONLY)
        try:
            os.pwrite(memory, data, address)
        finally:
            os.close(memory)

    def proceed(self) -> None:
        """Let the kernel carry it out."""
        self._answer(0, 0, _CONTINUE)

    def succeed(self, result: int) -> None:
        self._answer(result, 0, 0)

    def fail(self, error: int) -> None:
        self._answer(0, -error, 0)

    def succeed_with_descriptor(self, fd: int, *, close_on_exec: bool) -> None:
        flags = os.O_CLOEXEC if close_on_exec else 0
        request = bytearray(struct.pack("QIIII", self._id, 0, fd, 0, flags))
        self.succeed(fcntl.ioctl(self._listener, _ADD_FD, request))

    def replace_descriptor(self, theirs: int, ours: int) -> None:
        """The call still waits for its answer."""
        request = bytearray(struct.pack("QIIII", self._id, _AT_THAT_NUMBER, ours, theirs, 0))
        fcntl.ioctl(self._listener, _ADD_FD, request)

    def _answer(self, result: int, error: int, flags: int) -> None:
        with contextlib.suppress(FileNotFoundError):  # the caller has been killed
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, result, error, flags))
