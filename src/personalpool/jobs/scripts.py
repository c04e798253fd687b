"""What is wrong with a script that exists, when Linux only says "not found" or "denied"."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

CANNOT_EXECUTE, NOT_FOUND = 126, 127  # a shell's exit statuses
_FIRST_LINE_LIMIT = 256


class Flaw(NamedTuple):
    text: str
    status: int
    interpreter: str = ""  # if the flaw is only that this machine lacks it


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
        return Flaw(f"{path} has Windows line ends (CRLF). Convert it with dos2unix.", NOT_FOUND)
    if not executable:
        return Flaw(f"{path} has no execute bit. Give it one with chmod +x.", CANNOT_EXECUTE)
    if first.startswith(b"#!/") and not os.path.exists(interpreter):
        text = f"{path} needs the interpreter {interpreter}, which is missing. Correct its #! line."
        return Flaw(text, NOT_FOUND, interpreter)
    return None
