"""A DAG's nodes and edges as plain data, and the record of them that is made as DAGMan starts.

DAGMan's log names only the nodes that it got to, and the DAG's files may be edited or deleted
later. So the pool's `condor_dagman` first calls `record`. This module needs only the standard
library.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from personalpool.errors import OptionError
from personalpool.system import storage
from personalpool.workfiles import graph
from personalpool.workfiles.dag import DagFile

_FORMAT = 1
_MOST_RECORDS = 2000
LOG_VARIABLE = "_CONDOR_DAGMAN_LOG"


class OutlineNode(NamedTuple):
    kind: str  # the command that defines it, like JOB or FINAL
    is_done: bool  # by the DAG's own text
    scripts: dict[str, str]  # the program of each, by PRE, POST and HOLD


class Edges(NamedTuple):
    """From each of the parents to each of the children."""

    parents: list[str]
    children: list[str]
    is_weak: bool = False


class Outline(NamedTuple):
    nodes: dict[str, OutlineNode]
    edges: list[Edges]
    files: list[str]


class StartRecord(NamedTuple):
    pid: int  # which DAGMan writes at the head of its part of the log
    outline: Outline | None  # None if its files could not be read
    rescued: dict[str, list[str]]  # the nodes that are done, by the name of the rescue file


def dag_files(arguments: Sequence[str]) -> list[str]:
    """Those that DAGMan's arguments name."""
    return [value for flag, value in itertools.pairwise(arguments) if flag.lower() == "-dag"]


def read(arguments: Sequence[str], directory: Path) -> Outline | None:
    """What a DAGMan with these arguments would run now. None if a file cannot be read."""
    names = dag_files(arguments)
    uses_dag_dir = "-usedagdir" in map(str.lower, arguments)
    outline = Outline({}, [], [])
    for number, name in enumerate(names):
        path = directory / name
        try:
            dag = graph.read(DagFile.read_regular(path), path.parent if uses_dag_dir else directory)
        except OptionError:
            return None
        if dag.unread:
            return None
        # DAGMan numbers the nodes of several files, to keep them apart.
        _add(outline, dag, prefix=f"{number}." if len(names) > 1 else "")
    return outline if names else None


def _add(outline: Outline, dag: graph.Dag, prefix: str) -> None:
    children: dict[graph.Dependency, list[str]] = {}
    for node in dag.nodes:
        scripts = {
            when: statement.script.program.path
            for when, statement in node.scripts.items()
            if statement.script
        }
        outline.nodes[prefix + node.name] = OutlineNode(node.kind, node.is_done, scripts)
        for dependency in node.dependencies:
            children.setdefault(dependency, []).append(prefix + node.name)
    for dependency, names in children.items():
        parents = [prefix + parent.name for parent in dependency.parents]
        outline.edges.append(Edges(parents, names, dependency.statement.is_weak))
    outline.files.extend(str(file.path) for file in dag.files)


def done_in(rescue_file: Path) -> list[str] | None:
    """The nodes that a rescue file or a save file marks as done. None if it cannot be read."""
    try:
        statements = DagFile.read_regular(rescue_file).statements
    except OptionError:
        return None
    return [statement.name for statement in statements if statement.command == "DONE"]


def record(log_dir: str, arguments: Sequence[str]) -> None:
    """Called in DAGMan's directory and environment, by the shell that then becomes DAGMan."""
    job, log = os.environ.get("CONDOR_ID"), os.environ.get(LOG_VARIABLE)
    names = dag_files(arguments)
    if not (job and log and names):
        return
    stem = names[0] + ("_multi" if len(names) > 1 else "")
    newest = sorted(glob.glob(f"{glob.escape(stem)}.rescue[0-9][0-9][0-9]"))[-1:]
    rescued = {os.path.basename(name): done_in(Path(name)) or [] for name in newest}
    values = {"pid": os.getppid(), "outline": read(arguments, Path.cwd()), "rescued": rescued}
    file = _record_file(Path(log_dir), Path(log), job)
    file.parent.mkdir(exist_ok=True)
    storage.save(file, values, format=_FORMAT)
    for old in sorted(file.parent.iterdir(), key=os.path.getmtime)[:-_MOST_RECORDS]:
        old.unlink(missing_ok=True)


def recorded(log_dir: Path, log: Path, job: str) -> StartRecord | None:
    """That of the job's latest start. There is none if it ran a DAGMan other than the pool's."""
    values = None
    with contextlib.suppress(OSError, ValueError):
        values = storage.load(_record_file(log_dir, log, job), format=_FORMAT)
    if not values:
        return None
    outline = None
    if values["outline"]:
        nodes, edges, files = values["outline"]
        outline = Outline(
            {name: OutlineNode(*fields) for name, fields in nodes.items()},
            [Edges(*fields) for fields in edges],
            files,
        )
    return StartRecord(values["pid"], outline, values["rescued"])


def _record_file(log_dir: Path, log: Path, job: str) -> Path:
    """The log is in its name because several schedds have the same job ids."""
    digest = hashlib.sha256(os.fsencode(os.path.realpath(log))).hexdigest()
    return log_dir / "dags" / f"{job}-{digest[:16]}.json"
