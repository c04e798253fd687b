"""Reading a record as the programs that ran, each with what it missed and how it ended."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from personalpool.seal import record
from personalpool.seal.record import Record

# Every machine of every site has these.
BASIC_TOOLS = frozenset(
    """
    [ arch awk base64 basename bunzip2 bzip2 cat chgrp chmod chown cksum cmp comm cp cut date dd df
    diff dirname du echo egrep env expr false fgrep find fold free gawk getconf getent grep groups
    gunzip gzip head hostname id join kill ldconfig ldd ln locale ls lscpu mawk md5sum mkdir mkfifo
    mktemp mv nice nl nohup nproc od paste printenv printf ps pwd readlink realpath rev rm rmdir sed
    seq setsid sha1sum sha256sum shuf sleep sort split stat stdbuf sync tac tail tar tee test time
    timeout touch tr true truncate tty uname uniq unlink uptime wc which whoami xargs xz yes zcat
    sh dash bash
    """.split()  # noqa: SIM905
)
_INTERPRETER = re.compile(r"(python|perl|ruby|node|julia|java|R|Rscript|octave)[\d.]*")
_CONFIGURING = ("configure", "config.status", "libtool")
_SUCCESSES = (record.FOUND, record.READ, record.WROTE, record.RAN)


class Software(NamedTuple):
    kind: str  # as a user would call it
    name: str


# Where the loader, a shell, Perl, R and a compiler look for what they search.
_SEARCHED = {
    "library": re.compile(r"(?:.*/)?(lib[^/]+\.so(?:\.\d+)*)"),
    "program": re.compile(r"(?:.*/)?s?bin/([^/]+)"),
    "Perl module": re.compile(r"(?:.*/)?([^/]+)\.pmc?"),
    "R package": re.compile(r"(?:.*/)?([^/]+)/(?:DESCRIPTION|Meta/package\.rds)"),
    "header": re.compile(r".*/include/(?:[^/]+/)*([^/]+\.h(?:pp)?)"),
}


def software_at(path: str) -> Software | None:
    """What a program would be searching for, if it looked at this path."""
    for kind, pattern in _SEARCHED.items():
        if found := pattern.fullmatch(path):
            return Software(kind, found[1])
    return None


def is_a_search(path: str) -> bool:
    sought = software_at(path)
    return sought is not None and (os.path.isabs(path) or sought.kind != "program")


@dataclass(eq=False)
class Program:
    path: str
    parent: Program | None  # that started it, or became it
    interpreter: str = ""
    status: int | None = None
    successor: Program | None = None  # that it became
    marks: set[str] = field(default_factory=set)  # the verbs that it has
    missed: list[str] = field(default_factory=list)
    # What it missed just before it complained or failed, with nothing found in between.
    missed_last: list[str] = field(default_factory=list)
    pipes: dict[str, str] = field(default_factory=dict)  # by PIPED_IN and PIPED_OUT
    lacked_modules: list[str] = field(default_factory=list)
    found_software: set[Software] = field(default_factory=set)
    could_not_open: set[str] = field(default_factory=set)
    could_not_write: list[str] = field(default_factory=list)
    _recent: list[str] = field(default_factory=list)
    _missed_before_no_command: int = 0  # how many of `missed`

    def ancestors(self) -> Iterator[Program]:
        parent = self.parent
        while parent:
            yield parent
            parent = parent.parent

    @property
    def name(self) -> str:
        return os.path.basename(self.path)

    @property
    def is_own(self) -> bool:
        """Whether the job brought it or made it."""
        return not os.path.isabs(self.path)

    @property
    def is_a_shell(self) -> bool:
        return os.path.basename(self.interpreter or self.path) in record.SHELLS

    @property
    def is_an_interpreter(self) -> bool:
        return _INTERPRETER.fullmatch(self.name) is not None

    @property
    def is_basic(self) -> bool:
        return not self.is_own and self.name in BASIC_TOOLS

    @property
    def only_tidies(self) -> bool:
        """Such a program does not want what it looks for, and its failure does no harm."""
        return self.is_basic and self.name in ("rm", "rmdir", "mkdir", "touch")

    @property
    def only_probes(self) -> bool:
        """Whether it is part of a `configure` that succeeded, which tries much that fails."""
        line = (self, *self.ancestors())
        return any(each.name in _CONFIGURING and each.last.status == 0 for each in line)

    @property
    def only_said_no(self) -> bool:
        """As a helper does whose status is tested: it exits with 1, and writes nothing."""
        return self.status == 1 and not self.marks & {
            record.COMPLAINED,
            record.WROTE,
            record.PIPED_OUT,
        }

    @property
    def is_a_step(self) -> bool:
        """Whether the job's scripts ran it. Other programs try things, and deal with failures."""
        return all(
            (each.is_a_shell and each.is_own) or each.is_basic or each.successor
            for each in self.ancestors()
        )

    @property
    def found_no_command(self) -> bool:
        """For the shell of a call like `os.system`."""
        has_complained = record.COMPLAINED in self.marks
        return self.is_a_shell and self.status == record.COMMAND_NOT_FOUND and has_complained

    @functools.cached_property
    def searched_names(self) -> set[str]:
        """Of the programs, libraries and modules that it searched for."""
        return {os.path.basename(path) for path in self.missed if is_a_search(path)}

    @property
    def last(self) -> Program:
        """What its process ended as."""
        return self.successor.last if self.successor else self

    @property
    def was_killed(self) -> bool:
        return record.KILLED in self.marks

    @property
    def has_failed(self) -> bool:
        return bool(self.status) or self.was_killed

    @property
    def has_ended(self) -> bool:
        return self.status is not None or self.was_killed or self.successor is not None


def read(one: Record) -> list[Program]:
    """In the order in which they started."""
    by_number: dict[int, Program] = {}
    parents: dict[int, tuple[Program, str]] = {}
    for number, verb, target in one.actions:
        if verb == record.RAN:
            parent, how = parents.get(number, (None, ""))
            by_number[number] = Program(target, parent)
            if parent and how == record.BECAME:
                parent.successor = by_number[number]
        elif program := by_number.get(number):
            if verb in (record.STARTED, record.BECAME):
                parents[int(target)] = (program, verb)
            _follow(program, verb, target)
    if shells := [each for each in by_number.values() if each._missed_before_no_command]:
        found = set(map(os.path.basename, one.targets(record.FOUND, record.RAN)))
        for shell in shells:
            _add_the_search_in_vain(shell, found)
    return list(by_number.values())


def _add_the_search_in_vain(shell: Program, found: set[str]) -> None:
    """After a search, bash opens the command's files, and may search for the rest of a pipeline."""
    missed = shell.missed[: shell._missed_before_no_command]
    names = (os.path.basename(path) for path in reversed(missed))
    command = next((name for name in names if name not in found), "")
    search = [path for path in missed if os.path.basename(path) == command]
    shell.missed_last += [path for path in search if path not in shell.missed_last]


def _follow(program: Program, verb: str, target: str) -> None:
    program.marks.add(verb)
    if verb == record.INTERPRETER:
        program.interpreter = target
    elif verb == record.LACKED_MODULE:
        program.lacked_modules.append(target)
    elif verb in (record.PIPED_IN, record.PIPED_OUT):
        program.pipes[verb] = target
    elif verb == record.EXITED:
        program.status = int(target)
    elif verb == record.MISSED:
        program.missed.append(target)
        program._recent.append(target)
    elif verb == record.COULD_NOT_OPEN:
        program.could_not_open.add(target)
    elif verb == record.COULD_NOT_WRITE:
        program.could_not_write.append(target)
        if program.is_a_shell and target in program._recent:  # a redirection is no mere try
            program._recent.remove(target)
            program.missed_last.append(target)
    elif verb in (record.FOUND, record.READ) and (software := software_at(target)):
        program.found_software.add(software)
    elif verb == record.FOUND_NO_COMMAND:
        program._missed_before_no_command = len(program.missed)
    if verb == record.COMPLAINED and program.is_a_shell:
        # After a mere test, as with `[ -f FILE ]`, it may only be talking, or tracing itself.
        recent, program._recent = program._recent, []
        for path in recent:
            (program.missed_last if _was_needed(program, path) else program._recent).append(path)
    elif verb in (record.COMPLAINED, record.KILLED) or (verb == record.EXITED and program.status):
        program.missed_last += program._recent
        program._recent.clear()
    elif _is_progress(program, verb, target):
        program._recent.clear()


def _was_needed(shell: Program, path: str) -> bool:
    """Of the shells, only bash is known to show which of its searches was for a command to run."""
    is_bash = os.path.basename(shell.interpreter or shell.path) == "bash"
    return path in shell.could_not_open or (is_a_search(path) and not is_bash)


def _is_progress(program: Program, verb: str, path: str) -> bool:
    """On its way out, a program may read the system's files, and look at those that it made."""
    if verb in (record.STARTED, record.BECAME):
        return program.is_a_shell  # R, for one, runs `rm` as it exits
    if verb not in _SUCCESSES:
        return False
    is_the_jobs = not os.path.isabs(path) and (verb != record.FOUND or program.is_a_shell)
    return is_the_jobs or software_at(path) is not None


def from_the_first(programs: list[Program], name: str) -> list[Program]:
    """The first program of that name and all that come from it, without Apptainer's own."""
    first = next((each for each in programs if each.name == name), None)
    kept = {first: None} if first else {}
    for program in programs:
        if program.parent in kept:
            kept[program] = None
    if first:
        first.parent = None
    return list(kept)
