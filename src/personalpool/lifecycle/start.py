"""Starting a pool: the config, the keeper, and the wait until it is ready."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
import subprocess
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from personalpool import processes
from personalpool.config import tokens, units
from personalpool.config.options import Options
from personalpool.errors import (
    AlreadyRunningError,
    ConfigExistsError,
    JoinError,
    PoolError,
    PortInUseError,
)
from personalpool.layout import Layout
from personalpool.lifecycle import configure, directory, keeper, logs, readiness, stop
from personalpool.lifecycle.directory import Manifest
from personalpool.lifecycle.ownership import Ownership
from personalpool.lifecycle.record import RUNNING_LOCK, lock_file, stop_request_file
from personalpool.lifecycle.view import View, observe
from personalpool.runtime import find
from personalpool.runtime.installation import Runtime
from personalpool.runtime.tools import NoAnswerError
from personalpool.state import Event, PersonalPoolState
from personalpool.waiting import Deadline

log = logging.getLogger(__name__)

START_TIMEOUT = 60
STOP_TIMEOUT = 10
_KEEPER_LOG_LIMIT = 2**20


@dataclass(frozen=True)
class Request:
    """Everything that a start needs."""

    layout: Layout
    options: Options  # as given; the remembered ones fill the gaps
    start_timeout: float = START_TIMEOUT
    stop_timeout: float = STOP_TIMEOUT
    temporary: bool = False
    forget: Collection[str] = ()  # remembered options that do not apply
    author: str = field(default_factory=lambda: os.urandom(8).hex())

    def wrote(self, view: View) -> bool:
        """Whether the config on disk is this request's, and has not been started yet."""
        return view.state is PersonalPoolState.INITIALIZED and view.record.author == self.author

    def resolve(self) -> tuple[Options, Runtime]:
        manifest = directory.read_manifest(self.layout)
        remembered = manifest.options if manifest else {}
        options = self.options.over(
            Options(**{key: value for key, value in remembered.items() if key not in self.forget})
        )
        last = manifest.runtime if manifest and "runtime" not in self.forget else None
        runtime = find.find(self.options.runtime, last)
        return dataclasses.replace(options, runtime=str(runtime.root)), runtime


@contextlib.contextmanager
def _at_rest(request: Request) -> Iterator[tuple[View, Manifest]]:
    layout = request.layout
    if not (view := observe(layout)).running:
        with directory.opened(layout, ours=request.temporary) as manifest:
            if not (view := observe(layout)).running:
                yield stop.sweep_remains(view), manifest
                return
    raise AlreadyRunningError(
        f"A pool is already running in {layout.root}.",
        remedy=f"Use it with PersonalPool.attach(), or stop it with `{layout.command('down')}`.",
    )


def initialize(request: Request, overwrite_config: bool) -> None:
    layout = request.layout
    if not overwrite_config and layout.config_file.exists():
        raise ConfigExistsError(
            f"{layout.config_file} exists already.",
            remedy="Pass overwrite_config=True to replace it.",
        )
    options, runtime = request.resolve()
    with _at_rest(request) as (view, manifest):
        plan = configure.plan(layout, manifest, options, runtime)
        record = configure.write(layout, plan, request.author, view.record, keep_config=False)
        record.advance(Event.INITIALIZE)
        record.save(layout.root)


def _check(request: Request, view: View) -> None:
    """Raise what a start would, as far as that can be told while the pool is still running."""
    options, runtime = request.resolve()
    if manifest := directory.read_manifest(request.layout):
        address = view.collector_address
        own_port = int(address.rpartition(":")[2]) if address else None
        plan = configure.plan(request.layout, manifest, options, runtime, own_port=own_port)
        configure.check_daemons(plan)


def start(request: Request, ownership: Ownership) -> None:
    """Return with the pool ready and `ownership` holding it, or raise with nothing left running."""
    options, runtime = request.resolve()
    deadline = Deadline(request.start_timeout)
    lost: list[int] = []
    while True:
        plan = None
        try:
            plan = _launch(request, options, runtime, lost, ownership)
            readiness.wait(observe(request.layout), deadline)
            _remember(request.layout, plan)
            ownership.tell(keeper.READY)
            Deadline(5).until(
                lambda: observe(request.layout).state is not PersonalPoolState.STARTING, 0.001
            )
            log.info("%s is ready after %.2f s", request.layout.root, deadline.elapsed)
            return
        except BaseException as error:
            _abandon(request.layout, ownership, error)
            choices = len(units.ports(options.port)) if options.port else 20
            if not (isinstance(error, PortInUseError) and plan and plan.port and choices > 1):
                raise
            lost.append(plan.port)  # another program bound it between our look and the daemon's


def restart(request: Request, ownership: Ownership) -> None:
    """If the new options turn out not to work, the pool comes back with the old ones."""
    layout = request.layout
    before = observe(layout)
    if before.running:
        _check(request, before)
    stop.stop(layout, request.stop_timeout)
    request = dataclasses.replace(request, author=os.urandom(8).hex())
    try:
        start(request, ownership)
    except PoolError as error:
        if before.running and request.resolve()[0] != before.options:
            with contextlib.suppress(PoolError):
                every = [option.name for option in dataclasses.fields(Options)]
                start(dataclasses.replace(request, options=before.options, forget=every), ownership)
                error.remedy += "\nThe pool is running again, with its old options."
        raise


def _launch(
    request: Request, options: Options, runtime: Runtime, lost: list[int], ownership: Ownership
) -> configure.Plan:
    layout = request.layout
    with _at_rest(request) as (view, manifest), contextlib.ExitStack() as fds:
        own = view.record if request.wrote(view) and layout.config_file.exists() else None
        plan = configure.plan(layout, manifest, options, runtime, avoid=lost, checked=own)
        # A config that this object wrote, and that its user may have edited since, stays.
        keep = bool(own) and not (plan.port or options.head)
        record = configure.write(layout, plan, request.author, view.record, keep_config=keep)
        configure.check_daemons(dataclasses.replace(plan, settings=record.settings))
        view = dataclasses.replace(view, record=record)
        if options.head:
            _check_token(view)

        record.command = [*plan.who.wrapper, record.settings["MASTER"], "-f"]
        record.mark = processes.new_mark()
        record.stop_timeout, record.temporary = request.stop_timeout, request.temporary
        keeper_log = layout.log_dir / "KeeperLog"
        if keeper_log.exists() and keeper_log.stat().st_size > _KEEPER_LOG_LIMIT:
            keeper_log.replace(f"{keeper_log}.old")
        record.log_offsets = logs.offsets(view.log_dir)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(stop_request_file(layout.root))

        output = fds.enter_context(keeper_log.open("ab"))
        lock = fds.enter_context(open(lock_file(layout.root), "r+b")).fileno()
        if not processes.try_lock(lock, RUNNING_LOCK):
            raise AssertionError("the running lock is only taken under the editing lock")
        pipe = fds.enter_context(ownership.begin(record.mark))
        record.advance(Event.START)
        record.save(layout.root)
        env = view.tools.env()
        env.pop("NOTIFY_SOCKET", None)  # under systemd, the master is not the service
        ownership.keeper = subprocess.Popen(
            keeper.command("keeper", layout.root, lock, pipe, os.getpid()),
            pass_fds=(lock, pipe),
            env=env,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    return plan


def _check_token(view: View) -> None:
    head = view.options.head
    tokens.check_not_expired(view.layout.token_file.read_text())
    try:
        accepted = readiness.head_accepts(view, 5)
    except NoAnswerError:
        what = f"The head at {head} is unreachable: it takes connections, but does not answer."
        raise JoinError(what, remedy="Run `pool status` on the head.") from None
    if not accepted:
        why = "The ticket was revoked, or is another pool's."
        raise JoinError(f"The head at {head} refused this worker.", [why], tokens.RENEW)


def _remember(layout: Layout, plan: configure.Plan) -> None:
    with directory.editing(layout):
        if stored := directory.read_manifest(layout):
            options = plan.options.given()
            manifest = dataclasses.replace(
                stored,
                runtime=options.pop("runtime"),
                options=options,
                head_port=plan.port if plan.options.listen else stored.head_port,
            )
            if manifest != stored:
                manifest.save(layout)


def _abandon(layout: Layout, ownership: Ownership, error: BaseException) -> None:
    if ownership.mark:
        fault = error.what if isinstance(error, PoolError) else ""
        try:
            # No job has been promised anything yet, so there is no need for a long goodbye.
            stop.stop(layout, 1.5, mark=ownership.mark, fault=fault, keep_failure=bool(fault))
        finally:
            ownership.end()
