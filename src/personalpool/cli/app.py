"""The table of commands, and how each one ends."""

import functools
import os
import re
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from personalpool import __version__
from personalpool.cli import (
    console,
    doctor,
    flags,
    inspect,
    lifecycle,
    machines,
    parsing,
    runtimes,
    shell,
    work,
)
from personalpool.config import profiles
from personalpool.errors import CommandNotFoundError, JobTimeoutError, OptionError, PoolError
from personalpool.runtime import system
from personalpool.runtime.progress import reporter

_HELP = """A real, private HTCondor pool: no root, no Docker, nothing left behind.

\b
  pool run -- echo hello    run one job, on a throw-away pool if none is up
  pool up                   start a pool that stays
  pool exec -- condor_q     use HTCondor's own tools on it
  pool down                 stop it
"""
_PROFILES = "\b\nProfiles:\n" + "\n".join(f"  {line}" for line in profiles.summaries())
_PASSES_ON = (work.run, shell.exec_)  # the command's own status, so their failures need other codes


def _group(help: str, **settings: Any) -> typer.Typer:
    return typer.Typer(
        cls=parsing.Group,
        help=help,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        **settings,
    )


def _exit_code(command: Callable[..., None], error: PoolError) -> int:
    if isinstance(error, OptionError):
        return 2
    if command not in _PASSES_ON:
        return 1
    if isinstance(error, CommandNotFoundError):
        return 127
    return 124 if isinstance(error, JobTimeoutError) else 125


def _add(group: typer.Typer, command: Callable[..., None], epilog: str | None = None) -> None:
    expanded = flags.expand(command)

    @functools.wraps(expanded)
    def guarded(**arguments: Any) -> None:
        try:
            system.require_linux()
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                    signal.signal(number, console.raise_terminated)
            reporter.set(console.InstallReporter())
            expanded(**arguments)
            sys.stdout.flush()
        except PoolError as error:
            console.error(error)
            raise typer.Exit(_exit_code(command, error)) from None
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(128 + signal.SIGPIPE) from None
        except KeyboardInterrupt:
            raise typer.Exit(128 + signal.SIGINT) from None

    settings = {"allow_interspersed_args": command not in _PASSES_ON}
    summary = re.split(r"(?<=\.)\s", command.__doc__ or "")[0]  # click would cut it short
    name = command.__name__.rstrip("_")
    group.command(
        name, cls=parsing.Command, short_help=summary, epilog=epilog, context_settings=settings
    )(guarded)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"personalpool {__version__}")
        raise typer.Exit


app = _group(_HELP, epilog=_PROFILES)
runtime = _group("Install, list and remove the HTCondor builds that pools run on.")


@app.callback()
def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
    verbose: flags.Verbose = False,
) -> None:
    flags.log_level(verbose)


for _command in (
    *(lifecycle.up, lifecycle.down, lifecycle.restart, lifecycle.rm),
    *(inspect.status, inspect.ls, inspect.logs, inspect.config, doctor.doctor),
    *(work.run, work.submit, shell.exec_, shell.env),
    *(machines.invite, machines.join, machines.workers, machines.revoke),
):
    _add(app, _command, _PROFILES if _command in (lifecycle.up, lifecycle.restart) else None)
for _subcommand in (runtimes.install, runtimes.list_, runtimes.path, runtimes.remove):
    _add(runtime, _subcommand)
app.add_typer(runtime, name="runtime")
