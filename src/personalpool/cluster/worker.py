"""A worker's side of more machines: joining a head with a ticket."""

from __future__ import annotations

import contextlib
import dataclasses

from personalpool.control import start, workers
from personalpool.control.config_checks import require_real_clock
from personalpool.control.controller import PoolController
from personalpool.control.readiness import OnReady
from personalpool.control.snapshot import observe
from personalpool.control.start import Ownership, StartRequest
from personalpool.errors import AlreadyRunningError, DirectoryError, OptionError, PoolError
from personalpool.spec import toml_profile
from personalpool.spec.pool_spec import PoolSpec
from personalpool.store import directory, tokens
from personalpool.store.layout import Layout
from personalpool.store.ticket import Ticket
from personalpool.system import storage


def join(
    control: PoolController,
    ticket: Ticket,
    more: PoolSpec,
    *,
    exist_ok: bool = False,
    on_ready: OnReady | None = None,
) -> None:
    """Start the pool as a worker of the head that issued `ticket`, with `more` options."""
    with control.lock:
        given = control.request.spec
        _check(toml_profile.beneath(given))
        spec = dataclasses.replace(more.over(given), head=ticket.head, worker_name=ticket.name)
        if exist_ok and _has_joined(control.layout, ticket):
            control.observe().require_options(spec)
            return
        control.request = dataclasses.replace(control.request, spec=spec)
        with control.launching() as ownership:
            _start(control.request, ticket, ownership, on_ready)


def check_options(request: StartRequest) -> None:
    """Raise for options that no worker can have, before a head is asked for a ticket."""
    spec, _ = request.resolve()
    _check(spec)
    require_real_clock(spec)


def _has_joined(layout: Layout, ticket: Ticket) -> bool:
    running = observe(layout).running and layout.token_file.exists()
    return running and layout.token_file.read_text().strip() == ticket.token


def _check(spec: PoolSpec) -> None:
    if spec.cpus == 0 or spec.listen or spec.port:
        raise OptionError(
            "A worker needs at least one CPU, and listens on no address or port of its own.",
            remedy="Leave out --cpus 0, --listen and --port.",
        )
    if spec.schedds or spec.machines or spec.tokens:
        what = "A worker is one machine, with no schedds, machines or tokens of its own."
        raise OptionError(what, remedy="Give those to its head.")


def _start(
    request: StartRequest, ticket: Ticket, ownership: Ownership, on_ready: OnReady | None
) -> None:
    """Start a worker. If that fails, its directory is left as it was."""
    layout = request.layout
    tokens.check_not_expired(ticket.token)
    workers.interface_to(ticket.head)  # before a runtime is downloaded for nothing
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
