"""What DAGMan's own log says: how far a DAG is, and why it failed."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId
from personalpool.jobs.explain.reasons import DagFailed, DagmanLoop, FailedNode
from personalpool.jobs.result import Exit
from personalpool.system import storage

StderrOf = Callable[[list[JobId]], dict[JobId, tuple[str, ...]]]  # the last lines of ended jobs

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


def path_of(ad: Ad) -> Path | None:
    """The log of a DAGMan job. None for any other job."""
    stderr = ad.text("Err")
    if "condor_dagman" in ad.text("Cmd") and stderr.endswith(".lib.err"):
        return Path(ad.text("Iwd"), stderr.removesuffix(".lib.err") + ".dagman.out")
    return None


def _runs(log: Path) -> list[str]:
    """What each of DAGMan's latest runs has written."""
    text = storage.tail(log, _TAIL_BYTES).decode(errors="replace")
    return _STAMP.sub("", text).split("STARTING UP")


def failure(exit: Exit, log: Path, stderr_of: StderrOf) -> DagFailed:
    text = _runs(log)[-1]
    report = re.split(r"ERROR: the following \S+ failed", text, flags=re.IGNORECASE)[1:]
    failed = dict(_FAILED_NODE.findall("".join(report)))
    refusals, jobs = _submit_errors(text), _failed_jobs(text)
    quoted = [jobs[node] for node in failed if node in jobs][:_MOST_QUOTED]
    tails = stderr_of(quoted) if quoted else {}
    nodes = tuple(
        FailedNode(
            name,
            words,
            refusals.get(name, "") if "submit failed" in words else "",
            tails.get(jobs[name], ()) if name in jobs else (),
        )
        for name, words in failed.items()
    )
    errors = [] if nodes else _errors(text)[:_MOST_DETAILS]
    was_aborted = bool(_ABORT.search(text))
    return DagFailed(log, exit, nodes, was_aborted, tuple(errors), _files_with_a_bom(errors, log))


def _failed_jobs(text: str) -> dict[str, JobId]:
    """For each node, the first job that failed in its latest attempt."""
    found: dict[str, JobId] = {}
    for node, cluster, proc, outcome in _JOB_END.findall(text):
        if node in found and found[node].cluster != int(cluster):
            del found[node]
        if outcome == "failed":
            found.setdefault(node, JobId(int(cluster), int(proc)))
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


def _files_with_a_bom(errors: list[str], log: Path) -> tuple[str, ...]:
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
            found.append(name)
    return tuple(found)


def repeated_exit(log: Path) -> DagmanLoop | None:
    """DAGMan's last words, if its last two runs that ended did so by themselves, or had none."""
    *earlier, _ = _runs(log)
    if len(earlier) < 2:
        return DagmanLoop(log, ())
    if any(re.search("Got SIG(TERM|QUIT)", run) for run in earlier[-2:]):
        return None  # the pool was restarted
    last = earlier[-1]
    words = [found[0] for pattern in (_ABORT, _EXIT) if (found := pattern.search(last))]
    return DagmanLoop(log, tuple((_errors(last)[-3:] + words) or last.strip().splitlines()[-5:-2]))


def progress(log: Path) -> tuple[int, int]:
    """How many nodes are done, and how many there are."""
    text = storage.tail(log, _PROGRESS_BYTES).decode(errors="replace")
    counts = re.findall(r"Of (\d+) nodes total:\n.*\n.*\n\S+ \S+ +(\d+)", text)
    return (int(counts[-1][1]), int(counts[-1][0])) if counts else (0, 0)
