"""Telling whether a job that is submitted now will run.

Whoever starts a pool runs this probe, and so does the keeper after it has restarted a master.
"""

from __future__ import annotations

import contextlib
import os
import re
import signal

from personalpool.keeper import daemons
from personalpool.keeper.settings import role
from personalpool.state import PersonalPoolState
from personalpool.system import realtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from personalpool.keeper.record import RunRecord

    # Runs one of HTCondor's tools, with more variables. Returns its output, or None if it failed.
    Ask = Callable[[list[str], Mapping[str, str]], str | None]

SLOTS = "slots"

# The others only have to be running.
_ASKED = ("MASTER", "COLLECTOR", "SCHEDD", "NEGOTIATOR", "STARTD")
_EAGER = 0.25  # slots arrive in this first part of a second, so the rest of it is slept through


class Probe:
    """Knows what has yet to be seen. Each daemon is asked only until it has answered."""

    def __init__(self, record: RunRecord, ask: Ask, startd_log_start: int) -> None:
        self.record = record
        self._ask = ask
        self._startd_log_start = startd_log_start
        self._daemons = record.settings.daemons
        self._head = record.options.get("head")
        self._has_a_collector = "COLLECTOR" in self._daemons and not self._head
        has_slots = "STARTD" in self._daemons and ("COLLECTOR" in self._daemons or self._head)
        self.awaited = self._daemons + ([SLOTS] if has_slots else [])
        self.pending = list(self.awaited)
        self.missing: list[str] = []  # not even started, which keeps the rest from being asked
        self._slots: set[str] = set()
        self._silent_schedds = list(record.settings.schedds)
        self._asked_in_second = 0.0
        # The master passes SIGHUP on, and that could kill a program that is not HTCondor's.
        all_publish = all(daemons.publishes(record.settings, key) for key in self._daemons)
        is_starting = record.state is PersonalPoolState.STARTING
        self._may_hurry_master = is_starting and self._has_a_collector and all_publish

    @property
    def _awaits_a_new_second(self) -> bool:
        return self.pending == [SLOTS] and not self.record.clock_library

    @property
    def next_look(self) -> float:
        if not self._awaits_a_new_second:
            return 0.005
        fraction = realtime.now() % 1
        return 0.002 if fraction < _EAGER else min(0.05, 1.002 - fraction)

    def passes(self) -> bool:
        """Look once. True if each configured daemon answers and the collector has every ad."""
        if self._all_have_started() and self._schedds_answer():
            self._look_for_ads()
        return not self.pending

    def _seen(self, name: str) -> None:
        with contextlib.suppress(ValueError):
            self.pending.remove(name)

    def _all_have_started(self) -> bool:
        settings, self.missing = self.record.settings, []
        for name, process in daemons.running(self.record).items():
            if not process or (daemons.publishes(settings, name) and not self._address(name)):
                self.missing.append(name)
            elif role(name) not in _ASKED:
                self._seen(name)
        if self._may_hurry_master and not self.missing:
            self._hurry_master()
        for startd in settings.startds:
            if startd in self.pending and startd not in self.missing:
                self._ask_startd(startd)
        return not self.missing and not set(settings.startds) & set(self.pending)

    def _hurry_master(self) -> None:
        """The master sends its first ad after 5 s, or once it has read its config again."""
        self._may_hurry_master = False
        if self.record.master:
            self.record.master.signal(signal.SIGHUP)

    def _ask_startd(self, startd: str) -> None:
        names = self._ask(["condor_status", "-direct", self._address(startd), "-af", "Name"], {})
        if names is not None:
            self._slots |= {name for name in names.split() if not re.search(r"\d_\d+@", name)}
            self._seen(startd)

    def _schedds_answer(self) -> bool:
        query = ["condor_q", "-allusers", "-constraint", "false", "-af", "ClusterId"]
        for schedd in list(self._silent_schedds):
            config = self.record.settings.config_file(schedd)
            if self._ask(query, {"CONDOR_CONFIG": config} if config else {}) is not None:
                self._silent_schedds.remove(schedd)
        return not self._silent_schedds

    def _look_for_ads(self) -> None:
        second, fraction = divmod(realtime.now(), 1)
        if self._awaits_a_new_second and fraction > _EAGER and second == self._asked_in_second:
            return
        self._asked_in_second = second
        if SLOTS in self.pending:
            daemons.wake(self.record, *self.record.settings.startds)
        if self._has_a_collector:
            self._look_at_collector()
            return
        self._seen("MASTER")
        self._seen("SCHEDD")
        self._seen("NEGOTIATOR")
        # A worker may not query its head. It sees its ads go out, and then has a round trip.
        if self._head and self._has_advertised() and head_accepts(self._head, self._ask):
            self._seen(SLOTS)

    def _look_at_collector(self) -> None:
        answer = self._ask(["condor_status", "-any", "-af", "MyType", "Name"], {})
        if answer is None:
            return
        self._seen("COLLECTOR")
        ads = [line.partition(" ") for line in answer.splitlines()]
        if any(kind == "DaemonMaster" for kind, _, _ in ads):
            self._seen("MASTER")
        if any(kind == "Negotiator" for kind, _, _ in ads):
            self._seen("NEGOTIATOR")
        schedds = [name for kind, _, name in ads if kind == "Scheduler"]
        for schedd in self.record.settings.schedds if schedds else ():
            if self.record.settings.name(schedd) in ("", *schedds):
                self._seen(schedd)
        if self._slots <= {name for kind, _, name in ads if kind != "DaemonMaster"}:
            self._seen(SLOTS)

    def _has_advertised(self) -> bool:
        rotated = startd_log_size(self.record) < self._startd_log_start
        with contextlib.suppress(OSError), open(self.record.settings.startd_log(), "rb") as log:
            log.seek(0 if rotated else self._startd_log_start)
            return b"Initial update sent" in log.read()
        return False

    def _address(self, daemon: str) -> str:
        return daemons.local_address(self.record, daemon)


def head_accepts(head: str, ask: Ask) -> bool:
    """Whether a worker's head takes its token. A refused worker would look ready otherwise."""
    ping = ["condor_ping", "-address", f"<{head}>", "-quiet", "ADVERTISE_STARTD"]
    return ask(ping, {"_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS"}) is not None


def startd_log_size(record: RunRecord, startd: str = "STARTD") -> int:
    try:
        return os.path.getsize(record.settings.startd_log(startd))
    except OSError:
        return 0
