"""What a verdict on one job or script may rest on. It is plain data, to judge with no I/O."""

from __future__ import annotations

import enum
import functools
import os
from dataclasses import dataclass, field
from typing import NamedTuple

from personalpool.seal import record
from personalpool.seal.record import Record
from personalpool.sites.rehearse import programs
from personalpool.sites.rehearse.programs import Program, Software

_PLACE_FILES = ("tar", "unzip", "cp", "mv", "chmod")


class AtHome(enum.Enum):
    """What the user has at a path that the job could not see."""

    FILE = enum.auto()
    DIRECTORY = enum.auto()
    ONLY_ITS_DIRECTORY = enum.auto()


class Weight(enum.Enum):
    FAILURE = enum.auto()  # it holds at the site too
    LACK = enum.auto()  # of this machine's, so that the verdict is unknown
    WARNING = enum.auto()


class Cause(NamedTuple):
    """A finding that has no line yet. It will point at the first of `clues` in the file."""

    weight: Weight
    kind: str
    text: str
    remedy: str
    clues: tuple[str, ...] = ("executable",)
    program: Program | None = None  # whose trouble this explains


@dataclass(frozen=True)
class Evidence:
    records: list[Record]  # of its starts in its last sandbox
    succeeded: bool
    signal: int | None = None

    # From its description.
    executable: str = ""  # its name
    sent: tuple[str, ...] = ()  # transfer_input_files
    not_inputs: frozenset[str] = frozenset()  # the names of its outputs, streams and log
    wants_a_gpu: bool = False
    has_a_path: bool = False  # the variable

    # From its slot.
    in_a_slot: bool = True
    in_a_container: bool = False
    image: str = ""  # as the job names it
    has_a_stand_in: bool = False  # in the place of that image
    arrived: tuple[str, ...] = ()
    stood_in: frozenset[str] = frozenset()  # the names of the inputs that stand-ins served
    credentials: frozenset[str] = frozenset()  # the pretend ones, as the record names them
    brings_back_a_file: bool = False  # that is not empty
    had_the_network: bool = False

    # From this machine, after the run.
    at_home: dict[str, AtHome] = field(default_factory=dict)
    unserved: frozenset[str] = frozenset()  # missed paths on the site's file systems
    served: tuple[str, ...] = ()  # directories that are the site's or HTCondor's own
    users_software: frozenset[Software] = frozenset()  # that the caller has, and the job had not
    modules_at_home: dict[str, str] = field(default_factory=dict)  # each with its file
    environment: str = ""  # the directory of the environment whose interpreter is the executable
    own_glibc: str = ""

    # From the profile.
    systems: dict[str, str] = field(default_factory=dict)  # on which it may run, with their glibc
    shares_homes: bool = False  # with its machines

    @functools.cached_property
    def starts(self) -> list[list[Program]]:
        """The programs of each start. The first of each is the job's executable."""
        starts = map(programs.read, self.records)
        if self.in_a_container:
            return [programs.from_the_first(each, self.executable) for each in starts]
        return list(starts)

    @functools.cached_property
    def programs(self) -> list[Program]:
        return [program for start in self.starts for program in start]

    @property
    def last_status(self) -> int | None:
        """That with which the executable exited in its last start."""
        return self.starts[-1][0].last.status if self.starts and self.starts[-1] else None

    def targets(self, *verbs: str) -> list[str]:
        return record.targets_of(self.records, *verbs)

    @functools.cached_property
    def present(self) -> set[str]:
        """The paths that were there at some time."""
        return set(self.targets(record.FOUND, record.READ, record.WROTE, record.RAN))

    @functools.cached_property
    def own_paths(self) -> dict[str, None]:
        """Those that arrived or were present in the job's own directory, sorted."""
        own = (path for path in (*self.present, *self.arrived) if not os.path.isabs(path))
        return dict.fromkeys(sorted(own))

    @functools.cached_property
    def arrived_by_name(self) -> dict[str, str]:
        """The first that arrived with each base name."""
        return {os.path.basename(path): path for path in reversed(self.arrived)}

    @functools.cached_property
    def found_software(self) -> set[Software]:
        """Without what was only put in its place."""
        users = [each for each in self.programs if each.name not in _PLACE_FILES]
        found = {software for each in users for software in each.found_software}
        return found | {Software("program", each.name) for each in self.programs}

    def is_a_helper(self, program: Program) -> bool:
        """Whether a program of the job's, such as Python, ran it for the job's own ends.

        Libraries try tools and deal with failures, but not tools that the job has brought, and not
        on the job's files.
        """
        has_missed_a_file = any(not os.path.isabs(path) for path in program.missed_last)
        if not (self._was_sent(program) or (program.is_basic and has_missed_a_file)):
            return False
        return all(
            each.is_an_interpreter or self._was_sent(each) or each.is_basic or each.successor
            for each in program.ancestors()
        )

    def _was_sent(self, program: Program) -> bool:
        return program.path == self.executable or program.path in self.arrived

    def is_telling(self, program: Program) -> bool:
        """Whether what it missed last is a mishap. If not, it was only trying."""
        has_complained = record.COMPLAINED in program.marks
        if program.only_probes or not (program.has_failed or program.is_a_shell):
            return False
        if self.succeeded:
            if program.is_a_shell and program.only_said_no:
                return False
            is_heard = record.SILENCED not in program.marks and program.name != "which"
            is_the_jobs = program.is_a_step or program.found_no_command or self.is_a_helper(program)
            return is_the_jobs and is_heard
        return program.is_a_step or has_complained or program is self.programs[-1]


def is_a_dotfile(path: str) -> bool:
    """Or within one. Programs look for their settings and caches there, and do without."""
    return any(part.startswith(".") and part != ".." for part in path.split(os.sep))
