"""Asking `condor_dag_checker` whether DAGMan can read a DAG. It needs no daemon."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from personalpool.htcondor.tools import Tools
from personalpool.workfiles.dag import DagFile, DagStatement
from personalpool.workfiles.graph import Dag

_TOOL = "condor_dag_checker"
_SECONDS = 60
_UNKNOWN_HERE = (
    "{} is not known at this line. Name a node below the INCLUDE that defines it,"
    " and a splice above every INCLUDE."
)


class SyntaxProblem(NamedTuple):
    reason: str  # in HTCondor's words
    file: DagFile
    line: int | None
    statement: DagStatement | None


def can_ask(tools: Tools) -> bool:
    """HTCondor 23 has no such tool."""
    return tools.runtime.find_program(_TOOL) is not None


def problems(dags: list[Dag], tools: Tools) -> Iterator[SyntaxProblem]:
    """Many nodes may be sub-DAGs of one file, which is asked about once."""
    for dag in {(dag.file.path, dag.folder): dag for dag in dags}.values():
        # Other rules report a wrong encoding, and a pipe, on which the tool would wait.
        is_garbled = any(
            file.saved is not None and not file.is_readable_as_saved for file in dag.files
        )
        if not is_garbled and not any(_is_special(each.path) for each in dag.unread):
            yield from _as_dagman_has_it(dag, _ask(dag, tools))


def _is_special(path: os.PathLike[str]) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def _as_dagman_has_it(dag: Dag, found: list[SyntaxProblem]) -> list[SyntaxProblem]:
    """The tool and DAGMan differ in two ways, and it is DAGMan that runs the DAG.

    The tool reads an INCLUDE among the nodes, and DAGMan after all of them, so a line may name
    other nodes. And only the tool takes an edge to a splice for one to its SERVICE nodes too.
    """
    has_includes = any(statement.command == "INCLUDE" for statement, _ in dag.statements)
    services = {node.statement.name for node in dag.nodes if node.kind == "SERVICE"}

    def holds(problem: SyntaxProblem) -> bool:
        if problem.statement and has_includes and "undefined node" in problem.reason:
            return problem.statement in dag.unknown_names
        if problem.statement and re.match("SERVICE node .* dependencies", problem.reason):
            return not services.isdisjoint(problem.statement.nodes_referred_to)
        return True

    if (found := list(filter(holds, found))) or not has_includes:
        return found
    return [
        SyntaxProblem(_UNKNOWN_HERE.format(name), statement.file, statement.line.first, statement)
        for statement, name in dag.unknown_names.items()
    ]


def _ask(dag: Dag, tools: Tools) -> list[SyntaxProblem]:
    done = tools.run(_TOOL, "-json", dag.file.path, cwd=dag.folder, timeout=_SECONDS)
    try:
        [answer] = json.loads(done.stdout, strict=False)
    except ValueError:
        reason = done.stderr.strip() or f"{_TOOL} exited with {done.returncode}"
        return [SyntaxProblem(reason, dag.file, None, None)]
    by_place = {
        (os.path.basename(statement.file.path), line): statement
        for statement, _ in (dag.statements[::-1] if answer.get("Errors") else ())
        for line in range(statement.line.first, statement.line.last + 1)
    }
    found = []
    for error in answer.get("Errors", ()):
        statement = by_place.get((os.path.basename(error["SourceFile"]), error["SourceLine"]))
        file, line = (statement.file, statement.line.first) if statement else (dag.file, None)
        found.append(SyntaxProblem(error["Reason"], file, line, statement))
    return found
