"""The one loop in which jobs are waited for. It ends as soon as waiting is pointless."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence

from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import JobError, JobStuckError, PoolError, PoolTimeoutError
from personalpool.htcondor.daemon import FROZEN_PROCD
from personalpool.htcondor.ids import JobId, abbreviate
from personalpool.htcondor.queue import ENDED, Queued
from personalpool.htcondor.tools import NoAnswerError
from personalpool.jobs.explain import queued, reasons, words
from personalpool.jobs.explain.reasons import JobGroup
from personalpool.jobs.explain.sightings import Sightings
from personalpool.jobs.track.follower import Follower
from personalpool.state import PersonalPoolState
from personalpool.store import directory
from personalpool.system.waiting import Deadline

_FIRST_QUERY = 0.5  # seconds; most jobs have ended by then
_SOON = 0.05
_OBSERVE_EVERY = 0.1
_QUERY_EVERY = 1
_QUERY_EVERY_WITHOUT_LOGS = 0.2  # when nothing else tells what happens
_REST = 15  # times as long as a query took, so that a large queue is not kept busy
_QUERY_SECONDS, _LATE_QUERY_SECONDS = 10, 1.5
_SCHEDD_SECONDS = 60  # for the master to restart it
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.003, 0.025


class Watch:
    def __init__(
        self, followers: Sequence[Follower], deadline: Deadline, *, stuck_is_fine: bool = False
    ) -> None:
        self._schedds = [_ScheddWatch(each, deadline, stuck_is_fine) for each in followers]
        self._layout = followers[0].schedd.layout
        self._query = followers[0].query
        self._deadline = deadline
        self._last_end = 0.0
        self.spare_jobs = 0  # how many may be stuck without making the wait pointless
        self.shortage = ""  # what the caller still lacks, for a time-out's message

    @property
    def queued(self) -> list[Queued]:
        return [job for schedd in self._schedds for job in schedd.queued]

    def rounds(self) -> Iterator[None]:
        """Yield whenever a ledger may have changed, until the caller has seen enough."""
        deadline, schedds = self._deadline, self._schedds
        next_observation = (
            0.0 if any(schedd.query_is_due() for schedd in schedds) else _OBSERVE_EVERY
        )
        while True:
            self._follow()
            yield
            is_over = deadline.passed
            due = [schedd for schedd in schedds if is_over or schedd.query_is_due()]
            if due or deadline.elapsed >= next_observation:
                next_observation = deadline.elapsed + _OBSERVE_EVERY
                snapshot = observe(self._layout)
                asked = due if snapshot.state is PersonalPoolState.READY else []
                spare_jobs = self.spare_jobs
                for schedd in asked:
                    schedd.query(snapshot, is_one_of_several=len(schedds) > 1)
                    is_over = is_over or bool(schedd.silence and deadline.passed)
                self._follow()
                yield
                # A job may have been freed after the query, and before the spare one ended.
                self._raise_if_pointless(snapshot, asked if self.spare_jobs >= spare_jobs else [])
            if is_over:
                raise self._timed_out()
            quiet_for = deadline.elapsed - self._last_end
            deadline.pause(min(_LONGEST_PAUSE, _SHORTEST_PAUSE + quiet_for / 50))

    def _follow(self) -> None:
        for schedd in self._schedds:
            if schedd.follow():
                self._last_end = self._deadline.elapsed

    def _raise_if_pointless(self, snapshot: Snapshot, just_asked: list[_ScheddWatch]) -> None:
        if not snapshot.running:
            raise snapshot.not_running()
        for schedd in self._schedds:
            schedd.raise_if_gone_for_good(snapshot)
        troubled = [schedd for schedd in self._schedds if schedd.hopeless]
        if sum(group.size for each in troubled for group in each.hopeless) <= self.spare_jobs:
            return
        if all(schedd in just_asked for schedd in troubled):
            raise words.error(troubled[0].hopeless[0], self._layout)
        for schedd in troubled:  # what it said earlier may have passed
            schedd.query_soon()

    def _timed_out(self) -> PoolTimeoutError:
        details, remedies = [self.shortage] if self.shortage else [], []
        for schedd in self._schedds:
            for group in schedd.groups:
                explanation = words.explanation(group, self._layout)
                # The error ends with one remedy, that of the most urgent group.
                details += str(dataclasses.replace(explanation, remedy="")).splitlines()
                if explanation.remedy:
                    remedies.append(explanation.remedy)
            if not schedd.groups:
                details += schedd.statuses()
        has_no_job = all(schedd.has_no_job for schedd in self._schedds)
        if has_no_job and self._query:
            details.append(f"No job satisfies {self._query.constraint}.")
            remedies.append("Check the constraint, or allow more time.")
        elif has_no_job:
            details.append("No job has been submitted to this pool.")
            remedies.append("Check that the code which submits runs with this pool's config.")
        silences = [schedd.silence for schedd in self._schedds if schedd.silence]
        with contextlib.suppress(PoolError):
            daemons = observe(self._layout).daemons
            if "PROCD" in daemons.frozen():
                details.append(FROZEN_PROCD)
            for key, process in daemons.processes().items() if silences else ():
                if not (process and process.working):
                    details.append(f"The {daemons[key].label} is frozen or not running.")
        details += [silence.what for silence in silences]
        remedies += [silence.remedy for silence in silences]
        return PoolTimeoutError(
            f"Still waiting for jobs after {self._deadline.seconds:g} s.",
            details,
            remedies[0] if remedies else "Allow more time, or remove them.",
        )


class _ScheddWatch:
    """When to ask one schedd's queue, and what it last said."""

    def __init__(self, follower: Follower, deadline: Deadline, stuck_is_fine: bool) -> None:
        self._follower, self._ledger = follower, follower.ledger
        self._layout = follower.schedd.layout
        self._deadline = deadline
        self._stuck_is_fine = stuck_is_fine
        can_put_off = follower.schedd.keeps_events and self._ledger.knows_all and not stuck_is_fine
        self._next_query = _FIRST_QUERY if can_put_off else 0.0
        self._last_query = -_SOON
        self._sightings = Sightings()
        self._gone_since: float | None = None
        self._first_tries: dict[JobId, int] = {}
        self.queued: list[Queued] = []
        self.groups: list[JobGroup] = []
        self.hopeless: list[JobGroup] = []  # those of them for which waiting is pointless
        self.silence: PoolError | None = None  # why the last query failed

    @property
    def has_no_job(self) -> bool:
        return self._ledger.knows_all and not len(self._ledger)

    def follow(self) -> bool:
        """Returns whether a job has ended."""
        ended = len(self._ledger.ended)
        self._follower.follow()
        self._follower.check_ids()
        if self._ledger.lost:
            job = f"{self._follower.schedd.prefix}{self._ledger.lost[0]}"
            raise JobError(
                f"Job {job} has left the queue, and no record says how.",
                ["The pool's spool was lost or cleared, or its config turns off HISTORY."],
                "Submit it again.",
            )
        return len(self._ledger.ended) > ended

    def query_is_due(self) -> bool:
        now = self._deadline.elapsed
        is_urgent = self._ledger.needs_queue_query or not self._ledger.knows_all
        return now >= self._next_query or (is_urgent and now >= self._last_query + _SOON)

    def query_soon(self) -> None:
        self._next_query = 0

    def query(self, snapshot: Snapshot, *, is_one_of_several: bool) -> None:
        directory.require_space(self._layout)
        daemons, began = snapshot.daemons, self._deadline.elapsed
        timeout = min(_QUERY_SECONDS, self._deadline.left + _LATE_QUERY_SECONDS)
        was_urgent = self._ledger.needs_queue_query
        self.groups, self.silence = [], None
        schedd = daemons.now(self._follower.schedd)
        try:
            if is_one_of_several and not schedd.is_working:  # it would hold up the others
                raise NoAnswerError("Its jobs are not known.", remedy="See `pool status`.")
            self.queued = self._follower.sync(schedd, timeout)
            if not self._stuck_is_fine or self._deadline.passed:
                self.groups = queued.group_followed_jobs(
                    daemons, self._follower, self.queued, timeout, in_depth=self._deadline.passed
                )
        except NoAnswerError as error:  # a daemon may be restarting
            self.silence = error
        self._last_query = now = self._deadline.elapsed
        judged = [] if self._stuck_is_fine else self.groups
        self._sightings.note((group.reason for group in judged), began, now)
        self.hopeless = [
            group
            for group in judged
            if self._sightings.has_lasted(group.reason) and self._was_tried(group)
        ]
        has_logs = schedd.keeps_events and schedd.keeps_history
        usual = _QUERY_EVERY if has_logs else _QUERY_EVERY_WITHOUT_LOGS
        # A shadow logs a hold just before the queue shows it.
        rest = max(_SOON if was_urgent else usual, _REST * (now - began) - 1)
        self._next_query = min(now + rest, self._sightings.next_decisive_query)

    def raise_if_gone_for_good(self, snapshot: Snapshot) -> None:
        now, schedd = self._deadline.elapsed, snapshot.daemons.now(self._follower.schedd)
        if not self.silence or schedd.process:
            self._gone_since = None
        elif self._gone_since is None:
            self._gone_since = now
        elif now - self._gone_since >= _SCHEDD_SECONDS:
            remedy = f"See `{self._layout.command('logs --problems')}`."
            what = f"No job can go on: the {schedd.label} is not running."
            raise JobStuckError(what, remedy=remedy)

    def _was_tried(self, group: JobGroup) -> bool:
        if not (group.first and reasons.needs_a_try(group.reason)):
            return True
        tries = group.first.tries + group.first.starts
        return tries > self._first_tries.setdefault(group.first.id, tries)

    def statuses(self) -> list[str]:
        by_status: dict[str, list[str]] = {}
        with self._follower.lock:
            for job, state in sorted(self._ledger.pending.items()):
                word = "leaving the queue" if state.status in ENDED else state.status
                by_status.setdefault(word, []).append(f"{self._follower.schedd.prefix}{job}")
        return [f"{len(ids)} {word}: {abbreviate(ids)}" for word, ids in by_status.items()]
