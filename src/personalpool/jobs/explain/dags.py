"""Finding the nodes for which a DAG has failed or will fail, down through its sub-DAGs."""

from __future__ import annotations

from pathlib import Path

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId, Selection
from personalpool.jobs import result
from personalpool.jobs.explain import dag_log, last_run
from personalpool.jobs.explain.dag_log import DagRun
from personalpool.jobs.explain.reasons import DagFailed, DagRunning, FailedNode, Removed
from personalpool.jobs.result import JobResult
from personalpool.jobs.track.follower import Follower

_MOST_QUOTED = 3  # nodes of one DAG whose job is looked into
_DEEPEST = 5


def failure(follower: Follower, dagman: JobResult, log: Path) -> DagFailed:
    run = _run_of(result.artifacts(dagman).ad.values(), log)
    nodes = _failed_nodes(follower, run, _DEEPEST)
    return DagFailed(
        log=log,
        exit=result.exit_of(dagman),
        nodes=nodes,
        was_aborted=run.was_aborted,
        log_lines=() if nodes else run.errors(),
        files_with_a_bom=() if nodes else run.files_with_a_bom(),
        counts=run.counts,
        is_made_good=run.is_made_good,
    )


def so_far(follower: Follower, dagman: Ad, log: Path) -> DagRunning:
    run = _run_of(dagman, log)
    return DagRunning(run.counts, _failed_nodes(follower, run, _DEEPEST))


def _run_of(dagman: Ad, log: Path) -> DagRun:
    return DagRun(log, JobId.from_ad(dagman), Path(dagman.text("Iwd")))


def _failed_nodes(follower: Follower, run: DagRun, depth: int) -> tuple[FailedNode, ...]:
    nodes = run.failed_nodes()
    quoted = [run.failed_jobs[node.name] for node in nodes if node.name in run.failed_jobs]
    results = (
        follower.ended_ever(Selection(jobs=frozenset(quoted[:_MOST_QUOTED]))) if quoted else {}
    )
    found = []
    for node in nodes:
        job = run.failed_jobs.get(node.name)
        if not (job and (ended := results.get(job))):
            found.append(node)
            continue
        ad = result.artifacts(ended).ad.values()
        if (log := dag_log.path_of(ad)) and depth:
            found += _in_a_sub_dag(follower, node, _run_of(ad, log), depth - 1)
        else:
            last = last_run.for_ended_job(follower.schedd.layout, ended)
            removal = Removed(ad.text("RemoveReason"), last_run.hold_before_removal(ad), None, last)
            found.append(node._replace(said=last.said, removal=removal if ended.removed else None))
    return tuple(found)


def _in_a_sub_dag(
    follower: Follower, node: FailedNode, run: DagRun, depth: int
) -> list[FailedNode]:
    inner = [
        each._replace(name=f"{node.name}/{each.name}", is_in_a_sub_dag=True)
        for each in _failed_nodes(follower, run, depth)
    ]
    errors = () if inner else run.errors()
    return [node._replace(dagmans_words=errors[0]) if errors else node, *inner]
