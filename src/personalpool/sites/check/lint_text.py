"""What condor_submit accepts in a description, though it is seldom what was meant."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from personalpool.sites.check.dry_run import Batch
from personalpool.sites.check.work import Submission, Work
from personalpool.sites.findings import Finding, Notes
from personalpool.sites.places import at_line, in_file
from personalpool.sites.site import Site
from personalpool.spec.names import did_you_mean
from personalpool.workfiles.submit import Statement, SubmitFile, canonical

_RESOURCES = ("cpus", "gpus", "memory", "disk")
_NEAR = 0.75
_BUILT_IN = (
    *("Process", "ProcId", "Cluster", "ClusterId", "Step", "Row", "ItemIndex", "JobId", "Node"),
    *("Year", "Month", "Day", "SUBMIT_FILE", "SUBMIT_TIME", "DOLLAR", "IsLinux", "IsWindows"),
)
_OF_A_NODE = (
    *("JOB", "NODE_NAME", "RETRY", "MAX_RETRIES", "DAGManJobId", "DAG_STATUS", "FAILED_COUNT"),
    "DAG_PARENT_NAMES",
)
_MACRO = re.compile(r"(?<!\$)\$(?:F[a-z]*|INT|REAL|BASENAME|DIRNAME)?\((\w+)[,)]")
_SHELL = re.compile(
    r"(?:^|[\s\"])(\d?>>?\S*|&>|<|\|\|?|&&|;|`.*`)(?=[\s\"]|$)|(\$\{?[A-Za-z_]\w*\b\}?)(?!\()"
)
_BARE_WORD = re.compile(
    r"(?!(true|false|undefined)$|request|my\.|target\.|cluster|proc)[a-z][\w.-]*", re.IGNORECASE
)
_LISTS = ("transferinputfiles", "transferoutputfiles", "environment", "requirements", "arguments")
# A bare number below this was meant in a larger unit than the one that HTCondor takes.
_UNITS = {"request_memory": (65, "MB", "GB"), "request_disk": (50_000, "KB", "")}


@functools.cache
def commands() -> list[str]:
    """The usual ones, also of releases after the one that runs here."""
    return Path(__file__).with_name("commands.txt").read_text().split()


def look_at(batch: Batch, work: Work, site: Site, notes: Notes) -> None:
    source = batch.source
    if not (source.queues or source.has_includes or source.is_inline):
        meant = (it for it in source.statements if did_you_mean(_first_word(it), ["queue"]))
        line = next((it.first for it in meant), None)
        cause = "The file has no queue line, so it makes no job."
        finding = at_line(source, line, "queue", cause, "End it with the line: queue")
        (notes.warnings if work.is_dag else notes.findings).add(finding)
    for finding in _odd_requests(source):
        notes.findings.add(finding)
    refuses = site.value("SUBMIT_PREVENT_MULTI_QUEUE").lower() == "true"
    for finding in _queues(source):
        is_refused = refuses and finding.kind == "queue"
        (notes.findings if is_refused else notes.warnings).add(finding)
    for warning in (
        *(found for each in source.statements for found in _values(source, each)),
        *_requests(source),
        *_site_attributes(source, site),
        *_unused(batch, site),
        *_undefined(batch, work, site),
    ):
        notes.warnings.add(warning)


def _first_word(statement: Statement) -> str:
    return statement.name or statement.value.split()[0]


def _queues(source: SubmitFile) -> Iterator[Finding]:
    queues = source.queues
    late = [it for it in source.statements if queues and it.name and it.first > queues[-1].first]
    if late:
        cause = "This comes after the last queue line, so no job gets it."
        yield at_line(source, late[0].first, "queue", cause, "Move it above that line.")
    has_branches = any(not it.name for it in source.statements)
    if queues[1:] and not has_branches:
        cause = "HTCondor refuses a second queue statement from version 25.14 on."
        remedy = "Write one, with an item for each job: queue a,b from list.txt"
        yield at_line(source, queues[1].first, "queue", cause, remedy)
    elif not has_branches:
        for each in source.statements:
            last = source.get(each.name) if each.key in _LISTS else None
            if last and last.first > each.first and f"$({each.key})" not in canonical(last.value):
                cause = (
                    f"This replaces the {each.name} of line {each.first}, and adds nothing to it."
                )
                yield at_line(source, last.first, "submit", cause, "Put both into one line.")


def _values(source: SubmitFile, statement: Statement) -> Iterator[Finding]:
    key, value = statement.key, statement.value

    def warning(cause: str, remedy: str) -> Finding:
        return at_line(source, statement.first, "submit", cause, remedy)

    if key and re.search(r"(^|\s)#", re.sub(r'"[^"]*"', "", value)):
        cause = "HTCondor takes what follows # here as part of the value."
        yield warning(cause, "Move the comment to a line of its own.")
    elif re.search("[\u2018\u2019\u201c\u201d\u2013\u2014]", value):
        yield warning("The value has a word processor's quote or dash.", "Type a plain one.")
    elif found := re.search(r"\$\{?(Process|ProcId|Cluster|ClusterId|Item)\b(?!\()", value, re.I):
        yield warning(f"{found[0]} is no macro, so it stays as it is.", f"Write $({found[1]}).")
    elif key in ("arguments", "args"):
        runs_a_shell = re.search(r"\b(ba|z|c|da)?sh$", source.value("executable")) and "-c" in value
        if not runs_a_shell and (shell := _SHELL.search(value)):
            cause = (
                f"No shell reads the arguments, so the job gets {shell[0].strip()} as it stands."
            )
            yield warning(cause, "Put that into a script. For a stream, use output or input.")
        elif not value.startswith('"') and re.search(r"(^|[\s=])'[^']*\s[^']*'", value):
            cause = "Single quotes keep words together only within double quotes."
            yield warning(cause, f'Write: arguments = "{value}"')
    elif key == "environment" and (variable := re.search(r"\$\{?([A-Z_]+)\b(?!\()", value)):
        cause = f"No shell reads the environment, so ${variable[1]} stays as it is."
        yield warning(cause, "Set it in the job's script.")
    elif key.startswith("+") and _BARE_WORD.fullmatch(value):
        cause = f"Without quotes, {value} is the name of an attribute, and not text."
        yield warning(cause, f'Write: {statement.name} = "{value}"')


def _requests(source: SubmitFile) -> Iterator[Finding]:
    for command, (limit, unit, meant) in _UNITS.items():
        value = source.value(command)
        if re.fullmatch(r"\d+(\.\d*)?", value) and 0 < float(value) < limit:
            likely = meant or ("GB" if float(value) <= 100 else "MB")
            cause = f"A {command} without a unit is in {unit}, so this asks for {value} {unit}."
            yield in_file(
                source, "request", cause, f"Give the unit, as in {value}{likely}.", command
            )
    asks_for_one = source.get("request_gpus") or source.get("+RequestGPUs") or source.has_includes
    for command in ("require_gpus", "gpus_minimum_capability", "gpus_minimum_memory"):
        if source.get(command) and not asks_for_one:
            cause = "The job asks for no GPU, so this has no effect."
            yield in_file(source, "request", cause, "Add: request_gpus = 1", command)


def _site_attributes(source: SubmitFile, site: Site) -> Iterator[Finding]:
    known = {name.lower() for name in site.job_attributes}
    for each in source.statements:
        name = re.sub(r"(?i)^(\+|my\.)", "", each.name)
        if name == each.name or name.lower() in known:
            continue
        if near := did_you_mean(name, site.job_attributes, 0.85):
            cause = f"The site knows no attribute {name}, and would ignore it."
            yield at_line(source, each.first, "submit", cause, f"Did you mean +{near}?")


def _unused(batch: Batch, site: Site) -> Iterator[Finding]:
    """condor_submit's own warnings."""
    source = batch.source
    known = {canonical(it) for it in (*commands(), *site.commands, *_OF_A_NODE)}
    used = {name.lower() for name in re.findall(r"\((\w+)", source.text)}
    for warning in batch.warnings:
        unused = re.search(r"the (?:line|Queue variable) '([\w.]+)", warning)
        if not unused:
            if not re.search("multiple queue|only empty|PersonalPool", warning):
                clues = re.findall(r"\b[a-z]+_[a-z_]+\b|\bqueue\b", warning)
                yield in_file(source, "submit", warning, "", *clues, "queue" * ("blank" in warning))
        elif (
            (name := unused[1]).lower() in used
            or canonical(name) in known
            or name.lower().startswith("request_")
        ):
            continue
        elif line := source.get(name):
            near = did_you_mean(
                name, [*commands(), *(f"+{it}" for it in site.job_attributes)], _NEAR
            )
            cause = f"{name} is not a command, and no line uses it as a macro."
            yield at_line(
                source,
                line.first,
                "submit",
                cause,
                f"Did you mean {near}?" if near else "Remove it.",
            )


def _odd_requests(source: SubmitFile) -> Iterator[Finding]:
    """condor_submit takes these for resources of the site's own, and does not warn."""
    for each in source.statements:
        resource = each.name.lower().removeprefix("request_")
        if resource != each.name.lower() and resource not in _RESOURCES:
            near = did_you_mean(resource, _RESOURCES, 0.8) or {"mem": "memory"}.get(resource)
            if near:
                cause = f"{each.name} is not a command, and no machine has such a resource."
                yield at_line(source, each.first, "submit", cause, f"Did you mean request_{near}?")


def _undefined(batch: Batch, work: Work, site: Site) -> Iterator[Finding]:
    source, node = batch.source, batch.nodes[0]
    if source.has_includes:
        return
    defined = [*_BUILT_IN, *(_OF_A_NODE if node.name else ()), *node.variables]
    defined += [each.name for each in source.statements]
    defined += [name for each in source.queues for name in each.variables]
    known = {name.upper() for name in defined}
    for each in source.statements:
        for name in _MACRO.findall(each.value):
            if name.upper() not in known and not site.has_setting(name):
                known.add(name.upper())
                yield _of_a_macro(name, each, node, defined, work)
        for name in re.findall(r"\$ENV\((\w+)\)", each.value):
            if name not in os.environ:
                cause = f"The variable {name} is not set here, so $ENV({name}) is empty."
                yield at_line(source, each.first, "macro", cause, "Set it as it is at the site.")


def _of_a_macro(
    name: str, use: Statement, node: Submission, defined: list[str], work: Work
) -> Finding:
    near = did_you_mean(name, [it for it in defined if canonical(it) != use.key], 0.55)
    others = (it for it in work.submissions if it.source is node.source and it is not node)
    is_the_nodes_fault = any(name.lower() in map(str.lower, it.variables) for it in others)
    is_unused = (
        bool(node.node)
        and near in node.variables
        and f"({near.lower()}" not in node.source.text.lower()
    )
    cause = f"Nothing defines the macro $({name}), so it is empty."
    if node.node and is_the_nodes_fault and not is_unused:
        cause = f"Node {node.name} does not define $({name}), so that is empty."
        return at_line(
            node.node.statement.file,
            node.node.statement.line.first,
            "macro",
            cause,
            f'Add: VARS {node.name} {name}="..."',
        )
    if is_unused:
        statement = node.variables[near].statement
        assert statement
        dag, line = statement.file, statement.line.first
        cause = f"{node.source.name}:{use.first} uses $({name}), and this defines {near}."
        return at_line(dag, line, "macro", cause, f"Did you mean {name}?")
    remedy = f"Did you mean $({near})?" if near else f"Define it, or give {name}=VALUE."
    return at_line(node.source, use.first, "macro", cause, remedy)
