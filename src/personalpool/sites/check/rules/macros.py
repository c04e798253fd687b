"""Macros and environment variables that would be empty."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from personalpool.errors import OptionError
from personalpool.sites.check.dry_run import variables_of_dagman
from personalpool.sites.check.rules.base import (
    Problem,
    Severity,
    add,
    at,
    give,
    in_dag,
    replace_word,
    rule,
    sentences,
    with_value,
    write,
)
from personalpool.sites.check.rules.commands import known_commands
from personalpool.sites.check.subject import Subject
from personalpool.sites.check.work import Submission
from personalpool.spec.names import did_you_mean
from personalpool.workfiles import macros
from personalpool.workfiles.dag import DagFile
from personalpool.workfiles.graph import Dag
from personalpool.workfiles.submit import QUEUE, Statement, SubmitFile, canonical

_BUILT_IN = (
    *("Process", "ProcId", "Cluster", "ClusterId", "Step", "Row", "ItemIndex", "JobId", "Node"),
    *("Year", "Month", "Day", "SUBMIT_FILE", "SUBMIT_TIME", "DOLLAR", "IsLinux", "IsWindows"),
    *("Item", "CondorVersion", "CondorPlatform", "request_cpus", "request_memory", "request_disk"),
    "TILDE",  # a setting wherever there is an account `condor`
)
_OF_A_NODE = (*variables_of_dagman(""), "DAG_PARENT_NAMES")  # dagman_submit.cpp
# What condor_submit_dag gives DAGMan of the user's environment. (dagman_utils.cpp)
_PASSED_TO_DAGMAN = (
    *("CONDOR_CONFIG", "_CONDOR_*", "PATH", "PYTHONPATH", "PERL*", "PEGASUS_*", "TZ", "HOME"),
    *("USER", "LANG", "LC_ALL", "BEARER_TOKEN", "BEARER_TOKEN_FILE"),
)
_BOOLEANS = ("true", "false", "t", "f", "0", "1")
# As difflib measures it. A definition that nothing uses is the likelier to have been meant.
_NEAR, _NEAR_AN_UNUSED_ONE = 0.8, 0.55


def _defined_in(source: SubmitFile) -> list[str]:
    names = []
    for statement in source.statements:
        names += statement.variables if statement.name == QUEUE else [statement.name]
    return names


def _needed_from_outside(
    subject: Subject, source: SubmitFile, is_a_node: bool
) -> dict[str, Statement]:
    """The macros that a file uses and does not define, each with its first use."""
    if source.has_includes or "$" not in source.text:
        return {}
    tested = re.findall(r"(?im)^\s*(?:el)?if\W+defined\s+([\w.]+)", source.text)
    names = [*_BUILT_IN, *_defined_in(source), *tested]
    if is_a_node:
        names += _OF_A_NODE
    known = {re.sub(r"^\+", "my.", name.lower()) for name in names}
    uses: dict[str, Statement] = {}
    for statement in source.statements:
        for name in macros.required(statement.value):
            if name.lower() not in known and not subject.site.has_setting(name):
                uses.setdefault(name, statement)
    return uses


def _defines(submission: Submission, name: str) -> bool:
    return name.lower() in map(str.lower, submission.variables)


def _left_to_a_dag(subject: Subject, source: SubmitFile) -> dict[str, DagFile]:
    """For a submit file that is checked on its own, the macros that a DAG nearby would give it."""
    if subject.work.is_dag:
        return {}
    dags: dict[str, DagFile] = {}
    for dag in _dags_near(source):
        if source.path.name not in dag.text:  # which saves parsing it
            continue
        named = (each.names_a_file for each in dag.statements)
        if any(word and Path(word.path).name == source.path.name for word in named):
            variables = (each.variables for each in dag.statements if each.command == "VARS")
            names = itertools.chain(_OF_A_NODE, *variables)
            dags |= dict.fromkeys(map(str.lower, names), dag)
    return dags


def _dags_near(source: SubmitFile) -> Iterator[DagFile]:
    for folder in dict.fromkeys([Path.cwd(), *source.path.parents[:2]]):
        for path in sorted(glob.glob("*.dag", root_dir=folder)):
            if os.path.isfile(folder / path):  # a pipe would never end
                with contextlib.suppress(OptionError):
                    yield DagFile.read(folder / path)


@rule("undefined-macro", Severity.WARNING, "macro")
def undefined_macro(subject: Subject) -> Iterator[Problem]:
    """Nothing defines a macro.

    HTCondor puts nothing in its place, without a word. If it may be empty, write `$(name:)`.

    Example:
        executable = job.sh
        arguments = $(Proces)
        queue
    """
    for source, submissions in subject.sources.items():
        uses = _needed_from_outside(subject, source, is_a_node=subject.work.is_dag)
        left_to_a_dag = _left_to_a_dag(subject, source) if uses else {}
        for name, use in uses.items():
            if name.lower() in left_to_a_dag:
                continue
            without = [each for each in submissions if not _defines(each, name)]
            others_define_it = len(without) < len(submissions)
            for submission in without:
                yield _undefined(name, use, submission, others_define_it)


def _unused_of(names: Iterable[str], source: SubmitFile) -> list[str]:
    text = source.text.lower()
    return [name for name in names if f"({name.lower()}" not in text]


def _undefined(
    name: str, use: Statement, submission: Submission, others_define_it: bool
) -> Problem:
    source, node = submission.source, submission.node
    near = did_you_mean(name, _unused_of(submission.variables, source), _NEAR_AN_UNUSED_ONE)
    if near and (statement := submission.variables[near].statement):
        cause = f"{source.name}:{use.first} uses $({name}), and this defines {near}."
        line = re.sub(rf"(?<=\s){re.escape(near)}(?=\s*=)", name, statement.line.text)
        return in_dag(statement, cause, sentences(f"Did you mean {name}?", write(line)))
    if node and others_define_it:
        cause = f"Node {submission.name} does not define $({name}), so that is empty."
        return in_dag(node.statement, cause, add(f'VARS {node.statement.name} {name}="VALUE"'))
    if not node and name.upper() in map(str.upper, _OF_A_NODE):
        remedy = f"Only a DAG's node has it. Check the DAG, or: {give(f'{name}=VALUE')}"
    elif near := _nearest_macro(name, use, submission):
        value = replace_word(use.value, f"({name}", f"({near}")
        line = write(f"queue {value}") if use.name == QUEUE else with_value(use, value)
        remedy = sentences(f"Did you mean $({near})?", line if use.name else "")
    elif node:
        remedy = add(f"{name} = VALUE")
    else:
        remedy = f"Define it, or: {give(f'{name}=VALUE')}"
    return at(source, use, f"Nothing defines the macro $({name}), so it is empty.", remedy)


def _nearest_macro(name: str, use: Statement, submission: Submission) -> str:
    source = submission.source
    commands = set(map(canonical, known_commands()))
    defined = [each for each in _defined_in(source) if each and each != use.name]
    own = [each for each in defined if canonical(each) not in commands and each[0] != "+"]
    built_in = (*_BUILT_IN, *_OF_A_NODE) if submission.node else _BUILT_IN
    near = did_you_mean(name, [*built_in, *defined, *submission.variables], _NEAR)
    return near or did_you_mean(name, _unused_of(own, source), _NEAR_AN_UNUSED_ONE)


@rule("macro-of-a-dag", Severity.NOTE, "macro")
def macro_of_a_dag(subject: Subject) -> Iterator[Problem]:
    """A node's submit file is checked on its own, and a DAG nearby defines its macro.

    Here the macro is empty. Check the DAG to see the jobs as they will be.

    Example:
        ==> fit.sub <==
        executable = job.sh
        arguments = $(sample)
        queue
        ==> work.dag <==
        JOB fit fit.sub
        VARS fit sample="north"
    """
    if subject.work.is_dag:
        return
    [submission] = subject.work.submissions
    source = submission.source
    uses = _needed_from_outside(subject, source, is_a_node=False)
    left_to_a_dag = _left_to_a_dag(subject, source) if uses else {}
    for name, use in uses.items():
        dag = left_to_a_dag.get(name.lower())
        if dag and not _defines(submission, name):
            cause = f"$({name}) has its value only when {dag.name} submits this file."
            yield at(source, use, cause, f"Check {dag.name}, or: {give(f'{name}=VALUE')}")


def _variables_in(source: SubmitFile) -> Iterator[tuple[Statement, str]]:
    if "$ENV" in source.text:
        for statement in source.statements:
            yield from ((statement, name) for name in macros.environment_variables(statement.value))


def _set_by(dag: Dag | None) -> set[str]:
    if not dag:
        return set()
    lines = (each.line.text for each, _ in dag.statements if each.command == "ENV")
    return {name for line in lines for name in re.findall(r"(\w+)=", line)}


@rule("unset-variable", Severity.WARNING, "macro")
def unset_variable(subject: Subject) -> Iterator[Problem]:
    """`$ENV(NAME)` names a variable that is not set here.

    HTCondor puts the word UNDEFINED in its place, so the check may be of another job than the site
    would get.

    Example:
        executable = job.sh
        arguments = $ENV(RUN_NUMBER)
        queue
    """
    for source, submissions in subject.sources.items():
        for statement, name in _variables_in(source):
            if name not in os.environ and name not in _set_by(submissions[0].dag):
                cause = f"The variable {name} is not set here, so $ENV({name}) is UNDEFINED."
                yield at(source, statement, cause, f"Run: export {name}=VALUE")


@rule("variable-not-passed", Severity.WARNING, "dag")
def variable_not_passed(subject: Subject) -> Iterator[Problem]:
    """A DAG's node takes a variable that DAGMan does not have.

    DAGMan submits the nodes, and gets only a few of your variables, such as `PATH` and `HOME`. So
    `getenv = NAME` and `$ENV(NAME)` lose it, though the same file works on its own.

    Example:
        ==> work.dag <==
        JOB fit fit.sub
        ==> fit.sub <==
        executable = job.sh
        getenv = FRAME_HOST
        queue
    """
    of_the_site = subject.site.listed("DAGMAN_MANAGER_JOB_APPEND_GETENV")
    if [word.lower() for word in of_the_site] == ["true"]:
        return
    passed = {
        dag: [*_PASSED_TO_DAGMAN, *of_the_site, *_passed_by(dag)] for dag in subject.work.dags
    }
    for source, submissions in subject.sources.items():
        wanted = [*_variables_in(source), *_named_by_getenv(source)]
        first_nodes = {each.dag: each.node for each in reversed(submissions)}
        for (statement, name), (dag, node) in itertools.product(wanted, first_nodes.items()):
            if dag and node and not any(fnmatch.fnmatch(name, each) for each in passed[dag]):
                cause = f"{source.name}:{statement.first} takes {name}, which DAGMan does not get."
                line = node.statement.line.first if node.statement.file is dag.file else None
                yield Problem(dag.file, line, cause, add(f"ENV GET {name}"))


def _named_by_getenv(source: SubmitFile) -> Iterator[tuple[Statement, str]]:
    if getenv := source.get("getenv"):
        for word in re.split(r"[\s,;]+", getenv.value):
            if re.fullmatch(r"\w+", word) and word.lower() not in _BOOLEANS:
                yield getenv, word


def _passed_by(dag: Dag) -> Iterator[str]:
    yield from _set_by(dag)
    for statement, _ in dag.statements:
        if statement.command == "ENV" and statement.name.upper() == "GET":
            yield from (name for word in statement.words[1:] for name in word.written.split(","))
