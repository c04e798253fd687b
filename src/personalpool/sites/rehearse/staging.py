"""Putting the work into its working copy, as it is to be rehearsed."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from personalpool.sites.check import adapting, job_files
from personalpool.sites.check.checking import CheckResult
from personalpool.sites.check.dry_jobs import DryJob
from personalpool.sites.rehearse.dag_sample import DagSample, DerivedFile, suppliers_in
from personalpool.sites.rehearse.workspace import Workspace
from personalpool.slot.setup import is_within
from personalpool.workfiles.dag import DagFile, Word, quoted
from personalpool.workfiles.submit import Statement, SubmitFile
from personalpool.workfiles.text import Span, encode

_NUMBERS = ("Step", "Row")
_MOST_NAMED = 20
_BETWEEN = "\u241f"  # the macros that a job's ad is made to show


def showing_macros(source: SubmitFile) -> list[str]:
    """Lines with which a dry run tells each job's item, so that a sample can have the same."""
    values = (f"$({name})" for name in _macro_names(source))
    return [f"batch_id = {_BETWEEN.join(['', *values, ''])}"]


def _macro_names(source: SubmitFile) -> list[str]:
    return [*_NUMBERS, *dict.fromkeys(name for queue in source.queues for name in queue.variables)]


def _shown_macros(job: DryJob) -> dict[str, str]:
    values = job.text("jobbatchid").split(_BETWEEN)[1:-1]
    return dict(zip(_macro_names(job.source), values, strict=False))


def _macros(job: DryJob, queue: Statement) -> dict[str, str]:
    shown = _shown_macros(job)
    numbers = {"Process": str(job.process), "ProcId": str(job.process), "ItemIndex": shown["Row"]}
    return numbers | {name: shown[name] for name in (*_NUMBERS, *queue.variables)}


def _queue_numbers(jobs: list[DryJob]) -> list[int]:
    """Which queue statement made each job. Rows and steps count anew with each."""
    numbers, last = list[int](), (-1, -1)
    for job in jobs:
        shown = _shown_macros(job)
        place = (int(shown["Row"]), int(shown["Step"]))
        numbers.append(numbers[-1] + (place <= last) if numbers else 0)
        last = place
    return numbers


def _some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:_MOST_NAMED]) + (" and others" if distinct[_MOST_NAMED:] else "")


class Staging:
    """Of each submit file it takes `sample` jobs, or all."""

    def __init__(self, checked: CheckResult, sample: int | None, scratch: Path) -> None:
        self._checked, self._scratch = checked, scratch
        self._every: dict[SubmitFile, list[DryJob]] = {}
        for batch in checked.subject.batches:
            for submission in batch.submissions:
                self._every.setdefault(submission.source, [])
            for job in () if batch.left_out else batch.jobs:
                self._every[job.source].append(job)
        self._nodes: DagSample | None = None
        if sample and checked.work.is_dag:
            known = {job.submission for jobs in self._every.values() for job in jobs}
            candidates = [each for each in checked.work.submissions if each in known]
            suppliers = suppliers_in(checked.subject.files)
            self._nodes = DagSample(checked.work, candidates, sample, suppliers)
        self._chosen = {
            source: self._sample(source, jobs, sample) if sample else jobs
            for source, jobs in self._every.items()
        }
        self.is_sampled = any(map(self._is_sampled, self._every))
        if self._nodes and (scripts := self._nodes.untried_scripts()):
            checked.notes.unchecked.append(
                f"The scripts that only nodes outside the sample have: {_some(scripts)}."
            )

    def _is_sampled(self, source: SubmitFile) -> bool:
        return len(self._chosen[source]) < len(self._every[source])

    def _is_shared(self, source: SubmitFile) -> bool:
        return len(self._checked.subject.sources[source]) > 1

    def _sample(self, source: SubmitFile, jobs: list[DryJob], count: int) -> list[DryJob]:
        """Nodes that share a file are sampled as wholes."""
        if self._nodes and self._is_shared(source):
            runs = self._nodes.runs
            chosen = [job for job in jobs if job.submission.node and runs(job.submission.node)]
            members = f"nodes {_some(job.submission.name for job in chosen)}"
        else:
            is_told_apart = source.queues and _queue_numbers(jobs)[-1:] == [len(source.queues) - 1]
            chosen = adapting.spread(jobs, count) if is_told_apart else jobs
            members = f"jobs {_some(str(job.process) for job in chosen)}"
        if len(chosen) < len(jobs):
            self._checked.notes.unchecked.append(
                f"The {len(jobs) - len(chosen)} jobs of {source.name} outside the sample, which"
                f" has {members}."
            )
        return chosen

    @property
    def jobs(self) -> list[DryJob]:
        return [job for chosen in self._chosen.values() for job in chosen]

    def prepare(self, workspace: Workspace) -> None:
        work = self._checked.work
        for job in self.jobs:
            workspace.open(os.path.normpath(job.text("iwd")))
            for _, path in job_files.outputs(job):
                if not job_files.is_url(path):
                    workspace.will_write(path)
        for included in work.included:
            if changes := adapting.changes(included, self._checked.site.spec):
                with contextlib.suppress(PermissionError):  # a file of the system's stays as it is
                    workspace.put(included.path, encode(included.replaced(changes)))
        if work.is_dag:
            workspace.open(str(work.folder))
            self._put_dags(workspace)
            # The submission reads the lists of items, to see whether they need a copy.
            lists = {
                each.folder / queue.loop.items_file
                for each in work.submissions
                for queue in each.source.queues
                if queue.loop
            }
            for items in filter(os.path.isfile, lists):
                workspace.take(str(items))

    def take_everything(self, workspace: Workspace) -> None:
        """Without the seal, no file is brought in later."""
        work, jobs = self._checked.work, self.jobs
        read = {job_files.place(job, name) for job in jobs for _, name in job_files.inputs(job)}
        if work.is_dag:
            read |= {
                *map(job_files.executable, jobs),
                *(str(path) for _, path, _ in work.scripts()),
            }
            read |= {str(path) for dag in work.dags for _, path in dag.named_files("CONFIG")}
        for path in read:
            if not job_files.is_url(path):
                workspace.take(path)
        if work.is_dag or self._checked.site.spec.shared or any(map(job_files.runs_in_place, jobs)):
            workspace.link_surroundings(
                {str(work.folder), *(str(node.folder) for node in work.submissions)}
            )

    def _put_dags(self, workspace: Workspace) -> None:
        for source in self._chosen:
            if not source.is_inline:
                workspace.put(source.path, encode(self.description(source)))
        files = {each.path: DerivedFile(each, each.path) for each in self._checked.work.dag_files}
        if self._nodes:
            files |= {each.path: each for each in self._nodes.derived_files()}
        for path, derived in files.items():
            workspace.put(path, encode(self._dag_text(workspace, derived)))

    def _dag_text(self, workspace: Workspace, derived: DerivedFile) -> str:
        file = derived.original
        texts: dict[Span, str] = {}
        for inline in self._chosen:
            if inline.is_inline and inline.path == file.path:
                texts |= self._changes(inline).items()
        paths = dict(self._moved_into(workspace, file))
        for statement, suffix in derived.suffixes.items():
            if word := statement.names_a_file:
                paths[word] = paths.get(word, word.path) + suffix
        texts |= file.with_words({word: quoted(path) for word, path in paths.items()}).items()
        texts |= dict.fromkeys(derived.dropped, "").items()
        text = adapting.with_stand_ins(file.replaced(texts), self._checked.site.spec)
        return text + "".join(f"\n{line}\n" for line in derived.added)

    def _moved_into(self, workspace: Workspace, file: DagFile) -> Iterator[tuple[Word, str]]:
        """Its absolute paths, each with its place in the copy. The system's programs stay."""
        for statement in file.statements:
            words = [statement.names_a_file, statement.options.get("DIR")]
            if script := statement.script:
                is_the_works = is_within(script.program.path, str(self._checked.work.folder))
                words += [script.debug_file, script.program if is_the_works else None]
            for word in words:
                if word and os.path.isabs(word.path):
                    workspace.open(os.path.dirname(os.path.normpath(word.path)))
                    yield word, workspace.root + word.path

    def description(self, source: SubmitFile) -> str:
        return adapting.with_stand_ins(
            source.replaced(self._changes(source)), self._checked.site.spec
        )

    def _changes(self, source: SubmitFile) -> dict[Statement, str]:
        changes, jobs = adapting.changes(source, self._checked.site.spec), self._chosen[source]
        if not self._is_sampled(source) or self._is_shared(source):
            return changes
        queue_of = _queue_numbers(self._every[source])
        for number, queue in enumerate(source.queues):
            rows = [_macros(job, queue) for job in jobs if queue_of[job.process] == number]
            items = Path(tempfile.mkdtemp(dir=self._scratch), "items")
            statement = adapting.queue_of(rows, items)
            changes[queue] = f"MY.PersonalPoolProcess = $(Process)\n{statement}"
        return changes
