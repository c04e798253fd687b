"""Taking a daemon, a schedd or a machine away for a while, or freezing it."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import shlex
import signal
import socket
from collections.abc import Collection, Iterator

from personalpool.control import readiness, repair
from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import OptionError, PoolError, PoolFailedError, PoolTimeoutError
from personalpool.htcondor.daemon import FROZEN_PROCD, PoolDaemon
from personalpool.keeper import clock
from personalpool.keeper.settings import role
from personalpool.spec import layers
from personalpool.state import PersonalPoolState
from personalpool.store import directory, fragments, logs
from personalpool.system import processes
from personalpool.system.measurement_file import add_measurement
from personalpool.system.processes import Process
from personalpool.system.spawning import subprocess
from personalpool.system.waiting import Deadline

_DAEMONS = ("schedd", "collector", "negotiator", "startd")
_SECONDS = 30  # for the master to act on a daemon
_READY_SECONDS = 60
_THAW_SECONDS = 3
_SESSION_SECONDS = 1.01  # until clients have let the old daemon's sessions go: see security.conf


@contextlib.contextmanager
def outage(snapshot: Snapshot, part: str) -> Iterator[None]:
    found = _find(snapshot, part)
    if frozen := {"MASTER", "COLLECTOR"} & set(snapshot.daemons.frozen()):
        what = f"The {min(frozen).lower()} is frozen, and no daemon can leave or return without it."
        raise PoolFailedError(what, remedy="Begin the outage first, or restart the pool.")
    lost = _lost_machines(found, part)
    _require_schedds_for_evictions(snapshot, [daemon for daemon in found if daemon not in lost])
    master = ("-addr", snapshot.daemons.master.address, "-daemon")
    switch_on = str(snapshot.tools.runtime.program("condor_on"))
    addresses = [daemon.address for daemon in found]
    for daemon in found:
        _pin_port(snapshot, daemon)
    undo = [[switch_on, *master, daemon.key.lower()] for daemon in found]
    with (
        _recorded(snapshot, "outage", part),
        _undone_by(
            snapshot, found, undo, restarted=any(daemon.key == "STARTD" for daemon in found)
        ),
        contextlib.ExitStack() as held,
    ):
        with _silenced(snapshot, lost) as silent:
            try:
                for daemon in found:
                    snapshot.tools.output("condor_off", "-fast", *master, daemon.key.lower())
            finally:
                processes.sweep(lambda: [process for process in silent if process.alive])
        _wait_until_gone(snapshot, found.values(), part)
        for address in addresses:
            _reserve_port(address, held)
        sessions = Deadline(_SESSION_SECONDS)
        held.callback(lambda: sessions.pause(sessions.left))
        yield


def _require_schedds_for_evictions(snapshot: Snapshot, leaving: Collection[PoolDaemon]) -> None:
    """A starter waits for its shadow before it exits, and that waits for its schedd."""
    daemons, keys = snapshot.daemons, {daemon.key for daemon in leaving}
    if not any(startd.has_starters for startd in daemons.startds if startd.key in keys):
        return
    for schedd in daemons.schedds:
        if schedd.key in daemons.frozen():
            what = f"The {schedd.label} is frozen, and a startd cannot evict its jobs without it."
            raise PoolFailedError(what, remedy="Begin the outage first.")


def _wait_until_gone(snapshot: Snapshot, leaving: Collection[Process], part: str) -> None:
    deadline = Deadline(_SECONDS)
    for _ in deadline.ticks():
        if not (left := [process for process in leaving if process.alive]):
            return
        # A daemon that waits for a frozen one's answer attends to no signal until it gives up.
        if deadline.elapsed > _THAW_SECONDS and snapshot.daemons.frozen():
            for process in left:
                process.signal(signal.SIGKILL)
    raise PoolTimeoutError(f"The {part} had not left after {_SECONDS} s.")


@contextlib.contextmanager
def frozen(snapshot: Snapshot, part: str) -> Iterator[None]:
    found = _find(snapshot, part)
    lost = _lost_machines(found, part)
    with _recorded(snapshot, "freeze", part), contextlib.ExitStack() as stack:
        # A machine's jobs are known only once its startd can start no more of them.
        silent = list(found.values())
        thaw = [["kill", "-CONT", *(str(process.pid) for process in silent)]]
        stack.enter_context(_undone_by(snapshot, found, thaw, restarted=False))
        for process in silent:
            process.signal(signal.SIGSTOP)
        if not Deadline(_SECONDS).until(
            lambda: not any(process.working for process in silent), 0.001
        ):
            raise PoolTimeoutError(f"The {part} was not frozen after {_SECONDS} s.")
        with _silenced(snapshot, lost) as families:
            if families:
                thaw = [["kill", "-CONT", *(str(process.pid) for process in families)]]
                stack.enter_context(_run_afterwards(snapshot, thaw))
        yield


@contextlib.contextmanager
def _recorded(snapshot: Snapshot, fault: str, part: str) -> Iterator[None]:
    """Record the fault for a report's timeline, and keep any repair from ending it."""
    record = snapshot.record
    values = {"fault": fault, "part": _word(part), "began": clock.daemons_time(record)}
    add_measurement(record.settings.log_dir, **values)
    try:
        with repair.postponed(snapshot.layout):
            yield
    finally:
        add_measurement(record.settings.log_dir, **values, ended=clock.daemons_time(record))


def _lost_machines(found: dict[PoolDaemon, Process], part: str) -> dict[PoolDaemon, Process]:
    """A machine that is named is lost with all that runs on it. "startd" means only the daemons."""
    if _word(part) in _DAEMONS:
        return {}
    return {daemon: process for daemon, process in found.items() if role(daemon.key) == "STARTD"}


@contextlib.contextmanager
def _silenced(snapshot: Snapshot, lost: dict[PoolDaemon, Process]) -> Iterator[list[Process]]:
    """Stops all their processes. After the block, no job is offered to those machines."""
    stopped: list[Process] = []
    for startd in lost.values():
        while running := {startd, *processes.descendants(startd.pid)}.difference(stopped):
            for process in running:
                process.signal(signal.SIGSTOP)
            stopped += running
    yield stopped
    collector = snapshot.daemons.collector
    for machine in lost if lost and collector.is_working else ():
        collector.forget(machine.name)


def _word(part: str) -> str:
    return str(part).lower().removeprefix("condor_")


def _find(snapshot: Snapshot, part: str) -> dict[PoolDaemon, Process]:
    """A role means every daemon that has it, and a kind every machine of that kind."""
    settings, word = snapshot.require_running().record.settings, _word(part)
    keys: dict[str, list[str]] = {}
    for key in settings.daemons[1:]:
        names = dict.fromkeys([role(key), settings.kind(key), settings.name(key)])
        for name in filter(None, names):
            keys.setdefault(name.lower(), []).append(key)
    if word in _DAEMONS:
        snapshot.require_running(word.upper())
    elif word not in keys:
        remedy = f"Choose from {', '.join(dict.fromkeys([*_DAEMONS, *keys]))}."
        what = f"{part!r} is not a daemon or a part that can be taken away."
        raise OptionError(what, remedy=remedy)
    found, running = {}, snapshot.daemons.processes()
    for key in keys[word]:
        if not ((process := running[key]) and process.working):
            what = f"The {settings.label(key)} is already frozen or away."
            raise PoolFailedError(what, remedy="End that first.")
        found[snapshot.daemons[key]] = process
    _require_procd(snapshot)
    return found


def _require_procd(snapshot: Snapshot) -> None:
    if not Deadline(_THAW_SECONDS).until(lambda: "PROCD" not in snapshot.daemons.frozen()):
        raise PoolFailedError(FROZEN_PROCD, remedy=f"Run `{snapshot.layout.command('restart')}`.")


@contextlib.contextmanager
def _undone_by(
    snapshot: Snapshot,
    daemons: Collection[PoolDaemon],
    commands: list[list[str]],
    *,
    restarted: bool,
) -> Iterator[None]:
    """After the block the commands run, and the daemons are waited for."""
    offsets = {}
    try:
        with _run_afterwards(snapshot, commands):
            try:
                yield
            finally:
                offsets = logs.offsets(snapshot.daemons.log_dir)
    finally:
        if now := _same_run(snapshot):
            if not restarted:  # a worker's probe looks for its startd's first update
                offsets["StartLog"] = now.record.log_offsets.get("StartLog", [0, 0])
            now.record.log_offsets = offsets
            try:
                _wait_until_back(now, daemons)
            except PoolError:
                if _same_run(snapshot):
                    raise


def _same_run(snapshot: Snapshot) -> Snapshot | None:
    """The pool now, or None if the master that `snapshot` saw is gone or is being stopped."""
    now = observe(snapshot.layout)
    goes_on = now.running and now.state is not PersonalPoolState.STOPPING
    return now if goes_on and now.record.master == snapshot.record.master else None


@contextlib.contextmanager
def _run_afterwards(snapshot: Snapshot, commands: list[list[str]]) -> Iterator[None]:
    """The commands run when their input closes: after the block, or when this process is killed."""
    undoer = subprocess.Popen(
        ["/bin/sh", "-c", "; ".join(["read line", *map(shlex.join, commands)])],
        env=snapshot.tools.own_env(),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield
    finally:
        try:
            # A stop thaws what is frozen by itself, and no daemon may be started during one.
            if _same_run(snapshot):
                _release(undoer, snapshot)
        finally:
            if undoer.poll() is None:
                os.killpg(undoer.pid, signal.SIGKILL)
            undoer.communicate()


def _release(undoer: subprocess.Popen[bytes], snapshot: Snapshot) -> None:
    assert undoer.stdin
    with contextlib.suppress(BrokenPipeError):
        os.write(undoer.stdin.fileno(), b"\n")
    if not Deadline(_SECONDS).until(lambda: undoer.poll() is not None or not _same_run(snapshot)):
        what = "A daemon could not be brought back: the master does not answer."
        raise PoolTimeoutError(what, remedy=f"Run `{snapshot.layout.command('restart')}`.")


def _wait_until_back(snapshot: Snapshot, daemons: Collection[PoolDaemon]) -> None:
    _require_procd(snapshot)
    deadline, keys = Deadline(_READY_SECONDS), {daemon.key for daemon in daemons}
    others = (process for key, process in snapshot.daemons.processes().items() if key not in keys)
    if all(process and process.working for process in others) and readiness.has_its_head(snapshot):
        readiness.wait(snapshot, deadline, None)
        return

    # The pool cannot be ready while another block has a daemon away, so only these are asked.
    # One that waits for a frozen daemon is back, and yet does not answer.
    def is_over(daemon: PoolDaemon) -> bool:
        if not _same_run(snapshot) or daemon.value_in_force("LOG"):
            return True
        may_be_stalled = snapshot.daemons.frozen() and deadline.elapsed > _THAW_SECONDS
        return bool(may_be_stalled and daemon.is_working and daemon.address)

    for daemon in daemons:
        if not deadline.until(functools.partial(is_over, daemon)):
            raise PoolTimeoutError(f"The {daemon.label} was not back after {_READY_SECONDS} s.")


def _port(address: str) -> tuple[str, int] | None:
    """The daemon's port, or None behind a shared port, where it keeps its address anyway."""
    found = re.match(r"<([\d.]+):(\d+)", address)
    return (found[1], int(found[2])) if found and "sock=" not in address else None


def _pin_port(snapshot: Snapshot, daemon: PoolDaemon) -> None:
    """Have the master bring the daemon back where clients and the other daemons expect it."""
    if role(daemon.key) not in ("SCHEDD", "COLLECTOR") or not (place := _port(daemon.address)):
        return
    layout, settings = snapshot.layout, snapshot.record.settings
    text = layers.pinned_port(daemon.key, place[1], is_named=bool(daemon.name))
    with directory.editing(layout):
        is_new = fragments.save(layout, settings, layers.PORTS, text, append=True)
    if is_new:
        snapshot.daemons.master.reconfigure(f"{daemon.key}_ARGS")


def _reserve_port(address: str, held: contextlib.ExitStack) -> None:
    """A socket that is bound and does not listen refuses connections, and keeps the port free."""
    if place := _port(address):
        reserve = held.enter_context(socket.socket())
        reserve.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        with contextlib.suppress(OSError):
            reserve.bind(place)
