"""Starting a pool: the config, the keeper, and the wait until it is ready."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
from collections.abc import Iterator

from personalpool.control import config_writing, readiness, scratch, stop, unmet
from personalpool.control.config_writing import Plan
from personalpool.control.ownership import Ownership
from personalpool.control.request import STOP_TIMEOUT, StartRequest
from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import (
    AlreadyRunningError,
    ConfigExistsError,
    JoinError,
    PoolError,
    PortInUseError,
)
from personalpool.htcondor.tools import NoAnswerError
from personalpool.install.runtime import Runtime
from personalpool.keeper import supervisor
from personalpool.keeper.record import RUNNING_LOCK, lock_file, stop_request_file
from personalpool.spec import units
from personalpool.spec.pool_spec import PoolSpec
from personalpool.state import Event, PersonalPoolState
from personalpool.store import directory, logs, tokens
from personalpool.store.directory import Manifest
from personalpool.store.layout import Layout
from personalpool.system import processes
from personalpool.system.spawning import subprocess
from personalpool.system.waiting import Deadline

log = logging.getLogger(__name__)

# Under systemd, the master is not the service. HTCondor takes the others for the number of CPUs.
_WITHHELD = ("NOTIFY_SOCKET", "OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "SLURM_CPUS_ON_NODE")
_KEEPER_LOG_LIMIT = 2**20
_ABANDON_SECONDS = 1.5  # no job has been promised anything yet, so no long goodbye is needed


@contextlib.contextmanager
def _at_rest(request: StartRequest) -> Iterator[tuple[Snapshot, Manifest]]:
    layout = request.layout
    if not (snapshot := observe(layout)).running:
        with directory.opened(layout, ours=request.temporary) as manifest:
            if not (snapshot := observe(layout)).running:
                yield stop.sweep_remains(snapshot), manifest
                return
    raise AlreadyRunningError(
        f"A pool is already running in {layout.root}.",
        remedy=f"Use it with PersonalPool.attach(), or stop it with `{layout.command('down')}`.",
    )


def initialize(request: StartRequest, overwrite_config: bool) -> None:
    layout = request.layout
    if not overwrite_config and layout.config_file.exists():
        raise ConfigExistsError(
            f"{layout.config_file} exists already.",
            remedy="Pass overwrite_config=True to replace it.",
        )
    spec, runtime = request.resolve()
    with _at_rest(request) as (snapshot, manifest):
        plan = config_writing.plan(layout, manifest, spec, runtime)
        record = config_writing.write(
            layout, plan, request.author, snapshot.record, keep_config=False
        )
        record.advance(Event.INITIALIZE)
        record.save(layout.root)


def check(request: StartRequest, snapshot: Snapshot) -> None:
    """Raise what a start would, as far as that can be told without touching the pool."""
    layout = request.layout
    spec, runtime = request.resolve()
    manifest = directory.read_manifest(layout)
    if manifest is None or not layout.run_dir.is_dir():
        return  # there is no pool yet that a refusal could harm
    directory.require_space(layout)
    address = snapshot.daemons.collector.endpoint if snapshot.running else None
    own_port = int(address.rpartition(":")[2]) if address else None
    with directory.explaining_errors(layout):
        plan = config_writing.plan(layout, manifest, spec, runtime, own_port=own_port)
        config_writing.check(layout, spec, plan.settings)


def start(request: StartRequest, ownership: Ownership, on_ready: readiness.OnReady | None) -> None:
    """Return with the pool ready and `ownership` holding it, or raise with nothing left running."""
    spec, runtime = request.resolve()
    deadline = Deadline(request.start_timeout)
    lost: list[int] = []
    while True:
        plan, last_run = None, ownership.run_id
        try:
            plan = _launch(request, spec, runtime, lost, ownership)
            scratch.delete_abandoned()  # now, while there is nothing to do but wait
            readiness.wait(observe(request.layout), deadline, on_ready)
            _remember(request, plan)
            ownership.tell(supervisor.READY)
            Deadline(5).until(
                lambda: observe(request.layout).state is not PersonalPoolState.STARTING, 0.001
            )
            log.info("%s is ready after %.2f s", request.layout.root, deadline.elapsed)
            return
        except BaseException as error:
            if ownership.run_id != last_run:
                _abandon(request.layout, ownership, error)
            has_choice = not spec.port or len(units.ports(spec.port)) > 1
            if not (isinstance(error, PortInUseError) and plan and plan.port and has_choice):
                raise
            lost.append(plan.port)  # another program bound it between our look and the daemon's


def _launch(
    request: StartRequest, spec: PoolSpec, runtime: Runtime, lost: list[int], ownership: Ownership
) -> Plan:
    layout = request.layout
    with _at_rest(request) as (snapshot, manifest):
        own = snapshot.record if request.wrote(snapshot) and layout.config_file.exists() else None
        plan = config_writing.plan(layout, manifest, spec, runtime, avoid=lost, checked=own)
        # A config that this object wrote, and that its user may have edited since, stays.
        keep = bool(own) and not (plan.port or spec.head)
        if not keep:
            config_writing.check(layout, spec, plan.settings)
        record = config_writing.write(
            layout, plan, request.author, snapshot.record, keep_config=keep
        )
        if keep:
            config_writing.check(layout, spec, record.settings)
        unmet.warn(layout, spec, record.settings, plan.who)
        snapshot = dataclasses.replace(snapshot, record=record)
        record.command = [*plan.who.wrapper, record.settings.program("MASTER"), "-f"]
        if spec.head:
            _check_token(snapshot)
        record.run_id = processes.new_run_id()
        record.stop_timeout = request.stop_timeout or STOP_TIMEOUT
        record.temporary = request.temporary
        if not request.temporary:
            scratch.spare(layout)  # someone has taken up a temporary pool's directory
        _start_keeper(snapshot, ownership)
    return plan


def _start_keeper(snapshot: Snapshot, ownership: Ownership) -> None:
    root, record = snapshot.layout.root, snapshot.record
    keeper_log = snapshot.daemons.log_dir / "KeeperLog"
    if keeper_log.exists() and keeper_log.stat().st_size > _KEEPER_LOG_LIMIT:
        keeper_log.replace(f"{keeper_log}.old")
    record.log_offsets = logs.offsets(snapshot.daemons.log_dir)
    with contextlib.suppress(FileNotFoundError):
        os.unlink(stop_request_file(root))
    env = {name: value for name, value in snapshot.tools.own_env().items() if name not in _WITHHELD}

    with keeper_log.open("ab") as output, open(lock_file(root), "r+b") as lock:
        if not processes.try_lock(lock.fileno(), RUNNING_LOCK):
            raise AssertionError("the running lock is only taken under the editing lock")
        with ownership.begin(snapshot.layout, record.run_id) as pipe:
            record.advance(Event.START)
            record.save(root)
            ownership.keeper = subprocess.Popen(
                supervisor.command(root, lock.fileno(), pipe, os.getpid()),
                pass_fds=(lock.fileno(), pipe),
                env=env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )


def _check_token(snapshot: Snapshot) -> None:
    head = snapshot.spec.head
    tokens.check_not_expired(snapshot.layout.token_file.read_text())
    try:
        accepted = readiness.head_accepts(snapshot, 5)
    except NoAnswerError:
        what = f"The head at {head} is unreachable: it takes connections, but does not answer."
        raise JoinError(what, remedy="Run `pool status` on the head.") from None
    if not accepted:
        why = "The ticket was revoked, or is another pool's."
        raise JoinError(f"The head at {head} refused this worker.", [why], tokens.RENEW)


def _remember(request: StartRequest, plan: Plan) -> None:
    layout = request.layout
    with directory.editing(layout):
        if stored := directory.read_manifest(layout):
            manifest = dataclasses.replace(
                request.remembered_in(stored),
                runtime=plan.spec.runtime,
                head_port=plan.port if plan.spec.listen else stored.head_port,
            )
            if manifest != stored:
                manifest.save(layout)


def _abandon(layout: Layout, ownership: Ownership, error: BaseException) -> None:
    fault = error.what if isinstance(error, PoolError) else ""
    try:
        stop.stop(
            layout, _ABANDON_SECONDS, run_id=ownership.run_id, fault=fault, keep_failure=bool(fault)
        )
    finally:
        ownership.hang_up()
