"""Which nodes of a DAG a sample runs, and the smaller DAG that has only those.

It has the user's own statements for those nodes, and edges of its own that keep their order.
Marking the other nodes would not do. A NOOP takes DAGMan a cycle and runs the node's scripts, and
a DONE statement makes the DAGMan of HTCondor 23 crash.
"""

from __future__ import annotations

import graphlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from personalpool.sites.check import adapting
from personalpool.sites.check.job_files import Files
from personalpool.sites.check.work import Submission, Work
from personalpool.workfiles.dag import DagFile, DagStatement
from personalpool.workfiles.graph import Dag, Dependency, Node

_ORDINARY = ("JOB", "SUBDAG")  # a FINAL, SERVICE or PROVISIONER node runs whenever its DAG does
_MAKE_EDGES = ("PARENT", "CONNECT", "PIN_IN", "PIN_OUT")
_EMPTY = ".sample.dag"

Suppliers = Mapping[Node, set[Node]]


@dataclass
class DerivedFile:
    """A file of the smaller DAG, by how it differs from one of the user's."""

    original: DagFile
    path: Path
    dropped: list[DagStatement] = field(default_factory=list)
    # Each SPLICE and INCLUDE gets a file of its own, whose name has this ending.
    suffixes: dict[DagStatement, str] = field(default_factory=dict)
    added: list[str] = field(default_factory=list)


class DagSample:
    """`count` nodes of each description. Only the `candidates` may be left out.

    `suppliers` has, for a node, those that make the inputs which are not there yet.
    """

    def __init__(
        self, work: Work, candidates: Iterable[Submission], count: int, suppliers: Suppliers
    ) -> None:
        self._holders = {dag: node for node, dag in work.sub_dags.items()}
        self._dag_of = {node: dag for dag in work.dags for node in dag.nodes}
        self._runs_of_file: dict[Path, list[Dag]] = defaultdict(list)
        for dag in work.dags:
            self._runs_of_file[dag.file.path].append(dag)
        alike: dict[object, list[Node]] = defaultdict(list)
        for each in candidates:
            assert each.node
            alike[each.source, each.node.kind in _ORDINARY].append(each.node)
        optional = {node for nodes in alike.values() for node in nodes}
        optional |= self._with_holders(optional)
        self._running = self._with_holders(
            [
                *_choose(list(alike.values()), count, suppliers),
                *(node for node in self._dag_of if node.is_submitted and node not in optional),
            ]
        )
        self._add_what_runs_with_them()

    def _with_holders(self, nodes: Iterable[Node]) -> set[Node]:
        """With the sub-DAGs that they are in."""
        found, waiting = set[Node](), list(nodes)
        while waiting:
            node = waiting.pop()
            if node not in found:
                found.add(node)
                if holder := self._holders.get(self._dag_of[node]):
                    waiting.append(holder)
        return found

    def _is_started(self, dag: Dag) -> bool:
        return dag not in self._holders or self._holders[dag] in self._running

    def _add_what_runs_with_them(self) -> None:
        """A file that is a sub-DAG twice has one text, so it runs the same nodes both times."""
        size = -1
        while size != len(self._running):
            size = len(self._running)
            for dags in self._runs_of_file.values():
                started = list(filter(self._is_started, dags))
                nodes = [node for dag in started for node in dag.nodes]
                names = {node.name for node in nodes if self._has_to_run(node)}
                # From another directory, the file may splice or include other nodes.
                differs = len(started) > 1 and len(set(map(_shape, started))) > 1
                self._running.update(node for node in nodes if differs or node.name in names)

    def _has_to_run(self, node: Node) -> bool:
        is_only_scripts = node.scripts and not node.is_submitted and not node.is_done
        return node in self._running or node.kind not in _ORDINARY or bool(is_only_scripts)

    def runs(self, node: Node) -> bool:
        return node in self._running

    def untried_scripts(self) -> list[str]:
        """The programs that only the nodes outside the sample have."""
        programs = [
            (statement.script.program.written, self.runs(node))
            for node in self._dag_of
            for statement in node.scripts.values()
            if statement.script and not node.is_done
        ]
        tried = {program for program, runs in programs if runs}
        return sorted({program for program, _ in programs} - tried)

    def derived_files(self) -> Iterator[DerivedFile]:
        """Of the DAG and of each sub-DAG, if it is started and not all of it runs."""
        for number, dags in enumerate(self._runs_of_file.values()):
            for dag in filter(self._is_started, dags):
                if any(node.is_submitted and not self.runs(node) for node in dag.nodes):
                    yield from self._derive(dag, f".sample{number}")

    def _derive(self, dag: Dag, suffix: str) -> Iterator[DerivedFile]:
        own, *inner = dag.readings
        suffixes = {own: ""} | {each: f"{suffix}-{n}" for n, each in enumerate(inner)}
        for reading in dag.readings:
            derived = DerivedFile(reading.file, Path(f"{reading.file.path}{suffixes[reading]}"))
            derived.suffixes = {each: suffixes[read] for each, read in reading.inner.items()}
            for statement in reading.file.statements:
                if statement in dag.unknown_names:
                    continue  # so that DAGMan refuses it, as it would at the site
                nodes = reading.nodes.get(statement)
                if statement.command in _MAKE_EDGES or (nodes and not any(map(self.runs, nodes))):
                    derived.dropped.append(statement)
            if reading is own:
                # Only after an INCLUDE can a splice's nodes be named.
                derived.added = [f"INCLUDE {_EMPTY}", *_edges(self._running, dag)]
            yield derived
        yield DerivedFile(DagFile(dag.folder / _EMPTY, ""), dag.folder / _EMPTY)


def _choose(groups: list[list[Node]], count: int, suppliers: Suppliers) -> set[Node]:
    """Nodes spread over each group, or else the first ones whose suppliers can run too."""
    group_of = {node: number for number, nodes in enumerate(groups) for node in nodes}
    chosen, taken = set[Node](), Counter[int]()

    def take_if_all_fit(wanted: Node) -> None:
        new, more, waiting = set[Node](), Counter[int](), [wanted]
        while waiting:
            node = waiting.pop()
            if node in group_of and node not in chosen and node not in new:
                new.add(node)
                more[group_of[node]] += 1
                if taken[group_of[node]] + more[group_of[node]] > count:
                    return
                waiting += suppliers.get(node, ())
        chosen.update(new)
        taken.update(more)

    for nodes in reversed(groups):  # the later ones say which of the earlier ones they need
        for node in (*adapting.spread(nodes, count), *nodes):
            take_if_all_fit(node)
        if chosen.isdisjoint(nodes):
            chosen.update(spread := adapting.spread(nodes, count))
            taken[group_of[nodes[0]]] += len(spread)
    return chosen


def suppliers_in(files: Files) -> Suppliers:
    found: dict[Node, set[Node]] = defaultdict(set)
    for use in files.inputs:
        makers = files.makers_of(use.path)
        reader, maker = use.job.submission.node, makers[0].job.submission.node if makers else None
        if reader and maker and not files.exists(use.path):
            found[reader].add(maker)
    return found


def _shape(dag: Dag) -> frozenset[tuple[str, frozenset[str]]]:
    return frozenset(
        (node.name, frozenset(parent.name for parent in node.parents)) for node in dag.nodes
    )


def _edges(running: set[Node], dag: Dag) -> Iterator[str]:
    """One for each path between two nodes that run, on which no other does."""
    dependencies = {each: each.parents for node in dag.nodes for each in node.dependencies}
    order = graphlib.TopologicalSorter[Dependency](
        {
            each: [earlier for parent in parents for earlier in parent.dependencies]
            for each, parents in dependencies.items()
        }
    )
    # The nodes that run and that it waits for, each with whether that one may fail.
    awaited: dict[Dependency, set[tuple[Node, bool]]] = {}
    for dependency in order.static_order():
        awaited[dependency] = set()
        for parent in dependency.parents:
            if parent.is_done:  # its children do not wait for its parents
                continue
            if parent in running:
                awaited[dependency].add((parent, dependency.statement.is_weak))
            else:
                awaited[dependency].update(*(awaited[each] for each in parent.dependencies))
    children: dict[tuple[str, str], list[str]] = defaultdict(list)
    for node in (each for each in dag.nodes if each in running and not each.is_done):
        paths = {path for each in node.dependencies for path in awaited[each]}
        strong = {parent.name for parent, is_weak in paths if not is_weak}
        weak = {parent.name for parent, _ in paths} - strong
        for command, parents in (("PARENT", strong), ("WEAK PARENT", weak)):
            if parents:
                children[command, " ".join(sorted(parents))].append(node.name)
    for (command, names), own in children.items():
        yield f"{command} {names} CHILD {' '.join(own)}"
