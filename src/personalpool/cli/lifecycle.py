"""`up`, `down`, `restart` and `rm`."""

import os
import sys
import time
from collections.abc import Callable
from typing import Annotated

import typer

from personalpool import PersonalPool, PersonalPoolState, PoolError, PoolFailedError, PoolInUseError
from personalpool.cli import console, flags, pool_flags
from personalpool.spec import units
from personalpool.state import RUNNING
from personalpool.store.directory import describe_left
from personalpool.store.layout import Layout, known_pools


def up(
    options: pool_flags.WholePool,
    timeout: flags.StartTimeout,
    choice: flags.Pool,
    foreground: flags.Foreground = False,
    json: flags.Json = False,
) -> None:
    """Start a pool, and return once it is ready.

    A pool remembers its options, so a bare `pool up` brings the same one back, with its queue.

    \b
      pool up --cpus 32 --memory 200G
      pool up -n ci --profile strict --set MAX_JOBS_RUNNING=4 --ttl 2h
    """
    began = time.monotonic()
    pool = choice.open(**options, start_timeout=timeout)
    if pool.start(exist_ok=not foreground, on_ready=console.say_daemon_is_up).owned:
        announce(pool, began, foreground, json)
    else:
        console.say(f"{choice.layout.subject} is already up.")
        if json:
            console.print_json(pool.status().as_dict())


def restart(
    options: pool_flags.WholePool,
    timeout: flags.StartTimeout,
    choice: flags.Pool,
    reset: Annotated[bool, typer.Option("--reset", help="Forget the remembered options.")] = False,
    foreground: flags.Foreground = False,
    json: flags.Json = False,
) -> None:
    """Stop and start a pool, keeping its queue.

    New options are added to the remembered ones. Bad ones are refused before the pool is stopped.

    \b
      pool restart --cpus 8
      pool restart --reset
    """
    began = time.monotonic()
    pool = choice.open(start_timeout=timeout)
    try:
        pool.restart(**options, reset=reset, own=True, on_ready=console.say_daemon_is_up)
    except PoolError:
        pool.detach()  # it may be running again, with its old options
        raise
    announce(pool, began, foreground, json)


def announce(pool: PersonalPool, began: float, foreground: bool, json: bool) -> None:
    """Say that a pool which this command owns is ready. Then let go of it, or stay."""
    took = time.monotonic() - began
    if not foreground:
        pool.detach()
    layout, status = Layout(pool.local_dir), pool.status()

    def say_it_is_ready() -> None:
        version = status.condor_version
        console.say(f"{layout.subject} is ready in {took:.1f} s, on HTCondor {version}.", "bold")
        if json:
            console.print_json(status.as_dict())

    if foreground:
        _stay(pool, layout, say_it_is_ready)
    else:
        say_it_is_ready()
        _say_what_next(layout, status.role)


def _say_what_next(layout: Layout, role: str) -> None:
    steps = {}
    if role == "head":
        steps[f"{layout.command('invite')} NAME"] = "let another machine join"
    if role != "worker":
        steps[f"{layout.command('run')} -- hostname"] = "run a job"
        steps[f'eval "$({layout.command("env")})"'] = "use HTCondor's own tools"
    steps[layout.command("status")] = "see how it is doing"
    steps[layout.command("down")] = "stop it"
    width = max(map(len, steps))
    console.say(
        "\n".join(["Next:", *(f"  {line:{width}}  # {why}" for line, why in steps.items())])
    )


def _stay(pool: PersonalPool, layout: Layout, say_it_is_ready: Callable[[], None]) -> None:
    try:
        say_it_is_ready()  # in here, since a signal may answer it at once
        while pool.state in RUNNING:
            os.wait()  # for the keeper. As PID 1, other orphans arrive too
    except ChildProcessError:
        pass  # it has ended, and someone has begun another run
    except (KeyboardInterrupt, console.Terminated):
        console.say("Stopping. Press Ctrl-C again to hurry.")
        pool.stop()
    status = pool.status()
    if status.state is PersonalPoolState.FAILED:
        what = f"{layout.subject} has failed."
        raise PoolFailedError(what, [status.reason], layout.after_failure)
    console.say(f"{layout.subject} has stopped. {status.reason}".strip())


def down(
    choice: flags.Pool,
    everything: Annotated[
        bool, typer.Option("--all", help="Stop every pool in `pool ls`.")
    ] = False,
    drain: Annotated[bool, typer.Option("--drain", help="Let running jobs finish first.")] = False,
    timeout: Annotated[
        str | None, flags.text("DURATION", "Use force after this long (10s; with --drain, never).")
    ] = None,
) -> None:
    """Stop a pool, and return once no process is left.

    Running jobs go back to the queue, and run again after `pool up`.

    \b
      pool down --drain --timeout 1h
    """
    limit = units.time_limit(timeout)
    if not everything:
        _down(choice.open(), drain, limit)
        return
    choice.refuse_with("--all")
    failed = False
    for layout in known_pools():
        try:
            _down(PersonalPool.open(layout.root), drain, limit)
        except PoolError as error:  # the other pools must still be stopped
            console.error(error)
            failed = True
    if failed:
        raise typer.Exit(1)


def _down(pool: PersonalPool, drain: bool, limit: float | None) -> None:
    subject, state = Layout(pool.local_dir).subject, pool.state
    failure = pool.status().reason if state is PersonalPoolState.FAILED else ""
    if drain and state in RUNNING:
        console.say("Waiting for running jobs. Ctrl-C sends them back to the queue instead.")
    pool.stop(force=True, drain=drain, timeout=limit)
    if state in RUNNING:
        signal = pool.status().stopped_by
        console.say(f"{subject} has stopped, by {signal}." if signal else f"{subject} has stopped.")
    elif state is PersonalPoolState.FAILED:
        console.say(f"{subject} had failed, and nothing of it is running now. {failure}")
    else:
        console.say(f"{subject} is already down.")


def rm(
    choice: flags.Pool,
    force: Annotated[
        bool, typer.Option("--force", "-f", help="Also if it is running or has jobs.")
    ] = False,
) -> None:
    """Delete a pool, with its queue, history and logs.

    Files of yours in its directory stay, and are named.

    \b
      pool rm -n ci
    """
    pool = choice.open()
    if not os.path.lexists(pool.local_dir):
        console.say(f"{choice.layout.subject} does not exist.")
        return
    try:
        left = pool.delete(force)
    except PoolInUseError as objection:
        if force or not sys.stdin.isatty():
            raise
        typer.confirm(f"{console.plain(objection.what)} Delete it?", abort=True, err=True)
        left = pool.delete(force=True)
    console.say(f"{choice.layout.subject} is deleted.")
    if left:
        console.say(describe_left(pool.local_dir, left))
