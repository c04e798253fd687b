"""Looking at a pool from outside. Nothing here writes, and nothing is remembered."""

from __future__ import annotations

import dataclasses
import os
import re
from dataclasses import dataclass
from pathlib import Path

from personalpool import processes
from personalpool.config import layers
from personalpool.config.options import Options
from personalpool.errors import NotRunningError, PoolError, PoolFailedError
from personalpool.layout import Layout
from personalpool.lifecycle import directory, settings
from personalpool.lifecycle.record import RUNNING_LOCK, Record, lock_file
from personalpool.processes import Process
from personalpool.runtime import find
from personalpool.runtime.installation import Runtime
from personalpool.runtime.tools import Tools
from personalpool.state import RUNNING, PersonalPoolState
from personalpool.waiting import Deadline


@dataclass(frozen=True)
class View:
    """A pool at one moment."""

    layout: Layout
    record: Record
    state: PersonalPoolState
    reason: str = ""
    foreign: bool = False  # started by htcondor2.personal, so it has no keeper

    @property
    def running(self) -> bool:
        return self.state in RUNNING

    @property
    def options(self) -> Options:
        return Options(**self.record.options)

    @property
    def daemons(self) -> list[str]:
        return settings.daemon_names(self.record.settings)

    @property
    def log_dir(self) -> Path:
        return Path(self.record.settings.get("LOG", self.layout.log_dir))

    @property
    def tools(self) -> Tools:
        if not self.layout.config_file.exists():
            raise self.not_running()
        runtime = Runtime(Path(self.record.runtime)) if self.record.runtime else find.find()
        return Tools(runtime, self.layout.config_file, self.layout.tools_dir)

    def address(self, daemon: str) -> tuple[str, str] | None:
        """A daemon's address and version line, once it has published them."""
        try:
            lines = Path(self.record.settings[f"{daemon}_ADDRESS_FILE"]).read_text().splitlines()
        except (KeyError, OSError):
            return None
        return (lines[0], lines[1]) if len(lines) > 1 else None

    def await_address(self, daemon: str) -> tuple[str, str]:
        """As `address`, allowing for a daemon that is being started or restarted."""
        self.require_running(daemon)
        Deadline(15).until(lambda: self.address(daemon))
        if address := self.address(daemon):
            return address
        remedy = f"See `{self.layout.command('status')}`."
        raise PoolFailedError(f"The {daemon.lower()} has published no address.", remedy=remedy)

    @property
    def collector_address(self) -> str | None:
        found = re.match(r"<([^?>]+)", self.local_address("COLLECTOR"))
        return found[1] if found else None

    def local_address(self, daemon: str) -> str:
        """For a direct connection: a worker's published address leads through its head."""
        address = (self.address(daemon) or ("", ""))[0]
        return re.sub(r"(CCBID|PrivNet|PrivAddr)=[^&>]*&?", "", address).replace("&>", ">")

    def daemon_processes(self) -> dict[str, Process | None]:
        master = self.record.master if self.record.master and self.record.master.alive else None
        children = processes.children(master.pid) if master else []
        found = {"MASTER": master}
        for name in self.daemons[1:]:
            program = os.path.basename(self.record.settings.get(name, ""))
            names = (program, f"condor_{name.lower()}")
            # A daemon that is a script has its interpreter in front.
            matches = (c for c in children if any(os.path.basename(a) in names for a in c.argv[:2]))
            found[name] = child = next(matches, None)
            if child:
                children.remove(child)
        return found

    def differences(self, wanted: Options) -> list[str]:
        if wanted.runtime:
            wanted = dataclasses.replace(wanted, runtime=str(find.named(wanted.runtime).root))
        return wanted.differences(self.options)

    def require_running(self, daemon: str | None = None) -> View:
        if self.state not in (PersonalPoolState.STARTING, PersonalPoolState.READY):
            raise self.not_running()
        if daemon and daemon not in self.daemons:
            label = self.layout.label
            if self.options.head:
                what = f"There is no {daemon.lower()} here: {label} is a worker."
                raise NotRunningError(what, remedy="Do this on its head.")
            what = f"There is no {daemon.lower()} in {label}."
            raise NotRunningError(what, remedy=f"Add {daemon} to DAEMON_LIST.")
        return self

    def not_running(self) -> PoolError:
        layout = self.layout
        if self.state is PersonalPoolState.FAILED:
            remedy = (
                f"Run `{layout.command('up')}` again. More: {layout.command('logs --problems')}"
            )
            return PoolFailedError(f"{layout.subject} has failed.", [self.reason], remedy)
        remedy = f"Start it with `{layout.command('up')}`, or start() in Python."
        return NotRunningError(
            f"{layout.subject} is not running.", filter(None, [self.reason]), remedy
        )


def observe(layout: Layout) -> View:
    directory.read_manifest(layout)  # refuses another user's directory, and a newer format
    with directory.explaining_errors(layout):
        while True:
            # A keeper saves before it unlocks, and a starter locks before it saves. So a record
            # that was read between two equal looks at the lock belongs with them.
            locked = processes.is_locked(lock_file(layout.root), RUNNING_LOCK)
            record = Record.load(layout.root)
            if locked == processes.is_locked(lock_file(layout.root), RUNNING_LOCK):
                break
        if not locked:
            return _foreign(layout) or _at_rest(layout, record)
    if record.state not in RUNNING:
        ending = record.keeper is not None and record.keeper.alive
        state = PersonalPoolState.STOPPING if ending else PersonalPoolState.STARTING
        return View(layout, record, state)
    if record.state is PersonalPoolState.READY and not (record.master and record.master.alive):
        return View(layout, record, PersonalPoolState.STOPPING)  # the keeper is about to notice
    return View(layout, record, record.state, record.reason)


def _at_rest(layout: Layout, record: Record) -> View:
    if record.state in RUNNING:
        left = len(processes.marked(record.mark)) if record.mark else 0
        reason = "Its keeper was killed, or the machine was restarted."
        if left:
            reason += f" {left} of its processes are left, which `up` or `down` will end."
        return View(layout, record, PersonalPoolState.FAILED, reason)
    if record.state is PersonalPoolState.UNINITIALIZED and layout.queue_file.exists():
        return View(layout, record, PersonalPoolState.STOPPED)
    return View(layout, record, record.state, record.reason)


def _foreign(layout: Layout) -> View | None:
    try:
        with layout.config_file.open(errors="replace") as config:
            if config.readline().startswith(layers.HEADER[:25]):
                return None
    except (FileNotFoundError, NotADirectoryError):
        return None
    if not (masters := processes.masters_of(str(layout.config_file))):
        return None
    record = Record()
    record.master = masters[0]
    runtime = Runtime.at(Path(processes.executable(masters[0])).parents[1]) or find.find()
    record.runtime, record.version = str(runtime.root), runtime.version
    record.settings = settings.needed(Tools(runtime, layout.config_file))
    if layers.lacks_channel_binding(record.version):
        record.settings["SEC_FS_ENFORCE_CHANNEL_BINDING"] = "false"
    return View(layout, record, PersonalPoolState.READY, foreign=True)
