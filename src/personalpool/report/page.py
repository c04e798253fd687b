"""A report as one HTML file. The template escapes all text, and the script sets only text."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jinja2

from personalpool.jobs import job_secrets, result
from personalpool.jobs.explain import words
from personalpool.jobs.explain.words import Explanation
from personalpool.jobs.output import STREAMS
from personalpool.report import charts, dag_picture, summary
from personalpool.report.rows import JobRecord, Records
from personalpool.store.output import Output

_LINES = 10
_MOST_WITH_OUTPUT = 2000  # of each outcome
_SHOWN = (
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
    secrets = job_secrets.learn([job.given for job in records.jobs], records.job_environment)
    for _, text in findings:  # which may quote a job that was never submitted
        secrets.learn_text(text)
    mask = functools.cache(secrets.mask)
    records = records._replace(jobs=[_masked(job, mask) for job in records.jobs])

    def masked_if_text(value: object) -> object:
        """For all that the template prints. What is markup already has passed through here."""
        return mask(value) if type(value) is str else value

    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    templates = jinja2.Environment(
        loader=loader,
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=masked_if_text,
    )
    jobs, seen = records.jobs, Counter[str]()
    data = []
    for job in jobs:
        seen[job.outcome] += 1
        why = _why(job, explained.get(job.row.id))
        output = _output(job) if seen[job.outcome] <= _MOST_WITH_OUTPUT else {}
        shown = [masked_if_text(getattr(job.row, key)) for key in _SHOWN]
        output = {stream: mask(text) for stream, text in output.items()}
        data.append([job.outcome, job.row.id, *shown, mask(why), output])
    return templates.get_template("report.html").render(
        title=title or summary.headline(records),
        findings=findings,
        counts=summary.counts(jobs),
        causes=summary.causes(jobs, explained),
        spreads=list(summary.spreads(jobs)),
        advice=[*summary.suggestions(jobs)[:_LINES], *summary.extremes(jobs)],
        timeline=charts.timeline(records),
        usage=charts.usage(records),
        usage_height=charts.USAGE_HEIGHT,
        dags=list(dag_picture.drawings(jobs)),
        box_height=dag_picture.HEIGHT,
        clock_rate=records.clock_rate,
        data={"keys": ["outcome", "id", *_SHOWN, "why", "output"], "jobs": data},
    )


def _why(job: JobRecord, explanation: Explanation | None) -> str:
    """A failed job's details are the output of one job of its group, and the page has its own."""
    if explanation is None:
        return ""
    details = () if job.outcome == "failed" and not job.own_dag else explanation.details
    return words.paragraph(explanation.reason, *details, explanation.remedy)


def _masked(job: JobRecord, mask: Callable[[str], str]) -> JobRecord:
    """Its arguments are masked early, because they are shortened for labels."""
    row = dataclasses.replace(job.row, arguments=mask(job.row.arguments))
    return dataclasses.replace(job, row=row)


def _output(job: JobRecord) -> dict[str, str]:
    """A job in the queue has a file of its own only once it has run."""
    found = {}
    for stream in STREAMS:
        path = job.row.stdout_file if stream == "stdout" else job.row.stderr_file
        if job.result:
            output = result.artifacts(job.result).output(stream)
        else:
            output = Output(str(path)) if path and job.outcome == "held" else None
        if output and job.row.starts and (lines := output.last_lines(_LINES)):
            found[stream] = "\n".join(lines)
    return found
