"""What is wrong with a DAG's own lines, and with the files that they name."""

from __future__ import annotations

import graphlib
import os
from collections.abc import Iterator
from pathlib import Path

from personalpool.htcondor.tools import Tools
from personalpool.jobs.explain import scripts
from personalpool.sites.check import dag_syntax, paths
from personalpool.sites.check.work import Work
from personalpool.sites.findings import Finding, Notes
from personalpool.sites.places import at_line
from personalpool.workfiles.dag import DagStatement
from personalpool.workfiles.graph import Dag
from personalpool.workfiles.text import shown


def look_at(work: Work, tools: Tools, notes: Notes) -> None:
    for dag in work.dags:
        if dag_syntax.can_ask(tools):
            for problem in dag_syntax.problems(dag, tools):
                cause = f"DAGMan would refuse it: {problem.reason}"
                notes.findings.add(at_line(problem.file, problem.line, "dag", cause, ""))
        else:
            notes.unchecked.append("The DAG's syntax, for which this HTCondor has no tool.")
        for finding in _cycle(dag):
            notes.findings.add(finding)
        _scripts(dag, work, notes)
        for statement, path in dag.named_files("CONFIG"):
            if not path.exists():
                _missing(statement, path, work, notes, may_be_made=False)
    for (statement, path, error), may_be_made in work.unread:
        if os.path.exists(path):
            notes.findings.add(_at(statement, error.what, error.remedy))
        else:
            _missing(statement, path, work, notes, may_be_made=may_be_made)


def _at(statement: DagStatement, cause: str, remedy: str) -> Finding:
    return at_line(statement.file, statement.line.first, "dag", cause, remedy)


def _cycle(dag: Dag) -> Iterator[Finding]:
    try:
        graphlib.TopologicalSorter({node: node.parents for node in dag.nodes}).prepare()
    except graphlib.CycleError as error:
        cause = f"The DAG has a cycle: {' -> '.join(node.name for node in error.args[1])}."
        yield _at(error.args[1][0].statement, cause, "Remove one of its dependencies.")


def _scripts(dag: Dag, work: Work, notes: Notes) -> None:
    for node in dag.nodes:
        for when, statement in () if node.is_done else node.scripts.items():
            assert statement.script
            path = node.folder / statement.script.program.written
            flaw = scripts.flaw(path)
            if not path.exists():
                _missing(statement, path, work, notes, may_be_made=when != "PRE")
            elif flaw and not flaw.interpreter:
                cause = f"DAGMan could not start the script {shown(path)}."
                notes.findings.add(
                    _at(statement, cause, str(flaw._replace(path=Path(shown(path)))))
                )


def _missing(
    statement: DagStatement, path: Path, work: Work, notes: Notes, *, may_be_made: bool
) -> None:
    finding = paths.missing(_at(statement, "", ""), "file", path, work.folder)
    if finding.lack or not may_be_made:
        notes.findings.add(finding)
    else:
        notes.warnings.add(finding)
        notes.unchecked.append(f"{shown(path)}, which an earlier step would have to make.")
