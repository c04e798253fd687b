"""Waiting until a job that is submitted now will run."""

from __future__ import annotations

import contextlib
import re
import socket
import time
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path

from personalpool.errors import NotRunningError, PoolTimeoutError
from personalpool.layout import Layout
from personalpool.lifecycle import diagnosis, logs
from personalpool.lifecycle.view import View, observe
from personalpool.runtime.tools import NoAnswerError
from personalpool.state import PersonalPoolState
from personalpool.waiting import Deadline

SLOTS = "slots"
# Told what is still awaited, whenever that changes. `pool up` shows it.
listener: ContextVar[Callable[[list[str], list[str]], None] | None] = ContextVar(
    "listener", default=None
)

_PUBLISHING = ("MASTER", "COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD")
_AD_TYPES = {"COLLECTOR": None, "SCHEDD": "Scheduler", "NEGOTIATOR": "Negotiator"}
_QUERY_SECONDS = 5
_EAGER = 0.25  # slots arrive in this first part of a second, so the rest of it is slept through


def wait(view: View, deadline: Deadline) -> None:
    """Return once each configured daemon answers and the collector has every slot."""
    watch = diagnosis.Watch(view)
    probe = _Probe(view)
    while True:
        view = observe(view.layout)
        if view.state is PersonalPoolState.STOPPING:
            deadline.pause(0.005)
        elif fault := watch.fault(view):
            raise fault
        elif not view.running:
            what = "The pool was stopped while it was starting."
            raise NotRunningError(what, filter(None, [view.reason]), "Start it again.")
        else:
            with contextlib.suppress(NoAnswerError):
                probe.advance(view, min(_QUERY_SECONDS, deadline.left + 0.1))
            if tell := listener.get():
                tell(probe.awaited, probe.pending)
            if not probe.pending:
                if fault := watch.fault(view):
                    raise fault
                return
            deadline.pause(probe.next_look)
        if deadline.passed:
            names = ", ".join(f"the {name.lower()}" for name in probe.missing or probe.pending)
            raise PoolTimeoutError(
                f"The pool was not ready after {deadline.seconds:g} s. Still waiting for {names}.",
                diagnosis.recent_problems(view),
                "Allow more time (--timeout, start_timeout=), or see"
                f" `{view.layout.command('logs')}`.",
            )


class _Probe:
    """What has not been seen yet. Each daemon is asked only until it has answered."""

    def __init__(self, view: View) -> None:
        self._is_worker = bool(view.options.head)
        has_slots = "STARTD" in view.daemons and ("COLLECTOR" in view.daemons or self._is_worker)
        self.awaited = view.daemons + ([SLOTS] if has_slots else [])
        self.pending = list(self.awaited)
        self.missing: list[str] = []  # not even started, which keeps the rest from being asked
        self._slots: set[str] = set()
        self._startd_log = logs.Reader(view.log_dir, view.record.log_offsets, ["startd"])
        self._advertised = False
        self._asked_in_second = 0.0

    @property
    def next_look(self) -> float:
        if self.pending != [SLOTS]:
            return 0.005
        fraction = time.time() % 1
        return 0.002 if fraction < _EAGER else min(0.05, 1.002 - fraction)

    def _seen(self, name: str) -> None:
        with contextlib.suppress(ValueError):
            self.pending.remove(name)

    def advance(self, view: View, timeout: float) -> None:
        tools = view.tools
        processes = view.daemon_processes()
        up = [
            name
            for name in view.daemons
            if processes[name] and (name not in _PUBLISHING or view.address(name))
        ]
        for name in up:
            if name not in (*_AD_TYPES, "STARTD"):
                self._seen(name)
        if "STARTD" in up and "STARTD" in self.pending:
            direct = ("-direct", view.local_address("STARTD"))
            ads = tools.ads("condor_status", *direct, attributes=["Name"], timeout=timeout)
            self._slots = {ad["Name"] for ad in ads if not re.search(r"\d_\d+@", ad["Name"])}
            self._seen("STARTD")
        if up != view.daemons:
            self.missing = [name for name in view.daemons if name not in up]
            return
        self.missing = []
        if "SCHEDD" in self.pending:
            tools.jobs("false", ["ClusterId"], timeout)
        if "COLLECTOR" not in view.daemons:
            self._seen("SCHEDD")
            self._seen("NEGOTIATOR")
        second, fraction = divmod(time.time(), 1)
        if self.pending == [SLOTS] and fraction > _EAGER and second == self._asked_in_second:
            return
        self._asked_in_second = second
        if SLOTS in self.pending:
            _wake_startd(view, timeout)
        if self._is_worker:
            self._look_at_head(view, timeout)
        elif "COLLECTOR" in view.daemons:
            self._look_at_collector(view, timeout)

    def _look_at_collector(self, view: View, timeout: float) -> None:
        ads = view.tools.ads(
            "condor_status", "-any", attributes=["MyType", "Name"], timeout=timeout
        )
        types = {None, *(ad.get("MyType") for ad in ads)}
        for name, ad_type in _AD_TYPES.items():
            if ad_type in types:
                self._seen(name)
        if self._slots <= {ad.get("Name") for ad in ads if ad.get("MyType") != "DaemonMaster"}:
            self._seen(SLOTS)

    def _look_at_head(self, view: View, timeout: float) -> None:
        """A worker may not query its head. It sees its ads go out, and then has a round trip."""
        self._advertised |= any(
            "Initial update sent" in line.text for line in self._startd_log.read()
        )
        if self._advertised and head_accepts(view, timeout):
            self._seen(SLOTS)


def _wake_startd(view: View, timeout: float) -> None:
    """The startd advertises when it first wakes in a new wall-clock second, so wake it then."""
    address = view.local_address("STARTD")
    if "noUDP" in address or not (found := re.match(r"<([\d.]+):(\d+)", address)):
        view.tools.run("condor_status", "-direct", address, "-af", "Name", timeout=timeout)
        return
    with socket.socket(type=socket.SOCK_DGRAM) as nudge, contextlib.suppress(OSError):
        nudge.sendto(b"", (found[1], int(found[2])))


def head_accepts(view: View, timeout: float) -> bool:
    """Whether a worker's head takes its token. A refused worker would look ready otherwise."""
    done = view.tools.run(
        "condor_ping", "-address", f"<{view.options.head}>", "-quiet", "ADVERTISE_STARTD",
        env={"_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS"}, timeout=timeout,
    )  # fmt: skip
    return done.returncode == 0


def main(root: str) -> None:
    """For the keeper, after it has restarted the master. The exit status is the answer."""
    view = observe(Layout(Path(root)))
    view.record.log_offsets = logs.offsets(view.log_dir)
    wait(view, Deadline(60))
