"""Queuing again the jobs that did not succeed.

A retry is in the queue before the job that it replaces leaves it, and the schedd takes a cluster
whole or not at all. So an interruption loses no work, and the next call does the rest.
"""

from __future__ import annotations

import io
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from personalpool.control.handles import Handles
from personalpool.control.snapshot import observe
from personalpool.errors import JobError
from personalpool.htcondor import queue, tries
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import Selection
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs import ad_copy, removal
from personalpool.jobs.ad_copy import Attributes
from personalpool.jobs.explain import dag_log
from personalpool.jobs.handle import Jobs
from personalpool.jobs.retry import copies, plan
from personalpool.jobs.retry.plan import Plan, Retry
from personalpool.jobs.run.command import Command, prepare
from personalpool.jobs.submit import description, repair, send
from personalpool.jobs.track.follower import Follower
from personalpool.spec import units
from personalpool.store import directory
from personalpool.system.waiting import Deadline

log = logging.getLogger(__name__)

_MOST_IN_A_CLUSTER = 10_000  # MAX_JOBS_PER_SUBMISSION is 20,000 by default
_REMOVE_SECONDS = 300
_OF_A_WHOLE_CLUSTER = ("JobUniverse", "Cmd", "AccountingGroup")


def retry(
    queues: Sequence[tuple[Schedd, Follower]],
    cpus: int | str | None,
    memory: units.Size | None,
    disk: units.Size | None,
) -> Jobs:
    requests = copies.requests(cpus, memory, disk)
    # With the lock, a second call at the same time finds the first one's retries.
    with directory.editing(queues[0][0].layout):
        plans = [plan.make(schedd, follower, requests) for schedd, follower in queues]
        followers = [
            _carry_out(schedd, follower, each, requests)
            for (schedd, follower), each in zip(queues, plans, strict=True)
        ]
    notes = [note for each in plans for note in each.notes()]
    retries = [each for one in plans for each in one.retries]
    has_releases = any(each.releases for each in plans)
    if any(each.leaves_work_undone for each in plans) and not (retries or has_releases):
        raise JobError("No job can be retried.", notes)
    if any(each.command for each in retries):
        notes.append(ad_copy.NO_ENVIRONMENT)
    for note in notes:
        log.warning("%s", note)
    is_one_job = len(retries) == 1 and not has_releases
    return Jobs(followers, notes, _dag_log(retries[0]) if is_one_job else None)


def _dag_log(retry: Retry) -> Path | None:
    return dag_log.path_of(Ad.from_expressions(retry.attributes))


def _carry_out(schedd: Schedd, follower: Follower, todo: Plan, requests: Attributes) -> Follower:
    """Returns a follower of the retries, and of the DAGs in which a job was released."""
    origin = schedd.now()
    clusters = {dag.cluster for dag in todo.releases.values()}
    for alike in _clusters(todo.retries):
        submit = _submit_command if alike[0].command else _submit
        clusters.update(submit(schedd, follower.handles, alike).clusters)
    _release(schedd, todo, requests)
    _remove_superseded(schedd, follower)
    retried = Follower(follower.handles, schedd, origin, Selection(frozenset(clusters)))
    retried.sync(schedd)
    return retried


def _clusters(retries: list[Retry]) -> Iterator[list[Retry]]:
    """Jobs with the same names of attributes can be the items of one description."""
    groups: dict[object, list[Retry]] = {}
    for retry in retries:
        job, ad = retry.earlier[-1], Ad.from_expressions(retry.attributes)
        # The jobs of a parallel cluster run together, and DAGMan knows itself by its cluster.
        is_bound = ad.integer("JobUniverse") in (queue.PARALLEL, queue.SCHEDULER)
        key = (
            job.cluster if is_bound or retry.command else None,
            frozenset(retry.attributes),
            *map(retry.attributes.get, _OF_A_WHOLE_CLUSTER),
        )
        groups.setdefault(key, []).append(retry)
    for group in groups.values():
        for start in range(0, len(group), _MOST_IN_A_CLUSTER):
            yield group[start : start + _MOST_IN_A_CLUSTER]


def _submit(schedd: Schedd, handles: Handles, alike: list[Retry]) -> Jobs:
    ads = [retry.attributes | tries.marks(retry.earlier) for retry in alike]
    varying = [name for name, value in ads[0].items() if any(ad[name] != value for ad in ads)]
    items = ({ad_copy.variable(name): ad_copy.escaped(ad[name]) for name in varying} for ad in ads)
    text = io.BytesIO(os.fsencode(ad_copy.description(ads[0], varying)))
    draft = description.read(text, None, items if varying else None)
    with send.new_folder(schedd.layout) as folder:
        repairs = repair.Repairs(folder)
        if dag_out := _dag_log(alike[0]):
            ad = Ad.from_expressions(ads[0])
            repairs.renew_copy_of_dag(dag_log.dag_file(ad, dag_out), Path(ad.text("Iwd")))
        file = description.write(draft, folder, repairs)
        try:
            return send.send(schedd, handles, file, cwd=folder)
        finally:
            for own in (file, folder / "items"):  # they hold the jobs' environments
                own.unlink(missing_ok=True)


def _submit_command(schedd: Schedd, handles: Handles, alone: list[Retry]) -> Jobs:
    [retry] = alone
    assert retry.command
    command = Command.parse(retry.command.args, cwd=retry.command.cwd)
    folder, file, _ = prepare(schedd.layout, command, live=False)
    attributes = retry.attributes | tries.marks(retry.earlier)
    macros = [f"MY.{name}={ad_copy.escaped(value)}" for name, value in attributes.items()]
    return send.send(schedd, handles, file, *macros, cwd=folder)


def _release(schedd: Schedd, todo: Plan, requests: Attributes) -> None:
    nodes = frozenset(job for job, dag in todo.releases.items() if job != dag)
    for node in nodes if requests else ():  # condor_qedit takes one id
        schedd.edit(Selection(jobs=frozenset([node])), requests)
    schedd.act(Selection(jobs=frozenset(todo.releases)), "condor_release", timeout=_REMOVE_SECONDS)


def _remove_superseded(schedd: Schedd, follower: Follower) -> None:
    """They are held, or are spooled and have an output that would overwrite their retry's."""
    follower.sync(schedd)
    queued = (job.id for job in schedd.with_nodes(follower.selection))
    if superseded := frozenset(filter(follower.is_superseded, queued)):
        startds = observe(schedd.layout).daemons.startds
        removal.remove(schedd, startds, Selection(jobs=superseded), Deadline(_REMOVE_SECONDS))
        follower.follow()
