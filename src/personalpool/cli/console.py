"""Talking to the person. Data goes to stdout, and everything else to stderr.

Text from jobs, logs and arguments passes through `plain`, and is never given to rich as markup.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import sys
from typing import Any, NoReturn

import typer

from personalpool.errors import PoolError

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Terminated(SystemExit):
    """SIGTERM or SIGHUP, raised so that clean-up runs as it does for Ctrl-C."""


def raise_terminated(number: int, frame: object) -> NoReturn:
    raise Terminated(128 + number)


def plain(text: object) -> str:
    """The text, with the control characters that a terminal would obey made visible."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def is_terminal(*, stderr: bool = False) -> bool:
    return (sys.stderr if stderr else sys.stdout).isatty() and os.environ.get("TERM") != "dumb"


def say(message: object, style: str = "") -> None:
    """Print a message to stderr. `style` is a colour, "bold", or both."""
    text = plain(message)
    if style and is_terminal(stderr=True) and not os.environ.get("NO_COLOR"):
        colour = style.removeprefix("bold").strip() or None
        text = typer.style(text, fg=colour, bold=style.startswith("bold") or None)
    with contextlib.suppress(OSError):  # a closed terminal must not cut a clean-up short
        print(text, file=sys.stderr, flush=True)


def say_daemon_is_up(name: str) -> None:
    mark = "✓" if is_terminal(stderr=True) and sys.stderr.encoding.lower() == "utf-8" else "up:"
    say(f"  {mark} {name}", "green")


def error(problem: PoolError) -> None:
    say(problem.what, "bold red")
    if rest := str(problem).removeprefix(problem.what).removeprefix("\n"):
        say(rest)


def print_json(data: Any, *, one_line: bool = False) -> None:
    print(json.dumps(data, indent=None if one_line else 2), flush=True)


class Warnings(logging.Handler):
    """Shows the library's warnings."""

    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), "yellow")


def show_warning(message: Warning | str, *place: object, **more: object) -> None:
    say(message, "yellow")
