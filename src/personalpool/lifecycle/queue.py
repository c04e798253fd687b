"""Reading a pool's queue: from the schedd, or from its file while there is none."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from personalpool.lifecycle import directory
from personalpool.lifecycle.snapshot import Snapshot
from personalpool.runtime.tools import Ad

IDLE, RUNNING, HELD, SUSPENDED = "idle", "running", "held", "suspended"
COMPLETED, REMOVED = "completed", "removed"
STATUSES = (IDLE, RUNNING, SUSPENDED, HELD, COMPLETED, REMOVED)
ENDED = (COMPLETED, REMOVED)
# By JobStatus. 6 is a job that is transferring its output.
STATUS_NAMES = {1: IDLE, 2: RUNNING, 3: REMOVED, 4: COMPLETED, 5: HELD, 6: RUNNING, 7: SUSPENDED}

# The file's operations are 101 (a new ad), 102 (its end) and 103 (an attribute).
_CHANGE = re.compile(rb"10([123]) ([1-9]\d*\.\d+)(?: JobStatus (\d)| Job \S+)?\s*$")


def query(
    snapshot: Snapshot,
    constraint: str,
    attributes: Iterable[str],
    timeout: float = 30,
    *,
    factories: bool = False,
    limit: int | None = None,
) -> list[Ad]:
    """Everyone's jobs that satisfy `constraint`, or else the clusters that are factories."""
    selection = ["-allusers", "-constraint", constraint]
    selection += ["-limit", str(limit)] if limit else []
    kind = ["-factory"] if factories else []
    return snapshot.tools.ads("condor_q", *kind, *selection, attributes=attributes, timeout=timeout)


def stored_counts(snapshot: Snapshot) -> Counter[str]:
    """The jobs by status, as the next schedd will find them."""
    statuses: dict[bytes, int] = {}
    with directory.explaining_errors(snapshot.layout):
        # A config that was written but never started may name a file that is not the queue.
        path = next(filter(Path.exists, (snapshot.queue_file, snapshot.layout.queue_file)), None)
        if path is None:
            return Counter()
        with path.open("rb") as file:
            for change in filter(None, map(_CHANGE.match, file)):
                operation, job, status = change.groups()
                if operation == b"2":
                    statuses.pop(job, None)
                else:
                    statuses[job] = int(status or 1)
    names = (STATUS_NAMES.get(status, IDLE) for status in statuses.values())
    return Counter(IDLE if name == RUNNING else name for name in names)
