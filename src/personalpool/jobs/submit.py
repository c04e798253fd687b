"""Handing a submit file to the schedd."""

from __future__ import annotations

import contextlib
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from personalpool.errors import SubmitError
from personalpool.jobs import description
from personalpool.jobs.history import History
from personalpool.jobs.tracker import Tracker
from personalpool.lifecycle import directory
from personalpool.lifecycle.snapshot import Snapshot
from personalpool.waiting import Deadline

_CHECK_SECONDS = 15
_TIME_LIMIT = 3600  # a million jobs take minutes


@contextlib.contextmanager
def new_folder(snapshot: Snapshot) -> Iterator[Path]:
    """A place for one submission's files, which is deleted if the submission fails."""
    snapshot.require_running("SCHEDD")
    directory.require_space(snapshot.layout)
    with directory.explaining_errors(snapshot.layout):
        snapshot.layout.jobs_dir.mkdir(0o700, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="", dir=snapshot.layout.jobs_dir))
        try:
            yield folder
        except Exception:
            shutil.rmtree(folder, ignore_errors=True)
            raise


def submit(
    snapshot: Snapshot,
    what: description.Description,
    count: int | None = None,
    items: description.Items | None = None,
    *,
    capture: bool = True,
) -> Tracker:
    with new_folder(snapshot) as folder:
        file = description.write(what, count, items, folder)
        # `stdout` and `stderr` are the second names of these commands, so the user's own win.
        streams = ("stdout", "stderr") if capture else ()
        defaults = [f"{name}={folder}/$(ClusterId).$(ProcId).{name}" for name in streams]
        return send(snapshot, file, folder, *defaults)


def send(
    snapshot: Snapshot, file: Path, folder: Path, *defaults: str, cwd: Path | None = None
) -> Tracker:
    """Submit with an event log of our own, in the place for a second log that DAGMan uses."""
    log = folder / "events"
    history = History(Path(snapshot.record.settings.get("HISTORY", folder / "no-history")))
    deadline = Deadline(_TIME_LIMIT)

    def schedd_is_working() -> bool:
        schedd = snapshot.daemon_processes()["SCHEDD"]
        return schedd is not None and schedd.working and not deadline.passed

    done = snapshot.tools.run(
        "condor_submit", "-terse", f"dagman_log={log}", *defaults, "-file", file,
        cwd=cwd, timeout=_CHECK_SECONDS, is_working=schedd_is_working,
    )  # fmt: skip
    ranges = re.findall(r"^(\d+)\.(-?\d+) - \d+\.(-?\d+)$", done.stdout, re.MULTILINE)
    if done.returncode or not ranges:
        raise refusal(done.stderr + done.stdout)
    ids = [
        (int(cluster), proc)
        for cluster, first, last in ranges
        for proc in range(int(first), int(last) + 1) or [-1]
    ]
    return Tracker(snapshot.layout, ids, log, history)


def refusal(complaint: str) -> SubmitError:
    lines = [line.strip() for line in complaint.splitlines() if line.strip()]
    return SubmitError(
        "HTCondor refused the submission.",
        lines[:8] or ["It queues no job."],
        "Correct the description, then submit it again.",
    )
