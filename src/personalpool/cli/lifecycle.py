"""`up`, `down`, `restart` and `rm`."""

import contextlib
import dataclasses
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from personalpool.cli import console, flags
from personalpool.config import units
from personalpool.errors import AlreadyRunningError, DirectoryError, OptionError, PoolError
from personalpool.layout import DEFAULT_NAME, Layout
from personalpool.state import PersonalPoolState
from personalpool.waiting import Deadline

if TYPE_CHECKING:
    from personalpool.config.options import Options
    from personalpool.lifecycle.ownership import Ownership
    from personalpool.lifecycle.view import View


def up(
    options: flags.PoolOptions,
    timeout: flags.StartTimeout,
    layout: flags.Pool,
    foreground: flags.Foreground = False,
    json: flags.Json = False,
) -> None:
    """Start a pool, and return once it is ready.

    A pool remembers its options, so a bare `pool up` brings the same one back, with its queue.

    \b
      pool up --cpus 32 --memory 200G
      pool up -n ci --profile strict --set MAX_JOBS_RUNNING=4 --ttl 2h
    """
    from personalpool.lifecycle import start
    from personalpool.lifecycle.view import observe

    request = start.Request(layout, options, timeout)
    deadline = Deadline(timeout)
    while True:
        # Someone else may be starting or stopping it just now.
        moving = (PersonalPoolState.STARTING, PersonalPoolState.STOPPING)
        deadline.until(lambda: observe(layout).state not in moving)  # noqa: B023
        if (view := observe(layout)).state is PersonalPoolState.READY and not foreground:
            require_same_options(view, options)
            console.say(f"{layout.subject} is already up.")
            print_status(layout, json)
            return
        try:
            bring_up(layout, lambda owner: start.start(request, owner), foreground, json)
            return
        except AlreadyRunningError:
            if foreground or deadline.passed:
                raise


def restart(
    options: flags.PoolOptions,
    timeout: flags.StartTimeout,
    layout: flags.Pool,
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
    from personalpool.lifecycle import start

    names = {field.name for field in dataclasses.fields(options)} - {"head", "worker_name"}
    request = start.Request(layout, options, timeout, forget=names if reset else ())
    bring_up(layout, lambda owner: start.restart(request, owner), foreground, json)


def require_same_options(view: "View", options: "Options") -> None:
    if differences := view.differences(options):
        raise AlreadyRunningError(
            f"{view.layout.subject} is already up, with other options.",
            differences,
            f"`{view.layout.command('restart')}` takes the same flags, and keeps the queue.",
        )


def bring_up(
    layout: Layout, launch: Callable[["Ownership"], None], foreground: bool, json: bool
) -> None:
    """Start as the owner, so that an interrupted start leaves nothing, and let go once ready."""
    from personalpool.lifecycle.ownership import Ownership
    from personalpool.lifecycle.view import observe

    ownership, began = Ownership(), time.monotonic()
    try:
        with console.showing_daemons():
            launch(ownership)
    except PoolError:
        ownership.detach()  # a restart may have fallen back on the old options
        raise
    if not foreground:
        ownership.detach()
    view = observe(layout)
    took = f"in {time.monotonic() - began:.1f} s, on HTCondor {view.record.version}"
    console.say(f"{layout.subject} is ready {took}.", "bold")
    print_status(layout, json)
    if foreground:
        _stay(layout, ownership)
    else:
        _say_what_next(view)


def _say_what_next(view: "View") -> None:
    command = view.layout.command
    steps = {
        f"{command('invite')} NAME": "let another machine join" if view.options.listen else "",
        f"{command('run')} -- hostname": "" if view.options.head else "run a job",
        f'eval "$({command("env")})"': "" if view.options.head else "use HTCondor's own tools",
        command("status"): "see how it is doing",
        command("down"): "stop it",
    }
    width = max(len(line) for line, why in steps.items() if why)
    console.say(
        "\n".join(["Next:", *(f"  {c:{width}}  # {why}" for c, why in steps.items() if why)])
    )


def print_status(layout: Layout, json: bool) -> None:
    if json:
        from personalpool import status
        from personalpool.lifecycle.view import observe

        console.print_json(status.of(observe(layout)).as_dict())


def _stay(layout: Layout, ownership: "Ownership") -> None:
    from personalpool.lifecycle import stop
    from personalpool.lifecycle.view import observe

    assert ownership.keeper is not None
    try:
        while os.wait()[0] != ownership.keeper.pid:  # as PID 1, other orphans arrive too
            pass
    except (KeyboardInterrupt, console.Terminated):
        console.say("Stopping. Press Ctrl-C again to hurry.")
    view = observe(layout)
    stop.stop(layout, view.record.stop_timeout, mark=ownership.mark, keep_failure=True)
    if view.state is PersonalPoolState.FAILED:
        raise view.not_running()
    console.say(f"{layout.subject} has stopped. {view.reason}".strip())


def down(
    layout: flags.Pool,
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
    from personalpool.lifecycle import directory

    if everything and layout.name != DEFAULT_NAME:
        raise OptionError("--all and a particular pool exclude each other.", remedy="Give one.")
    limit = units.time_limit(timeout)
    failed = False
    for pool in directory.known_pools() if everything else [layout]:
        try:
            _down(pool, drain, limit)
        except PoolError as error:  # the other pools must still be stopped
            console.error(error)
            failed = True
    if failed:
        raise typer.Exit(1)


def _down(layout: Layout, drain: bool, limit: float | None) -> None:
    from personalpool.lifecycle import stop
    from personalpool.lifecycle.view import observe

    view, subject = observe(layout), layout.subject
    try:
        if drain and view.running:
            console.say("Waiting for running jobs. Ctrl-C sends them back to the queue instead.")
            if not stop.drain(layout, Deadline(limit)):
                console.say("The time is up, so they go back to the queue.")
    finally:
        step = stop.stop(layout, view.record.stop_timeout if drain or limit is None else limit)
    if view.running:
        console.say(f"{subject} has stopped" + (f", by {step}." if step else "."))
    elif view.state is PersonalPoolState.FAILED:
        console.say(f"{subject} had failed, and nothing of it is running now. {view.reason}")
    else:
        console.say(f"{subject} is already down.")


def rm(
    layout: flags.Pool,
    force: Annotated[
        bool, typer.Option("--force", "-f", help="Also if it is running or has jobs.")
    ] = False,
) -> None:
    """Delete a pool, with its queue, history and logs.

    \b
      pool rm -n ci
    """
    from personalpool import processes
    from personalpool.jobs import queue
    from personalpool.lifecycle import directory, stop
    from personalpool.lifecycle.view import observe

    subject = layout.subject
    if not os.path.lexists(layout.root):
        console.say(f"{subject} does not exist.")
        return
    directory.deletable(layout)
    view, jobs = observe(layout), queue.stored_statuses(layout.queue_file).total()
    objections = ["is running"] * view.running + [f"has {jobs} job{'s' * (jobs > 1)}"] * (jobs > 0)
    if objections and not force:
        why = f"{subject} {' and '.join(objections)}."
        if not sys.stdin.isatty():
            raise DirectoryError(why, remedy="Add --force to delete it anyway.")
        typer.confirm(f"{console.plain(why)} Delete it?", abort=True, err=True)
    with contextlib.suppress(DirectoryError):
        stop.stop(layout, 2)
    with directory.editing(layout):
        if observe(layout).running or processes.masters_from(str(layout.root)):
            what = f"{subject} was not deleted: a running pool is using files in it."
            raise DirectoryError(what, remedy="Stop that pool first.")
        directory.delete(layout)
    console.say(f"{subject} is deleted.")
