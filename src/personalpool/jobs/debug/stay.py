"""What a visit needs for its while, and taking that away again, however its client ends.

Run as a program, it cleans up after a client that was killed.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from personalpool.control import start, stop
from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import PoolError
from personalpool.htcondor.ids import Selection
from personalpool.jobs import removal
from personalpool.slot import setup
from personalpool.slot.job import VISIT
from personalpool.spec.pool_spec import FOR_VISITS
from personalpool.store import directory
from personalpool.store.layout import Layout
from personalpool.system import processes, storage
from personalpool.system.spawning import subprocess
from personalpool.system.waiting import Deadline

_REMOVE_SECONDS = 30
_LOCK = "lock"  # in a visit's folder, which a power cut may leave behind. Its client holds it.
_ONLY_VISITS = f"""
{FOR_VISITS} The jobs in its queue stay as they are, and so do their files.
START = TARGET.{VISIT} isnt undefined && ($(START:true))
START_LOCAL_UNIVERSE = false
START_SCHEDULER_UNIVERSE = false
PERIODIC_EXPR_INTERVAL = 0
"""


@contextlib.contextmanager
def arranged(layout: Layout) -> Iterator[Path]:
    """Yields a new folder for a visit, in a pool that runs."""
    folder = Path(setup.directory(str(layout.root)), "visits", os.urandom(8).hex())
    clean_up = [sys.executable, "-m", __name__, str(layout.root), str(folder)]
    # Its stdin closes without a line if this process is killed, or interrupted as it cleans up.
    with subprocess.Popen(
        ["/bin/sh", "-c", 'read -r done || exec "$@"', "-", *clean_up],
        stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
        cwd="/", start_new_session=True,
    ) as guardian:  # fmt: skip
        ownership = start.Ownership()
        try:
            with directory.explaining_errors(layout):
                folder.mkdir(0o700, parents=True)
            with (folder / _LOCK).open("wb") as lock:
                processes.try_lock(lock.fileno())
                if not (snapshot := observe(layout)).running:
                    _start_for_visits(snapshot, ownership)
                _require_slot_program(layout)
                yield folder
        finally:
            leave(layout, folder)
            ownership.end()
            guardian.communicate(b"\n")


def _start_for_visits(snapshot: Snapshot, ownership: start.Ownership) -> None:
    """With the options of its last run, and so a rehearsal's seal. None of them is remembered."""
    raw_config = (snapshot.spec.raw_config or "").removesuffix(_ONLY_VISITS) + _ONLY_VISITS
    spec = dataclasses.replace(snapshot.spec, raw_config=raw_config, ttl=None)
    request = start.StartRequest(snapshot.layout, spec, forget=start.EVERY_OPTION)
    start.start(request, ownership, None)
    ownership.detach()  # or a killed client's pool would stop with the visit still in its queue


def _require_slot_program(layout: Layout) -> None:
    if not Path(setup.directory(str(layout.root)), "lib/personalpool/slot/visit.py").exists():
        raise PoolError(
            f"{layout.subject} was started by a release that had no `pool debug`.",
            remedy=f"Run `{layout.command('restart')}`, which keeps the queue.",
        )


def leave(layout: Layout, folder: Path) -> None:
    """Remove the visit. The last to leave a pool that was started for visits stops it."""
    snapshot = observe(layout)
    try:
        for schedd in snapshot.daemons.schedds if snapshot.running else ():
            if schedd.is_working:
                mine = f'regexp("/{folder.name}$", {VISIT})'
                clusters = (ad.integer("ClusterId") for ad in schedd.query(mine, ["ClusterId"]))
                if (visits := Selection(frozenset(clusters))).clusters:
                    deadline = Deadline(_REMOVE_SECONDS)
                    removal.remove(schedd, snapshot.daemons.startds, visits, deadline)
    finally:
        storage.remove(folder)
        is_for_visits = snapshot.running and snapshot.spec.is_for_visits
        if is_for_visits and not any(map(processes.is_locked, folder.parent.glob(f"*/{_LOCK}"))):
            stop.stop(layout, start.STOP_TIMEOUT, run_id=snapshot.record.run_id)


if __name__ == "__main__":
    leave(Layout(Path(sys.argv[1])), Path(sys.argv[2]))
