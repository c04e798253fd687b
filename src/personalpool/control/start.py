"""Starting a pool: write its config, start its keeper, and wait until it is ready."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from personalpool.control import config_checks, config_writing, deletion, readiness, stop
from personalpool.control.config_writing import Plan
from personalpool.control.htcondor2_personal import CONFIG_OPTIONS
from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import (
    AlreadyRunningError,
    ConfigExistsError,
    PoolError,
    PortInUseError,
)
from personalpool.install import find
from personalpool.install.runtime import Runtime
from personalpool.keeper import supervisor
from personalpool.keeper.record import RUNNING_LOCK, lock_file, stop_request_file
from personalpool.spec import toml_profile, units
from personalpool.spec.pool_spec import PoolSpec
from personalpool.state import Event, PersonalPoolState
from personalpool.store import directory, logs
from personalpool.store.directory import Manifest
from personalpool.store.layout import Layout
from personalpool.system import processes
from personalpool.system.identity import user_name
from personalpool.system.spawning import subprocess
from personalpool.system.waiting import Deadline

log = logging.getLogger(__name__)

START_TIMEOUT = 60
STOP_TIMEOUT = 10

EVERY_OPTION = frozenset(option.name for option in dataclasses.fields(PoolSpec))
# What a reset forgets. A worker stays a worker.
CHOSEN_OPTIONS = EVERY_OPTION - {"head", "worker_name"}

# Variables that the daemons must not inherit. With the first, the master would report to systemd as
# if it were the service. HTCondor would take the others for the number of CPUs.
_WITHHELD = ("NOTIFY_SOCKET", "OMP_NUM_THREADS", "OMP_THREAD_LIMIT", "SLURM_CPUS_ON_NODE")
_KEEPER_LOG_LIMIT = 2**20
_ABANDON_SECONDS = 1.5  # no job has been promised anything yet, so the stop can be short

# Keepers of detached pools stay this process's children, and are reaped once they have ended.
_released: list[subprocess.Popen[bytes]] = []


def new_author() -> str:
    """A random id, by which a request recognises the config that it wrote."""
    return os.urandom(8).hex()


@dataclass(frozen=True)
class StartRequest:
    """Everything that a start needs."""

    layout: Layout
    spec: PoolSpec  # as given; the remembered options fill the gaps
    start_timeout: float = START_TIMEOUT
    stop_timeout: float | None = None  # None: that of the running pool, or else the default
    temporary: bool = False
    forget: Collection[str] = ()  # remembered options that do not apply
    author: str = field(default_factory=new_author)

    def wrote(self, snapshot: Snapshot) -> bool:
        """Whether the config on disk is this request's, and has not been started yet."""
        initialized = snapshot.state is PersonalPoolState.INITIALIZED
        return initialized and snapshot.record.author == self.author

    def options(self) -> PoolSpec:
        """The given options and the remembered ones that apply."""
        manifest = directory.read_manifest(self.layout)
        return self.spec.over(manifest.spec.without(self.forget) if manifest else PoolSpec())

    def remembered_in(self, stored: Manifest) -> Manifest:
        """What the pool remembers once this start has succeeded."""
        if self.forget == EVERY_OPTION:  # a failed restart is going back to the last run's options
            return stored
        spec = self.options().without(["runtime"])
        config_is_programs = self.forget == CONFIG_OPTIONS
        told = {name: getattr(stored.spec, name) for name in CONFIG_OPTIONS}
        if config_is_programs and any(told.values()) and not stored.config_is_programs:
            # The program runs without what `pool up` was told, and must not erase that.
            spec, config_is_programs = dataclasses.replace(spec, **told), False
        return dataclasses.replace(stored, spec=spec, config_is_programs=config_is_programs)

    def resolve(self) -> tuple[PoolSpec, Runtime]:
        """All the options that apply, including those of the profile, and the runtime to use."""
        if uid := os.geteuid():
            user_name(uid)  # refuses a nameless user before a runtime is sought in their home
        manifest = directory.read_manifest(self.layout)
        spec = toml_profile.beneath(self.options())
        if spec.tokens:
            from personalpool.store import issuer

            issuer.require_packages()
        last = manifest.runtime if manifest and "runtime" not in self.forget else None
        runtime = find.find(spec.runtime, last)
        return dataclasses.replace(spec, runtime=str(runtime.root)), runtime


class Ownership:
    """The owner's end of the pipe to a keeper, which stops the pool when that pipe closes."""

    def __init__(self) -> None:
        self.run_id = 0  # 0 before the first start and after a stop
        self.keeper: subprocess.Popen[bytes] | None = None
        self._layout: Layout | None = None
        self._pipe: int | None = None
        self._pid = os.getpid()

    @property
    def inherited(self) -> bool:
        """Whether this is the copy in a forked child, which must leave the pool alone."""
        return bool(self.run_id) and self._pid != os.getpid()

    @property
    def held(self) -> bool:
        return self._pipe is not None and not self.inherited

    @contextlib.contextmanager
    def begin(self, layout: Layout, run_id: int) -> Iterator[int]:
        """Make the pipe for a new run, and yield the keeper's end of it."""
        self.end()
        theirs, self._pipe = os.pipe()
        self._layout, self.run_id, self._pid = layout, run_id, os.getpid()
        try:
            yield theirs
        finally:
            os.close(theirs)

    def tell(self, message: bytes) -> None:
        if self._pipe is not None and self.keeper and self.keeper.poll() is None:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._pipe, message)

    def keep(self) -> None:
        """Have the keeper leave a temporary pool's directory, should this process be killed."""
        if self.held:
            self.tell(supervisor.KEEP)

    def detach(self) -> None:
        if self.held and self._layout:
            deletion.spare(self._layout)
            self.tell(supervisor.DETACH)
            self.hang_up()

    def end(self) -> None:
        self.hang_up()
        self.run_id = 0

    def hang_up(self) -> None:
        pipe, self._pipe = self._pipe, None
        if pipe is not None:
            os.close(pipe)
        if self.keeper:
            _released.append(self.keeper)
            self.keeper = None
        for child in list(_released):
            if child.poll() is not None:
                with contextlib.suppress(ValueError):
                    _released.remove(child)


def start(request: StartRequest, ownership: Ownership, on_ready: readiness.OnReady | None) -> None:
    """Return with the pool ready and `ownership` holding it, or raise with nothing left running."""
    spec, runtime = request.resolve()
    deadline = Deadline(request.start_timeout)
    lost: list[int] = []
    while True:
        plan, last_run = None, ownership.run_id
        try:
            plan = _launch(request, spec, runtime, lost, ownership)
            deletion.delete_abandoned()  # now, while there is nothing to do but wait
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
    """Write the config and start the keeper. `lost` are ports that proved to be taken."""
    layout = request.layout
    with _at_rest(request) as (snapshot, manifest):
        own = snapshot.record if request.wrote(snapshot) and layout.config_file.exists() else None
        plan = config_writing.plan(layout, manifest, spec, runtime, avoid=lost, checked=own)
        # A config that this object wrote, and that its user may have edited since, stays.
        keep = bool(own) and not (plan.port or spec.head)
        if not keep:
            config_checks.require_startable(layout, spec, plan.settings)
        record = config_writing.write(
            layout, plan, request.author, snapshot.record, keep_config=keep
        )
        if keep:
            config_checks.require_startable(layout, spec, record.settings)
        config_checks.warn_of_unmet_options(layout, spec, record.settings, plan.who)
        snapshot = dataclasses.replace(snapshot, record=record)
        record.command = [*plan.who.wrapper, record.settings.program("MASTER"), "-f"]
        if spec.head:
            from personalpool.control import workers

            workers.require_accepted(snapshot)
        record.run_id = processes.new_run_id()
        record.stop_timeout = request.stop_timeout or STOP_TIMEOUT
        record.temporary = request.temporary
        if not request.temporary:
            deletion.spare(layout)  # someone has taken up a temporary pool's directory
        _start_keeper(snapshot, ownership)
    return plan


def _start_keeper(snapshot: Snapshot, ownership: Ownership) -> None:
    """Take the running lock, and hand it to a new keeper, which starts `condor_master`."""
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


def _remember(request: StartRequest, plan: Plan) -> None:
    """Store the options of a start that has succeeded, for the next one."""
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
    """End a start that has failed or was interrupted."""
    fault = error.what if isinstance(error, PoolError) else ""
    try:
        stop.stop(
            layout, _ABANDON_SECONDS, run_id=ownership.run_id, fault=fault, keep_failure=bool(fault)
        )
    finally:
        ownership.hang_up()


def initialize(request: StartRequest, overwrite_config: bool) -> None:
    """Make the directory and write the config, and start nothing."""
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
        config_checks.require_startable(layout, spec, plan.settings)


@contextlib.contextmanager
def _at_rest(request: StartRequest) -> Iterator[tuple[Snapshot, Manifest]]:
    """Hold the editing lock of a pool that is not running, or raise because it is."""
    layout = request.layout
    if not (snapshot := observe(layout)).running:
        with directory.opened(layout, ours=request.temporary) as manifest:
            if not (snapshot := observe(layout)).running:
                yield stop.sweep_remains(snapshot), manifest
                return
    snapshot.require_not_for_visits()
    raise AlreadyRunningError(
        f"A pool is already running in {layout.root}.",
        remedy=f"Use it with PersonalPool.attach(), or stop it with `{layout.command('down')}`.",
    )
