"""What became of each node, by the lines of one run in DAGMan's log. This does no I/O.

The lines are those of `dag.cpp` and `scriptQ.cpp`. After a restart, DAGMan writes them again for
all that its jobs had done, so its last run tells the whole story.
"""

from __future__ import annotations

import enum
import re
from dataclasses import dataclass, field

from personalpool.htcondor.ids import JobId


class NodeState(enum.Enum):
    SUCCEEDED = "succeeded"
    DONE_EARLIER = "done earlier"  # by a rescue file, or by the word DONE
    FAILED = "failed"
    STOPPED = "stopped"  # it was under way when the DAG was aborted or removed
    BLOCKED = "blocked"  # by an ancestor that failed
    IN_A_SCRIPT = "in a script"
    SUBMITTED = "submitted"
    WAITING = "waiting"  # for its parents, or for its turn
    NOT_RUN = "not run"
    UNKNOWN = "unknown"


@dataclass
class Try:
    """One pass through a node's PRE script, job and POST script."""

    cluster: int = 0  # 0 if it had no job
    job_failure: str = ""  # these two are in DAGMan's words
    script_failure: str = ""
    failed_job: JobId | None = None  # the first of its cluster to fail
    is_skipped: bool = False  # by PRE_SKIP
    has_post_run: bool = False

    @property
    def failure(self) -> str:
        return " and ".join(filter(None, (self.job_failure, self.script_failure)))


@dataclass
class NodeHistory:
    state: NodeState = NodeState.WAITING
    tries: list[Try] = field(default_factory=list)
    script: str = ""  # PRE or POST: the latest to start
    deferrals: int = 0  # of that script
    deferral_status: int = 0
    queued: set[str] = field(default_factory=set)  # the ids of its jobs that have not ended


_ID = r"\((?P<id>\d+\.\d+\.\d+)\)"
_STEPS = {
    "script_starts": r"Running (?P<when>PRE|POST) script of Node (?P<node>\S+)\.\.\.$",
    "script_defers": r"Deferring (?:PRE|POST) script of node (?P<node>\S+) .* was (?P<status>\d+)",
    "script_ends": r"(?P<when>PRE|POST) Script of \w+ (?P<node>\S+) (?P<how>.*?)\.?$",
    "skips": r"PRE_SKIP return value .* with node (?P<node>\S+)$",
    "submits": r"Submitting HTCondor Node (?P<node>\S+) job",
    "gets_an_id": rf"\s*assigned HTCondor ID {_ID}",
    "is_refused": r"Shortcutting node (?P<node>\S+) retries",
    "event": rf"Event: ULOG_(?P<kind>\w+) for HTCondor Node (?P<node>\S+) {_ID}",
    "job_ends": rf"Node (?P<node>\S+) job proc {_ID} (?P<how>failed with \w+ \d+|completed)",
    "jobs_have_ended": r"Node (?P<node>\S+) job(?: completed|\(s\) have exited)",
    "is_retried": r"(?:Retrying|Looking for retry of) node (?P<node>\S+) \(retry",
    "aborts": r"Aborting DAG\.\.\.$",
}
# One pattern for all, so that a large log is searched once.
_ANY_STEP = re.compile(
    "^(?:{})".format(
        "|".join(
            f"(?P<{name}>{re.sub(r'[(][?]P<[a-z]+>', '(?:', pattern)})"
            for name, pattern in _STEPS.items()
        )
    ),
    re.MULTILINE,
)
_PATTERNS = {name: re.compile(pattern) for name, pattern in _STEPS.items()}


def histories(text: str) -> dict[str, NodeHistory]:
    """Of each node that DAGMan began. `text` has no time stamps."""
    reader = _Reader()
    for line in _ANY_STEP.finditer(text):
        assert line.lastgroup
        if step := _PATTERNS[line.lastgroup].match(line[0]):
            getattr(reader, line.lastgroup)(step)
    return reader.nodes


class _Reader:
    """It has a method for each of `_STEPS`."""

    def __init__(self) -> None:
        self.nodes: dict[str, NodeHistory] = {}
        self._submitting = NodeHistory(tries=[Try()])
        self._stopped: set[str] = set()  # the jobs that DAGMan removed as it aborted

    def _node(self, step: re.Match[str]) -> NodeHistory:
        if step["node"] not in self.nodes:
            self.nodes[step["node"]] = NodeHistory(tries=[Try()])
        return self.nodes[step["node"]]

    def script_starts(self, step: re.Match[str]) -> None:
        node = self._node(step)
        if (node.state, node.script) != (NodeState.IN_A_SCRIPT, step["when"]):
            node.deferrals = 0
        node.state, node.script = NodeState.IN_A_SCRIPT, step["when"]

    def script_defers(self, step: re.Match[str]) -> None:
        node = self._node(step)
        node.deferrals += 1
        node.deferral_status = int(step["status"])

    def script_ends(self, step: re.Match[str]) -> None:
        node, is_post = self._node(step), step["when"] == "POST"
        node.tries[-1].has_post_run = is_post
        if step["how"].startswith("completed"):
            node.state = NodeState.SUCCEEDED if is_post else NodeState.WAITING
        else:
            node.state = NodeState.FAILED
            node.tries[-1].script_failure = f"{step['when']} Script {step['how']}"

    def skips(self, step: re.Match[str]) -> None:
        """The node is done only when DAGMan has read the event that it now writes."""
        node = self._node(step)
        node.state, node.tries[-1].script_failure = NodeState.IN_A_SCRIPT, ""

    def submits(self, step: re.Match[str]) -> None:
        self._submitting = self._node(step)

    def gets_an_id(self, step: re.Match[str]) -> None:
        _note_job(self._submitting, step["id"])

    def is_refused(self, step: re.Match[str]) -> None:
        node = self._node(step)
        node.state, node.tries[-1].job_failure = NodeState.FAILED, "Job submit failed"

    def event(self, step: re.Match[str]) -> None:
        node, job = self._node(step), step["id"]
        if step["kind"] == "SUBMIT":
            _note_job(node, job)
        elif step["kind"] == "PRESKIP":
            node.state, node.tries[-1].is_skipped = NodeState.SUCCEEDED, True
        elif step["kind"] == "JOB_ABORTED" and job in node.queued:  # it may have exited already
            _note_end(node, job, "was removed")
            if job in self._stopped and not node.queued:
                node.state = NodeState.STOPPED

    def job_ends(self, step: re.Match[str]) -> None:
        _note_end(self._node(step), step["id"], "" if step["how"] == "completed" else step["how"])

    def jobs_have_ended(self, step: re.Match[str]) -> None:
        node = self._node(step)
        if node.state is NodeState.SUBMITTED:
            node.state = NodeState.FAILED if node.tries[-1].job_failure else NodeState.SUCCEEDED

    def is_retried(self, step: re.Match[str]) -> None:
        node = self._node(step)
        node.state, node.queued = NodeState.WAITING, set()
        node.tries.append(Try())

    def aborts(self, step: re.Match[str]) -> None:
        for node in self.nodes.values():
            if node.queued and node.tries[-1].job_failure:  # it failed, and its other jobs go on
                node.state, node.queued = NodeState.FAILED, set()
            self._stopped |= node.queued


def _note_job(node: NodeHistory, job: str) -> None:
    node.state, node.tries[-1].cluster = NodeState.SUBMITTED, int(job.partition(".")[0])
    node.queued.add(job)


def _note_end(node: NodeHistory, job: str, failure: str) -> None:
    latest = node.tries[-1]
    node.queued.discard(job)
    if failure and not latest.job_failure:
        cluster, proc, _ = map(int, job.split("."))
        latest.job_failure, latest.failed_job = f"Job proc ({job}) {failure}", JobId(cluster, proc)
    if latest.job_failure and not node.queued:
        node.state = NodeState.FAILED
