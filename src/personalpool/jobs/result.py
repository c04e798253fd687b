"""How a job ended."""

from __future__ import annotations

import dataclasses
import datetime
import io
import math
import signal
from dataclasses import dataclass, field
from typing import IO, Any, Literal

from personalpool.errors import JobError, JobFailedError, OptionError
from personalpool.jobs import output
from personalpool.jobs.history import FinalAd, Literals
from personalpool.jobs.ids import JobId, format_id
from personalpool.jobs.output import STREAMS, Output
from personalpool.lifecycle.queue import COMPLETED, REMOVED, STATUS_NAMES
from personalpool.runtime import bindings

_STDERR_LINES = 5


@dataclass(frozen=True, slots=True)
class JobArtifacts:
    """What an ended job left."""

    ad: FinalAd
    outputs: tuple[Output | None, ...]  # one for each of STREAMS

    def output(self, stream: str) -> Output | None:
        if stream not in STREAMS:
            raise OptionError(f"{stream!r} is not a stream.", remedy='Give "stdout" or "stderr".')
        return self.outputs[STREAMS.index(stream)]

    def stderr_tail(self) -> list[str]:
        stderr = self.output("stderr")
        return stderr.last_lines(_STDERR_LINES) if stderr else []


@dataclass(frozen=True, slots=True)
class JobResult:
    """One ended job. Its output is read when it is asked for."""

    id: str  # "12.0"
    exit_code: int | None  # None if it was killed by a signal, or removed
    signal: int | None
    removed: bool
    succeeded: bool  # it exited with 0, or with its own success_exit_code
    submitted_at: datetime.datetime | None = field(repr=False)
    started_at: datetime.datetime | None = field(repr=False)
    ended_at: datetime.datetime | None = field(repr=False)
    # The most that HTCondor saw it use, and the CPU time of its last run. None if it never ran.
    memory_mb: int | None = field(repr=False)
    disk_mb: int | None = field(repr=False)
    cpu_seconds: float | None = field(repr=False)
    _artifacts: JobArtifacts = field(repr=False, compare=False)

    @property
    def returncode(self) -> int:
        """As in `subprocess`: the exit code, or -N for signal N. A removed job counts as killed."""
        return -(self.signal or signal.SIGKILL) if self.exit_code is None else self.exit_code

    @property
    def stdout(self) -> str:
        return self._text("stdout")

    @property
    def stderr(self) -> str:
        return self._text("stderr")

    def _text(self, stream: Literal["stdout", "stderr"]) -> str:
        with self.open(stream) as file:
            return file.read().decode(errors="replace")

    def open(self, stream: Literal["stdout", "stderr"] = "stdout") -> IO[bytes]:
        """The output as a binary file, for output that is large or is not text."""
        if self.removed and self.started_at is None:
            return io.BytesIO()
        if found := self._artifacts.output(stream):
            return found.open()
        self._require_ad()
        command = "output" if stream == "stdout" else "error"
        raise JobError(
            f"The {stream} of job {self.id} was discarded.",
            remedy=f"Name a file for it in the description: `{command} = FILE`.",
        )

    @property
    def ad(self) -> Any:
        """The job's final `classad2.ClassAd`."""
        self._require_ad()
        classad = bindings.classad()
        text = self._artifacts.ad.text.encode(errors="surrogateescape").decode(errors="replace")
        return classad.parseOne(text, classad.ParserType.Old)

    def _require_ad(self) -> None:
        if not self._artifacts.ad.is_whole:
            what = f"The ad of job {self.id} is in neither the queue nor the history."
            raise JobError(what, remedy="Leave HISTORY set in the pool's config.")

    def check_returncode(self) -> None:
        """Raise `JobFailedError` unless the job succeeded."""
        if not self.succeeded:
            error = JobFailedError(f"Job {self.id} {outcome(self)}.", self._artifacts.stderr_tail())
            error.result = self
            raise error


def of(job: JobId, ad: FinalAd) -> JobResult:
    values = ad.literals()
    status, before = (
        STATUS_NAMES.get(int(values.number(name) or 0)) for name in ("JobStatus", "LastJobStatus")
    )
    removed = status == REMOVED and before != COMPLETED  # removal is how a spooled job leaves
    signalled = values.get("ExitBySignal") is True
    exit_code = None if removed or signalled else int(values.number("ExitCode") or 0)
    started = values.number("JobCurrentStartExecutingDate") or values.number("JobCurrentStartDate")
    cpu_seconds = sum(values.number(name) or 0 for name in ("RemoteUserCpu", "RemoteSysCpu"))
    paths = (output.path_of(values.get, stream) for stream in STREAMS)
    return JobResult(
        id=format_id(job),
        exit_code=exit_code,
        signal=int(values.number("ExitSignal") or 0) if signalled and not removed else None,
        removed=removed,
        succeeded=exit_code == int(values.number("JobSuccessExitCode") or 0),
        submitted_at=moment(values.number("QDate")),
        started_at=moment(started),
        ended_at=moment(values.number("CompletionDate") or values.number("EnteredCurrentStatus")),
        memory_mb=_mib(values, "ResidentSetSize") if started else None,
        disk_mb=_mib(values, "DiskUsage") if started else None,
        cpu_seconds=cpu_seconds if started else None,
        _artifacts=JobArtifacts(ad, tuple(Output.at(path) if path else None for path in paths)),
    )


def moment(stamp: float | None) -> datetime.datetime | None:
    return datetime.datetime.fromtimestamp(stamp).astimezone() if stamp else None


def _mib(values: Literals, name: str) -> int:
    """The schedd rounds these KiB up coarsely, and keeps the measured number beside them."""
    return math.ceil((values.number(f"{name}_RAW") or values.number(name) or 0) / 1024)


def with_outputs(result: JobResult, outputs: tuple[Output, ...]) -> JobResult:
    return dataclasses.replace(result, _artifacts=JobArtifacts(result._artifacts.ad, outputs))


def artifacts(result: JobResult) -> JobArtifacts:
    return result._artifacts


def failures(in_job_order: list[JobResult]) -> list[JobResult]:
    """Without the nodes of a DAG among them that succeeded, as by RETRY or a POST script."""
    failed, good = [], set()
    for each in in_job_order:
        if each.succeeded or _dagman_of(each) in good:
            good.add(each.id)
        else:
            failed.append(each)
    return failed


def _dagman_of(node: JobResult) -> str:
    return format_id((int(node._artifacts.ad.literals().number("DAGManJobId") or 0), 0))


def outcome(result: JobResult) -> str:
    if result.removed:
        return "was removed"
    if result.exit_code is None:
        return f"was killed by signal {result.signal}"
    wanted = result._artifacts.ad.literals().number("JobSuccessExitCode")
    if wanted and not result.succeeded:
        return f"exited with status {result.exit_code}, not its success_exit_code {wanted:.0f}"
    return f"exited with status {result.exit_code}"
