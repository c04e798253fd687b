"""`debug`."""

from typing import Annotated

import typer

from personalpool.cli import flags


def debug(
    id: Annotated[str, typer.Argument(help="A job, like 12.0 or ap2#12.0.", show_default=False)],
    choice: flags.Pool,
    command: Annotated[
        list[str] | None, typer.Argument(metavar="[-- CMD...]", show_default=False)
    ] = None,
) -> None:
    """Open a shell, or run a command, in a new sandbox of a job's.

    It has the job's inputs, environment, requests and container, and nothing comes back from it.
    A pool that is down is started for the visit. The exit status is the shell's or the command's.

    \b
      pool debug 12.0
      pool debug 12.0 -- gdb --args ./fit data.csv
    """
    raise typer.Exit(choice.open().jobs(id).debug(command))
