"""Finding a DAGMan job's log and its own run in it, and what that says of the DAG as a whole."""

from __future__ import annotations

import codecs
import contextlib
import mmap
import os
import re
from pathlib import Path

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId
from personalpool.htcondor.queue import BESIDE_THE_SCHEDD
from personalpool.jobs.explain import scripts
from personalpool.jobs.explain.reasons import DagmanLoop, FailedNode, NodeCounts
from personalpool.jobs.masking import split_words
from personalpool.system import storage
from personalpool.workfiles import outline

_TAIL_BYTES, _PROGRESS_BYTES = 2**22, 4096
_MOST_DETAILS = 10
_BANNER = b"STARTING UP"
_HEAD_BYTES = 2**16  # of a run, within which it says whose it is
_STAMP = re.compile(r"^[\d/]+ [\d:.]+ ", re.MULTILINE)
_FAILED_NODE = re.compile(r"Node Name: (\S+)\n(?:(?!.*Node Name:).*\n)*?\s*Error: (.*)")
_SUBMITTING = re.compile(r"Submitting HTCondor Node (\S+) job")
_RESCUE_FILE = re.compile(r"^USING RESCUE DAG (.*)$", re.MULTILINE)
_SAVE_FILE = re.compile(r"^Loading saved progress from (.*) for DAG\.$", re.MULTILINE)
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
    """The log of a DAGMan job. None for any other job.

    A wrapper may stand in for DAGMan, and a node may inherit DAGMan's environment. So no one sign
    of `condor_submit_dag` is needed, and no one is enough.
    """
    if ad.integer("JobUniverse") not in (0, *BESIDE_THE_SCHEDD):  # 0 if it was not asked for
        return None
    stderr, prefix = ad.text("Err"), f"{outline.LOG_VARIABLE}="
    variables = split_words(ad.text("Environment"))
    log = next((each.removeprefix(prefix) for each in variables if each.startswith(prefix)), "")
    dags = outline.dag_files(arguments_of(ad))
    signs = ("condor_dagman" in ad.text("Cmd"), stderr.endswith(".lib.err"), log, dags)
    if sum(map(bool, signs)) < 2:
        return None
    dag = dags[0] if dags else stderr.removesuffix(".lib.err")
    return Path(ad.text("Iwd"), log or f"{dag}.dagman.out")


def dag_file(ad: Ad, log: Path) -> Path:
    """The first that it runs. Rescue files are beside that, wherever -outfile_dir puts the log."""
    dags = outline.dag_files(arguments_of(ad))
    return Path(ad.text("Iwd"), dags[0]) if dags else Path(str(log).removesuffix(".dagman.out"))


def arguments_of(ad: Ad) -> list[str]:
    return list(split_words(ad.text("Arguments"))) or ad.text("Args").split()


def _runs(log: Path) -> list[str]:
    """What each of DAGMan's latest runs has written."""
    text = storage.tail(log, _TAIL_BYTES).decode(errors="replace")
    return _STAMP.sub("", text).split(_BANNER.decode())


def _own_run(log: mmap.mmap, dagman: Ad, pid: int | None) -> slice:
    """Where the job's latest run is in the log. Its pid tells for sure, where that is known."""
    job = JobId.from_ad(dagman)
    mark = rf"\*\* PID = {pid}\b" if pid else rf"batch-id: <{job}>|scheduniv_exec\.{job} "
    runs, end = [], len(log)
    while (start := log.rfind(_BANNER, 0, end)) >= 0:
        runs.append(slice(start, end))
        # The last line begins the next run's banner.
        head = log[start : min(end, start + _HEAD_BYTES)].rpartition(b"\n")[0]
        if re.search(mark.encode(), head):
            return runs[-1]
        end = start
    # A sub-DAG has its parent's batch id, and a user may give any.
    may_be_unmarked = not pid and runs and dagman.integer("NumJobStarts")
    return runs[0] if may_be_unmarked else slice(len(log), len(log))


class DagRun:
    """One run of a DAGMan job, which may be going on. Its log also has the DAG's other runs."""

    def __init__(self, log: Path, dagman: Ad, pid: int | None) -> None:
        self._log, self._directory = log, Path(dagman.text("Iwd"))
        self.text, self.is_made_good = "", False
        with (
            contextlib.suppress(OSError, ValueError),  # the latter for an empty file
            log.open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole,
        ):
            own = _own_run(whole, dagman, pid)
            self.text = _STAMP.sub("", whole[own].decode(errors="replace"))
            self.is_made_good = whole.find(b"EXITING WITH STATUS 0\n", own.stop) >= 0
        self.was_aborted = bool(_ABORT.search(self.text))
        self.was_removed = "Received SIGUSR1" in self.text
        self.is_detailed = "Bootstrapping..." in self.text  # as it is unless the user lowers -debug
        self.counts = _counts(self.text)

    @property
    def resumed_from(self) -> Path | None:
        """The rescue file or the save file with which it began."""
        if rescue := _RESCUE_FILE.search(self.text):
            return self._directory / rescue[1]
        if saved := _SAVE_FILE.search(self.text):
            folder = self._directory if "/" in saved[1] else self._log.parent / "save_files"
            return folder / saved[1]
        return None

    def listed_failures(self) -> dict[str, str]:
        """DAGMan's words on each failed node. It lists them only as it ends."""
        report = re.split(r"ERROR: the following \S+ failed", self.text, flags=re.IGNORECASE)[1:]
        return dict(_FAILED_NODE.findall("".join(report)))

    def with_causes(self, nodes: list[FailedNode]) -> list[FailedNode]:
        """Adds why a node could not be submitted, or why its script could not be started."""
        refusals = _submit_errors(self.text) if nodes else {}
        unstarted = {(node, kind): words for kind, node, words in _UNSTARTED.findall(self.text)}
        found = []
        for node in nodes:
            words = node.dagmans_words
            if "submit" in words:
                node = node._replace(submit_error=refusals.get(node.name, ""))
            for kind in ("PRE", "POST"):
                if f"{kind} Script" in words and (error := unstarted.get((node.name, kind))):
                    node = node._replace(script_error=error.strip(), flaw=self._flaw(error))
            found.append(node)
        return found

    def _flaw(self, error: str) -> scripts.Flaw | None:
        named = _SCRIPT.search(error)
        return scripts.flaw(self._directory / (named[1] or named[2])) if named else None

    def errors(self) -> tuple[str, ...]:
        return tuple(_errors(self.text)[:_MOST_DETAILS])

    def files_with_a_bom(self) -> tuple[str, ...]:
        return _files_with_a_bom(list(self.errors()), self._log)


def _counts(text: str) -> NodeCounts | None:
    if not (tables := _COUNTS.findall(text)):
        return None
    total, headings, numbers = tables[-1]
    row = dict(zip(headings.split(), map(int, numbers.split()), strict=False))
    return NodeCounts(row.get("Done", 0), row.get("Failed", 0), int(total))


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
