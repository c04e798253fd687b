"""Drawing a DAG: its nodes by outcome, and the path that decided when it ended."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from personalpool.errors import OptionError
from personalpool.htcondor.ids import JobId
from personalpool.jobs.explain import dag_log
from personalpool.report import layered_layout
from personalpool.report.rows import JobRecord
from personalpool.workfiles import graph
from personalpool.workfiles.dag import DagFile

_MOST_DAGS, _MOST_NODES, _MOST_EDGES = 8, 150, 600
# From the best to the worst, which a node of several jobs takes.
_OUTCOMES = (
    "succeeded",
    "completed",
    "not-run",
    "idle",
    "suspended",
    "running",
    "removed",
    "held",
    "failed",
)
_LETTER, _MOST_LETTERS, _GAP = 7.3, 22, 16
HEIGHT = 26


@dataclass
class _Node:
    outcome: str = "not-run"
    job: int = -1  # the place among the report's of the job that stands for it
    ended: float = 0
    parents: set[str] = field(default_factory=set)
    cluster: str = ""


class Box(NamedTuple):
    x: float  # of its middle
    y: float
    width: float
    text: str
    outcome: str
    job: int
    is_critical: bool


class Line(NamedTuple):
    path: str  # in SVG's syntax
    is_critical: bool


class Drawing(NamedTuple):
    title: str
    note: str
    critical_path: list[str]
    width: float = 0
    height: float = 0
    boxes: tuple[Box, ...] = ()
    lines: tuple[Line, ...] = ()


def drawings(jobs: list[JobRecord]) -> Iterator[Drawing]:
    """A drawing for each of the latest DAGs."""
    for dagman in [job for job in jobs if job.own_dag][-_MOST_DAGS:]:
        assert dagman.own_dag
        title = dagman.own_dag.name.removesuffix(".utf8")
        nodes, note = _nodes(dagman, jobs), ""
        path = critical = _critical_path(nodes)
        if _is_too_large(nodes):
            note = "Nodes whose names differ only in their numbers are drawn as one."
            nodes, critical = _folded(nodes), list(map(_stem, path))
        if _is_too_large(nodes):
            yield Drawing(title, "It has too many nodes to draw.", path)
        elif nodes:
            yield Drawing(title, note, path, *_laid_out(nodes, critical))


def _is_too_large(nodes: dict[str, _Node]) -> bool:
    return (
        len(nodes) > _MOST_NODES or sum(len(node.parents) for node in nodes.values()) > _MOST_EDGES
    )


def _nodes(dagman: JobRecord, jobs: list[JobRecord]) -> dict[str, _Node]:
    """Only the DAG's file has those that never ran, and that file may be gone."""
    assert dagman.own_dag
    nodes: dict[str, _Node] = {}
    with contextlib.suppress(OptionError):
        for each in graph.read(DagFile.read(dagman.own_dag), dagman.directory).nodes:
            nodes[each.name] = _Node(parents={parent.name for parent in each.parents})
    for number, job in enumerate(jobs):
        if job.dagman == dagman.row.id and job.row.node:
            node = nodes.setdefault(job.row.node, _Node())
            node.parents.update(job.parents.split(","))
            cluster = job.row.id.partition(".")[0]
            # A retry is a later cluster, and counts instead.
            if cluster != node.cluster or _is_worse(job.outcome, node.outcome):
                node.outcome, node.job, node.cluster = job.outcome, number, cluster
            node.ended = max([node.ended, *(span.ended or span.began for span in job.spans)])
    for node in nodes.values():
        node.parents &= nodes.keys()
    _apply_dagmans_verdicts(dagman, nodes)
    return nodes


def _apply_dagmans_verdicts(dagman: JobRecord, nodes: dict[str, _Node]) -> None:
    """A script can fail a node whose job succeeded, and a POST script can save one that failed."""
    cluster = int(dagman.row.id.rpartition("#")[2].partition(".")[0])
    log = Path(f"{dagman.own_dag}.dagman.out")
    run = dag_log.DagRun(log, JobId(cluster, 0), dagman.directory)
    failed = {node.name for node in run.failed_nodes()}
    has_ended = dagman.outcome in ("succeeded", "failed") and not run.was_aborted
    has_judged_all = has_ended and run.counts is not None and run.counts.failed == len(failed)
    for name, node in nodes.items():
        if name in failed and node.outcome in ("succeeded", "not-run"):
            node.outcome = "failed"
        elif name not in failed and node.outcome in ("failed", "removed") and has_judged_all:
            node.outcome = "succeeded"


def _is_worse(outcome: str, other: str) -> bool:
    return _OUTCOMES.index(outcome) > _OUTCOMES.index(other)


def _critical_path(nodes: dict[str, _Node]) -> list[str]:
    """Back from the node that ended last, each time to the parent that ended last."""
    path: dict[str, None] = {}
    candidates = set(nodes)
    while ran := [name for name in candidates if nodes[name].ended and name not in path]:
        path[last := max(ran, key=lambda name: nodes[name].ended)] = None
        above = list(candidates := set(nodes[last].parents))
        for name in above:  # a node that had no job, as with NOOP, stands for its own parents
            more = set() if nodes[name].ended else nodes[name].parents - candidates
            above += more
            candidates |= more
    return list(reversed(path))


def _stem(name: str) -> str:
    return re.sub(r"\d+", "*", name)


def _folded(nodes: dict[str, _Node]) -> dict[str, _Node]:
    folded: dict[str, _Node] = {}
    for name, node in nodes.items():
        one = folded.setdefault(_stem(name), _Node(node.outcome, node.job))
        one.parents |= set(map(_stem, node.parents)) - {_stem(name)}
        if _is_worse(node.outcome, one.outcome):
            one.outcome, one.job = node.outcome, node.job
    return folded


def _laid_out(
    nodes: dict[str, _Node], critical: list[str]
) -> tuple[float, float, tuple[Box, ...], tuple[Line, ...]]:
    labels = {name: _shortened(name) for name in nodes}
    widths = {name: round(len(label) * _LETTER + _GAP) for name, label in labels.items()}
    parents = {name: node.parents for name, node in nodes.items()}
    placed = layered_layout.place(parents, widths, HEIGHT)
    boxes = tuple(
        Box(
            *placed.centres[name],
            widths[name],
            labels[name],
            node.outcome,
            node.job,
            name in critical,
        )
        for name, node in nodes.items()
    )
    steps = set(itertools.pairwise(critical))
    lines = [Line(_svg_path(route), edge in steps) for edge, route in placed.routes.items()]
    lines.sort(key=lambda line: line.is_critical)  # so that those are drawn on top
    return placed.width, placed.height, boxes, tuple(lines)


def _shortened(name: str) -> str:
    return name if len(name) <= _MOST_LETTERS else name[: _MOST_LETTERS - 1] + "\u2026"


def _svg_path(route: list[layered_layout.Point]) -> str:
    """Level within each column, and curved between two columns."""
    path = f"M{route[0][0]:g} {route[0][1]:g}"
    for (x, y), (next_x, next_y) in itertools.pairwise(route):
        if next_y != y:
            middle = (x + next_x) / 2
            path += f"H{x:g}C{middle:g} {y:g} {middle:g} {next_y:g} {next_x:g} {next_y:g}"
    return f"{path}H{route[-1][0]:g}"
