"""Tables, bars and pictures. Only the commands that draw one pay for importing rich."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from personalpool.cli.console import is_terminal, plain

_PIPE_WIDTH = 10_000  # nothing is wrapped or cut for a program


class _QuietConsole(Console):
    def on_broken_pipe(self) -> NoReturn:
        raise BrokenPipeError


def rich(*, stderr: bool = False) -> Console:
    terminal = is_terminal(stderr=stderr)
    return _QuietConsole(
        stderr=stderr,
        force_terminal=terminal,
        color_system="auto" if terminal and not os.environ.get("NO_COLOR") else None,
        width=None if terminal else _PIPE_WIDTH,
        markup=False,
        emoji=False,
        highlight=False,
    )


def table(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> Table:
    """Cells are text, or a pair of text and style."""
    grid = Table(box=None, pad_edge=False, header_style="bold")
    for heading in headings:
        grid.add_column(heading, overflow="fold")
    for row in rows:
        pairs = (cell if isinstance(cell, tuple) else (cell, "") for cell in row)
        grid.add_row(*(Text(plain(text), style) for text, style in pairs))
    return grid


def print_columns(headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """As `table`, without styles or wrapping, for thousands of rows."""
    texts = [[plain(cell[0] if isinstance(cell, tuple) else cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(headings, *texts, strict=True)]
    for row in (headings, *texts):
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def show(renderable: RenderableType) -> None:
    out = rich()
    with out.capture() as captured:
        out.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


@contextlib.contextmanager
def redrawing() -> Iterator[Callable[[RenderableType], None]]:
    """Yields a function that draws over its last picture on a terminal, and below it in a pipe."""
    if not is_terminal():
        yield lambda picture: show(Group(picture, ""))
        return
    with Live(console=rich(), auto_refresh=False, redirect_stdout=False) as live:
        yield lambda picture: live.update(picture, refresh=True)
