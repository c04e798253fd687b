"""Talking to the person. Data goes to stdout, and everything else to stderr.

Text from jobs, logs and arguments passes through `plain`, and is never given to rich as markup.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from personalpool.errors import PoolError
from personalpool.runtime.progress import Reporter

if TYPE_CHECKING:
    from rich.console import Console
    from rich.progress import Progress

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_PIPE_WIDTH = 10_000  # nothing is wrapped or cut for a program


class Terminated(SystemExit):
    """SIGTERM or SIGHUP, raised so that clean-up runs as it does for Ctrl-C."""


def raise_terminated(number: int, frame: object) -> NoReturn:
    raise Terminated(128 + number)


def plain(text: object) -> str:
    """With the characters that a terminal would obey made visible."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], str(text))


def is_terminal(*, stderr: bool = False) -> bool:
    return (sys.stderr if stderr else sys.stdout).isatty() and os.environ.get("TERM") != "dumb"


def rich(*, stderr: bool = False) -> Console:
    from rich.console import Console

    class Quiet(Console):
        def on_broken_pipe(self) -> NoReturn:
            raise BrokenPipeError

    terminal = is_terminal(stderr=stderr)
    return Quiet(
        stderr=stderr,
        force_terminal=terminal,
        color_system="auto" if terminal and not os.environ.get("NO_COLOR") else None,
        width=None if terminal else _PIPE_WIDTH,
        markup=False,
        emoji=False,
        highlight=False,
    )


def say(message: object, style: str = "") -> None:
    with contextlib.suppress(OSError):  # a closed terminal must not cut a clean-up short
        if style and is_terminal(stderr=True):
            rich(stderr=True).print(plain(message), style=style, soft_wrap=True)
        else:
            print(plain(message), file=sys.stderr, flush=True)


def error(problem: PoolError) -> None:
    say(problem.what, "bold red")
    if rest := str(problem).removeprefix(problem.what).removeprefix("\n"):
        say(rest)


def print_json(data: Any, *, one_line: bool = False) -> None:
    print(json.dumps(data, indent=None if one_line else 2), flush=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Cells are text, or a pair of text and style."""
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        pairs = (cell if isinstance(cell, tuple) else (cell, "") for cell in row)
        table.add_row(*(Text(plain(text), style) for text, style in pairs))
    show(table)


def show(renderable: Any) -> None:
    out = rich()
    with out.capture() as captured:
        out.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def progress_bar() -> Progress:
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    label = TextColumn("{task.description}", markup=False)
    columns = (label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    return Progress(
        *columns,
        console=rich(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not is_terminal(stderr=True),
    )


class InstallReporter(Reporter):
    """A progress bar on a terminal, and one line otherwise."""

    _bar: Progress | None = None

    def step(self, label: str, done: int = 0, total: int | None = None) -> None:
        if not is_terminal(stderr=True):
            return
        if self._bar is None:
            self._bar = progress_bar()
            self._bar.start()
        if [task.description for task in self._bar.tasks] != [label]:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(label, total=total)
        self._bar.update(self._bar.task_ids[0], completed=done, total=total)

    def end(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


@contextlib.contextmanager
def showing_daemons() -> Iterator[None]:
    """While a pool starts, show each daemon as it comes up."""
    from personalpool.lifecycle import readiness

    shown: list[str] = []
    terminal = is_terminal(stderr=True)

    def tell(awaited: list[str], pending: list[str]) -> None:
        for name in awaited:
            if name not in pending and name not in shown:
                shown.append(name)
                mark = "✓" if terminal and sys.stderr.encoding.lower() == "utf-8" else "up:"
                say(f"  {mark} {name.lower()}", "green")

    token = readiness.listener.set(tell)
    try:
        yield
    finally:
        readiness.listener.reset(token)
