"""A machine of the pool, as its own startd describes it. The collector's picture lags behind."""

from __future__ import annotations

import itertools
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.daemon import PoolDaemon
from personalpool.htcondor.ids import JobId, Selection
from personalpool.system import processes

_TAKEN = ("Matched", "Claimed", "Preempting")


class Claim(NamedTuple):
    slot: str  # "slot1_1"
    job: JobId | None
    global_job_id: str


class Startd(PoolDaemon):
    def slots(self, attributes: Iterable[str], timeout: float = 30) -> list[Ad]:
        direct = ("-direct", self.address)
        return self.tools.ads("condor_status", *direct, attributes=attributes, timeout=timeout)

    def claims(self) -> list[Claim]:
        """The slots that are not free."""
        found = []
        for slot in self.slots(["Name", "State", "JobId", "GlobalJobId", "DynamicSlot"]):
            if slot.text("State") in _TAKEN or slot.is_true("DynamicSlot"):
                jobs = Selection.parse(filter(None, [slot.text("JobId")])).jobs
                name = slot.text("Name").partition("@")[0]
                found.append(Claim(name, min(jobs, default=None), slot.text("GlobalJobId")))
        return found

    @property
    def has_starters(self) -> bool:
        process = self.process
        return bool(process and process.working and processes.children(process.pid))

    @property
    def log_file(self) -> Path:
        return Path(self.settings.startd_log(self.key))

    def kill_starter(self, slot: str) -> None:
        """The startd then ends its job's processes, and frees the slot."""
        startd = self.process
        for starter in processes.children(startd.pid) if startd else ():
            if ("-a", slot) in itertools.pairwise(starter.argv):
                starter.signal(signal.SIGKILL)

    def vacate_all(self) -> None:
        self.tools.run("condor_vacate", "-fast", "-addr", self.address)
