"""Commands that are misspelt, misplaced or without effect."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from personalpool.sites import places
from personalpool.sites.check.dry_jobs import Batch, Why
from personalpool.sites.check.rules.base import (
    DELETE,
    Problem,
    Severity,
    add,
    at,
    rule,
    sentences,
    with_command,
    with_value,
)
from personalpool.sites.check.subject import Subject
from personalpool.spec.names import did_you_mean
from personalpool.workfiles import macros
from personalpool.workfiles.submit import Statement, SubmitFile, canonical

_ALIKE, _NEAR_MISS = 0.75, 0.88  # as difflib measures it
# condor_submit's words.
_UNUSED = re.compile(
    r"(?:the (?:line|Queue variable) '|(?=\w+ is not a (?:valid )?submit))([\w.]+)"
)
_SAID_BY_OTHER_RULES = re.compile("multiple queue|only empty|PersonalPool|no queue", re.IGNORECASE)
_LIKE_A_COMMAND = re.compile(r"\b\w+_\w+|\b[A-Z][a-z]+[A-Z]\w+|(?<=[a-z] )[A-Z][a-z]+")
_LISTS_OF_FILES = ("transferinputfiles", "transferoutputfiles")
_LISTS = (*_LISTS_OF_FILES, "requirements", "environment", "arguments")
_OF_A_GPU = ("require_gpus", "gpus_minimum_capability", "gpus_minimum_memory")


@functools.cache
def known_commands() -> list[str]:
    """The usual ones, also of releases after the one that runs here."""
    return Path(__file__).with_name("commands.txt").read_text().split()


class _Unused(NamedTuple):
    """A line that condor_submit did not use."""

    file: SubmitFile
    statement: Statement
    command: str  # the nearest, if any is alike
    is_a_near_miss: bool


def _unused_names(subject: Subject, batch: Batch) -> list[str]:
    """Without the commands of the site's, and those of later releases."""
    names = [found[1] for warning in batch.warnings if (found := _UNUSED.search(warning))]
    if not names:
        return []
    known = {canonical(name) for name in (*known_commands(), *subject.site.commands)}
    return [name for name in names if canonical(name) not in known and "_oauth_" not in name]


def _unused(subject: Subject) -> Iterator[_Unused]:
    lack_an_executable = {each.submission.source for each in subject.refusals(Why.NO_EXECUTABLE)}
    for batch in subject.batches:
        sources = dict.fromkeys(each.source for each in batch.submissions)
        for name in _unused_names(subject, batch):
            for source in sources:
                unused = _unused_line(subject, source, name)
                if not unused:
                    continue
                if unused.command == "executable" and source in lack_an_executable:
                    continue  # no-executable says so
                # A file that many include may well have macros that this one does not use.
                if unused.is_a_near_miss or unused.file is source:
                    yield unused


def _unused_line(subject: Subject, source: SubmitFile, name: str) -> _Unused | None:
    if re.search(rf"(\(|\bdefined\s+){re.escape(name)}(?![\w.])", source.text, re.IGNORECASE):
        return None  # a line that did not count this time uses it
    site = subject.site
    commands = (*known_commands(), *site.commands, *(f"+{each}" for each in site.job_attributes))
    included = subject.work.included if source.has_includes else []
    for file in (source, *included):
        if statement := file.get(name):
            near = _nearest(name, tuple(each for each in commands if not source.get(each)))
            return _Unused(file, statement, near, bool(near) and _is_a_near_miss(name, near))
    return None


@functools.lru_cache(1000)
def _nearest(name: str, candidates: tuple[str, ...]) -> str:
    """Of those that are alike, one that begins with the same word."""
    spelled = {candidate.lower(): candidate for candidate in candidates}
    alike = difflib.get_close_matches(name.lower(), spelled, 3, _ALIKE)
    if alike and not _is_a_near_miss(name, alike[0]):
        alike.sort(key=lambda other: not other.startswith(name.lower().partition("_")[0]))
    return spelled[alike[0]] if alike else ""


def _is_a_near_miss(name: str, command: str) -> bool:
    name, command = canonical(name), canonical(command).lstrip("+")
    has_swapped_letters = sorted(name) == sorted(command)
    return has_swapped_letters or difflib.SequenceMatcher(None, name, command).ratio() >= _NEAR_MISS


@rule("misspelt-command", Severity.ERROR, "submit")
def misspelt_command(subject: Subject) -> Iterator[Problem]:
    """A line is a near miss of a command.

    HTCondor takes any other name for a macro, so the job goes without that request or those files.

    Example:
        executable = job.sh
        requst_memory = 8GB
        queue
    """
    for file, statement, command, is_a_near_miss in _unused(subject):
        if is_a_near_miss:
            cause = f"{statement.name} is not a command, so the line has no effect."
            yield at(file, statement, cause, with_command(statement, command))


@rule("unused-macro", Severity.WARNING, "submit")
def unused_macro(subject: Subject) -> Iterator[Problem]:
    """A line is no command, and nothing uses it as a macro.

    It may be a command of another batch system's, or left over.

    Example:
        executable = job.sh
        walltime = 3600
        queue
    """
    for file, statement, command, is_a_near_miss in _unused(subject):
        if not is_a_near_miss:
            cause = f"{statement.name} is not a command, and no line uses it as a macro."
            # The value may not suit a command that is only alike, so no line is offered.
            remedy = f"Did you mean {command}? If not: {DELETE}" if command else DELETE
            yield at(file, statement, cause, remedy)


@rule("misspelt-attribute", Severity.WARNING, "submit")
def misspelt_attribute(subject: Subject) -> Iterator[Problem]:
    """A job's own attribute is a near miss of one that the site reads.

    A job may have any attribute, so nothing complains, and the site ignores it.

    Example for --profile chtc:
        executable = job.sh
        +GPUJobLenght = "short"
        queue
    """
    known = subject.site.job_attributes
    nearest = functools.cache(lambda name: did_you_mean(name, known, 0.85))
    for file, statement in subject.assignments:
        if statement.key.startswith("+"):
            name = re.sub(r"(?i)^(\+|my\.)", "", statement.name)
            if (near := nearest(name)) and near.lower() != name.lower():
                cause = f"The site knows no attribute {name}, and would ignore it."
                yield at(file, statement, cause, with_command(statement, f"+{near}"))


@rule("repeated-command", Severity.WARNING, "submit")
def repeated_command(subject: Subject) -> Iterator[Problem]:
    """A list is given twice.

    The second line replaces the first, and adds nothing to it.

    Example:
        executable = job.sh
        transfer_input_files = data.csv
        transfer_input_files = job.sh
        queue
    """
    for source in subject.sources:
        if source.queues[1:] or any(map(source.is_directive, source.statements)):
            continue
        for first in (each for each in source.statements if each.key in _LISTS):
            last = source.get(first.name)
            if not last or last.first <= first.first or last.value == first.value:
                continue
            if first.key in map(canonical, macros.references(last.value)):
                continue  # it extends the first
            cause = f"This replaces the {first.name} of line {first.first}."
            yield at(source, last, cause, _keeping_both(first, last))


def _keeping_both(first: Statement, last: Statement) -> str:
    if first.key == "requirements":
        both = f"($({first.name})) && ({last.value})"
    elif first.key in _LISTS_OF_FILES:
        both = f"$({first.name}), {last.value}"
    else:
        return f"Join the two lines, or delete line {first.first}."
    return f"To add to it: {with_value(last, both)}"


@rule("after-queue", Severity.WARNING, "queue")
def after_queue(subject: Subject) -> Iterator[Problem]:
    """A command comes after the last queue statement.

    No job gets it.

    Example:
        executable = job.sh
        queue
        request_cpus = 2
    """
    for source in subject.sources:
        end = source.queues[-1] if source.queues else None
        for statement in source.statements:
            if end and statement.name and statement.first > end.first:
                cause = "This comes after the last queue statement, so no job gets it."
                yield at(source, statement, cause, f"Move it above line {end.first}.")


def _second_queues(subject: Subject) -> Iterator[tuple[SubmitFile, Statement, str]]:
    for source in subject.sources:
        has_branches = any(
            each.value.lower().startswith("if") for each in source.statements if not each.name
        )
        if has_branches or not source.queues[1:]:
            continue
        are_adjacent = source.statements[-2:] == source.queues
        if are_adjacent and not any(queue.loop for queue in source.queues):
            remedy = sentences("The first can have the count of both.", DELETE)
        else:
            remedy = "Give one statement an item for each job, as in `queue a,b from list.txt`."
        yield source, source.queues[1], remedy


def _refuses_second_queues(subject: Subject) -> bool:
    return subject.site.value("SUBMIT_PREVENT_MULTI_QUEUE").lower() == "true"


@rule("second-queue", Severity.WARNING, "queue")
def second_queue(subject: Subject) -> Iterator[Problem]:
    """A file has a second queue statement.

    HTCondor refuses that from version 25.14 on, and DAGMan submits only the first.

    Example:
        executable = job.sh
        queue
        queue
    """
    if _refuses_second_queues(subject):
        return
    for source, statement, remedy in _second_queues(subject):
        cause = "HTCondor refuses a second queue statement from version 25.14 on."
        yield at(source, statement, cause, remedy)


@rule("second-queue-refused", Severity.ERROR, "queue")
def second_queue_refused(subject: Subject) -> Iterator[Problem]:
    """A file has a second queue statement, and the site is known to refuse that.

    It runs HTCondor 25.14 or later.

    Example for --profile chtc:
        executable = job.sh
        queue
        queue
    """
    if not _refuses_second_queues(subject):
        return
    for source, statement, remedy in _second_queues(subject):
        yield at(source, statement, "The site refuses a second queue statement.", remedy)


@rule("gpu-not-requested", Severity.WARNING, "request")
def gpu_not_requested(subject: Subject) -> Iterator[Problem]:
    """A job says what its GPU must be like, and asks for none.

    The line has no effect, and the job gets no GPU.

    Example:
        executable = job.sh
        gpus_minimum_capability = 7.0
        queue
    """
    for source, job in subject.first_jobs.items():
        statement = next(filter(None, map(source.get, _OF_A_GPU)), None)
        if statement and not job.raw("requestgpus"):
            cause = "The job asks for no GPU, so this has no effect."
            yield at(source, statement, cause, add("request_gpus = 1"))


@rule("submit-warning", Severity.WARNING, "submit")
def submit_warning(subject: Subject) -> Iterator[Problem]:
    """`condor_submit` warns of something else.

    The finding has HTCondor's own words.

    Example:
        executable = job.sh
        job_lease_duration = 5
        queue
    """
    for batch in subject.batches:
        for warning in batch.warnings:
            if _UNUSED.search(warning) or _SAID_BY_OTHER_RULES.search(warning):
                continue
            line = places.line_of(batch.source, *_LIKE_A_COMMAND.findall(warning))
            remedy = f"If it is not needed: {DELETE}" if line else ""
            yield Problem(batch.source, line, warning, remedy)
