"""What is wrong with a script that exists, when Linux only says "not found" or "denied"."""

from __future__ import annotations

import enum
import os
from pathlib import Path
from typing import NamedTuple

CANNOT_EXECUTE, NOT_FOUND = 126, 127  # a shell's exit statuses
_FIRST_LINE_LIMIT = 256


class FlawKind(enum.Enum):
    WINDOWS_LINE_ENDS = "has Windows line ends (CRLF). Convert it with dos2unix."
    NO_EXECUTE_BIT = "has no execute bit. Give it one with chmod +x."
    NO_INTERPRETER = (
        "needs the interpreter {0}, which is missing."
        " If `{1}` is on the PATH, make its first line `#!/usr/bin/env {1}`."
    )


class Flaw(NamedTuple):
    kind: FlawKind
    path: Path
    interpreter: str = ""  # if the flaw is only that this machine lacks it

    def __str__(self) -> str:
        name = os.path.basename(self.interpreter)
        if name == "env":  # so the line has a wrong path for env itself
            return f"{self.path} needs {self.interpreter}, which is missing. Write /usr/bin/env."
        return f"{self.path} {self.kind.value.format(self.interpreter, name)}"

    @property
    def status(self) -> int:
        return CANNOT_EXECUTE if self.kind is FlawKind.NO_EXECUTE_BIT else NOT_FOUND


def flaw(path: Path) -> Flaw | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            first = file.readline(_FIRST_LINE_LIMIT)
        executable = path.stat().st_mode & 0o111
    except OSError:
        return None
    interpreter, *arguments = os.fsdecode(first[2:]).strip(" \t\n").split(" ")
    if interpreter.endswith("/env") and arguments:
        interpreter = arguments[0] if arguments[0].endswith("\r") else interpreter
    if first.startswith(b"#!") and interpreter.endswith("\r"):
        return Flaw(FlawKind.WINDOWS_LINE_ENDS, path)
    if not executable:
        return Flaw(FlawKind.NO_EXECUTE_BIT, path)
    if first.startswith(b"#!/") and not os.path.exists(interpreter):
        return Flaw(FlawKind.NO_INTERPRETER, path, interpreter)
    return None


def lacks_first_line(path: Path) -> bool:
    """Whether it is text with no #! at its start, which only a shell would run."""
    try:
        with path.open("rb") as file:
            start = file.read(_FIRST_LINE_LIMIT)
    except OSError:
        return False
    return bool(start) and not start.startswith(b"#!") and b"\0" not in start
