"""What DAGMan's own log says: how far a DAG is, and why it failed."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
from pathlib import Path

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId
from personalpool.jobs.explain import scripts
from personalpool.jobs.explain.reasons import DagmanLoop, FailedNode, NodeCounts
from personalpool.system import storage

_TAIL_BYTES, _PROGRESS_BYTES = 2**22, 4096
_MOST_DETAILS = 10
_STAMP = re.compile(r"^[\d/]+ [\d:.]+ ", re.MULTILINE)
_FAILED_NODE = re.compile(r"Node Name: (\S+)\n(?:(?!.*Node Name:).*\n)*?\s*Error: (.*)")
_SUBMITTING = re.compile(r"Submitting HTCondor Node (\S+) job")
_JOB_END = re.compile(r"Node (\S+) job proc \((\d+)\.(\d+)\.\d+\) (failed|completed)")
_JOB_REMOVED = re.compile(r"ULOG_JOB_ABORTED for HTCondor Node (\S+) \((\d+)\.(\d+)\.\d+\)")
_NODE_STEP = re.compile(
    r"^(?:Node (?P<job>\S+) job (?P<how>proc \S+ failed with \w+ \d+)"
    r"|(?P<kind>PRE|POST) Script of \w+ (?P<script>\S+) (?P<ending>(?:failed|died) .*)"
    r"|Shortcutting node (?P<refused>\S+) retries"
    r"|(?:Retrying node|Running POST script of Node) (?P<again>\S+?)(?: \(|\.\.\.$))",
    re.MULTILINE,
)
_UNSTARTED = re.compile(
    r"^Running (PRE|POST) script of Node (\S+)\.\.\.\n((?:.*\n){0,3}?)Error: Failed to execute \1"
    r" for Node \2$",
    re.MULTILINE,
)
_SCRIPT = re.compile(r'executable "([^"]+)"|Create_Process\(([^)]+)\)')
_COUNTS = re.compile(r"Of (\d+) nodes total:\n(.*)\n.*\n([ \d]+)\n")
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


class DagRun:
    """One run of a DAGMan job, which may be going on. Its log also has the DAG's other runs."""

    def __init__(self, log: Path, job: JobId, directory: Path) -> None:
        runs = _runs(log)
        marks = (f"batch-id: <{job}>", f"condor_scheduniv_exec.{job} ")
        whole_lines = (run.rpartition("\n")[0] for run in runs)  # the rest heads the next run
        own = [n for n, run in enumerate(whole_lines) if any(mark in run for mark in marks)]
        number = own[-1] if own else len(runs) - 1
        self._log, self._text, self._directory = log, runs[number], directory
        self.is_made_good = any("0" in _EXIT.findall(run) for run in runs[number + 1 :])
        self.was_aborted = bool(_ABORT.search(self._text))
        self.counts = _counts(self._text)
        self.failed_jobs = _failed_jobs(self._text)

    def failed_nodes(self) -> list[FailedNode]:
        """Those that will not be tried again."""
        report = re.split(r"ERROR: the following \S+ failed", self._text, flags=re.IGNORECASE)[1:]
        failed = dict(_FAILED_NODE.findall("".join(report))) or _failed_so_far(self._text)
        refusals = _submit_errors(self._text)
        unstarted = {(node, kind): words for kind, node, words in _UNSTARTED.findall(self._text)}
        nodes = []
        for name, words in failed.items():
            node = FailedNode(name, words, refusals.get(name, "") if "submit" in words else "")
            for kind in ("PRE", "POST"):
                if f"{kind} Script" in words and (error := unstarted.get((name, kind))):
                    node = node._replace(script_error=error.strip(), flaw=self._flaw(error))
            nodes.append(node)
        return nodes

    def _flaw(self, error: str) -> scripts.Flaw | None:
        named = _SCRIPT.search(error)
        return scripts.flaw(self._directory / (named[1] or named[2])) if named else None

    def errors(self) -> tuple[str, ...]:
        return tuple(_errors(self._text)[:_MOST_DETAILS])

    def files_with_a_bom(self) -> tuple[str, ...]:
        return _files_with_a_bom(list(self.errors()), self._log)


def _failed_so_far(text: str) -> dict[str, str]:
    """DAGMan lists its failed nodes only as it ends."""
    failed: dict[str, str] = {}
    for step in _NODE_STEP.finditer(text):
        if step["again"]:
            failed.pop(step["again"], None)
        elif step["job"]:
            failed[step["job"]] = f"Job {step['how']}"
        elif step["script"]:
            failed[step["script"]] = f"{step['kind']} Script {step['ending']}"
        else:
            failed[step["refused"]] = "submit failed"
    return failed


def _counts(text: str) -> NodeCounts | None:
    if not (tables := _COUNTS.findall(text)):
        return None
    total, headings, numbers = tables[-1]
    row = dict(zip(headings.split(), map(int, numbers.split()), strict=False))
    return NodeCounts(row.get("Done", 0), row.get("Failed", 0), int(total))


def _failed_jobs(text: str) -> dict[str, JobId]:
    """For each node, the first job that failed in its latest attempt."""
    found: dict[str, JobId] = {}
    for node, cluster, proc, outcome in _JOB_END.findall(text):
        if node in found and found[node].cluster != int(cluster):
            del found[node]
        if outcome == "failed":
            found.setdefault(node, JobId(int(cluster), int(proc)))
    for node, cluster, proc in _JOB_REMOVED.findall(text):
        if node not in found or found[node].cluster < int(cluster):
            found[node] = JobId(int(cluster), int(proc))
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
    counts = _counts(_STAMP.sub("", text))
    return (counts.done, counts.total) if counts else (0, 0)
