"""Saying when a rescue file will make DAGMan skip nodes. It outlasts a rerun that succeeds."""

from __future__ import annotations

import contextlib
import glob
import re
from collections.abc import Iterator
from pathlib import Path

from personalpool.errors import OptionError
from personalpool.htcondor.tools import Tools
from personalpool.jobs.submit import repair
from personalpool.spec import units

_DONE = re.compile(r"^DONE[ \t]|^(?:JOB|NODE|SUBDAG)[ \t].*[ \t]DONE[ \t]*$", re.MULTILINE)
_TOTAL = re.compile(r"^# Total number of Nodes: (\d+)", re.MULTILINE)


def notices(tools: Tools, dag: Path, text: str, cwd: Path) -> list[str]:
    """One for the DAG and for each sub-DAG that has a rescue file."""
    files = [file for each in (dag, *_sub_dags(text, cwd, set())) if (file := _latest(each))]
    if files and tools.output("condor_config_val", "DAGMAN_AUTO_RESCUE").lower().startswith("f"):
        return []
    return [_notice(file) for file in files]


def _sub_dags(text: str, cwd: Path, seen: set[Path]) -> Iterator[Path]:
    for file, directory in repair.sub_dags(text):
        if (path := (cwd / directory / file).resolve()) not in seen:
            seen.add(path)
            yield path
            with contextlib.suppress(OptionError):  # an earlier node may be the one to write it
                yield from _sub_dags(repair.read(path, "DAG")[0], cwd / directory, seen)


def _latest(dag: Path) -> Path | None:
    return max(dag.parent.glob(f"{glob.escape(dag.name)}.rescue[0-9][0-9][0-9]"), default=None)


def _notice(file: Path) -> str:
    text, _ = repair.read(file, "rescue file")
    done, total = len(_DONE.findall(text)), _TOTAL.search(text)
    skipped = f"{done} of {total[1]} nodes" if total else units.counted(done, "node")
    return (
        f"WARNING: The DAG resumes from the rescue file {file.name}, and skips {skipped} as done."
        " To run it whole, use --force, or force=True."
    )
