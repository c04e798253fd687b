"""A machine of the pool, as its own startd describes it. The collector's picture lags behind."""

from __future__ import annotations

from collections.abc import Iterable

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.daemon import PoolDaemon
from personalpool.htcondor.ids import JobId, Selection


class Startd(PoolDaemon):
    def slots(self, attributes: Iterable[str], timeout: float = 30) -> list[Ad]:
        direct = ("-direct", self.address)
        return self.tools.ads("condor_status", *direct, attributes=attributes, timeout=timeout)

    def jobs(self) -> frozenset[JobId]:
        """Those that have a slot here."""
        ids = (slot.text("JobId") for slot in self.slots(["JobId"]))
        return Selection.parse(filter(None, ids)).jobs
