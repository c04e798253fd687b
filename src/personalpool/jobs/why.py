"""Why jobs are where they are. Waits, `pool why`, `pool status` and pytest's report ask here."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from personalpool.config import units
from personalpool.errors import JobError, JobHeldError, JobStuckError, JobUnmatchableError
from personalpool.jobs import dag_log, matching, policy, queue, result, scripts
from personalpool.jobs.ids import JobId, abbreviate, format_id
from personalpool.jobs.queue import Factory, Queued
from personalpool.jobs.result import JobResult
from personalpool.jobs.tracker import Course
from personalpool.lifecycle import invites, logs
from personalpool.lifecycle.queue import HELD, IDLE, RUNNING
from personalpool.lifecycle.snapshot import Snapshot
from personalpool.slot import container

UNMATCHABLE, STUCK, FAILED = "unmatchable", "stuck", "failed"

_MOST_SAMPLES = 25  # groups of like jobs whose whole ad is analysed
_HOPELESS_TRIES = 4  # three have failed, and the fourth is going the same way
_HOPELESS_CRASHES = 5
_DAEMON_GRACE = 30  # seconds for the master to restart a daemon
_SCHEDD_GRACE = 2  # for the schedd to start a job of its own, which we judge by a copy of its ad
_COLLECTING_GRACE = 5  # for the user's program to remove ended jobs that stay in the queue
_PRETEND = "Change the job, or the pool: its cpus, memory and gpus may exceed the hardware."
_AGAIN = "Fix why it fails, or limit the runs that on_exit_remove or periodic_release gives it."
_WANTED_HOLDS = (1, 15, 16)  # HoldReasonCode: by a user, submitted on hold, spooling
_CANNOT_RUN = re.compile(r"\bexecute\b(?!/)|not executable", re.IGNORECASE)  # in a hold reason
_ERRORS = {HELD: JobHeldError, UNMATCHABLE: JobUnmatchableError, STUCK: JobStuckError}


@dataclass(frozen=True)
class Explanation:
    """Why some jobs are where they are, for one reason."""

    status: str  # a job status, or "unmatchable", "stuck" or "failed"
    reason: str
    details: tuple[str, ...] = ()  # the daemons' own words, or the end of the job's stderr
    remedy: str = ""
    ids: tuple[str, ...] = ()

    def __str__(self) -> str:
        first = f"{len(self.ids)} {self.status}: {abbreviate(self.ids)}. {self.reason}"
        return "\n".join([first, *(f"  {line}" for line in self.details)])


@dataclass(frozen=True)
class Cause:
    status: str
    reason: str
    details: tuple[str, ...] = ()
    remedy: str = ""
    # For how many seconds it must last before waiting is pointless. None if it passes by itself.
    grace: float | None = None
    # Whether it counts only once the job has been tried again: its cause may have been fixed.
    needs_a_try: bool = False


@dataclass
class JobGroup:
    cause: Cause
    jobs: list[Queued] = field(default_factory=list)

    def explanation(self) -> Explanation:
        cause, ids = self.cause, tuple(format_id(job.id) for job in self.jobs)
        return Explanation(cause.status, cause.reason, cause.details, cause.remedy, ids)

    def error(self) -> JobError:
        cause, first = self.cause, self.jobs[0].label
        others = f" (with {len(self.jobs) - 1} more)" if len(self.jobs) > 1 else ""
        what = {
            HELD: f"Job {first} is held{others}: {cause.reason}",
            UNMATCHABLE: f"Job {first} can never run{others}: it {cause.reason}.",
            STUCK: f"Job {first} is stuck{others}: {cause.reason}",
        }[cause.status]
        return _ERRORS[cause.status](what, cause.details, cause.remedy)


def queued(
    snapshot: Snapshot,
    jobs: Iterable[Queued],
    courses: Mapping[JobId, Course],
    factories: Mapping[int, Factory],
    timeout: float,
) -> list[JobGroup]:
    """Every job in one group, the groups that need a person first."""
    alike: dict[object, list[Queued]] = {}
    for job in jobs:
        course = courses.get(job.id)
        troubled = _keeps_failing(job, course) or _may_be_looping(job)
        likeness = job.group or job.id[0]
        key = (
            job.status,
            job.universe,
            likeness,
            job.hold_reason,
            job.holds,
            job.starts,
            troubled and job.id[0],
        )
        alike.setdefault(key, []).append(job)
    samples = [first for first, *_ in alike.values() if _needs_its_ad(first)]
    # Many holds differ only in a file's name, and a running job's ad only adds detail.
    samples.sort(
        key=lambda job: (job.status == RUNNING and not _may_be_looping(job), job.status == HELD)
    )
    ads = queue.classads(snapshot, (job.id for job in samples[:_MOST_SAMPLES]), timeout)
    judge = _Judge(snapshot, timeout)

    groups: dict[Cause, JobGroup] = {}
    for members in alike.values():
        first = members[0]
        cause = judge.cause(first, ads.get(first.id), courses.get(first.id))
        groups.setdefault(cause, JobGroup(cause)).jobs += members
    for group in groups.values():
        group.jobs.sort()
    found = [*groups.values(), *_unmade(factories)]
    return sorted(found, key=lambda group: (group.cause.grace is None, group.cause.status != HELD))


def _unmade(factories: Mapping[int, Factory]) -> Iterator[JobGroup]:
    for cluster, factory in factories.items():
        cause = Cause(IDLE, "Not in the queue yet: max_materialize or max_idle holds them back.")
        if factory.pause_reason:
            reason = f"the schedd makes no more jobs of its cluster: {factory.pause_reason}"
            cause = Cause(STUCK, reason, remedy="Release the cluster, or remove it.", grace=0)
        elif factory.is_full:
            reason = (
                f"after {units.counted(factory.unmade.start, 'job')}, its cluster's max_materialize"
                " is used up by those that have ended and stay for leave_in_queue."
            )
            remedy = "Remove the ended jobs by their ids (`pool cancel`), or use max_idle instead."
            cause = Cause(STUCK, reason, remedy=remedy, grace=_COLLECTING_GRACE)
        unmade = [
            Queued((cluster, n), IDLE, 0, None, None, "", "", 0, 0, 0) for n in factory.unmade
        ]
        if unmade:
            yield JobGroup(cause, unmade)


def _needs_its_ad(job: Queued) -> bool:
    return job.status in (IDLE, HELD) or job.holds > 0 or max(job.starts, job.tries) > 1


def _keeps_failing(job: Queued, course: Course | None) -> bool:
    if job.status == HELD:
        return False
    if course and course.crashes >= _HOPELESS_CRASHES:
        return True
    ever_ran = job.starts or (course and course.executed)
    return not ever_ran and job.tries - job.holds >= _HOPELESS_TRIES


def _may_be_looping(job: Queued) -> bool:
    return job.universe in (queue.SCHEDULER, queue.LOCAL) and job.starts >= _HOPELESS_TRIES


class _Judge:
    """Finds one job's cause. What it asks of the pool, it asks once."""

    def __init__(self, snapshot: Snapshot, timeout: float) -> None:
        self._snapshot = snapshot
        self._matcher = matching.Matcher(snapshot, timeout)
        self._daemons = snapshot.daemon_processes()

    def cause(self, job: Queued, ad: Any, course: Course | None) -> Cause:
        if job.status == HELD:
            return self._held(job, ad)
        if _keeps_failing(job, course):
            return self._failing(course)
        if ad and _may_be_looping(job) and (loop := _looping(job, ad)):
            return loop
        if job.status == IDLE:
            return self._missing_daemon(job) or self._idle(job, ad)
        if job.status == RUNNING and ad and (again := _run_again(job, ad, "Running again")):
            return again
        if job.status == RUNNING and job.starts > 1:
            return Cause(RUNNING, f"Started {job.starts} times, after evictions or by its retries.")
        if job.status == RUNNING and job.universe == queue.SCHEDULER:
            return Cause(RUNNING, "Running beside the schedd, as DAGMan does.")
        return Cause(
            job.status, "Not ended yet." if job.status == RUNNING else "Someone paused it."
        )

    def _held(self, job: Queued, ad: Any) -> Cause:
        if ad and (end := policy.end_of_hold(ad, self._snapshot.record.settings)):
            outlook = f"This is not for good: {end}."
            if job.holds > 1:
                return Cause(HELD, job.hold_reason, (outlook, f"So far: {_tally(job)}."), _AGAIN)
            return Cause(HELD, job.hold_reason, (outlook,))
        cannot_run = ad and _CANNOT_RUN.search(job.hold_reason)
        program = cannot_run and Path(ad["Iwd"], str(ad.get("Cmd", "")))
        if program and (flaw := scripts.flaw(program)):
            details: tuple[str, ...] = (flaw.text,)
        else:
            details = ()
        remedy = "Fix the cause and release it (`condor_release`), or remove it."
        if ad is None:  # it has just left the queue, or was one too many to analyse
            return Cause(HELD, job.hold_reason, remedy=remedy)
        return Cause(HELD, job.hold_reason, details, remedy, grace=0)

    def _failing(self, course: Course | None) -> Cause:
        words = [course.complaint] if course and course.complaint else []
        for daemons in (["starter"], ["shadow"], ["schedd"]):
            records = logs.LogReader(self._snapshot.log_dir, {}, daemons).read()
            problems = [_without_pid(str(record)) for record in records if record.is_problem]
            words += list(dict.fromkeys(reversed(problems)))[:2][::-1]
        return Cause(
            STUCK,
            "its shadow or starter dies at each try.",
            tuple(words),
            f"Fix the cause, or remove the job. More: {self._snapshot.layout.command('logs')}",
            grace=0,
            needs_a_try=True,
        )

    def _missing_daemon(self, job: Queued) -> Cause | None:
        command = self._snapshot.layout.command
        for name in ("COLLECTOR", "NEGOTIATOR", "STARTD") if job.wants_slot else ():
            process, word = self._daemons.get(name), name.lower()
            if name not in self._daemons and name != "STARTD":
                reason = f"the pool has no {word}, without which no job gets a slot."
                return Cause(STUCK, reason, remedy=f"Add {name} to DAEMON_LIST.", grace=0)
            if name in self._daemons and not (process and process.working):
                reason = f"the {word} is frozen." if process else f"the {word} is not running."
                remedy = f"See `{command('logs --problems')}`."
                others_may_serve = name == "STARTD" and invites.load(self._snapshot.layout)
                lasting = not (process or others_may_serve)
                return Cause(STUCK, reason, remedy=remedy, grace=_DAEMON_GRACE if lasting else None)
        return None

    def _idle(self, job: Queued, ad: Any) -> Cause:
        if ad is None or job.universe == queue.GRID:
            return Cause(IDLE, "Waiting for its turn.")
        again = _run_again(job, ad, "Waiting to run again")
        if job.universe in (queue.SCHEDULER, queue.LOCAL):
            if verdict := self._matcher.on_the_schedd(ad):
                reason = f"it runs beside the schedd, and {verdict}."
                return Cause(STUCK, reason, remedy="Change the job.", grace=_SCHEDD_GRACE)
            return again or Cause(IDLE, "Waiting for the schedd to start it.")
        if verdict := self._matcher.on_slots(ad):
            grace = invites.seconds_to_await(self._snapshot)
            remedy = container.INSTALL if verdict == matching.NEEDS_A_CONTAINER else _PRETEND
            return Cause(UNMATCHABLE, verdict, remedy=remedy, grace=grace)
        if job.universe == queue.PARALLEL and (obstacle := self._matcher.in_parallel(ad)):
            reason, remedy = obstacle
            return Cause(STUCK, reason, remedy=remedy, grace=0)
        if "DeferralTime" in ad:
            return Cause(IDLE, "Waiting for its deferral_time or cron time.")
        if "limit" in (refusal := str(ad.get("LastRejMatchReason", ""))):
            return Cause(IDLE, f"The negotiator holds it back: {refusal.strip()}.")
        return again or Cause(IDLE, "Waiting for a slot that fits to become free.")


def _run_again(job: Queued, ad: Any, doing: str) -> Cause | None:
    """For a job that a policy has put back after an exit or a hold, which time may not cure."""
    details = []
    by_schedd = job.universe in (queue.SCHEDULER, queue.LOCAL) and not dag_log.path_of(ad.get)
    if by_schedd or ad.get("NumJobCompletions"):
        if ad.get("ExitBySignal") is True:
            details.append(f"Its last run was killed by signal {ad.get('ExitSignal')}.")
        elif "ExitCode" in ad:
            details.append(f"Its last run exited with status {ad['ExitCode']}.")
    if "LastHoldReason" in ad and ad.get("LastHoldReasonCode") not in _WANTED_HOLDS:
        details.append(f"Its last hold: {ad['LastHoldReason']}")
    if not details:
        return None
    return Cause(job.status, f"{doing}, after {_tally(job)}.", tuple(details), _AGAIN)


def _tally(job: Queued) -> str:
    starts = units.counted(job.starts, "start")
    return f"{starts} and {units.counted(job.holds, 'hold')}" if job.holds else starts


def _looping(job: Queued, ad: Any) -> Cause | None:
    log = dag_log.path_of(ad.get)
    if log and (words := dag_log.repeated_exit(log)):
        reason = "DAGMan exits in a way for which the schedd starts it again, each time."
        remedy = f"Remove the DAG, and fix the cause. More: {log}"
        return Cause(STUCK, reason, tuple(words), remedy, grace=0, needs_a_try=True)
    retries = ad.get("JobMaxRetries")
    uncounted = isinstance(retries, int) and not ad.get("NumJobCompletions")
    if uncounted and job.starts >= retries + _HOPELESS_TRIES:
        reason = "it fails and is run again for ever: HTCondor counts no retries in its universe."
        remedy = "Remove it. To limit its runs, use NumJobStarts in on_exit_remove."
        return Cause(STUCK, reason, remedy=remedy, grace=0)
    return None


def _without_pid(line: str) -> str:
    return re.sub(r"\(\d+\): |\b[Pp]id \d+ ", "", line)


def ended(results: Iterable[JobResult], stderr_of: dag_log.StderrOf) -> list[Explanation]:
    """Those that did not succeed, by the way in which they failed, with one's last words."""
    ways: dict[tuple[str, object], list[JobResult]] = {}
    for each in results:
        if not each.succeeded:
            values = result.artifacts(each).ad.literals()
            cause: object = (
                values.get("RemoveReason") if each.removed else dag_log.path_of(values.get)
            )
            ways.setdefault((result.outcome(each), cause), []).append(each)
    found = []
    for (outcome, cause), alike in ways.items():
        ids = tuple(each.id for each in alike)
        if isinstance(cause, Path):
            error = dag_log.failure(outcome, cause, stderr_of)
            found.append(Explanation(FAILED, error.what, error.details, error.remedy, ids))
            continue
        status = "removed" if alike[0].removed else FAILED
        reason = f"It {outcome}: {cause}" if cause else f"It {outcome}."
        said = tuple(f"stderr: {line}" for line in result.artifacts(alike[0]).stderr_tail())
        found.append(Explanation(status, reason, said, ids=ids))
    return found


def never_made(errors: Mapping[JobId, JobError]) -> list[Explanation]:
    return [
        Explanation(FAILED, error.what, error.details, error.remedy, (format_id(job),))
        for job, error in errors.items()
    ]
