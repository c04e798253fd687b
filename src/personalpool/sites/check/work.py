"""The work that is to be judged: a submit file, or a DAG with its nodes and sub-DAGs."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from personalpool.errors import OptionError
from personalpool.jobs.submit.description import with_queue
from personalpool.sites.check import adapting
from personalpool.spec.pool_spec import PoolSpec
from personalpool.workfiles import graph
from personalpool.workfiles.dag import OUTPUT_COMMANDS, DagFile, DagStatement, is_a_dag
from personalpool.workfiles.graph import Dag, Node, Unread, Variable
from personalpool.workfiles.submit import SubmitFile
from personalpool.workfiles.text import WorkFile

_File = TypeVar("_File", bound=WorkFile)
_MOST_DAGS = 20_000
_MOST_INCLUDE_DEPTH = 25  # condor_submit refuses a file before that


@dataclass(eq=False)
class Submission:
    """A DAG's node that has a description, or else a submit file on its own."""

    source: SubmitFile
    folder: Path  # from which it is submitted
    variables: dict[str, Variable]
    number: int = 1  # its cluster in a dry run
    lineage: tuple[Node, ...] = ()  # the sub-DAGs that hold its node, and then that node
    dag: Dag | None = None
    comes_later: bool = False  # than a script or a node, which may make its files

    @property
    def node(self) -> Node | None:
        return self.lineage[-1] if self.lineage else None

    @property
    def name(self) -> str:
        """Within a sub-DAG, like "stage/fit"."""
        return "/".join(node.name for node in self.lineage)

    @property
    def label(self) -> str:
        return f"node {self.name}" if self.lineage else ""


@dataclass
class Work:
    source: WorkFile
    folder: Path
    submissions: list[Submission] = field(default_factory=list)
    dags: list[Dag] = field(default_factory=list)  # with its sub-DAGs
    sub_dags: dict[Node, Dag] = field(default_factory=dict)  # by the node that runs each
    late_dags: set[Dag] = field(default_factory=set)  # the sub-DAGs that come later
    # Each with whether an earlier step may be the one to make it.
    unread: list[tuple[Unread, bool]] = field(default_factory=list)
    included: list[SubmitFile] = field(default_factory=list)
    item_lists: list[WorkFile] = field(default_factory=list)

    @property
    def is_dag(self) -> bool:
        return bool(self.dags)

    @property
    def dag_files(self) -> list[DagFile]:
        return list({file.path: file for dag in self.dags for file in dag.files}.values())

    @property
    def files(self) -> list[WorkFile]:
        """All that were read. A DAG comes before the descriptions within it."""
        sources = (each.source for each in self.submissions)
        every = (*self.dag_files, self.source, *sources, *self.included, *self.item_lists)
        return list(dict.fromkeys(every))

    @property
    def has_scripts(self) -> bool:
        return any(node.scripts for dag in self.dags for node in dag.nodes)

    def scripts(self) -> Iterator[tuple[DagStatement, Path, bool]]:
        """Those that will run, each with whether an earlier step may be the one to make it."""
        for dag in self.dags:
            for node in dag.nodes:
                for when, statement in () if node.is_done else node.scripts.items():
                    assert statement.script
                    path = Path(os.path.normpath(node.folder / statement.script.program.written))
                    is_late = when != "PRE" or bool(node.dependencies) or dag in self.late_dags
                    yield statement, path, is_late

    def dagmans_files(self) -> Iterator[Path]:
        """Those that the DAG names. DAGMan has more, whose names begin with the DAG's."""
        for dag in self.dags:
            yield from (path for _, path in dag.named_files(*OUTPUT_COMMANDS, "SAVE_POINT_FILE"))
            yield dag.file.path.parent / "save_files"


def read(path: Path, macros: Mapping[str, str], queue: str | None, spec: PoolSpec) -> Work:
    """`queue` takes the place of a submit file's queue statement.

    Raises `OptionError` if the file itself cannot be read, or does not take such arguments.
    """
    if is_a_dag(path):
        if macros or queue is not None:
            what = "A DAG takes no macros and no queue statement."
            raise OptionError(what, remedy="Give its nodes their values with VARS.")
        file = DagFile.read_regular(path)
        reader = _Reader(Work(file, graph.working_directory(file)), spec)
        reader.add_dag(file, reader.work.folder, (), comes_later=False)
        return reader.work
    source = SubmitFile.read(path)
    reader = _Reader(Work(source, Path.cwd()), spec)
    variables = {name: Variable(value, is_appended=False) for name, value in macros.items()}
    reader.add(Submission(_with_queue(source, queue), Path.cwd(), variables))
    return reader.work


def _with_queue(source: SubmitFile, queue: str | None) -> SubmitFile:
    if queue is None:
        return source
    return SubmitFile(source.path, with_queue(source, queue))


class _Reader:
    def __init__(self, work: Work, spec: PoolSpec) -> None:
        self.work, self._spec = work, spec
        self._files: dict[tuple[type, Path], WorkFile | None] = {}
        self._looked_into: set[tuple[SubmitFile, Path]] = set()

    def add_dag(
        self, file: DagFile, folder: Path, above: tuple[Node, ...], comes_later: bool
    ) -> None:
        if len(above) > graph.MOST_DEPTH or len(self.work.dags) > _MOST_DAGS:
            what = f"{self.work.source.name} has too many sub-DAGs, or nests them too deep."
            raise OptionError(what, remedy="Check its sub-DAGs one by one.")
        text = adapting.with_stand_ins(file.text, self._spec)
        dag = graph.read(file if text == file.text else DagFile(file.path, text), folder)
        self.work.dags.append(dag)
        if above:
            self.work.sub_dags[above[-1]] = dag
        self.work.late_dags.update([dag] if comes_later else [])
        self.work.unread += ((each, False) for each in dag.unread)
        for node in (each for each in dag.nodes if each.is_submitted):
            is_late, lineage = comes_later or _waits_for_a_step(node), (*above, node)
            if node.kind == "SUBDAG":
                holds_itself = node.file in (self.work.source.path, *(each.file for each in above))
                if not holds_itself and (inner := self._open(DagFile, node, is_late)):
                    self.add_dag(inner, node.folder, lineage, is_late)
            elif source := node.description or self._open(SubmitFile, node, is_late):
                number = len(self.work.submissions) + 1
                self.add(
                    Submission(source, node.folder, node.variables, number, lineage, dag, is_late)
                )
            if len(self.work.submissions) > graph.MOST_NODES:
                what = f"{self.work.source.name} has over {graph.MOST_NODES} nodes in all."
                raise OptionError(what, remedy="Check its sub-DAGs one by one.")

    def add(self, submission: Submission) -> None:
        self.work.submissions.append(submission)
        self._add_named_files(submission.source, submission.folder)

    def _add_named_files(self, source: SubmitFile, folder: Path, depth: int = 0) -> None:
        """Its includes and its lists of items. If one cannot be read, condor_submit will say so."""
        if (source, folder) in self._looked_into or depth > _MOST_INCLUDE_DEPTH:
            return
        self._looked_into.add((source, folder))
        lists = (queue.loop.items_file for queue in source.queues if queue.loop)
        for kind, names in ((SubmitFile, source.included()), (WorkFile, lists)):
            for path in (folder / name for name in names if os.path.isfile(folder / name)):
                if (kind, path) not in self._files:
                    with contextlib.suppress(OptionError):
                        file = self._files[kind, path] = kind.read(path)
                        self._add_named_file(file, folder, depth + 1)

    def _add_named_file(self, file: WorkFile, folder: Path, depth: int) -> None:
        if isinstance(file, SubmitFile):
            self.work.included.append(file)
            self._add_named_files(file, folder, depth)
        else:
            self.work.item_lists.append(file)

    def _open(self, kind: type[_File], node: Node, may_be_made: bool) -> _File | None:
        if not (path := node.file):
            return None
        if (kind, path) not in self._files:
            self._files[kind, path] = None
            try:
                self._files[kind, path] = kind.read_regular(path)
            except OptionError as error:
                self.work.unread.append((Unread(node.statement, path, error), may_be_made))
        file = self._files[kind, path]
        return file if isinstance(file, kind) else None


def _waits_for_a_step(node: Node) -> bool:
    return bool(node.dependencies) or node.kind == "FINAL" or "PRE" in node.scripts
