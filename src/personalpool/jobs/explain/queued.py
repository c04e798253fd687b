"""Finding the reason for each job that is in a queue, or is yet to be made."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from personalpool.htcondor import queue
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.daemons import Daemons
from personalpool.htcondor.ids import JobId
from personalpool.htcondor.queue import BESIDE_THE_SCHEDD, HELD, IDLE, RUNNING, Queued
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs.explain import dag_log, dags, last_run, matching, policy, reasons, scripts
from personalpool.jobs.explain.matching import Matcher
from personalpool.jobs.explain.reasons import HoldOutlook, JobGroup, Reason, Usual
from personalpool.jobs.track.follower import Follower
from personalpool.jobs.track.ledger import JobState, Ledger
from personalpool.slot.job import VISIT
from personalpool.store import invites, logs
from personalpool.system.waiting import Deadline

_BATCH = 100  # kinds of job whose whole ads are fetched at once. The first batch always is
_SHARE_OF_THE_TIMEOUT = 1 / 8  # after which no further batch is begun
_MOST_LOOKED_INTO = 3  # running jobs, in search of one that has said something
_PEEK_SECONDS = 2
_MOST_UNMADE_IDS = 10_000
_HOPELESS_TRIES = 4  # three have failed, and the fourth is going the same way
_HOPELESS_CRASHES = 5
_WANTED_HOLDS = (1, 15, 16)  # HoldReasonCode: by a user, submitted on hold, spooling
_CANNOT_RUN = re.compile(r"\bexecute\b(?!/)|not executable", re.IGNORECASE)  # in a hold reason


def group_followed_jobs(
    daemons: Daemons, follower: Follower, jobs: Sequence[Queued], timeout: float, *, in_depth: bool
) -> list[JobGroup]:
    """`jobs` are what the follower's last `sync` returned.

    `in_depth` adds what no verdict needs: running jobs' output, and how far running DAGs are.
    """
    with follower.lock:
        unmade = list(_unmade(follower.ledger))
    schedd = daemons.now(follower.schedd)
    found = group_jobs(daemons, schedd, jobs, follower.ledger.pending, timeout)
    if in_depth:
        found = list(_deepened(schedd, follower, found, timeout))
    paths = _node_paths(jobs)
    named = [
        group._replace(nodes=tuple(paths[id] for id in group.ids if id in paths)) for group in found
    ]
    return sorted(
        (group._replace(prefix=schedd.prefix) for group in (*named, *unmade)), key=urgency
    )


def _deepened(
    schedd: Schedd, follower: Follower, groups: list[JobGroup], timeout: float
) -> Iterator[JobGroup]:
    for group in groups:
        if reasons.key(group.reason) == reasons.key(reasons.Running()):
            ads = schedd.classads(group.ids[:_MOST_LOOKED_INTO], timeout).values()
            deadline = Deadline(min(timeout, _PEEK_SECONDS))
            said = (last_run.said_so_far(schedd, Ad.evaluating(ad), deadline) for ad in ads)
            yield group._replace(reason=reasons.Running(next(filter(None, said), None)))
        elif group.reason is Usual.RUNNING_BESIDE_THE_SCHEDD:
            rest = dict.fromkeys(group.ids)
            for job, classad in schedd.classads(group.ids[:_BATCH], timeout).items():
                if log := dag_log.path_of(ad := Ad.evaluating(classad)):
                    del rest[job]
                    yield JobGroup(dags.so_far(follower, ad, log), [job])
            yield from [group._replace(ids=list(rest))] if rest else ()
        else:
            yield group


def _node_paths(jobs: Sequence[Queued]) -> dict[JobId, str]:
    """A sub-DAG's DAGMan is a node too, and comes before its own nodes."""
    paths: dict[JobId, str] = {}
    for job in jobs:
        if job.node:
            above = paths.get(JobId(job.dag, 0))
            paths[job.id] = f"{above}/{job.node}" if above else job.node
    return paths


def group_jobs(
    daemons: Daemons,
    schedd: Schedd,
    jobs: Iterable[Queued],
    states: Mapping[JobId, JobState],
    timeout: float,
) -> list[JobGroup]:
    """Every job in one group, the groups that need a person first."""
    alike: dict[object, list[Queued]] = {}
    for job in jobs:
        troubled = _keeps_failing(job, states.get(job.id)) or _may_be_looping(job)
        likeness = job.group or job.id.cluster, troubled and job.id.cluster
        history = job.status, job.hold_reason, job.holds, job.starts
        alike.setdefault((likeness, job.universe, job.requests, history), []).append(job)
    # Many holds differ only in a file's name, and a running job's ad only adds detail.
    kinds = sorted(alike.values(), key=lambda kind: _priority(kind[0]))

    judge, time_for_ads = (
        _Judge(daemons, schedd, timeout),
        Deadline(timeout * _SHARE_OF_THE_TIMEOUT),
    )
    members: dict[object, tuple[Reason, list[Queued]]] = {}
    for start in range(0, len(kinds), _BATCH):
        batch = kinds[start : start + _BATCH]
        wanted = [first.id for first, *_ in batch if _needs_its_ad(first)]
        ads = {} if start and time_for_ads.passed else schedd.classads(wanted, timeout)
        for kind in batch:
            reason = judge.reason(kind[0], ads.get(kind[0].id), states.get(kind[0].id))
            members.setdefault(reasons.key(reason), (reason, []))[1].extend(kind)
    groups = [
        JobGroup(reason, sorted(job.id for job in same), first=min(same), prefix=schedd.prefix)
        for reason, same in members.values()
    ]
    return sorted(groups, key=urgency)


def _priority(job: Queued) -> tuple[bool, bool]:
    return job.status == RUNNING and not _may_be_looping(job), job.status == HELD


def urgency(group: JobGroup) -> tuple[bool, bool, JobId]:
    passes = reasons.patience(group.reason) is None
    return passes, not isinstance(group.reason, reasons.Held), group.ids[0]


def _unmade(ledger: Ledger) -> Iterator[JobGroup]:
    for id in ledger.unfinished_clusters():
        cluster, procs = ledger.clusters[id], ledger.unmade(id)
        reason: Reason = Usual.NOT_MADE_YET
        if cluster.pause_reason:
            reason = reasons.FactoryPaused(cluster.pause_reason)
        elif cluster.is_full:
            reason = reasons.FactoryFull(cluster.made)
        listed = [JobId(id, proc) for proc in itertools.islice(procs, _MOST_UNMADE_IDS)]
        yield JobGroup(reason, listed, unlisted=len(procs) - len(listed))


def _needs_its_ad(job: Queued) -> bool:
    return job.status in (IDLE, HELD) or job.holds > 0 or max(job.starts, job.tries) > 1


def _keeps_failing(job: Queued, state: JobState | None) -> bool:
    if job.status == HELD:
        return False
    if state and state.crashes >= _HOPELESS_CRASHES:
        return True
    ever_ran = job.starts or (state and state.executed)
    return not ever_ran and job.tries - job.holds >= _HOPELESS_TRIES


def _may_be_looping(job: Queued) -> bool:
    return job.universe in BESIDE_THE_SCHEDD and job.starts >= _HOPELESS_TRIES


class _Judge:
    """Finds one job's reason. What it asks of the pool, it asks once."""

    def __init__(self, daemons: Daemons, schedd: Schedd, timeout: float) -> None:
        self._daemons, self._schedd = daemons, schedd
        self._matcher = Matcher(daemons, schedd, timeout)
        self._processes = daemons.processes()

    def reason(self, job: Queued, classad: Any, state: JobState | None) -> Reason:
        """`classad` is None if the job has just left the queue, or time was short."""
        if job.status == HELD:
            return self._held(job, classad)
        if _keeps_failing(job, state):
            return self._crash_loop(state)
        if classad and _may_be_looping(job) and (loop := self._loop(job, Ad.evaluating(classad))):
            return loop
        if job.status == IDLE:
            return self._missing_daemon(job) or self._idle(job, classad)
        if job.status != RUNNING:
            return Usual.SUSPENDED
        if classad and (again := self._runs_again(job, Ad.evaluating(classad))):
            return again
        if job.starts > 1:
            return reasons.Restarted(job.starts)
        return (
            Usual.RUNNING_BESIDE_THE_SCHEDD
            if job.universe == queue.SCHEDULER
            else reasons.Running()
        )

    def _held(self, job: Queued, classad: Any) -> Reason:
        if classad is None:
            return reasons.Held(job.hold_reason, HoldOutlook.NOT_ANALYSED)
        ad, outlook = (
            Ad.evaluating(classad),
            policy.outlook(classad, self._schedd.settings, self._schedd.version),
        )
        is_wanted = ad.integer("HoldReasonCode") in _WANTED_HOLDS
        run = reasons.LastRun() if is_wanted else last_run.for_queued_job(self._schedd.layout, ad)
        code, subcode = ad.integer("HoldReasonCode"), ad.integer("HoldReasonSubCode")
        held = reasons.Held(job.hold_reason, outlook, last_run=run, code=code, subcode=subcode)
        if outlook is not HoldOutlook.LASTS:
            return held._replace(starts=job.starts, holds=job.holds)
        cannot_run = _CANNOT_RUN.search(job.hold_reason)
        flaw = scripts.flaw(Path(ad.text("Iwd"), ad.text("Cmd"))) if cannot_run else None
        return held._replace(flaw=flaw)

    def _crash_loop(self, state: JobState | None) -> Reason:
        lines = [state.complaint] if state and state.complaint else []
        for daemon in ("starter", "shadow", "schedd"):
            records = logs.LogReader(self._daemons.log_dir, {}, [daemon]).read()
            problems = [_without_pid(str(record)) for record in records if record.is_problem]
            last_two = list(dict.fromkeys(reversed(problems)))[:2]
            lines += reversed(last_two)
        return reasons.CrashLoop(tuple(lines))

    def _missing_daemon(self, job: Queued) -> Reason | None:
        if not job.wants_slot:
            return None
        for key in ("COLLECTOR", "NEGOTIATOR"):
            if key not in self._daemons:
                return reasons.DaemonNotListed(key)
            if down := self._down(key, others_may_serve=self._schedd.settings.flocks):
                return down
        lost = self._lost_machines()
        return lost[0] if lost and len(lost) == len(self._daemons.startds) else None

    def _lost_machines(self) -> list[Reason]:
        if all(map(self._is_working, keys := self._schedd.settings.startds)):
            return []
        others = self._schedd.settings.flocks or bool(invites.load(self._daemons.layout))
        return [down for key in keys if (down := self._down(key, others_may_serve=others))]

    def _is_working(self, key: str) -> bool:
        return bool((process := self._processes.get(key)) and process.working)

    def _down(self, key: str, *, others_may_serve: bool) -> Reason | None:
        if self._is_working(key):
            return None
        label, is_frozen = self._schedd.settings.label(key), bool(self._processes.get(key))
        return reasons.DaemonDown(label, is_frozen, others_may_serve)

    def _idle(self, job: Queued, classad: Any) -> Reason:
        if classad is None or job.universe == queue.GRID:
            return reasons.NotAnalysed(is_for_a_grid=job.universe == queue.GRID)
        ad = Ad.evaluating(classad)
        if self._daemons.spec.is_for_visits and not ad.text(VISIT):
            return reasons.OnlyVisits()
        again = self._runs_again(job, ad)
        if closed_at := matching.closed_window(classad):
            return reasons.MissedDeferral(closed_at, self._daemons.spec.has_fast_clock)
        if job.universe == queue.SCHEDULER and not Path(ad.text("Iwd")).is_dir():
            return reasons.NoDirectory(ad.text("Iwd"))
        if job.universe in BESIDE_THE_SCHEDD:
            return self._matcher.on_the_schedd(classad) or again or Usual.AWAITS_THE_SCHEDD
        if unmatchable := self._matcher.on_slots(classad):
            if self._schedd.settings.flocks or "FlockTo" in classad:
                return reasons.MayFlock(unmatchable.cause)
            if lost := self._lost_machines():
                return lost[0]
            return reasons.NotAnalysed() if self._matcher.lacks_a_machine else unmatchable
        if job.universe == queue.PARALLEL and (no_room := self._matcher.in_parallel(classad)):
            return no_room
        if "DeferralTime" in classad:
            return Usual.AWAITS_ITS_TIME
        if "limit" in (refusal := ad.text("LastRejMatchReason")):
            return reasons.HeldBack(refusal.strip())
        return again or Usual.AWAITS_A_SLOT

    def _runs_again(self, job: Queued, ad: Ad) -> Reason | None:
        by_schedd = job.universe in BESIDE_THE_SCHEDD and not dag_log.path_of(ad)
        may_have_exited = by_schedd or ad.integer("NumJobCompletions")
        has_exited = may_have_exited and last_run.exit_on_record(self._schedd.layout, ad)
        is_wanted = ad.integer("LastHoldReasonCode") in _WANTED_HOLDS
        hold = "" if is_wanted else ad.text("LastHoldReason")
        if not (has_exited or hold):
            return None
        run = last_run.for_queued_job(self._schedd.layout, ad)
        return reasons.RunsAgain(job.status, job.starts, job.holds, run, hold)

    def _loop(self, job: Queued, ad: Ad) -> Reason | None:
        if log := dag_log.path_of(ad):
            return dag_log.repeated_exit(log)
        retries = ad.number("JobMaxRetries")
        is_uncounted = retries is not None and not ad.integer("NumJobCompletions")
        if is_uncounted and job.starts >= (retries or 0) + _HOPELESS_TRIES:
            return reasons.UncountedRetries(last_run.for_queued_job(self._schedd.layout, ad))
        return None


def _without_pid(line: str) -> str:
    return re.sub(r"\(\d+\): |\b[Pp]id \d+ ", "", line)
