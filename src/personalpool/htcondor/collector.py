"""A pool's collector, and the machines that report to it."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable
from typing import Any

from personalpool.htcondor import bindings
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.daemon import PoolDaemon


class Collector(PoolDaemon):
    def slots(self, attributes: Iterable[str], timeout: float = 30) -> list[Ad]:
        return self.tools.ads("condor_status", attributes=attributes, timeout=timeout)

    def whole_slots(self, timeout: float) -> list[Any]:
        """The ClassAd of each slot that was not split off another."""
        return self._classads("-constraint", "DynamicSlot =!= true", timeout=timeout)

    def schedds(self, timeout: float) -> list[Any]:
        return self._classads("-schedd", timeout=timeout)

    def forget(self, machine: str) -> None:
        """Drop a machine's slots. Left alone, they would be offered to jobs for 15 minutes."""
        with tempfile.NamedTemporaryFile("w", dir=self.layout.run_dir) as query:
            query.write('MyType = "Query"\nTargetType = "Machine"\n')
            query.write(f'Requirements = Machine == "{machine}"\n')
            query.flush()
            self.tools.run("condor_advertise", "-tcp", "INVALIDATE_STARTD_ADS", query.name)

    def _classads(self, *selection: str, timeout: float) -> list[Any]:
        text = self.tools.output("condor_status", *selection, "-long:new", timeout=timeout)
        return bindings.parse_ads(text)

    def client(self) -> Any:
        """A stock `htcondor2.Collector`."""
        address, _ = self.await_address()
        return bindings.collector(address, self.settings.for_clients)
