"""What is known of each rehearsed job: its ad, how it ended, and what the job wrapper saw."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from personalpool.control.snapshot import observe
from personalpool.htcondor import usage
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.events import JobEvent
from personalpool.htcondor.ids import JobId
from personalpool.htcondor.queue import HELD, status_of
from personalpool.jobs import output
from personalpool.jobs.result import JobResult
from personalpool.seal import record
from personalpool.seal.record import Record
from personalpool.sites.check.checking import CheckResult
from personalpool.sites.check.dry_jobs import job_label
from personalpool.sites.findings import Finding
from personalpool.sites.places import in_file
from personalpool.sites.site import Site
from personalpool.slot import setup
from personalpool.store.layout import Layout
from personalpool.store.output import Output
from personalpool.system import storage
from personalpool.workfiles.submit import SubmitFile

LAST_LINES = 5


@dataclass(frozen=True)
class JobRun:
    id: str
    ad: Any  # its ClassAd
    node_name: str
    source: SubmitFile
    result: JobResult | None  # None while it is in the queue
    hold: JobEvent | None  # its last
    seen: dict[str, Any]  # the job wrapper's report; empty if it never ran in a slot
    setup: setup.Setup
    site: Site
    measured: usage.MeasuredUsage
    records: list[Record]  # one for each of its starts; none without the seal

    @property
    def values(self) -> Ad:
        return Ad.evaluating(self.ad)

    @property
    def succeeded(self) -> bool:
        return bool(self.result and self.result.succeeded)

    @property
    def is_held(self) -> bool:
        return status_of(self.values) == HELD

    @property
    def folder(self) -> Path:
        """The user's own directory, of which it had a copy."""
        return Path(self.values.text("Iwd").removeprefix(setup.working_copy_dir(self.setup.root)))

    def finding(
        self, kind: str, cause: str, remedy: str, *clues: str, details: tuple[str, ...] = ()
    ) -> Finding:
        """It points at the first of `clues` that the job's description has."""
        return in_file(self.source, kind, cause, remedy, *clues, details=details)

    @property
    def last_records(self) -> list[Record]:
        """Those of its last sandbox, in which a job starts again after each checkpoint."""
        if not (self.records and self.records[-1].sandbox):
            return self.records[-1:]
        return [each for each in self.records if each.sandbox == self.records[-1].sandbox]

    def last_lines(self, stream: str) -> list[str]:
        """The wrapper keeps those that a job discards. Streamed ones are on the access point."""
        if text := self.seen.get(stream, ""):
            return Output("", kept=text.encode(errors="replace")).last_lines(LAST_LINES)
        if self.last_records and (lines := captured_lines(self.last_records[-1], stream)):
            return lines
        path = output.path_of(self.values, stream)
        is_written = path and output.is_written_in_place(self.values, stream)
        if is_written or (self.result and not self.seen):
            return Output(str(path)).last_lines(LAST_LINES)
        return []

    @property
    def said(self) -> tuple[str, ...]:
        """The end of its stderr or, if that is empty, of its stdout."""
        return tuple(self.last_lines("stderr") or self.last_lines("stdout"))

    @property
    def label(self) -> str:
        process = self.values.integer("PersonalPoolProcess") or self.values.integer("ProcId")
        return job_label(
            self.node_name, process, self.values.text("Arguments") or self.values.text("Args")
        )

    def is_hidden(self, path: str) -> bool:
        is_covered = any(setup.is_within(path, hidden) for hidden in self.seen.get("hidden", ()))
        return is_covered and not self.site.shares(path)


def captured_lines(one: Record, stream: str) -> list[str]:
    """The last of a stream that would have been discarded on the access point."""
    fd = 1 + output.STREAMS.index(stream)
    return Output(record.stream_file(one.file, fd)).last_lines(LAST_LINES)


def collect(
    root: Path,
    checked: CheckResult,
    ads: list[Any],
    results: list[JobResult],
    events: list[JobEvent],
) -> list[JobRun]:
    """`ads` are in job order, so a sub-DAG comes before its nodes."""
    ended = {result.id: result for result in results}
    holds = {event.job: event for event in events if event.kind == "hold"}
    nodes = {node.name: node for node in checked.work.submissions}
    unknown = SubmitFile(checked.work.source.path, "")  # that of a node which the run has made
    prefixes: dict[int, str] = {}
    runs, told = [], setup.Setup.load(str(root))
    usage_log = usage.UsageLog(usage.cursor(str(observe(Layout(root)).daemons.log_dir)))
    usage_log.update()
    records: dict[str, list[Record]] = {}
    for each in record.read_all(os.path.realpath(root)):
        records.setdefault(each.start.job, []).append(each)
    for ad in ads:
        values = Ad.evaluating(ad)
        id = str(JobId.from_ad(values))
        name = prefixes.get(values.integer("DAGManJobId"), "") + values.text("DAGNodeName")
        prefixes[values.integer("ClusterId")] = name and f"{name}/"
        report = setup.report_file(str(root), values.text("GlobalJobId"))
        seen = storage.load(report, format=setup.FORMAT) or {}
        source = nodes[name].source if name in nodes else unknown
        measured = usage_log.for_job(values.text("GlobalJobId"))
        result, hold = ended.get(id), holds.get(id)
        own = records.get(values.text("GlobalJobId")) or records.get(id.rpartition("#")[2], [])
        runs.append(
            JobRun(id, ad, name, source, result, hold, seen, told, checked.site, measured, own)
        )
    return runs
