"""Answering the system calls that take a path.

Most just go on to the kernel, once the working copy has what they name. The watcher makes a call
itself, in the caller's stead, if its path is a real one that must lead to the copy, or a
placeholder that must lead to the real file.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import socket
import stat
import struct
import threading
from collections.abc import Callable

from personalpool.seal import libc, restart, syscalls
from personalpool.seal import plan as plans
from personalpool.seal.confinement import Confinement
from personalpool.seal.paths import OutOfSightError, Place, Resolver
from personalpool.seal.plan import SealPlan
from personalpool.seal.seccomp import Call
from personalpool.seal.syscalls import AT_FDCWD, FileCall
from personalpool.seal.working_copy import WorkingCopy, look_at
from personalpool.slot.setup import is_placeholder

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_TRUNC
_AS_CREAT = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_INTERPRETER, _LONGEST_FIRST_LINE = re.compile(rb"#![ \t]*(/\S+)"), 256
_UNIX_FAMILY = struct.pack("H", socket.AF_UNIX)
_LARGEST_BUFFER = 2**16  # for a link's text or an extended attribute

# Is told where a call's paths lead, or None if nowhere, before the call has any effect.
Witness = Callable[[Call, FileCall, "list[Place] | None"], None]


class FileCalls:
    def __init__(
        self, plan: SealPlan, confinement: Confinement, report: Callable[[int, str, str], None]
    ) -> None:
        """`report` takes a pid, a kind of attempt, and its target."""
        self._copy, self._confinement, self._report = WorkingCopy(plan), confinement, report
        self._resolver = Resolver(plan, self._copy)
        self._copy_lock = threading.Lock()
        unchanging = (path for path in plan.direct if path != plan.root)
        self._never_copied = tuple(os.fsencode(path + "/") for path in unchanging)
        self._answers: dict[str, Callable[..., None]] = {
            syscalls.LOOK: self._look,
            syscalls.OPEN: self._open,
            syscalls.ENTER: self._enter,
            syscalls.CREATE: self._create,
            syscalls.REMOVE: self._remove,
            syscalls.RENAME: self._rename,
            syscalls.LINK: self._link,
            syscalls.CHANGE: self._change,
        }

    def answer(self, call: Call, kind: FileCall, witness: Witness) -> None:
        """Raises the OSError with which the call is to fail."""
        try:
            places = self._places(call, kind)
        except (FileNotFoundError, NotADirectoryError):
            witness(call, kind, None)
            raise
        witness(call, kind, places)
        if not places:
            call.proceed()
        elif not any(place.in_copy for place in places):
            self._answers[kind.effect](call, kind, *places)
        else:
            with self._copy_lock:
                self._answers[kind.effect](call, kind, *map(self._as_it_is_now, places))

    def _as_it_is_now(self, place: Place) -> Place:
        """Another thread may have been filling a placeholder."""
        if _is_placeholder(place):
            return place._replace(status=look_at(self._copy.root + place.path))
        return place

    def _places(self, call: Call, kind: FileCall) -> list[Place]:
        """None for a call that is left to the kernel, which confines it all the same."""
        try:
            named = named_paths(call, kind)
            if _only_reads(call, kind) and named[0][1].startswith(self._never_copied):
                return []
            return [
                self._resolver.resolve(call.pid, directory, os.fsdecode(path), follow=follow)
                for directory, path, follow in named
            ]
        except OutOfSightError:
            return []
        except PermissionError:  # the process lets nobody look into it, as ssh-agent does
            if kind.effect == syscalls.CHANGE:  # which Landlock would let pass
                raise
            return []

    def _look(self, call: Call, kind: FileCall, place: Place) -> None:
        if _is_placeholder(place):
            _make(call, kind, [self._copy.origin(place.path)])
        else:
            self._carry_out(call, kind, place)

    def _open(self, call: Call, kind: FileCall, place: Place) -> None:
        flags, path = open_flags(call, kind), self._resolver.on_disk(call.pid, place)
        if place.status and flags & os.O_CREAT and flags & os.O_EXCL:
            raise FileExistsError(errno.EEXIST, path)
        if flags & (_WRITING if place.status else os.O_CREAT):
            if not place.status or _holds_data(place.status):
                self._allow_writing(call, place)
            if _is_placeholder(place):
                self._copy.fill(place.path, with_content=not flags & os.O_TRUNC)
        elif _is_placeholder(place):
            _open_for(call, kind, self._copy.origin(place.path))
            return
        elif place.in_copy and not flags & os.O_PATH:  # a directory, before it is listed
            self._copy.bring_children(place.path)
        # A directory that is opened only to be mounted must be one of the caller's own mounts.
        is_for_a_mount = flags & os.O_PATH and place.in_copy and os.path.isdir(place.path)
        if not place.redirected or is_for_a_mount:
            call.proceed()
        elif place.status and stat.S_ISFIFO(place.status.st_mode):  # waits for its other end
            threading.Thread(target=_open_pipe_for, args=(call, kind, path), daemon=True).start()
        else:
            _open_for(call, kind, path)

    def _enter(self, call: Call, kind: FileCall, place: Place) -> None:
        if not place.status:
            raise FileNotFoundError(errno.ENOENT, place.path)
        if place.redirected and self._kernel_finds(call, kind, place):
            call.proceed()
            return
        if _is_placeholder(place):  # the kernel reads a program without asking
            self._copy.fill(place.path)
        if kind.name != "chdir":
            self._note_unreachable_interpreter(call, place)
        if not place.redirected:
            call.proceed()
            return
        try:
            if kind.arguments[0] != "path":
                raise OSError(errno.ENOSYS, kind.name)
            restart.with_path(call, self._copy.root + place.path if place.in_copy else place.path)
        except OSError:
            self._report(call.pid, plans.UNSUPPORTED, f"{kind.name} of {place.path}")
            raise

    def _note_unreachable_interpreter(self, call: Call, script: Place) -> None:
        """The kernel looks for it by itself, and so among the real files."""
        with contextlib.suppress(OSError, OutOfSightError):
            with open(self._resolver.on_disk(call.pid, script), "rb") as file:
                first_line = _INTERPRETER.match(file.read(_LONGEST_FIRST_LINE))
            path = os.fsdecode(first_line[1]) if first_line else "/"
            is_there = os.path.exists(f"/proc/{call.pid}/root{path}")
            if (
                not is_there
                and self._resolver.resolve(call.pid, AT_FDCWD, path, follow=True).status
            ):
                self._report(call.pid, plans.UNSUPPORTED, f"the interpreter {path}, which it made")

    def check_socket(self, call: Call) -> None:
        """For `bind`, which the watcher cannot make in the caller's stead."""
        address = call.read(call.arguments[1], min(call.integer(2), _LARGEST_BUFFER))
        path = os.fsdecode(address[2:].partition(b"\0")[0])
        if address.startswith(_UNIX_FAMILY) and path:
            with contextlib.suppress(OSError, OutOfSightError):
                if self._resolver.resolve(call.pid, AT_FDCWD, path, follow=False).redirected:
                    self._report(call.pid, plans.UNSUPPORTED, f"a socket at {path}")
        call.proceed()

    def _kernel_finds(self, call: Call, kind: FileCall, place: Place) -> bool:
        """Whether the path, as it was given, leads to the same program or the real directory."""
        [(directory, path, _)] = named_paths(call, kind)
        start = "root" if path.startswith(b"/") else "cwd"
        if _is_placeholder(place):
            wanted = self._copy.origin(place.path)
        elif place.in_copy and kind.name == "chdir":
            wanted = place.path
        else:
            wanted = self._resolver.on_disk(call.pid, place)
        with contextlib.suppress(OSError):
            as_given = f"/proc/{call.pid}/{start}/{os.fsdecode(path)}"
            return directory == AT_FDCWD and os.path.samefile(as_given, wanted)
        return False

    def _create(self, call: Call, kind: FileCall, place: Place) -> None:
        if place.status:
            raise FileExistsError(errno.EEXIST, place.path)
        self._allow_writing(call, place)
        self._carry_out(call, kind, place)

    def _remove(self, call: Call, kind: FileCall, place: Place) -> None:
        self._allow_changing(call, place)
        if place.in_copy:  # a directory must be seen to be empty
            self._copy.bring_children(place.path)
        self._carry_out(call, kind, place)

    def _rename(self, call: Call, kind: FileCall, old: Place, new: Place) -> None:
        self._allow_changing(call, old)
        self._allow_writing(call, new)
        for place, other in ((old, new), (new, old)):  # which may be exchanged
            if place.in_copy:
                self._copy.untie(place.path, leaves_the_copy=not other.in_copy)
        self._carry_out(call, kind, old, new)

    def _link(self, call: Call, kind: FileCall, old: Place, new: Place) -> None:
        if new.status:
            raise FileExistsError(errno.EEXIST, new.path)
        self._allow_writing(call, new)
        if _is_placeholder(old):
            self._copy.untie(old.path, leaves_the_copy=not new.in_copy)
        self._carry_out(call, kind, old, new)

    def _change(self, call: Call, kind: FileCall, place: Place) -> None:
        is_a_terminal = place.status and stat.S_ISCHR(place.status.st_mode)
        if is_a_terminal and not place.path.startswith("/dev/pts/"):  # such as /dev/null
            raise PermissionError(errno.EPERM, place.path)
        if not is_a_terminal:
            self._allow_changing(call, place)
        if _is_placeholder(place):
            self._copy.fill(place.path)
        self._carry_out(call, kind, place)

    def _allow_changing(self, call: Call, place: Place) -> None:
        if not place.status:
            raise FileNotFoundError(errno.ENOENT, place.path)
        self._allow_writing(call, place)

    def _allow_writing(self, call: Call, place: Place) -> None:
        """Raises OSError for a place outside the rehearsal."""
        if place.in_copy:
            if place.redirected:
                self._report(call.pid, plans.REDIRECTED_WRITE, place.path)
            return
        is_itself = place.status and not stat.S_ISLNK(place.status.st_mode)
        existing = place.path if is_itself else os.path.dirname(place.path)
        if not self._confinement.allows(call.pid, existing):
            self._report(call.pid, plans.REFUSED_WRITE, place.path)
            raise OSError(errno.EROFS, place.path)

    def _carry_out(self, call: Call, kind: FileCall, *places: Place) -> None:
        if any(place.redirected for place in places):
            _make(call, kind, [self._resolver.on_disk(call.pid, place) for place in places])
        else:
            call.proceed()


def _only_reads(call: Call, kind: FileCall) -> bool:
    if kind.effect == syscalls.OPEN:
        return not open_flags(call, kind) & (_WRITING | os.O_CREAT)
    return kind.effect in (syscalls.LOOK, syscalls.ENTER)


def _is_placeholder(place: Place) -> bool:
    return bool(place.in_copy and place.status and is_placeholder(place.status))


def _holds_data(status: os.stat_result) -> bool:
    """Unlike a terminal, /dev/null or a pipe. A directory may be given a file with no name."""
    return stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFBLK)


def named_paths(call: Call, kind: FileCall) -> list[tuple[int, bytes, bool]]:
    """Each with the descriptor from which it starts, and whether its last link is followed."""
    follow = True
    if "flags" in kind.arguments:
        follow = not call.arguments[kind.arguments.index("flags")] & syscalls.AT_SYMLINK_NOFOLLOW
    elif kind.effect == syscalls.OPEN:
        follow = not open_flags(call, kind) & (os.O_NOFOLLOW | os.O_EXCL)
    named, directory = [], AT_FDCWD
    for index, word in enumerate(kind.arguments):
        if word == "dir":
            directory = call.integer(index)
        elif word == "fd":
            named.append((call.integer(index), b"", False))
        elif word in ("path", "link"):
            path = call.read_string(call.arguments[index])
            if not path and directory == AT_FDCWD:
                raise FileNotFoundError(errno.ENOENT, "")
            named.append((directory, path, follow and word == "path" and bool(path)))
    return named


def open_flags(call: Call, kind: FileCall) -> int:
    return call.integer(kind.arguments.index("how")) if "how" in kind.arguments else _AS_CREAT


def _take_umask(pid: int) -> None:
    """All but the owner's bits, without which the watcher could not keep its own files."""
    with open(f"/proc/{pid}/status", "rb") as status:
        os.umask(int(re.findall(rb"Umask:\s*(\d+)", status.read())[0], 8) & 0o077)


def _open_for(call: Call, kind: FileCall, path: str) -> None:
    flags, mode = open_flags(call, kind), call.integer(len(kind.arguments) - 1)
    if flags & os.O_CREAT:
        _take_umask(call.pid)
    # The kernel hands over no descriptor that is only a path.
    fd = os.open(path, flags & ~os.O_PATH, mode & 0o7777)
    try:
        call.succeed_with_descriptor(fd, close_on_exec=bool(flags & os.O_CLOEXEC))
    finally:
        os.close(fd)


def _open_pipe_for(call: Call, kind: FileCall, path: str) -> None:
    try:
        _open_for(call, kind, path)
    except OSError as error:
        call.fail(error.errno or errno.EIO)


def _make(call: Call, kind: FileCall, paths: list[str]) -> None:
    """Make the call here with other paths, and give the caller its result."""
    assert call.number is not None
    if kind.effect == syscalls.CREATE:
        _take_umask(call.pid)
    arguments: list[libc.Argument] = []
    outputs: list[tuple[int, libc.Buffer, bool]] = []
    with contextlib.ExitStack() as stack:
        for index, word in enumerate(kind.arguments):
            value, (form, _, size) = call.arguments[index], word.partition(":")
            length = min(call.arguments[index + 1], _LARGEST_BUFFER) if size == "next" else size
            if form == "dir":
                arguments.append(AT_FDCWD)
            elif form in ("path", "link"):
                arguments.append(os.fsencode(paths.pop(0)))
            elif form == "fd":
                stack.callback(os.close, fd := os.open(paths.pop(0), os.O_RDONLY | os.O_NONBLOCK))
                arguments.append(fd)
            elif form == "text":
                arguments.append(call.read_string(value))
            elif form == "in" and value:
                arguments.append(call.read(value, int(length)))
            elif form == "out" and value:
                outputs.append((value, libc.buffer(int(length)), size == "next"))
                arguments.append(outputs[-1][1])
            else:
                arguments.append(value)
        result = libc.call("syscall", call.number, *arguments)
    for address, output, result_is_its_length in outputs:
        call.write(address, output.raw[:result] if result_is_its_length else output.raw)
    call.succeed(result)
