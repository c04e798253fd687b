"""Files that HTCondor cannot read, or of which it makes no job."""

from __future__ import annotations

import codecs
import os
import re
import shlex
from collections.abc import Iterator

from personalpool.sites.check.dry_jobs import Refusal, Why
from personalpool.sites.check.rules.base import (
    DELETE,
    Problem,
    Severity,
    add,
    at,
    give,
    rule,
    run,
    sentences,
    with_command,
    with_value,
    write,
)
from personalpool.sites.check.rules.values import plain_characters, without_comment
from personalpool.sites.check.subject import Subject
from personalpool.spec.names import did_you_mean
from personalpool.workfiles import macros
from personalpool.workfiles.submit import Statement, SubmitFile, canonical
from personalpool.workfiles.text import WorkFile

NO_BREAK_SPACE = "\u00a0"
_SIZES = ("request_memory", "request_disk")
_UNIVERSES = ("vanilla", "container", "docker", "local", "scheduler", "parallel", "java", "grid")


@rule("file-encoding", Severity.ERROR, "refused")
def file_encoding(subject: Subject) -> Iterator[Problem]:
    """A file has a byte-order mark, is in UTF-16, or has bare CRs.

    Editors on Windows save files that way. HTCondor refuses such a submit file or DAG, and garbles
    or loses the items of such a list. CRLF is fine.

    Example:
        <U+FEFF>executable = job.sh
        queue
    """
    for file in subject.work.files:
        if file.saved is not None and file.path.is_file() and not file.is_readable_as_saved:
            flaw, remedy = _flaw_of(file, file.saved)
            effect = "garble or lose its items" if type(file) is WorkFile else "refuse it"
            yield Problem(file, None, f"{file.name} {flaw}, so HTCondor would {effect}.", remedy)


def _flaw_of(file: WorkFile, saved: bytes) -> tuple[str, str]:
    if saved.startswith(codecs.BOM_UTF8):
        return "begins with a byte-order mark", run("sed", "-i", r"1s/^\xEF\xBB\xBF//", file.name)
    if b"\0" not in saved:
        return "has lines that end in a bare CR", run("sed", "-i", r"s/\r$//; s/\r/\n/g", file.name)
    has_a_mark = saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE))
    encoding = file.encoding.upper().replace("-LE", "LE").replace("-BE", "BE")
    name, new = shlex.quote(file.name), shlex.quote(f"{file.name}.new")
    flaw = f"is in {encoding}" + (", with a byte-order mark" if has_a_mark else "")
    return flaw, f"Run: iconv -f {encoding} -t UTF-8 {name} > {new} && mv {new} {name}"


@rule("no-break-space", Severity.ERROR, "refused")
def no_break_space(subject: Subject) -> Iterator[Problem]:
    """A line has a no-break space (U+00A0).

    Text that is copied from a web page often has some. It looks like a space, but to HTCondor it is
    part of a word.

    Example:
        executable<U+00A0>= job.sh
        queue
    """
    for file in (*subject.sources, *subject.work.included, *subject.work.dag_files):
        if NO_BREAK_SPACE not in file.text:
            continue
        for number, line in enumerate(file.lines, 1):
            is_a_comment = line.lstrip(" \t").startswith(("#", "//"))
            if has_no_break_space(file, number) and not is_a_comment:
                cause = "The line has a no-break space (U+00A0), which is no space to HTCondor."
                yield Problem(file, number, cause, run("sed", "-i", r"s/\xC2\xA0/ /g", file.name))


def has_no_break_space(file: WorkFile, line: int | None) -> bool:
    """One within quotes is text, and does not count."""
    return bool(line and NO_BREAK_SPACE in re.sub(r'"[^"]*"', "", file.lines[line - 1]))


@rule("comment-in-continued-line", Severity.WARNING, "submit")
def comment_in_continued_line(subject: Subject) -> Iterator[Problem]:
    r"""A comment follows a line that ends in a backslash.

    HTCondor adds the comment's last character to the value, and ends the value there. Only a
    comment that ends in a backslash itself is passed over.

    Example:
        executable = job.sh
        arguments = --fast \
        # in metres
        size=10
        queue
    """
    for file in subject.sources:
        for statement in (each for each in file.statements if each.last > each.first):
            *_, before, last = (line.strip() for line in file.lines_of(statement))
            if before.endswith("\\") and last.startswith("#") and not last.endswith("\\"):
                cause = f"The value ends here, with the comment's last character: {last[-1]}"
                yield Problem(file, statement.last, cause, DELETE)


def _at_the_refusal(refusal: Refusal, cause: str, remedy: str) -> Problem:
    problem = at(refusal.submission.source, refusal.statement, cause, remedy)
    return problem._replace(job=refusal.submission.label)


@rule("invalid-description", Severity.ERROR, "refused")
def invalid_description(subject: Subject) -> Iterator[Problem]:
    """`condor_submit` refuses the description.

    The finding has HTCondor's own words, and the line without which they go away.

    Example:
        executable = job.sh
        universe = vanila
        queue
    """
    for refusal in subject.refusals(Why.INVALID):
        statement = refusal.statement
        if statement and has_no_break_space(refusal.submission.source, statement.first):
            continue
        if not _unset_variable(refusal):
            cause = f"condor_submit would refuse it: {refusal.detail}"
            yield _at_the_refusal(refusal, cause, _remedy(statement) if statement else "")


def _unset_variable(refusal: Refusal) -> str:
    """A variable of the refused statement's that is not set here, and may be at the site."""
    names = macros.environment_variables(refusal.statement.value) if refusal.statement else []
    return next((name for name in names if name not in os.environ), "")


def _remedy(statement: Statement) -> str:
    is_output_file = re.match(r"(?i)error\s+[^\s:]", statement.value)  # with no `=`
    if SubmitFile.is_directive(statement) and not is_output_file:
        return ""
    if not statement.name:
        return _as_a_statement(statement.value)
    if statement.key == "queue":
        return "A queue statement is like `queue 10`, or `queue name from list.txt`."
    # A misspelt request is one for a custom resource, which takes no unit.
    near = did_you_mean(statement.name, _SIZES, cutoff=0.9)
    if near and canonical(near) != statement.key:
        return with_command(statement, near)
    advice, value = _corrected(statement.key, statement.value)
    # A line may be refused for what another lacks, and then it is right as it is.
    is_changed = value and value.lower() != statement.value.lower()
    return sentences(advice, with_value(statement, value) if is_changed else "")


def _as_a_statement(text: str) -> str:
    """The remedy for a line that is neither an assignment nor a queue statement."""
    first, *rest = text.split(maxsplit=1)
    if did_you_mean(first, ["queue"]):
        return write(" ".join(["queue", *rest]))
    return write(f"{first.rstrip(':')} = {rest[0].lstrip(': ')}") if rest else DELETE


def _corrected(key: str, value: str) -> tuple[str, str]:
    """Some advice, and the value that was likely meant. Either may be empty."""
    if (plain := plain_characters(without_comment(value))) != value:
        return "", plain
    if key == "universe":
        return "", did_you_mean(value, _UNIVERSES) or "vanilla"
    if key == "getenv":
        return "Name the variables that the job needs.", "NAME, OTHER_NAME"
    if size := re.fullmatch(r"(\d+(?:\.\d+)?)\s*([KMGT])\w*", value, re.IGNORECASE):
        return "", f"{size[1]}{size[2].upper()}B"
    if key in ("arguments", "environment"):
        advice = "Double quotes go around the whole value, and single ones around a word."
        return advice, _requoted(value)
    return "", re.sub(r"(?<![=!<>?])=(?![=?!])", "==", value)


def _requoted(value: str) -> str:
    if value.count('"') == 1:
        inner = value.replace('"', "")
    elif value.startswith('"') and value.endswith('"') and not re.match(r'"[^"]*"\s', value):
        inner = value[1:-1].replace('"', "'")
    else:
        inner = value.replace('"', "'")
    has_an_open_quote = inner.count("'") % 2
    return "" if has_an_open_quote else f'"{inner}"'


@rule("macro-loop", Severity.ERROR, "macro")
def macro_loop(subject: Subject) -> Iterator[Problem]:
    """Macros refer to each other in a circle.

    `condor_submit` and DAGMan never finish expanding them. A macro may refer to itself directly,
    which means its earlier value.

    Example:
        executable = job.sh
        name = $(arguments).txt
        arguments = $(name)
        queue
    """
    for refusal in subject.refusals(Why.MACRO_LOOP):
        cause = "condor_submit would never finish, because macros refer to each other in a circle."
        remedy = sentences("Break the circle.", DELETE if refusal.statement else "")
        yield _at_the_refusal(refusal, cause, remedy)


@rule("command-not-run", Severity.UNKNOWN, "command")
def command_not_run(subject: Subject) -> Iterator[Problem]:
    """The file takes its items or an include from a command.

    A check runs no command unless it is asked to, so that it is safe on any file.

    Example:
        executable = job.sh
        arguments = $(n)
        queue n from seq 3 |
    """
    for refusal in subject.refusals(Why.COMMAND_NOT_RUN):
        cause = "The file runs a command, and a check runs none unless it is asked to."
        yield _at_the_refusal(refusal, cause, f"Read the command first. {give('--run-commands')}")


@rule("unreadable-here", Severity.UNKNOWN, "refused")
def unreadable_here(subject: Subject) -> Iterator[Problem]:
    """`condor_submit` cannot finish on this machine.

    A command of the file's fails or prints no item, the file waits for a pipe, or a line is refused
    for want of a variable that is not set here. At the site it may work.

    Example for --run-commands:
        executable = job.sh
        arguments = $(dataset)
        queue dataset from list-datasets-of-the-site |
    """
    instead = f"For other items: {give(shlex.join(['--queue', '1']))}"
    for refusal in subject.refusals(Why.COMMAND_FAILED, Why.STALLED, Why.NO_JOBS):
        is_a_command = refusal.statement and refusal.statement.value.endswith("|")
        remedy = instead if refusal.statement and refusal.statement.loop else ""
        if refusal.why is Why.STALLED:
            yield _at_the_refusal(refusal, "condor_submit waits for a pipe or a command.", "")
        elif refusal.why is Why.COMMAND_FAILED or is_a_command:
            said = refusal.detail or "It prints no item."
            yield _at_the_refusal(refusal, f"The command does not work here: {said}", remedy)
    for refusal in subject.refusals(Why.INVALID):
        if name := _unset_variable(refusal):
            cause = f"Without the variable {name}, condor_submit refuses it: {refusal.detail}"
            yield _at_the_refusal(refusal, cause, f"Run: export {name}=VALUE")


def _meant_as_executable(source: SubmitFile) -> Statement | None:
    alike = (each for each in source.statements if did_you_mean(each.name, ["executable"], 0.75))
    return next(alike, None)


@rule("no-executable", Severity.ERROR, "executable")
def no_executable(subject: Subject) -> Iterator[Problem]:
    """The description names no executable.

    Only `condor_submit -interactive` does without one.

    Example:
        executible = job.sh
        queue
    """
    for refusal in subject.refusals(Why.NO_EXECUTABLE):
        source = refusal.submission.source
        if statement := _meant_as_executable(source):
            if has_no_break_space(source, statement.first):
                continue
            remedy = write(f"executable = {statement.value}")
            if statement.key == "executable":
                remedy = "Give it a value, above the queue statement."
            yield at(source, statement, "The file names no executable.", remedy)
        elif not source.get("shell") and (source.get("arguments") or not source.queues):
            yield at(source, None, "The file names no executable.", add("executable = PROGRAM"))


@rule("no-program-to-check", Severity.UNKNOWN, "executable")
def no_program_to_check(subject: Subject) -> Iterator[Problem]:
    """The description is for an interactive job, or has `shell`, which HTCondor 23 lacks.

    Neither makes a job here.

    Example:
        request_cpus = 2
        queue
    """
    for refusal in subject.refusals(Why.NO_EXECUTABLE):
        source = refusal.submission.source
        is_misspelt = _meant_as_executable(source)
        if shell := source.get("shell"):
            cause = "The HTCondor here is too old for the command `shell`."
            yield at(source, shell, cause, give("--runtime 25"))
        elif source.queues and not source.get("arguments") and not is_misspelt:
            cause = "The file names no executable, which suits only condor_submit -interactive."
            yield at(source, None, cause, f"To check the rest: {add('executable = /bin/true')}")


@rule("no-queue", Severity.ERROR, "queue")
def no_queue(subject: Subject) -> Iterator[Problem]:
    """A submit file has no queue statement.

    It makes no job. A DAG's node needs none.

    Example:
        executable = job.sh
    """
    source = subject.work.source
    is_misspelt = any(subject.refusals(Why.INVALID))
    if not (subject.work.is_dag or subject.work.submissions[0].source.queues or is_misspelt):
        cause = "The file has no queue statement, so it makes no job."
        yield Problem(source, None, cause, add("queue"))


@rule("no-jobs", Severity.ERROR, "input")
def no_jobs(subject: Subject) -> Iterator[Problem]:
    """The queue statement makes no job.

    Its count is 0, its list is empty, or its pattern matches no file.

    Example:
        executable = job.sh
        queue 0
    """
    for refusal in subject.refusals(Why.NO_JOBS):
        statement = refusal.statement
        loop = statement.loop if statement else None
        if refusal.submission.comes_later or subject.files.pattern_of_the_site(refusal):
            continue
        if not loop:
            yield _at_the_refusal(refusal, "The file queues no job.", write("queue 1"))
        elif statement and not statement.value.endswith("|"):
            why = "no file matches" if loop.mode == "matching" else "there is no item in"
            yield _at_the_refusal(refusal, f"The file queues no job: {why} {loop.items}.", "")


@rule("blank-item", Severity.WARNING, "queue")
def blank_item(subject: Subject) -> Iterator[Problem]:
    """A list of items has a blank line.

    HTCondor queues a job for it, with empty values. So it does for a spreadsheet's empty row, which
    has only commas.

    Example:
        ==> job.sub <==
        executable = job.sh
        arguments = $(name)
        queue name from names.txt
        ==> names.txt <==
        first

        second
    """
    cause = "HTCondor queues a job for this blank line, with empty values."
    for file in subject.work.item_lists:
        if blank := _first_blank(file.lines[:-1], 1):
            yield Problem(file, blank, cause, run("sed", "-i", r"/^[[:space:],]*$/d", file.name))
    for source in subject.sources:
        for queue in source.queues:
            is_a_table = queue.loop and queue.loop.mode == "from" and queue.loop.has_items_below
            if is_a_table and (blank := _first_blank(source.lines_of(queue), queue.first)):
                yield Problem(source, blank, cause, DELETE)


def _first_blank(lines: list[str], first_number: int) -> int | None:
    numbered = enumerate(lines, first_number)
    blanks = (number for number, line in numbered if re.fullmatch(r"[\s,]*", line))
    return next(blanks, None)
