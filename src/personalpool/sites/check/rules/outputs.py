"""Outputs that would be lost."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from personalpool.sites.check import job_files
from personalpool.sites.check.dry_jobs import DryJob
from personalpool.sites.check.job_files import STREAMS, Use
from personalpool.sites.check.rules import base
from personalpool.sites.check.rules.base import (
    Problem,
    Severity,
    add,
    at_job,
    at_use,
    rule,
    run,
    with_text,
)
from personalpool.sites.check.subject import Subject
from personalpool.workfiles.text import shown

_SUFFIXES = {"output": "out", "error": "err", "log": "log"}


def listed_outputs(subject: Subject) -> Iterator[tuple[DryJob, str]]:
    for job in subject.first_jobs.values():
        yield from ((job, name) for name in job_files.listed(job, "transferoutput"))


@rule("space-in-output-name", Severity.WARNING, "output")
def space_in_output_name(subject: Subject) -> Iterator[Problem]:
    """The name of an output has a space.

    If several files were meant, the job is held after it has run.

    Example:
        executable = job.sh
        transfer_output_files = fit.csv plot.png
        queue
    """
    command = "transfer_output_files"
    for job, name in listed_outputs(subject):
        if " " in name and not re.search("[*?#]", name):
            remedy = with_text(job.source, command, name, ", ".join(name.split()))
            yield at_job(job, f"{name} is taken for one file's name.", remedy, command)


@rule("missing-output-directory", Severity.WARNING, "output")
def missing_output_directory(subject: Subject) -> Iterator[Problem]:
    """An output is remapped into a directory that does not exist.

    The newest HTCondor makes it. Version 25.0 holds the job after it has run.

    Example:
        executable = job.sh
        transfer_output_remaps = "fit.csv = results/fit.csv"
        queue
    """
    for use in subject.files.outputs:
        if use.command != "transfer_output_remaps" or use.job.submission.comes_later:
            continue
        folder = os.path.dirname(use.path)
        is_ours = not job_files.is_url(folder) and subject.is_beside_the_work(folder)
        if is_ours and "$$(" not in folder and not subject.files.exists(folder):
            cause = f"There is no directory {shown(folder)}, which HTCondor 25.0 would not make."
            yield at_use(use, cause, run("mkdir", "-p", shown(folder)))


@rule("shared-output", Severity.WARNING, "output")
def shared_output(subject: Subject) -> Iterator[Problem]:
    """Several jobs write one file.

    Each replaces the last, so all results but one are lost.

    Example:
        executable = job.sh
        output = result.txt
        queue 10
    """
    for path, (first, *others) in subject.files.makers.items():
        if not others or not _is_replaced(first):
            continue
        rivals = [use for use in others if use.job is not first.job]
        rivals = [use for use in rivals if _run_together(first.job, use.job)]
        if not rivals:
            continue
        cause = f"Several jobs write {shown(path)}, so all results but one are lost."
        remedy = _own_name(first, _telling_apart([use.job for use in (first, *rivals)]))
        yield from (at_use(use, cause, remedy) for use in rivals)


def _is_replaced(use: Use) -> bool:
    """Directories are merged as they come back, and a log is appended to."""
    if use.command in ("log", "output_destination") or "$$(" in use.path:
        return False
    return use.command in STREAMS or "." in os.path.basename(use.path)


def _telling_apart(jobs: list[DryJob]) -> str:
    """The macros that differ between any two of the jobs."""
    nodes = len({job.submission for job in jobs})
    if nodes == 1:
        return "$(Process)"
    return "$(JOB)" if nodes == len(jobs) else "$(JOB).$(Process)"


def _run_together(first: DryJob, second: DryJob) -> bool:
    """A later node may be meant to replace the file of an earlier one."""
    nodes = (first.submission.node, second.submission.node)
    parents = [node.parents if node else set() for node in nodes]
    return first.source is second.source and parents[0] == parents[1]


def _own_name(use: Use, macro: str) -> str:
    statement = use.job.source.get(use.command)
    name = os.path.basename(use.path)
    if use.command in STREAMS and statement:
        stem, suffix = os.path.splitext(statement.value)
        return base.with_value(statement, f"{stem}.{macro}{suffix}")
    if use.command == "transfer_output_files" and not use.job.source.get("transfer_output_remaps"):
        stem, suffix = os.path.splitext(name)
        return add(f'transfer_output_remaps = "{name} = {stem}.{macro}{suffix}"')
    return f"Put {macro} into its name in transfer_output_remaps."


@rule("output-replaces-input", Severity.ERROR, "output")
def output_replaces_input(subject: Subject) -> Iterator[Problem]:
    """A job's output, error or log is a file that it needs.

    `condor_submit` empties that file at once.

    Example:
        executable = job.sh
        output = job.sh
        queue
    """
    files = subject.files
    needed = {use.path for use in (*files.inputs, *files.executables)}
    needed |= {str(source.path) for source in subject.sources}
    for path in needed & files.makers.keys():
        for use in files.makers[path]:
            if use.command in _SUFFIXES and path in _needed_by(use.job) and files.exists(path):
                cause = f"The job's {use.command} would replace {shown(path)}, which it needs."
                name = f"{Path(path).stem}.$(Cluster).$(Process).{_SUFFIXES[use.command]}"
                yield at_use(use, cause, base.write(f"{use.command} = {name}"))


def _needed_by(job: DryJob) -> list[str]:
    inputs = (job_files.place(job, name) for _, name in job_files.inputs(job))
    return [*inputs, job_files.executable(job), str(job.source.path)]
