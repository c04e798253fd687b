"""The one loop in which jobs are waited for. It ends as soon as waiting is pointless."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from personalpool.errors import JobStuckError, PoolError, PoolTimeoutError
from personalpool.jobs import why
from personalpool.jobs.ids import JobId, abbreviate, format_id
from personalpool.jobs.queue import Queued
from personalpool.jobs.tracker import Tracker
from personalpool.lifecycle import directory
from personalpool.lifecycle.queue import ENDED
from personalpool.lifecycle.snapshot import FROZEN_PROCD, Snapshot, observe
from personalpool.runtime.tools import NoAnswerError
from personalpool.state import PersonalPoolState
from personalpool.waiting import Deadline

_FIRST_LOOK = 0.5  # seconds; most jobs have ended by then
_SOON = 0.05
_OBSERVE_EVERY = 0.1
_WITHOUT_LOG = 0.2  # between looks at the queue, when nothing else tells what happens
_REST = 15  # times as long as a look took, so that a large queue is not kept busy
_QUERY_SECONDS, _LATE_QUERY_SECONDS = 10, 1.5
_SCHEDD_GRACE = 60  # for the master to restart it
_LONGEST_PAUSE = 0.025


class Watch:
    def __init__(
        self, tracker: Tracker, deadline: Deadline, *, stuck_is_fine: bool = False
    ) -> None:
        self._tracker = tracker
        self._deadline = deadline
        self._stuck_is_fine = stuck_is_fine
        has_all_it_needs = tracker.origin.events and tracker.knows_all and not stuck_is_fine
        self._next_look = _FIRST_LOOK if has_all_it_needs else 0.0
        self._next_observation = 0.0 if not has_all_it_needs else _OBSERVE_EVERY
        self._last_look = -_SOON
        self._since: dict[object, float] = {}  # for how long each cause has lasted
        self._first_tries: dict[JobId, int] = {}
        self._last_news = 0.0
        self.queued: list[Queued] = []
        self._groups: list[why.JobGroup] = []
        self._silence: PoolError | None = None  # why the last look failed

    def rounds(self) -> Iterator[None]:
        """Yield whenever the tracker may have news, until the caller has seen enough."""
        while True:
            self._take_events()
            yield
            is_over = self._deadline.passed
            if is_over or self._deadline.elapsed >= self._next_observation or self._look_is_due():
                snapshot = self._observe()
                if snapshot.state is PersonalPoolState.READY and (is_over or self._look_is_due()):
                    self._look(snapshot)
                    is_over = is_over or bool(self._silence and self._deadline.passed)
                self._take_events()
                yield
                self._raise_if_pointless(snapshot)
            if is_over:
                raise self._timed_out()
            quiet_for = self._deadline.elapsed - self._last_news
            self._deadline.pause(min(_LONGEST_PAUSE, 0.003 + quiet_for / 50))

    def _take_events(self) -> None:
        ended = len(self._tracker.ended)
        self._tracker.follow()
        if len(self._tracker.ended) > ended:
            self._last_news = self._deadline.elapsed
        self._tracker.confirm()
        self._tracker.require_none_lost()

    def _observe(self) -> Snapshot:
        self._next_observation = self._deadline.elapsed + _OBSERVE_EVERY
        return observe(self._tracker.layout)

    def _look_is_due(self) -> bool:
        now, tracker = self._deadline.elapsed, self._tracker
        urgent = tracker.wants_a_look or not tracker.knows_all
        return now >= self._next_look or (urgent and now >= self._last_look + _SOON)

    def _look(self, snapshot: Snapshot) -> None:
        directory.require_space(snapshot.layout)
        tracker, began = self._tracker, self._deadline.elapsed
        timeout = min(_QUERY_SECONDS, self._deadline.left + _LATE_QUERY_SECONDS)
        hold_was_logged = tracker.wants_a_look
        self._groups, self._silence = [], None
        try:
            self.queued = tracker.sync(snapshot, timeout)
            if not self._stuck_is_fine or self._deadline.passed:
                courses, factories = tracker.pending, tracker.factories
                self._groups = why.queued(snapshot, self.queued, courses, factories, timeout)
        except NoAnswerError as error:  # a daemon may be restarting
            self._silence = error
        self._last_look = now = self._deadline.elapsed
        usual = 1 if tracker.origin.events and tracker.origin.history else _WITHOUT_LOG
        # A shadow logs a hold just before the queue shows it.
        self._next_look = now + max(_SOON if hold_was_logged else usual, _REST * (now - began) - 1)

    def _raise_if_pointless(self, snapshot: Snapshot) -> None:
        if not snapshot.running:
            raise snapshot.not_running()
        now = self._deadline.elapsed
        lasting = [group for group in self._groups if group.cause.grace is not None]
        keys: list[object] = [(group.cause.status, group.cause.reason) for group in lasting]
        if self._silence and not snapshot.daemon_processes().get("SCHEDD"):
            keys.append("no schedd")
        self._since = {key: self._since.get(key, now) for key in keys}
        if now - self._since.get("no schedd", now) >= _SCHEDD_GRACE:
            remedy = f"See `{snapshot.layout.command('logs --problems')}`."
            raise JobStuckError("No job can go on: the schedd is not running.", remedy=remedy)
        for group in [] if self._stuck_is_fine else lasting:
            lasted = now - self._since[group.cause.status, group.cause.reason]
            if lasted >= (group.cause.grace or 0) and self._was_tried(group):
                raise group.error()

    def _was_tried(self, group: why.JobGroup) -> bool:
        job = group.jobs[0]
        tries = job.tries + job.starts
        return not group.cause.needs_a_try or tries > self._first_tries.setdefault(job.id, tries)

    def _timed_out(self) -> PoolTimeoutError:
        details = [line for group in self._groups for line in str(group.explanation()).splitlines()]
        remedies = [group.cause.remedy for group in self._groups if group.cause.remedy]
        if not self._groups:
            by_status: dict[str, list[str]] = {}
            for job, course in sorted(self._tracker.pending.items()):
                word = "leaving the queue" if course.status in ENDED else course.status
                by_status.setdefault(word, []).append(format_id(job))
            details = [f"{len(ids)} {word}: {abbreviate(ids)}" for word, ids in by_status.items()]
        with contextlib.suppress(PoolError):
            if "PROCD" in observe(self._tracker.layout).frozen_daemons():
                details.append(FROZEN_PROCD)
        if self._silence:
            with contextlib.suppress(PoolError):
                processes = observe(self._tracker.layout).daemon_processes()
                down = [name for name, it in processes.items() if not (it and it.working)]
                details += [f"The {name.lower()} is frozen or not running." for name in down]
            details.append(self._silence.what)
            remedies.append(self._silence.remedy)
        return PoolTimeoutError(
            f"Still waiting for jobs after {self._deadline.seconds:g} s.",
            details,
            remedies[0] if remedies else "Allow more time, or remove them.",
        )
