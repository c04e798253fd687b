"""`logs` and `config`."""

import contextlib
import dataclasses
from typing import Annotated

import typer

from personalpool import ConfigKeyError
from personalpool.cli import console, flags
from personalpool.store.layout import DAEMON_NAMES
from personalpool.store.logs import part_of


def _daemon_names(incomplete: str) -> list[str]:
    return [name for name in DAEMON_NAMES if name.startswith(incomplete)]


def logs(
    choice: flags.Pool,
    daemon: Annotated[
        str | None,
        typer.Argument(help="Such as schedd, or a part's name.", autocompletion=_daemon_names),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    problems: Annotated[bool, typer.Option("--problems", help="Only errors and crashes.")] = False,
) -> None:
    """Show the daemons' logs, merged in time order.

    \b
      pool logs --problems
      pool logs schedd -f
    """
    shown = 0
    with contextlib.suppress(KeyboardInterrupt):
        for record in choice.open().logs(daemon, follow=follow):
            if record.is_problem or not problems:
                source = f"{record.daemon} {part_of(record.file)}".strip()
                print(console.plain(f"{record.time} {source:10} {record.text}"), flush=follow)
                shown += 1
    if problems and not (follow or shown):
        console.say("The logs show no problems.")


def config(
    choice: flags.Pool,
    key: Annotated[
        str | None, typer.Argument(help="One setting; by default all of the pool's.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also HTCondor's defaults.")] = False,
    json: flags.Json = False,
) -> None:
    """Show the effective settings, and which layer set each.

    \b
      pool config NUM_CPUS
    """
    found = choice.open().settings()
    if key:
        found = [setting for setting in found if setting.key.upper() == key.upper()]
        if not found:
            raise ConfigKeyError(
                f"{key} has no value.", remedy="`pool config --all` lists them all."
            )
    elif not everything:
        found = [setting for setting in found if not setting.is_built_in]
    if json:
        console.print_json([dataclasses.asdict(setting) for setting in found])
    else:
        for setting in found:
            print(console.plain(f"{setting.key} = {setting.value}  # {setting.layer}"))
