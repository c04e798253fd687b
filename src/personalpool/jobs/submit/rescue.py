"""Saying when a rescue file will make DAGMan skip nodes. It outlasts a rerun that succeeds."""

from __future__ import annotations

import contextlib
import glob
import re
from collections.abc import Iterator
from pathlib import Path

from personalpool.errors import OptionError
from personalpool.htcondor.tools import Tools
from personalpool.spec import units
from personalpool.workfiles import graph
from personalpool.workfiles.dag import DagFile

_TOTAL = re.compile(r"^# Total number of Nodes: (\d+)", re.MULTILINE)


def notices(tools: Tools, dag: Path, source: DagFile, cwd: Path) -> list[str]:
    """One for the DAG and for each sub-DAG that has a rescue file. `dag` may be a copy."""
    files = [file for each in (dag, *_sub_dags(source, cwd, set())) if (file := _latest(each))]
    if files and tools.output("condor_config_val", "DAGMAN_AUTO_RESCUE").lower().startswith("f"):
        return []
    return [_notice(file) for file in files]


def _sub_dags(file: DagFile, cwd: Path, seen: set[Path]) -> Iterator[Path]:
    if not any(each.command in ("SUBDAG", "SPLICE", "INCLUDE") for each in file.statements):
        return
    for node in graph.read(file, cwd).nodes:
        if node.kind == "SUBDAG" and node.file and (path := node.file.resolve()) not in seen:
            seen.add(path)
            yield path
            with contextlib.suppress(OptionError):  # an earlier node may be the one to write it
                yield from _sub_dags(DagFile.read(path), node.folder, seen)


def _latest(dag: Path) -> Path | None:
    return max(dag.parent.glob(f"{glob.escape(dag.name)}.rescue[0-9][0-9][0-9]"), default=None)


def _notice(file: Path) -> str:
    rescue = DagFile.read(file)
    done = sum(each.command == "DONE" or "DONE" in each.options for each in rescue.statements)
    total = _TOTAL.search(rescue.text)
    skipped = f"{done} of {total[1]} nodes" if total else units.counted(done, "node")
    return (
        f"WARNING: The DAG resumes from the rescue file {file.name}, and skips {skipped} as done."
        " To run it whole, use --force, or force=True."
    )
