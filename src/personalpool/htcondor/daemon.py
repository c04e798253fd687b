"""One daemon of a pool: its process and its address."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
import signal
from pathlib import Path

from personalpool.errors import PoolFailedError, PoolTimeoutError
from personalpool.htcondor.tools import NoAnswerError, Tools
from personalpool.keeper import daemons
from personalpool.keeper.record import RunRecord
from personalpool.keeper.settings import role
from personalpool.store.layout import Layout
from personalpool.system.processes import Process
from personalpool.system.waiting import Deadline

FROZEN_PROCD = "The procd is frozen, and without it no daemon can start or end a process."

_RESTART_SECONDS = 15  # for the master to bring a daemon back
_RELOAD_SECONDS = 30
_QUERY_SECONDS = 5


class PoolDaemon:
    """`key` is its entry in DAEMON_LIST. Its process and address are looked up at each use."""

    def __init__(self, layout: Layout, record: RunRecord, key: str) -> None:
        self.layout = layout
        self.key = key
        self.name = record.settings.name(key)  # empty unless the user gave it one
        self.label = record.settings.label(key)
        self.settings = record.settings
        self.version = record.version
        self._record = record

    @functools.cached_property
    def tools(self) -> Tools:
        tools, config = (
            Tools.for_pool(self.layout, self._record),
            self.settings.config_file(self.key),
        )
        return dataclasses.replace(tools, config_file=Path(config)) if config else tools

    @property
    def process(self) -> Process | None:
        return daemons.running(self._record).get(self.key)

    @property
    def is_working(self) -> bool:
        """Running, and not frozen."""
        process = self.process
        return bool(process and process.working)

    @property
    def address(self) -> str:
        """Empty until it has published one."""
        return daemons.local_address(self._record, self.key)

    @property
    def endpoint(self) -> str | None:
        """As "ip:port"."""
        found = re.match(r"<([^?>]+)", self.address)
        return found[1] if found else None

    def await_address(self) -> tuple[str, str]:
        """Its address and version line, allowing for a daemon that is being restarted."""
        for _ in Deadline(_RESTART_SECONDS).ticks():
            if address := daemons.address(self._record, self.key):
                return address
        remedy = f"See `{self.layout.command('status')}`."
        raise PoolFailedError(f"The {self.label} has published no address.", remedy=remedy)

    def value_in_force(self, setting: str) -> str | None:
        """What the running daemon has for a setting, or None if it does not answer."""
        if address := self.address:
            query = [
                "condor_config_val",
                "-address",
                address,
                f"-{role(self.key).lower()}",
                setting,
            ]
            with contextlib.suppress(NoAnswerError):
                return self.tools.ask(query, {}, _QUERY_SECONDS)
        return None

    def leave_peacefully(self) -> None:
        """It takes no more work, and exits when it has none. The master does not restart it."""
        # The tool tells the daemon itself only when it is named by its role.
        for word in dict.fromkeys([role(self.key), self.key]):
            self.tools.output("condor_off", "-peaceful", "-daemon", word.lower())

    def reconfigure(self, setting: str) -> None:
        """Return once the daemon has the value that the config now gives `setting`."""
        wanted = self.tools.output("condor_config_val", setting)
        if process := self.process:
            process.signal(signal.SIGHUP)
        if not Deadline(_RELOAD_SECONDS).until(lambda: self.value_in_force(setting) == wanted):
            remedy = f"Run `{self.layout.command('restart')}`."
            raise PoolTimeoutError(f"The {self.label} did not read the new config.", remedy=remedy)
