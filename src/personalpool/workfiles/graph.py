"""The nodes and edges of a DAG, with its includes and splices, as DAGMan puts them together.

A statement that DAGMan would refuse is passed over.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from personalpool.errors import OptionError
from personalpool.workfiles.dag import NODE_COMMANDS, DagFile, DagStatement
from personalpool.workfiles.submit import SubmitFile
from personalpool.workfiles.text import WorkFile

ALL_NODES = "ALL_NODES"
_MOST_FILES = 100_000  # read for one DAG. Splices that each splice the next twice would never end.
MOST_NODES = 1_000_000
MOST_DEPTH = 100  # of files within files


class Variable(NamedTuple):
    value: str
    is_appended: bool  # so it wins over the submit file's own
    statement: DagStatement | None = None


@dataclass(eq=False)
class Dependency:
    """The children of one statement share it, because N by N edges would be too many."""

    statement: DagStatement
    parents: list[Node]


@dataclass(eq=False)
class Node:
    name: str  # within a splice, like "stage+fit"
    statement: DagStatement  # the one that defines it
    folder: Path  # from which it is submitted
    is_done: bool
    description: SubmitFile | None = None  # unless it has a file
    variables: dict[str, Variable] = field(default_factory=dict)
    scripts: dict[str, DagStatement] = field(default_factory=dict)  # by PRE, POST and HOLD
    dependencies: list[Dependency] = field(default_factory=list, repr=False)
    has_children: bool = False

    @property
    def kind(self) -> str:
        return self.statement.command

    @property
    def file(self) -> Path | None:
        """Its submit file, or the file of a sub-DAG."""
        word = self.statement.names_a_file
        return _normal(self.folder / word.path) if word and not self.description else None

    @property
    def is_submitted(self) -> bool:
        return not self.is_done and "NOOP" not in self.statement.options

    @property
    def parents(self) -> set[Node]:
        return {parent for each in self.dependencies for parent in each.parents}

    def ancestors(self) -> set[Node]:
        found, seen, waiting = set[Node](), set[Dependency](), [self]
        while waiting:
            for dependency in set(waiting.pop().dependencies) - seen:
                seen.add(dependency)
                waiting += (parent for parent in dependency.parents if parent not in found)
                found.update(dependency.parents)
        return found


class Unread(NamedTuple):
    """A file that a statement names, and that could not be read."""

    statement: DagStatement
    path: Path
    error: OptionError


@dataclass(eq=False)
class Reading:
    """DAGMan reads a file anew for each SPLICE or INCLUDE of it, and gets other nodes each time."""

    file: DagFile
    # Those that each statement defines or is about, except for its edges.
    nodes: dict[DagStatement, list[Node]] = field(default_factory=dict)
    inner: dict[DagStatement, Reading] = field(default_factory=dict)  # by SPLICE and INCLUDE


@dataclass(eq=False)
class Dag:
    """All that one DAGMan runs. A sub-DAG is one node of it."""

    file: DagFile
    folder: Path  # in which DAGMan runs
    nodes: list[Node] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)  # the first is of its own file
    # Of all its files, each with the directory from which its paths start.
    statements: list[tuple[DagStatement, Path]] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)
    # The names that a statement uses and that DAGMan does not know when it gets to it.
    unknown_names: dict[DagStatement, str] = field(default_factory=dict)

    @property
    def files(self) -> list[DagFile]:
        return list(dict.fromkeys([self.file, *(each.file for each, _ in self.statements)]))

    def named_files(self, *commands: str) -> Iterator[tuple[DagStatement, Path]]:
        for statement, folder in self.statements:
            if statement.command in commands and (word := statement.names_a_file):
                yield statement, _normal(folder / word.path)


def read(file: DagFile, folder: Path) -> Dag:
    dag = Dag(file, folder)
    builder = _Builder(dag, _appends_variables(file, folder))
    builder.add(file, _Scope("", folder), (file.path,))
    for node in dag.nodes:
        word = node.statement.names_a_file if node.kind != "SUBDAG" else None
        node.description = node.statement.description or builder.described.get(word and word.path)
    return dag


def working_directory(file: DagFile) -> Path:
    """The caller's, as with condor_submit_dag, unless its files are found only beside the DAG."""
    named = (
        each for each in file.statements if each.command in (*NODE_COMMANDS, "SPLICE", "INCLUDE")
    )
    paths = {Path(each.directory, word.path) for each in named if (word := each.names_a_file)}
    for folder in (Path.cwd(), file.path.parent):
        if any(os.path.isfile(folder / path) for path in paths):
            return folder
    return Path.cwd()


def _appends_variables(file: DagFile, folder: Path) -> bool:
    """Whether the DAG's own config file says so."""
    appends = False
    for statement in file.statements:
        if statement.command == "CONFIG" and (word := statement.names_a_file):
            with contextlib.suppress(OptionError):
                config = WorkFile.read_regular(folder / word.path).text
                for value in re.findall(r"(?im)^\s*DAGMAN_DEFAULT_APPEND_VARS\s*=\s*(\w)", config):
                    appends = value in "tT1"
    return appends


def _normal(path: Path) -> Path:
    return Path(os.path.normpath(path))


@dataclass(eq=False)
class _Scope:
    """The DAG itself, or a splice. Each has names of its own."""

    prefix: str
    folder: Path
    own: dict[str, Node] = field(default_factory=dict)
    splices: dict[str, _Scope] = field(default_factory=dict)
    # Its nodes by PIN_IN or PIN_OUT, and by number.
    pins: defaultdict[tuple[str, str], list[Node]] = field(
        default_factory=lambda: defaultdict(list)
    )
    first_nodes: list[Node] = field(default_factory=list)
    last_nodes: list[Node] = field(default_factory=list)

    def all_nodes(self) -> Iterator[Node]:
        yield from self.own.values()
        for splice in self.splices.values():
            yield from splice.all_nodes()

    def note_first_and_last_nodes(self) -> None:
        """DAGMan does so at the end of each file, also an included one, and drops none again."""
        nodes = [node for node in self.all_nodes() if node.kind != "SERVICE"]
        self.first_nodes += (node for node in nodes if not node.dependencies)
        self.last_nodes += (node for node in nodes if not node.has_children)

    def dissolve_splices(self) -> None:
        """DAGMan does so after an INCLUDE. From then on, their nodes go by their full names."""
        for splice in self.splices.values():
            self.own |= {node.name.removeprefix(self.prefix): node for node in splice.all_nodes()}
        self.splices = {}

    def named(self, name: str) -> list[Node]:
        if name.upper() == ALL_NODES:
            return [node for node in self.own.values() if node.kind in ("JOB", "SUBDAG")]
        return [self.own[name]] if name in self.own else []


class _Builder:
    def __init__(self, dag: Dag, appends_variables: bool) -> None:
        self._dag, self._appends_variables = dag, appends_variables
        self._files: dict[Path, DagFile] = {dag.file.path: dag.file}
        self._files_added = 0
        self.described: dict[str | None, SubmitFile] = {}  # a splice may use its parent's

    def add(self, file: DagFile, scope: _Scope, within: tuple[Path, ...]) -> Reading:
        """In two passes, so that a statement may come before the node that it is about."""
        if len(within) > MOST_DEPTH:
            what = f"{self._dag.file.name} nests splices or includes over {MOST_DEPTH} deep."
            raise OptionError(what, remedy="Name them all in one file.")
        reading = Reading(file)
        self._dag.readings.append(reading)
        self._dag.statements += ((statement, scope.folder) for statement in file.statements)
        for statement in file.statements:
            if statement.command in NODE_COMMANDS:
                self._add_node(statement, scope)
                reading.nodes[statement] = scope.named(statement.name)
            elif statement.command == "SPLICE":
                self._add_splice(statement, scope, within, reading)
            elif statement.command == "SUBMIT_DESCRIPTION" and statement.description:
                self.described.setdefault(statement.name, statement.description)
        for statement in file.statements:
            if statement.command != "INCLUDE":
                self._apply(statement, scope)
                if statement.command != "PARENT" and (names := statement.nodes_referred_to):
                    reading.nodes[statement] = scope.named(names[0])
            elif included := self._open(statement, scope.folder, within):
                reading.inner[statement] = self.add(included, scope, (*within, included.path))
                scope.dissolve_splices()
        if scope.prefix:
            scope.note_first_and_last_nodes()
        return reading

    def _add_node(self, statement: DagStatement, scope: _Scope) -> None:
        if statement.words[1:] and statement.name not in scope.own:
            folder = (
                _normal(scope.folder / statement.directory) if statement.directory else scope.folder
            )
            node = Node(
                scope.prefix + statement.name, statement, folder, "DONE" in statement.options
            )
            scope.own[statement.name] = node
            self._dag.nodes.append(node)

    def _add_splice(
        self, statement: DagStatement, scope: _Scope, within: tuple[Path, ...], reading: Reading
    ) -> None:
        splice = _Scope(
            f"{scope.prefix}{statement.name}+", _normal(scope.folder / statement.directory)
        )
        if file := self._open(statement, splice.folder, within):
            reading.inner[statement] = self.add(file, splice, (*within, file.path))
        scope.splices.setdefault(statement.name, splice)

    def _open(
        self, statement: DagStatement, folder: Path, within: tuple[Path, ...]
    ) -> DagFile | None:
        word = statement.names_a_file
        if not word or (path := _normal(folder / word.path)) in within:
            return None
        self._files_added += 1
        if self._files_added > _MOST_FILES or len(self._dag.statements) > MOST_NODES:
            what = f"{self._dag.file.name} is too large, with all that it splices or includes."
            raise OptionError(what, remedy="Use sub-DAGs, or make the DAG smaller.")
        try:
            if path not in self._files:
                self._files[path] = DagFile.read_regular(path)
        except OptionError as error:
            self._dag.unread.append(Unread(statement, path, error))
        return self._files.get(path)

    def _apply(self, statement: DagStatement, scope: _Scope) -> None:
        command, words = statement.command, statement.words
        for name in statement.nodes_referred_to:
            if name not in scope.own and name not in scope.splices and name.upper() != ALL_NODES:
                self._dag.unknown_names.setdefault(statement, name)
        if command == "PARENT":
            self._add_edges(statement, scope)
        elif command == "VARS":
            self._add_variables(statement, scope)
        elif script := statement.script:
            for node in scope.named(script.node):
                node.scripts[script.when] = statement
        elif command == "DONE":
            for node in scope.named(statement.name):
                node.is_done = True
        elif command in ("PIN_IN", "PIN_OUT") and words[1:]:
            scope.pins[command, words[1].name] += scope.named(statement.name)
        elif command == "CONNECT" and words[1:]:
            first, second = (scope.splices.get(word.name) for word in words[:2])
            for (direction, number), nodes in list(first.pins.items()) if first else ():
                if second and direction == "PIN_OUT":
                    _connect(statement, nodes, second.pins["PIN_IN", number])

    def _add_edges(self, statement: DagStatement, scope: _Scope) -> None:
        parents, children = list[Node](), list[Node]()
        parent_names, child_names = statement.parents_and_children
        for name in parent_names:
            parents += (
                scope.splices[name].last_nodes if name in scope.splices else scope.named(name)
            )
        for name in child_names:
            children += (
                scope.splices[name].first_nodes if name in scope.splices else scope.named(name)
            )
        _connect(statement, parents, children)

    def _add_variables(self, statement: DagStatement, scope: _Scope) -> None:
        appends = (
            statement.placement == "APPEND" if statement.placement else self._appends_variables
        )
        variables = statement.variables
        for node in scope.named(statement.name):
            for name, value in variables.items():
                earlier = node.variables.get(name)  # whose place it keeps
                is_appended = earlier.is_appended if earlier else appends
                node.variables[name] = Variable(value, is_appended, statement)


def _connect(statement: DagStatement, parents: list[Node], children: list[Node]) -> None:
    if parents and children:
        dependency = Dependency(statement, list(dict.fromkeys(parents)))
        for child in dict.fromkeys(children):
            child.dependencies.append(dependency)
        for parent in parents:
            parent.has_children = True
