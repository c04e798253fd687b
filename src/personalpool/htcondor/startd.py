"""A machine of the pool, as its own startd describes it. The collector's picture lags behind."""

from __future__ import annotations

import itertools
import signal
from collections.abc import Iterable
from typing import NamedTuple

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.daemon import PoolDaemon
from personalpool.htcondor.ids import JobId, Selection
from personalpool.system import processes

_TAKEN = ("Matched", "Claimed", "Preempting")


class Claim(NamedTuple):
    slot: str  # "slot1_1"
    job: JobId | None


class Startd(PoolDaemon):
    def slots(self, attributes: Iterable[str], timeout: float = 30) -> list[Ad]:
        direct = ("-direct", self.address)
        return self.tools.ads("condor_status", *direct, attributes=attributes, timeout=timeout)

    def claims(self) -> list[Claim]:
        """The slots that are not free."""
        found = []
        for slot in self.slots(["Name", "State", "JobId", "DynamicSlot"]):
            if slot.text("State") in _TAKEN or slot.is_true("DynamicSlot"):
                jobs = Selection.parse(filter(None, [slot.text("JobId")])).jobs
                found.append(Claim(slot.text("Name").partition("@")[0], min(jobs, default=None)))
        return found

    def kill_starter(self, slot: str) -> None:
        """The startd then ends its job's processes, and frees the slot."""
        startd = self.process
        for starter in processes.children(startd.pid) if startd else ():
            if ("-a", slot) in itertools.pairwise(starter.argv):
                starter.signal(signal.SIGKILL)

    def vacate_all(self) -> None:
        self.tools.run("condor_vacate", "-fast", "-addr", self.address)
