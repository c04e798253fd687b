"""The jobs that a dry run has made, and what it has refused."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from personalpool.sites.check.work import Submission
from personalpool.workfiles.submit import Statement, SubmitFile

UNKNOWN_ITEM = "PersonalPoolUnknown"  # where the list of items cannot be had


@dataclass(slots=True)
class DryJob:
    """A job's attributes as text, by their names in lower case."""

    submission: Submission
    shared: dict[str, str]  # its cluster's
    own: dict[str, str]
    process: int

    def raw(self, name: str) -> str:
        return self.own.get(name) or self.shared.get(name, "")

    def text(self, name: str) -> str:
        value = self.own.get(name) or self.shared.get(name, "")
        return value[1:-1].replace('\\"', '"') if value.startswith('"') else ""

    @property
    def source(self) -> SubmitFile:
        return self.submission.source

    @property
    def label(self) -> str:
        arguments = self.text("arguments") or self.text("args")
        return job_label(self.submission.name, self.process, arguments)


def job_label(node: str, process: object, arguments: str) -> str:
    name = f"node {node}" if node else f"job {process}"
    return f"{name} ({arguments[:120]})" if arguments else name


def by_job(ads: list[dict[str, str]]) -> Iterator[tuple[dict[str, str], dict[str, str]]]:
    """For each job, its cluster's attributes and its own."""
    shared: dict[str, str] = {}
    for ad in ads:
        if "clusterid" in ad:
            shared = ad
            yield shared, {}
        else:
            yield shared, ad


class Why(enum.Enum):
    """Why condor_submit made no job."""

    INVALID = enum.auto()
    NO_EXECUTABLE = enum.auto()
    NO_JOBS = enum.auto()  # the queue statement has no items
    MISSING_DIRECTORY = enum.auto()
    MISSING_FILE = enum.auto()  # of items, or one to include
    MACRO_LOOP = enum.auto()
    COMMAND_NOT_RUN = enum.auto()
    COMMAND_FAILED = enum.auto()
    STALLED = enum.auto()


class Refusal(NamedTuple):
    why: Why
    submission: Submission
    statement: Statement | None  # the one at fault
    detail: str  # condor_submit's words, or the path that is missing


@dataclass
class Batch:
    """Submissions of one shape, and what condor_submit makes of them."""

    submissions: list[Submission]
    jobs: list[DryJob] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    left_out: set[str] = field(default_factory=set)  # the keys of the statements at fault
    is_cut_short: bool = False
    asks_for_credentials: bool = False
    lacks_its_executable: bool = False  # so its ads were made with transfer_executable = false

    @property
    def source(self) -> SubmitFile:
        return self.submissions[0].source
