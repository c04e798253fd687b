"""What an action on jobs depends on. HTCondor drops a request that it cannot pass on, in silence.

A request goes from the schedd to the job's shadow, and from there to its machine's startd.
"""

from __future__ import annotations

from collections.abc import Sequence

from personalpool.control.snapshot import observe
from personalpool.errors import PoolFailedError, PoolTimeoutError
from personalpool.htcondor import queue
from personalpool.htcondor.daemon import FROZEN_PROCD
from personalpool.htcondor.ids import JobId, Selection, abbreviate
from personalpool.htcondor.queue import HELD, IDLE, RUNNING, STATUS_CODES, SUSPENDED, Queued
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.startd import Startd
from personalpool.jobs.track.follower import Follower
from personalpool.system.waiting import Deadline

_REMEDY = "Do this before the outage or the freeze, or after it. `pool status` shows the daemons."
_SECONDS = 60
_POLL_SECONDS = 0.05
_UNNAMED_HOSTS = ("localhost", "head")
_STARTING = ("submit", "evict", "release", "exception", "lost")
_TELLING = (*_STARTING, "execute", "suspend", "resume", "disconnect", "reconnect")


def require_schedd(schedd: Schedd, *, makes_jobs_idle: bool = False) -> None:
    """Raise if the schedd cannot act now, or would stall before it has answered."""
    frozen = observe(schedd.layout).daemons.frozen()
    if not schedd.is_working:
        state = "frozen" if schedd.key in frozen else "not running"
        raise PoolFailedError(f"The {schedd.label} is {state}.", remedy=_REMEDY)
    if "PROCD" in frozen:
        raise PoolFailedError(FROZEN_PROCD, remedy=f"Run `{schedd.layout.command('restart')}`.")
    if "COLLECTOR" in frozen and (makes_jobs_idle or _has_idle_jobs(schedd)):
        what = "The collector is frozen, and a schedd that has an idle job waits for it."
        raise PoolFailedError(what, remedy=_REMEDY)


def _has_idle_jobs(schedd: Schedd) -> bool:
    ads = queue.stored_ads(schedd.queue_file, ["JobStatus"])
    return any(queue.status_of(ad) == IDLE for ad in ads.values())


def out_of_reach(schedd: Schedd, jobs: Sequence[Queued]) -> dict[JobId, Startd]:
    """Those of the jobs whose startd is frozen or away."""
    startds = observe(schedd.layout).daemons.startds
    silent = {
        host.lower(): startd
        for startd in startds
        if not startd.is_working
        for host in ([startd.name] if startd.name else _UNNAMED_HOSTS)
    }
    if not (silent and jobs):
        return {}
    selection = Selection(jobs=frozenset(job.id for job in jobs))
    ads = schedd.query(selection.constraint, ["ClusterId", "ProcId", "RemoteHost"])
    hosts = {JobId.from_ad(ad): (queue.machine_of(ad) or "").lower() for ad in ads}
    return {job: silent[host] for job, host in hosts.items() if job in selection and host in silent}


def require_machines(schedd: Schedd, jobs: Sequence[Queued]) -> None:
    for job, startd in out_of_reach(schedd, jobs).items():
        what = f"Job {schedd.prefix}{job} cannot be reached: the {startd.label} is frozen or away."
        raise PoolFailedError(what, remedy=_REMEDY)


def await_shadows(
    schedd: Schedd, follower: Follower, jobs: Sequence[Queued], *, must_have_started: bool
) -> None:
    """Wait until the shadows have contact with their jobs, and know what those are doing.

    The queue calls a job running before its program starts, and while its shadow reconnects.
    """
    logs_other_events = (*queue.BESIDE_THE_SCHEDD, queue.PARALLEL)
    wanted = {job.id for job in jobs if job.universe not in logs_other_events}
    if not (wanted and schedd.keeps_events):
        return
    for _ in Deadline(_SECONDS).ticks(_POLL_SECONDS):
        last = {event.job: event.kind for event in follower.events() if event.kind in _TELLING}
        waiting = [
            job.id
            for job in jobs
            if job.id in wanted
            and not _is_ready(job, last.get(f"{schedd.prefix}{job.id}"), must_have_started)
        ]
        if not waiting:
            return
        jobs = follower.sync(schedd)
    what = f"After {_SECONDS} s, still starting or reconnecting: {abbreviate(waiting)}."
    raise PoolTimeoutError(what, remedy="`explain()` says what they wait for.")


def await_end_of_shadows(schedd: Schedd, held: Selection) -> None:
    """A job that is released before it has left its slot may not be offered for 20 minutes."""

    def have_left() -> bool:
        leaving = f"({held.constraint}) && JobStatus == {STATUS_CODES[HELD]} && CurrentHosts > 0"
        ads = schedd.query(leaving, ["ClusterId", "ProcId"])
        return not any(JobId.from_ad(ad) in held for ad in ads)

    if have_left():
        return
    deadline = Deadline(_SECONDS + schedd.seconds_to_leave(held))
    if not deadline.until(have_left, _POLL_SECONDS):
        what = f"A held job had not left its slot after {deadline.seconds:g} s."
        raise PoolTimeoutError(what, remedy="`pool status` shows whether its machine is there.")


def _is_ready(job: Queued, last_event: str | None, must_have_started: bool) -> bool:
    if job.status not in (RUNNING, SUSPENDED):
        return True
    if last_event == "reconnect":
        return job.status == RUNNING  # a new shadow learns of a suspension at the next update
    if last_event in _STARTING:
        return not must_have_started
    return last_event != "disconnect"
