"""What the keeper does where the daemons would wait for long."""

from __future__ import annotations

import contextlib
import os
import re
import signal

from personalpool import processes, realtime
from personalpool.keeper import daemons

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from personalpool.keeper.record import RunRecord
    from personalpool.processes import Process

_NEVER = float("inf")


class StaleJobs:
    """Frees the jobs that were running when the pool last died.

    Their starters are gone, but the schedd would try to reach them for the whole lease, 40
    minutes. Killing a reconnecting shadow puts its job back to idle. A later schedd's shadows
    are spared, because their starters are alive, and so are a head's, whose workers may be.
    """

    def __init__(self, record: RunRecord, log: Callable[[str], None]) -> None:
        self._record, self._log = record, log
        self._schedd: Process | None = None
        had_queue = os.path.exists(record.settings["JOB_QUEUE_LOG"])
        self._wanted = had_queue and not record.options.get("listen")

    def do(self) -> float:
        """Returns how soon to be called again."""
        if self._wanted and self._schedd is None:
            self._schedd = daemons.running(self._record).get("SCHEDD")
        if self._schedd:
            self._wanted &= self._schedd.alive and self._schedd.age < 60
            for child in processes.children(self._schedd.pid) if self._wanted else ():
                if child.program == "condor_shadow" and "--reconnect" in child.argv:
                    self._log("Requeueing a job that was running when the pool ended")
                    child.signal(signal.SIGKILL)
        return 0.25 if self._wanted and "SCHEDD" in self._record.settings else _NEVER


class StrandedJobs:
    """Frees the jobs of a startd that has died, whose shadows would also wait out their lease.

    A pool with workers is left alone: its lease is short, and its shadows may be for workers.
    """

    def __init__(self, record: RunRecord, invites_file: str, log: Callable[[str], None]) -> None:
        self._record, self._invites_file, self._log = record, invites_file, log
        self._startd: Process | None = None

    def do(self) -> float:
        """Returns how soon to be called again."""
        if not (self._startd and self._startd.alive):
            died, self._startd = self._startd, daemons.running(self._record).get("STARTD")
            schedd = died and daemons.running(self._record).get("SCHEDD")
            if schedd and not os.path.exists(self._invites_file):
                for child in processes.children(schedd.pid):
                    older = not self._startd or child.started < self._startd.started
                    if child.program == "condor_shadow" and older:
                        self._log("Requeueing a job whose startd died")
                        child.signal(signal.SIGKILL)
        return 1


class HungStarters:
    """Frees the slot of a job that failed to start.

    On 25 its starter never exits, and the startd waits 10 s for it before it even tries force.
    """

    _LAST_WORDS = b"Failed to start main job, exiting"

    def __init__(self, record: RunRecord, log: Callable[[str], None]) -> None:
        self._record, self._log = record, log
        self._startd: Process | None = None

    def do(self) -> float:
        """Returns how soon to be called again."""
        if not (self._startd and self._startd.alive):
            self._startd = daemons.running(self._record).get("STARTD")
        for child in processes.children(self._startd.pid) if self._startd else ():
            if child.age > 1 and not processes.children(child.pid) and self._gave_up(child):
                self._log("Ending the starter of a job that failed to start")
                child.signal(signal.SIGKILL)
        return 1

    def _gave_up(self, starter: Process) -> bool:
        argv = starter.argv
        slot = argv[argv.index("-a") + 1] if "-a" in argv[:-1] else ""
        text = _Tail(f"{self._record.settings['LOG']}/StarterLog.{slot}", from_start=True).read()
        *earlier, own = re.split(rb"\*\* PID = %d\b" % starter.pid, text)
        return bool(earlier) and self._LAST_WORDS in own


class KeptClaims:
    """Has the schedd look at a claim that a job has kept (see claim-reuse.conf) when it matters.

    That is when the job ends, and when the claim lapses. By itself, a schedd looks every 5 s, and
    not at all in its first 10. Letting the startd end such a claim instead would race with its
    next job, which then stalls for 15 s.
    """

    def __init__(self, record: RunRecord, spawn: Callable[[list[str]], int]) -> None:
        self._spawn = spawn
        self._history = _Tail(record.settings.get("HISTORY", os.devnull))
        self._tool = daemons.tool(record, "condor_reschedule")
        keeps_claims = "PersonalPoolKeepClaim" in record.settings.get("JOB_TRANSFORM_NAMES", "")
        self._wanted = keeps_claims and "SCHEDD" in record.settings
        self._young_until = realtime.monotonic() + 15
        self._lapses = _NEVER

    def do(self) -> float:
        """Returns how soon to be called again."""
        if not self._wanted:
            return _NEVER
        now = realtime.monotonic()
        kept = b"KeepClaimIdle = 1\n" in self._history.read()
        lapsed = now >= self._lapses
        if kept or lapsed:
            self._lapses = now + 2.01 - realtime.now() % 1 if kept else _NEVER
        if lapsed or (kept and now < self._young_until):
            self._spawn(["/bin/sh", "-c", 'exec "$0" >/dev/null 2>&1', self._tool])
        return min(self._lapses - now, 0.05 if now < self._young_until else 0.25)


class _Tail:
    def __init__(self, path: str, *, from_start: bool = False) -> None:
        self._path = path
        self._position = 0 if from_start or not os.path.exists(path) else os.path.getsize(path)

    def read(self) -> bytes:
        """The end of what was added since the last call."""
        with contextlib.suppress(OSError):
            if (size := os.path.getsize(self._path)) != self._position:
                start = max(self._position if self._position < size else 0, size - 2**16)
                self._position = size
                with open(self._path, "rb") as file:
                    return os.pread(file.fileno(), size - start, start)
        return b""
