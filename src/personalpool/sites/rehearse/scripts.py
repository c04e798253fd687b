"""Findings on the PRE and POST scripts of a DAG."""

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
from personalpool.sites.rehearse.evidence import Cause, Weight
from personalpool.slot import setup
from personalpool.store.output import Output
from personalpool.workfiles.dag import DagStatement


def records(checked: CheckResult, plan: SealPlan) -> list[Record]:
    every = record.read_all(plan.root) if checked.work.has_scripts else []
    return [each for each in every if not each.start.job]


def warnings(ran: list[Record], checked: CheckResult, plan: SealPlan) -> Iterator[Finding]:
    """On the scripts that went on after a mishap, and exited with success."""
    statements: dict[str, list[tuple[str, DagStatement]]] = {}  # by the program's name
    for node in (node for dag in checked.work.dags for node in dag.nodes):
        for statement in node.scripts.values():
            assert statement.script
            program = os.path.basename(statement.script.program.written)
            statements.setdefault(program, []).append((node.name, statement))
    for script in ran:
        if _failed(script) or not script.start.argv:
            continue
        evidence = gathering.of_a_script(script, checked.site, plan, succeeded=True)
        # Nothing ends what a script leaves running.
        cause = next((each for each in causes.find(evidence) if each.kind != "background"), None)
        alike = statements.get(os.path.basename(script.start.argv[0]), []) if cause else []
        own = next((each for name, each in alike if _is_a_run_of(each, name, script)), None)
        if cause and own:
            yield _finding(own, script, "exited with success", [cause.text], cause, plan)


def findings(
    failed: list[FailedNode], ran: list[Record], checked: CheckResult, plan: SealPlan
) -> Iterator[Finding]:
    """On the scripts that made these nodes fail."""
    failures = list(filter(_failed, ran))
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
            finding = _failure(*match, checked, plan)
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


def _failure(
    statement: DagStatement, script: Record, checked: CheckResult, plan: SealPlan
) -> Finding:
    evidence = gathering.of_a_script(script, checked.site, plan, succeeded=False)
    status = evidence.last_status
    how = "was killed by a signal" if status is None else f"exited with status {status}"
    cause = next(iter(causes.find(evidence)), None)
    sentences = [cause.text] if cause else list(judging.circumstances(evidence))
    finding = _finding(statement, script, how, sentences, cause, plan)
    return dataclasses.replace(finding, lack=bool(cause and cause.weight is Weight.LACK))


def _finding(
    statement: DagStatement,
    script: Record,
    how: str,
    sentences: list[str],
    cause: Cause | None,
    plan: SealPlan,
) -> Finding:
    """`sentences` and the cause's remedy speak of a job."""
    assert statement.script
    first = f"The {statement.script.when} script {statement.script.program.written} {how}."
    said = runs.captured_lines(script, "stderr") or runs.captured_lines(script, "stdout")
    if not said and (debug_file := statement.script.debug_file):
        path = os.path.join(script.start.directory, debug_file.path)
        said = Output(setup.working_copy_dir(plan.root) + path).last_lines(runs.LAST_LINES)
    text = " ".join([first, *map(_of_a_script, sentences)])
    kind, remedy = (cause.kind, _of_a_script(cause.remedy)) if cause else ("failed", "")
    return at_line(statement.file, statement.line.first, kind, text, remedy, tuple(said))


def _of_a_script(sentence: str) -> str:
    shorter = sentence.replace(causes.THOUGH_IT_SUCCEEDED, "").replace("its script", "it")
    return shorter.replace("The job", "It").replace("the job", "the script")
