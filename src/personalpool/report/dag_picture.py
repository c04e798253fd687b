"""Drawing a DAG: its nodes by outcome, and the path that decided when it ended."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from personalpool.report import dags, layered_layout

_MOST_DAGS, _MOST_NODES, _MOST_EDGES, _MOST_NOTES = 8, 150, 600, 10
# From the best to the worst, which a box that stands for several nodes takes.
_OUTCOMES = (
    *("succeeded", "done earlier", "unknown", "not run", "waiting", "blocked", "idle"),
    *("suspended", "running", "in a script", "stopped", "held", "failed"),
)
_NO_GRAPH = (
    "The DAG's files have changed since it ran, and the pool has no record of them."
    " These are the nodes that DAGMan's logs name."
)
_LETTER, _MOST_LETTERS, _GAP = 7.3, 22, 16
HEIGHT = 26


@dataclass
class _Node:
    shown: dags.Node  # the worst of them, if the box stands for several
    ended: float = 0
    parents: set[str] = field(default_factory=set)


class Box(NamedTuple):
    x: float  # of its middle
    y: float
    width: float
    text: str
    outcome: str  # as a class of the style sheet
    node: dags.Node
    is_critical: bool


class Line(NamedTuple):
    path: str  # in SVG's syntax
    is_critical: bool


class Drawing(NamedTuple):
    title: str
    notes: list[str]
    critical_path: list[str]
    width: float = 0
    height: float = 0
    boxes: tuple[Box, ...] = ()
    lines: tuple[Line, ...] = ()


def drawings(reported: dags.Dags) -> Iterator[Drawing]:
    """A drawing for each of the latest DAGs. Sub-DAGs take the room that is left."""
    latest_first = sorted(
        reported.current(), key=lambda dag: (dag.is_a_sub_dag, -dag.dagman.job_id.cluster)
    )
    for dag in sorted(latest_first[:_MOST_DAGS], key=lambda dag: dag.dagman.job_id):
        nodes, notes = _nodes(dag), [] if dag.state.outline else [_NO_GRAPH]
        in_scripts = [node for node in dag.nodes.values() if node.waits_for]
        notes += [f"{node.name}: {node.waits_for}" for node in in_scripts[:_MOST_NOTES]]
        path = critical = _critical_path(nodes)
        folding = []
        if _is_too_large(nodes):
            folding = ["Nodes whose names differ only in their numbers are drawn as one."]
            nodes, critical = _folded(nodes), list(map(_stem, path))
        if _is_too_large(nodes):
            yield Drawing(dag.title, [*notes, "It has too many nodes to draw."], path)
        elif nodes:
            yield Drawing(dag.title, notes + folding, path, *_laid_out(nodes, critical))


def _is_too_large(nodes: dict[str, _Node]) -> bool:
    return (
        len(nodes) > _MOST_NODES or sum(len(node.parents) for node in nodes.values()) > _MOST_EDGES
    )


def _nodes(dag: dags.Dag) -> dict[str, _Node]:
    nodes = {name: _Node(node) for name, node in dag.nodes.items()}
    for edges in dag.state.outline.edges if dag.state.outline else ():
        for child in nodes.keys() & edges.children:
            nodes[child].parents.update(edges.parents)
    for node in nodes.values():
        for job in node.shown.jobs:
            node.parents.update(job.parents.split(","))
            node.ended = max([node.ended, *(span.ended or span.began for span in job.spans)])
        node.parents = {name for name in node.parents if name in nodes}
    return nodes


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
        one = folded.setdefault(_stem(name), _Node(node.shown))
        one.parents |= set(map(_stem, node.parents)) - {_stem(name)}
        if _is_worse(node.shown.outcome, one.shown.outcome):
            one.shown = node.shown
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
            node.shown.outcome.replace(" ", "-"),
            node.shown,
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
