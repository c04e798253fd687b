"""What the keeper does where the daemons would wait for long."""

from __future__ import annotations

import os
import re
import signal

from personalpool.keeper import daemons, probe
from personalpool.keeper.record import fragment_file, invites_file
from personalpool.state import PersonalPoolState
from personalpool.system import processes, realtime, storage
from personalpool.system.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from personalpool.keeper.known_daemons import KnownDaemons
    from personalpool.keeper.record import RunRecord

_NEVER = float("inf")
_TICK, _SOON = 0.005, 0.25  # seconds
_TAIL_BYTES = 2**16


class _StaleJobs:
    """Frees the jobs that were running when the pool, or its startd, last died.

    Their starters are gone, but the schedd would try to reach them for the whole lease, 40
    minutes. Killing a reconnecting shadow puts its job back to idle. A later schedd's shadows
    are spared, because their starters are alive, and so are a head's, whose workers may be.
    """

    def __init__(self, record: RunRecord, key: str, log: Callable[[str], None]) -> None:
        self._record, self._key, self._log = record, key, log
        self._schedd: Process | None = None
        had_queue = os.path.exists(record.settings.queue_file(key))
        self._wanted = had_queue and not record.options.get("listen")

    def do(self) -> float:
        """Return the seconds until the next turn."""
        if self._wanted and self._schedd is None:
            self._schedd = daemons.running(self._record).get(self._key)
        if self._schedd:
            self._wanted &= self._schedd.alive and self._schedd.age < 60
            for child in processes.children(self._schedd.pid) if self._wanted else ():
                if child.program == "condor_shadow" and "--reconnect" in child.argv:
                    self._log("Requeueing a job whose starter is gone")
                    child.signal(signal.SIGKILL)
        return _SOON if self._wanted else _NEVER


class StuckJobs:
    """Frees what the daemons would hold on to after a startd has died, or a start went wrong."""

    _NO_SESSION = b"failed to get security session info from shadow"

    def __init__(
        self, record: RunRecord, root: str, known: KnownDaemons, log: Callable[[str], None]
    ) -> None:
        self._record, self._root, self._known, self._log = record, root, known, log
        self._startds: dict[str, Process | None] = dict.fromkeys(record.settings.startds)
        self._has_seen_a_startd = False
        self._look_for_stale_jobs()

    def _look_for_stale_jobs(self) -> None:
        schedds = self._record.settings.schedds
        self._stale_jobs = [_StaleJobs(self._record, key, self._log) for key in schedds]

    def do(self) -> float:
        """Return the seconds until the next turn."""
        if not all(startd and startd.alive for startd in self._startds.values()):
            self._find_startds()
        for key, startd in self._startds.items():
            for starter in self._known.starters(startd) if startd else ():
                self._end_if_hung(key, starter)
        soon = 1 if all(self._startds.values()) else _SOON
        return min([soon, *(stale.do() for stale in self._stale_jobs)])

    def _find_startds(self) -> None:
        died, running = self._startds.get("STARTD"), daemons.running(self._record)
        self._startds = {key: running.get(key) for key in self._startds}
        startd = self._startds.get("STARTD")
        # A startd may have run a job and died before the keeper first saw one.
        is_first = startd and not self._has_seen_a_startd
        self._has_seen_a_startd |= bool(startd)
        # A named machine's jobs wait out their lease, which is short.
        if (died or is_first) and not (self._record.settings.name("STARTD") or self._has_workers()):
            self._requeue_jobs_from_before(startd, running)
            if died:  # a new schedd may have yet to start its shadows
                self._look_for_stale_jobs()

    def _has_workers(self) -> bool:
        """With workers, a shadow may belong to one of them, and the lease is short anyway."""
        files = (invites_file(self._root), fragment_file(self._root, "workers"))
        return all(map(os.path.exists, files))

    def _requeue_jobs_from_before(
        self, startd: Process | None, running: dict[str, Process | None]
    ) -> None:
        """Kill the shadows that are older than the startd, which would wait out the lease."""
        for schedd in filter(None, map(running.get, self._record.settings.schedds)):
            for child in processes.children(schedd.pid):
                older = not startd or child.started < startd.started
                if child.program == "condor_shadow" and older:
                    self._log("Requeueing a job whose startd died")
                    child.signal(signal.SIGKILL)

    def _end_if_hung(self, startd: str, starter: Process) -> None:
        log = self._starter_log(startd, starter) if starter.age > 1 else b""
        # On 25 such a starter never exits, and gets 10 s before force.
        if b"Failed to start main job, exiting" in log and not processes.children(starter.pid):
            self._log("Ending the starter of a job that failed to start")
            starter.signal(signal.SIGKILL)
        # Without that session it turns every new shadow away, for the whole lease.
        elif b"Lost connection to shadow" in log and self._NO_SESSION in log:
            self._log("Requeueing a job that lost its shadow as it started")
            starter.signal(signal.SIGKILL)

    def _starter_log(self, startd: str, starter: Process) -> bytes:
        argv = starter.argv
        slot = argv[argv.index("-a") + 1] if "-a" in argv[:-1] else ""
        text = storage.tail(self._record.settings.starter_log(startd, slot), _TAIL_BYTES)
        *earlier, own = re.split(rb"\*\* PID = %d\b" % starter.pid, text)
        return own if earlier else b""


class NextClaim:
    """Halves the wait of a job that comes straight after another.

    Each claim uses up the slot's ad. The startd sends a new one in the next whole second, but
    sleeps through most of that, and the negotiator then does the same. So while the startd is busy,
    each second begins by waking the one and then the other.
    """

    _AD_ARRIVES = 0.012  # seconds

    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._wanted = "STARTD" in record.settings.daemons and not record.clock_library
        self._second = 0
        self._log_sizes = dict.fromkeys(record.settings.startds, 0)
        self._negotiators_turn = _NEVER

    def do(self) -> float:
        """Return the seconds until the next turn."""
        if not self._wanted:
            return _NEVER
        now = realtime.now()
        if now >= self._negotiators_turn:
            self._negotiators_turn = _NEVER
            daemons.wake(self._record, "NEGOTIATOR")
        # time(), by which the daemons go, lags by up to a tick of the kernel.
        second = int(now - _TICK)
        if second != self._second:
            busy = list(filter(self._has_changed_a_slot, self._log_sizes))
            if busy and self._record.state is PersonalPoolState.READY:
                daemons.wake(self._record, *busy)
                self._negotiators_turn = now + self._AD_ARRIVES
            self._second = second
        return min(self._negotiators_turn, second + 1 + _TICK) - now

    def _has_changed_a_slot(self, startd: str) -> bool:
        before, size = self._log_sizes[startd], probe.startd_log_size(self._record, startd)
        self._log_sizes[startd] = size
        if size == before:
            return False
        added = size - before if size > before else size
        log = self._record.settings.startd_log(startd)
        return b"Changing state" in storage.tail(log, min(added, _TAIL_BYTES))
