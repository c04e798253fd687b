"""All that the rules look at: the work, the site, and what HTCondor has said of them."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from dataclasses import dataclass

from personalpool.sites.check.dag_syntax import SyntaxProblem
from personalpool.sites.check.dry_jobs import Batch, DryJob, Refusal, Why
from personalpool.sites.check.job_files import Files
from personalpool.sites.check.policy import Judgement
from personalpool.sites.check.work import Submission, Work
from personalpool.sites.site import Site
from personalpool.workfiles.submit import QUEUE, Statement, SubmitFile


@dataclass
class Subject:
    work: Work
    site: Site
    batches: list[Batch]
    judgement: Judgement  # by the site's rules and machines
    syntax_problems: list[SyntaxProblem] | None  # of its DAGs. None if there is no tool to ask.
    copy_root: str  # has what the commands of a rehearsed submit file have made

    @functools.cached_property
    def jobs(self) -> list[DryJob]:
        return [job for batch in self.batches for job in batch.jobs]

    @functools.cached_property
    def files(self) -> Files:
        return Files(self.batches, self.site, self.copy_root)

    @functools.cached_property
    def sources(self) -> dict[SubmitFile, list[Submission]]:
        """Each description, with the submissions that use it."""
        found: dict[SubmitFile, list[Submission]] = {}
        for submission in self.work.submissions:
            found.setdefault(submission.source, []).append(submission)
        return found

    @functools.cached_property
    def first_jobs(self) -> dict[SubmitFile, DryJob]:
        return {job.source: job for job in reversed(self.jobs)}

    @functools.cached_property
    def assignments(self) -> list[tuple[SubmitFile, Statement]]:
        """Those of the descriptions, and of the files that they include."""
        return [
            (file, statement)
            for file in (*self.sources, *self.work.included)
            for statement in file.statements
            if statement.name not in ("", QUEUE)
        ]

    def refusals(self, *reasons: Why) -> Iterator[Refusal]:
        return (each for batch in self.batches for each in batch.refusals if each.why in reasons)

    def is_beside_the_work(self, path: str) -> bool:
        """Whether the site would have the same there as this machine has."""
        folder = self.work.folder
        top = folder.parent if len(folder.parts) > 3 else folder
        return os.path.commonpath([top, path]) == str(top)
