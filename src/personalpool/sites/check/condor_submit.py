"""One run of `condor_submit -dry-run`, which queues nothing, and which no file can make hang."""

from __future__ import annotations

import contextlib
import enum
import os
import re
import signal
import subprocess
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from personalpool.htcondor.tools import Tools, spawn
from personalpool.system import processes, realtime

MOST_JOBS = 100_000
SPIN_SECONDS = 5.0  # of CPU time without a new job, after which it is taken to be in a loop
_STALL_SECONDS, _COMMAND_SECONDS = 20, 120  # without a new job
_LOOK_EVERY = 0.1
_ANY_QUEUES = {"_CONDOR_SUBMIT_PREVENT_MULTI_QUEUE": "false"}  # each release has its own words
_PROGRESS = re.compile(r"Dry-Run job\(s\)\.*|\d+ job\(s\) dry-run to cluster \d+\.")
_PREFIXES = re.compile(r"ERROR:?\s*|on Line \d+ of [^:]*:|Submit:-?\d+:")


class Ending(enum.Enum):
    ACCEPTED = enum.auto()
    CUT_SHORT = enum.auto()  # it has more than `MOST_JOBS`
    REFUSED = enum.auto()
    SPUN = enum.auto()
    STALLED = enum.auto()  # as on a pipe that nobody writes to


@dataclass(frozen=True)
class Answer:
    ending: Ending
    error: str
    warnings: list[str]
    # Values as text, by names in lower case. Each ad but a cluster's first has only what differs.
    ads: list[dict[str, str]]

    @property
    def is_accepted(self) -> bool:
        return self.ending in (Ending.ACCEPTED, Ending.CUT_SHORT)


class CancelledError(Exception):
    """The check has been interrupted."""


class _AdReader:
    """Parses the ads while condor_submit is still writing them."""

    def __init__(self, path: Path) -> None:
        self.ads: list[dict[str, str]] = []
        self._path, self._position, self._unfinished = path, 0, b""

    def read_more(self) -> bool:
        """Returns whether the file has grown."""
        with open(self._path, "rb") as file:
            file.seek(self._position)
            data = file.read()
        self._position += len(data)
        whole, _, self._unfinished = (self._unfinished + data).rpartition(b"\n\n")
        self._parse(whole)
        return bool(data)

    def finish(self) -> list[dict[str, str]]:
        self.read_more()
        self._parse(self._unfinished)
        return self.ads

    def _parse(self, data: bytes) -> None:
        for text in os.fsdecode(data).split("\n\n"):
            pairs = (line.partition("=") for line in text.split("\n"))
            if ad := {name.lower(): value for name, _, value in pairs if value}:
                self.ads.append(ad)


class CondorSubmit:
    """Several threads may use one."""

    def __init__(self, tools: Tools, command_wrapper: tuple[str, ...] | None) -> None:
        """A file's commands run behind `command_wrapper`. If it is None, they cannot run."""
        self.runs_commands = command_wrapper is not None
        no_commands = processes.python_command("personalpool.seal.no_commands")
        self._wrapper = no_commands if command_wrapper is None else list(command_wrapper)
        self._program = tools.runtime.program("condor_submit")
        self._env = tools.own_env() | _ANY_QUEUES
        self._cancelled = threading.Event()

    def cancel(self) -> None:
        self._cancelled.set()

    def run(
        self,
        file: Path,
        arguments: Sequence[str],
        *,
        cwd: Path,
        ads_file: Path,
        cluster: int,
        may_run_commands: bool,
        most_jobs: int = MOST_JOBS,
        spin_seconds: float = SPIN_SECONDS,
    ) -> Answer:
        if self._cancelled.is_set():
            raise CancelledError
        ads_file.write_bytes(b"")
        reader = _AdReader(ads_file)
        flags = [
            "-disable",
            "-maxjobs",
            str(most_jobs),
            f"-dry-run:cluster={cluster}",
            str(ads_file),
        ]
        wrapper = self._wrapper if may_run_commands else []
        patience = _COMMAND_SECONDS if wrapper and self.runs_commands else _STALL_SECONDS
        command: list[str | Path] = [*wrapper, self._program, *flags, *arguments, "-file", file]
        with spawn(command, self._env, cwd) as child:
            try:
                ended = self._wait(child, reader, spin_seconds, patience)
            finally:
                if child.returncode is None:
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(child.pid, signal.SIGKILL)
        if isinstance(ended, Ending):
            return Answer(ended, "", [], [])
        return _answer(child.returncode, *ended, reader.finish())

    def _wait(
        self, child: subprocess.Popen[str], reader: _AdReader, spin_seconds: float, patience: float
    ) -> tuple[str, str] | Ending:
        """Its stdout and stderr, or why it is given up."""
        cpu_then, then = 0.0, realtime.monotonic()
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return child.communicate(timeout=_LOOK_EVERY)
            if self._cancelled.is_set():
                raise CancelledError
            pids = [child.pid, *(each.pid for each in processes.children(child.pid))]
            own = (pid for pid in pids if processes.name(pid) == "condor_submit")
            cpu = sum(processes.cpu_seconds(pid, with_children=False) for pid in own)
            if reader.read_more():
                cpu_then, then = cpu, realtime.monotonic()
            elif cpu - cpu_then > spin_seconds:
                return Ending.SPUN
            elif realtime.monotonic() - then > patience:
                return Ending.STALLED


def _answer(status: int, stdout: str, stderr: str, ads: list[dict[str, str]]) -> Answer:
    parts = [" ".join(part.split()) for part in re.split(r"(?im)^(?=warning:|error\b)", stderr)]
    warnings = [part for part in parts if part.lower().startswith("warning:")]
    if not status:
        return Answer(Ending.ACCEPTED, "", warnings, ads)
    # It prints some refusals on stdout, such as that for credentials.
    said = [
        *(part for part in parts if part not in warnings),
        _PROGRESS.sub("", stdout).strip(". \n"),
    ]
    error = " ".join(_PREFIXES.sub("", " ".join(said)).split())
    if "-maxjobs" in error or "maximum number of jobs" in error:
        return Answer(Ending.CUT_SHORT, "", warnings, ads)
    if not error:
        error = warnings.pop() if warnings else f"It exited with status {status}."
    return Answer(Ending.REFUSED, error, warnings, [])
