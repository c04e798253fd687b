"""What is known of each rehearsed job: its ad, how it ended, and what the guard saw."""

from __future__ import annotations

import contextlib
import math
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from personalpool.errors import PoolError
from personalpool.htcondor.events import JobEvent
from personalpool.htcondor.queue import HELD, STATUS_NAMES
from personalpool.jobs.result import JobResult, artifacts
from personalpool.jobs.submit import repair
from personalpool.sites.report import Finding
from personalpool.slot import setup
from personalpool.system import storage


@dataclass(frozen=True)
class SubmitFile:
    """A submit file, for pointing at its lines. What they mean is read from the job's ad."""

    path: Path

    @property
    def name(self) -> str:
        inside = self.path.is_relative_to(Path.cwd())
        return str(self.path.relative_to(Path.cwd()) if inside else self.path)

    @property
    def lines(self) -> list[str]:
        with contextlib.suppress(PoolError):
            return [line.strip() for line in repair.read(self.path, "submit file")[0].split("\n")]
        return []

    def finding(
        self, kind: str, cause: str, remedy: str, *clues: str, details: tuple[str, ...] = ()
    ) -> Finding:
        """It points at the last line that sets the first of the commands `clues`, or holds it."""
        lines = [(n, text) for n, text in enumerate(self.lines, 1) if not text.startswith("#")]
        for clue in filter(None, clues):
            command = re.escape(clue).replace("_", "_?")
            is_command = re.fullmatch(r"\w+", clue)
            pattern = rf"^(\+|my\.)?{command}\s*=" if is_command else re.escape(clue)
            for number, text in reversed(lines):
                if re.search(pattern, text, re.IGNORECASE):
                    return Finding(kind, cause, remedy, details, self.name, number, text)
        return Finding(kind, cause, remedy, details, self.name)


@dataclass(frozen=True)
class Run:
    id: str
    ad: Any
    source: SubmitFile
    result: JobResult | None  # None while it is in the queue
    hold: JobEvent | None  # its last
    seen: dict[str, Any]  # the guard's report; empty if it never ran in a slot
    setup: setup.Setup

    @property
    def succeeded(self) -> bool:
        return bool(self.result and self.result.succeeded)

    @property
    def is_held(self) -> bool:
        return STATUS_NAMES.get(self.number("JobStatus")) == HELD

    @property
    def folder(self) -> Path:
        """Where it was submitted from."""
        return Path(self.text("Iwd"))

    def text(self, name: str) -> str:
        value = self.ad.eval(name) if name in self.ad else None
        return value if isinstance(value, str) else ""

    def number(self, name: str) -> int:
        value = self.ad.eval(name) if name in self.ad else None
        return math.ceil(value) if type(value) in (int, float) and value else 0

    @property
    def stderr(self) -> list[str]:
        """Its end."""
        said = self.seen.get("stderr", "").splitlines()
        return said or (artifacts(self.result).stderr_tail() if self.result else [])

    @property
    def complaints(self) -> list[str]:
        """The end of its stderr, and what it said elsewhere of things that it could not find."""
        return list(dict.fromkeys([*self.seen.get("complaints", ()), *self.stderr]))

    def is_hidden(self, path: str) -> bool:
        return any(setup.is_within(path, hidden) for hidden in self.seen.get("hidden", ()))


def collect(
    root: Path, file: Path, ads: list[Any], results: list[JobResult], events: list[JobEvent]
) -> list[Run]:
    ended = {result.id: result for result in results}
    holds = {event.job: event for event in events if event.kind == "hold"}
    runs, told = [], setup.Setup.load(str(root))
    for ad in ads:
        id = f"{ad['ClusterId']}.{ad['ProcId']}"
        report = setup.report_file(str(root), ad["GlobalJobId"])
        seen = storage.load(report, format=setup.FORMAT) or {}
        source = (
            source_of_node(file, ad["DAGNodeName"]) if "DAGNodeName" in ad else SubmitFile(file)
        )
        runs.append(Run(id, ad, source, ended.get(id), holds.get(id), seen, told))
    return runs


def source_of_node(dag: Path, node: str) -> SubmitFile:
    """The DAG itself, for a node that is described in it or in a DAG that it includes."""
    named = repair.node_file(repair.read(dag, "DAG")[0], node)
    places = [base / named for base in (Path.cwd(), dag.parent)] if named else []
    return SubmitFile(next(filter(os.path.isfile, places), dag))
