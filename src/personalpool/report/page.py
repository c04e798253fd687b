"""A report as one HTML file. The template escapes all text, and the script sets only text."""

from __future__ import annotations

import copy
import dataclasses
import datetime
import functools
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path

import jinja2

from personalpool.jobs import job_secrets, result
from personalpool.jobs.explain import words
from personalpool.jobs.explain.words import Explanation
from personalpool.jobs.output import STREAMS
from personalpool.report import charts, dag_picture, dags, summary
from personalpool.report.labels import Labels
from personalpool.report.rows import JobRecord, Records
from personalpool.store.output import Output, without_terminal_codes

_LINES = 10
_MOST_WITH_OUTPUT = 2000  # of each outcome
_MOST_CAUSES = 20
_RETRIED = "retried"  # in the table, the outcome of any try but the latest
_SHOWN = (
    *("id", "retry_of", "node", "command", "machine", "wait_seconds", "run_seconds"),
    *("memory_mb", "requested_memory_mb", "starts"),
)
# Why a cell of the table is empty. A job's data has the keys, to keep the page small.
_GAPS = {
    "unstarted": "The job has not started.",
    "lost": "The pool stopped during the job's run, at a time that is not known.",
    "beside": "A job that runs beside the schedd has no slot, and its memory is not measured.",
    "unmeasured": "The job was too short for its memory to be measured, or it ran on a worker.",
    "expression": "The job's request is an expression, and not a number.",
}


def render(
    records: Records, explained: Mapping[str, Explanation], verdict: summary.Verdict | None
) -> str:
    findings = verdict.sections if verdict else ()
    secrets = job_secrets.learn([job.given for job in records.jobs], records.job_environment)
    for _, text in findings:  # which may quote a job that was never submitted
        secrets.learn_text(text)

    @functools.cache
    def mask(text: str) -> str:
        return secrets.mask(without_terminal_codes(text))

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
    jobs, labels = records.jobs, Labels(records.jobs)
    reported = dags.Dags(records)
    causes = summary.causes(records, reported, explained)
    cause_of = {job.row.id: place for place, cause in enumerate(causes) for job in cause.jobs}
    seen, data = Counter[str](), []
    for job in jobs:
        seen[job.outcome] += 1
        output = _output(job) if seen[job.outcome] <= _MOST_WITH_OUTPUT else {}
        told, is_retried = explained.get(job.row.id), reported.is_tried_again(job)
        why = _why(job, told, is_retried=is_retried, with_remedy=not verdict)
        outcome = _RETRIED if is_retried else reported.outcome_of(job)
        if node := reported.node_of(job):
            why = _why_of_a_node(node, job, why if outcome == job.outcome else "")
        data.append(
            {key: masked_if_text(getattr(job.row, key)) for key in _SHOWN}
            | {
                "outcome": outcome,
                "status": told.status if told and outcome == job.outcome else "",
                "short_command": mask(_short_command(job, labels)),
                "cause": cause_of.get(job.row.id),
                "why": mask(why),
                "gaps": _gaps(job),
                "output": {stream: mask(text) for stream, text in output.items()},
            }
        )
    keys = list(data[0]) if data else []
    return templates.get_template("report.html").render(
        title=verdict.title if verdict else summary.headline(records, reported),
        made_at=datetime.datetime.now().astimezone(),
        pool=records.pool,
        findings=findings,
        counts=summary.shares(records, reported),
        outcomes=sorted({job["outcome"] for job in data}, key=(*summary.OUTCOMES, _RETRIED).index),
        causes=causes[:_MOST_CAUSES],
        further_causes=len(causes[_MOST_CAUSES:]),
        with_remedies=not verdict,
        labels=labels,
        places={job.row.id: place for place, job in enumerate(jobs)},
        spreads=list(summary.spreads(jobs)),
        suggestions=[] if verdict else summary.suggestions(records)[:_LINES],
        extremes=list(summary.extremes(jobs)),
        timeline=charts.timeline(records),
        usage=charts.usage(records),
        usage_height=charts.USAGE_HEIGHT,
        dags=list(dag_picture.drawings(reported)),
        box_height=dag_picture.HEIGHT,
        clock_rate=records.clock_rate,
        data={"keys": keys, "jobs": [list(job.values()) for job in data], "gaps": _GAPS},
    )


def _why_of_a_node(node: dags.Node, job: JobRecord, of_the_job: str) -> str:
    """The node's story says how its jobs exited, but not why one waits or was removed."""
    adds_to_it = not job.result or job.result.removed or job.dag
    return "\n".join(filter(None, (*node.story, of_the_job if adds_to_it else "")))


def _why(
    job: JobRecord, explanation: Explanation | None, *, is_retried: bool, with_remedy: bool
) -> str:
    """A failed job's details are the output of one job of its group, and the page has its own."""
    if is_retried:
        ending = result.outcome(job.result) if job.result else f"is {job.outcome}"
        return f"It {ending}, and was tried again."
    if explanation is None:
        return ""
    details = () if job.outcome == "failed" and not job.own_dag else explanation.details
    return words.paragraph(explanation.reason, *details, explanation.remedy if with_remedy else "")


def _short_command(job: JobRecord, labels: Labels) -> str:
    """Empty if the table can show the command as it is."""
    if job.own_dag:
        return f"{job.program} {job.own_dag.name}"
    arguments = labels.arguments(job)
    return "" if arguments == job.row.arguments else f"{job.program} {arguments}"


def _gaps(job: JobRecord) -> dict[str, str]:
    """For each figure that the job's row lacks, a key of `_GAPS`."""
    reasons = dict.fromkeys(("machine", "wait_seconds", "run_seconds", "memory_mb"), "unstarted")
    if job.row.starts:
        reasons = dict.fromkeys(reasons, "lost") | {"memory_mb": "unmeasured"}
    reasons["requested_memory_mb"] = "expression"
    if not job.is_in_a_slot:
        reasons |= dict.fromkeys(("machine", "memory_mb", "requested_memory_mb"), "beside")
    return {key: reason for key, reason in reasons.items() if getattr(job.row, key) is None}


def _masked(job: JobRecord, mask: Callable[[str], str]) -> JobRecord:
    """Its arguments are masked early, because they are shortened for labels."""
    masked = copy.copy(job)
    masked.row = dataclasses.replace(job.row, arguments=mask(job.row.arguments))
    return masked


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
