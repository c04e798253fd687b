"""Writing down what one start of a job, or one DAG script, does. `record` has the format.

All of it happens while the caller waits in its system call, so its files are as it sees them.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import mmap
import os
import re
import stat
import struct

from personalpool.seal import elf, paths, python_imports, record, syscalls
from personalpool.seal.file_calls import named_paths, open_flags
from personalpool.seal.paths import Place
from personalpool.seal.plan import is_the_systems
from personalpool.seal.record import Start
from personalpool.seal.seccomp import Call
from personalpool.seal.syscalls import AT_FDCWD, FileCall
from personalpool.seal.working_copy import look_at
from personalpool.slot.setup import is_placeholder, is_within
from personalpool.system import processes

# The C library looks at these for every program, and does without them.
_ROUTINE = re.compile(
    r"/(proc|sys|dev(?!/nvidia|/shm)|usr/(share|lib)/locale[\w-]*)(/|$)|/etc/ld\.so\."
    r"|.*/(glibc-hwcaps|gconv)(/|$)"
)
_INTERPRETER = re.compile(rb"#![ \t]*([^ \t\n]+)")
_LONGEST_FIRST_LINE = 256
_ELF_MACHINE = 0xFFFF  # the part of an audit id that is the number of the CPU in ELF
_MOST_ACTIONS = 100_000  # Then only what is new to the whole record is added, up to as many again.
_MOST_SOURCES = 30  # of one Python program, that are read for their imports
_UNDOES = {record.WROTE: record.REMOVED, record.REMOVED: record.WROTE}
_NULL_DEVICE = os.stat(os.devnull).st_rdev


class Program:
    """One executable from its start to its end, with the processes that it forks."""

    def __init__(self, recording: Recording, number: int, pid: int, path: str) -> None:
        self.recording, self.number, self.pid, self.path = recording, number, pid, path
        self.is_a_shell = False
        self.seen: set[tuple[str, str]] = set()
        self.misses: list[tuple[str, str]] = []  # since its last action of another kind
        self.last_verb = ""
        self.stderr_mark: tuple[int, int] | None = None  # at its last call
        self.listed: set[str] = set()  # directories, by their absolute paths
        self.sources: dict[str, None] = {}  # Python's, by their absolute paths
        self.last_source = ""
        self.is_searching = False  # its last call was a look at a directory that it had listed
        self.import_failed = False  # it went from such a search straight to a traceback's sources


class Recording:
    def __init__(self, file: str, start: Start, copy_root: str) -> None:
        self.file, self._copy_root = file, copy_root
        self._names = [start.directory]  # in a container, that directory has another name too
        self._directory: os.stat_result | None = None
        self._programs = self._actions = 0
        self._running: dict[int, Program] = {}  # by pid
        self._seen: set[tuple[str, str]] = set()
        self._streamed_stderr = 0  # the inode of that pipe
        self._write(start)

    def before_the_first_program(self, pid: int) -> Program:
        self._directory = os.stat(f"/proc/{pid}/cwd")
        status = os.stat(f"/proc/{pid}/fd/2")
        self._streamed_stderr = status.st_ino if stat.S_ISFIFO(status.st_mode) else 0
        return Program(self, 0, 0, "")

    def add(self, program: Program, verb: str, target: str = "") -> None:
        action = (verb, target)
        if action in program.seen or self._actions > 2 * _MOST_ACTIONS:
            return
        if self._actions > _MOST_ACTIONS and action in self._seen:
            return
        if verb != record.COMPLAINED:
            program.seen.add(action)
        if verb in _UNDOES:  # a file may be renamed and written anew, as a checkpoint often is
            program.seen.discard((_UNDOES[verb], target))
        self._seen.add(action)
        if verb == record.MISSED and not is_the_systems(target):
            program.misses.append(action)
        elif verb != record.MISSED:  # it may miss those again, and that time it may matter
            program.seen.difference_update(program.misses)
            program.misses.clear()
        program.last_verb = verb
        self._actions += 1
        self._write((program.number, verb, target))
        if self._actions == _MOST_ACTIONS:
            self.add(program, record.TRUNCATED)

    def _write(self, line: object) -> None:
        fd = os.open(self.file, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        try:
            os.write(fd, json.dumps(line).encode() + b"\n")
        finally:
            os.close(fd)

    def _name(self, path: str) -> str:
        """An absolute path as the record has it."""
        path = path.removeprefix(self._copy_root) or "/"
        for folder in self._names:
            if is_within(path, folder):
                return os.path.normpath("./" + path.removeprefix(folder))
        return os.path.normpath("/" + path.lstrip("/"))

    def _on_disk(self, pid: int, path: str) -> str:
        """An absolute path of a process's, as the watcher reaches it."""
        copy = self._copy_root + path.removeprefix(self._copy_root)
        is_copied = (status := look_at(copy)) and not is_placeholder(status)
        return copy if is_copied else f"/proc/{pid}/root{path.removeprefix(self._copy_root)}"

    def note_file_call(
        self, program: Program, call: Call, kind: FileCall, places: list[Place] | None
    ) -> Program:
        """Returns the program that the caller is from now on.

        `places` is None if a directory on the way is missing, and empty if nobody has looked yet.
        """
        if kind.effect == syscalls.CHANGE:
            return program
        if kind.name == "execve" and not call.read_string(call.arguments[0]):
            self.add(program, record.RAN_NOTHING)
            return program
        if kind.name == "execve":
            self._learn_the_directorys_name(call.pid)
        named = [_absolute(call.pid, folder, name) for folder, name, _ in named_paths(call, kind)]
        path, name = named[-1], self._name(named[-1])
        if _ROUTINE.match(name):
            return program
        self._note_complaint(program, call.pid)
        is_a_source = kind.effect == syscalls.OPEN and path.endswith(".py")
        if is_a_source and program.is_searching:
            program.import_failed = True
        program.is_searching = path in program.listed
        if places:
            exists = places[-1].status is not None
        else:
            exists = places is not None and os.path.lexists(f"/proc/{call.pid}/root{path}")
        if kind.effect == syscalls.REMOVE:
            if exists:
                self.add(program, record.REMOVED, name)
        elif kind.effect in (syscalls.RENAME, syscalls.LINK):
            self._note_new_name(program, kind, [self._name(each) for each in named], places)
        elif kind.effect == syscalls.CREATE:
            if not exists:
                self.add(program, record.MISSED if places is None else record.WROTE, name)
        elif kind.effect == syscalls.OPEN and (exists or _creates(call, kind, places)):
            self._note_opened(program, call.pid, path, open_flags(call, kind), exists=exists)
        elif not exists:
            self._note_missed(program, call.pid, path)
            if kind.effect == syscalls.OPEN and open_flags(call, kind) & os.O_CREAT:
                self.add(program, record.COULD_NOT_WRITE, name)
            elif program.is_a_shell and kind.effect != syscalls.LOOK:
                self.add(program, record.COULD_NOT_OPEN, name)
        elif kind.name.startswith("execve"):
            return self._note_started(program, call.pid, path)
        else:
            self.add(program, record.FOUND, name)
            if path.endswith(".py"):
                program.sources[path] = None
        return program

    def _learn_the_directorys_name(self, pid: int) -> None:
        if self._directory and os.path.samestat(os.stat(f"/proc/{pid}/cwd"), self._directory):
            name = paths.read_own_link(pid, "cwd").removeprefix(self._copy_root)
            if name not in self._names:
                self._names.append(name)

    def _note_new_name(
        self, program: Program, kind: FileCall, names: list[str], places: list[Place] | None
    ) -> None:
        old, new = names
        if places and not places[0].status:
            self.add(program, record.MISSED, old)
        elif places:
            if kind.effect == syscalls.RENAME:
                self.add(program, record.REMOVED, old)
            self.add(program, record.WROTE, new)

    def _note_missed(self, program: Program, pid: int, path: str) -> None:
        self.add(program, record.MISSED, self._name(path))
        if not os.path.isabs(self._name(path)):
            with contextlib.suppress(OSError):  # a link of the job's may lead to the user's files
                target = os.readlink(f"/proc/{pid}/root{path}")
                target = os.path.join(os.path.dirname(path), target)
                self.add(program, record.MISSED, self._name(target))

    def _note_opened(
        self, program: Program, pid: int, path: str, flags: int, *, exists: bool
    ) -> None:
        name, mode = self._name(path), flags & os.O_ACCMODE
        if flags & os.O_TMPFILE == os.O_TMPFILE:
            return
        if mode != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_EXCL):
            self.add(program, record.READ if exists else record.MISSED, name)
            if not exists:  # it gets an empty one, as SQLite does for a database
                self.add(program, record.COULD_NOT_OPEN, name)
        if mode != os.O_RDONLY or not exists:
            self.add(program, record.WROTE, name)
        elif flags & os.O_DIRECTORY:
            program.listed.add(path)
            program.is_searching = True
        elif path.endswith(".py"):
            program.sources[path] = None
            program.last_source = path
        elif ".so" in os.path.basename(name) and not os.path.isabs(name):
            self._note_needs(program, pid, path)

    def _note_started(self, parent: Program, pid: int, path: str) -> Program:
        name = self._name(path)
        if parent.pid == pid and parent.path == name and parent.last_verb in _OPENING:
            return parent  # the seal has made it repeat the call, for the working copy
        self._note_killed()
        self._programs += 1
        program = Program(self, self._programs, pid, name)
        verb = record.BECAME if parent.pid == pid else record.STARTED
        self.add(parent, verb, str(program.number))
        self._running[pid] = program
        self.add(program, record.RAN, name)
        interpreter = self._note_needs(program, pid, path)
        program.is_a_shell = os.path.basename(interpreter or name) in record.SHELLS
        modes = [_stream_status(pid, fd) for fd in range(3)]
        for status, piped in zip(modes, (record.PIPED_IN, record.PIPED_OUT), strict=False):
            if status and stat.S_ISFIFO(status.st_mode):
                self.add(program, piped, str(status.st_ino))
        if modes[1] and stat.S_ISREG(modes[1].st_mode):
            with contextlib.suppress(OSError, paths.OutOfSightError):
                self.add(program, record.REDIRECTED, self._name(paths.read_own_link(pid, "fd/1")))
        if not os.path.isabs(name) and not os.access(self._on_disk(pid, path), os.X_OK):
            self.add(program, record.NOT_EXECUTABLE)
        if _is_null(modes[2]):
            self.add(program, record.SILENCED)
        program.stderr_mark = self._stderr_mark(program, pid)
        return program

    def _note_needs(self, program: Program, pid: int, path: str) -> str:
        """Those that the kernel or the loader reads in the file. Returns a script's interpreter."""
        name, on_disk = self._name(path), self._on_disk(pid, path)
        with contextlib.suppress(OSError, ValueError, IndexError, struct.error):
            if not os.path.isfile(on_disk):
                return ""
            with open(on_disk, "rb") as file:
                head = file.read(_LONGEST_FIRST_LINE)
                if first_line := _INTERPRETER.match(head):
                    interpreter = os.fsdecode(first_line[1])
                    self.add(program, record.INTERPRETER, interpreter)
                    if not os.path.lexists(f"/proc/{pid}/root/{interpreter}"):
                        self.add(program, record.MISSED, interpreter)
                    return interpreter
                # A virtual environment that the job makes only links to this machine's Python.
                is_own = not os.path.isabs(name) and not is_the_systems(os.path.realpath(on_disk))
                if head.startswith(elf.MAGIC) and is_own:
                    with mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
                        needs = elf.needs(data)
                    if needs.machine != syscalls.ARCHITECTURE.audit_id & _ELF_MACHINE:
                        self.add(program, record.FOR_ANOTHER_CPU)
                    for library in needs.libraries:
                        self.add(program, record.LINKS, library)
                    if needs.glibc:
                        self.add(program, record.NEEDS_GLIBC, f"{needs.glibc} {name}")
        return ""

    def _stderr_mark(self, program: Program, pid: int) -> tuple[int, int] | None:
        """It changes when the program writes to stderr. None if that cannot be told."""
        status = _stream_status(pid, 2)
        if not status or (program.is_a_shell and _is_null(_stream_status(pid, 1))):
            return None  # as for `command -v NAME >/dev/null`, which only asks
        if stat.S_ISREG(status.st_mode):
            return status.st_ino, status.st_size
        if program.is_a_shell and status.st_ino == self._streamed_stderr:
            return pid, processes.write_calls(pid)  # a pipe has no size
        return None

    def _note_complaint(self, program: Program, pid: int) -> None:
        before, now = program.stderr_mark, self._stderr_mark(program, pid)
        program.stderr_mark = now
        has_grown = before and now and before[0] == now[0] and before[1] < now[1]
        if has_grown and program.last_verb != record.COMPLAINED:
            self.add(program, record.COMPLAINED)

    def note_exit(self, program: Program, pid: int, status: int) -> None:
        # The basic tools close their stderr as they exit, and their parent still has that file.
        is_closed = not (program.is_a_shell or _stream_status(pid, 2))
        self._note_complaint(program, processes.parent(pid) if is_closed else pid)
        if pid != program.pid:  # a fork of its own
            if status == record.COMMAND_NOT_FOUND and program.is_a_shell:
                self.add(program, record.COMPLAINED)
                self.add(program, record.FOUND_NO_COMMAND)
            return
        self._running.pop(pid, None)
        self._note_killed()
        if os.path.basename(os.readlink(f"/proc/{pid}/exe")).startswith("python"):
            self._note_imports(program, has_failed=status != 0)
        self.add(program, record.EXITED, str(status))

    def note_signal(self, sender: Program, target: int) -> None:
        """A target that is not positive is a group of processes. A container has its own pids."""
        is_known = target > 0 and len(self._names) == 1
        reached = (
            {target, *(each.pid for each in processes.descendants(target))} if is_known else ()
        )
        for pid, program in list(self._running.items()):
            if pid in reached or not (is_known or program is sender):
                self.add(program, record.SIGNALLED)

    def _note_killed(self) -> None:
        """A program that is gone, and made no call to exit, got a signal."""
        for pid, program in list(self._running.items()):
            if not os.path.exists(f"/proc/{pid}"):
                self._running.pop(pid, None)
                self.add(program, record.KILLED)

    def _note_imports(self, program: Program, *, has_failed: bool) -> None:
        def source(path: str) -> bytes:
            return python_imports.read_source(self._on_disk(program.pid, path))

        with open(f"/proc/{program.pid}/cmdline", "rb") as file:
            argv = file.read().split(b"\0")
        own = [
            path
            for path in program.sources
            if not os.path.isabs(self._name(path)) and "/lib/python" not in path
        ]
        if not os.path.isabs(program.path):  # a script, whose name may have no suffix
            own.insert(0, os.path.join(self._names[-1], program.path))
        flags = list(itertools.takewhile(lambda word: word.startswith(b"-"), argv[1:]))
        code = argv[1 + len(flags)] if flags and flags[-1].endswith(b"c") else b""
        texts = [code, *map(source, own[:_MOST_SOURCES])]
        wanted = [
            name for text in texts for name in python_imports.required(text, in_functions=False)
        ]
        for name in wanted:
            self.add(program, record.IMPORTED, name)
        if not has_failed:
            return
        # To print a traceback, Python opens the source that raised the error last.
        last = python_imports.required(
            source(program.last_source), in_functions=program.import_failed
        )
        there = python_imports.available(
            f"/proc/{program.pid}/root", program.listed, program.sources
        )
        for name in [name for name in (*last, *wanted) if name not in there]:
            self.add(program, record.LACKED_MODULE, name)


# The verbs with which a program's actions begin, before it has made a call of its own.
_OPENING = (
    *(record.RAN, record.INTERPRETER, record.LINKS, record.NEEDS_GLIBC),
    *(record.PIPED_IN, record.PIPED_OUT, record.SILENCED, record.NOT_EXECUTABLE),
    *(record.FOR_ANOTHER_CPU, record.REDIRECTED),
)


def _absolute(pid: int, directory: int, name: bytes) -> str:
    path = os.fsdecode(name)
    if path.startswith("/"):
        return path
    start = paths.read_own_link(pid, "cwd" if directory == AT_FDCWD else f"fd/{directory}")
    return os.path.join(start, path)


def _creates(call: Call, kind: FileCall, places: list[Place] | None) -> bool:
    return places is not None and bool(open_flags(call, kind) & os.O_CREAT)


def _stream_status(pid: int, fd: int) -> os.stat_result | None:
    try:
        return os.stat(f"/proc/{pid}/fd/{fd}")
    except OSError:
        return None


def _is_null(status: os.stat_result | None) -> bool:
    return status is None or status.st_rdev == _NULL_DEVICE
