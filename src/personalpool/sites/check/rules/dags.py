"""A DAG's own lines, and the order of its nodes."""

from __future__ import annotations

import graphlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from personalpool.jobs.explain import scripts
from personalpool.sites.check.dag_syntax import SyntaxProblem
from personalpool.sites.check.rules.base import (
    DELETE,
    Problem,
    Severity,
    add,
    in_dag,
    rule,
    run,
    sentences,
    write,
)
from personalpool.sites.check.rules.reading import NO_BREAK_SPACE, has_no_break_space
from personalpool.sites.check.rules.values import plain_characters
from personalpool.sites.check.subject import Subject
from personalpool.sites.check.work import Submission
from personalpool.spec.names import did_you_mean
from personalpool.workfiles.dag import COMMANDS, NODE_COMMANDS, DagStatement
from personalpool.workfiles.graph import Node
from personalpool.workfiles.text import shown

# The kinds of node to which DAGMan refuses to apply a command. condor_dag_checker lets these pass.
_SPECIAL = ("FINAL", "SERVICE", "PROVISIONER")
_NOT_FOR: dict[str, tuple[str, ...]] = dict.fromkeys(
    ("RETRY", "PRIORITY", "CATEGORY", "SAVE_POINT_FILE", "DONE"), _SPECIAL
)
_NOT_FOR |= {"ABORT_DAG_ON": ("FINAL",)}


@rule("invalid-dag", Severity.ERROR, "dag")
def invalid_dag(subject: Subject) -> Iterator[Problem]:
    """DAGMan cannot read a line.

    `condor_dag_checker` decides that, and the finding has its words. HTCondor 23 has no such tool,
    so there a DAG's syntax is not checked.

    Example:
        ==> work.dag <==
        JOB fit fit.sub
        RETRY fit 3 # thrice
        ==> fit.sub <==
        executable = job.sh
        queue
    """
    # The checker complains of these files too, and opens no other.
    unread = {each.statement for dag in subject.work.dags for each in dag.unread}
    has_invisible_names = any(NO_BREAK_SPACE in file.text for file in subject.work.dag_files)
    for problem in subject.syntax_problems or ():
        is_a_consequence = has_invisible_names and "undefined node" in problem.reason
        is_said = problem.statement in unread or has_no_break_space(problem.file, problem.line)
        if not is_said and not is_a_consequence:
            cause = f"DAGMan would refuse it: {problem.reason}"
            yield Problem(problem.file, problem.line, cause, _remedy(problem))
    for (statement, path, error), _ in subject.work.unread:
        if os.path.lexists(path):
            yield in_dag(statement, error.what, error.remedy)


def _remedy(problem: SyntaxProblem) -> str:
    statement = problem.statement
    if not statement:
        return ""
    text = statement.line.text
    if comment := next((word for word in statement.words if word.written.startswith("#")), None):
        return sentences(
            "A comment needs a line of its own.", write(text[: comment.start].rstrip())
        )
    if plain_characters(text) != text:
        return write(plain_characters(text))
    if statement.command not in COMMANDS:
        first = text.split()[0]
        near = "JOB" if statement.command == "NODE" else did_you_mean(statement.command, COMMANDS)
        if not near:
            return DELETE
        return sentences(f"Did you mean {near}?", write(near + text[len(first) :]))
    if statement.command == "REJECT":
        return DELETE
    if "EXTERNAL" in problem.reason:
        return write(f"SUBDAG EXTERNAL {text.split(maxsplit=1)[-1]}")
    return _nearest_nodes(statement, problem.reason) if "undefined node" in problem.reason else ""


def _nearest_nodes(statement: DagStatement, reason: str) -> str:
    defining = (*NODE_COMMANDS, "SPLICE")
    names = [each.name for each in statement.file.statements if each.command in defining]
    unknown = set(re.split(r"[\s,\[\]]+", reason.partition("undefined node")[2])) - set(names)
    near = {
        word: did_you_mean(word.name, names) for word in statement.words if word.name in unknown
    }
    if not near or not all(near.values()):
        return "Define the node with a JOB line."
    lines = statement.file.with_words(near)
    return sentences(
        f"Did you mean {', '.join(near.values())}?", write(lines.get(statement.line, ""))
    )


@rule("empty-dag", Severity.WARNING, "dag")
def empty_dag(subject: Subject) -> Iterator[Problem]:
    """A DAG has no node.

    It runs nothing. Most often the program that writes the DAG has failed.

    Example:
        ==> work.dag <==
        # Written by make_dag.py
    """
    if subject.syntax_problems or subject.work.unread:
        return
    for dag in subject.work.dags:
        if not dag.nodes and dag not in subject.work.late_dags:
            yield Problem(dag.file, None, "The DAG has no node.", add("JOB NAME FILE"))


@rule("command-for-special-node", Severity.ERROR, "dag")
def command_for_special_node(subject: Subject) -> Iterator[Problem]:
    """A command names a FINAL, SERVICE or PROVISIONER node, to which it does not apply.

    DAGMan refuses the DAG as it starts.

    Example:
        ==> work.dag <==
        JOB fit fit.sub
        FINAL tidy fit.sub
        RETRY tidy 2
        ==> fit.sub <==
        executable = job.sh
        queue
    """
    for file in subject.work.dag_files:
        kinds = {each.name: each.command for each in file.statements if each.command in _SPECIAL}
        for statement in file.statements:
            if (kind := kinds.get(statement.name)) in _NOT_FOR.get(statement.command, ()):
                cause = f"DAGMan would refuse it: {statement.command} is not for a {kind} node."
                yield in_dag(statement, cause, DELETE)


@rule("dag-cycle", Severity.ERROR, "dag")
def dag_cycle(subject: Subject) -> Iterator[Problem]:
    """Nodes wait for each other in a circle.

    None of them can ever run.

    Example:
        ==> work.dag <==
        JOB A fit.sub
        JOB B fit.sub
        PARENT A CHILD B
        PARENT B CHILD A
        ==> fit.sub <==
        executable = job.sh
        queue
    """
    for dag in subject.work.dags:
        sorter = graphlib.TopologicalSorter[object]()
        for node in dag.nodes:
            sorter.add(node, *node.dependencies)
        for dependency in {each for node in dag.nodes for each in node.dependencies}:
            sorter.add(dependency, *dependency.parents)
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            circle = error.args[1][1:]
            names = [each.name for each in circle if isinstance(each, Node)]
            statements = [each.statement for each in circle if not isinstance(each, Node)]
            last = max(statements, key=lambda statement: statement.line.first)
            lines = ", ".join(str(n) for n in sorted({each.line.first for each in statements}))
            is_one_edge = sum(map(len, last.parents_and_children)) == 2
            remedy = sentences(f"Its edges are in lines {lines}.", DELETE if is_one_edge else "")
            yield in_dag(last, f"The DAG has a cycle: {' -> '.join([*names, names[0]])}.", remedy)


@rule("script-cannot-start", Severity.ERROR, "dag")
def script_cannot_start(subject: Subject) -> Iterator[Problem]:
    """A PRE or POST script has no execute bit, or has Windows line ends.

    HTCondor gives a job's executable that bit, but DAGMan gives a script none.

    Example:
        ==> work.dag <==
        JOB fit fit.sub
        SCRIPT PRE fit prepare.sh
        ==> prepare.sh <==
        #!/bin/sh
        ==> fit.sub <==
        executable = job.sh
        queue
    """
    statements = {path: statement for statement, path, _ in subject.work.scripts()}
    for path, statement in statements.items():
        flaw = scripts.flaw(Path(subject.files.local(str(path))))
        if flaw and flaw.kind is scripts.FlawKind.NO_EXECUTE_BIT:
            cause = f"DAGMan could not start {shown(path)}, which has no execute bit."
            yield in_dag(statement, cause, run("chmod", "+x", shown(path)))
        elif flaw and flaw.kind is scripts.FlawKind.WINDOWS_LINE_ENDS:
            cause = f"DAGMan could not start {shown(path)}, which has Windows line ends (CRLF)."
            yield in_dag(statement, cause, run("sed", "-i", r"s/\r$//", shown(path)))


@rule("missing-edge", Severity.ERROR, "dag")
def missing_edge(subject: Subject) -> Iterator[Problem]:
    """A node reads a file that another makes, and neither waits for the other.

    It is held for want of that file or, worse, runs on an old one.

    Example:
        ==> work.dag <==
        JOB make make.sub
        JOB use use.sub
        ==> make.sub <==
        executable = job.sh
        transfer_output_files = table.csv
        queue
        ==> use.sub <==
        executable = job.sh
        transfer_input_files = table.csv
        queue
    """
    if not subject.work.is_dag:
        return
    for use in (*subject.files.inputs, *subject.files.executables):
        reader = use.job.submission
        makers = [each.job.submission for each in subject.files.makers_of(use.path)]
        # A PRE script may wait for the file, and a node that brings it back is updating it.
        if not makers or reader in makers or (reader.node and "PRE" in reader.node.scripts):
            continue
        pairs = [_in_one_dag(maker, reader) for maker in makers]
        if any(maker in node.parents for maker, node in pairs):  # which is quick to tell
            continue
        if not any(_are_ordered(*pair) for pair in pairs):
            maker, node = pairs[0]
            cause = (
                f"Node {reader.name} reads {shown(use.path)}, and does not wait for"
                f" {makers[0].name}, which makes it."
            )
            is_one_file = maker.statement.file is node.statement.file
            edge = f"PARENT {maker.statement.name} CHILD {node.statement.name}"
            remedy = add(edge) if is_one_file else "Add an edge between them."
            yield in_dag(node.statement, cause, remedy)


def _in_one_dag(first: Submission, second: Submission) -> tuple[Node, Node]:
    """The two, or the sub-DAGs that hold them."""
    pairs = zip(first.lineage, second.lineage, strict=False)
    return next((one, other) for one, other in pairs if one is not other)


def _are_ordered(first: Node, second: Node) -> bool:
    is_special = first.kind in _SPECIAL or second.kind in _SPECIAL
    return is_special or first in second.ancestors() or second in first.ancestors()
