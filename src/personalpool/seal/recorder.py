"""Telling which sealed processes are the work's, and handing their calls to their recordings."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import struct
from typing import NamedTuple

from personalpool.seal import paths, record, syscalls
from personalpool.seal.file_calls import named_paths
from personalpool.seal.paths import OutOfSightError, Place
from personalpool.seal.record import Start
from personalpool.seal.recording import Program, Recording
from personalpool.seal.seccomp import Call
from personalpool.seal.syscalls import FileCall
from personalpool.slot import setup
from personalpool.slot.job import ABOUT_TO_START
from personalpool.slot.setup import is_within
from personalpool.system import processes, starters

CALLS = ("exit_group", "kill")
# A process may end at any moment, or let nobody look into it. Its call is answered all the same.
_UNSEEN = (OSError, OutOfSightError, OverflowError, ValueError, struct.error)
_MOST_STRINGS = 1000  # of a command line or an environment
_MOST_KNOWN = 500  # processes, before those that have ended are forgotten


class _Known(NamedTuple):
    inode: int  # of its directory in /proc, which is quick to ask for and rarely changes
    started: str  # which differs when a pid is used again
    process: int  # to which the thread belongs
    program: Program | None  # None for one of HTCondor's or ours
    adopts_for: Program | None = None  # a job wrapper adopts its job's orphans


class Recorder:
    def __init__(self, root: str) -> None:
        self._root, self._copy_root = root, setup.working_copy_dir(root)
        self._known: dict[int, _Known] = {}
        self._most_known, self._numbers = _MOST_KNOWN, itertools.count()
        os.makedirs(record.directory(root), exist_ok=True)

    def note_file_call(self, call: Call, kind: FileCall, places: list[Place] | None) -> None:
        with contextlib.suppress(*_UNSEEN):
            caller = self._look_up(call.pid)
            program = caller.program or self._begin(call, kind)
            if program:
                program = program.recording.note_file_call(program, call, kind, places)
                if program is not caller.program:
                    self._known[call.pid] = caller._replace(program=program)

    def note_call(self, call: Call) -> None:
        """For one of `CALLS`."""
        with contextlib.suppress(*_UNSEEN):
            caller = self._look_up(call.pid)
            program = caller.program
            if program and call.number == syscalls.NUMBERS["exit_group"]:
                program.recording.note_exit(program, caller.process, call.integer(0) & 0xFF)
            elif program and call.integer(1):
                program.recording.note_signal(program, call.integer(0))

    def note_connection(self, pid: int, address: str) -> None:
        with contextlib.suppress(*_UNSEEN):
            if program := self._look_up(pid).program:
                program.recording.add(program, record.CONNECTED, address)

    def _look_up(self, pid: int) -> _Known:
        """A new thread or fork is part of the program that made it."""
        inode, known = os.stat(f"/proc/{pid}").st_ino, self._known.get(pid)
        if known and known.inode == inode:
            return known
        started = processes.start_time(pid)
        if known and known.started == started:
            known = known._replace(inode=inode)
        else:
            process, parent = processes.process_and_parent(pid)
            program = None
            if process != pid:
                program = self._look_up(process).program
            elif parent not in (0, 1, os.getpid()):
                above = self._look_up(parent)
                program = above.program or above.adopts_for
            known = _Known(inode, started, process, program)
            self._forget_the_ended()
        self._known[pid] = known
        return known

    def _forget_the_ended(self) -> None:
        if len(self._known) > self._most_known:
            for pid in list(self._known):
                if not os.path.exists(f"/proc/{pid}"):
                    self._known.pop(pid, None)
            self._most_known = len(self._known) + _MOST_KNOWN

    def _begin(self, call: Call, kind: FileCall) -> Program | None:
        """A recording begins if this is the first call of a job or of a DAG's script."""
        if kind.name in ("access", "faccessat"):
            if named_paths(call, kind)[0][1] == os.fsencode(ABOUT_TO_START):
                return self._begin_a_job(call.pid)
        elif kind.name == "execve":
            return self._begin_on_the_access_point(call)
        return None

    def _begin_a_job(self, pid: int) -> Program:
        """The caller is the job wrapper's child or, in the local universe, the wrapper itself."""
        parent = processes.parent(pid)
        is_in_a_slot = processes.name(parent) != "condor_starter"
        starter = processes.parent(parent) if is_in_a_slot else parent
        directory = paths.read_own_link(pid, "cwd").removeprefix(self._copy_root)
        sandbox = starters.scratch_dir(starter) if is_in_a_slot else ""
        start = Start(starters.global_job_id(starter), sandbox, directory, [])
        program = self._new_recording(start).before_the_first_program(pid)
        if is_in_a_slot:
            self._known[parent] = self._look_up(parent)._replace(adopts_for=program)
        return program

    def _begin_on_the_access_point(self, call: Call) -> Program | None:
        """For a DAG's script, and for a job in the scheduler universe."""
        parent = processes.Process.with_pid(processes.parent(call.pid))
        launcher = _htcondors_program(parent.argv) if parent else ""
        if launcher not in ("condor_dagman", "condor_schedd"):
            return None
        path = os.fsdecode(call.read_string(call.arguments[0]))
        is_the_pools = is_within(path, self._root) and not is_within(path, self._copy_root)
        argv = _strings(call, call.arguments[1])
        if is_the_pools or _htcondors_program([path, *argv[1:]]):
            return None
        job = ""
        if launcher == "condor_schedd":
            variables = dict(each.partition("=")[::2] for each in _strings(call, call.arguments[2]))
            if not (job := variables.get("CONDOR_ID", "")):
                return None
        directory = paths.read_own_link(call.pid, "cwd").removeprefix(self._copy_root)
        start = Start(job, "", directory, argv)
        recording = self._new_recording(start)
        for fd in (1, 2):
            if os.readlink(f"/proc/{call.pid}/fd/{fd}") == os.devnull:
                with open(record.stream_file(recording.file, fd), "ab") as file:
                    call.replace_descriptor(fd, file.fileno())
        return recording.before_the_first_program(call.pid)

    def _new_recording(self, start: Start) -> Recording:
        name = f"{next(self._numbers):09}-{os.getpid()}.jsonl"
        file = os.path.join(record.directory(self._root), name)
        return Recording(file, start, self._copy_root)


def _htcondors_program(argv: list[str]) -> str:
    """Its name, if that is what runs. On a fast clock, it may be an argument of the loader."""
    names = [os.path.basename(word) for word in argv]
    candidates = names if names and names[0].startswith("ld-linux") else names[:1]
    return next((name for name in candidates if re.fullmatch(r"condor_\w+", name)), "")


def _strings(call: Call, address: int) -> list[str]:
    """An array of C strings that ends with a null pointer."""
    strings = []
    for index in range(_MOST_STRINGS if address else 0):
        [pointer] = struct.unpack("Q", call.read(address + 8 * index, 8))
        if not pointer:
            break
        strings.append(os.fsdecode(call.read_string(pointer)))
    return strings
