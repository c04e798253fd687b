"""Holding, releasing and evicting jobs on demand. Each returns once its effect can be seen."""

from __future__ import annotations

from collections.abc import Callable

from personalpool.config import units
from personalpool.errors import JobError, OptionError
from personalpool.jobs import queue
from personalpool.jobs.ids import JobId, Selection
from personalpool.jobs.queue import Queued
from personalpool.jobs.tracker import Course, Tracker
from personalpool.jobs.watch import Watch
from personalpool.lifecycle.queue import HELD, RUNNING, SUSPENDED
from personalpool.lifecycle.snapshot import Snapshot
from personalpool.waiting import Deadline

_SECONDS = 60
_INT_MAX = 2**31 - 1


def hold(snapshot: Snapshot, tracker: Tracker, reason: str, code: int, subcode: int) -> None:
    if not isinstance(reason, str) or not reason.isprintable():
        raise OptionError(f"{reason!r} is no hold reason.", remedy="Give one line of text.")
    code = units.count(code, "code", 1, _INT_MAX)
    subcode = units.count(subcode, "subcode", 0, _INT_MAX)
    jobs = _chosen(snapshot, tracker, lambda job: True, "in the queue")
    flags = ("-reason", reason, "-subcode", str(subcode))
    _act(
        snapshot,
        tracker,
        [job for job in jobs if job.status != HELD],
        "hold",
        "condor_hold",
        *flags,
    )
    # condor_hold gives every hold the code 1, and adds to its reason.
    text = reason.replace('"', '\\"') + (" " if reason.endswith("\\") else "")
    edits = (
        "HoldReason",
        f'"{text}"',
        "HoldReasonSubCode",
        str(subcode),
        "HoldReasonCode",
        str(code),
    )
    for ids in _selection(jobs).arguments():
        snapshot.tools.output("condor_qedit", *ids, *edits)


def release(snapshot: Snapshot, tracker: Tracker) -> None:
    jobs = _chosen(snapshot, tracker, lambda job: job.status == HELD, "held")
    _act(snapshot, tracker, jobs, "release", "condor_release")


def evict(snapshot: Snapshot, tracker: Tracker) -> None:
    jobs = _chosen(snapshot, tracker, lambda job: job.status in (RUNNING, SUSPENDED), "running")
    _act(snapshot, tracker, jobs, "evict", "condor_vacate_job")


def _chosen(
    snapshot: Snapshot, tracker: Tracker, applies: Callable[[Queued], bool], state: str
) -> list[Queued]:
    jobs = [job for job in tracker.sync(snapshot) if job.id in tracker.selection and applies(job)]
    if not jobs:
        remedy = "Wait for that first, with wait_for()."
        raise JobError(f"None of these jobs is {state}.", remedy=remedy)
    return jobs


def _selection(jobs: list[Queued]) -> Selection:
    return Selection(jobs=frozenset(job.id for job in jobs))


def _act(
    snapshot: Snapshot, tracker: Tracker, jobs: list[Queued], kind: str, tool: str, *flags: str
) -> None:
    """Run the tool, and wait until each job has logged that kind of event, or has ended."""
    if not jobs:
        return
    courses = {job.id: tracker.pending.get(job.id, Course()) for job in jobs}
    for course in courses.values():
        course.awaited = kind
    tries = {job.id: job.tries for job in jobs}
    queue.act(snapshot, _selection(jobs), tool, *flags, timeout=_SECONDS)

    def shows(job: Queued) -> bool:
        """In the queue. A job may be on its next try already, or have started just before."""
        if job.tries > tries[job.id]:
            return True
        return (
            job.status == HELD if kind == "hold" else job.status not in (HELD, RUNNING, SUSPENDED)
        )

    def has_happened(job: JobId, queued: dict[JobId, Queued]) -> bool:
        logged = not (tracker.origin.events and courses[job].awaited)
        held_again = kind == "release" and tracker.origin.events
        return job not in queued or bool(logged and (held_again or shows(queued[job])))

    deadline = Deadline(_SECONDS)
    for _ in Watch(tracker, deadline, stuck_is_fine=True).rounds():
        queued = {job.id: job for job in tracker.sync(snapshot)}
        if all(has_happened(job, queued) for job in courses):
            return
