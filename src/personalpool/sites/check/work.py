"""Reading the work that is to be judged: a submit file, or a DAG with all of its nodes.

HTCondor 23 and 25.0 have no tool that reads a DAG without running it, and none gives a node's line.
"""

from __future__ import annotations

import graphlib
import itertools
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from personalpool.errors import OptionError
from personalpool.jobs.explain import scripts
from personalpool.jobs.submit import dag, repair
from personalpool.sites.check import adapting, paths
from personalpool.sites.findings import Notes
from personalpool.sites.sources import WorkFile, shown
from personalpool.spec.names import did_you_mean
from personalpool.spec.pool_spec import PoolSpec

_NODES = ("JOB", "NODE", "FINAL", "SERVICE", "PROVISIONER")
_ABOUT_A_NODE = ("RETRY", "PRIORITY", "CATEGORY", "ABORT-DAG-ON", "PRE_SKIP", "DONE")
_OWN_FILES = ("DOT", "NODE_STATUS_FILE", "JOBSTATE_LOG")
_COMMANDS = (
    *(*_NODES, *_ABOUT_A_NODE, *_OWN_FILES, "SUBDAG", "SPLICE", "INCLUDE", "PARENT", "VARS"),
    *("SCRIPT", "SUBMIT-DESCRIPTION", "MAXJOBS", "CONFIG", "ENV", "SET_JOB_ATTR", "REJECT"),
    *("SAVE_POINT_FILE", "CONNECT", "PIN_IN", "PIN_OUT", "WEAK", "TOLERANCE"),
)
_SPELLINGS = {name.replace("_", "-"): name for name in _COMMANDS}
_VARIABLE = re.compile(r'\s*([+\w.]+)\s*=\s*"((?:\\.|[^"\\])*)"')
_SCRIPT = re.compile(
    r"\S+\s+(?:DEFER\s+\S+\s+\S+\s+|DEBUG\s+\S+\s+\S+\s+)*(PRE|POST|HOLD)\s+(\S+)\s+(\S+)", re.I
)
_EVERY_NODE = "ALL_NODES"


@dataclass(eq=False)
class Node:
    """One submission: a DAG's node or, with no name, a submit file on its own."""

    name: str  # within a sub-DAG, like "stage/fit"
    folder: Path  # from which it is submitted
    source: WorkFile | None = None  # None for a sub-DAG, or while its file does not exist
    dag: WorkFile | None = None
    line: int = 0
    variables: dict[str, str] = field(default_factory=dict)
    appended: set[str] = field(default_factory=set)  # variables that win over the file's
    variable_lines: dict[str, tuple[WorkFile, int]] = field(default_factory=dict)
    parents: set[Node] = field(default_factory=set)
    comes_later: bool = False  # than a script or a node, which may make its files


@dataclass
class Work:
    source: WorkFile
    folder: Path
    is_dag: bool
    nodes: list[Node] = field(default_factory=list)  # those that have a description
    dags: list[WorkFile] = field(default_factory=list)
    named_files: list[Path] = field(default_factory=list)  # scripts and configs of its DAGs
    dagmans_files: set[str] = field(default_factory=set)
    missing: set[Path] = field(default_factory=set)
    has_scripts: bool = False


def read(file: Path, macros: Mapping[str, str], spec: PoolSpec, notes: Notes) -> Work:
    """Raises `OptionError` if `file` itself cannot be read."""
    source = WorkFile.read(file)
    if not dag.looks_like_one(file):
        node = Node("", Path.cwd(), source, variables=dict(macros), appended=set(macros))
        return Work(source, Path.cwd(), False, [node])
    work = Work(source, dag.working_directory(file, repair.node_files(source.text)), True)
    _DagReader(work, notes, spec, {}, work.folder, "", (file,)).read(source, comes_later=False)
    return work


@dataclass
class _DagReader:
    """Reads one DAG, splice or sub-DAG. Each has names of its own."""

    work: Work
    notes: Notes
    spec: PoolSpec
    sources: dict[Path, WorkFile]
    folder: Path
    prefix: str
    within: tuple[Path, ...]

    def __post_init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.described: dict[str, WorkFile] = {}
        self.files: dict[Node, tuple[str, str]] = {}  # the command, and the file that it names
        self.edges: dict[tuple[Node, Node], tuple[WorkFile, int]] = {}

    def read(self, source: WorkFile, *, comes_later: bool) -> None:
        rest = list(self._declarations(source, self.within))
        for each, line, command, text in rest:
            self._relation(each, line, command, text)
        self._cycle()
        if not self.nodes:
            self._fault(source, 0, "The DAG has no node.", "Add a line like JOB A a.sub.")
        for node, (command, name) in self.files.items():
            node.comes_later |= comes_later or bool(node.parents) or command == "FINAL"
            self._open(node, command, name)

    def _fault(self, source: WorkFile, line: int, cause: str, remedy: str) -> None:
        self.notes.findings.add(source.at(line or None, "dag", cause, remedy))

    def _declarations(
        self, source: WorkFile, within: tuple[Path, ...]
    ) -> Iterator[tuple[WorkFile, int, str, str]]:
        """Takes in the nodes, and yields the other statements, which may come before them."""
        self.work.dags.append(source)
        lines = source.logical_lines()
        for line, last, text in lines:
            text = adapting.with_stand_ins(text, self.spec)
            word, *words = text.split() or [""]
            command = _SPELLINGS.get(word.upper().replace("_", "-"))
            if command == "SUBDAG" and words and words.pop(0).upper() != "EXTERNAL":
                remedy = "Write SUBDAG EXTERNAL NAME FILE."
                self._fault(source, line, "SUBDAG lacks the word EXTERNAL.", remedy)
                words = text.split()[1:]
            if not command:
                nearest = did_you_mean(word, _COMMANDS)
                remedy = f"Did you mean {nearest}?" if nearest else "Remove it, or put # before it."
                self._fault(source, line, f"{word} is not a command of DAGMan's.", remedy)
            elif command == "INCLUDE" and words:
                if inner := self._source(self.folder / words[0], source, line, within):
                    yield from self._declarations(inner, (*within, inner.path))
            elif command not in (*_NODES, "SUBDAG", "SPLICE", "SUBMIT-DESCRIPTION"):
                yield source, line, command, text
            elif len(words) < 2:
                cause = f"{command} needs a name and a file."
                self._fault(source, line, cause, f"Write {command} NAME FILE.")
            else:
                if words[1] == "{" or words[1].startswith("@="):
                    closing = "}" if words[1] == "{" else "@" + words[1][2:]
                    ends = ((end, it) for end, _, it in lines if it.startswith(closing))
                    end, closed = next(ends, (len(source.lines), ""))
                    body = "\n" * last + "\n".join([*source.lines[last : end - 1], ""])
                    words[1:] = [words[0], *closed.split()[1:]]
                    self.described[words[0]] = WorkFile(source.path, body, is_inline=True)
                if command != "SUBMIT-DESCRIPTION":
                    self._declare(source, line, command, words)

    def _declare(self, source: WorkFile, line: int, command: str, words: list[str]) -> None:
        name, file, *more = words
        flags = [word.upper() for word in more]
        directory = more[flags.index("DIR") + 1] if "DIR" in flags[:-1] else ""
        if name in self.nodes:
            self._fault(source, line, f"Two nodes have the name {name}.", "Rename one.")
            return
        if odd := [
            it for it in more if it.upper() not in ("DIR", "NOOP", "DONE", directory.upper())
        ]:
            remedy = "Remove it. A comment needs a line of its own."
            self._fault(source, line, f"DAGMan does not take {odd[0]} after a node's file.", remedy)
        node = Node(self.prefix + name, self.folder / directory, dag=source, line=line)
        self.nodes[name] = node
        if not {"NOOP", "DONE"} & set(flags):
            self.files[node] = (command, file.strip('"'))

    def _named(self, name: str, source: WorkFile, line: int) -> list[Node]:
        if name.upper() == _EVERY_NODE:
            return list(self.nodes.values())
        if name not in self.nodes and "+" not in name:  # which names a node of a splice
            nearest = did_you_mean(name, self.nodes)
            remedy = f"Did you mean {nearest}?" if nearest else "Define it with a JOB line."
            self._fault(source, line, f"The DAG has no node {name}.", remedy)
        return [self.nodes[name]] if name in self.nodes else []

    def _relation(self, source: WorkFile, line: int, command: str, text: str) -> None:
        words = text.split()[1:]
        if command == "PARENT":
            self._dependency(source, line, words)
        elif command == "VARS" and words:
            self._variables(source, line, text)
        elif command == "SCRIPT":
            self._script(source, line, text)
        elif command in _ABOUT_A_NODE and words:
            self._named(words[0], source, line)
            if command == "RETRY" and not "".join(words[1:2]).isdecimal():
                self._fault(source, line, "RETRY has no number.", "Write RETRY NODE 3.")
        elif command in _OWN_FILES and words:
            self.work.dagmans_files.add(os.path.normpath(self.folder / words[0]))
        elif command == "SAVE_POINT_FILE":
            name = words[1] if words[1:] and "/" in words[1] else source.path.parent / "save_files"
            self.work.dagmans_files.add(os.path.normpath(self.folder / name))
        elif command == "CONFIG" and words:
            self._source(self.folder / words[0], source, line, ())
            self.work.named_files.append(self.folder / words[0])

    def _dependency(self, source: WorkFile, line: int, words: list[str]) -> None:
        split = next((n for n, word in enumerate(words) if word.upper() == "CHILD"), 0)
        if not split or not words[split + 1 :]:
            remedy = "Write PARENT A CHILD B."
            self._fault(source, line, "PARENT needs its parents, CHILD and its children.", remedy)
            return
        parents, children = (
            [node for name in names for node in self._named(name, source, line)]
            for names in (words[:split], words[split + 1 :])
        )
        for node in (*parents, *children):
            if self.files.get(node, ("",))[0] in ("FINAL", "SERVICE"):
                cause = f"{node.name} is a {self.files[node][0]} node, which has no dependencies."
                self._fault(source, line, cause, "Take it out of this line.")
        for child in children:
            child.parents.update(parents)
            self.edges.update(((parent, child), (source, line)) for parent in parents)

    def _variables(self, source: WorkFile, line: int, text: str) -> None:
        start = re.match(r"\S+\s+(\S+)(?:\s+(APPEND|PREPEND)\b(?!\s*=))?", text, re.IGNORECASE)
        assert start
        pairs = _VARIABLE.findall(text, start.end())
        if (rest := _VARIABLE.sub("", text[start.end() :]).strip()) or not pairs:
            cause = f"DAGMan cannot read {rest[:40]!r} as variables." if rest else "VARS has none."
            self._fault(source, line, cause, 'Write each as name="value", with straight quotes.')
        for node in self._named(start[1], source, line):
            for name, value in pairs:
                key = re.sub(r"^\+", "MY.", name)
                node.variables[key] = re.sub(r'\\(["\\])', r"\1", value)
                node.variable_lines[key] = (source, line)
                if (start[2] or "").upper() == "APPEND":
                    node.appended.add(key)

    def _script(self, source: WorkFile, line: int, text: str) -> None:
        if not (found := _SCRIPT.match(text)):
            remedy = "Write SCRIPT PRE NODE PROGRAM, or POST."
            self._fault(source, line, "DAGMan cannot read this SCRIPT.", remedy)
            return
        self.work.has_scripts = True
        for node in self._named(found[2], source, line):
            node.comes_later |= found[1].upper() == "PRE"
            path = node.folder / found[3]
            self.work.named_files.append(path)
            flaw = scripts.flaw(path)
            if not path.exists():
                self._missing(path, source, line, may_be_made=found[1].upper() != "PRE")
            elif flaw and not flaw.interpreter:
                cause = f"DAGMan could not start the script {shown(path)}."
                self._fault(source, line, cause, str(flaw._replace(path=Path(shown(path)))))

    def _cycle(self) -> None:
        try:
            graphlib.TopologicalSorter({it: it.parents for it in self.nodes.values()}).prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            places = [self.edges[edge] for edge in itertools.pairwise(cycle)]
            cause = f"The DAG has a cycle: {' -> '.join(node.name for node in cycle)}."
            remedy = (
                f"Remove one of its dependencies, in line {', '.join(str(n) for _, n in places)}."
            )
            self._fault(*max(places, key=lambda place: place[1]), cause, remedy)

    def _open(self, node: Node, command: str, name: str) -> None:
        assert node.dag
        path, is_a_dag = node.folder / name, command in ("SUBDAG", "SPLICE")
        may_be_made = node.comes_later and command != "SPLICE"
        source = (not is_a_dag and self.described.get(name)) or self._source(
            path, node.dag, node.line, self.within, may_be_made=may_be_made
        )
        if source and is_a_dag:
            prefix = node.name + ("/" if command == "SUBDAG" else "+")
            within = (*self.within, source.path)
            inner = _DagReader(
                self.work, self.notes, self.spec, self.sources, node.folder, prefix, within
            )
            inner.read(source, comes_later=node.comes_later)
        elif source:
            node.source = source
            self.work.nodes.append(node)

    def _source(
        self,
        path: Path,
        dag: WorkFile,
        line: int,
        within: tuple[Path, ...],
        may_be_made: bool = False,
    ) -> WorkFile | None:
        path = Path(os.path.normpath(path))
        if path in within:
            self._fault(dag, line, f"{shown(path)} includes itself.", "Name another file.")
        elif path in self.sources:
            return self.sources[path]
        elif not os.path.exists(path):
            self._missing(path, dag, line, may_be_made=may_be_made)
        else:
            try:
                return self.sources.setdefault(path, WorkFile.read(path))
            except OptionError as error:
                self._fault(dag, line, error.what, error.remedy)
        return None

    def _missing(self, path: Path, dag: WorkFile, line: int, *, may_be_made: bool) -> None:
        if path in self.work.missing:
            return
        self.work.missing.add(path)
        finding = paths.missing(dag.at(line, "dag", "", ""), "file", path, self.work.folder)
        if finding.lack or not may_be_made:
            self.notes.findings.add(finding)
        else:
            self.notes.warnings.add(finding)
            self.notes.unchecked.append(f"{shown(path)}, which an earlier step would have to make.")
