"""A report as one HTML file. The template escapes all text, and the script sets only text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

from personalpool.jobs import result
from personalpool.jobs.explain.words import Explanation
from personalpool.jobs.output import STREAMS
from personalpool.jobs.report import charts, graph, summary
from personalpool.jobs.report.records import JobRecord, Records
from personalpool.store.output import Output, without_tokens

_LINES = 10
_MOST_WITH_OUTPUT = 2000  # of each outcome
_SHOWN = (
    "id",
    "node",
    "command",
    "machine",
    "wait_seconds",
    "run_seconds",
    "memory_mb",
    "requested_memory_mb",
    "starts",
)


def render(
    records: Records,
    explained: Mapping[str, Explanation],
    title: str,
    findings: Sequence[tuple[str, str]],
) -> str:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    templates = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    jobs, seen = records.jobs, Counter[str]()
    data = []
    for job in jobs:
        seen[job.outcome] += 1
        told = explained.get(job.row["id"])
        why = (
            [
                told.reason,
                *(() if job.outcome == "failed" and not job.own_dag else told.details),
                told.remedy,
            ]
            if told
            else []
        )
        output = _output(job) if seen[job.outcome] <= _MOST_WITH_OUTPUT else {}
        data.append([job.outcome, *map(job.row.get, _SHOWN), "\n".join(filter(None, why)), output])
    text = templates.get_template("report.html").render(
        title=title or summary.headline(records),
        findings=findings,
        counts=summary.counts(jobs),
        causes=summary.causes(jobs, explained),
        spreads=list(summary.spreads(jobs)),
        advice=[*summary.suggestions(jobs)[:_LINES], *summary.extremes(jobs)],
        timeline=charts.timeline(records),
        usage=charts.usage(records),
        usage_height=charts.USAGE_HEIGHT,
        dags=list(graph.drawings(jobs)),
        box_height=graph.HEIGHT,
        clock_rate=records.clock_rate,
        data={"keys": ["outcome", *_SHOWN, "why", "output"], "jobs": data},
    )
    return without_tokens(text)


def _output(job: JobRecord) -> dict[str, str]:
    """A job in the queue has a file of its own only once it has run."""
    found = {}
    for stream in STREAMS:
        path = job.row[f"{stream}_file"]
        if job.result:
            output = result.artifacts(job.result).output(stream)
        else:
            output = Output(path) if path and job.outcome == "held" else None
        if output and job.row["starts"] and (lines := output.last_lines(_LINES)):
            found[stream] = "\n".join(lines)
    return found
