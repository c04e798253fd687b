"""The daemons of one run of a pool, each as an object."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from personalpool.errors import OptionError
from personalpool.htcondor.collector import Collector
from personalpool.htcondor.daemon import PoolDaemon
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.startd import Startd
from personalpool.htcondor.tools import Tools
from personalpool.keeper import daemons
from personalpool.keeper.record import RunRecord
from personalpool.spec.pool_spec import PoolSpec
from personalpool.store.layout import Layout
from personalpool.system.processes import Process


class Daemons:
    """There is an object also for a daemon that is not configured. `"SCHEDD" in daemons` tells."""

    def __init__(self, layout: Layout, record: RunRecord) -> None:
        self.layout = layout
        self.spec = PoolSpec.from_json(record.options)
        self._record = record
        self.master = PoolDaemon(layout, record, "MASTER")
        self.collector = Collector(layout, record, "COLLECTOR")
        self.schedds = [
            Schedd(layout, record, key) for key in record.settings.schedds or ["SCHEDD"]
        ]
        self.schedd = self.schedds[0]
        self.startds = [Startd(layout, record, key) for key in record.settings.startds]
        self.log_dir = Path(record.settings.log_dir or layout.log_dir)

    def __contains__(self, key: str) -> bool:
        return key in self._record.settings.daemons

    def __getitem__(self, key: str) -> PoolDaemon:
        return PoolDaemon(self.layout, self._record, key)

    def now(self, schedd: Schedd) -> Schedd:
        """The same schedd in this run of the pool, which may have been restarted."""
        return self.schedd_named(schedd.name if schedd.prefix else None)

    def schedd_named(self, name: str | None) -> Schedd:
        """None is the first."""
        names = {schedd.name: schedd for schedd in self.schedds if schedd.name}
        if name is None or (isinstance(name, str) and name in names):
            return names.get(name or "", self.schedd)
        remedy = f"Choose from {', '.join(names)}." if names else "It has no named schedds."
        raise OptionError(f"There is no schedd {name!r} in {self.layout.label}.", remedy=remedy)

    @property
    def own_tools(self) -> Tools:
        """Run as the daemons' user: HTCondor reads a key or a token only for the file's owner."""
        return dataclasses.replace(self.master.tools, wrapper=tuple(daemons.wrapper(self._record)))

    def processes(self) -> dict[str, Process | None]:
        """That of each configured daemon."""
        return daemons.running(self._record)

    def frozen(self) -> list[str]:
        return daemons.frozen(self._record)
