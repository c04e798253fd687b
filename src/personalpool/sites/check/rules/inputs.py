"""Inputs and executables that would not arrive, or not run."""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from personalpool.jobs.explain import scripts
from personalpool.sites.check import job_files
from personalpool.sites.check.job_files import Use
from personalpool.sites.check.rules import base
from personalpool.sites.check.rules.base import (
    DELETE,
    Problem,
    Severity,
    add,
    at_job,
    at_use,
    give,
    rule,
    run,
    sentences,
    with_text,
)
from personalpool.sites.check.rules.outputs import listed_outputs
from personalpool.sites.check.rules.values import is_a_macro
from personalpool.sites.check.subject import Subject
from personalpool.workfiles.submit import Statement, SubmitFile
from personalpool.workfiles.text import shown

_FETCHED = ("http://", "https://", "ftp://", "file://", "data:", "docker://", "oras://")
_MOST_ENTRIES = 20_000  # of a directory that is sent
_MOST_MATCHES = 8  # of a wildcard that are written out
_WILDCARD = re.compile(r"[*?]|\[.*\]")
_SHELLS_PATH = re.compile(r"~(?=/|$)|\$\{(\w+)\}|\$([A-Za-z_]\w*)\b(?!\()")
_COMMANDS_OF_ONE_PATH = ("executable", "initialdir", "output", "error", "log")
_INTERPRETERS = {
    ".py": "/usr/bin/env python3",
    ".R": "/usr/bin/env Rscript",
    ".pl": "/usr/bin/perl",
}


def _instead(use: Use, new: str) -> str:
    return with_text(use.job.source, use.command, use.name, new)


def absent_inputs(subject: Subject) -> Iterator[Use]:
    for use in subject.files.inputs:
        if not job_files.is_url(use.path) and not subject.files.exists(use.path):
            yield use


def _present_inputs(subject: Subject) -> Iterator[tuple[Use, str]]:
    """Each path once, with where it is on this machine."""
    first_uses = {use.path: use for use in reversed(subject.files.inputs)}
    for path, use in first_uses.items():
        if os.path.exists(local := subject.files.local(path)):
            yield use, local


def _lacks_commas(subject: Subject, use: Use) -> bool:
    first, *others = use.name.split()
    is_a_file = re.search(r"\.\w+$", first) or subject.files.exists(job_files.place(use.job, first))
    return bool(others and is_a_file) and "#" not in use.name


def _without_a_shell(source: SubmitFile, path: str) -> str:
    """A path that begins with `~` or a variable, as HTCondor would need it. For any other, ""."""
    found = _SHELLS_PATH.match(path)
    if not found:
        return ""
    name = found[1] or found[2] or "HOME"
    is_defined = is_a_macro(source, name) or source.get(name)
    macro = f"$({name})" if is_defined else f"$ENV({name})"
    return macro + path[found.end() :]


def is_for_a_shell(source: SubmitFile, statement: Statement | None) -> bool:
    """Whether the statement names one path, in a way that only a shell would understand."""
    if not statement or statement.key not in _COMMANDS_OF_ONE_PATH:
        return False
    found = _SHELLS_PATH.match(statement.value)
    # ${Process} and the like are left to shell-style-macro.
    return bool(found and not is_a_macro(source, found[1] or found[2] or ""))


def _is_quoted(use: Use) -> bool:
    return use.name != use.name.strip("\"'")


def is_miswritten(subject: Subject, use: Use) -> bool:
    """Whether a rule of this family says why there is no such file."""
    needs_a_shell = _WILDCARD.search(use.name) or _SHELLS_PATH.match(use.name) or _is_quoted(use)
    return bool(needs_a_shell) or _lacks_commas(subject, use)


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
                remedy = f"To serve it from a local copy: {option}"
                yield at_use(use, f"{use.path} has no stand-in.", remedy)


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
    for use in absent_inputs(subject):
        if _WILDCARD.search(use.name):
            matches = sorted(glob.glob(use.name, root_dir=use.job.text("iwd")))
            remedy = _instead(use, ", ".join(matches)) if 0 < len(matches) <= _MOST_MATCHES else ""
            remedy = remedy or "Send the directory that holds the files."
            yield at_use(use, cause.format(use.command, use.name), remedy)
    for job, name in listed_outputs(subject):
        if re.search("[*?]", name):
            remedy = f"To bring back every new file: {DELETE}"
            command = "transfer_output_files"
            yield at_job(job, cause.format(command, name), remedy, command)


@rule("shell-syntax-in-path", Severity.ERROR, "input")
def shell_syntax_in_path(subject: Subject) -> Iterator[Problem]:
    """A path begins with `~` or a variable, or an input's name has quotes.

    No shell reads it, so those are part of the name.

    Example:
        executable = job.sh
        transfer_input_files = ~/data.csv
        queue
    """
    for use in absent_inputs(subject):
        if new := _without_a_shell(use.job.source, use.name):
            cause = f"No shell reads {use.command}, so {use.name} is taken as it stands."
            yield at_use(use, cause, _instead(use, new))
        elif _is_quoted(use) and (statement := use.job.source.get(use.command)):
            remedy = base.with_value(statement, re.sub("[\"']", "", statement.value))
            yield at_use(use, "The quotes are part of the files' names.", remedy)
        elif _is_quoted(use):
            yield at_use(use, f"The quotes are part of the name {use.name}.", "")
    for file, statement in subject.assignments:
        if is_for_a_shell(file, statement):
            cause = f"No shell reads {statement.name}, so {statement.value} is taken as it stands."
            remedy = base.with_value(statement, _without_a_shell(file, statement.value))
            yield base.at(file, statement, cause, remedy)


@rule("missing-comma", Severity.ERROR, "input")
def missing_comma(subject: Subject) -> Iterator[Problem]:
    """Files are listed with spaces between them.

    HTCondor takes all up to a comma for one name.

    Example:
        executable = job.sh
        transfer_input_files = data.csv job.sh
        queue
    """
    for use in absent_inputs(subject):
        if _lacks_commas(subject, use) and not _WILDCARD.search(use.name):
            cause = f"{use.name} is taken for one file's name."
            yield at_use(use, cause, _instead(use, ", ".join(use.name.split())))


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
        if not uses[1:] or uses[0].job.raw("preserverelativepaths") == "true":
            continue
        arrivals: dict[str, Use] = {}
        for use in uses:
            name = os.path.basename(use.name)
            if not name or use.command == "input":
                continue
            first = arrivals.setdefault(name, use)
            if first.path != use.path:
                cause = f"The inputs {first.name} and {use.name} both arrive as {name}."
                can_keep_paths = _is_below(first.name) or _is_below(use.name)
                remedy = add("preserve_relative_paths = true") if can_keep_paths else ""
                yield at_use(use, cause, remedy)


def _is_below(name: str) -> bool:
    """Whether it is a relative path into a subdirectory."""
    path = os.path.normpath(name)
    return "/" in path and not path.startswith(("/", "../")) and not job_files.is_url(name)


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
        if use.command != "container_image" and (found := _link_to_a_directory(path)):
            link = shown(found)
            copy = f"{link}.copy"
            steps = (["cp", "-rL", link, copy], ["rm", link], ["mv", copy, link])
            remedy = "Run: " + " && ".join(map(shlex.join, steps))
            yield at_use(use, f"HTCondor sends no link to a directory, and {link} is one.", remedy)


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
    if not limit:
        return
    for use, path in _present_inputs(subject):
        if os.path.getsize(path) > limit * 2**20:
            cause = f"The site wants no input over {limit} MB sent this way, and {shown(path)} is."
            url = f"osdf:///YOUR/DIRECTORY/{os.path.basename(path)}"
            yield at_use(use, cause, sentences("Put it on the site's storage.", _instead(use, url)))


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
            yield at_use(use, cause, run("sed", "-i", r"s/\r$//", shown(path)))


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
            yield at_use(use, f"The executable {shown(path)} is a directory.", "")
        elif not is_forgiven and path.is_file() and scripts.lacks_first_line(path):
            cause = f"The script {shown(path)} does not begin with #!, so it cannot be started."
            first = f"1i #!{_INTERPRETERS.get(path.suffix, '/bin/bash')}"
            yield at_use(use, cause, run("sed", "-i", first, shown(path)))
