"""What DAGMan's own log says: how far a DAG is, and why it failed."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from personalpool import storage
from personalpool.errors import DagFailedError
from personalpool.jobs.ids import JobId, abbreviate

StderrOf = Callable[[list[JobId]], dict[JobId, list[str]]]  # the last lines of ended jobs

_TAIL_BYTES, _PROGRESS_BYTES = 2**22, 4096
_MOST_DETAILS = 10
_MOST_QUOTED = 3  # nodes whose stderr is shown
_STAMP = re.compile(r"^[\d/]+ [\d:.]+ ", re.MULTILINE)
_FAILED_NODE = re.compile(r"Node Name: (\S+)\n(?:(?!.*Node Name:).*\n)*?\s*Error: (.*)")
_SUBMITTING = re.compile(r"Submitting HTCondor Node (\S+) job")
_JOB_END = re.compile(r"Node (\S+) job proc \((\d+)\.(\d+)\.\d+\) (failed|completed)")
_ABORT = re.compile(r"Aborting DAG because we got the ABORT exit value from a (.*)")
_ERROR = re.compile(r"\s*(\S+ \(line \d+\): )?(ERROR|Error)")  # HTCondor 23 puts the place first
_FIRST_LINE = re.compile(r"(\S+?)(?::1 | \(line [01]\))(.*)")
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_EXIT = re.compile(r"EXITING WITH STATUS (\d+)")


def path_of(attribute: Callable[[str], Any]) -> Path | None:
    """The log of the DAGMan job that has these attributes. None for any other job."""
    stderr = str(attribute("Err"))
    if "condor_dagman" in str(attribute("Cmd")) and stderr.endswith(".lib.err"):
        return Path(attribute("Iwd"), stderr.removesuffix(".lib.err") + ".dagman.out")
    return None


def _runs(log: Path) -> list[str]:
    """What each of DAGMan's latest runs has written."""
    text = storage.tail(log, _TAIL_BYTES).decode(errors="replace")
    return _STAMP.sub("", text).split("STARTING UP")


def failure(outcome: str, log: Path, stderr_of: StderrOf) -> DagFailedError:
    text = _runs(log)[-1]
    report = re.split(r"ERROR: the following \S+ failed", text, flags=re.IGNORECASE)[1:]
    nodes = dict(_FAILED_NODE.findall("".join(report)))
    for node, words in _submit_errors(text).items():
        if "submit failed" in nodes.get(node, ""):
            nodes[node] = f"it could not be submitted: {words}"
    if nodes:
        noun = "node" if len(nodes) == 1 else "nodes"
        what = f"The DAG failed, in {noun} {abbreviate(list(nodes))}."
        jobs = _failed_jobs(text)
        quoted = [jobs[node] for node in nodes if node in jobs][:_MOST_QUOTED]
        tails = stderr_of(quoted) if quoted else {}
        said = {node: tails[job] for node, job in jobs.items() if job in tails}
        details = []
        for node in list(nodes)[:_MOST_DETAILS]:
            details += [f"{node}: {nodes[node]}", *(f"  stderr: {it}" for it in said.get(node, ()))]
    else:
        what, details = f"The DAG failed: DAGMan {outcome}.", _errors(text)[:_MOST_DETAILS]
        details += _marked_files(details, log)
    if _ABORT.search(text):
        details.insert(0, "ABORT-DAG-ON ended it.")
    error = DagFailedError(what, details, f"Fix that and submit it again. More: {log}")
    error.nodes = tuple(nodes)
    return error


def _failed_jobs(text: str) -> dict[str, JobId]:
    """For each node, the first job that failed in its latest attempt."""
    found: dict[str, JobId] = {}
    for node, cluster, proc, outcome in _JOB_END.findall(text):
        if node in found and found[node][0] != int(cluster):
            del found[node]
        if outcome == "failed":
            found.setdefault(node, (int(cluster), int(proc)))
    return found


def _submit_errors(text: str) -> dict[str, str]:
    """What follows each node's latest submission, if that is an error."""
    _, *parts = _SUBMITTING.split(text)
    found = {}
    for node, after in zip(parts[::2], parts[1::2], strict=True):
        attempt = re.split(r"\n[^\n]*(?:submit (?:try|failed)|ULOG_)", after)[0]
        if words := re.search(r"(?:submit error:|ERROR:|(?<=SCHEDD:\d:)).*", attempt, re.DOTALL):
            found[node] = " ".join(words[0].split())[:500]
    return found


def _errors(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if _ERROR.match(line)]


def _marked_files(errors: list[str], log: Path) -> list[str]:
    """A byte-order mark is invisible in DAGMan's complaint about the line that has it."""
    found = []
    for name, rest in dict(_FIRST_LINE.findall("\n".join(errors))).items():
        # DAGMan names a file from its own directory, which is usually at or above its log.
        paths = (base / name for base in (*log.parents, Path.cwd()))
        start = b""
        if path := next(filter(os.path.isfile, paths), None):
            with contextlib.suppress(OSError), path.open("rb") as file:
                start = file.read(3)
        if "\ufeff" in rest or start.startswith(_MARKS):
            found.append(f"{name} begins with a byte-order mark. Save it as UTF-8 without one.")
    return found


def repeated_exit(log: Path) -> list[str]:
    """DAGMan's last words, if its last two runs that ended did so by themselves, or had none."""
    *earlier, _ = _runs(log)
    if len(earlier) < 2:
        return [f"{log} has no complete run: DAGMan dies as it starts."]
    if any(re.search("Got SIG(TERM|QUIT)", run) for run in earlier[-2:]):
        return []  # the pool was restarted
    last = earlier[-1]
    words = [found[0] for pattern in (_ABORT, _EXIT) if (found := pattern.search(last))]
    return (_errors(last)[-3:] + words) or last.strip().splitlines()[-5:-2]


def progress(log: Path) -> tuple[int, int]:
    """How many nodes are done, and how many there are."""
    text = storage.tail(log, _PROGRESS_BYTES).decode(errors="replace")
    counts = re.findall(r"Of (\d+) nodes total:\n.*\n.*\n\S+ \S+ +(\d+)", text)
    return (int(counts[-1][1]), int(counts[-1][0])) if counts else (0, 0)
