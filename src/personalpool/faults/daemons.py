"""Taking one daemon away for a while, or freezing it."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import signal
import socket
from collections.abc import Iterator

from personalpool.control import readiness
from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import OptionError, PoolFailedError, PoolTimeoutError
from personalpool.htcondor.daemon import FROZEN_PROCD
from personalpool.htcondor.tools import NoAnswerError
from personalpool.spec import layers
from personalpool.store import directory, fragments, logs
from personalpool.system.processes import Process
from personalpool.system.spawning import subprocess
from personalpool.system.waiting import Deadline

_DAEMONS = ("schedd", "collector", "negotiator", "startd")
_SECONDS = 30  # for the master to act on a daemon
_READY_SECONDS = 60
_QUERY_SECONDS = 5
_THAW_SECONDS = 3
_SESSION_SECONDS = 1.01  # until clients have let the old daemon's sessions go: see security.conf


@contextlib.contextmanager
def outage(snapshot: Snapshot, daemon: str) -> Iterator[None]:
    name, process = _find(snapshot, daemon)
    master = ("-addr", snapshot.daemons.master.address, "-daemon", name.lower())
    switch_on = [str(snapshot.tools.runtime.program("condor_on")), *master]
    address = snapshot.daemons[name].address
    if not (snapshot.record.master and snapshot.record.master.working):
        what = "The master is frozen, and only it can take a daemon away."
        raise PoolFailedError(what, remedy="Restart the pool.")
    _pin_port(snapshot, name, address)
    with (
        _undone_by(snapshot, name, switch_on, restarted=name == "STARTD"),
        contextlib.ExitStack() as held,
    ):
        snapshot.tools.output("condor_off", "-fast", *master)
        if not Deadline(_SECONDS).until(lambda: not process.alive):
            raise PoolTimeoutError(f"The {name.lower()} had not left after {_SECONDS} s.")
        _reserve_port(address, held)
        sessions = Deadline(_SESSION_SECONDS)
        held.callback(lambda: sessions.pause(sessions.left))
        yield


@contextlib.contextmanager
def frozen(snapshot: Snapshot, daemon: str) -> Iterator[None]:
    name, process = _find(snapshot, daemon)
    with _undone_by(snapshot, name, ["kill", "-CONT", str(process.pid)], restarted=False):
        process.signal(signal.SIGSTOP)
        if not Deadline(_SECONDS).until(lambda: not process.working, 0.001):
            raise PoolTimeoutError(f"The {name.lower()} was not frozen after {_SECONDS} s.")
        yield


def _find(snapshot: Snapshot, daemon: str) -> tuple[str, Process]:
    word = str(daemon).lower().removeprefix("condor_")
    if word not in _DAEMONS:
        remedy = f"Choose from {', '.join(_DAEMONS)}."
        raise OptionError(f"{daemon!r} is not a daemon that can be taken away.", remedy=remedy)
    process = snapshot.require_running(word.upper()).daemons[word.upper()].process
    if not (process and process.working):
        raise PoolFailedError(f"The {word} is already frozen or away.", remedy="End that first.")
    _require_procd(snapshot)
    return word.upper(), process


def _require_procd(snapshot: Snapshot) -> None:
    if not Deadline(_THAW_SECONDS).until(lambda: "PROCD" not in snapshot.daemons.frozen()):
        raise PoolFailedError(FROZEN_PROCD, remedy="Restart the pool.")


@contextlib.contextmanager
def _undone_by(
    snapshot: Snapshot, name: str, command: list[str], *, restarted: bool
) -> Iterator[None]:
    """`command` runs when its input closes: after the block, or when this process is killed."""
    guard = subprocess.Popen(
        ["/bin/sh", "-c", f"read line; {shlex.join(command)}"],
        env=snapshot.tools.own_env(),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        offsets = logs.offsets(snapshot.daemons.log_dir)
        now = observe(snapshot.layout)
        if now.running and now.record.master == snapshot.record.master:
            try:
                guard.communicate(b"\n", _SECONDS)
            except subprocess.TimeoutExpired:
                os.killpg(guard.pid, signal.SIGKILL)
                guard.communicate()
                what = f"The {name.lower()} could not be brought back: the master does not answer."
                raise PoolTimeoutError(what, remedy="Restart the pool.") from None
            if not restarted:  # a worker's probe looks for its startd's first update
                offsets["StartLog"] = now.record.log_offsets.get("StartLog", [0, 0])
            now.record.log_offsets = offsets
            _wait_until_back(now, name)
        else:
            os.killpg(guard.pid, signal.SIGKILL)
            guard.communicate()


def _wait_until_back(snapshot: Snapshot, name: str) -> None:
    _require_procd(snapshot)
    deadline = Deadline(_READY_SECONDS)
    others = (it for other, it in snapshot.daemons.processes().items() if other != name)
    if all(it and it.working for it in others) and _has_its_head(snapshot):
        readiness.wait(snapshot, deadline, None)
        return

    # The pool cannot be ready while another block has a daemon away, so only this one is asked.
    if not deadline.until(lambda: snapshot.daemons[name].value_in_force("LOG")):
        raise PoolTimeoutError(f"The {name.lower()} was not back after {_READY_SECONDS} s.")


def _has_its_head(snapshot: Snapshot) -> bool:
    """False for a worker whose head's collector is away."""
    with contextlib.suppress(NoAnswerError):
        return not snapshot.spec.head or readiness.head_accepts(snapshot, _QUERY_SECONDS)
    return False


def _port(address: str) -> tuple[str, int] | None:
    """None behind a shared port, where a daemon keeps its address anyway."""
    found = re.match(r"<([\d.]+):(\d+)", address)
    return (found[1], int(found[2])) if found and "sock=" not in address else None


def _pin_port(snapshot: Snapshot, name: str, address: str) -> None:
    """Have the master bring the daemon back where clients and the other daemons expect it."""
    if name not in ("SCHEDD", "COLLECTOR") or not (place := _port(address)):
        return
    layout, setting = snapshot.layout, f"{name}_ARGS"
    text = f"{setting} = $({setting}) -p {place[1]}\n"
    with directory.editing(layout):
        is_new = fragments.save(layout, snapshot.record.settings, layers.port_fragment(name), text)
    if is_new:
        snapshot.daemons.master.reconfigure(setting)


def _reserve_port(address: str, held: contextlib.ExitStack) -> None:
    """A socket that is bound and does not listen refuses connections, and keeps the port free."""
    if place := _port(address):
        reserve = held.enter_context(socket.socket())
        reserve.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with contextlib.suppress(OSError):
            reserve.bind(place)
