"""Finding the statements of a submit file, in order to point at them and to replace them.

What they mean is left to condor_submit.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from personalpool.jobs.submit import repair
from personalpool.sites.findings import Finding

_ASSIGNMENT = re.compile(r"(\+?[\w.]+)\s*(@?=)\s*(.*)", re.DOTALL)
_QUEUE = re.compile(r"queue\b(?!\s*=)\s*(.*)", re.IGNORECASE | re.DOTALL)
_FOREACH = re.compile(r"(.*?)(?<![\w$(])(?:in|from|matching)(?![\w)])", re.IGNORECASE | re.DOTALL)
_COUNT = re.compile(r"\d+|\$\w*\([^)]*\)")


class Statement(NamedTuple):
    first: int  # line
    last: int
    name: str  # as it was written; "queue", or empty for one that is no assignment
    value: str

    @property
    def key(self) -> str:
        return canonical(self.name)


def canonical(command: str) -> str:
    """Most commands have a second spelling, as `RequestMemory` is `request_memory`."""
    return re.sub(r"^my\.", "+", command.lower()).replace("_", "")


def shown(path: str | Path) -> str:
    """A path as the user would write it here."""
    return os.path.normpath(path).removeprefix(os.getcwd().rstrip("/") + "/")


class WorkFile:
    """A submit file or a DAG. A description within a DAG keeps the DAG's line numbers."""

    def __init__(self, path: Path, text: str, *, is_inline: bool = False) -> None:
        self.path, self.text, self.is_inline = path, text, is_inline
        self.name, self.lines = shown(path), text.split("\n")
        self._places: dict[tuple[str, ...], int | None] = {}

    @classmethod
    def read(cls, path: Path) -> WorkFile:
        """Raises `OptionError` for a file that cannot be read."""
        return cls(path, repair.read(path, "submit file or DAG")[0])

    def logical_lines(self) -> Iterator[tuple[int, int, str]]:
        """Without comments, and joined where one ends in a backslash. Each with its first and
        last."""
        first, text = 0, ""
        for number, line in enumerate(map(str.strip, [*self.lines, ""]), 1):
            if line.startswith("#") or not (line or text):
                continue
            first, text = first or number, text + line
            if line.endswith("\\"):
                text = text[:-1]
            else:
                yield first, min(number, len(self.lines)), text
                first, text = 0, ""

    @functools.cached_property
    def statements(self) -> list[Statement]:
        found, lines = [], self.logical_lines()
        for first, last, text in lines:
            name, value, closing = "", text, ""
            if queue := _QUEUE.fullmatch(text):
                name, value = "queue", queue[1]
                closing = ")" if value.count("(") > value.count(")") else ""
            elif assignment := _ASSIGNMENT.fullmatch(text):
                name, value = assignment[1], assignment[3]
                closing = f"@{value}" if assignment[2] == "@=" else ""
            if closing:
                last = next((end for _, end, it in lines if it.startswith(closing)), last)
            found.append(Statement(first, last, name, value))
        return found

    @functools.cached_property
    def queues(self) -> list[Statement]:
        return [each for each in self.statements if each.name == "queue"]

    @functools.cached_property
    def has_includes(self) -> bool:
        others = (each.value for each in self.statements if not each.name)
        return any(re.match(r"(include|use)\b", text, re.IGNORECASE) for text in others)

    @functools.cached_property
    def may_run_commands(self) -> bool:
        """It cannot if all its statements are assignments, or queue statements with no macro."""
        return any(
            not each.name or (each.name == "queue" and re.search(r"[|$]", each.value))
            for each in self.statements
        )

    @functools.cached_property
    def _by_key(self) -> dict[str, Statement]:
        end = self.queues[-1].first if self.queues else len(self.lines)
        return {each.key: each for each in self.statements if each.first <= end}

    def get(self, command: str) -> Statement | None:
        """The last that sets it for a job."""
        return self._by_key.get(canonical(command))

    def value(self, command: str) -> str:
        return found.value if (found := self.get(command)) else ""

    def replaced(self, texts: Mapping[Statement, str]) -> str:
        lines = list(self.lines)
        for old, text in texts.items():
            lines[old.first - 1 : old.last] = [text, *[""] * (old.last - old.first)]
        return "\n".join(lines)

    def at(
        self, line: int | None, kind: str, cause: str, remedy: str, details: tuple[str, ...] = ()
    ) -> Finding:
        text = self.lines[line - 1].strip() if line else ""
        return Finding(kind, cause, remedy, details, self.name, line, text)

    def finding(
        self, kind: str, cause: str, remedy: str, *clues: str, details: tuple[str, ...] = ()
    ) -> Finding:
        """It points at the first of `clues` that the file has: a command, or else some text."""
        if clues not in self._places:
            self._places[clues] = next(filter(None, map(self._line_of, clues)), None)
        return self.at(self._places[clues], kind, cause, remedy, details)

    def _line_of(self, clue: str) -> int | None:
        if re.fullmatch(r"\w+", clue):
            found = self.get(clue) or self.get(f"+{clue}")
        else:
            found = next((it for it in self.statements[::-1] if clue and clue in it.value), None)
        return found.first if found else None


def queue_variables(queue: Statement) -> list[str]:
    """The macros that each of its items sets."""
    before = _FOREACH.match(queue.value)
    if not before:
        return []
    return re.findall(r"(?<![\w.])[A-Za-z_][\w.]*", re.sub(r"\$\w*\([^)]*\)", "", before[1])) or [
        "Item"
    ]


def is_plain(queue: Statement) -> bool:
    """Whether it has a count at most."""
    return not queue.value or bool(_COUNT.fullmatch(queue.value))
