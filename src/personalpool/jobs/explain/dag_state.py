"""The state of each node of a DAG: its log's account, laid over the graph that ran."""

from __future__ import annotations

import contextlib
import functools
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId
from personalpool.jobs.explain import dag_log, node_log
from personalpool.jobs.explain.dag_log import DagRun
from personalpool.jobs.explain.node_log import NodeHistory, NodeState
from personalpool.jobs.explain.reasons import NodeCounts
from personalpool.store.layout import Layout
from personalpool.workfiles import outline
from personalpool.workfiles.outline import Edges, Outline

_JOIN_NODE = "_condor_join_node"  # DAGMan puts one between many parents and many children
_UNDER_WAY = (NodeState.IN_A_SCRIPT, NodeState.SUBMITTED)


class DagState:
    """One DAGMan job's DAG. A sub-DAG is one node of it, and has a `DagState` of its own."""

    def __init__(self, layout: Layout, dagman: Ad, log: Path, *, has_ended: bool) -> None:
        job, self._directory = JobId.from_ad(dagman), Path(dagman.text("Iwd"))
        self._record = outline.recorded(layout.log_dir, log, str(job))
        self._has_ended = has_ended
        self.log = log
        self.run = DagRun(log, dagman, self._record.pid if self._record else None)
        logged = node_log.histories(self.run.text)
        begun = {name: node for name, node in logged.items() if _JOIN_NODE not in name}
        # None if the graph that ran is not known. Then there are only the nodes that DAGMan began.
        self.outline = self._record.outline if self._record else self._unchanged(dagman, begun)
        self.nodes: dict[str, NodeHistory] = self._not_begun() | begun
        for name, listed in self.outline.nodes.items() if self.outline else ():
            if listed.kind == "SERVICE":  # DAGMan neither counts it nor minds how it ends
                del self.nodes[name]
            elif "POST" in listed.scripts and name in begun:
                _note_pending_post_script(begun[name])
        self._apply_dagmans_summary()
        for name in self.blocked_by(self.named(NodeState.FAILED)):
            self.nodes[name].state = NodeState.BLOCKED
        if has_ended:
            self._stop_the_rest()
        joins = len(logged) - len(begun)
        total = self.run.counts.total - joins if self.run.counts and not self.outline else 0
        self.unnamed = max(0, total - len(self.nodes))  # how many more nodes DAGMan counted

    def named(self, state: NodeState) -> list[str]:
        return [name for name, node in self.nodes.items() if node.state is state]

    def tally(self) -> Counter[NodeState]:
        unnamed = Counter({NodeState.UNKNOWN: self.unnamed})
        return Counter(node.state for node in self.nodes.values()) + unnamed

    def counts(self) -> NodeCounts | None:
        if not (self.outline and self.run.is_detailed):
            return self.run.counts
        tally = self.tally()
        done = tally[NodeState.SUCCEEDED] + tally[NodeState.DONE_EARLIER]
        return NodeCounts(done, tally[NodeState.FAILED], len(self.nodes))

    def settled_clusters(self) -> set[int]:
        """Those of earlier tries, and of nodes that succeeded, however their jobs ended."""
        return {
            each.cluster
            for node in self.nodes.values()
            for each in (node.tries if node.state is NodeState.SUCCEEDED else node.tries[:-1])
        }

    def script_of(self, name: str) -> str:
        """The program of the script that the node is in, if that is known."""
        listed = self.outline.nodes.get(name) if self.outline else None
        return listed.scripts.get(self.nodes[name].script, "") if listed else ""

    def blocked_by(self, failed: Iterable[str]) -> list[str]:
        """The descendants that cannot run for the failure of these nodes, the nearest first."""
        found: dict[str, None] = {}
        followed: set[int] = set()
        parents = list(failed)
        for parent in parents:
            has_failed = parent not in found  # or else it is blocked, which even a weak child is
            for edges in self._edges_from.get(parent, ()):
                if id(edges) in followed or (edges.is_weak and has_failed):
                    continue
                followed.add(id(edges))
                new = [name for name in edges.children if name not in found and self._waits(name)]
                found.update(dict.fromkeys(new))
                parents += new
        return list(found)

    def _waits(self, name: str) -> bool:
        node = self.nodes.get(name)
        return bool(node and not node.tries and node.state is not NodeState.DONE_EARLIER)

    @functools.cached_property
    def _edges_from(self) -> dict[str, list[Edges]]:
        found: dict[str, list[Edges]] = {}
        for edges in self.outline.edges if self.outline else ():
            for parent in edges.parents:
                found.setdefault(parent, []).append(edges)
        return found

    def _unchanged(self, dagman: Ad, begun: Iterable[str]) -> Outline | None:
        """The DAG as its files have it now, unless there is a sign that they have changed."""
        found = outline.read(dag_log.arguments_of(dagman), self._directory)
        if not found or not found.nodes.keys() >= set(begun):
            return None
        counted = sum(node.kind != "SERVICE" for node in found.nodes.values())
        if self.run.counts and counted > self.run.counts.total:
            return None
        with contextlib.suppress(OSError):
            if self.run.text and max(map(os.path.getmtime, found.files)) > self.log.stat().st_mtime:
                return None
        return found

    def _not_begun(self) -> dict[str, NodeHistory]:
        """Every node of the graph, in the state that it has unless the log says more."""
        rescued = self._rescued()
        is_known = rescued is not None and (
            self.run.is_detailed or not (self._has_ended or self.run.counts)
        )
        state = NodeState.WAITING if is_known else NodeState.UNKNOWN
        listed = self.outline.nodes if self.outline else {}
        nodes = {name: NodeHistory(state) for name in listed}
        marked = [name for name, node in listed.items() if node.is_done]
        for name in (*marked, *(rescued or ())):
            if _JOIN_NODE not in name:
                nodes[name] = NodeHistory(NodeState.DONE_EARLIER)
        return nodes

    def _rescued(self) -> list[str] | None:
        """None if the run began from a file that is gone."""
        if not (file := self.run.resumed_from):
            return []
        if self._record and file.name in self._record.rescued:
            return self._record.rescued[file.name]
        return outline.done_in(file)

    def _apply_dagmans_summary(self) -> None:
        """It has the last word: a node may tolerate failed jobs, and a terse log has no more."""
        listed = self.run.listed_failures()
        for name, words in listed.items():
            node = self.nodes.setdefault(name, NodeHistory())
            node.tries = node.tries or [node_log.Try(job_failure=words)]
            node.state = NodeState.FAILED
        counts = self.run.counts
        if self._has_ended and not self.run.was_aborted and counts and counts.failed == len(listed):
            for name in self.named(NodeState.FAILED):
                if name not in listed and not self.run.was_removed:
                    self.nodes[name].state = NodeState.SUCCEEDED

    def _stop_the_rest(self) -> None:
        for node in self.nodes.values():
            if node.state in _UNDER_WAY:
                node.state = NodeState.STOPPED
            elif node.state is NodeState.WAITING and node.tries[1:]:
                node.tries.pop()  # the retry that it never got
                node.state = NodeState.FAILED
            elif node.state is NodeState.WAITING:
                node.state = NodeState.NOT_RUN


def _note_pending_post_script(node: NodeHistory) -> None:
    """DAGMan says nothing of a script that waits for its turn."""
    latest = node.tries[-1]
    has_job_ended = node.state in (NodeState.SUCCEEDED, NodeState.FAILED) and latest.cluster
    if has_job_ended and not latest.has_post_run:
        node.state, node.script, node.deferrals = NodeState.IN_A_SCRIPT, "POST", 0
