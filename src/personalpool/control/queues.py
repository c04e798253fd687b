"""Keeping a start from dropping a schedd that has jobs."""

from __future__ import annotations

from pathlib import Path

from personalpool.errors import PoolInUseError
from personalpool.htcondor import queue
from personalpool.htcondor.daemons import Daemons
from personalpool.keeper.record import RunRecord
from personalpool.keeper.settings import Settings
from personalpool.spec import part_configs, units
from personalpool.store.layout import Layout


def require_all_kept(layout: Layout, wanted: Settings) -> None:
    """The first schedd's queue is the pool's own, so it may gain a name or lose it."""
    record = RunRecord.load(layout.root)
    before = record.settings
    # A running schedd's file lags behind its queue.
    running = {it.name: it for it in Daemons(layout, record).schedds if it.name and it.is_working}
    kept = {wanted.name(key) for key in wanted.schedds if key != "SCHEDD"}
    spools = part_configs.schedds_dir(wanted.directories["SPOOL"]).glob("*")
    dropped = {it.name: it / "job_queue.log" for it in spools if it.name not in kept}
    first = before.name("SCHEDD")
    if first and wanted.name("SCHEDD") not in ("", first):
        dropped[first] = Path(before.queue_file("SCHEDD"))
    for name, file in dropped.items():
        jobs = running[name].count("true") if name in running else queue.stored_counts(file).total()
        if jobs:
            names = ", ".join(map(before.name, before.schedds))
            raise PoolInUseError(
                f"The schedd {name} has {units.counted(jobs, 'job')}, and these options would"
                " drop it, or change whether it is the first.",
                remedy=f"Keep the schedds as they were ({names}), or remove its jobs first.",
            )
