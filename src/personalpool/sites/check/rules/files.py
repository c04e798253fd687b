"""The files that jobs read and write."""

from __future__ import annotations

import glob
import itertools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from personalpool.jobs.explain import scripts
from personalpool.sites.check import job_files, paths
from personalpool.sites.check.dry_jobs import DryJob, Why
from personalpool.sites.check.job_files import STREAMS, Use
from personalpool.sites.check.rules import base
from personalpool.sites.check.rules.base import (
    DELETE,
    Problem,
    Severity,
    add,
    give,
    of_job,
    rule,
    run,
    sentences,
    with_text,
)
from personalpool.sites.check.subject import Subject
from personalpool.workfiles.text import shown

_FETCHED = ("http://", "https://", "ftp://", "file://", "data:", "docker://", "oras://")
_MOST_ENTRIES = 20_000  # of a directory that is sent
_MOST_SUGGESTIONS = 30  # for missing files. Each reads a directory.
_MOST_MATCHES = 8  # of a wildcard that are written out
_WILDCARD = re.compile(r"[*?]|\[.*\]")
_SHELLS_PATH = re.compile(r"~(?=/|$)|\$\{(\w+)\}|\$(\w+)")


def _at(use: Use, cause: str, remedy: str) -> Problem:
    return of_job(use.job, cause, remedy, use.command)


def _instead(use: Use, new: str) -> str:
    return with_text(use.job.source, use.command, use.name, new)


def _absent_inputs(subject: Subject) -> Iterator[Use]:
    for use in subject.files.inputs:
        if not job_files.is_url(use.path) and not subject.files.exists(use.path):
            yield use


def _present_inputs(subject: Subject) -> Iterator[tuple[Use, str]]:
    """Each path once, with where it is on this machine."""
    for path, use in {use.path: use for use in reversed(subject.files.inputs)}.items():
        if os.path.exists(local := subject.files.local(path)):
            yield use, local


def _lacks_commas(subject: Subject, use: Use) -> bool:
    first, *others = use.name.split()
    is_a_file = re.search(r"\.\w+$", first) or subject.files.exists(job_files.place(use.job, first))
    return bool(others and is_a_file) and "#" not in use.name


def _is_miswritten(subject: Subject, use: Use) -> bool:
    """Whether another rule says why there is no such file."""
    is_for_a_shell = _WILDCARD.search(use.name) or _SHELLS_PATH.match(use.name)
    return bool(is_for_a_shell or use.name != use.name.strip("\"'") or _lacks_commas(subject, use))


class _Missing(NamedTuple):
    problem: Problem  # its place
    noun: str
    path: str
    comes_later: bool
    use: Use | None = None
    stops_the_check: bool = False


def _missing(subject: Subject) -> Iterator[_Missing]:
    """All that the work names, this machine lacks, and none of its jobs is known to make."""
    files = subject.files
    inputs = (use for use in _absent_inputs(subject) if not _is_miswritten(subject, use))
    programs = (use for use in files.executables if not files.exists(use.path))
    for use in (*programs, *inputs):
        is_the_images = (
            use.command == "executable" and job_files.image(use.job) and use.name[0] == "/"
        )
        is_made = any(
            each.job.submission is not use.job.submission for each in files.makers_of(use.path)
        )
        if not (is_the_images or is_made):
            noun = "executable" if use.command == "executable" else "input"
            yield _Missing(_at(use, "", ""), noun, use.path, use.job.submission.comes_later, use)
    for use in files.outputs:
        folder = os.path.dirname(use.path)
        # The shadow makes the directories of what it brings back, and the schedd that of the log.
        is_written_there = use.command in STREAMS and job_files.runs_in_place(use.job)
        is_needed = is_written_there and folder != os.path.dirname(use.job.text("userlog"))
        if is_needed and "$$(" not in folder and not files.exists(folder):
            yield _Missing(_at(use, "", ""), "directory", folder, use.job.submission.comes_later)
    for refusal in subject.refusals(Why.MISSING_DIRECTORY, Why.MISSING_FILE, Why.NO_JOBS):
        submission = refusal.submission
        place = base.at(submission.source, refusal.statement, "", "")._replace(job=submission.label)
        noun = "file" if refusal.why is Why.MISSING_FILE else "directory"
        path = files.pattern_of_the_site(refusal) if refusal.why is Why.NO_JOBS else refusal.detail
        if path and not files.makers_of(path):
            yield _Missing(place, noun, path, submission.comes_later, stops_the_check=True)
    for (statement, file, _), comes_later in subject.work.unread:
        if not os.path.lexists(file) and not files.makers_of(str(file)):
            place = base.in_dag(statement, "", "")
            yield _Missing(place, "file", str(file), comes_later, stops_the_check=True)
    for statement, file, comes_later in subject.work.scripts():
        if not files.exists(str(file)) and not files.makers_of(str(file)):
            yield _Missing(base.in_dag(statement, "", ""), "script", str(file), comes_later)


def _does_not_exist(missing: _Missing, *, suggests: bool) -> Problem:
    problem, name = missing.problem, shown(missing.path)
    near = paths.nearest(missing.path) if suggests else ""
    line = problem.file.lines[problem.line - 1].strip() if problem.line else ""
    old = os.path.basename(missing.path)
    program = shutil.which(name, path=os.defpath) if missing.noun == "executable" else None
    if near:
        corrected = base.write(line.replace(old, os.path.basename(near))) if old in line else ""
        remedy = sentences(f"Did you mean {near}?", corrected)
    elif missing.noun == "directory":
        remedy = run("mkdir", "-p", name)
    elif program and "/" not in name:
        remedy = sentences("HTCondor searches no PATH.", base.write(f"executable = {program}"))
    else:
        remedy = ""
    return problem._replace(cause=f"The {missing.noun} {name} does not exist.", remedy=remedy)


@rule("missing-file", Severity.ERROR, "input")
def missing_file(subject: Subject) -> Iterator[Problem]:
    """An executable, an input, a script or a directory does not exist.

    HTCondor refuses such a job, or holds it after it has waited for a slot.

    Example:
        executable = job.sh
        transfer_input_files = dta.csv
        queue
    """
    missing = (each for each in _missing(subject) if subject.is_beside_the_work(each.path))
    for number, each in enumerate(each for each in missing if not each.comes_later):
        yield _does_not_exist(each, suggests=number < _MOST_SUGGESTIONS)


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
    later = (
        it for it in _missing(subject) if it.comes_later and subject.is_beside_the_work(it.path)
    )
    may_make_anything = subject.work.has_scripts or any(
        not job.raw("transferoutput") for job in subject.jobs
    )
    for missing in itertools.islice(later, _MOST_SUGGESTIONS):
        if not may_make_anything or paths.nearest(missing.path):
            yield _does_not_exist(missing, suggests=True)


def has_files_of_earlier_steps(subject: Subject) -> bool:
    return any(missing.comes_later for missing in _missing(subject))


def _at_the_site(subject: Subject, *, stop_the_check: bool) -> Iterator[Problem]:
    for missing in _missing(subject):
        if missing.stops_the_check == stop_the_check and not subject.is_beside_the_work(
            missing.path
        ):
            cause = f"The {missing.noun} {missing.path} is not on this machine."
            yield missing.problem._replace(cause=cause, remedy=paths.stand_in_advice(missing.path))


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


@rule("url-without-stand-in", Severity.NOTE, "url")
def url_without_stand_in(subject: Subject) -> Iterator[Problem]:
    """An input is a URL that only the site can fetch.

    A rehearsal needs a local copy. It fetches `http`, `https` and `ftp` by itself.

    Example:
        executable = job.sh
        transfer_input_files = osdf:///ospool/me/data.csv
        queue
    """
    for use in subject.files.inputs:
        if job_files.is_url(use.path) and not use.path.startswith(_FETCHED):
            is_made = use.job.submission.comes_later and subject.files.makers_of(use.path)
            if not is_made and not subject.site.serves(use.path):
                option = give(f"--stand-in {use.path.rpartition('/')[0]}=PATH")
                yield _at(
                    use, f"{use.path} has no stand-in.", f"To serve it from a local copy: {option}"
                )


@rule("wildcard", Severity.ERROR, "input")
def wildcard(subject: Subject) -> Iterator[Problem]:
    """A list of files has a wildcard.

    HTCondor expands none there, and looks for a file of that very name.

    Example:
        executable = job.sh
        transfer_input_files = *.csv
        queue
    """
    cause = "HTCondor expands no wildcard in {}. It takes {} for a file's name."
    for use in _absent_inputs(subject):
        if _WILDCARD.search(use.name):
            matches = sorted(glob.glob(use.name, root_dir=use.job.text("iwd")))
            written_out = (
                _instead(use, ", ".join(matches)) if 0 < len(matches) <= _MOST_MATCHES else ""
            )
            remedy = written_out or "Send the directory that holds the files."
            yield _at(use, cause.format(use.command, use.name), remedy)
    for job, name in _listed_outputs(subject):
        if re.search("[*?]", name):
            remedy = f"To bring back every new file: {DELETE}"
            command = "transfer_output_files"
            yield of_job(job, cause.format(command, name), remedy, command)


def _listed_outputs(subject: Subject) -> Iterator[tuple[DryJob, str]]:
    for job in subject.first_jobs.values():
        yield from ((job, name) for name in job_files.listed(job, "transferoutput"))


@rule("shell-syntax-in-path", Severity.ERROR, "input")
def shell_syntax_in_path(subject: Subject) -> Iterator[Problem]:
    """An input's name has `~`, a variable or quotes.

    No shell reads it, so those are part of the name.

    Example:
        executable = job.sh
        transfer_input_files = ~/data.csv
        queue
    """
    for use in _absent_inputs(subject):
        if found := _SHELLS_PATH.match(use.name):
            new = f"$ENV({found[1] or found[2] or 'HOME'}){use.name[found.end() :]}"
            cause = f"No shell reads {use.command}, so {use.name} is taken as it stands."
            yield _at(use, cause, _instead(use, new))
        elif use.name != use.name.strip("\"'") and (statement := use.job.source.get(use.command)):
            remedy = base.with_value(statement, re.sub("[\"']", "", statement.value))
            yield _at(use, "The quotes are part of the files' names.", remedy)
        elif use.name != use.name.strip("\"'"):
            yield _at(use, f"The quotes are part of the name {use.name}.", "")


@rule("missing-comma", Severity.ERROR, "input")
def missing_comma(subject: Subject) -> Iterator[Problem]:
    """Files are listed with spaces between them.

    HTCondor takes all up to a comma for one name.

    Example:
        executable = job.sh
        transfer_input_files = data.csv job.sh
        queue
    """
    for use in _absent_inputs(subject):
        if _lacks_commas(subject, use) and not _WILDCARD.search(use.name):
            cause = f"{use.name} is taken for one file's name."
            yield _at(use, cause, _instead(use, ", ".join(use.name.split())))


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
    for job, name in _listed_outputs(subject):
        if " " in name and not re.search("[*?#]", name):
            remedy = with_text(job.source, command, name, ", ".join(name.split()))
            yield of_job(job, f"{name} is taken for one file's name.", remedy, command)


@rule("inputs-of-one-name", Severity.WARNING, "input")
def inputs_of_one_name(subject: Subject) -> Iterator[Problem]:
    """Two inputs have the same name in different directories.

    Both arrive at the top of the job's directory, so one replaces the other.

    Example:
        ==> job.sub <==
        executable = job.sh
        transfer_input_files = data.csv, more/data.csv
        queue
        ==> more/data.csv <==
        3,4
    """
    for uses in subject.files.inputs_by_job:
        arrivals: dict[str, Use] = {}
        for use in uses if uses[1:] and uses[0].job.raw("preserverelativepaths") != "true" else ():
            name = os.path.basename(use.name)
            if name and use.command != "input" and arrivals.setdefault(name, use).path != use.path:
                cause = f"The inputs {arrivals[name].name} and {use.name} both arrive as {name}."
                is_relative = not os.path.isabs(use.name) and not job_files.is_url(use.name)
                yield _at(use, cause, add("preserve_relative_paths = true") if is_relative else "")


@rule("link-to-directory", Severity.ERROR, "input")
def link_to_directory(subject: Subject) -> Iterator[Problem]:
    """A directory that is sent holds a link to a directory.

    HTCondor sends no such link, and holds the job.

    Example:
        ==> job.sub <==
        executable = job.sh
        transfer_input_files = inputs
        queue
        ==> inputs/latest -> ../more <==
        ==> more/data.csv <==
        3,4
    """
    for use, path in _present_inputs(subject):
        # An image's directory is full of them, and its transfer follows other rules.
        if (
            use.command != "container_image"
            and (link := shown(_link_to_a_directory(path) or ".")) != "."
        ):
            copy = f"{link}.copy"
            steps = (run("cp", "-rL", link, copy), run("rm", link), run("mv", copy, link))
            remedy = "Run: " + " && ".join(step.removeprefix("Run: ") for step in steps)
            yield _at(use, f"HTCondor sends no link to a directory, and {link} is one.", remedy)


def _link_to_a_directory(path: str) -> str:
    entries = 0
    for parent, folders, files in os.walk(path):
        for name in folders:
            if os.path.islink(link := os.path.join(parent, name)):
                return link
        if (entries := entries + len(folders) + len(files)) > _MOST_ENTRIES:
            break
    return ""


@rule("large-input", Severity.WARNING, "input")
def large_input(subject: Subject) -> Iterator[Problem]:
    """An input is larger than the site wants its access point to send.

    Such a file belongs on the site's storage, from which jobs fetch it by URL.

    Example for --set PERSONALPOOL_LARGEST_INPUT=1:
        ==> job.sub <==
        executable = job.sh
        transfer_input_files = model.bin
        queue
        ==> model.bin, of 2 MB <==
    """
    limit = subject.site.largest_input_mb
    for use, path in _present_inputs(subject) if limit else ():
        if os.path.getsize(path) > limit * 2**20:
            cause = f"The site wants no input over {limit} MB sent this way, and {shown(path)} is."
            url = f"osdf:///YOUR/DIRECTORY/{os.path.basename(path)}"
            yield _at(use, cause, sentences("Put it on the site's storage.", _instead(use, url)))


def _scripts(subject: Subject) -> Iterator[tuple[Use, Path]]:
    for use in {use.path: use for use in reversed(subject.files.executables)}.values():
        yield use, Path(subject.files.local(use.path))


@rule("windows-line-ends", Severity.ERROR, "executable")
def windows_line_ends(subject: Subject) -> Iterator[Problem]:
    """A script has Windows line ends.

    Linux takes the CR for part of the interpreter's name, and says that there is no such file.

    Example:
        ==> job.sub <==
        executable = fit.sh
        queue
        ==> fit.sh <==
        #!/bin/sh<U+000D>
        echo fitted<U+000D>
    """
    for use, path in _scripts(subject):
        flaw = scripts.flaw(path)
        if flaw and flaw.kind is scripts.FlawKind.WINDOWS_LINE_ENDS:
            cause = f"{shown(path)} has Windows line ends (CRLF)."
            yield _at(use, cause, run("sed", "-i", r"s/\r$//", shown(path)))


@rule("not-a-program", Severity.ERROR, "executable")
def not_a_program(subject: Subject) -> Iterator[Problem]:
    """The executable is a directory, or a script that does not begin with `#!`.

    Your shell runs such a script by itself, but HTCondor cannot start it. Apptainer can.

    Example:
        ==> job.sub <==
        executable = fit.sh
        queue
        ==> fit.sh <==
        echo fitted
    """
    for use, path in _scripts(subject):
        is_forgiven = job_files.image(use.job) or job_files.is_java(use.job)
        if path.is_dir():
            yield _at(use, f"The executable {shown(path)} is a directory.", "")
        elif not is_forgiven and path.is_file() and scripts.lacks_first_line(path):
            cause = f"The script {shown(path)} does not begin with #!, so it cannot be started."
            language = {
                ".py": "/usr/bin/env python3",
                ".R": "/usr/bin/env Rscript",
                ".pl": "/usr/bin/perl",
            }
            first = f"1i #!{language.get(path.suffix, '/bin/bash')}"
            yield _at(use, cause, run("sed", "-i", first, shown(path)))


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
        if use.command == "transfer_output_remaps" and not use.job.submission.comes_later:
            folder = os.path.dirname(use.path)
            is_ours = not job_files.is_url(folder) and subject.is_beside_the_work(folder)
            if is_ours and "$$(" not in folder and not subject.files.exists(folder):
                cause = (
                    f"There is no directory {shown(folder)}, which HTCondor 25.0 would not make."
                )
                yield _at(use, cause, run("mkdir", "-p", shown(folder)))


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
        # Directories are merged as they come back, and a log is appended to.
        is_replaced = first.command in STREAMS or "." in os.path.basename(path)
        if (
            not others
            or not is_replaced
            or first.command in ("log", "output_destination")
            or "$$(" in path
        ):
            continue
        for use in others:
            if use.job is not first.job and _run_together(first.job, use.job):
                cause = f"Several jobs write {shown(path)}, so all results but one are lost."
                yield _at(
                    use,
                    cause,
                    _own_name(use, is_a_node=use.job.submission is not first.job.submission),
                )


def _run_together(first: DryJob, second: DryJob) -> bool:
    """A later node may be meant to replace the file of an earlier one."""
    nodes = (first.submission.node, second.submission.node)
    parents = [node.parents if node else set() for node in nodes]
    return first.source is second.source and parents[0] == parents[1]


def _own_name(use: Use, *, is_a_node: bool) -> str:
    macro, statement = "$(JOB)" if is_a_node else "$(Process)", use.job.source.get(use.command)
    stem, suffix = os.path.splitext(name := os.path.basename(use.path))
    if use.command in STREAMS and statement:
        stem, suffix = os.path.splitext(statement.value)
        return base.with_value(statement, f"{stem}.{macro}{suffix}")
    if use.command == "transfer_output_files" and not use.job.source.get("transfer_output_remaps"):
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
        for use in (each for each in files.makers[path] if each.command in (*STREAMS, "log")):
            job = use.job
            read = (job_files.place(job, name) for _, name in job_files.inputs(job))
            if path in (*read, job_files.executable(job), str(job.source.path)) and files.exists(
                path
            ):
                cause = f"The job's {use.command} would replace {shown(path)}, which it needs."
                suffix = {"output": "out", "error": "err"}.get(use.command, "log")
                yield _at(use, cause, base.write(f"{use.command} = {Path(path).stem}.{suffix}"))
