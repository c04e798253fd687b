"""`exec` and `env`: reaching a pool with other programs."""

import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from personalpool import CommandNotFoundError, OptionError, PersonalPool, PoolError
from personalpool.cli import console, flags, pool_flags
from personalpool.spec.pool_spec import PoolOptions
from personalpool.store.layout import Layout
from personalpool.system import environ

_PREVIOUS = "PERSONALPOOL_PREVIOUS_CONFIG"  # for --unset; empty if there was none
_SHELLS = ("bash", "zsh", "fish", "sh")
_LOST_CONFIG = """\
If the command could not find the pool, it has probably lost CONDOR_CONFIG, which the bindings need.
  tox drops it. Add `pass_env = CONDOR_CONFIG, PERSONALPOOL_*` to [testenv].
  `conda run` and `conda activate` replace it. Activate first, and then run `pool exec`."""


def exec_(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD...", show_default=False)],
    choice: flags.Pool,
    options: pool_flags.WholePool,
    temp: Annotated[
        bool, typer.Option("--temp", help="Use a throw-away pool, which the flags above describe.")
    ] = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep the throw-away pool's directory.")
    ] = False,
    report: Annotated[
        str | None, flags.text("FILE", "Write a page of the throw-away pool's jobs.")
    ] = None,
) -> None:
    """Run a command here, with the pool's environment and HTCondor's tools.

    The exit status is its own, or 125 if the pool failed and 127 for no such command.
    Without --temp, --schedd chooses the one that the tools reach.
    If it fails on a throw-away pool, a report on the pool's jobs and logs goes to stderr.

    \b
      pool exec -- condor_q
      pool exec --temp --cpus 8 -- pytest
    """
    if temp:
        choice.refuse_with("--temp")
        code = _on_throw_away_pool(command, options, keep, report)
        raise typer.Exit(code if code >= 0 else 128 - code)
    schedds = options.pop("schedds", None) or []  # here the flag chooses one
    if keep or report or schedds[1:] or any(value is not None for value in options.values()):
        what = "Flags that describe a pool go with --temp."
        remedy = f"To change this one, use `{choice.layout.command('restart')}`."
        raise OptionError(what, remedy=remedy)
    env = choice.attach().env(schedd=next(iter(schedds), None))
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, which exec would keep
    try:
        os.execvpe(command[0], command, env)
    except (OSError, ValueError) as error:
        _cannot_run(command[0], error)


def _on_throw_away_pool(
    command: list[str], options: PoolOptions, keep: bool, report: str | None
) -> int:
    from personalpool.scope import leave_page

    pool = PersonalPool.temporary(**options, use_config=False)
    if keep:
        pool.keep()
    try:
        scope = pool.start().scope()
        code = _run_child(command, pool.env() | {environ.OUTER_POOL: str(pool.local_dir)})
        if code:
            console.say("The command failed. In its HTCondor pool:", "bold")
            console.say(scope.report())
            if _got_no_job(pool):
                console.say(_LOST_CONFIG)
            if not keep:
                console.say("To keep the logs, add --keep. It also leaves a page of the jobs.")
        if report or (code and keep):
            console.say(leave_page(scope, Path(report or pool.log_dir / "report.html")))
        return code
    finally:
        pool.stop(force=True)  # the command may have restarted it
        if keep and pool.local_dir.exists():
            logs = Layout(pool.local_dir).command("logs")
            console.say(f"The pool's directory is kept: {pool.local_dir} ({logs})")


def _got_no_job(pool: PersonalPool) -> bool:
    try:
        return len(pool.jobs()) == 0
    except PoolError:
        return False  # the report has said what is wrong with the pool


def _run_child(command: list[str], env: Mapping[str, str]) -> int:
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []  # signals that came as the child was being started

    def forward(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        elif not (number == signal.SIGINT and _in_foreground()):  # else the terminal has told it
            child.send_signal(number)

    passed_on = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    heeded = [number for number in passed_on if signal.getsignal(number) is not signal.SIG_IGN]
    handlers = {number: signal.signal(number, forward) for number in heeded}
    try:
        child = subprocess.Popen(command, env=env, close_fds=False)
        for pending in early:
            child.send_signal(pending)
        return child.wait()
    except OSError as error:
        _cannot_run(command[0], error)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _cannot_run(program: str, error: Exception) -> NoReturn:
    if isinstance(error, (FileNotFoundError, ValueError)):
        raise CommandNotFoundError(
            f"There is no command {program!r}.", remedy="Check its name, and PATH."
        )
    console.say(f"{program} cannot be run: {getattr(error, 'strerror', error)}.", "bold red")
    raise typer.Exit(126)


def env(
    choice: flags.Pool,
    shell: Annotated[
        str | None, flags.text("NAME", "bash, zsh, fish or sh; by default from $SHELL.")
    ] = None,
    unset: Annotated[bool, typer.Option("--unset", help="Print the lines that undo it.")] = False,
    schedd: flags.Schedd = None,
) -> None:
    """Print the lines that point a shell at the pool.

    \b
      eval "$(pool env)"
      eval "$(pool env --unset)"
      pool env --shell fish | source
    """
    if shell is not None and shell not in _SHELLS:
        raise OptionError(
            f"--shell: {shell!r} is unknown.", remedy=f"Choose from {', '.join(_SHELLS)}."
        )
    now = environ.current()
    changes: environ.Changes
    if unset:
        changes = {"PATH": environ.without_tools(now.get("PATH", os.defpath)), _PREVIOUS: None}
        if _PREVIOUS in now or changes["PATH"] != now.get("PATH") or "CONDOR_CONFIG" not in now:
            changes["CONDOR_CONFIG"] = now.get(_PREVIOUS) or None
    else:
        wanted = PersonalPool.attach(choice.layout.root).env(schedd=schedd)
        changes = dict.fromkeys(sorted(now.keys() - wanted.keys()))
        changes |= {name: wanted[name] for name in ("CONDOR_CONFIG", "PATH")}
        changes[_PREVIOUS] = now.get(_PREVIOUS, now.get("CONDOR_CONFIG", ""))
    fish = (shell or os.path.basename(now.get("SHELL", ""))) == "fish"
    for name, value in changes.items():
        if re.fullmatch(r"\w+", name, re.ASCII):
            line = _fish_line(name, value) if fish else _posix_line(name, value)
            sys.stdout.buffer.write(os.fsencode(line + "\n"))


def _posix_line(name: str, value: str | None) -> str:
    return f"unset {name};" if value is None else f"export {name}={shlex.quote(value)};"


def _fish_line(name: str, value: str | None) -> str:
    if value is None:
        return f"set -e {name}; or true;"
    words = (
        re.sub(r"(['\\])", r"\\\1", w) for w in (value.split(":") if name == "PATH" else [value])
    )
    return f"set -gx {name} " + " ".join(f"'{word}'" for word in words) + ";"
