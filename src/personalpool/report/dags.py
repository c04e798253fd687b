"""A report's DAGs: each node in the state that DAGMan gave it, with the jobs of its tries."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from personalpool.htcondor.ids import abbreviate
from personalpool.jobs import result
from personalpool.jobs.explain import dags, error_text, words
from personalpool.jobs.explain.dag_state import DagState
from personalpool.jobs.explain.node_log import NodeState, Try
from personalpool.jobs.explain.reasons import FailedNode
from personalpool.report.rows import JobRecord, Records
from personalpool.spec import units

# A node that DAGMan has submitted shows how its jobs are doing, by the first of these that fits.
_IN_THE_QUEUE = ("held", "running", "suspended", "idle")
OUTCOMES = (
    *(state.value for state in NodeState if state is not NodeState.SUBMITTED),
    *_IN_THE_QUEUE,
)
_ENDINGS = {"succeeded": "succeeded", "failed": "failed", "removed": "was removed"}
_WITHOUT_A_TRY = {
    NodeState.DONE_EARLIER: "It was done before this run, as a rescue file or the word DONE says.",
    NodeState.WAITING: "It waits for its parents, or for its turn.",
    NodeState.NOT_RUN: "The DAG ended before its turn.",
    NodeState.BLOCKED: "It cannot run, because a node above it failed.",
    NodeState.UNKNOWN: "DAGMan's log or its rescue file is gone, or says too little.",
}


@dataclass
class Node:
    name: str
    state: NodeState
    tries: list[Try]
    jobs: list[JobRecord] = field(default_factory=list)  # of all its tries
    failure: FailedNode | None = None
    blockers: list[str] = field(default_factory=list)
    waits_for: str = ""  # a sentence on the script that it is in

    def jobs_of(self, attempt: Try) -> list[JobRecord]:
        return [job for job in self.jobs if job.job_id.cluster == attempt.cluster]

    @property
    def latest_jobs(self) -> list[JobRecord]:
        return self.jobs_of(self.tries[-1]) if self.tries else []

    @property
    def outcome(self) -> str:
        if self.state is not NodeState.SUBMITTED:
            return str(self.state.value)
        outcomes = {job.outcome for job in self.latest_jobs}
        return next((outcome for outcome in _IN_THE_QUEUE if outcome in outcomes), "running")

    def failed_job(self, attempt: Try) -> JobRecord | None:
        return next((job for job in self.jobs if job.job_id == attempt.failed_job), None)

    @property
    def telling_job(self) -> JobRecord | None:
        """The one whose output says most about the node."""
        failed = self.failed_job(self.tries[-1]) if self.tries else None
        return failed or next(iter(self.latest_jobs), None)

    def account(self, attempt: Try) -> str:
        """How one try went, like "the job exited with status 1"."""
        is_latest = attempt is self.tries[-1]
        if is_latest and self.failure and (self.failure.submit_error or self.failure.script_error):
            return words.failed_node(self.failure).sentence
        parts = [attempt.job_failure] if attempt.job_failure else []
        if (job := self.failed_job(attempt)) and job.result:
            parts = ["the sub-DAG failed" if job.dag else f"the job {result.outcome(job.result)}"]
        if attempt.script_failure:
            parts.append(f"the {attempt.script_failure.replace('Script', 'script')}")
        if is_latest and self.state is NodeState.SUCCEEDED:
            if attempt.is_skipped:
                return "the PRE script skipped it"
            forgiver = "the POST script" if attempt.has_post_run else "DAGMan"
            return f"{parts[0]}, and {forgiver} forgave that" if parts else "it succeeded"
        if is_latest and self.state is NodeState.STOPPED:
            return "it was stopped when the DAG ended"
        return ", and ".join(parts) or "it has not ended"

    @property
    def cause(self) -> str:
        """Of a failed node, with its job's error."""
        return ": ".join(filter(None, (self.account(self.tries[-1]), self.error)))

    @functools.cached_property
    def error(self) -> str:
        job = self.failed_job(self.tries[-1])
        return error_text.of_job(job.result) if job and job.result and not job.dag else ""

    def numbered_tries(self) -> list[str]:
        """Empty if it had only one."""
        tries = enumerate(self.tries, 1) if self.tries[1:] else ()
        return [f"Try {number}: {self.account(each)}." for number, each in tries]

    @functools.cached_property
    def story(self) -> list[str]:
        """A few sentences on why it is in its state."""
        if self.blockers:
            return [f"It cannot run, because {abbreviate(self.blockers)} failed."]
        if not self.tries:
            return [_WITHOUT_A_TRY[self.state]]
        only = self.account(self.tries[0])
        lines = self.numbered_tries() or [f"{only[0].upper()}{only[1:]}."]
        return [*lines, *filter(None, (self.waits_for, blocked_sentence([self])))]


@dataclass
class Dag:
    dagman: JobRecord
    state: DagState
    nodes: dict[str, Node]
    is_a_sub_dag: bool

    @property
    def title(self) -> str:
        assert self.dagman.own_dag
        return self.dagman.own_dag.name.removesuffix(".utf8")

    @property
    def ending(self) -> str:
        """Like "failed", or "is running"."""
        outcome = self.dagman.outcome
        if outcome == "failed" and self.state.run.was_aborted:
            return "was ended by ABORT-DAG-ON"
        return _ENDINGS.get(outcome, f"is {outcome}")


def blocked_sentence(nodes: list[Node]) -> str:
    blocked = {name: None for node in nodes if node.failure for name in node.failure.blocked}
    return f"{'They' if nodes[1:] else 'It'} blocked {abbreviate([*blocked])}." if blocked else ""


class Dags:
    """All that a report has. Each counts by its latest run, and each node by its latest try."""

    def __init__(self, records: Records) -> None:
        self._runs: dict[str, Dag] = {}
        for job in records.jobs:  # a DAGMan comes before its nodes
            if (dag := self._runs.get(job.dagman)) and (node := dag.nodes.get(job.node)):
                node.jobs.append(job)
            if job.dag:
                self._runs[job.id] = Dag(job, job.dag, _nodes(job.dag), bool(dag))
        self._latest_runs = {dag.state.log: dag for dag in self._runs.values()}

    def node_of(self, job: JobRecord) -> Node | None:
        """None too if DAGMan's log does not tell of the job."""
        dag = self._runs.get(job.dagman)
        node = dag.nodes.get(job.node) if dag else None
        return node if node and node.tries else None

    def includes(self, job: JobRecord) -> bool:
        return bool(job.dag) or job.dagman in self._runs

    def is_tried_again(self, job: JobRecord) -> bool:
        """By a RETRY of its node, by a later run of its DAG, or by `pool retry`."""
        node = self.node_of(job)
        if node and job.job_id.cluster != node.tries[-1].cluster:
            return True
        if job.is_superseded:  # unless a POST script forgave it, so that its node was done
            return not (node and node.state is NodeState.SUCCEEDED)
        if node:
            dagman = self._runs[job.dagman].dagman
            if node.state is not NodeState.SUCCEEDED and self.is_tried_again(dagman):
                return True
        if not job.dag or job.outcome == "succeeded":
            return False
        return bool(job.result) and self._latest_runs[job.dag.log].dagman is not job

    def outcome_of(self, job: JobRecord) -> str:
        """A node's script has the last word on its job."""
        node = self.node_of(job)
        if node and job.result and node.state is NodeState.SUCCEEDED:
            return "succeeded"
        if node and node.state is NodeState.FAILED and node.tries[-1].script_failure:
            return "failed"
        return job.outcome

    def is_told_by_its_node(self, job: JobRecord) -> bool:
        """Whether it would be said twice, or wrongly, if its failure were listed as a job's."""
        if job.dag and job.outcome == "failed" and job.dag.named(NodeState.FAILED):
            return True
        dag = self._runs.get(job.dagman)
        return bool(job.result and dag and dag.state.run.is_detailed)

    def current(self) -> list[Dag]:
        """Sub-DAGs too."""
        return [dag for dag in self._runs.values() if not self.is_tried_again(dag.dagman)]

    def _outermost(self) -> list[Dag]:
        return [dag for dag in self.current() if not dag.is_a_sub_dag]

    def counts(self) -> dict[str, int]:
        """Of nodes, by outcome. A sub-DAG is one node, as it is to DAGMan."""
        found = Counter[str]()
        for dag in self._outermost():
            found.update(node.outcome for node in dag.nodes.values())
            found[NodeState.UNKNOWN.value] += dag.state.unnamed
        return {outcome: found[outcome] for outcome in OUTCOMES if found[outcome]}

    def headline(self) -> str:
        """Empty if the report has no DAG."""
        if not (outermost := self._outermost()):
            return ""
        if outermost[1:]:
            endings = Counter(dag.dagman.outcome for dag in outermost)
            sentence = f"{len(outermost)} DAGs: {_listed(endings)}."
        else:
            sentence = f"{outermost[0].title} {outermost[0].ending}."
        if counts := self.counts():
            sentence += f" {units.counted(sum(counts.values()), 'node')}: {_listed(counts)}."
        return sentence

    def nodes_in(self, state: NodeState) -> list[Node]:
        """Within a sub-DAG they are named like "stage/fit", and stand for the sub-DAG's node."""
        return [node for dag in self._outermost() for node in self._nodes_in(dag, state)]

    def _nodes_in(self, dag: Dag, state: NodeState) -> Iterator[Node]:
        for node in dag.nodes.values():
            inner = []
            if node.state in (NodeState.FAILED, NodeState.SUBMITTED):
                sub_dags = (self._runs[job.id] for job in node.latest_jobs if job.dag)
                inner = [each for sub_dag in sub_dags for each in self._nodes_in(sub_dag, state)]
            yield from (_seen_from_above(each, node) for each in inner)
            if node.state is state and not inner:
                yield node

    def failures(self) -> list[list[Node]]:
        """The failed nodes, grouped by cause."""
        groups: dict[object, list[Node]] = {}
        for node in self.nodes_in(NodeState.FAILED):
            key = node.account(node.tries[-1]), error_text.likeness(node.error)
            groups.setdefault(key, []).append(node)
        return list(groups.values())


def _seen_from_above(inner: Node, outer: Node) -> Node:
    """A failure in a sub-DAG also blocks what is below that sub-DAG."""
    failure = inner.failure
    if failure:
        below = outer.failure.blocked if outer.failure else ()
        blocked = (*(f"{outer.name}/{name}" for name in failure.blocked), *below)
        failure = failure._replace(blocked=blocked)
    return dataclasses.replace(inner, name=f"{outer.name}/{inner.name}", failure=failure)


def _nodes(dag: DagState) -> dict[str, Node]:
    nodes = {name: Node(name, node.state, node.tries) for name, node in dag.nodes.items()}
    for failure in dags.failed_nodes(dag):
        nodes[failure.name].failure = failure
        for name in failure.blocked:
            nodes[name].blockers.append(failure.name)
    for each in dags.in_scripts(dag):
        nodes[each.name].waits_for = words.in_a_script(each)
    return nodes


def _listed(counts: dict[str, int]) -> str:
    return ", ".join(f"{number} {outcome}" for outcome, number in counts.items())
