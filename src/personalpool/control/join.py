"""A worker's side of more machines: joining a head with a ticket."""

from __future__ import annotations

import contextlib
import dataclasses

from personalpool.control import ports, start
from personalpool.control.ownership import Ownership
from personalpool.control.readiness import OnReady
from personalpool.control.request import StartRequest
from personalpool.control.snapshot import observe
from personalpool.errors import AlreadyRunningError, DirectoryError, OptionError, PoolError
from personalpool.spec import toml_profile
from personalpool.spec.pool_spec import PoolSpec
from personalpool.store import directory, tokens
from personalpool.store.layout import Layout
from personalpool.store.ticket import Ticket
from personalpool.system import storage


def has_joined(layout: Layout, ticket: Ticket) -> bool:
    running = observe(layout).running and layout.token_file.exists()
    return running and layout.token_file.read_text().strip() == ticket.token


def check(spec: PoolSpec) -> None:
    if spec.cpus == 0 or spec.listen or spec.port:
        raise OptionError(
            "A worker needs at least one CPU, and listens on no address or port of its own.",
            remedy="Leave that option out.",
        )
    if spec.schedds or spec.machines or spec.tokens:
        what = "A worker is one machine, with no schedds, machines or tokens of its own."
        raise OptionError(what, remedy="Give those to its head.")


def with_ticket(request: StartRequest, ticket: Ticket, more: PoolSpec) -> StartRequest:
    check(toml_profile.beneath(request.spec))
    spec = dataclasses.replace(more.over(request.spec), head=ticket.head, worker_name=ticket.name)
    return dataclasses.replace(request, spec=spec)


def join(
    request: StartRequest, ticket: Ticket, ownership: Ownership, on_ready: OnReady | None
) -> None:
    """Start a worker. If that fails, its directory is as it was."""
    layout = request.layout
    tokens.check_not_expired(ticket.token)
    ports.interface_to(ticket.head)  # before a runtime is downloaded for nothing
    is_new = directory.read_manifest(layout) is None and not layout.config_file.exists()
    with directory.opened(layout, ours=request.temporary) as manifest:
        snapshot = observe(layout)
        if layout.queue_file.exists() and not manifest.spec.head:
            raise DirectoryError(
                f"There is already {layout.label} here, with a queue of its own.",
                remedy="Give the worker another name: `pool join --name NAME`.",
            )
        if snapshot.running:
            raise AlreadyRunningError(
                f"A pool is already running in {layout.root}.",
                remedy=f"Stop it with `{layout.command('down')}`, or join with another --name.",
            )
        previous = layout.token_file.read_text() if layout.token_file.exists() else None
        storage.replace(layout.token_file, ticket.token + "\n", sync=True)
    try:
        start.start(request, ownership, on_ready)
    except BaseException:
        with contextlib.suppress(PoolError), directory.editing(layout):
            if previous is not None:
                storage.replace(layout.token_file, previous, sync=True)
            elif is_new and not (layout.log_dir / "MasterLog").exists():
                directory.delete(layout)
            else:
                layout.token_file.unlink(missing_ok=True)
        raise
