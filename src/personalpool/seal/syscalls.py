"""Linux's system calls that take a path or an address: their numbers, and their arguments."""

from __future__ import annotations

import os
from typing import NamedTuple


class Architecture(NamedTuple):
    audit_id: int
    stat_size: int
    first_argument: int  # its place among the registers that ptrace gives
    stack_pointer: int
    column: int  # of its numbers in the tables below


_ARCHITECTURES = {
    "x86_64": Architecture(0xC000003E, 144, first_argument=14, stack_pointer=19, column=0),
    "aarch64": Architecture(0xC00000B7, 128, first_argument=0, stack_pointer=31, column=1),
}
MACHINE = os.uname().machine
IS_SUPPORTED = MACHINE in _ARCHITECTURES
ARCHITECTURE = _ARCHITECTURES.get(MACHINE, _ARCHITECTURES["x86_64"])

# What a call does with its path.
LOOK, OPEN, ENTER = "look", "open", "enter"  # enter: to change into it, or run it
CREATE, REMOVE, RENAME, LINK, CHANGE = "create", "remove", "rename", "link", "change"


class FileCall(NamedTuple):
    """`arguments` has a word for each:

    dir          the descriptor from which the next path starts
    path, link   a path whose last link is followed, or is not
    fd           a descriptor in the place of a path
    flags        may hold AT_SYMLINK_NOFOLLOW
    how          the flags of `open`
    text         a string
    in:N, out:N  a buffer of N bytes. With `next` for N, the next argument has its size.
    -            a number
    """

    name: str
    effect: str
    arguments: list[str]


_STAT = f"out:{ARCHITECTURE.stat_size}"

# The name, the numbers on x86_64 and on aarch64, the effect and the arguments.
_FILE_CALLS = (
    ("open", 2, None, OPEN, "path how -"),
    ("creat", 85, None, OPEN, "path -"),
    ("openat", 257, 56, OPEN, "dir path how -"),
    ("stat", 4, None, LOOK, f"path {_STAT}"),
    ("lstat", 6, None, LOOK, f"link {_STAT}"),
    ("newfstatat", 262, 79, LOOK, f"dir path {_STAT} flags"),
    ("statx", 332, 291, LOOK, "dir path flags - out:256"),
    ("statfs", 137, 43, LOOK, "path out:120"),
    ("access", 21, None, LOOK, "path -"),
    ("faccessat", 269, 48, LOOK, "dir path -"),
    ("faccessat2", 439, 439, LOOK, "dir path - flags"),
    ("readlink", 89, None, LOOK, "link out:next -"),
    ("readlinkat", 267, 78, LOOK, "dir link out:next -"),
    ("getxattr", 191, 8, LOOK, "path text out:next -"),
    ("lgetxattr", 192, 9, LOOK, "link text out:next -"),
    ("listxattr", 194, 11, LOOK, "path out:next -"),
    ("llistxattr", 195, 12, LOOK, "link out:next -"),
    ("chdir", 80, 49, ENTER, "path"),
    ("execve", 59, 221, ENTER, "path"),
    ("execveat", 322, 281, ENTER, "dir path"),
    ("mkdir", 83, None, CREATE, "link -"),
    ("mkdirat", 258, 34, CREATE, "dir link -"),
    ("mknod", 133, None, CREATE, "link - -"),
    ("mknodat", 259, 33, CREATE, "dir link - -"),
    ("symlink", 88, None, CREATE, "text link"),
    ("symlinkat", 266, 36, CREATE, "text dir link"),
    ("unlink", 87, None, REMOVE, "link"),
    ("rmdir", 84, None, REMOVE, "link"),
    ("unlinkat", 263, 35, REMOVE, "dir link -"),
    ("rename", 82, None, RENAME, "link link"),
    ("renameat", 264, 38, RENAME, "dir link dir link"),
    ("renameat2", 316, 276, RENAME, "dir link dir link -"),
    ("link", 86, None, LINK, "link link"),
    ("linkat", 265, 37, LINK, "dir link dir link -"),
    ("truncate", 76, 45, CHANGE, "path -"),
    ("chmod", 90, None, CHANGE, "path -"),
    ("fchmod", 91, 52, CHANGE, "fd -"),
    ("fchmodat", 268, 53, CHANGE, "dir path -"),
    ("chown", 92, None, CHANGE, "path - -"),
    ("lchown", 94, None, CHANGE, "link - -"),
    ("fchown", 93, 55, CHANGE, "fd - -"),
    ("fchownat", 260, 54, CHANGE, "dir path - - flags"),
    ("utime", 132, None, CHANGE, "path in:16"),
    ("utimes", 235, None, CHANGE, "path in:32"),
    ("futimesat", 261, None, CHANGE, "dir path in:32"),
    ("utimensat", 280, 88, CHANGE, "dir path in:32 flags"),
    ("setxattr", 188, 5, CHANGE, "path text in:next - -"),
    ("lsetxattr", 189, 6, CHANGE, "link text in:next - -"),
    ("fsetxattr", 190, 7, CHANGE, "fd text in:next - -"),
    ("removexattr", 197, 14, CHANGE, "path text"),
    ("lremovexattr", 198, 15, CHANGE, "link text"),
    ("fremovexattr", 199, 16, CHANGE, "fd text"),
)
_OTHER_CALLS = (
    ("bind", 49, 200),
    ("connect", 42, 203),
    ("listen", 50, 201),
    ("sendto", 44, 206),
    ("sendmsg", 46, 211),
    ("sendmmsg", 307, 269),
    ("rt_sigaction", 13, 134),
    ("exit_group", 231, 94),
    ("kill", 62, 129),
    ("seccomp", 317, 277),
    ("fork", 57, None),
    ("vfork", 58, None),
    ("clone", 56, 220),
    ("clone3", 435, 435),
    ("io_uring_setup", 425, 425),
    ("openat2", 437, 437),
    ("fchmodat2", 452, 452),
    ("setxattrat", 463, 463),
    ("removexattrat", 466, 466),
    ("file_setattr", 469, 469),
)

NUMBERS: dict[str, int] = {
    name: number
    for name, on_x86, on_arm, *_ in (*_FILE_CALLS, *_OTHER_CALLS)
    if (number := (on_x86, on_arm)[ARCHITECTURE.column]) is not None
}
FILE_CALLS = {
    NUMBERS[name]: FileCall(name, effect, arguments.split())
    for name, _, _, effect, arguments in _FILE_CALLS
    if name in NUMBERS
}

AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x1000
