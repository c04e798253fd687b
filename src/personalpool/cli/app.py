"""The table of commands, and how each one ends."""

import functools
import importlib
import logging
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, Any

import typer

from personalpool import __version__
from personalpool.cli import console, flags, progress
from personalpool.errors import CommandNotFoundError, JobTimeoutError, OptionError, PoolError
from personalpool.install import host
from personalpool.install.progress import reporter
from personalpool.spec import profiles

_HELP = """A real, private HTCondor pool: no root, no Docker, nothing left behind.

\b
  pool run -- echo hello    run one job, on a throw-away pool if none is up
  pool up                   start a pool that stays
  pool exec -- condor_q     use HTCondor's own tools on it
  pool down                 stop it
"""
_PROFILES = "\b\nProfiles:\n" + "\n".join(f"  {line}" for line in profiles.summaries())
# Each command's module, which is loaded only for that command, or for the overview.
_COMMANDS = {
    "up": "lifecycle",
    "down": "lifecycle",
    "restart": "lifecycle",
    "rm": "lifecycle",
    "status": "status",
    "ls": "status",
    "logs": "logs",
    "config": "logs",
    "doctor": "doctor",
    "run": "jobs",
    "submit": "jobs",
    "check": "rehearse",
    "rehearse": "rehearse",
    "capture": "rehearse",
    "jobs": "queue",
    "why": "queue",
    "debug": "debug",
    "report": "report",
    "output": "queue",
    "wait": "queue",
    "retry": "retry",
    "cancel": "queue",
    "exec": "shell",
    "env": "shell",
    "invite": "machines",
    "join": "machines",
    "workers": "machines",
    "revoke": "machines",
}
_RUNTIME_COMMANDS = ("install", "list", "path", "remove")
_BEGIN_A_COMMAND = ("run", "exec")  # with their first argument, after which no flag is ours
# These pass on the command's own status, so their failures need other codes.
_PASSES_ON = (*_BEGIN_A_COMMAND, "debug")


def _group(help: str, **settings: Any) -> typer.Typer:
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
        **settings,
    )


def _exit_code(name: str, error: PoolError) -> int:
    if isinstance(error, OptionError):
        return 2
    if name not in _PASSES_ON:
        return 1
    if isinstance(error, CommandNotFoundError):
        return 127
    return 124 if isinstance(error, JobTimeoutError) else 125


def _add(group: typer.Typer, name: str, module_name: str) -> None:
    module = importlib.import_module(f"personalpool.cli.{module_name}")
    command = getattr(module, name, None) or getattr(module, f"{name}_")  # exec_, list_
    expanded = flags.expand(command)

    @functools.wraps(expanded)
    def run_and_report_errors(**arguments: Any) -> None:
        try:
            host.require_linux()
            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                    signal.signal(number, console.raise_terminated)
            reporter.set(progress.InstallReporter())
            logging.getLogger("personalpool").addHandler(console.Warnings(logging.WARNING))
            warnings.showwarning = console.show_warning
            expanded(**arguments)
            sys.stdout.flush()
        except PoolError as error:
            console.error(error)
            raise typer.Exit(_exit_code(name, error)) from None
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise typer.Exit(128 + signal.SIGPIPE) from None
        except KeyboardInterrupt:
            raise typer.Exit(128 + signal.SIGINT) from None

    settings = {"allow_interspersed_args": name not in _BEGIN_A_COMMAND}
    summary = re.split(r"(?<=\.)\s", command.__doc__ or "")[0]  # click would cut it short
    epilog = _PROFILES if name in ("up", "restart", "check", "rehearse") else None
    group.command(name, short_help=summary, epilog=epilog, context_settings=settings)(
        run_and_report_errors
    )


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"personalpool {__version__}")
        raise typer.Exit


def _before_any_command(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
    verbose: flags.Verbose = False,
) -> None:
    flags.log_level(verbose)


def build(arguments: Sequence[str] = ()) -> typer.Typer:
    """The application: with just the command that `arguments` name, or else with all."""
    app = _group(_HELP, epilog=_PROFILES)
    app.callback()(_before_any_command)
    first = arguments[0] if arguments else ""
    for name in [first] if first in _COMMANDS else _COMMANDS:
        _add(app, name, _COMMANDS[name])
    if first not in _COMMANDS:
        runtime = _group("Install, list and remove the HTCondor builds that pools run on.")
        for name in _RUNTIME_COMMANDS:
            _add(runtime, name, "runtimes")
        app.add_typer(runtime, name="runtime")
    return app
