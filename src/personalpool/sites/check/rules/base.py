"""What a rule is, and the forms that a remedy takes."""

from __future__ import annotations

import enum
import inspect
import re
import shlex
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from personalpool.sites import places
from personalpool.sites.check.dry_jobs import DryJob
from personalpool.sites.check.job_files import Use
from personalpool.sites.check.subject import Subject
from personalpool.workfiles.dag import DagStatement
from personalpool.workfiles.submit import Statement, SubmitFile
from personalpool.workfiles.text import WorkFile


class Severity(enum.Enum):
    ERROR = "error"  # it is certain, and fails the check
    WARNING = "warning"
    UNKNOWN = "unknown"  # the work cannot be checked
    NOTE = "note"  # a check lists it as not checked, and a rehearsal cannot run


class Problem(NamedTuple):
    """One place at which a rule fires."""

    file: WorkFile
    line: int | None  # None if the file has no such line yet
    cause: str
    remedy: str
    job: str = ""  # the label of a job that has the problem


def at(file: WorkFile, statement: Statement | None, cause: str, remedy: str) -> Problem:
    return Problem(file, statement.first if statement else None, cause, remedy)


def in_dag(statement: DagStatement, cause: str, remedy: str) -> Problem:
    return Problem(statement.file, statement.line.first, cause, remedy)


def at_job(job: DryJob, cause: str, remedy: str, *commands: str) -> Problem:
    """It points at the first of `commands` that the job's file has."""
    return Problem(job.source, places.line_of(job.source, *commands), cause, remedy, job.label)


def at_use(use: Use, cause: str, remedy: str) -> Problem:
    return at_job(use.job, cause, remedy, use.command)


# A remedy ends with one of these, wherever the right line can be known.
DELETE = "Delete this line."


def write(line: str) -> str:
    """The line takes the place of the finding's statement."""
    return f"Write: {line}"


def with_value(statement: Statement, value: str) -> str:
    return write(f"{statement.name} = {value}")


def with_command(statement: Statement, command: str) -> str:
    return sentences(f"Did you mean {command}?", write(f"{command} = {statement.value}"))


def with_text(file: SubmitFile, command: str, old: str, new: str) -> str:
    """The remedy is empty if the old text is not in that command's line, as when a macro has it."""
    statement = file.get(command)
    if not statement:
        return ""
    value = replace_word(statement.value, old, new)
    return with_value(statement, value) if value != statement.value else ""


def replace_word(text: str, old: str, new: str) -> str:
    """Unlike `str.replace`, this leaves the `a.csv` in `data.csv` alone."""
    not_within_a_word = r"(?!(?<=\w)\w)"
    return re.sub(not_within_a_word + re.escape(old) + not_within_a_word, lambda _: new, text)


def add(line: str) -> str:
    """The line goes above the queue statement, or at the end of a file that has none."""
    return f"Add: {line}"


def run(*command: object) -> str:
    return f"Run: {shlex.join(map(str, command))}"


def give(option: str) -> str:
    return f"Give: {option}"


def sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


Find = Callable[[Subject], Iterable[Problem]]
_EXAMPLE = re.compile(r"^Example(?: for (.+))?:\n", re.MULTILINE)
_FILE_NAME = re.compile(r"^==> (.+) <==\n", re.MULTILINE)


@dataclass(frozen=True)
class Rule:
    """The docstring of `find` has a line that sums it up, then the reason, and then an example.

    The example is a file `job.sub`, or several that each begin with `==> NAME <==`, of which the
    first is checked. It may use `job.sh` and `data.csv`. `Example for OPTIONS:` gives options.
    """

    name: str
    severity: Severity
    kind: str  # of its findings
    find: Find

    @property
    def _parts(self) -> list[str]:
        return _EXAMPLE.split(inspect.getdoc(self.find) or "")

    @property
    def summary(self) -> str:
        return self._parts[0].partition("\n")[0]

    @property
    def reason(self) -> str:
        return self._parts[0].partition("\n")[2].strip()

    @property
    def example_options(self) -> list[str]:
        return shlex.split(self._parts[1] or "")

    @property
    def example_files(self) -> dict[str, str]:
        unnamed, *named = _FILE_NAME.split(textwrap.dedent(self._parts[2]) + "\n")
        return dict(zip(named[::2], named[1::2], strict=True)) if named else {"job.sub": unnamed}


RULES: dict[str, Rule] = {}


def rule(name: str, severity: Severity, kind: str) -> Callable[[Find], Find]:
    def register(find: Find) -> Find:
        RULES[name] = Rule(name, severity, kind, find)
        return find

    return register
