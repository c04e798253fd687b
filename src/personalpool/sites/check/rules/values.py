"""Values that HTCondor accepts, and reads in another way than they were meant."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from personalpool.sites.check.dry_jobs import Why
from personalpool.sites.check.rules.base import (
    Problem,
    Severity,
    at,
    replace_word,
    rule,
    sentences,
    with_value,
)
from personalpool.sites.check.subject import Subject
from personalpool.workfiles.submit import Statement, SubmitFile

_PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_QUOTED = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'""")
_SHELLS_MACRO = re.compile(r"\$(?:\{(\w+)\}|(\w+)\b(?!\())")
_JOB_NUMBERS = ("process", "procid", "cluster", "clusterid", "item")
_OPERATOR = re.compile(r"(?:^|(?<=[\s\"]))(\d?>>?\S*|&>|<|\|\|?|&&|;|`.*`)(?=[\s\"]|$)")
_VARIABLE = re.compile(r"(?<![$\\])\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*)\b(?!\())")
_SHELL = re.compile(r"(^|[\s/\"])(ba|z|t?c|da|k)?sh\s+-\w*c\b")
_RUNS_CODE = re.compile(r"\b(python[\d.]*|perl|ruby|Rscript)\s+-\w*[ce]\s")
# A bare number below the limit was meant in a larger unit than the one that HTCondor takes.
_SMALLEST = {"requestmemory": (65, "MB"), "requestdisk": (50_000, "KB")}
_MOST_LIKELY_GB = 100


def plain_characters(value: str) -> str:
    return value.translate(_PLAIN)


def without_comment(value: str) -> str:
    if "#" not in value:
        return value
    comment = re.search(r"(^|\s+)#", _QUOTED.sub(lambda quoted: "_" * len(quoted[0]), value))
    return value[: comment.start()] if comment else value


def _accepted(subject: Subject, *keys: str) -> Iterator[tuple[SubmitFile, Statement]]:
    """The assignments that condor_submit did not refuse. With `keys`, only of those commands."""
    refused = {(each.submission.source, each.statement) for each in subject.refusals(Why.INVALID)}
    for file, statement in subject.assignments:
        is_wanted = not keys or statement.key in keys
        if is_wanted and "\n" not in statement.value and (file, statement) not in refused:
            yield file, statement


@rule("comment-after-value", Severity.WARNING, "submit")
def comment_after_value(subject: Subject) -> Iterator[Problem]:
    """A comment follows a value.

    HTCondor takes it for part of the value. A comment needs a line of its own.

    Example:
        executable = job.sh
        arguments = 12  # steps
        queue
    """
    for file, statement in _accepted(subject):
        if (plain := without_comment(statement.value)) != statement.value:
            cause = "HTCondor takes what follows # here as part of the value."
            yield at(file, statement, cause, with_value(statement, plain))


@rule("typographic-character", Severity.WARNING, "submit")
def typographic_character(subject: Subject) -> Iterator[Problem]:
    """A value has a word processor's quote or dash.

    It looks like the plain one, and neither HTCondor nor the job takes it for that.

    Example:
        executable = job.sh
        arguments = <U+2013>v
        queue
    """
    for file, statement in _accepted(subject):
        if (plain := plain_characters(statement.value)) != statement.value:
            cause = "The value has a word processor's quote or dash."
            yield at(file, statement, cause, with_value(statement, plain))


def is_a_macro(file: SubmitFile, name: str) -> bool:
    loops = (variable.lower() for queue in file.queues for variable in queue.variables)
    return name.lower() in (*_JOB_NUMBERS, *loops)


def _reaches_a_shell(subject: Subject, file: SubmitFile, statement: Statement) -> bool:
    job = subject.first_jobs.get(file)
    program = os.path.basename(job.text("cmd") if job else file.value("executable"))
    is_a_command = statement.key in ("arguments", "args")
    command = program + " " + statement.value.lstrip('"')
    is_code = _SHELL.search(command) or _RUNS_CODE.search(command)
    return statement.key == "shell" or bool(is_a_command and is_code)


@rule("shell-style-macro", Severity.WARNING, "submit")
def shell_style_macro(subject: Subject) -> Iterator[Problem]:
    """A macro is written as in a shell.

    HTCondor expands only `$(Name)`, so `$Process` and `${Process}` stay as they are.

    Example:
        executable = job.sh
        arguments = ${Process}
        queue
    """
    for file, statement in _accepted(subject):
        for found in _SHELLS_MACRO.finditer(statement.value):
            name = found[1] or found[2]
            if is_a_macro(file, name) and not _reaches_a_shell(subject, file, statement):
                value = replace_word(statement.value, found[0], f"$({name})")
                cause = f"{found[0]} is no macro, so it stays as it is."
                yield at(file, statement, cause, with_value(statement, value))


def _shell_variables(file: SubmitFile, value: str) -> list[re.Match[str]]:
    return [each for each in _VARIABLE.finditer(value) if not is_a_macro(file, each[1] or each[2])]


def _from_here(statement: Statement, variable: re.Match[str]) -> str:
    value = replace_word(statement.value, variable[0], f"$ENV({variable[1] or variable[2]})")
    advice = "Use it in the job's script. Or, for its value where the job is submitted:"
    return sentences(advice, with_value(statement, value))


@rule("shell-syntax-in-arguments", Severity.WARNING, "submit")
def shell_syntax_in_arguments(subject: Subject) -> Iterator[Problem]:
    """The arguments have a redirection, a pipe or a variable.

    No shell reads them, so the program gets those characters as they stand. That is fine if the
    program is a shell with `-c`.

    Example:
        executable = job.sh
        arguments = data.csv > result.txt
        queue
    """
    for file, statement in _accepted(subject, "arguments", "args"):
        if _reaches_a_shell(subject, file, statement):
            continue
        value = without_comment(statement.value)
        unquoted = re.sub("'[^']*'", lambda quoted: "_" * len(quoted[0]), value)
        if operator := _OPERATOR.search(unquoted):
            before = value[: operator.start()].rstrip() + ('"' if value.startswith('"') else "")
            advice = "Put that into a script, or name a stream's file in output or input."
            word, remedy = operator[0], sentences(advice, with_value(statement, before))
        elif variables := _shell_variables(file, unquoted):
            word, remedy = variables[0][0], _from_here(statement, variables[0])
        else:
            continue
        cause = f"No shell reads the arguments, so the job gets {word} as it stands."
        yield at(file, statement, cause, remedy)


@rule("single-quotes-in-arguments", Severity.WARNING, "submit")
def single_quotes_in_arguments(subject: Subject) -> Iterator[Problem]:
    """Single quotes are meant to keep words together, and the value has no double quotes.

    HTCondor then splits it at every space, and passes the quotes on.

    Example:
        executable = job.sh
        arguments = --title 'two words'
        queue
    """
    for file, statement in _accepted(subject, "arguments", "args"):
        value = without_comment(statement.value)
        if not value.startswith(('"', "$")) and re.search(r"(^|[\s=])'[^']*\s[^']*'", value):
            cause = "Single quotes keep words together only within double quotes."
            inner = value.replace('\\"', '""')  # each way has its own escape for a double quote
            yield at(file, statement, cause, with_value(statement, f'"{inner}"'))


@rule("environment-without-quotes", Severity.WARNING, "submit")
def environment_without_quotes(subject: Subject) -> Iterator[Problem]:
    """Several variables are set without double quotes around them all.

    Only the first is set, and its value is the whole rest of the line.

    Example:
        executable = job.sh
        environment = THREADS=1 SEED=2
        queue
    """
    for file, statement in _accepted(subject, "environment", "env"):
        value = without_comment(statement.value)
        if ";" in value.rstrip(";") or not re.match(r"\w+=", value):
            continue  # semicolons are the older way to set several
        first, *lost = re.split(r"\s+(?=[A-Za-z_]\w*=)", value.rstrip(";"))
        if lost:
            name = lost[0].partition("=")[0]
            cause = f"Without double quotes, {name} is part of the value before it, and not set."
            together = " ".join(map(_as_one_word, (first, *lost)))
            yield at(file, statement, cause, with_value(statement, f'"{together}"'))


def _as_one_word(assignment: str) -> str:
    name, _, value = assignment.partition("=")
    value = value.strip("\"'").replace('"', '""')
    if re.search(r"[\s']", value):
        value = "'" + value.replace("'", "''") + "'"
    return f"{name}={value}"


@rule("variable-in-environment", Severity.WARNING, "submit")
def variable_in_environment(subject: Subject) -> Iterator[Problem]:
    """The environment refers to a variable as a shell would.

    No shell reads it, so `$PATH` stays as it is.

    Example:
        executable = job.sh
        environment = "PATH=/opt/bin:$PATH"
        queue
    """
    for file, statement in _accepted(subject, "environment", "env"):
        if variables := _shell_variables(file, statement.value):
            variable = variables[0]
            cause = f"No shell reads the environment, so {variable[0]} stays as it is."
            yield at(file, statement, cause, _from_here(statement, variable))


@rule("unquoted-text", Severity.WARNING, "submit")
def unquoted_text(subject: Subject) -> Iterator[Problem]:
    """An attribute's text has no quotes.

    The value is an expression, in which a bare word is the name of another attribute. That is what
    `+Mem = MemoryUsage` means, so the rule spares a name like that unless the site wants text.

    Example:
        executable = job.sh
        +ProjectName = MyProject
        queue
    """
    of_the_site = {f"+{name.lower()}" for name in subject.site.job_attributes}
    for file, statement in _accepted(subject):
        word = statement.value
        if not statement.key.startswith("+") or not re.fullmatch(r"[A-Za-z][\w.-]*", word):
            continue
        job = subject.first_jobs.get(file)
        is_reserved = re.fullmatch(r"(?i)true|false|undefined|error|(my|target)\..*", word)
        is_the_jobs = job and job.raw(word.lower()) and f"+{word.lower()}" != statement.key
        if is_reserved or is_the_jobs:
            continue
        looks_like_an_attribute = re.fullmatch(r"[A-Z]\w*[a-z]\w*", word)
        if statement.key in of_the_site or not looks_like_an_attribute:
            cause = f"Without quotes, {word} is the name of an attribute, and not text."
            yield at(file, statement, cause, with_value(statement, f'"{word}"'))


@rule("request-without-unit", Severity.WARNING, "request")
def request_without_unit(subject: Subject) -> Iterator[Problem]:
    """A small request has no unit.

    Memory is then in MB and disk in KB, which is far less than was meant.

    Example:
        executable = job.sh
        request_memory = 4
        queue
    """
    for file, statement in _accepted(subject, *_SMALLEST):
        job = subject.first_jobs.get(file)
        has_macros = "$" in statement.value and not re.search(r"[A-Za-z]\s*$", statement.value)
        value = job.raw(statement.key) if job and has_macros else statement.value
        limit, unit = _SMALLEST[statement.key]
        if re.fullmatch(r"\d+(\.\d*)?", value) and 0 < float(value) < limit:
            likely = "GB" if float(value) <= _MOST_LIKELY_GB else "MB"
            cause = f"Without a unit, {statement.name} is in {unit}, so this is {value} {unit}."
            yield at(file, statement, cause, with_value(statement, f"{statement.value}{likely}"))
