"""Dropping a rule's findings, for all the work or for one statement."""

from __future__ import annotations

import re
from collections.abc import Iterable

from personalpool.errors import OptionError
from personalpool.sites.check.rules import RULES
from personalpool.sites.check.work import Work
from personalpool.spec.names import did_you_mean
from personalpool.workfiles.text import WorkFile

_COMMENT = re.compile(r"\s*#\s*pool:\s*ignore\b(.*)", re.IGNORECASE)


class Ignored:
    def __init__(self, names: Iterable[str], work: Work) -> None:
        """Raises `OptionError` for a name that no rule has, also in a comment."""
        if isinstance(names, str):
            names = [names]
        self.everywhere = {_known(name, "") for name in names}
        self._by_line: set[tuple[str, int, str]] = set()
        for file in work.files:
            if "pool:" in file.text.lower():
                self._read_comments(file)

    def _read_comments(self, file: WorkFile) -> None:
        names: list[str] = []
        for number, line in enumerate(file.lines, 1):
            if comment := _COMMENT.match(line):
                words = re.findall(r"[^\s,]+", comment[1].partition("#")[0]) or [""]
                names += (_known(word, f"{file.name}:{number}: ") for word in words)
            elif line.strip() and not line.lstrip().startswith("#"):
                self._by_line.update((file.name, number, name) for name in names)
                names = []

    def at(self, rule: str, file: str, line: int | None) -> bool:
        return (file, line, rule) in self._by_line


def _known(name: str, place: str) -> str:
    if name not in RULES:
        near = did_you_mean(name, RULES)
        remedy = f"Did you mean {near}?" if near else "`pool check --rules` lists them."
        raise OptionError(f"{place}There is no rule {name!r}.", remedy=remedy)
    return name
