"""Finding anyone's jobs, and describing each in a line. `pool jobs --json` prints these fields."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import os
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from personalpool.errors import OptionError
from personalpool.jobs import output, result
from personalpool.jobs.ids import JobId, Selection, format_id
from personalpool.jobs.result import JobResult
from personalpool.jobs.tracker import Origin, Tracker
from personalpool.lifecycle import queue
from personalpool.lifecycle.snapshot import Snapshot, observe
from personalpool.runtime import bindings
from personalpool.runtime.tools import NoAnswerError

_ATTRIBUTES = [
    "ClusterId",
    "ProcId",
    "JobStatus",
    "Owner",
    "Cmd",
    "Args",
    "Arguments",
    "JobDescription",
    "DAGNodeName",
    "HoldReason",
    "QDate",
    "Iwd",
    "Out",
    "Err",
    "TransferOutputRemaps",
    "MATCH_EXP_Out",
    "MATCH_EXP_Err",
    "MATCH_EXP_TransferOutputRemaps",
    "PersonalPoolRun",
]
_SCAN_MARGIN = 100  # jobs that may end while the history is searched
_FIRST_TRY_SECONDS = 1


@dataclass(frozen=True)
class JobInfo:
    id: str
    status: str
    owner: str | None
    command: str
    node: str | None  # of a DAG
    hold_reason: str | None
    exit_code: int | None
    signal: int | None
    succeeded: bool | None  # None until it has ended
    submitted_at: datetime.datetime | None
    stdout_file: Path | None
    stderr_file: Path | None

    def as_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`."""
        return vars(self) | {
            "submitted_at": self.submitted_at and self.submitted_at.isoformat(),
            "stdout_file": self.stdout_file and str(self.stdout_file),
            "stderr_file": self.stderr_file and str(self.stderr_file),
        }


def find(
    snapshot: Snapshot,
    origin: Origin,
    everyone: Selection,
    ids: Sequence[str | int],
    constraint: str | None,
) -> Tracker:
    """The jobs since `origin` that are among `everyone`, narrowed by `ids` and `constraint`."""
    tracker = Tracker(origin, Selection.parse(ids) if ids else everyone)
    tracker.is_provisional = True
    if constraint is None:
        # A wait may follow, whose time-out must hold. What needs the queue's answer asks again.
        schedd = snapshot.daemon_processes().get("SCHEDD") if snapshot.running else None
        if not snapshot.running or "SCHEDD" not in snapshot.daemons or (schedd and schedd.working):
            with contextlib.suppress(NoAnswerError):
                synced(snapshot, tracker, _FIRST_TRY_SECONDS)
        return tracker
    matching = _satisfying(snapshot, synced(snapshot, tracker), constraint)
    chosen = Selection(jobs=frozenset(job for job in matching if job in tracker.selection))
    return synced(snapshot, Tracker(origin, chosen))


def synced(snapshot: Snapshot, tracker: Tracker, timeout: float = 30) -> Tracker:
    if snapshot.running:
        tracker.sync(snapshot.require_running("SCHEDD"), timeout)
    else:  # nothing can be submitted meanwhile, so the logs have it all
        tracker.knows_all = True
    tracker.confirm()
    return tracker


def _satisfying(snapshot: Snapshot, tracker: Tracker, constraint: str) -> set[JobId]:
    """The queue first, so that a job which ends in between is found in the history."""
    attributes = ("ClusterId", "ProcId")
    try:
        bindings.classad().ExprTree(constraint)
    except Exception:  # of a type that differs between releases of the bindings
        what = f"{constraint!r} is not a ClassAd expression."
        raise OptionError(what, remedy='Write it like RequestCpus > 1 && Owner == "me".') from None
    ads = queue.query(snapshot.require_running("SCHEDD"), constraint, attributes)
    tracker.follow()
    if tracker.history_length:
        search = (
            "-constraint",
            constraint,
            "-scanlimit",
            str(tracker.history_length + _SCAN_MARGIN),
        )
        ads += snapshot.tools.ads("condor_history", *search, attributes=attributes, timeout=300)
    return {(ad["ClusterId"], ad["ProcId"]) for ad in ads}


def describe(tracker: Tracker) -> list[JobInfo]:
    tracker.follow()
    found: dict[JobId, JobInfo] = {}
    if not tracker.done or tracker.selection.first is not None:
        snapshot = observe(tracker.layout)
        if snapshot.running or tracker.pending:
            constraint = tracker.selection.constraint
            for ad in queue.query(snapshot.require_running("SCHEDD"), constraint, _ATTRIBUTES):
                if (job := (ad["ClusterId"], ad["ProcId"])) in tracker.selection:
                    found[job] = _info(job, ad.get)
    tracker.follow()
    for job, ended in list(tracker.results.items()):
        found[job] = _ended(job, ended)
    return [found[job] for job in sorted(found)]


def _info(job: JobId, attribute: Callable[[str], Any]) -> JobInfo:
    status = queue.STATUS_NAMES.get(int(attribute("JobStatus")), queue.IDLE)
    program = shlex.quote(os.path.basename(attribute("Cmd") or ""))
    arguments = attribute("Arguments") or attribute("Args") or ""
    return JobInfo(
        id=format_id(job),
        status=status,
        owner=attribute("Owner"),
        command=attribute("JobDescription") or f"{program} {arguments}".strip(),
        node=attribute("DAGNodeName"),
        hold_reason=attribute("HoldReason") if status == queue.HELD else None,
        exit_code=None,
        signal=None,
        succeeded=None,
        submitted_at=result.moment(attribute("QDate")),
        stdout_file=output.path_of(attribute, "stdout"),
        stderr_file=output.path_of(attribute, "stderr"),
    )


def _ended(job: JobId, ended: JobResult) -> JobInfo:
    return dataclasses.replace(
        _info(job, result.artifacts(ended).ad.literals().get),
        status=queue.REMOVED if ended.removed else queue.COMPLETED,
        exit_code=ended.exit_code,
        signal=ended.signal,
        succeeded=ended.succeeded,
    )
