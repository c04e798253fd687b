"""The work that is to be judged: a submit file, or a DAG with its nodes and sub-DAGs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from personalpool.errors import OptionError
from personalpool.sites.check import adapting
from personalpool.spec.pool_spec import PoolSpec
from personalpool.workfiles import graph
from personalpool.workfiles.dag import OUTPUT_COMMANDS, DagFile, is_a_dag
from personalpool.workfiles.graph import Dag, Node, Unread, Variable
from personalpool.workfiles.submit import SubmitFile
from personalpool.workfiles.text import WorkFile

_File = TypeVar("_File", bound=WorkFile)


@dataclass(eq=False)
class Submission:
    """A DAG's node that has a description or, with no `node`, a submit file on its own."""

    source: SubmitFile
    folder: Path  # from which it is submitted
    variables: dict[str, Variable]
    name: str = ""  # within a sub-DAG, like "stage/fit"
    node: Node | None = None
    dag: Dag | None = None
    comes_later: bool = False  # than a script or a node, which may make its files


@dataclass
class Work:
    source: WorkFile
    folder: Path
    submissions: list[Submission] = field(default_factory=list)
    dags: list[Dag] = field(default_factory=list)  # with its sub-DAGs
    # Each with whether an earlier step may be the one to make it.
    unread: list[tuple[Unread, bool]] = field(default_factory=list)

    @property
    def is_dag(self) -> bool:
        return bool(self.dags)

    @property
    def dag_files(self) -> list[DagFile]:
        return list({file.path: file for dag in self.dags for file in dag.files}.values())

    @property
    def has_scripts(self) -> bool:
        return any(node.scripts for dag in self.dags for node in dag.nodes)

    def scripts_and_configs(self) -> Iterator[Path]:
        for dag in self.dags:
            yield from (path for _, path in dag.named_files("CONFIG"))
            for node in dag.nodes:
                scripts = filter(None, (statement.script for statement in node.scripts.values()))
                yield from (node.folder / script.program.written for script in scripts)

    def dagmans_files(self) -> Iterator[Path]:
        """Those that the DAG names. DAGMan has more, whose names begin with the DAG's."""
        for dag in self.dags:
            yield from (path for _, path in dag.named_files(*OUTPUT_COMMANDS, "SAVE_POINT_FILE"))
            yield dag.file.path.parent / "save_files"


def read(path: Path, macros: Mapping[str, str], spec: PoolSpec) -> Work:
    """Raises `OptionError` if the file itself cannot be read."""
    if not is_a_dag(path):
        source = SubmitFile.read(path)
        variables = {name: Variable(value, is_appended=False) for name, value in macros.items()}
        return Work(source, Path.cwd(), [Submission(source, Path.cwd(), variables)])
    file = DagFile.read(path)
    work = Work(file, graph.working_directory(file))
    _Reader(work, spec).add(file, work.folder, "", (file.path,), comes_later=False)
    return work


class _Reader:
    def __init__(self, work: Work, spec: PoolSpec) -> None:
        self._work, self._spec = work, spec
        self._files: dict[tuple[type, Path], WorkFile | None] = {}

    def add(
        self, file: DagFile, folder: Path, prefix: str, within: tuple[Path, ...], comes_later: bool
    ) -> None:
        text = adapting.with_stand_ins(file.text, self._spec)
        dag = graph.read(file if text == file.text else DagFile(file.path, text), folder)
        self._work.dags.append(dag)
        self._work.unread += ((each, False) for each in dag.unread)
        for node in dag.nodes:
            if not node.is_submitted:
                continue
            is_late = comes_later or _waits_for_a_step(node)
            if node.kind == "SUBDAG":
                inner = self._open(DagFile, node, is_late) if node.file not in within else None
                if inner:
                    self.add(
                        inner, node.folder, f"{prefix}{node.name}/", (*within, inner.path), is_late
                    )
            elif source := node.description or self._open(SubmitFile, node, is_late):
                name = prefix + node.name
                self._work.submissions.append(
                    Submission(source, node.folder, node.variables, name, node, dag, is_late)
                )

    def _open(self, kind: type[_File], node: Node, may_be_made: bool) -> _File | None:
        if not node.file:
            return None
        if (kind, node.file) not in self._files:
            self._files[kind, node.file] = None
            try:
                self._files[kind, node.file] = kind.read(node.file)
            except OptionError as error:
                may_be_made &= not os.path.exists(node.file)
                self._work.unread.append((Unread(node.statement, node.file, error), may_be_made))
        file = self._files[kind, node.file]
        return file if isinstance(file, kind) else None


def _waits_for_a_step(node: Node) -> bool:
    return bool(node.parent_groups) or node.kind == "FINAL" or "PRE" in node.scripts
