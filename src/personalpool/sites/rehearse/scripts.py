"""Findings on the PRE and POST scripts that made a DAG's nodes fail."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator

from personalpool.jobs.explain.reasons import FailedNode
from personalpool.seal import record
from personalpool.seal.plan import SealPlan
from personalpool.seal.record import Record
from personalpool.sites.check.checking import CheckResult
from personalpool.sites.findings import Finding
from personalpool.sites.places import at_line
from personalpool.sites.rehearse import causes, gathering, judging, programs, runs
from personalpool.sites.rehearse.evidence import Weight
from personalpool.slot import setup
from personalpool.store.output import Output
from personalpool.workfiles.dag import DagStatement


def findings(failed: list[FailedNode], checked: CheckResult, plan: SealPlan) -> Iterator[Finding]:
    if not failed:
        return
    failures = [each for each in record.read_all(plan.root) if not each.start.job and _failed(each)]
    nodes = [node for dag in checked.work.dags for node in dag.nodes]
    for each in failed:
        name, when = each.name.rpartition("/")[2], each.dagmans_words.partition(" ")[0].upper()
        statements = [
            node.scripts[when] for node in nodes if node.name == name and when in node.scripts
        ]
        matches = (
            (statement, script)
            for script in failures[::-1]
            for statement in statements
            if _is_a_run_of(statement, name, script)
        )
        if match := next(matches, None):
            finding = _finding(*match, checked, plan)
            yield dataclasses.replace(finding, jobs=(f"node {each.name}",))


def _failed(script: Record) -> bool:
    ran = programs.read(script)
    return bool(ran) and ran[0].last.status != 0


def _is_a_run_of(statement: DagStatement, node: str, script: Record) -> bool:
    """DAGMan has put values in the place of the arguments that begin with a dollar sign."""
    assert statement.script
    words = statement.words[statement.words.index(statement.script.program) :]
    written = " ".join(word.written for word in words).split()  # it knows nothing of quotes
    given = script.start.argv
    if len(written) != len(given) or os.path.basename(written[0]) != os.path.basename(given[0]):
        return False
    wanted = [node if word.upper() in ("$JOB", "$NODE") else word for word in written[1:]]
    return all(
        word == value or word.startswith("$") for word, value in zip(wanted, given[1:], strict=True)
    )


def _finding(
    statement: DagStatement, script: Record, checked: CheckResult, plan: SealPlan
) -> Finding:
    assert statement.script
    evidence = gathering.of_a_script(script, checked.site, plan)
    status = evidence.programs[0].last.status
    how = "was killed by a signal" if status is None else f"exited with status {status}"
    sentences = [f"The {statement.script.when} script {statement.script.program.written} {how}."]
    cause = next(iter(causes.find(evidence)), None)
    if cause:
        sentences.append(cause.text.replace("The job", "It"))
    else:
        sentences += judging.circumstances(evidence)
    said = runs.captured_lines(script, "stderr") or runs.captured_lines(script, "stdout")
    if not said and (debug_file := statement.script.debug_file):
        path = os.path.join(script.start.directory, debug_file.path)
        said = Output(setup.working_copy_dir(plan.root) + path).last_lines(runs.LAST_LINES)
    kind, remedy = (cause.kind, cause.remedy) if cause else ("failed", "")
    finding = at_line(
        statement.file, statement.line.first, kind, " ".join(sentences), remedy, tuple(said)
    )
    return dataclasses.replace(finding, lack=bool(cause and cause.weight is Weight.LACK))
