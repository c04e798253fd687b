"""Looking at a pool from outside. Nothing here writes, and nothing is remembered."""

from __future__ import annotations

import dataclasses
import functools
from dataclasses import dataclass

from personalpool.control import htcondor2_personal
from personalpool.errors import AlreadyRunningError, NotRunningError, PoolError, PoolFailedError
from personalpool.htcondor.daemons import Daemons
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.tools import Tools
from personalpool.install import find
from personalpool.keeper.record import RUNNING_LOCK, RunRecord, lock_file
from personalpool.spec.pool_spec import PoolSpec
from personalpool.state import RUNNING, PersonalPoolState
from personalpool.store import directory
from personalpool.store.layout import Layout
from personalpool.system import processes, storage


@dataclass(frozen=True)
class Snapshot:
    """Whether a pool runs at one moment. What is asked of its daemons goes through `daemons`."""

    layout: Layout
    record: RunRecord
    state: PersonalPoolState
    reason: str = ""
    foreign: bool = False  # started by htcondor2.personal, so it has no keeper

    @property
    def running(self) -> bool:
        return self.state in RUNNING

    @property
    def spec(self) -> PoolSpec:
        return self.daemons.spec

    @functools.cached_property
    def daemons(self) -> Daemons:
        return Daemons(self.layout, self.record)

    @property
    def tools(self) -> Tools:
        if not self.layout.config_file.exists():
            raise self.not_running()
        return Tools.for_pool(self.layout, self.record)

    def running_schedd(self, name: str | None = None) -> Schedd:
        """The schedd of that name, or else the first one. The pool must be running."""
        return self.require_running("SCHEDD").daemons.schedd_named(name)

    def running_now(self, schedd: Schedd) -> Schedd:
        """The same schedd in this run of the pool."""
        return self.require_running("SCHEDD").daemons.now(schedd)

    def require_options(self, wanted: PoolSpec) -> None:
        """Raise unless the running pool has the options that are asked of it."""
        self.require_not_for_visits()
        if wanted.runtime:
            wanted = dataclasses.replace(wanted, runtime=str(find.named(wanted.runtime).root))
        if differences := wanted.differences(self.spec):
            raise AlreadyRunningError(
                f"{self.layout.subject} is already up, with other options.",
                differences,
                f"`{self.layout.command('restart')}` takes the same flags, and keeps the queue.",
            )

    def require_not_for_visits(self) -> None:
        if self.spec.is_for_visits:
            what = f"`pool debug` has started the pool in {self.layout.root}, and it runs no job."
            raise PoolError(what, remedy="Leave that shell first, which stops it.")

    def require_config(self) -> Snapshot:
        layout = self.layout
        if not layout.config_file.exists():
            what = f"{layout.subject} has never been started."
            raise NotRunningError(what, remedy=f"Run `{layout.command('up')}`, or see `pool ls`.")
        return self

    def require_running(self, daemon: str | None = None) -> Snapshot:
        if self.state not in (PersonalPoolState.STARTING, PersonalPoolState.READY):
            raise self.not_running()
        if daemon and daemon not in self.daemons:
            label = self.layout.label
            if self.spec.head:
                what = f"There is no {daemon.lower()} here: {label} is a worker."
                raise NotRunningError(what, remedy="Do this on its head.")
            what = f"There is no {daemon.lower()} in {label}."
            raise NotRunningError(what, remedy=f"Add {daemon} to DAEMON_LIST.")
        return self

    def not_running(self) -> PoolError:
        layout = self.layout
        if self.state is PersonalPoolState.FAILED:
            remedy = layout.after_failure
            if storage.is_full(layout.root):
                remedy = f"Free some space on the disk that holds {layout.root}. {remedy}"
            return PoolFailedError(f"{layout.subject} has failed.", [self.reason], remedy)
        remedy = f"Start it with `{layout.command('up')}`, or start() in Python."
        return NotRunningError(
            f"{layout.subject} is not running.", filter(None, [self.reason]), remedy
        )


def observe(layout: Layout) -> Snapshot:
    directory.read_manifest(layout)  # refuses another user's directory, and a newer format
    with directory.explaining_errors(layout):
        while True:
            # A keeper saves before it unlocks, and a starter locks before it saves. So a record
            # that was read between two equal looks at the lock belongs with them.
            locked = processes.is_locked(lock_file(layout.root), RUNNING_LOCK)
            record = RunRecord.load(layout.root)
            if locked == processes.is_locked(lock_file(layout.root), RUNNING_LOCK):
                break
        if not locked:
            if foreign := htcondor2_personal.running_pool(layout):
                return Snapshot(layout, foreign, PersonalPoolState.READY, foreign=True)
            return _at_rest(layout, record)
    if record.state not in RUNNING:
        ending = record.keeper is not None and record.keeper.alive
        state = PersonalPoolState.STOPPING if ending else PersonalPoolState.STARTING
        return Snapshot(layout, record, state)
    if record.state is PersonalPoolState.READY and not (record.master and record.master.alive):
        return Snapshot(layout, record, PersonalPoolState.STOPPING)  # the keeper is about to notice
    return Snapshot(layout, record, record.state, record.reason)


def _at_rest(layout: Layout, record: RunRecord) -> Snapshot:
    if record.state in RUNNING:
        left = len(processes.with_run_id(record.run_id)) if record.run_id else 0
        reason = "Its keeper was killed, or the machine was restarted."
        if left:
            reason += f" {left} of its processes are left, which `up` or `down` will end."
        return Snapshot(layout, record, PersonalPoolState.FAILED, reason)
    if record.state is PersonalPoolState.UNINITIALIZED and layout.queue_file.exists():
        return Snapshot(layout, record, PersonalPoolState.STOPPED)
    return Snapshot(layout, record, record.state, record.reason)
