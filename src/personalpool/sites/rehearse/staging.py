"""Putting the work into its view, as it is to be rehearsed."""

from __future__ import annotations

import functools
import os
import re
import tempfile
from collections import defaultdict
from pathlib import Path

from personalpool.sites.check import adapting, job_files
from personalpool.sites.check.checking import Survey
from personalpool.sites.check.dry_run import DryJob
from personalpool.sites.check.work import Node
from personalpool.sites.rehearse.view import View
from personalpool.sites.sources import Statement, WorkFile
from personalpool.slot.setup import is_within

_NAMES_FILES = re.compile(
    r"\s*(JOB|NODE|FINAL|SERVICE|PROVISIONER|SUBDAG|SPLICE|INCLUDE|CONFIG|DOT|SCRIPT"
    r"|NODE.STATUS.FILE|JOBSTATE.LOG|SAVE.POINT.FILE)\s+[^=\s]",
    re.IGNORECASE,
)


class Staging:
    """Of each submit file it takes `sample` jobs, or all."""

    def __init__(self, survey: Survey, sample: int | None, scratch: Path) -> None:
        self._survey, self._scratch = survey, scratch
        self._chosen: dict[WorkFile, list[DryJob]] = {}
        self.left_out: set[Node] = set()
        every: dict[WorkFile, list[DryJob]] = defaultdict(list)
        for batch in survey.batches:
            every[batch.source] += [] if batch.left_out else batch.jobs
        for source, jobs in every.items():
            self._chosen[source] = self._sample(source, jobs, sample) if sample else jobs
        self._is_sampled = {it: len(self._chosen[it]) < len(every[it]) for it in every}
        self.is_sampled = any(self._is_sampled.values())

    def _sample(self, source: WorkFile, jobs: list[DryJob], count: int) -> list[DryJob]:
        """Nodes that share a file are sampled as wholes."""
        nodes = list(dict.fromkeys(job.node for job in jobs))
        if len(nodes) > 1:
            self.left_out |= set(nodes) - set(adapting.spread(nodes, count))
            chosen = [job for job in jobs if job.node not in self.left_out]
        else:
            chosen = adapting.spread(jobs, count) if source.queues else jobs
        if len(chosen) < len(jobs):
            names = dict.fromkeys(job.node.name or job.macros["Process"] for job in chosen)
            self._survey.notes.unchecked.append(
                f"The {len(jobs) - len(chosen)} jobs of {source.name} outside the sample, which"
                f" has {'nodes' if nodes[1:] else 'jobs'} {', '.join(names)}."
            )
        return chosen

    @property
    def jobs(self) -> list[DryJob]:
        return [job for chosen in self._chosen.values() for job in chosen]

    def prepare(self, view: View) -> None:
        work = self._survey.work
        for job in self.jobs:
            view.open(os.path.normpath(job.text("iwd")))
            for _, path in job_files.outputs(job):
                if not job_files.is_url(path):
                    view.will_write(path)
        if work.is_dag:
            view.open(str(work.folder))
            self._put_dags(view)
            # The submission reads the lists of items, to see whether they need a copy.
            lists = {
                node.folder / queue.value.split()[-1]
                for node in work.nodes
                for queue in (node.source.queues if node.source else ())
                if queue.value
            }
            for items in filter(os.path.isfile, lists):
                view.take(str(items))

    def take_everything(self, view: View) -> None:
        """Without the seal, no file is brought in later."""
        work, jobs = self._survey.work, self.jobs
        read = {job_files.place(job, name) for job in jobs for _, name in job_files.inputs(job)}
        if work.is_dag:
            read |= {*map(job_files.executable, jobs), *map(str, work.named_files)}
        for path in read:
            if not job_files.is_url(path):
                view.take(path)
        if work.is_dag or self._survey.site.spec.shared or any(map(job_files.runs_in_place, jobs)):
            view.link_surroundings({str(work.folder), *(str(node.folder) for node in work.nodes)})

    def _put_dags(self, view: View) -> None:
        work, spec = self._survey.work, self._survey.site.spec
        for source in self._chosen:
            if not source.is_inline:
                view.put(source.path, os.fsencode(self.description(source)))
        for dag in work.dags:
            lines = list(dag.lines)
            for inline in (it for it in self._chosen if it.is_inline and it.path == dag.path):
                for old, text in self._changes(inline).items():
                    lines[old.first - 1 : old.last] = [text, *[""] * (old.last - old.first)]
            for node in (it for it in self.left_out if it.dag is dag):
                lines[node.line - 1] += " NOOP"
            text = adapting.with_stand_ins("\n".join(lines), spec)
            text = re.sub(".+", functools.partial(self._in_the_view, view), text)
            view.put(dag.path, os.fsencode(text))

    def _in_the_view(self, view: View, line: re.Match[str]) -> str:
        """A DAG's line, with the view before its absolute paths. The system's programs stay."""

        def moved(path: re.Match[str]) -> str:
            is_the_works = is_within(path[0], str(self._survey.work.folder))
            is_a_script = line[0].split()[0].upper() == "SCRIPT"
            if is_a_script and not is_the_works:
                return path[0]
            view.open(os.path.dirname(os.path.normpath(path[0])))
            return view.root + path[0]

        return re.sub(r"(?<=\s)/\S+", moved, line[0]) if _NAMES_FILES.match(line[0]) else line[0]

    def description(self, source: WorkFile) -> str:
        return adapting.with_stand_ins(
            source.replaced(self._changes(source)), self._survey.site.spec
        )

    def _changes(self, source: WorkFile) -> dict[Statement, str]:
        changes, jobs = adapting.changes(source, self._survey.site.spec), self._chosen[source]
        if (
            not self._is_sampled[source]
            or len({job.node for job in jobs} | self._others(source)) > 1
        ):
            return changes
        for number, queue in enumerate(source.queues):
            rows = [
                {**job.macros, "ProcId": job.macros["Process"], "ItemIndex": job.macros["Row"]}
                for job in jobs
                if job.queue == number
            ]
            items = Path(tempfile.mkdtemp(dir=self._scratch), "items")
            statement = adapting.queue_of(rows, items)
            changes[queue] = f"MY.PersonalPoolProcess = $(Process)\n{statement}"
        return changes

    def _others(self, source: WorkFile) -> set[Node]:
        return {node for node in self.left_out if node.source is source}
