"""`PersonalPool`, a facade. To follow a start or a stop, go on to `control/controller.py`.

What starts and stops a pool is imported here. The rest is imported by the method that needs it,
which takes a third off the time of a short command, and is named in annotations through the
package, whose names load on first use.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import personalpool
from personalpool.control import config_checks, htcondor2_personal
from personalpool.control.controller import PoolController, Relation
from personalpool.control.htcondor2_personal import CONFIG_OPTIONS, MasterHandle
from personalpool.control.readiness import OnReady
from personalpool.control.start import START_TIMEOUT, STOP_TIMEOUT, StartRequest
from personalpool.errors import ConfigKeyError, OptionError
from personalpool.htcondor import activation, config_reading
from personalpool.htcondor.activation import SetCondorConfig
from personalpool.htcondor.config_reading import Setting
from personalpool.htcondor.ids import EVERY_JOB, Selection
from personalpool.htcondor.schedd import Bookmark, Clients, Schedd
from personalpool.install import host
from personalpool.spec import profiles, units
from personalpool.spec.names import check_name
from personalpool.spec.pool_spec import (
    KeywordOptions,
    PoolOptions,
    PoolSpec,
    StartOptions,
    StrPath,
    spelled_out,
)
from personalpool.spec.units import Duration, Size
from personalpool.state import PersonalPoolState
from personalpool.store import directory, logs
from personalpool.store.layout import Layout
from personalpool.store.logs import LogRecord
from personalpool.system import identity
from personalpool.system.hints import Self, Unpack
from personalpool.system.spawning import subprocess
from personalpool.system.waiting import Deadline, offload


class PersonalPool:
    """A private HTCondor pool, and the state machine that runs it.

    The process that starts a pool owns it: the pool stops when that process exits, however it
    exits, unless it was detached. Garbage collection never stops a pool.

    Args:
        local_dir: The pool's directory; by default `~/.condor/personal`.
        config: Settings, which win over the profile and the options below.
        raw_config: Text in HTCondor's config language, or a `Path` to it. It wins over `config`.
        detach: Leave the pool running after this process.
        use_config: Write the config now, and make it this process's own.
        name: Use the directory `~/.condor/pools/<name>`.
        profile: A name such as `test` or `ospool`, or the path of a `.toml` or config file.
        runtime: An HTCondor installation: a directory, or a name from `pool runtime list`.
        cpus, memory, disk, gpus: What the pool offers, which may exceed the hardware. Pretend
            GPUs may have models, as in `"2xA100"`.
        port: The collector's port, or a range such as `"9618-9700"`.
        listen: The address on which other machines may join.
        ttl: Stop the pool after this long.
        job_env: Variables for every job.
        clock: Run the daemons' time this many times as fast. Jobs stay on the real clock.
        stand_ins: Local paths that serve the URLs with these prefixes.
        schedds: The names of its access points. The first is the default one.
        machines: Its kinds of machine by name, in place of the default machine.
        tokens: The services for which it issues tokens, as `use_oauth_services` names them.
        shared: The file systems that jobs see although the profile hides this machine's.

    Raises:
        OptionError: An argument makes no sense. Any method may raise this too.
        DirectoryError: The directory is another user's, is full, or was written by a later
            release. Any method may raise this too.
        ConfigError, RuntimeUnavailableError: With `use_config`, as for `initialize`.
    """

    @spelled_out
    def __init__(
        self,
        local_dir: StrPath | None = None,
        config: Mapping[str, Any] | None = None,
        raw_config: StrPath | None = None,
        detach: bool = False,
        use_config: bool = True,
        *,
        name: str | None = None,
        start_timeout: Duration = START_TIMEOUT,
        stop_timeout: Duration = STOP_TIMEOUT,
        **options: Unpack[KeywordOptions],
    ) -> None:
        host.require_linux()
        if unknown := options.keys() - KeywordOptions.__annotations__.keys():
            raise TypeError(f"PersonalPool() got an unexpected keyword argument {min(unknown)!r}")
        layout = Layout.locate(local_dir, name)
        request = StartRequest(
            layout,
            PoolSpec.parse(config=config, raw_config=raw_config, **options),
            start_timeout=units.seconds(start_timeout, "start_timeout"),
            stop_timeout=units.seconds(stop_timeout, "stop_timeout"),
            forget=() if name else CONFIG_OPTIONS,
        )
        relation = Relation.DETACHED if detach else Relation.BYSTANDER
        self._control = PoolController(request, relation)
        self._activations = activation.Activations(self.use_config)
        self._active_while_running = False
        self._scopes: list[personalpool.Scope] = []  # those that have been entered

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
            self._activations.activate()

    @classmethod
    def temporary(cls, **options: Unpack[StartOptions]) -> Self:
        """A pool in a scratch directory, with the `test` profile unless another is given.

        A clean stop deletes the directory, and a failure keeps it for its logs. Its config is this
        process's own from `start` to `stop`, unless `use_config` is false.

        Raises `OptionError` if it is given a name or a directory.
        """
        given: dict[str, Any] = {key: value for key, value in options.items() if value is not None}
        if given.get("local_dir") or given.get("name"):
            what = "A temporary pool has no name or directory of your choosing."
            raise OptionError(what, remedy="Use PersonalPool(...) for that.")
        root = Layout.new_temporary().root
        pool = cls(root, **{"profile": "test", **given, "use_config": False})
        pool._control.make_temporary()
        pool._active_while_running = given.get("use_config", True)
        return pool

    @classmethod
    def open(
        cls,
        local_dir: StrPath | None = None,
        *,
        name: str | None = None,
        **options: Unpack[StartOptions],
    ) -> Self:
        """A pool as the command line sees it, running or not. Nothing is written or activated.

        All the options that it remembers apply, with the given ones on top.

        Raises `OptionError` for an option that makes no sense.
        """
        _refuse_use_config(options, "open()")
        given: dict[str, Any] = {**options, "use_config": False}
        pool = cls(local_dir, name=name, **given)
        request = pool._control.request
        stop_timeout = request.stop_timeout if "stop_timeout" in options else None
        pool._control.request = dataclasses.replace(request, forget=(), stop_timeout=stop_timeout)
        return pool

    @classmethod
    def attach(cls, local_dir: StrPath | None = None, *, name: str | None = None) -> Self:
        """A running pool, whoever started it. Its config becomes this process's own.

        Nothing is written. The pool outlives this process, unless it calls `stop` or uses `with`.

        Raises `NotRunningError`, or `PoolFailedError` for a pool that has failed.
        """
        pool = cls(local_dir, name=name, use_config=False)
        pool._control.attach()
        pool._activations.activate()
        return pool

    @classmethod
    def join(
        cls,
        ticket: str,
        local_dir: StrPath | None = None,
        *,
        name: str | None = None,
        idle_timeout: Duration | None = None,
        exist_ok: bool = False,
        on_ready: OnReady | None = None,
        **options: Unpack[StartOptions],
    ) -> Self:
        """Start a worker for the head that issued `ticket`, whose owner can then run code here.

        Takes the options of the constructor and of `start`, and returns once the worker's slots
        are in the pool.

        Raises `JoinError` for a ticket that does not work, and otherwise as `start` does.
        """
        from personalpool.cluster import worker
        from personalpool.store.ticket import Ticket

        pool = cls.open(local_dir, name=name, **options)
        more = PoolSpec.parse(idle_timeout=idle_timeout)
        worker.join(
            pool._control, Ticket.decode(ticket), more, exist_ok=exist_ok, on_ready=on_ready
        )
        return pool

    def __repr__(self) -> str:
        names = [str(self.local_dir)]
        for prefix, base in (("~", Path.home), (".", Path.cwd)):
            with contextlib.suppress(ValueError, OSError, RuntimeError):
                names.append(f"{prefix}/{self.local_dir.relative_to(base())}")
        return f"{type(self).__name__}(local_dir={min(names, key=len)}, state={self.state.name})"

    # Lifecycle

    @property
    def state(self) -> PersonalPoolState:
        """Looked up each time, so it follows a crash or a `pool down`."""
        return self._control.observe().state

    @property
    def owned(self) -> bool:
        """Whether this object started the pool, which therefore ends with this process."""
        snapshot = self._control.observe()
        return snapshot.running and self._control.relation_to(snapshot) is Relation.OWNER

    def initialize(self, overwrite_config: bool = True) -> Self:
        """Make the directory, and write and check the config. A running pool is left as it is.

        Raises `ConfigError` if HTCondor rejects the config, `ConfigExistsError` if there is one
        that may not be overwritten, and `RuntimeUnavailableError` if no HTCondor is to be had.
        """
        self._control.initialize(overwrite_config)
        return self

    def start(self, *, exist_ok: bool = False, on_ready: OnReady | None = None) -> Self:
        """Return once a job that is submitted now will run, or raise with nothing left running.

        With `exist_ok`, a pool that someone else started will do if it has the same options. If
        that pool is degraded, it is repaired first. `on_ready` is told the name of each daemon as
        it comes up.

        Raises `AlreadyRunningError`, `PoolFailedError` with the log lines of the daemon at fault,
        `PoolTimeoutError`, or as `initialize` does.
        """
        if exist_ok:
            self._control.ensure_running(lambda: self._control.start(on_ready))
        else:
            self._control.start(on_ready)
        return self._started()

    def stop(
        self, force: bool = False, *, drain: bool = False, timeout: Duration | None = None
    ) -> Self:
        """Return once no process of the pool is left. Running jobs go back to the queue.

        A detached pool, or one that this object neither started nor attached to, needs `force`.
        With `drain`, running jobs finish first. `timeout` bounds the drain, or else the stop.

        Raises `PoolFailedError` if a process survives SIGKILL.
        """
        limit = units.time_limit(timeout)
        if self._control.may_stop(force):
            self._control.stop(force=force, drain=drain, timeout=limit)
            if self._control.scratch:
                self._activations.deactivate()
        return self

    def restart(
        self,
        *,
        reset: bool = False,
        own: bool = False,
        on_ready: OnReady | None = None,
        **options: Unpack[PoolOptions],
    ) -> Self:
        """Stop and start, keeping the queue. Bad `options` are refused before anything stops.

        `reset` forgets the earlier options, and `own` makes the pool end with this process.

        Raises as `start` does. If the new options fail, the pool runs again with the old ones.
        """
        changeable = PoolOptions.__annotations__
        if unknown := options.keys() - changeable.keys():
            remedy = f"It takes {', '.join(changeable)}."
            raise OptionError(f"restart() cannot change {unknown.pop()}.", remedy=remedy)
        self._control.restart(PoolSpec.parse(**options), reset, own, on_ready)
        return self._started()

    def _started(self) -> Self:
        if self._active_while_running and not self._activations.depth:
            self._activations.activate()
        return self

    def detach(self) -> Self:
        """Leave the pool running after this process. If its master crashes, it is restarted."""
        self._control.detach()
        return self

    def keep(self) -> Self:
        """Keep a temporary pool's directory when it stops."""
        self._control.keep()
        return self

    def kill(self) -> Self:
        """End every process at once, as a power cut would. For testing how other code copes.

        Raises `PoolFailedError` if a process survives SIGKILL.
        """
        self._control.kill()
        return self

    def delete(self, force: bool = False) -> list[Path]:
        """Delete the pool with its queue and logs. One that runs or has jobs needs `force`.

        Files that the pool did not make stay in its directory. Returns their paths.

        Raises `PoolInUseError` without `force`, and `DirectoryError` if the directory is no pool.
        """
        self._control.delete(force)
        self._activations.deactivate()
        return directory.left_over(self._control.layout)

    def __enter__(self) -> Self:
        with self._control.lock:
            try:
                self.start()
                self._activations.enter_block()
            except BaseException:
                self._activations.deactivate()
                raise
        return self

    def __exit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        try:
            if self._activations.depth <= 1:
                self.stop()
        finally:
            self._activations.leave_block()

    async def __aenter__(self) -> Self:
        return await offload(self.__enter__, undo=lambda: self.__exit__(None, None, None))

    async def __aexit__(self, exc_type: object, exc_val: object, exc_tb: object) -> None:
        await offload(lambda: self.__exit__(None, None, None), undo=self.stop)

    # Looking at the pool

    def status(self) -> personalpool.PoolStatus:
        """Its health, slots and jobs. A silent daemon is listed as a problem, and not raised."""
        from personalpool import status

        return status.query(self._control.observe())

    @property
    def owner(self) -> str:
        """The `Owner` that this caller's jobs get. For root, that is not root.

        Raises `PoolFailedError` if HTCondor could run no job of this user's.
        """
        return self._control.observe().record.settings.user or identity.detect().user

    @property
    def schedd(self) -> Any:
        """A stock `htcondor2.Schedd`. Ask again after a restart, which changes the address.

        Raises `NotRunningError`, or `PoolFailedError` if the schedd does not come up.
        """
        return self._schedd(None).client()

    @property
    def schedds(self) -> Mapping[str, Any]:
        """A stock `htcondor2.Schedd` for each named schedd, made when it is asked for.

        Raises as `schedd` does, and an unknown name raises `KeyError`.
        """
        return Clients(self._control.observe().require_running("SCHEDD").daemons.schedds)

    @property
    def token_key(self) -> str:
        """The public key with which its tokens verify, as PEM text.

        Raises `OptionError` if the pool was not given `tokens`.
        """
        from personalpool.store import issuer

        if not self._control.configured().spec.tokens:
            remedy = 'Give it tokens=["scitokens"], or --token scitokens.'
            raise OptionError("The pool issues no tokens, so it has no key.", remedy=remedy)
        return issuer.public_key_file(self.local_dir).read_text()

    @property
    def collector(self) -> Any:
        """A stock `htcondor2.Collector`. Ask again after a restart, which changes the address.

        Raises `NotRunningError`, or `PoolFailedError` if the collector does not come up.
        """
        return self._control.observe().require_running("COLLECTOR").daemons.collector.client()

    def get_config_val(self, macro: str, default: str | None = None) -> str:
        """A setting's expanded value. Without one, `default`, or else a `KeyError`.

        Raises `ConfigKeyError`, which is that `KeyError`, or as `initialize` does.
        """
        try:
            return config_reading.value(self._control.configured().tools, macro)
        except ConfigKeyError:
            if default is None:
                raise
            return default

    def settings(self) -> list[Setting]:
        """Every effective setting, with the layer that made it.

        Raises `NotRunningError` if the pool has never had a config.
        """
        return config_reading.effective(self._control.observe().require_config().tools)

    def logs(self, daemon: str | None = None, *, follow: bool = False) -> Iterator[LogRecord]:
        """The daemons' logs, merged in time order. With `follow`, it waits for more for ever.

        Raises `NotRunningError` if the pool has never had a config.
        """
        snapshot = self._control.observe().require_config()
        reader = logs.select(snapshot.daemons.log_dir, daemon, snapshot.record.settings)
        return reader.follow() if follow else iter(reader.read())

    def scope(self) -> personalpool.Scope:
        """Note where the pool stands now, to report on or undo what follows. It may be down."""
        from personalpool.scope import Scope

        return Scope(self._control, self._scopes)

    def wait_for_slots(self, n: int = 1, timeout: Duration | None = 60) -> list[personalpool.Slot]:
        """Wait until the pool has `n` slots. By default each machine is one.

        Raises `PoolTimeoutError`, or `NotRunningError`.
        """
        from personalpool.cluster import slots

        return slots.wait(
            self._control.layout, units.count(n, "n"), Deadline(units.time_limit(timeout))
        )

    # Reaching it from other code

    def env(self, *, schedd: str | None = None) -> dict[str, str]:
        """A whole environment, for `env=`, in which the tools and bindings find this pool.

        With `schedd`, that is the one which `condor_submit` and `Schedd()` reach.

        Raises as `initialize` does, if the pool has no config yet.
        """
        snapshot = self._control.configured()
        chosen = snapshot.tools if schedd is None else snapshot.daemons.schedd_named(schedd).tools
        return chosen.env()

    def use_config(self) -> SetCondorConfig:
        """A context manager inside which this pool is the process's own.

        Entering it raises `ConfigError` if the bindings cannot load the config.
        """
        path = self._control.observe().tools.path if self.config_file.exists() else []
        return activation.for_pool(self.config_file, path)

    # For programs that were written for htcondor2.personal

    @property
    def condor_master(self) -> MasterHandle | None:
        """Like a `subprocess.Popen` of the master; None before the first start."""
        return self._control.master()

    def who(self) -> Any:
        """`condor_who -quick` as a `classad2.ClassAd`, which is empty if no master is running.

        Raises `PoolFailedError` if the tool gets no answer.
        """
        snapshot = self._control.observe()
        return htcondor2_personal.who(snapshot.tools if snapshot.running else None)

    def run_command(
        self,
        args: Sequence[Any],
        stdout: Any = subprocess.PIPE,
        stderr: Any = subprocess.PIPE,
        universal_newlines: bool = True,
        **kwargs: Any,
    ) -> subprocess.CompletedProcess[Any]:
        """`subprocess.run` here, in the pool's environment. Trailing whitespace is stripped.

        Raises what `subprocess.run` does.
        """
        tools = self._control.configured().tools
        return htcondor2_personal.run_command(
            tools, args, stdout, stderr, universal_newlines, kwargs
        )

    # Jobs

    def run_job(
        self,
        args: Sequence[Any] | StrPath,
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, Any] | None = None,
        cpus: int | str | None = None,
        memory: Size | None = None,
        gpus: int | str | None = None,
        inputs: Iterable[StrPath] | StrPath | None = None,
        timeout: Duration | None = None,
        check: bool = False,
        on_output: Callable[[str, bytes], object] | None = None,
        schedd: str | None = None,
    ) -> personalpool.JobResult:
        """Run a command as a job and wait for it. A time-out or an interrupt removes the job.

        With `inputs`, or on a worker, it runs in a scratch directory that holds only those files,
        and the files that it makes or changes come back to `cwd`. `on_output` gets "stdout" or
        "stderr" and each piece of that, as it comes.

        Raises `CommandNotFoundError`, `JobTimeoutError`, with `check` a `JobFailedError`, and
        otherwise as `submit` and `Jobs.wait` do.
        """
        from personalpool.jobs.run import command

        parsed = command.Command.parse(
            args, cwd=cwd, env=env, cpus=cpus, memory=memory, gpus=gpus, inputs=inputs,
            timeout=timeout,
        )  # fmt: skip
        return command.run(
            self._schedd(schedd), self._control.handles, parsed, check=check, show=on_output
        )

    def start_job(
        self,
        args: Sequence[Any] | StrPath,
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, Any] | None = None,
        cpus: int | str | None = None,
        memory: Size | None = None,
        gpus: int | str | None = None,
        schedd: str | None = None,
    ) -> personalpool.Jobs:
        """As `run_job`, without waiting. Its output is kept in the pool's directory.

        Raises as `submit` does.
        """
        from personalpool.jobs.run import command

        parsed = command.Command.parse(args, cwd=cwd, env=env, cpus=cpus, memory=memory, gpus=gpus)
        return command.start(self._schedd(schedd), self._control.handles, parsed)

    def submit(
        self,
        description: Mapping[str, Any] | StrPath | IO[str] | IO[bytes],
        count: int | None = None,
        itemdata: Iterable[Mapping[str, Any] | str] | None = None,
        *,
        macros: Mapping[str, Any] | None = None,
        queue: str | None = None,
        capture: bool = True,
        schedd: str | None = None,
    ) -> personalpool.Jobs:
        """Submit a mapping, an `htcondor2.Submit` or a submit file: `count` jobs for each item.

        `macros` are as KEY=VALUE for condor_submit, and `queue` takes the place of the queue
        statement. With `capture`, output for which the description names no file is kept in the
        pool's directory.

        Raises `SubmitError` with HTCondor's reason, `NotRunningError`, or `PoolFailedError` if
        the schedd does not answer. An error of the caller's own `itemdata` comes out as it is.
        """
        from personalpool.jobs.submit import send

        return send.submit(
            self._schedd(schedd),
            self._control.handles,
            description,
            count,
            itemdata,
            macros or {},
            capture,
            queue,
        )

    def submit_dag(
        self, path: StrPath, *, force: bool = False, schedd: str | None = None
    ) -> personalpool.Jobs:
        """Submit a DAG. One that failed before resumes from its rescue file, and warns of that.

        With `force` it runs whole, and its rescue files are renamed to end in `.old`.

        Raises as `submit` does, also if the same DAG is still in the queue.
        """
        from personalpool.jobs.submit import dag

        return dag.start(self._schedd(schedd), self._control.handles, path, force)

    def jobs(
        self,
        *ids: str | int,
        constraint: str | None = None,
        ended: bool = True,
        schedd: str | None = None,
    ) -> personalpool.Jobs:
        """Anyone's jobs, in the queue or, with `ended`, in the history. In a test, that test's.

        `ids` are jobs or clusters. Without them and `constraint`, later jobs join the rest.
        Without `schedd` they are every schedd's, and an id like "12.0" is the first one's.

        Raises `JobError` for an id that names no job, and `NotRunningError` for a pool that has
        never been started.
        """
        from personalpool.jobs.track import choosing

        if self._scopes:
            return self._scopes[-1].jobs(*ids, constraint=constraint, ended=ended, schedd=schedd)

        def since(one: Schedd) -> tuple[Bookmark, Selection]:
            return one.beginning() if ended else one.now(), EVERY_JOB

        snapshot, handles = self._control.observe().require_config(), self._control.handles
        return personalpool.Jobs(choosing.find(snapshot, handles, since, ids, constraint, schedd))

    def _schedd(self, name: str | None) -> Schedd:
        return self._control.observe().running_schedd(name)

    # Failures on demand

    def outage(self, daemon: str) -> personalpool.Fault:
        """Inside the block the daemon is down. Afterwards it is back, at the same address.

        `daemon` may be the name of a schedd, a machine or a kind of machine. A machine is lost
        without a word, and its jobs run again when their lease has run out.

        Entering it raises `PoolFailedError` if the daemon is already frozen or away, and leaving
        it `PoolTimeoutError` if it stays away.
        """
        from personalpool.faults import daemons

        return personalpool.Fault(lambda: daemons.outage(self._control.observe(), daemon))

    def frozen(self, daemon: str) -> personalpool.Fault:
        """Inside the block the daemon takes connections, and never answers.

        Raises as `outage` does.
        """
        from personalpool.faults import daemons

        return personalpool.Fault(lambda: daemons.frozen(self._control.observe(), daemon))

    def client_env(self, user: str = "alice", *, remote: bool = False) -> dict[str, str]:
        """As `env`, for another user, who has a token and no other rights.

        With `remote`, the schedd cannot see that client's files, so its jobs must be spooled.

        Raises `NotRunningError`, `OptionError` for a name that is the pool's own, and
        `PoolFailedError` if an earlier release started the pool without the settings for this.
        """
        from personalpool.faults import clients

        return clients.env(self._control.observe(), user, remote=remote)

    # More machines

    def invite(self, name: str = "worker", expires: Duration = "30d") -> str:
        """A ticket with which a machine can offer its slots to this pool, and do nothing else.

        Raises `PoolError` unless the pool was started with `listen`, and
        `RuntimeUnavailableError` if its HTCondor cannot keep a ticket to its limits.
        """
        from personalpool.cluster import head

        lifetime = units.seconds(expires, "expires")
        snapshot = head.require_head(self._control.observe())
        config_reading.require_safe_tickets(snapshot.tools.runtime)
        return head.invite(snapshot, name, lifetime).encode()

    def workers(self) -> list[personalpool.Worker]:
        """Each invited name, with the machines that have joined. Raises `NotRunningError`."""
        from personalpool.cluster import head

        return head.workers(self._control.observe())

    def revoke(self, name: str) -> None:
        """Refuse the tickets issued to `name`. Jobs that it is running go back to the queue.

        Raises `OptionError` if nobody was invited under that name.
        """
        from personalpool.cluster import head

        head.revoke(self._control.observe(), name)

    def add_worker(self, name: str | None = None, **options: Unpack[StartOptions]) -> PersonalPool:
        """Add a second "machine" on this one: a temporary worker, which stops with this pool.

        It has this pool's profile, and so a site's rules, unless it is given another.

        Raises `OptionError` in a pool with a fast clock, and otherwise as `start` does.
        """
        from personalpool.cluster import head, worker

        snapshot = self._control.observe()
        config_checks.require_real_clock(snapshot.spec)
        _refuse_use_config(options, "add_worker()")
        inherited = {
            "runtime": snapshot.record.runtime,
            "job_env": snapshot.spec.job_env,
            "stand_ins": snapshot.spec.stand_ins,
            "shared": snapshot.spec.shared,
            "profile": profiles.for_workers(snapshot.spec.profile),
        }
        chosen = {name: value for name, value in options.items() if value is not None}
        given: dict[str, Any] = {**inherited, **chosen, "use_config": False}
        added = PersonalPool.temporary(**given)
        with self._control.lock:  # so that no stop, and no other worker, comes in between
            name = check_name(name or f"worker{len(self._control.workers) + 1}", "worker")
            worker.check_options(added._control.request)
            ticket = head.invite(snapshot, name, units.seconds("52w", "expires"))
            worker.join(added._control, ticket, PoolSpec())
            self._control.workers.append(added._control)
        return added


def _refuse_use_config(options: StartOptions, call: str) -> None:
    if options.get("use_config"):
        remedy = "Activate the pool with `with pool.use_config():`."
        raise OptionError(f"{call} takes no use_config.", remedy=remedy)
