"""Making a finding that points at a line of the work."""

from __future__ import annotations

import re
import weakref

from personalpool.sites.findings import Finding
from personalpool.workfiles.submit import SubmitFile
from personalpool.workfiles.text import WorkFile

# The line of each clue is remembered, because thousands of jobs may have one finding.
_lines: weakref.WeakKeyDictionary[WorkFile, dict[str, int | None]] = weakref.WeakKeyDictionary()


def at_line(
    file: WorkFile,
    line: int | None,
    kind: str,
    cause: str,
    remedy: str,
    details: tuple[str, ...] = (),
) -> Finding:
    text = file.lines[line - 1].strip() if line and line <= len(file.lines) else ""
    return Finding(kind, cause, remedy, details, file.name, line, text)


def in_file(
    file: WorkFile, kind: str, cause: str, remedy: str, *clues: str, details: tuple[str, ...] = ()
) -> Finding:
    """It points at the first of `clues` that the file has: a command, or else some text."""
    return at_line(file, line_of(file, *clues), kind, cause, remedy, details)


def line_of(file: WorkFile, *clues: str) -> int | None:
    if not isinstance(file, SubmitFile):
        return None
    known = _lines.setdefault(file, {})
    for clue in clues:
        if clue not in known:
            known[clue] = _search(file, clue)
        if known[clue]:
            return known[clue]
    return None


def _search(file: SubmitFile, clue: str) -> int | None:
    if re.fullmatch(r"\w+", clue):
        found = file.get(clue) or file.get(f"+{clue}")
    else:
        found = next((each for each in file.statements[::-1] if clue and clue in each.value), None)
    return found.first if found else None
