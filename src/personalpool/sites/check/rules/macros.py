"""Macros and environment variables that would be empty."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator

from personalpool.sites.check.dry_run import variables_of_dagman
from personalpool.sites.check.rules.base import (
    Problem,
    Severity,
    add,
    at,
    give,
    in_dag,
    rule,
    sentences,
    with_value,
    write,
)
from personalpool.sites.check.subject import Subject
from personalpool.sites.check.work import Submission
from personalpool.spec.names import did_you_mean
from personalpool.workfiles import macros
from personalpool.workfiles.graph import Dag
from personalpool.workfiles.submit import QUEUE, Statement, SubmitFile

_BUILT_IN = (
    *("Process", "ProcId", "Cluster", "ClusterId", "Step", "Row", "ItemIndex", "JobId", "Node"),
    *("Year", "Month", "Day", "SUBMIT_FILE", "SUBMIT_TIME", "DOLLAR", "IsLinux", "IsWindows"),
    *("Item", "CondorVersion", "CondorPlatform", "request_cpus", "request_memory", "request_disk"),
)
_OF_A_NODE = (*variables_of_dagman(""), "NODE_NAME", "MAX_RETRIES", "DAG_PARENT_NAMES")
# What condor_submit_dag gives DAGMan of the user's environment. (dagman_utils.cpp)
_PASSED_TO_DAGMAN = (
    *("CONDOR_CONFIG", "_CONDOR_*", "PATH", "PYTHONPATH", "PERL*", "PEGASUS_*", "TZ", "HOME"),
    *("USER", "LANG", "LC_ALL", "BEARER_TOKEN", "BEARER_TOKEN_FILE"),
)
_NEAR = 0.55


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
        if source.has_includes or "$" not in source.text:
            continue
        defined = [*_BUILT_IN, *(_OF_A_NODE if submissions[0].node else ())]
        for statement in source.statements:
            defined += statement.variables if statement.name == QUEUE else [statement.name]
        known = {re.sub(r"^\+", "my.", name.lower()) for name in defined}
        uses = {
            name: statement
            for statement in reversed(source.statements)
            for name in macros.required(statement.value)
            if name.lower() not in known and not subject.site.has_setting(name)
        }
        for name, statement in uses.items():
            without = [it for it in submissions if name.lower() not in map(str.lower, it.variables)]
            for submission in without:
                is_the_nodes_fault = len(without) < len(submissions)
                yield _undefined(name, statement, submission, defined, is_the_nodes_fault)


def _undefined(
    name: str, use: Statement, submission: Submission, defined: list[str], is_the_nodes_fault: bool
) -> Problem:
    source, node = submission.source, submission.node
    unused = [
        each for each in submission.variables if f"({each.lower()}" not in source.text.lower()
    ]
    near = did_you_mean(name, unused, _NEAR)
    if near and (statement := submission.variables[near].statement):
        cause = f"{source.name}:{use.first} uses $({name}), and this defines {near}."
        line = re.sub(rf"(?<=\s){re.escape(near)}(?=\s*=)", name, statement.line.text)
        return in_dag(statement, cause, sentences(f"Did you mean {name}?", write(line)))
    if node and is_the_nodes_fault:
        cause = f"Node {submission.name} does not define $({name}), so that is empty."
        return in_dag(node.statement, cause, add(f'VARS {node.statement.name} {name}="VALUE"'))
    remedy = add(f"{name} = VALUE") if node else f"Define it, or: {give(f'{name}=VALUE')}"
    if near := did_you_mean(name, [each for each in defined if each != use.name], _NEAR):
        value = re.sub(rf"\({re.escape(name)}\b", f"({near}", use.value)
        line = write(f"queue {value}") if use.name == QUEUE else with_value(use, value)
        remedy = sentences(f"Did you mean $({near})?", line if use.name else "")
    return at(source, use, f"Nothing defines the macro $({name}), so it is empty.", remedy)


def _variables_in(source: SubmitFile) -> Iterator[tuple[Statement, str]]:
    for statement in source.statements if "$ENV" in source.text else ():
        yield from ((statement, name) for name in macros.environment_variables(statement.value))


def _set_by(dag: Dag | None) -> set[str]:
    lines = (each.line.text for each, _ in (dag.statements if dag else ()) if each.command == "ENV")
    return {name for line in lines for name in re.findall(r"(\w+)=", line)}


@rule("unset-variable", Severity.WARNING, "macro")
def unset_variable(subject: Subject) -> Iterator[Problem]:
    """`$ENV(NAME)` names a variable that is not set here.

    It is empty, so the check may be of another job than the site would get.

    Example:
        executable = job.sh
        arguments = $ENV(RUN_NUMBER)
        queue
    """
    for source, submissions in subject.sources.items():
        for statement, name in _variables_in(source):
            if name not in os.environ and name not in _set_by(submissions[0].dag):
                cause = f"The variable {name} is not set here, so $ENV({name}) is empty."
                yield at(source, statement, cause, f"Run: export {name}=VALUE")


@rule("variable-not-passed", Severity.WARNING, "dag")
def variable_not_passed(subject: Subject) -> Iterator[Problem]:
    """A DAG's node takes a variable that DAGMan does not have.

    DAGMan submits the nodes, and gets only a few of your variables, such as `PATH` and `HOME`. So
    `getenv = NAME` and `$ENV(NAME)` give nothing, though the same file works on its own.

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
        wanted = list(_variables_in(source))
        if getenv := source.get("getenv"):
            names = (
                name for name in re.split(r"[\s,;]+", getenv.value) if re.fullmatch(r"\w+", name)
            )
            wanted += [
                (getenv, it) for it in names if it.lower() not in ("true", "false", "0", "1")
            ]
        for statement, name in wanted:
            for dag in dict.fromkeys(each.dag for each in submissions):
                if dag and not any(fnmatch.fnmatch(name, pattern) for pattern in passed[dag]):
                    cause = (
                        f"{source.name}:{statement.first} takes {name}, which DAGMan does not get."
                    )
                    yield Problem(dag.file, None, cause, add(f"ENV GET {name}"))


def _passed_by(dag: Dag) -> Iterator[str]:
    yield from _set_by(dag)
    for statement, _ in dag.statements:
        if statement.command == "ENV" and statement.name.upper() == "GET":
            yield from (name for word in statement.words[1:] for name in word.written.split(","))
