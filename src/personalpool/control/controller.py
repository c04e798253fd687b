"""One object's dealings with a pool: whether a start or a stop applies, and what follows it."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import enum
import os
import threading
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from personalpool.control import deletion, handles, repair, start, stop
from personalpool.control.deletion import Disposal, ScratchDirectory
from personalpool.control.htcondor2_personal import MasterHandle
from personalpool.control.readiness import OnReady
from personalpool.control.snapshot import Snapshot, observe
from personalpool.control.start import (
    CHOSEN_OPTIONS,
    EVERY_OPTION,
    Ownership,
    StartRequest,
    new_author,
)
from personalpool.errors import (
    AlreadyRunningError,
    DirectoryError,
    NotRunningError,
    PoolError,
)
from personalpool.htcondor import activation
from personalpool.keeper import shutdown
from personalpool.spec import layers
from personalpool.spec.pool_spec import PoolSpec
from personalpool.state import PersonalPoolState
from personalpool.store import fragments
from personalpool.system.waiting import Deadline

_DELETE_STOP_SECONDS = 2  # its jobs are about to go anyway

# The pools to stop at exit. Their keepers would do it anyway, but only after Python has gone.
_in_use: dict[PoolController, None] = {}


class Relation(enum.Enum):
    """What one Python object is to its pool."""

    BYSTANDER = enum.auto()  # it only knows the directory; the copy of any object in a fork is one
    OWNER = enum.auto()  # it started the pool, which ends with its process
    DETACHED = enum.auto()  # the pool is to outlive it
    ATTACHED = enum.auto()  # it uses a pool that someone else started


class Covers(enum.Enum):
    """To which run of the pool a rule applies."""

    NO_RUN = enum.auto()
    OWN_RUN = enum.auto()  # the one that the object started, and none that was started since
    ANY_RUN = enum.auto()


class Rules(NamedTuple):
    start_accepts: Covers  # start() returns at once for such a pool, and refuses another
    after_start: Relation
    stop_ends: Covers  # with force, any run
    after_stop: Relation
    after_restart: Relation  # for a running pool; restarting a stopped one counts as a start
    after_detach: Relation
    stops_at_exit: bool


RULES = {
    Relation.BYSTANDER: Rules(
        start_accepts=Covers.NO_RUN,
        after_start=Relation.OWNER,
        stop_ends=Covers.NO_RUN,
        after_stop=Relation.BYSTANDER,
        after_restart=Relation.ATTACHED,
        after_detach=Relation.DETACHED,
        stops_at_exit=False,
    ),
    Relation.OWNER: Rules(
        start_accepts=Covers.OWN_RUN,
        after_start=Relation.OWNER,
        stop_ends=Covers.OWN_RUN,
        after_stop=Relation.BYSTANDER,
        after_restart=Relation.OWNER,
        after_detach=Relation.DETACHED,
        stops_at_exit=True,
    ),
    Relation.DETACHED: Rules(
        start_accepts=Covers.OWN_RUN,
        after_start=Relation.DETACHED,
        stop_ends=Covers.NO_RUN,
        after_stop=Relation.DETACHED,
        after_restart=Relation.DETACHED,
        after_detach=Relation.DETACHED,
        stops_at_exit=False,
    ),
    Relation.ATTACHED: Rules(
        start_accepts=Covers.ANY_RUN,
        after_start=Relation.OWNER,
        stop_ends=Covers.ANY_RUN,
        after_stop=Relation.BYSTANDER,
        after_restart=Relation.ATTACHED,
        after_detach=Relation.DETACHED,
        stops_at_exit=False,
    ),
}


class PoolController:
    """Starts and stops a pool for one `PersonalPool`, as far as `RULES` allow."""

    def __init__(self, request: StartRequest, relation: Relation) -> None:
        self.request = request
        self.layout = request.layout
        self.scratch: ScratchDirectory | None = None  # a temporary pool's
        self.workers: list[PoolController] = []  # on this machine; they stop with the pool
        self.handles = handles.shared_handles(self.layout.root)
        self.lock = threading.RLock()
        self._relation = relation
        self._pid = os.getpid()
        self._ownership = Ownership()
        self._master: MasterHandle | None = None

    @property
    def relation(self) -> Relation:
        inherited = self._pid != os.getpid() and self._relation is not Relation.DETACHED
        return Relation.BYSTANDER if inherited else self._relation

    def relation_to(self, snapshot: Snapshot) -> Relation:
        """An owner is a bystander to a run that someone else has begun since."""
        someone_elses = snapshot.running and not self._applies(Covers.OWN_RUN, snapshot)
        if self.relation is Relation.OWNER and someone_elses:
            return Relation.BYSTANDER
        return self.relation

    @property
    def _rules(self) -> Rules:
        return RULES[self.relation]

    def make_temporary(self) -> None:
        self.request = dataclasses.replace(self.request, temporary=True)
        self.scratch = ScratchDirectory(self.layout, self.handles.save_results)

    def keep(self) -> None:
        if self.scratch:
            self.scratch.decide(Disposal.KEEP)
            self._ownership.keep()

    def observe(self) -> Snapshot:
        snapshot = observe(self.layout)
        if self.scratch and self.scratch.disposal is Disposal.GONE:
            return dataclasses.replace(snapshot, state=PersonalPoolState.STOPPED)
        return snapshot

    def configured(self) -> Snapshot:
        """As `observe`, but first write the config if the pool has never had one."""
        gone = self.scratch and self.scratch.disposal is Disposal.GONE
        if not (gone or self.layout.config_file.exists()):
            self.initialize(overwrite_config=True)
        return self.observe()

    def master(self) -> MasterHandle | None:
        """A handle on the present master, or else on the last one that this object saw."""
        snapshot = self.observe()
        process = snapshot.record.master if snapshot.running else None
        if process and (self._master is None or self._master.pid != process.pid):
            self._master = MasterHandle(self.layout, snapshot.record, process)
        return self._master

    def initialize(self, overwrite_config: bool) -> None:
        with self.lock:
            snapshot = self.observe()
            if not (snapshot.running or self.request.wrote(snapshot)):
                self._will_use_directory()
                start.initialize(self.request, overwrite_config)

    def attach(self) -> None:
        snapshot = self.observe().require_running()
        self.request = dataclasses.replace(self.request, spec=snapshot.spec)
        self._ownership.run_id = snapshot.record.run_id
        self._become(Relation.ATTACHED)

    def start(self, on_ready: OnReady | None = None) -> None:
        with self.lock:
            # A forked child may not stop its parent's pool, but may well use it.
            if not self._applies(RULES[self._relation].start_accepts, self.observe()):
                with self.launching() as ownership:
                    start.start(self.request, ownership, on_ready)

    def ensure_running(self, launch: Callable[[], None]) -> None:
        """Accept a pool with the requested options, whoever started it. Otherwise `launch` one.

        One that is degraded is repaired first.
        """
        deadline = Deadline(self.request.start_timeout)
        for _ in deadline.ticks():
            snapshot = self.observe()
            if snapshot.state is PersonalPoolState.READY:
                snapshot.require_options(self.request.spec)
                with contextlib.suppress(NotRunningError):  # it has been stopped since
                    repair.repair(snapshot, deadline)
                    return
            elif snapshot.state is PersonalPoolState.STARTING:
                repair.require_room(self.layout)  # its keeper may be waiting for some
            elif snapshot.state is not PersonalPoolState.STOPPING:
                with contextlib.suppress(AlreadyRunningError):  # someone else was quicker
                    launch()
                    return
        launch()

    def restart(self, spec: PoolSpec, reset: bool, own: bool, on_ready: OnReady | None) -> None:
        """A restart that is refused changes nothing. One that fails brings the old pool back."""
        with self.lock:
            before = self.observe()
            request = dataclasses.replace(
                self.request,
                spec=spec if reset else spec.over(self.request.spec),
                forget=CHOSEN_OPTIONS if reset else self.request.forget,
                author=new_author(),
            )
            start.check(request, before)
            rules = RULES[self.relation_to(before)]
            relation = rules.after_restart if before.running else rules.after_start
            if not before.spec.listen:
                self.stop_workers()  # the pool comes back on another port
            stop.stop(self.layout, self._stop_timeout(before))
            with self.launching(Relation.OWNER if own else relation):
                self._start_or_fall_back(request, before, on_ready)
            self.request = dataclasses.replace(request, forget=self.request.forget)

    def _start_or_fall_back(
        self, request: StartRequest, before: Snapshot, on_ready: OnReady | None
    ) -> None:
        try:
            start.start(request, self._ownership, on_ready)
        except PoolError as error:
            if before.running and request.resolve()[0] != before.spec:
                old = dataclasses.replace(request, spec=before.spec, forget=EVERY_OPTION)
                with contextlib.suppress(PoolError):
                    start.start(old, self._ownership, on_ready)
                    error.remedy += "\nThe pool is running again, with its old options."
            raise

    def detach(self) -> None:
        with self.lock:
            self._become(self._rules.after_detach)

    def may_stop(self, force: bool) -> bool:
        """Whether `stop` has anything to do. A bystander may have a temporary directory."""
        if force or self._rules.stop_ends is not Covers.NO_RUN:
            return True
        return self._pid == os.getpid() and self.relation is Relation.BYSTANDER

    def stop(
        self,
        *,
        force: bool = False,
        drain: bool = False,
        timeout: float | None = None,
        keep_failure: bool = False,
    ) -> None:
        if not self.may_stop(force):
            return
        # The lock is not taken yet, so that a stop can end another thread's start.
        before = self.observe()
        covers = Covers.ANY_RUN if force else self._rules.stop_ends
        try:
            if drain and self._applies(covers, before):
                stop.drain(self.layout, Deadline(timeout))
        finally:
            self.stop_workers()
            seconds = self._stop_timeout(before) if drain or timeout is None else timeout
            deadline = Deadline(seconds)
            try:
                if self._applies(covers, before) and fragments.exists(self.layout, layers.WORKERS):
                    from personalpool.control import workers

                    workers.collect_checkpoints(before, Deadline(seconds * shutdown.GRACEFUL_SHARE))
            finally:
                if covers is Covers.ANY_RUN:
                    stop.stop(self.layout, deadline.left)
                elif run_id := self._ownership.run_id:
                    stop.stop(self.layout, deadline.left, run_id=run_id, keep_failure=keep_failure)
        with self.lock:
            self._ownership.end()
            self._become(self._rules.after_stop)
            if self.scratch:
                self.scratch.settle(before)
            _in_use.pop(self, None)

    def kill(self) -> None:
        if self.scratch:
            self.scratch.decide(Disposal.DELETE)
        stop.kill(self.layout)

    def delete(self, force: bool) -> None:
        if not os.path.lexists(self.layout.root):
            return
        deletion.check(self.layout, force=force)
        if self.scratch:
            self.scratch.disposal = Disposal.DELETE
        with contextlib.suppress(DirectoryError):  # on a full disk, deleting is the cure
            self.stop(force=True, timeout=_DELETE_STOP_SECONDS)
        if self.layout.root.exists():
            self.handles.save_results()
            deletion.delete(self.layout)

    def stop_workers(self, spare: Collection[PoolController] = ()) -> bool:
        """Stop the workers on this machine, except `spare`. Returns whether there were any."""
        leaving = [worker for worker in self.workers if worker not in spare]
        self.workers = [worker for worker in self.workers if worker not in leaving]
        for worker in reversed(leaving):
            worker.stop(force=True)
        return bool(leaving)

    def on_exit(self) -> None:
        if self._rules.stops_at_exit or (self.scratch and self.relation is Relation.BYSTANDER):
            self.stop(keep_failure=True)

    def _applies(self, covers: Covers, snapshot: Snapshot) -> bool:
        """Whether the pool is running, and that run is one of those meant."""
        if covers is Covers.OWN_RUN:
            return snapshot.running and snapshot.record.run_id == self._ownership.run_id != 0
        return snapshot.running and covers is Covers.ANY_RUN

    def _stop_timeout(self, snapshot: Snapshot) -> float:
        return self.request.stop_timeout or snapshot.record.stop_timeout

    def _become(self, relation: Relation) -> None:
        self._relation, self._pid = relation, os.getpid()
        if relation in (Relation.DETACHED, Relation.ATTACHED):
            self._ownership.detach()
            _in_use.pop(self, None)

    def _will_use_directory(self) -> None:
        _in_use[self] = None  # first, so that an interrupt cannot leave the directory behind
        if self.scratch:
            self.scratch.decide(Disposal.DELETE_UNLESS_FAILED)

    @contextlib.contextmanager
    def launching(self, relation: Relation | None = None) -> Iterator[Ownership]:
        """Around the start of a keeper, which this process owns until the pool is ready.

        So an interrupted start leaves nothing. Once a keeper was started, the object has `relation`
        to the pool, by default the one that follows a start.
        """
        relation = relation or self._rules.after_start
        self._will_use_directory()
        last_run = self._ownership.run_id
        try:
            yield self._ownership
        except BaseException as error:
            if self.scratch and not self.observe().running:
                self._settle_failed_start(self.scratch, error)
            raise
        finally:
            if self._ownership.run_id != last_run:
                self._become(relation)
                self.master()
                activation.refresh(self.layout.config_file)
                if self.scratch and self.scratch.disposal is Disposal.KEEP:
                    self._ownership.keep()

    def _settle_failed_start(self, scratch: ScratchDirectory, error: BaseException) -> None:
        was_stopped = isinstance(error, NotRunningError)  # so its logs explain nothing
        if (
            isinstance(error, PoolError)
            and not was_stopped
            and any(self.layout.log_dir.glob("*Log"))
        ):
            error.remedy += f"\nIts logs are kept in {self.layout.log_dir}"
            scratch.decide(Disposal.KEEP_FOR_LOGS)
        else:
            scratch.decide(Disposal.DELETE)
        scratch.settle(self.observe())


@atexit.register
def _end_with_the_process() -> None:
    for controller in reversed(list(_in_use)):
        with contextlib.suppress(PoolError):
            controller.on_exit()
