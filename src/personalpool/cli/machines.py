"""`invite`, `join`, `workers` and `revoke`."""

import dataclasses
import sys
import time
from typing import Annotated

import typer

from personalpool import OptionError, PersonalPool, Worker
from personalpool.cli import console, flags, lifecycle, pool_flags, terminal
from personalpool.spec import units
from personalpool.spec.names import check_name
from personalpool.store.ticket import Ticket

WorkerName = Annotated[str, typer.Argument(metavar="WORKER", help="The worker's name.")]


def invite(
    worker: WorkerName,
    choice: flags.Pool,
    expires: Annotated[str, flags.text("DURATION", "How long the ticket works (30d).")] = "30d",
) -> None:
    """Print a ticket with which another machine can join. It can offer slots, and nothing else.

    \b
      pool invite lab1 | ssh lab1 pool join -
    """
    lifetime = units.seconds(expires, "expires")
    check_name(worker, "worker")
    print(choice.open().invite(worker, lifetime), flush=True)
    console.say(
        f"On {worker}, run `pool join -` and paste the ticket. It works for"
        f" {units.format_duration(lifetime)}. Keep it secret: a worker sees the jobs that it runs."
    )


def join(
    options: pool_flags.Worker,
    timeout: flags.StartTimeout,
    choice: flags.Pool,
    source: Annotated[
        str,
        typer.Argument(metavar="[-]", help="The ticket is read from stdin.", show_default=False),
    ] = "-",
    idle_timeout: Annotated[
        str | None, flags.text("DURATION", "Leave after this long without a job.")
    ] = None,
    foreground: flags.Foreground = False,
    json: flags.Json = False,
) -> None:
    """Offer this machine to a head, whose owner can then run any code here as you.

    It reads a ticket of `pool invite` from stdin, or asks for it.
    The worker is a pool like any other: status, logs, down and up all apply.

    \b
      pool join - --cpus 4 < ticket
      pool join - --foreground --idle-timeout 10m < ticket
    """
    if source != "-":
        raise OptionError(
            "A ticket is not taken as an argument, because every user can read a command line.",
            remedy="Run `pool join -` and paste it, or run `pool join - < FILE`.",
        )
    if sys.stdin.isatty():
        text = typer.prompt("Ticket", hide_input=True, err=True)
    else:
        text = sys.stdin.buffer.read(2**16).decode(errors="replace")
    ticket = Ticket.decode(text)
    began = time.monotonic()
    choice.point_out_another()
    pool = PersonalPool.join(
        text,
        choice.layout.root,
        **options,
        idle_timeout=idle_timeout,
        start_timeout=timeout,
        exist_ok=not foreground,
        on_ready=console.say_daemon_is_up,
    )
    if not pool.owned:
        console.say(f"This machine has already joined {ticket.head}.")
        if json:
            console.print_json(pool.status().as_dict())
        return
    console.say(
        f"Joined {ticket.head} as {ticket.name}. The head's owner can run any code on this"
        f" machine as your user, until `{choice.layout.command('down')}`.",
        "yellow",
    )
    lifecycle.announce(pool, began, foreground, json)


def workers(choice: flags.Pool, json: flags.Json = False) -> None:
    """List the invited machines.

    \b
      pool workers --json
    """
    found = choice.open().workers()
    if json:
        console.print_json([dataclasses.asdict(each) for each in found])
    elif not found:
        console.say(
            f"Nobody has been invited. `{choice.layout.command('invite')} NAME` makes a ticket."
        )
    else:
        headings = ("NAME", "STATE", "HOST", "CPUS", "MEMORY", "GPUS", "JOBS", "EXPIRES")
        terminal.show(terminal.table(headings, [_row(each) for each in found]))


def _row(worker: Worker) -> tuple[object, ...]:
    expires = time.strftime("%Y-%m-%d %H:%M", time.localtime(worker.expires))
    if worker.host is None:
        return worker.name, (worker.state, "dim"), "-", "-", "-", "-", "-", expires
    resources = (worker.cpus, units.format_size(worker.memory_mb), worker.gpus, worker.running_jobs)
    return worker.name, (worker.state, "green"), worker.host, *resources, expires


def revoke(worker: WorkerName, choice: flags.Pool) -> None:
    """Refuse a worker's tickets. Jobs that it is running go back to the queue.

    \b
      pool revoke lab1
    """
    choice.open().revoke(worker)
    console.say(f"{worker} is revoked, and gets no further job.")
