"""Asking `condor_dag_checker` whether DAGMan can read a DAG. It needs no daemon."""

from __future__ import annotations

import json
import os
from typing import NamedTuple

from personalpool.htcondor.tools import Tools
from personalpool.workfiles.dag import DagFile, DagStatement
from personalpool.workfiles.graph import Dag

_TOOL = "condor_dag_checker"
_SECONDS = 60


class SyntaxProblem(NamedTuple):
    reason: str  # in HTCondor's words
    file: DagFile
    line: int | None
    statement: DagStatement | None


def can_ask(tools: Tools) -> bool:
    """HTCondor 23 has no such tool."""
    return os.path.exists(tools.runtime.program(_TOOL))


def problems(dag: Dag, tools: Tools) -> list[SyntaxProblem]:
    """A file with an encoding that HTCondor cannot read is left to the rule for that."""
    if any(file.saved is not None and not file.is_readable_as_saved for file in dag.files):
        return []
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
