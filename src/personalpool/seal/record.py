"""The record of what one start of a job, or one DAG script, did. `recording` writes it.

Each is a file of JSON lines: a `Start`, and then an `Action` on each line.
"""

from __future__ import annotations

import glob
import json
import os
from typing import NamedTuple

from personalpool.seal import plan as plans

# The verbs whose target is a path.
MISSED = "missed"  # it looked for the path, and nothing was there
FOUND = "found"  # it looked, and did not open it
# Each follows a miss, and says that it was more than a look.
COULD_NOT_OPEN = "could-not-open"  # a shell tried to read, enter or run it, or a program to edit it
COULD_NOT_WRITE = "could-not-write"  # its directory is missing
READ, WROTE, REMOVED = "read", "wrote", "removed"  # a rename removes one name and writes another
REDIRECTED = "redirected"  # its stdout is this file
RAN = "ran"  # the first action of each program
# The others.
CONNECTED = "connected"  # it tried an address of the internet's, like 192.0.2.1:443
COMPLAINED = "complained"  # it has just written to stderr. What it wrote is not read.
EXITED = "exited"  # with a status
STARTED = "started"  # the program with that number, in a new process
BECAME = "became"  # it went on as the program with that number
INTERPRETER = "interpreter"  # that its first line names
KILLED = "killed"  # by a signal
SIGNALLED = "signalled"  # another of the job's programs sent it one
PIPED_IN, PIPED_OUT = "piped-in", "piped-out"  # its stdin or stdout, with the number of the pipe
FOUND_NO_COMMAND = "found-no-command"  # a shell's fork gave up. dash does not fork for that.
FOR_ANOTHER_CPU = "for-another-cpu"  # its file is a binary that this machine cannot run
NOT_EXECUTABLE = "not-executable"  # its file lacks the permission, so it never began
SILENCED = "silenced"  # its stderr is /dev/null
LINKS = "links"  # a binary of the job's own names this shared library
NEEDS_GLIBC = "needs-glibc"  # like "2.34 bin/sim", for a binary of the job's own
IMPORTED = "imported"  # a Python source of the job's own names this module
LACKED_MODULE = "lacked-module"  # Python failed, and a module that it had to import was nowhere
RAN_NOTHING = "ran-nothing"  # it tried to run a program with an empty name
TRUNCATED = "truncated"  # the record is full, so that it lacks much of what came later

COMMAND_NOT_FOUND = 127  # a shell's exit status
SHELLS = ("sh", "dash", "bash", "zsh", "ksh", "csh", "tcsh", "ash", "busybox")


class Start(NamedTuple):
    job: str  # a GlobalJobId, or like 12.0 in the scheduler universe. Empty for a DAG's script.
    sandbox: str  # the job's scratch directory. Empty outside a slot.
    directory: str  # in which it started
    argv: list[str]  # of a script


class Action(NamedTuple):
    program: int  # each program that is run gets the next number, and its forks share that
    verb: str
    target: str  # a path in the starting directory is relative to it


class Record(NamedTuple):
    start: Start
    actions: list[Action]
    file: str = ""

    @property
    def sandbox(self) -> str:
        return self.start.sandbox

    def targets(self, *verbs: str) -> list[str]:
        """Each once, in order."""
        return list(dict.fromkeys(each.target for each in self.actions if each.verb in verbs))


def targets_of(records: list[Record], *verbs: str) -> list[str]:
    return list(dict.fromkeys(name for each in records for name in each.targets(*verbs)))


def directory(root: str) -> str:
    return os.path.join(plans.directory(root), "records")


def stream_file(record_file: str, fd: int) -> str:
    """Has what a script wrote to its stdout or its stderr, which DAGMan discards."""
    return f"{record_file}.{fd}"


def read_all(root: str) -> list[Record]:
    """In the order in which they began."""
    records = []
    for name in sorted(glob.glob(os.path.join(glob.escape(directory(root)), "*.jsonl"))):
        with open(name, "rb") as file:
            lines = [json.loads(line) for line in file if line.endswith(b"\n")]
        if lines:
            records.append(Record(Start(*lines[0]), [Action(*each) for each in lines[1:]], name))
    return records
