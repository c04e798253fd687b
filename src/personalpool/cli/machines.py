"""`invite`, `join`, `workers` and `revoke`."""

import dataclasses
import sys
import time
from typing import Annotated

import typer

from personalpool.cli import console, flags, lifecycle
from personalpool.config import units
from personalpool.config.options import Options

WorkerName = Annotated[str, typer.Argument(metavar="WORKER", help="The worker's name.")]


def invite(
    worker: WorkerName,
    layout: flags.Pool,
    expires: Annotated[str, flags.text("DURATION", "How long the ticket works (30d).")] = "30d",
) -> None:
    """Print a ticket with which another machine can join. It can offer slots, and nothing else.

    \b
      pool invite lab1 | ssh lab1 pool join -
    """
    from personalpool.cluster import head
    from personalpool.layout import check_name
    from personalpool.lifecycle.view import observe

    lifetime = units.seconds(expires, "expires")
    check_name(worker, "worker")
    print(head.invite(head.require_head(observe(layout)), worker, lifetime).encode(), flush=True)
    console.say(
        f"On {worker}, run `pool join -` and paste the ticket. It works for"
        f" {units.format_duration(lifetime)}. Keep it secret: a worker sees the jobs that it runs."
    )


def join(
    text: Annotated[
        str, typer.Argument(metavar="TICKET", help="From `pool invite`; - reads it from stdin.")
    ],
    options: flags.Machine,
    timeout: flags.StartTimeout,
    layout: flags.Pool,
    idle_timeout: Annotated[
        str | None, flags.text("DURATION", "Leave after this long without a job.")
    ] = None,
    foreground: flags.Foreground = False,
    json: flags.Json = False,
) -> None:
    """Offer this machine to a head, whose owner can then run any code here as you.

    The worker is a pool like any other: status, logs, down and up all apply.

    \b
      pool join - --cpus 4 < ticket
      pool join - --foreground --idle-timeout 10m < ticket
    """
    from personalpool.cluster import worker
    from personalpool.cluster.ticket import Ticket
    from personalpool.lifecycle import start
    from personalpool.lifecycle.view import observe

    options = Options.parse(idle_timeout=idle_timeout).over(options)
    if text == "-" and sys.stdin.isatty():
        text = typer.prompt("Ticket", hide_input=True, err=True)
    elif text == "-":
        text = sys.stdin.buffer.read(2**16).decode(errors="replace")
    ticket = Ticket.decode(text)
    request = worker.with_ticket(start.Request(layout, options, timeout), ticket)
    if worker.has_joined(layout, ticket) and not foreground:
        lifecycle.require_same_options(observe(layout), options)
        console.say(f"This machine has already joined {ticket.head}.")
        lifecycle.print_status(layout, json)
        return
    console.say(
        f"Joining {ticket.head} as {ticket.name}. The head's owner can run any code on this"
        f" machine as your user, until `{layout.command('down')}`.",
        "yellow",
    )
    lifecycle.bring_up(layout, lambda owner: worker.join(request, ticket, owner), foreground, json)


def workers(layout: flags.Pool, json: flags.Json = False) -> None:
    """List the invited machines.

    \b
      pool workers --json
    """
    from personalpool.cluster import head
    from personalpool.lifecycle.view import observe

    found = head.workers(observe(layout))
    if json:
        console.print_json([dataclasses.asdict(each) for each in found])
    elif not found:
        console.say(f"Nobody has been invited. `{layout.command('invite')} NAME` makes a ticket.")
    else:
        rows = [
            (
                *(each.name, (each.state, "green" if each.host else "dim")),
                *(
                    (
                        each.host,
                        each.cpus,
                        units.format_size(each.memory_mb),
                        each.gpus,
                        each.running_jobs,
                    )
                    if each.host
                    else "-----"
                ),
                time.strftime("%Y-%m-%d %H:%M", time.localtime(each.expires)),
            )
            for each in found
        ]
        console.print_table(
            ("NAME", "STATE", "HOST", "CPUS", "MEMORY", "GPUS", "JOBS", "EXPIRES"), rows
        )


def revoke(worker: WorkerName, layout: flags.Pool) -> None:
    """Refuse a worker's tickets. Jobs that it is running go back to the queue.

    \b
      pool revoke lab1
    """
    from personalpool.cluster import head
    from personalpool.lifecycle.view import observe

    head.revoke(observe(layout), worker)
    console.say(f"{worker} is revoked, and gets no further job.")
