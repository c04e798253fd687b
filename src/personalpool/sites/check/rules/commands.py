"""Commands that are misspelt, misplaced or without effect."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Iterator
from pathlib import Path

from personalpool.sites import places
from personalpool.sites.check.dry_jobs import Why
from personalpool.sites.check.rules.base import (
    DELETE,
    Problem,
    Severity,
    add,
    at,
    rule,
    sentences,
    with_value,
    write,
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
_JOINED_BY = {"transferinputfiles": ", ", "transferoutputfiles": ", ", "requirements": " && "}
_LISTS = (*_JOINED_BY, "environment", "arguments")
_OF_A_GPU = ("require_gpus", "gpus_minimum_capability", "gpus_minimum_memory")


@functools.cache
def _commands() -> list[str]:
    """The usual ones, also of releases after the one that runs here."""
    return Path(__file__).with_name("commands.txt").read_text().split()


def _unused(subject: Subject) -> Iterator[tuple[SubmitFile, Statement, str, bool]]:
    """Each line that condor_submit did not use, the nearest command, and whether that is sure."""
    site = subject.site
    known = {canonical(name) for name in (*_commands(), *site.commands)}
    candidates = (*_commands(), *site.commands, *(f"+{name}" for name in site.job_attributes))
    lacks_executable = {each.submission.source for each in subject.refusals(Why.NO_EXECUTABLE)}
    for batch in subject.batches:
        names = [found[1] for warning in batch.warnings if (found := _UNUSED.search(warning))]
        names = [name for name in names if canonical(name) not in known and "_oauth_" not in name]
        for source in dict.fromkeys(each.source for each in batch.submissions) if names else ():
            used = {name.lower() for name in re.findall(r"\(([\w.]+)", source.text)}
            for name in names:
                files = (source, *(subject.work.included if source.has_includes else ()))
                file = next((each for each in files if each.get(name)), None)
                # A file that many include may well have macros that this one does not use.
                if not file or name.lower() in used or not (statement := file.get(name)):
                    continue
                near = _nearest(name, tuple(it for it in candidates if not source.get(it)))
                is_certain = bool(near) and _is_a_near_miss(name, near)
                is_said = near == "executable" and source in lacks_executable
                if (is_certain or file is source) and not is_said:
                    yield file, statement, near, is_certain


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


def _did_you_mean(statement: Statement, command: str) -> str:
    return sentences(f"Did you mean {command}?", write(f"{command} = {statement.value}"))


@rule("misspelt-command", Severity.ERROR, "submit")
def misspelt_command(subject: Subject) -> Iterator[Problem]:
    """A line is a near miss of a command.

    HTCondor takes any other name for a macro, so the job goes without that request or those files.

    Example:
        executable = job.sh
        requst_memory = 8GB
        queue
    """
    for file, statement, command, is_certain in _unused(subject):
        if is_certain:
            cause = f"{statement.name} is not a command, so the line has no effect."
            yield at(file, statement, cause, _did_you_mean(statement, command))


@rule("unused-macro", Severity.WARNING, "submit")
def unused_macro(subject: Subject) -> Iterator[Problem]:
    """A line is no command, and nothing uses it as a macro.

    It may be a command of another batch system's, or left over.

    Example:
        executable = job.sh
        walltime = 3600
        queue
    """
    for file, statement, command, is_certain in _unused(subject):
        if not is_certain:
            cause = f"{statement.name} is not a command, and no line uses it as a macro."
            yield at(
                file, statement, cause, _did_you_mean(statement, command) if command else DELETE
            )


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
                yield at(file, statement, cause, _did_you_mean(statement, f"+{near}"))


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
            is_extended = last and first.key in map(canonical, macros.references(last.value))
            if last and last.first > first.first and first.value != last.value and not is_extended:
                cause = f"This replaces the {first.name} of line {first.first}."
                remedy = f"Join the two lines, or delete line {first.first}."
                if joint := _JOINED_BY.get(first.key):
                    both = f"$({first.name}){joint}{last.value}"
                    remedy = f"To add to it: {with_value(last, both)}"
                yield at(source, last, cause, remedy)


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
        if source.queues[1:] and not has_branches:
            remedy = "Give one statement an item for each job, as in `queue a,b from list.txt`."
            if source.statements[-2:] == source.queues and not any(it.loop for it in source.queues):
                remedy = sentences("The first can have the count of both.", DELETE)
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
    for source, statement, remedy in (
        () if _refuses_second_queues(subject) else _second_queues(subject)
    ):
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
    for source, statement, remedy in (
        _second_queues(subject) if _refuses_second_queues(subject) else ()
    ):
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
            if not (_UNUSED.search(warning) or _SAID_BY_OTHER_RULES.search(warning)):
                line = places.line_of(
                    batch.source, *re.findall(r"\b\w+_\w+|\b[A-Z][a-z]+[A-Z]\w+", warning)
                )
                remedy = f"If it is not needed: {DELETE}" if line else ""
                yield Problem(batch.source, line, warning, remedy)
