"""What a rehearsal found."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from personalpool.jobs.result import JobResult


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

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}: {self.text}" if self.line else self.file
        rest = filter(None, (*self.details, place, self.remedy))
        return "\n".join([self.cause, *(f"  {line}" for line in rest)])


@dataclass(frozen=True)
class Usage:
    """The most that the jobs of one submit file used, in MiB, and the requests that would do."""

    file: str
    jobs: int
    memory_mb: int
    requested_memory_mb: int
    suggested_memory_mb: int
    disk_mb: int
    requested_disk_mb: int
    suggested_disk_mb: int


@dataclass(frozen=True)
class Rehearsal:
    """The verdict. Any finding fails it; a warning does not."""

    profile: str
    findings: list[Finding]
    warnings: list[Finding]
    unchecked: list[str]
    usage: list[Usage]
    results: list[JobResult]  # of the jobs that ended
    directory: str | None  # the pool's, if it was kept

    @property
    def passed(self) -> bool:
        """Whether there is no finding."""
        return not self.findings

    def to_json(self) -> dict[str, Any]:
        """Ready for `json.dumps`. Raises nothing."""
        outcomes = ("id", "succeeded", "exit_code", "signal", "removed")
        return {
            "passed": self.passed,
            "profile": self.profile,
            "findings": [dataclasses.asdict(each) for each in self.findings],
            "warnings": [dataclasses.asdict(each) for each in self.warnings],
            "unchecked": self.unchecked,
            "usage": [dataclasses.asdict(each) for each in self.usage],
            "results": [{key: getattr(each, key) for key in outcomes} for each in self.results],
            "directory": self.directory,
        }
