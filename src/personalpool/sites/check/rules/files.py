"""Files that are missing."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from personalpool.sites.check import paths
from personalpool.sites.check.dry_jobs import Why
from personalpool.sites.check.rules import base
from personalpool.sites.check.rules.base import (
    Problem,
    Severity,
    at_use,
    replace_word,
    rule,
    run,
    sentences,
)
from personalpool.sites.check.rules.inputs import absent_inputs, is_for_a_shell, is_miswritten
from personalpool.sites.check.subject import Subject
from personalpool.workfiles.text import shown

_MOST_SUGGESTIONS = 30  # for missing files. Each reads a directory.


class _Missing(NamedTuple):
    place: Problem  # without a cause and a remedy
    noun: str
    path: str
    comes_later: bool
    stops_the_check: bool = False


def _missing(subject: Subject) -> Iterator[_Missing]:
    """All that the work names, this machine lacks, and none of its jobs is known to make."""
    for find in (_missing_inputs, _missing_directories, _missing_at_submission, _missing_of_dags):
        yield from find(subject)


def _missing_inputs(subject: Subject) -> Iterator[_Missing]:
    files = subject.files
    programs = (use for use in files.executables if not files.exists(use.path))
    inputs = (use for use in absent_inputs(subject) if not is_miswritten(subject, use))
    for use in (*programs, *inputs):
        submission = use.job.submission
        if any(maker.job.submission is not submission for maker in files.makers_of(use.path)):
            continue
        noun = "input"
        if use.command == "executable":
            if is_for_a_shell(use.job.source, use.job.source.get("executable")):
                continue
            noun = "executable"
        yield _Missing(at_use(use, "", ""), noun, use.path, submission.comes_later)


def _missing_directories(subject: Subject) -> Iterator[_Missing]:
    # The shadow makes the directories of what it brings back, and the schedd that of the log.
    for use in subject.files.streams_written_in_place:
        folder, source = os.path.dirname(use.path), use.job.source
        if folder == os.path.dirname(use.job.text("userlog")) or "$$(" in folder:
            continue
        if not subject.files.exists(folder) and not is_for_a_shell(source, source.get(use.command)):
            yield _Missing(at_use(use, "", ""), "directory", folder, use.job.submission.comes_later)


def _missing_at_submission(subject: Subject) -> Iterator[_Missing]:
    files = subject.files
    for refusal in subject.refusals(Why.MISSING_DIRECTORY, Why.MISSING_FILE, Why.NO_JOBS):
        submission = refusal.submission
        if is_for_a_shell(submission.source, refusal.statement):
            continue
        place = base.at(submission.source, refusal.statement, "", "")._replace(job=submission.label)
        noun = "file" if refusal.why is Why.MISSING_FILE else "directory"
        path = files.pattern_of_the_site(refusal) if refusal.why is Why.NO_JOBS else refusal.detail
        if path and not files.makers_of(path):
            yield _Missing(place, noun, path, submission.comes_later, stops_the_check=True)


def _missing_of_dags(subject: Subject) -> Iterator[_Missing]:
    files = subject.files
    for (statement, file, _), comes_later in subject.work.unread:
        if not os.path.lexists(file) and not files.makers_of(str(file)):
            place = base.in_dag(statement, "", "")
            yield _Missing(place, "file", str(file), comes_later, stops_the_check=True)
    for statement, file, comes_later in subject.work.scripts():
        if not files.exists(str(file)) and not files.makers_of(str(file)):
            yield _Missing(base.in_dag(statement, "", ""), "script", str(file), comes_later)


def _beside_the_work(subject: Subject, *, come_later: bool) -> Iterator[tuple[_Missing, str]]:
    """Each with the file of nearly that name, if there is one."""
    wanted = (each for each in _missing(subject) if each.comes_later == come_later)
    beside = (each for each in wanted if subject.is_beside_the_work(each.path))
    for number, missing in enumerate(beside):
        yield missing, paths.nearest(missing.path) if number < _MOST_SUGGESTIONS else ""


def _does_not_exist(missing: _Missing, near: str) -> Problem:
    cause = f"The {missing.noun} {shown(missing.path)} does not exist."
    return missing.place._replace(cause=cause, remedy=_remedy(missing, near))


def _remedy(missing: _Missing, near: str) -> str:
    place, name = missing.place, shown(missing.path)
    if near:
        line = place.file.lines[place.line - 1].strip() if place.line else ""
        corrected = replace_word(line, os.path.basename(name), os.path.basename(near))
        is_the_whole_statement = corrected != line and not line.endswith("\\")
        remedy = base.write(corrected) if is_the_whole_statement else ""
        return sentences(f"Did you mean {near}?", remedy)
    if missing.noun == "directory":
        return run("mkdir", "-p", name)
    is_a_bare_program = missing.noun == "executable" and "/" not in name
    if is_a_bare_program and (program := shutil.which(name, path=os.defpath)):
        return sentences("HTCondor searches no PATH.", base.write(f"executable = {program}"))
    return ""


@rule("missing-file", Severity.ERROR, "input")
def missing_file(subject: Subject) -> Iterator[Problem]:
    """An executable, an input, a script or a directory does not exist.

    HTCondor refuses such a job, or holds it after it has waited for a slot.

    Example:
        executable = job.sh
        transfer_input_files = dta.csv
        queue
    """
    for missing, near in _beside_the_work(subject, come_later=False):
        yield _does_not_exist(missing, near)


@rule("missing-later-file", Severity.WARNING, "input")
def missing_later_file(subject: Subject) -> Iterator[Problem]:
    """A later node needs a file that does not exist, and that no earlier step seems to make.

    A job that lists no outputs may make anything, and so may a script. With one of those in the
    DAG, the rule fires only if a file of nearly that name exists.

    Example:
        ==> work.dag <==
        JOB first job.sub
        JOB second second.sub
        PARENT first CHILD second
        ==> job.sub <==
        executable = job.sh
        queue
        ==> second.sub <==
        executable = job.sh
        transfer_input_files = dta.csv
        queue
    """
    lists_all_outputs = all(job.raw("transferoutput") for job in subject.jobs)
    may_make_anything = subject.work.has_scripts or not lists_all_outputs
    for missing, near in _beside_the_work(subject, come_later=True):
        if near or not may_make_anything:
            yield _does_not_exist(missing, near)


def has_files_of_earlier_steps(subject: Subject) -> bool:
    return any(missing.comes_later for missing in _missing(subject))


def _at_the_site(subject: Subject, *, stop_the_check: bool) -> Iterator[Problem]:
    for missing in _missing(subject):
        is_elsewhere = not subject.is_beside_the_work(missing.path)
        if is_elsewhere and missing.stops_the_check == stop_the_check:
            cause = f"The {missing.noun} {missing.path} is not on this machine."
            yield missing.place._replace(cause=cause, remedy=paths.stand_in_advice(missing.path))


@rule("input-at-the-site", Severity.NOTE, "input")
def input_at_the_site(subject: Subject) -> Iterator[Problem]:
    """An input lies outside the work's directory, and this machine lacks it.

    The site may well have it. A rehearsal needs a local copy.

    Example:
        executable = job.sh
        transfer_input_files = /staging/me/data.csv
        queue
    """
    return _at_the_site(subject, stop_the_check=False)


@rule("description-at-the-site", Severity.UNKNOWN, "input")
def description_at_the_site(subject: Subject) -> Iterator[Problem]:
    """A directory, a list of items or a part of the work is not on this machine.

    The site may well have it, but without it there are no jobs to check.

    Example:
        executable = job.sh
        initialdir = /staging/me
        queue
    """
    return _at_the_site(subject, stop_the_check=True)
