"""`PersonalPool`: the face of the package. The work is done in the layers below."""

from __future__ import annotations

import atexit
import contextlib
import dataclasses
import logging
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from personalpool import status
from personalpool.cluster import head, slots, worker
from personalpool.cluster.ticket import Ticket
from personalpool.config import units
from personalpool.config.options import Options
from personalpool.config.units import Duration, Size
from personalpool.errors import ConfigKeyError, OptionError, PoolError
from personalpool.jobs import dag, description, result, run, submit
from personalpool.jobs.handle import Jobs
from personalpool.jobs.result import JobResult
from personalpool.layout import TEMPORARY_PREFIX, Layout
from personalpool.lifecycle import directory, settings, start, stop
from personalpool.lifecycle.master import MasterHandle
from personalpool.lifecycle.ownership import Ownership
from personalpool.lifecycle.view import View, observe
from personalpool.runtime import activation, bindings, system
from personalpool.runtime.activation import SetCondorConfig
from personalpool.state import PersonalPoolState
from personalpool.waiting import Deadline, offload

log = logging.getLogger(__name__)

StrPath = str | os.PathLike[str]
Self = TypeVar("Self", bound="PersonalPool")

_CHANGEABLE = (
    *("config", "raw_config", "profile", "runtime", "cpus", "memory", "gpus"),
    *("port", "listen", "ttl"),
)

# The keeper would stop these anyway. Doing it at exit means that they are gone when Python is.
_to_stop: dict[PersonalPool, None] = {}


class PersonalPool:
    """A private HTCondor pool, and the state machine that runs it.

    The process that starts a pool owns it: the pool stops when that process exits, however it
    exits, unless it was detached. Garbage collection never stops a pool.

    Args:
        local_dir: The pool's directory; by default `~/.condor/personal`.
        config: Settings, which win over the profile and the options below.
        raw_config: Text in HTCondor's config language, which wins over `config`.
        detach: Leave the pool running after this process.
        use_config: Write the config now, and make it this process's own.
        name: Use the directory `~/.condor/pools/<name>`.
        profile: `default`, `test`, `strict`, `desktop`, or the path of a config file.
        runtime: An HTCondor installation: a directory, or a name from `pool runtime list`.
        cpus, memory, gpus: What the pool offers, which may exceed the hardware.
        port: The collector's port, or a range such as `"9618-9700"`.
        listen: The address on which other machines may join.
        ttl: Stop the pool after this long.
    """

    def __init__(
        self,
        local_dir: StrPath | None = None,
        config: Mapping[str, Any] | None = None,
        raw_config: str | None = None,
        detach: bool = False,
        use_config: bool = True,
        *,
        name: str | None = None,
        profile: StrPath | None = None,
        runtime: StrPath | None = None,
        cpus: int | None = None,
        memory: Size | None = None,
        gpus: int | None = None,
        port: int | str | range | None = None,
        listen: str | None = None,
        ttl: Duration | None = None,
        start_timeout: Duration = start.START_TIMEOUT,
        stop_timeout: Duration = start.STOP_TIMEOUT,
    ) -> None:
        system.require_linux()
        self._layout = layout = Layout.locate(local_dir, name)
        self._request = start.Request(
            layout,
            Options.parse(
                config=config, raw_config=raw_config, profile=profile, runtime=runtime, cpus=cpus,
                memory=memory, gpus=gpus, port=port, listen=listen, ttl=ttl,
            ),
            units.seconds(start_timeout, "start_timeout"),
            units.seconds(stop_timeout, "stop_timeout"),
            # A program written for htcondor2.personal expects the config that it passes, alone.
            forget=() if name else ("config", "raw_config", "raw_config_file"),
        )  # fmt: skip
        self._ownership = Ownership()
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self._detach = detach
        self._attached = self._deleted = self._keep_logs = self._killed = False
        self._activate_at_start = False
        self._master: MasterHandle | None = None
        self._workers: list[PersonalPool] = []
        self._activation: SetCondorConfig | None = None  # lasts until a `with` block takes it over
        self._blocks: list[SetCondorConfig] = []

        self.local_dir = root = layout.root
        self.config_file = layout.config_file
        self.execute_dir = root / "execute"
        self.lock_dir = root / "lock"
        self.log_dir = layout.log_dir
        self.run_dir = layout.run_dir
        self.spool_dir = root / "spool"
        self.passwords_dir = root / "passwords.d"
        self.tokens_dir = root / "tokens.d"
        self.system_tokens_dir = root / "system_tokens.d"

        if use_config:
            self.initialize()
            self._activate()

    @classmethod
    def temporary(cls: type[Self], **options: Any) -> Self:
        """A pool in a scratch directory, with the `test` profile unless another is given.

        A clean stop deletes the directory, and a failure keeps it for its logs. Its config is this
        process's own from `start` to `stop`, unless `use_config` is false.
        """
        if options.get("local_dir") or options.get("name"):
            what = "A temporary pool has no name or directory of your choosing."
            raise OptionError(what, remedy="Use PersonalPool(...) for that.")
        options = {key: value for key, value in options.items() if value is not None}
        use_config = options.pop("use_config", True)
        root = Path(tempfile.gettempdir(), TEMPORARY_PREFIX + os.urandom(6).hex())
        pool = cls(root, use_config=False, **{"profile": "test", **options})
        pool._request = dataclasses.replace(pool._request, temporary=True)
        pool._activate_at_start = use_config
        return pool

    @classmethod
    def attach(
        cls: type[Self], local_dir: StrPath | None = None, *, name: str | None = None
    ) -> Self:
        """A running pool, whoever started it. Its config becomes this process's own.

        Nothing is written. The pool outlives this process, unless it calls `stop` or uses `with`.
        """
        pool = cls(local_dir, name=name, use_config=False)
        view = pool._view().require_running()
        pool._request = dataclasses.replace(pool._request, options=view.options)
        pool._attached = True
        pool._activate()
        return pool

    @classmethod
    def join(
        cls: type[Self],
        ticket: str,
        local_dir: StrPath | None = None,
        *,
        idle_timeout: Duration | None = None,
        **options: Any,
    ) -> Self:
        """Start a worker for the head that issued `ticket`, whose owner can then run code here.

        Takes the constructor's options, and returns once the worker's slots are in the pool.
        """
        pool = cls(local_dir, **{**options, "use_config": False})
        return pool._join(Ticket.decode(ticket), idle_timeout)

    def __repr__(self) -> str:
        names = [str(self.local_dir)]
        for prefix, base in (("~", Path.home), (".", Path.cwd)):
            with contextlib.suppress(ValueError, OSError):
                names.append(f"{prefix}/{self.local_dir.relative_to(base())}")
        return f"{type(self).__name__}(local_dir={min(names, key=len)}, state={self.state.name})"

    # Lifecycle

    @property
    def state(self) -> PersonalPoolState:
        """Looked up each time, so it follows a crash or a `pool down`."""
        return self._view().state

    def initialize(self: Self, overwrite_config: bool = True) -> Self:
        """Make the directory, and write and check the config. A running pool is left as it is."""
        with self._lock:
            view = self._view()
            if not (view.running or self._request.wrote(view)):
                self._will_use_directory()
                start.initialize(self._request, overwrite_config)
        return self

    def start(self: Self) -> Self:
        """Return once a job that is submitted now will run, or raise with nothing left running."""
        with self._lock:
            view = self._view()
            if view.running and (self._attached or view.record.mark == self._ownership.mark != 0):
                return self
            self._bring_up(lambda: start.start(self._request, self._ownership))
        return self

    def stop(self: Self, force: bool = False) -> Self:
        """Return once no process of the pool is left. Running jobs go back to the queue.

        A detached pool, or one that this object neither started nor attached to, needs `force`.
        """
        in_forked_child = self._pid != os.getpid()
        if (self._detach or in_forked_child) and not force:
            return self
        self._stop_workers()
        # No lock yet: this may be what ends another thread's start.
        whichever = force or self._attached
        view = self._view()
        failed = view.state is PersonalPoolState.FAILED
        if whichever or failed or self._ownership.mark:
            mark = 0 if whichever else self._ownership.mark
            stop.stop(self._layout, self._request.stop_timeout, mark=mark)
        with self._lock:
            self._ownership.end()
            if self._request.temporary:
                self._deactivate()
                if failed and not (self._killed or self._keep_logs):
                    log.warning(
                        "A pool failed. %s Its logs are kept in %s", view.reason, self.log_dir
                    )
                    self._keep_logs = True
                self._delete()
            _to_stop.pop(self, None)
        return self

    def restart(self: Self, **options: Any) -> Self:
        """Stop and start, keeping the queue. Bad `options` are refused before anything stops."""
        if unknown := options.keys() - _CHANGEABLE:
            remedy = f"It takes {', '.join(_CHANGEABLE)}."
            raise OptionError(f"restart() cannot change {unknown.pop()}.", remedy=remedy)
        with self._lock:
            old = self._request
            new = dataclasses.replace(old, options=Options.parse(**options).over(old.options))
            view = self._view()
            self._attached |= view.running and not self._ownership.held
            if not view.options.listen:
                self._stop_workers()  # the pool comes back on another port
            self._bring_up(lambda: start.restart(new, self._ownership))
            self._request = new
        return self

    def detach(self: Self) -> Self:
        """Leave the pool running after this process. If its master crashes, it is restarted."""
        with self._lock:
            self._detach = True
            self._ownership.detach()
            _to_stop.pop(self, None)
        return self

    def kill(self: Self) -> Self:
        """End every process at once, as a power cut would. For testing how other code copes."""
        self._killed = True
        stop.kill(self._layout)
        return self

    def __enter__(self: Self) -> Self:
        with self._lock:
            try:
                self.start()._activate()
            except BaseException:
                self._deactivate()
                raise
            assert self._activation is not None
            self._blocks.append(self._activation)
            self._activation = None
        return self

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        try:
            if len(self._blocks) <= 1:
                self.stop()
        finally:
            if self._blocks:
                self._blocks.pop().unset()

    async def __aenter__(self: Self) -> Self:
        return await offload(self.__enter__, undo=lambda: self.__exit__(None, None, None))

    async def __aexit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        await offload(lambda: self.__exit__(None, None, None), undo=self.stop)

    # Looking at the pool

    def status(self) -> status.PoolStatus:
        return status.of(self._view())

    @property
    def condor_master(self) -> MasterHandle | None:
        """Like a `subprocess.Popen` of the master; None before the first start."""
        view = self._view()
        master = view.record.master if view.running else None
        if master and (self._master is None or self._master.pid != master.pid):
            self._master = MasterHandle(view, master)
        return self._master

    @property
    def schedd(self) -> Any:
        """A stock `htcondor2.Schedd`. Ask again after a restart, which changes the address."""
        view = self._view()
        return bindings.schedd(*view.await_address("SCHEDD"), settings.for_clients(view.record))

    @property
    def collector(self) -> Any:
        """A stock `htcondor2.Collector`. Ask again after a restart, which changes the address."""
        view = self._view()
        return bindings.collector(
            view.await_address("COLLECTOR")[0], settings.for_clients(view.record)
        )

    def who(self) -> Any:
        """`condor_who -quick` as a `classad2.ClassAd`, which is empty if no master is running."""
        view, classad = self._view(), bindings.classad()
        text = view.tools.run("condor_who", "-quick").stdout if view.running else ""
        ad = classad.parseOne(text, classad.ParserType.Old) if text.strip() else {}
        return ad if "MASTER" in ad else classad.ClassAd()

    def get_config_val(self, macro: str, default: str | None = None) -> str:
        """A setting's expanded value. Without one, `default`, or else a `KeyError`."""
        try:
            return settings.value(self._configured().tools, macro)
        except ConfigKeyError:
            if default is None:
                raise
            return default

    def wait_for_slots(self, n: int = 1, timeout: Duration | None = 60) -> list[slots.Slot]:
        """Wait until the pool has `n` slots. By default each machine is one."""
        return slots.wait(self._layout, units.count(n, "n"), Deadline(units.time_limit(timeout)))

    # Reaching it from other code

    def env(self) -> dict[str, str]:
        """A whole environment, for `env=`, in which the tools and bindings find this pool."""
        return self._configured().tools.env()

    def use_config(self) -> SetCondorConfig:
        """A context manager inside which this pool is the process's own."""
        path = self._view().tools.path if self.config_file.exists() else []
        return activation.of_pool(self.config_file, path)

    def run_command(
        self,
        args: Sequence[Any],
        stdout: Any = subprocess.PIPE,
        stderr: Any = subprocess.PIPE,
        universal_newlines: bool = True,
        **kwargs: Any,
    ) -> subprocess.CompletedProcess[Any]:
        """`subprocess.run` here, in the pool's environment. Trailing whitespace is stripped."""
        env = self._configured().tools.env(kwargs.pop("env", None))
        if "text" not in kwargs:
            kwargs["universal_newlines"] = universal_newlines
        if not kwargs.get("capture_output"):
            kwargs.update(stdout=stdout, stderr=stderr)
        command = args if isinstance(args, str) else list(map(str, args))
        done = subprocess.run(command, env=env, **kwargs)
        done.stdout, done.stderr = (out and out.rstrip() for out in (done.stdout, done.stderr))
        return done

    # Jobs

    def run_job(
        self,
        args: Sequence[Any] | StrPath,
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, Any] | None = None,
        cpus: int | None = None,
        memory: Size | None = None,
        gpus: int | None = None,
        inputs: Iterable[StrPath] | StrPath | None = None,
        timeout: Duration | None = None,
        check: bool = False,
    ) -> JobResult:
        """Run a command as a job and wait for it. A time-out or an interrupt removes the job.

        With `inputs`, or on a worker, it runs in a scratch directory that holds only those files,
        and the files that it makes or changes come back to `cwd`.
        """
        command = run.Command.parse(
            args, cwd=cwd, env=env, cpus=cpus, memory=memory, gpus=gpus, inputs=inputs,
            timeout=timeout,
        )  # fmt: skip
        return run.run(self._view(), command, check=check)

    def submit(
        self,
        description: description.Description,
        count: int | None = None,
        itemdata: description.Items | None = None,
    ) -> Jobs:
        """Submit a mapping, an `htcondor2.Submit` or a submit file: `count` jobs for each item."""
        return Jobs(submit.submit(self._view(), description, count, itemdata))

    def submit_dag(self, path: StrPath) -> Jobs:
        """Submit a DAG. One that failed before resumes from its rescue file."""
        return Jobs(*dag.start(self._view(), path))

    # More machines

    def invite(self, name: str = "worker", expires: Duration = "30d") -> str:
        """A ticket with which a machine can offer its slots to this pool, and do nothing else."""
        lifetime = units.seconds(expires, "expires")
        return head.invite(head.require_head(self._view()), name, lifetime).encode()

    def workers(self) -> list[head.Worker]:
        return head.workers(self._view())

    def revoke(self, name: str) -> None:
        """Refuse the tickets issued to `name`. Jobs that it is running go back to the queue."""
        head.revoke(self._view(), name)

    def add_worker(self, name: str | None = None, **options: Any) -> PersonalPool:
        """Add a second "machine" on this one: a temporary worker, which stops with this pool."""
        view = self._view()
        added = PersonalPool.temporary(
            **{"runtime": view.record.runtime, **options, "use_config": False}
        )
        with self._lock:
            self._workers.append(added)
            name = name or f"worker{len(self._workers)}"
        return added._join(head.invite(view, name, units.seconds("52w", "expires")), None)

    def _view(self) -> View:
        view = observe(self._layout)
        return dataclasses.replace(view, state=PersonalPoolState.STOPPED) if self._deleted else view

    def _configured(self) -> View:
        if not (self.config_file.exists() or self._deleted):
            self.initialize()
        return self._view()

    def _join(self: Self, ticket: Ticket, idle_timeout: Duration | None) -> Self:
        options = Options.parse(idle_timeout=idle_timeout).over(self._request.options)
        self._request = worker.with_ticket(
            dataclasses.replace(self._request, options=options), ticket
        )
        self._bring_up(lambda: worker.join(self._request, ticket, self._ownership))
        return self

    def _will_use_directory(self) -> None:
        self._deleted = self._keep_logs = self._killed = False
        self._pid = os.getpid()
        if not (self._detach or self._attached):
            _to_stop[self] = None

    def _bring_up(self, launch: Callable[[], None]) -> None:
        self._will_use_directory()
        try:
            launch()
        except BaseException as error:
            if self._request.temporary and not self._view().running:
                if isinstance(error, PoolError) and any(self.log_dir.glob("*Log")):
                    error.remedy += f"\nIts logs are kept in {self.log_dir}"
                    self._keep_logs = True
                self._delete()
            raise
        finally:
            if self._ownership.held:  # also after a restart that fell back on the old options
                self._master = self.condor_master
                activation.refresh(self.config_file)
                if self._detach or self._attached:
                    self._ownership.detach()
        if self._activate_at_start and not self._blocks:
            self._activate()

    def _activate(self) -> None:
        if not (self._activation and activation.is_active(self._activation, on_top=True)):
            self._deactivate()
            self._activation = self.use_config()
            self._activation.set()

    def _deactivate(self) -> None:
        if self._activation and activation.is_active(self._activation):
            self._activation.unset()
        self._activation = None

    def _stop_workers(self) -> None:
        while self._workers:
            self._workers.pop().stop(force=True)

    def _delete(self) -> None:
        if not self._keep_logs and self._layout.manifest_file.exists():
            result.keep_readable(self.local_dir)
            with directory.editing(self._layout):
                if not self._view().running:
                    directory.delete(self._layout)
        elif not self._keep_logs:  # an interrupt came as the directory was being made or deleted
            shutil.rmtree(self.local_dir, ignore_errors=True)
        self._deleted = not self.local_dir.exists()


@atexit.register
def _stop_owned_pools() -> None:
    for pool in reversed(list(_to_stop)):
        with contextlib.suppress(PoolError):
            pool.stop()
