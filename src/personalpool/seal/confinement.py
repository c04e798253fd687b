"""Having the kernel refuse every write but those to a few paths, in this process and its children.

Read-only mounts come first, because a process under Landlock cannot mount, and so can neither hide
files from a job nor start a container. Ubuntu 24.04 and Docker refuse the user namespace that
mounts need, and have Landlock.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import struct

from personalpool.seal import libc
from personalpool.slot.setup import is_within
from personalpool.system import processes

_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 32, 4096, 16384, 2**18
# A user namespace may not clear these, which have the same bits in statvfs and in mount.
_LOCKED_FLAGS = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC

_CAPABILITIES_VERSION, _CAP_SYS_PTRACE = 0x20080522, 1 << 19

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_ASK_FOR_VERSION, _PATH_BENEATH = 1, 1
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 1 << 1, 0x1FF0, 1 << 13, 1 << 14


class Confinement:
    """That of this process."""

    def __init__(self, writable: list[str]) -> None:
        """Confine this process, which must have one thread. Raises OSError if nothing can."""
        self._writable = writable
        self._uses_mounts = _can_mount()
        if self._uses_mounts:
            _mount_read_only(writable)
        else:
            _restrict_with_landlock(writable)

    def allows(self, pid: int, path: str) -> bool:
        """Whether a confined process may write at an existing path, as that process names it."""
        if self._uses_mounts:
            return not os.statvfs(f"/proc/{pid}/root{path}").f_flag & os.ST_RDONLY
        return any(is_within(path, folder) for folder in self._writable)


def _can_mount() -> bool:
    """Tried in a child: Ubuntu lets a process enter a user namespace, and then refuses it all."""
    if not (pid := os.fork()):
        try:
            processes.enter_mount_namespace()
            processes.mount("", "/", _RECURSIVE | _PRIVATE)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def _mount_read_only(writable: list[str]) -> None:
    cwd = os.getcwd()
    processes.enter_mount_namespace()
    processes.mount("", "/", _RECURSIVE | _PRIVATE)  # or a disk that is mounted later is writable
    for path in writable:
        processes.mount(path, path, _BIND | _RECURSIVE)
    for point in _mount_points():
        if any(is_within(point, path) for path in (*writable, "/proc")):
            continue
        try:
            flags = os.statvfs(point).f_flag & _LOCKED_FLAGS
        except OSError:  # out of this user's reach, and so of the work's
            continue
        try:
            processes.mount("", point, _REMOUNT | _BIND | _READ_ONLY | flags)
        except OSError as error:
            if error.errno != errno.EINVAL:  # another mount covers it
                raise
    os.chdir(cwd)  # which may be on one of the new mounts
    # The namespace has given it all powers, and it must not pass files' modes for the work.
    powers = struct.pack("6I", _CAP_SYS_PTRACE, _CAP_SYS_PTRACE, 0, 0, 0, 0)
    libc.call("capset", libc.buffer(struct.pack("Ii", _CAPABILITIES_VERSION, 0)), powers)


def _mount_points() -> list[str]:
    def unescape(found: re.Match[bytes]) -> bytes:
        return bytes([int(found[1], 8)])

    with open("/proc/self/mountinfo", "rb") as table:
        points = [line.split(b" ")[4] for line in table]
    return [os.fsdecode(re.sub(rb"\\([0-7]{3})", unescape, point)) for point in points]


def _restrict_with_landlock(writable: list[str]) -> None:
    """It leaves modes, owners and times to the watcher, and before Linux 6.2 `truncate` too."""
    try:
        version = libc.call("syscall", _CREATE_RULESET, 0, 0, _ASK_FOR_VERSION)
    except OSError as error:
        why = "it has neither Landlock nor user namespaces"
        raise OSError(error.errno, why) from None
    of_a_file = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    handled = of_a_file | _REMOVE_AND_MAKE | (_REFER if version >= 2 else 0)
    ruleset = libc.call("syscall", _CREATE_RULESET, struct.pack("Q", handled), 8, 0)
    rights = {path: handled if os.path.isdir(path) else of_a_file for path in writable}
    # These are no files of the user's. /dev/shm may hold some, which the watcher refuses.
    rights |= {"/dev": of_a_file, "/proc": of_a_file}
    for path, allowed in rights.items():
        with contextlib.ExitStack() as stack:
            stack.callback(os.close, fd := os.open(path, os.O_PATH))
            rule = struct.pack("=Qi", allowed, fd)
            libc.call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    libc.give_up_new_privileges()
    libc.call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
