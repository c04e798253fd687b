"""The statements of a submit file, as HTCondor's `config.cpp` and `submit_utils.cpp` find them."""

from __future__ import annotations

import functools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from personalpool.workfiles.text import BLANKS, WorkFile

QUEUE = "queue statement"  # in the place of a name. A macro may be called `queue`.

_ASSIGNMENT = re.compile(r"([^\s=:@]+)\s*(@?=)\s*(.*)", re.DOTALL | re.ASCII)
_QUEUE = re.compile(r"(?:queue|iter(?:a(?:te?)?)?)(?:\s+(?!=|\s)(.*))?", re.I | re.S | re.ASCII)
_INCLUDE = re.compile(r"@?(include|use)\b[^=]*:", re.IGNORECASE)
_INCLUDED_FILE = re.compile(r"@?include(?:\s+ifexists?)?\s*:\s*([^$|]+)", re.IGNORECASE)
_DIRECTIVE = re.compile(r"(if|elif|else|endif|@?include|@?use|@?error|@?warning)\b", re.IGNORECASE)
_LOOP = re.compile(
    r"(?P<before>.*?)(?<![^\s(])(?P<mode>in|from|matching)(?=[\s(]|$)\s*"
    r"(?:(?:files|dirs|any)(?=[\s(]|$)\s*|table(?:\([^)]*\)|(?=\s))\s*|\[[^]]*\]\s*)*(?P<items>.*)",
    re.IGNORECASE | re.DOTALL,
)
_VARIABLES = re.compile(r"(?<![\w.])[A-Za-z_][\w.,\s]*$")


class Loop(NamedTuple):
    """What a queue statement says after its count."""

    variables: list[str]  # the macros that each item sets
    mode: str  # "in", "from" or "matching"
    items: str  # the rest of its line: a list, patterns, a file's name or a command

    @property
    def has_items_below(self) -> bool:
        return self.items.startswith("(") and not self.items.endswith(")")

    @property
    def items_file(self) -> str:
        """Empty unless the items come from a file. The name may have macros."""
        is_a_name = not self.items.startswith("(") and not self.items.endswith("|")
        return self.items if self.mode == "from" and is_a_name else ""


class Statement(NamedTuple):
    first: int  # line
    last: int
    name: str  # as it was written. It is QUEUE, or empty for one that assigns nothing.
    value: str  # of a queue statement, the rest of its first line

    @property
    def key(self) -> str:
        return "queue" if self.name == QUEUE else canonical(self.name)

    @property
    def loop(self) -> Loop | None:
        """None for a queue statement that has a count at most, and for any other statement."""
        found = _LOOP.fullmatch(self.value) if self.name == QUEUE else None
        if not found:
            return None
        names = _VARIABLES.search(found["before"])
        variables = re.findall(r"[\w.]+", names[0]) if names else ["Item"]
        return Loop(variables, found["mode"].lower(), found["items"])

    @property
    def variables(self) -> list[str]:
        """The macros that each item of a queue statement sets."""
        return self.loop.variables if self.loop else []


@functools.lru_cache(maxsize=4096)
def canonical(command: str) -> str:
    """Most commands have a second spelling, as `RequestMemory` is `request_memory`."""
    return re.sub(r"^my\.", "+", command.lower()).replace("_", "")


class SubmitFile(WorkFile):
    KIND = "submit file"
    is_inline = False

    @classmethod
    def inline(cls, dag: Path, first_line: int, lines: list[str]) -> SubmitFile:
        """A description within a DAG. It keeps the DAG's line numbers."""
        description = cls(dag, "\n" * (first_line - 1) + "".join(f"{line}\n" for line in lines))
        description.is_inline = True
        return description

    def _logical_lines(self) -> Iterator[tuple[int, int, str]]:
        """Without comments, and joined where one ends in a backslash. With its first and last."""
        body = self.text.lstrip("\n")  # a description in a long DAG begins with many empty lines
        start, lines = len(self.text) - len(body) + 1, body.split("\n")
        first, parts = 0, list[str]()
        for number, line in enumerate([*lines, ""], start):
            line = line.strip(BLANKS)
            if line.startswith("#") and any(parts):
                # Of a comment within a continued line, HTCondor keeps the last byte. So the line
                # goes on only if the comment ends in a backslash too.
                line = os.fsdecode(os.fsencode(line)[-1:])
            elif not line and parts and parts[-1].endswith("\\"):
                line = parts.pop()  # it ended in two backslashes, and each joins one line
            elif line.startswith("#") or not (line or first):
                continue
            first = first or number
            parts.append(line.removesuffix("\\"))
            if line.endswith("\\"):
                continue
            if text := "".join(parts):
                yield first, min(number, start + len(lines) - 1), text
            first, parts = 0, []

    @functools.cached_property
    def statements(self) -> list[Statement]:
        found, lines = [], self._logical_lines()

        def lines_until(closing: str) -> list[tuple[int, int, str]]:
            """With the closing one, if there is one."""
            taken = []
            for line in lines:
                taken.append(line)
                if line[2].startswith(closing):
                    break
            return taken

        for first, last, text in lines:
            statement, body = Statement(first, last, "", text), []
            if queue := _QUEUE.fullmatch(text):
                statement = Statement(first, last, QUEUE, queue[1] or "")
                body = lines_until(")") if statement.loop and statement.loop.has_items_below else []
            elif assignment := _ASSIGNMENT.fullmatch(text):
                name, operator, value = assignment.groups()
                if operator == "@=":
                    body = lines_until(f"@{value}")
                    value = "\n".join(text for _, _, text in body[:-1])
                if name.startswith("-"):  # it takes an attribute away, whatever follows
                    name, value = f"+{name[1:]}", ""
                statement = Statement(first, last, name, value)
            found.append(statement._replace(last=body[-1][1]) if body else statement)
        return found

    @functools.cached_property
    def queues(self) -> list[Statement]:
        return [each for each in self.statements if each.name == QUEUE]

    @functools.cached_property
    def has_includes(self) -> bool:
        return any(_INCLUDE.match(each.value) for each in self.statements if not each.name)

    @functools.cached_property
    def may_run_commands(self) -> bool:
        """It cannot if it has only assignments, and queue statements with no macro and no pipe."""
        return any(
            not each.name or (each.name == QUEUE and re.search(r"[|$]", each.value))
            for each in self.statements
        )

    @functools.cached_property
    def _by_key(self) -> dict[str, Statement]:
        end = self.queues[-1].first if self.queues else math.inf
        return {each.key: each for each in self.statements if each.first <= end}

    def get(self, command: str) -> Statement | None:
        """The last statement that sets it for a job."""
        return self._by_key.get(canonical(command))

    def value(self, command: str) -> str:
        return found.value if (found := self.get(command)) else ""

    @staticmethod
    def is_directive(statement: Statement) -> bool:
        """Whether it is an include, or a line of an `if`."""
        return not statement.name and bool(_DIRECTIVE.match(statement.value))

    def included(self) -> list[str]:
        """The files that it includes by a plain name."""
        found = (_INCLUDED_FILE.fullmatch(each.value) for each in self.statements if not each.name)
        return [each[1] for each in found if each]

    def lines_of(self, statement: Statement) -> list[str]:
        return self.lines[statement.first - 1 : statement.last]
