"""Finding the nodes for which a DAG has failed or will fail, down through its sub-DAGs."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId, Selection
from personalpool.jobs import result
from personalpool.jobs.explain import dag_log, last_run
from personalpool.jobs.explain.dag_state import DagState
from personalpool.jobs.explain.node_log import NodeState
from personalpool.jobs.explain.reasons import (
    DagFailed,
    DagRunning,
    FailedNode,
    NodeInScript,
    Removed,
)
from personalpool.jobs.result import JobResult
from personalpool.jobs.track.follower import Follower

_MOST_QUOTED = 3  # nodes of one DAG whose job is looked into
_MOST_TRACED = 200  # failed nodes of one DAG whose descendants are named
_DEEPEST = 5


def failure(follower: Follower, dagman: JobResult, log: Path) -> DagFailed:
    ad = result.artifacts(dagman).ad.values()
    dag = DagState(follower.schedd.layout, ad, log, has_ended=True)
    nodes = _with_their_jobs(follower, dag, _DEEPEST)
    return DagFailed(
        log=log,
        exit=result.exit_of(dagman),
        nodes=nodes,
        was_aborted=dag.run.was_aborted,
        log_lines=() if nodes else dag.run.errors(),
        files_with_a_bom=() if nodes else dag.run.files_with_a_bom(),
        counts=dag.counts(),
        is_made_good=dag.run.is_made_good,
    )


def has_failed_nodes(follower: Follower, running: Ad) -> bool:
    log = dag_log.path_of(running)
    layout = follower.schedd.layout
    return bool(log and DagState(layout, running, log, has_ended=False).named(NodeState.FAILED))


def succeeded_despite_failures(follower: Follower) -> Iterator[tuple[JobId, DagFailed]]:
    """A FINAL node, or the RETURN of an abort, sets a DAG's exit status whatever has failed."""
    for job, ended in follower.latest_results().items():
        ad = result.artifacts(ended).ad.values()
        log = dag_log.path_of(ad) if ended.succeeded and not ad.integer("DAGManJobId") else None
        if log and (found := failure(follower, ended, log)).nodes and not found.is_made_good:
            yield job, found


def so_far(follower: Follower, dagman: Ad, log: Path) -> DagRunning:
    dag = DagState(follower.schedd.layout, dagman, log, has_ended=False)
    return DagRunning(dag.counts(), _with_their_jobs(follower, dag, _DEEPEST), in_scripts(dag))


def in_scripts(dag: DagState) -> tuple[NodeInScript, ...]:
    return tuple(
        NodeInScript(name, node.script, dag.script_of(name), node.deferrals, node.deferral_status)
        for name, node in dag.nodes.items()
        if node.state is NodeState.IN_A_SCRIPT
    )


def failed_nodes(dag: DagState) -> list[FailedNode]:
    """Those that will not be tried again, as far as DAGMan's log tells of them."""
    found = []
    for number, name in enumerate(dag.named(NodeState.FAILED)):
        tries = tuple(each.failure for each in dag.nodes[name].tries)
        blocked = tuple(dag.blocked_by([name])) if number < _MOST_TRACED else ()
        found.append(FailedNode(name, tries[-1], tries=tries if tries[1:] else (), blocked=blocked))
    return dag.run.with_causes(found)


def _with_their_jobs(follower: Follower, dag: DagState, depth: int) -> tuple[FailedNode, ...]:
    layout, nodes = follower.schedd.layout, failed_nodes(dag)
    jobs = [dag.nodes[node.name].tries[-1].failed_job for node in nodes]
    quoted = frozenset([job for job in jobs if job][:_MOST_QUOTED])
    results = follower.ended_ever(Selection(jobs=quoted)) if quoted else {}
    found = []
    for node, job in zip(nodes, jobs, strict=True):
        if not (job and (ended := results.get(job))):
            found.append(node)
            continue
        ad = result.artifacts(ended).ad.values()
        if (log := dag_log.path_of(ad)) and depth:
            inner = DagState(layout, ad, log, has_ended=True)
            found += _in_a_sub_dag(follower, node, inner, depth - 1)
        else:
            last = last_run.for_ended_job(layout, ended)
            removal = Removed(ad.text("RemoveReason"), last_run.hold_before_removal(ad), None, last)
            found.append(node._replace(said=last.said, removal=removal if ended.removed else None))
    return tuple(found)


def _in_a_sub_dag(
    follower: Follower, node: FailedNode, dag: DagState, depth: int
) -> list[FailedNode]:
    inner = [
        each._replace(
            name=f"{node.name}/{each.name}",
            blocked=tuple(f"{node.name}/{name}" for name in each.blocked),
            is_in_a_sub_dag=True,
        )
        for each in _with_their_jobs(follower, dag, depth)
    ]
    errors = () if inner else dag.run.errors()
    return [node._replace(dagmans_words=errors[0]) if errors else node, *inner]
