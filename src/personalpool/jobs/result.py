"""How a job ended."""

from __future__ import annotations

import contextlib
import datetime
import os
import re
import signal
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Literal

from personalpool.control import deletion
from personalpool.errors import JobError, JobFailedError
from personalpool.jobs import output
from personalpool.jobs.output import Output
from personalpool.runtime import bindings


class JobArtifacts:
    """What an ended job left: its ad, which is looked up when first needed, and its output."""

    def __init__(self, pool_root: Path, find_ad: Callable[[], str]) -> None:
        self.pool_root = pool_root
        self.find_ad = find_ad
        self.outputs: dict[str, Output] = {}
        _in_use[id(self)] = self

    def output(self, stream: str) -> Output:
        if not self.outputs:
            ad = self.find_ad()
            for name, attribute in (("stdout", "Out"), ("stderr", "Err")):
                # With file transfer, the ad names a file in the sandbox and where it is put.
                path = _text(ad, attribute) or os.devnull
                remaps = _text(ad, "TransferOutputRemaps")
                if moved := re.search(rf"(?:^|;)\s*{re.escape(path)}\s*=((?:\\.|[^;])*)", remaps):
                    path = re.sub(r"\\(.)", r"\1", moved[1].strip())
                self.outputs[name] = Output(Path(_text(ad, "Iwd"), path))
        return self.outputs[stream]


_in_use: weakref.WeakValueDictionary[int, JobArtifacts] = weakref.WeakValueDictionary()


def _text(ad: str, attribute: str) -> str:
    found = re.search(rf'^{attribute} = "(.*)"$', ad, re.MULTILINE | re.IGNORECASE)
    return found[1].replace('\\"', '"') if found else ""


def stderr_tail(pool_root: Path, ad: str) -> list[str]:
    """The end of a job's stderr. `run_job` deletes the file, so a result in use is asked first."""
    stderr = JobArtifacts(pool_root, lambda: ad).output("stderr")
    if _text(ad, "PersonalPoolRun"):
        stderr = Output(Path(_text(ad, "Iwd"), "stderr"))
    for artifacts in _of_pool(pool_root):
        if (kept := artifacts.outputs.get("stderr")) and kept.path == stderr.path:
            return kept.last_lines(5)
    return stderr.last_lines(5)


def _of_pool(pool_root: Path) -> list[JobArtifacts]:
    return [
        artifacts
        for ref in _in_use.valuerefs()
        if (artifacts := ref()) and artifacts.pool_root == pool_root
    ]


def keep_readable(pool_root: Path) -> None:
    """Before a pool's directory is deleted: save what the results that are still in use need."""
    outputs = []
    for artifacts in _of_pool(pool_root):
        with contextlib.suppress(JobError):
            artifacts.find_ad()
            outputs += [artifacts.output(stream) for stream in ("stdout", "stderr")]
    output.keep(each for each in outputs if each.path.is_relative_to(pool_root))


deletion.before_deletion.append(keep_readable)


@dataclass(frozen=True)
class JobResult:
    """One ended job. Its output and its ad are read when they are asked for."""

    id: str  # "12.0"
    exit_code: int | None  # None if it was killed by a signal, or removed
    signal: int | None
    removed: bool
    submitted_at: datetime.datetime | None = field(repr=False)
    started_at: datetime.datetime | None = field(repr=False)
    ended_at: datetime.datetime | None = field(repr=False)
    _artifacts: JobArtifacts = field(repr=False, compare=False)

    @property
    def returncode(self) -> int:
        """As in `subprocess`: the exit code, or -N for signal N. A removed job counts as killed."""
        return -(self.signal or signal.SIGKILL) if self.exit_code is None else self.exit_code

    @property
    def stdout(self) -> str:
        return self._artifacts.output("stdout").text()

    @property
    def stderr(self) -> str:
        return self._artifacts.output("stderr").text()

    def open(self, stream: Literal["stdout", "stderr"] = "stdout") -> IO[bytes]:
        """The output as a binary file, for output that is large or is not text."""
        return self._artifacts.output(stream).open()

    @property
    def ad(self) -> Any:
        """The job's final `classad2.ClassAd`."""
        classad = bindings.classad()
        return classad.parseOne(self._artifacts.find_ad(), classad.ParserType.Old)

    def check_returncode(self) -> None:
        """Raise `JobFailedError` unless the job exited with 0."""
        if self.returncode:
            said = self._artifacts.output("stderr").last_lines(5)
            error = JobFailedError(f"Job {self.id} {outcome(self)}.", said)
            error.result = self
            raise error


def outcome(result: JobResult) -> str:
    if result.removed:
        return "was removed"
    if result.exit_code is None:
        return f"was killed by signal {result.signal}"
    return f"exited with status {result.exit_code}"
