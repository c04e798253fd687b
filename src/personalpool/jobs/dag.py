"""Submitting a DAG, and finding out why one failed."""

from __future__ import annotations

import os
import re
from pathlib import Path

from personalpool.config import textfile
from personalpool.errors import DagFailedError
from personalpool.jobs import description, submit
from personalpool.jobs.output import Output
from personalpool.jobs.result import JobResult, outcome
from personalpool.jobs.tracker import Tracker, abbreviate
from personalpool.lifecycle.snapshot import Snapshot

_NODE = re.compile(
    r"^([ \t]*(?:JOB|NODE|FINAL|SERVICE)[ \t]+\S+[ \t]+)([^\s{]+)(.*)$",
    re.IGNORECASE | re.MULTILINE,
)


def looks_like_one(path: Path) -> bool:
    text = textfile.read(path, "submit file or DAG", description.FILE_LIMIT_MB)
    nodes = re.search(r"^\s*(JOB|NODE|SUBDAG|SPLICE)\s+[^\s=]+\s+[^\s=]", text, re.I | re.MULTILINE)
    return path.suffix.lower() == ".dag" or bool(nodes)


def start(snapshot: Snapshot, path: str | os.PathLike[str]) -> tuple[Tracker, Path]:
    """Returns the tracker of the DAGMan job, and the path of its log."""
    file = Path(path).absolute()
    text = textfile.read(file, "DAG", description.FILE_LIMIT_MB)
    # Paths are relative to the caller, as with condor_submit_dag, unless they are only found
    # beside the DAG.
    named = [_node_file(node) for node in _NODE.finditer(text)]
    found = [any((base / name).is_file() for name in named) for base in (Path.cwd(), file.parent)]
    cwd = file.parent if found == [False, True] else Path.cwd()

    with submit.new_folder(snapshot) as folder:
        copies: dict[Path, Path] = {}

        def readable(node: re.Match[str]) -> str:
            source = cwd / _node_file(node)
            if source not in copies and source.is_file():
                content = textfile.read(source, "submit file", description.FILE_LIMIT_MB)
                copies[source] = description.tidy(source, content, folder / str(len(copies)))
            copy = copies.get(source, source)
            return node[0] if copy == source else f"{node[1]}{copy}{node[3]}"

        file = description.tidy(file, _NODE.sub(readable, text), folder)
        name = file.relative_to(cwd) if file.is_relative_to(cwd) else file
        done = snapshot.tools.run(
            "condor_submit_dag", "-no_submit", "-update_submit", name, cwd=cwd
        )
        if done.returncode:
            raise submit.refusal(done.stderr or done.stdout)
        tracker = submit.send(snapshot, Path(f"{file}.condor.sub"), folder, cwd=cwd)
    return tracker, Path(f"{file}.dagman.out")


def _node_file(node: re.Match[str]) -> Path:
    folder = re.search(r"\sDIR\s+(\S+)", node[3], re.IGNORECASE)
    return Path(folder[1] if folder else "", node[2])


def failure(result: JobResult, log: Path) -> DagFailedError:
    text = log.read_text(errors="replace") if log.exists() else ""
    lines = re.sub(r"^[\d/]+ [\d:.]+ ", "", text.rpartition("STARTING UP")[2], flags=re.MULTILINE)
    report = re.split(r"ERROR: the following \S+ failed", lines, flags=re.IGNORECASE)[1:]
    nodes = dict(
        re.findall(r"Node Name: (\S+)\n(?:(?!.*Node Name:).*\n)*?\s*Error: (.*)", "".join(report))
    )
    if nodes:
        what = f"The DAG failed, in node{'s' * (len(nodes) > 1)} {abbreviate(list(nodes))}."
        details = [f"{node}: {why}" for node, why in nodes.items()]
    else:
        what = f"The DAG failed: DAGMan {outcome(result)}."
        details = [
            line.strip() for line in lines.splitlines() if re.match(r"\s*(ERROR|Error)", line)
        ]
    error = DagFailedError(what, details[:10], f"Fix that and submit it again. More: {log}")
    error.nodes = tuple(nodes)
    return error


def progress(log: Path) -> tuple[int, int]:
    """How many nodes are done, and how many there are, from the end of DAGMan's log."""
    text = "\n".join(Output(log).last_lines(100))
    counts = re.findall(r"Of (\d+) nodes total:\n.*\n.*\n\S+ \S+ +(\d+)", text)
    return (int(counts[-1][1]), int(counts[-1][0])) if counts else (0, 0)
