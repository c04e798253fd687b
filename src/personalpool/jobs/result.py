"""How a job ended."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import io
import signal
from dataclasses import dataclass, field
from typing import IO, Any, Literal, NamedTuple

from personalpool.errors import JobError, JobFailedError, OptionError
from personalpool.htcondor import bindings
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.history import FinalAd
from personalpool.htcondor.ids import JobId
from personalpool.htcondor.queue import REMOVED, machine_of
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.usage import MeasuredUsage
from personalpool.jobs import output
from personalpool.jobs.output import STREAMS
from personalpool.store.output import Output, Outputs

_STDERR_LINES = 5
_SIGNAL_NAMES: dict[int | None, str] = {each: f" ({each.name})" for each in signal.Signals}


class Exit(NamedTuple):
    """How a job's process ended."""

    code: int | None
    signal: int | None = None
    success_code: int = 0

    def __str__(self) -> str:
        if self.code is None:
            return f"was killed by signal {self.signal}{_SIGNAL_NAMES.get(self.signal, '')}"
        if self.success_code not in (0, self.code):
            return f"exited with status {self.code}, not its success_exit_code {self.success_code}"
        return f"exited with status {self.code}"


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

    id: str  # "12.0", or "ap2#12.0" on another schedd than the first
    exit_code: int | None  # None if it was killed by a signal, or removed
    signal: int | None
    removed: bool
    succeeded: bool  # it exited with 0, or with its own success_exit_code
    submitted_at: datetime.datetime | None = field(repr=False)
    started_at: datetime.datetime | None = field(repr=False)
    ended_at: datetime.datetime | None = field(repr=False)
    # Its peaks, as in its row of a report. None if it was not measured.
    memory_mb: int | None = field(repr=False)
    disk_mb: int | None = field(repr=False)
    cpu_seconds: float | None = field(repr=False)  # of its last run. None if it never ran.
    _artifacts: JobArtifacts = field(repr=False, compare=False)
    schedd: str | None = field(default=None, repr=False)  # None in a pool that names none
    machine: str | None = field(default=None, repr=False)  # None if it never had a slot

    @property
    def returncode(self) -> int:
        """As in `subprocess`: the exit code, or -N for signal N. A removed job counts as killed."""
        return -(self.signal or signal.SIGKILL) if self.exit_code is None else self.exit_code

    @property
    def stdout(self) -> str:
        """As text. Raises `JobError` if it was discarded, deleted or overwritten."""
        return self._text("stdout")

    @property
    def stderr(self) -> str:
        """As text. Raises `JobError` if it was discarded, deleted or overwritten."""
        return self._text("stderr")

    def _text(self, stream: Literal["stdout", "stderr"]) -> str:
        with self.open(stream) as file:
            return file.read().decode(errors="replace")

    def open(self, stream: Literal["stdout", "stderr"] = "stdout") -> IO[bytes]:
        """The output as a binary file, for output that is large or is not text.

        Raises `JobError` if it was discarded, deleted or overwritten.
        """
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
        """The job's final `classad2.ClassAd`. Raises `JobError` if the pool keeps no history."""
        self._require_ad()
        return _classad(self._artifacts.ad)

    def _require_ad(self) -> None:
        if not self._artifacts.ad.is_whole:
            what = f"The ad of job {self.id} is in neither the queue nor the history."
            raise JobError(what, remedy="Leave HISTORY set in the pool's config.")

    def check_returncode(self) -> None:
        """Raises `JobFailedError` unless the job succeeded."""
        if not self.succeeded:
            error = JobFailedError(f"Job {self.id} {outcome(self)}.", self._artifacts.stderr_tail())
            error.result = self
            raise error


def from_final_ad(
    schedd: Schedd, job: JobId, ad: FinalAd, values: Ad, measured: MeasuredUsage, outputs: Outputs
) -> JobResult:
    removed = ad.status == REMOVED
    signalled = values.is_true("ExitBySignal")
    exit_code = None if removed or signalled else values.integer("ExitCode")
    started = values.number("JobCurrentStartExecutingDate") or values.number("JobCurrentStartDate")
    completed = values.number("CompletionDate")
    cpu_seconds = sum(values.number(name) or 0 for name in ("RemoteUserCpu", "RemoteSysCpu"))
    # A job's own `MY.Out` may be an expression, and only ClassAds can tell its value.
    is_computed = ad.is_whole and None in (values.get("Out"), values.get("Err"))
    naming = Ad.evaluating(_classad(ad)) if is_computed else values
    paths = (output.file_of(naming, stream) for stream in STREAMS)
    files = tuple(outputs.at(path, completed) if path else None for path in paths)
    return JobResult(
        id=f"{schedd.prefix}{job}",
        exit_code=exit_code,
        signal=values.integer("ExitSignal") if signalled and not removed else None,
        removed=removed,
        succeeded=exit_code == values.integer("JobSuccessExitCode"),
        submitted_at=moment(values.number("QDate")),
        started_at=moment(started),
        ended_at=moment(completed or values.number("EnteredCurrentStatus")),
        memory_mb=measured.memory_mb,
        disk_mb=measured.disk_mb,
        cpu_seconds=cpu_seconds if started else None,
        _artifacts=JobArtifacts(ad, files),
        schedd=schedd.name or None,
        machine=machine_of(values),
    )


def _classad(ad: FinalAd) -> Any:
    classad = bindings.classad()
    text = ad.text.encode(errors="surrogateescape").decode(errors="replace")
    return classad.parseOne(text, classad.ParserType.Old)


@functools.lru_cache(4096)  # an ad has whole seconds, which many jobs share
def moment(stamp: float | None) -> datetime.datetime | None:
    try:
        return datetime.datetime.fromtimestamp(stamp).astimezone() if stamp else None
    except (OverflowError, ValueError, OSError):  # a job may set its dates to any number
        return None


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
    prefix = node.id[: node.id.rfind("#") + 1]
    return f"{prefix}{JobId(node._artifacts.ad.values().integer('DAGManJobId'), 0)}"


def exit_of(result: JobResult) -> Exit:
    """For a job that was not removed."""
    wanted = result._artifacts.ad.values().integer("JobSuccessExitCode")
    return Exit(result.exit_code, result.signal, wanted)


def outcome(result: JobResult) -> str:
    return "was removed" if result.removed else str(exit_of(result))
