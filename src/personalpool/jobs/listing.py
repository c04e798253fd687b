"""A job as a row. `pool jobs --json` prints these fields, and a report's rows add to them."""

from __future__ import annotations

import dataclasses
import datetime
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from personalpool.control.snapshot import observe
from personalpool.htcondor import queue, tries
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import EARLIER_TRIES, JobId
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs import output, result
from personalpool.jobs.masking import split_words
from personalpool.jobs.result import JobResult
from personalpool.jobs.track.follower import Follower

ATTRIBUTES = (
    *("ClusterId", "ProcId", "JobStatus", "Owner", "QDate", "DAGNodeName", "HoldReason"),
    *("Cmd", "Args", "Arguments", "JobDescription", "Iwd", "PersonalPoolRun"),
    *("Out", "Err", "TransferOutputRemaps", "RemoteHost", "LastRemoteHost"),
    *("MATCH_EXP_Out", "MATCH_EXP_Err", "MATCH_EXP_TransferOutputRemaps", EARLIER_TRIES),
)


@dataclass(frozen=True)
class JobInfo:
    """One job, as `pool jobs` lists it."""

    id: str
    status: queue.JobStatus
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
    schedd: str | None = None  # None in a pool that names none
    machine: str | None = None  # where it runs, or last ran
    retry_of: str | None = None  # the id of the job that it repeats

    def as_dict(self) -> dict[str, Any]:
        """Ready for `json.dumps`."""
        return vars(self) | {
            "submitted_at": self.submitted_at and self.submitted_at.isoformat(),
            "stdout_file": self.stdout_file and str(self.stdout_file),
            "stderr_file": self.stderr_file and str(self.stderr_file),
        }


def outcome(job: JobInfo) -> str:
    """Its status, with "succeeded" or "failed" in place of "completed" once that is known."""
    if job.status != queue.COMPLETED or job.succeeded is None:
        return job.status
    return "succeeded" if job.succeeded else "failed"


def describe(follower: Follower) -> list[JobInfo]:
    follower.follow()
    selection, found = follower.selection, {}
    if follower.ledger.pending or not follower.ledger.done or selection.first is not None:
        snapshot = observe(follower.schedd.layout)
        if snapshot.running or len(follower.ledger) > follower.ledger.ended_count():
            for ad in snapshot.running_now(follower.schedd).query(selection.constraint, ATTRIBUTES):
                if (job := JobId.from_ad(ad)) in selection:
                    found[job] = queued_job_info(follower.schedd, job, ad)
    follower.follow()
    for job, ended in list(follower.results.items()):
        found[job] = ended_job_info(follower.schedd, job, ended)
    return [found[job] for job in sorted(found)]


def command_of(ad: Ad) -> str:
    program = shlex.quote(os.path.basename(ad.text("Cmd")))
    return ad.text("JobDescription") or f"{program} {readable_arguments(ad)}".strip()


def readable_arguments(ad: Ad) -> str:
    """HTCondor quotes each space by itself. This quotes whole words, as for a shell."""
    arguments = ad.text("Arguments")
    return shlex.join(split_words(arguments)) if "'" in arguments else arguments or ad.text("Args")


def queued_job_info(schedd: Schedd, job: JobId, ad: Ad) -> JobInfo:
    status, earlier = queue.status_of(ad), tries.in_ad(ad)
    return JobInfo(
        id=f"{schedd.prefix}{job}",
        status=status,
        owner=ad.text("Owner") or None,
        command=command_of(ad),
        node=ad.text("DAGNodeName") or None,
        hold_reason=ad.text("HoldReason") if status == queue.HELD else None,
        exit_code=None,
        signal=None,
        succeeded=None,
        submitted_at=result.moment(ad.number("QDate")),
        stdout_file=output.path_of(ad, "stdout"),
        stderr_file=output.path_of(ad, "stderr"),
        schedd=schedd.name or None,
        machine=queue.machine_of(ad),
        retry_of=f"{schedd.prefix}{earlier[-1]}" if earlier else None,
    )


def ended_job_info(
    schedd: Schedd, job: JobId, ended: JobResult, values: Ad | None = None
) -> JobInfo:
    ad = result.artifacts(ended).ad
    return dataclasses.replace(
        queued_job_info(schedd, job, values or ad.values()),
        status=ad.status,
        hold_reason=None,
        exit_code=ended.exit_code,
        signal=ended.signal,
        succeeded=ended.succeeded,
    )
