"""What a check or a rehearsal found."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from personalpool.jobs.result import JobResult

_MOST_NAMED = 10  # jobs of one finding
_MOST_SHOWN = 3  # of those, in its text
_MOST_CAUSES = 10  # of one kind, at one line
_MEASURED = ("memory", "disk", "cpus")  # such findings have a figure of each job's own


@dataclass(frozen=True)
class Finding:
    """One thing that would go wrong at the site, and the line to change."""

    kind: str
    cause: str
    remedy: str = ""
    details: tuple[str, ...] = ()  # the job's or HTCondor's own words
    file: str = ""
    line: int | None = None  # None if the file has no such line yet
    text: str = ""  # of that line
    ids: tuple[str, ...] = ()  # the jobs that it is about
    jobs: tuple[str, ...] = ()  # the first few of them, each by its node and its arguments
    lack: bool = False  # it is a lack of this machine's, and says nothing of the site
    rule: str = ""  # that found it. What shows only when the work runs has none.

    def __str__(self) -> str:
        place = f"In {self.file}" if self.file else ""
        if self.line:
            place = f"{self.file}:{self.line}: {self.text}"
        jobs = f"In {'; '.join(self.jobs[:_MOST_SHOWN])}" if self.jobs else ""
        if len(self.jobs) > _MOST_SHOWN:
            jobs += " and others"
        rest = filter(None, (jobs, *self.details, place, self.remedy))
        return "\n".join([self.cause, *(f"  {line}" for line in rest)])


@dataclass(frozen=True)
class Usage:
    """The most that the jobs of one submit file used, in MiB, and the requests that would do.

    A figure that was not measured is None, and so is its suggestion.
    """

    file: str
    jobs: int
    memory_mb: int | None
    requested_memory_mb: int
    suggested_memory_mb: int | None
    disk_mb: int | None
    requested_disk_mb: int
    suggested_disk_mb: int | None


@dataclass(frozen=True)
class Rehearsal:
    """The verdict on some work, with its evidence. A warning does not change the verdict."""

    profile: str
    findings: list[Finding]
    warnings: list[Finding]
    unchecked: list[str]
    usage: list[Usage]
    results: list[JobResult]  # of the jobs that ended
    directory: str | None  # the pool's, if it was kept
    counts: dict[str, int] = field(default_factory=dict)  # jobs, succeeded, failed and not_run
    kept: dict[str, str] = field(default_factory=dict)  # each spared file, and the new one
    out: str | None = None  # the directory of the outputs, if there were any
    # The real files that a real run would change, each with how.
    would_change: dict[str, str] = field(default_factory=dict)
    observations: list[str] = field(default_factory=list)  # what the jobs were seen to do or need

    @property
    def verdict(self) -> Literal["pass", "fail", "unknown"]:
        """It is "unknown" if all the findings are lacks of this machine's."""
        if not self.findings:
            return "pass"
        return "unknown" if all(each.lack for each in self.findings) else "fail"

    @property
    def passed(self) -> bool:
        """Whether the verdict is "pass"."""
        return not self.findings

    def to_json(self) -> dict[str, Any]:
        """Ready for `json.dumps`."""
        outcomes = ("id", "succeeded", "exit_code", "signal", "removed")
        return {
            "verdict": self.verdict,
            "passed": self.passed,
            "profile": self.profile,
            "findings": [dataclasses.asdict(each) for each in self.findings],
            "warnings": [dataclasses.asdict(each) for each in self.warnings],
            "unchecked": self.unchecked,
            "usage": [dataclasses.asdict(each) for each in self.usage],
            "results": [{key: getattr(each, key) for key in outcomes} for each in self.results],
            "directory": self.directory,
            "counts": self.counts,
            "kept": self.kept,
            "out": self.out,
            "would_change": self.would_change,
            "observations": self.observations,
        }


def first_line(report: Rehearsal, file: str) -> str:
    words = {
        "pass": "would succeed at",
        "fail": "would fail at",
        "unknown": "could not be checked for",
    }
    return f"{file} {words[report.verdict]} {report.profile}."


def labelled(report: Rehearsal) -> Iterator[tuple[str, str]]:
    """All that it says, under headings."""
    for finding in report.findings:
        yield "Unknown" if finding.lack else "Findings", str(finding)
    for warning in report.warnings:
        yield "Warnings", str(warning)
    if report.observations:
        yield "Observed", "\n".join(report.observations)
    if report.would_change:
        lines = (f"{path} would be {how}." for path, how in report.would_change.items())
        yield "What a real run would change", "\n".join(lines)
    if report.unchecked:
        yield "Not checked", "\n".join(report.unchecked)


def in_words(names: Sequence[str], most: int = 5) -> str:
    """Like "a, b and 3 more"."""
    shown = list(names[:most])
    if others := len(names) - len(shown):
        shown.append(f"{others} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def marked_as_lack(finding: Finding) -> Finding:
    return dataclasses.replace(finding, lack=True)


@dataclass
class _Gathered:
    finding: Finding
    jobs: dict[str, None] = field(default_factory=dict)
    ids: dict[str, None] = field(default_factory=dict)
    unlisted: set[str] = field(default_factory=set)  # further causes at its place

    def merged(self) -> Finding:
        details = self.finding.details
        if self.unlisted:
            details += (f"There are {len(self.unlisted)} more like it.",)
        jobs, ids = tuple(self.jobs), tuple(self.ids)
        return dataclasses.replace(self.finding, jobs=jobs, ids=ids, details=details)


class Findings:
    """Collects findings. One that several jobs have is listed once, with those jobs."""

    def __init__(self) -> None:
        self._by_place: dict[object, dict[str, _Gathered]] = {}

    def add(self, finding: Finding, job: str = "", id: str = "") -> None:
        place = (finding.rule, finding.kind, finding.file, finding.line, finding.lack)
        causes = self._by_place.setdefault(place, {})
        cause = re.sub(r"\d+", "", finding.cause) if finding.kind in _MEASURED else finding.cause
        if cause not in causes and len(causes) >= _MOST_CAUSES:
            next(reversed(causes.values())).unlisted.add(cause)
            return
        gathered = causes.setdefault(cause, _Gathered(finding))
        if job and len(gathered.jobs) < _MOST_NAMED:
            gathered.jobs[job] = None
        if id:
            gathered.ids[id] = None

    def __bool__(self) -> bool:
        return bool(self._by_place)

    def merged(self) -> list[Finding]:
        """What holds at the site comes first, each file's in the order of its lines."""
        found = [each.merged() for causes in self._by_place.values() for each in causes.values()]
        files = dict.fromkeys(each.file for each in found)
        order = {file: number for number, file in enumerate(files)}
        return sorted(found, key=lambda each: (each.lack, order[each.file], each.line or math.inf))


class Notes:
    """All that there is to say so far."""

    def __init__(self) -> None:
        self.findings, self.warnings = Findings(), Findings()
        self.rehearsal_blockers = Findings()  # lacks that do not stop a check
        self.unchecked: list[str] = []
        self.observations: list[str] = []
