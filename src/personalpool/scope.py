"""A stretch of a pool's time, such as one test: what happened in it, and undoing that."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from personalpool.control.controller import PoolController
from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import PoolError
from personalpool.htcondor import queue
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.daemons import Daemons
from personalpool.htcondor.ids import EVERY_JOB, Selection
from personalpool.htcondor.schedd import Bookmark, Schedd
from personalpool.jobs import job_secrets, removal, result
from personalpool.jobs.explain import digest
from personalpool.jobs.handle import Jobs
from personalpool.jobs.masking import Secrets
from personalpool.jobs.track import choosing
from personalpool.jobs.track.follower import Follower
from personalpool.keeper.record import fragments_dir
from personalpool.state import PersonalPoolState
from personalpool.store import logs
from personalpool.system.processes import Process
from personalpool.system.waiting import Deadline

_MOST_PROBLEMS = 10
_RESET_SECONDS = 15
_SECONDS_TO_LEAVE = 6  # more than any profile gives a job that asks for nothing
# What the daemons log when they are drained, reconfigured, told to wind down or given priorities.
_MEDDLING = re.compile(
    r"DRAIN|[Dd]raining|Re-reading config|[Pp]eaceful|Setting the \w+( \w+)? of|UPDATE_MACHINE_AD"
)
_MEDDLED_WITH = ("master", "schedd", "startd", "negotiator")
# How the collector logs a new ad. Those of submitters and of dynamic slots come and go with jobs.
_NEW_AD = re.compile(r'(?!Accounting|Submitt)(\w+) *: Inserting \*\* "< (?!slot\d+_\d+@)(.*?) [,>]')


class _QueueAtStart(NamedTuple):
    stamp: tuple[int, int, int]  # of its file
    origin: Bookmark
    later_jobs: Selection

    @classmethod
    def now(cls, schedd: Schedd) -> _QueueAtStart:
        return cls(
            _stamp(schedd.queue_file),
            schedd.before_next_job(),
            Selection(first=schedd.next_cluster()),
        )


class Scope:
    """What happens in a pool from now on. `PersonalPool.scope()` makes one.

    Inside a `with` block on it, the pool's `jobs()` are only this scope's.
    """

    def __init__(self, controller: PoolController, entered: list[Scope]) -> None:
        snapshot = controller.observe()
        log_dir = snapshot.daemons.log_dir
        self._controller, self._handles, self._entered = controller, controller.handles, entered
        self._layout = controller.layout
        self._as_found = _fingerprint(snapshot)
        self._earlier_workers = list(controller.workers)
        self._queues = {each.prefix: _QueueAtStart.now(each) for each in snapshot.daemons.schedds}
        self._startd_logs = {each.key: _stamp(each.log_file) for each in snapshot.daemons.startds}
        offsets = logs.offsets(log_dir)
        self._log_offsets = offsets
        self._commands = logs.LogReader(log_dir, offsets, _MEDDLED_WITH)
        self._meddled = False
        self._new_ads = logs.LogReader(log_dir, offsets, ["collector"])
        self._has_foreign_ads = False
        self._cleared_at: list[object] = []

    def __enter__(self) -> Scope:
        self._entered.append(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._entered.remove(self)

    def jobs(
        self,
        *ids: str | int,
        constraint: str | None = None,
        ended: bool = True,
        schedd: str | None = None,
    ) -> Jobs:
        """Those submitted in this scope. Takes and raises what `PersonalPool.jobs` does."""

        def since(one: Schedd) -> tuple[Bookmark, Selection]:
            start = self._start(one)
            return start.origin if ended else one.now(), start.later_jobs

        snapshot = observe(self._layout)
        return Jobs(choosing.find(snapshot, self._handles, since, ids, constraint, schedd))

    def _start(self, schedd: Schedd) -> _QueueAtStart:
        """A restart may have added the schedd since."""
        all_of_it = _QueueAtStart((0, 0, 0), schedd.beginning(), EVERY_JOB)
        return self._queues.get(schedd.prefix, all_of_it)

    @property
    def intact(self) -> bool:
        """Whether the same daemons are still working, and nobody has changed how."""
        return self._is_intact(observe(self._layout))

    def _is_intact(self, snapshot: Snapshot) -> bool:
        processes, config = _fingerprint(snapshot)
        working = all(process and process.working for process in processes)
        ready = snapshot.state is PersonalPoolState.READY
        self._meddled |= any(_MEDDLING.search(record.text) for record in self._commands.read())
        return ready and working and (processes, config) == self._as_found and not self._meddled

    def reset(self) -> bool:
        """Remove the jobs and workers of this scope, and none before it, and free their slots.

        Returns False if the pool is not as it was.
        """
        try:
            # Their slots would linger in the collector.
            had_workers = self._controller.stop_workers(spare=self._earlier_workers)
            snapshot = observe(self._layout)
            intact = self._is_intact(snapshot)
            # In a harmed pool this could take long, and only a lasting one is used again.
            if intact or (self._controller.scratch is None and snapshot.running):
                intact &= self._clear(snapshot.daemons)
                for schedd in snapshot.daemons.schedds:
                    if queue.disables_a_user(self._queue_changes(schedd)):  # even over a restart
                        schedd.enable_users()
        except PoolError:
            return False
        self._has_foreign_ads |= self._got_foreign_ads(snapshot.daemons)
        return intact and not had_workers and not self._has_foreign_ads

    def _got_foreign_ads(self, daemons: Daemons) -> bool:
        """Whether the collector has been sent an ad that is none of the pool's. It would stay."""
        parts = (part.name for part in (*daemons.schedds, *daemons.startds))
        own_hosts = {"localhost", "head", *parts}  # each is a NETWORK_HOSTNAME of ours
        ads = filter(None, (_NEW_AD.match(record.text) for record in self._new_ads.read()))
        hosts = (ad[2].rpartition("@")[2].partition(".")[0] for ad in ads)
        return not own_hosts.issuperset(hosts)

    def _queue_changes(self, schedd: Schedd) -> bytes:
        inode, size, _ = self._start(schedd).stamp
        with contextlib.suppress(OSError), schedd.queue_file.open("rb") as file:
            file.seek(size if os.fstat(file.fileno()).st_ino == inode else 0)
            return file.read()
        return b""

    def _clear(self, daemons: Daemons) -> bool:
        """Whether the queues and the slots are free of this scope's jobs now."""
        used = [
            schedd
            for schedd in daemons.schedds
            if _stamp(schedd.queue_file) != self._start(schedd).stamp
        ]
        if not used or _activity(daemons) == self._cleared_at:
            return True
        deadline = Deadline(_RESET_SECONDS)
        for schedd in used:
            jobs = self._start(schedd).later_jobs
            if self._may_have_left_jobs(schedd):
                removal.remove(
                    schedd, daemons.startds, jobs, deadline, seconds_to_leave=_SECONDS_TO_LEAVE
                )
            elif not removal.wait_for_starters(schedd, daemons.startds, jobs, deadline):
                return False
        stamps = _activity(daemons)
        logs_before = self._startd_logs
        claimed = (
            startd
            for startd in daemons.startds
            if _stamp(startd.log_file) != logs_before.get(startd.key)
        )
        is_free = all(removal.free_idle_slots(startd, deadline) for startd in claimed)
        self._cleared_at = stamps if is_free else []
        return is_free

    def _may_have_left_jobs(self, schedd: Schedd) -> bool:
        """From the schedd's files, which is ten times as quick as asking it."""
        ledger = self._follower(schedd).ledger
        told_of_all = schedd.keeps_events and ledger.ended and not ledger.needs_queue_query
        return bool(ledger.pending or not told_of_all)

    def _follower(self, schedd: Schedd) -> Follower:
        start = self._start(schedd)
        return Follower(self._handles, schedd, start.origin, start.later_jobs)

    def report(self) -> str:
        """The jobs of this scope, the telling ones first, and the problems in the logs.

        Secrets are masked. It works whatever state the pool is in.
        """
        snapshot = observe(self._layout)
        lines = []
        if not snapshot.running:
            lines.append(f"The pool is {snapshot.state.name}. {snapshot.reason}".strip())
        followers = map(self._follower, snapshot.daemons.schedds)
        lines += [line for follower in followers for line in digest.lines(snapshot, follower)] or [
            "No jobs."
        ]
        records = logs.LogReader(snapshot.daemons.log_dir, self._log_offsets).read()
        if problems := list(dict.fromkeys(str(line) for line in records if line.is_problem)):
            lines += ["Problems in the logs:", *(f"  {p}" for p in problems[-_MOST_PROBLEMS:])]
        return secrets_in(self).mask("\n".join(lines))


def secrets_in(scope: Scope) -> Secrets:
    """Those of the scope's jobs. They are read from files, so no daemon need answer."""
    snapshot = observe(scope._layout)
    ads: list[Ad] = []
    for schedd in snapshot.daemons.schedds:
        # The queue comes first, because a job that leaves it is then in the history.
        ads += queue.stored_ads(schedd.queue_file, job_secrets.ATTRIBUTES).values()
        follower = scope._follower(schedd)
        with contextlib.suppress(PoolError):
            follower.follow()
        ads += (result.artifacts(ended).ad.values() for ended in follower.results.values())
    given = [job_secrets.Given.from_ad(ad) for ad in ads]
    return job_secrets.learn(given, snapshot.record.settings.job_environment)


def leave_page(scope: Scope, path: Path) -> str:
    """Write the page of the scope's jobs. Returns a line that names it, or says why there is
    none."""
    try:
        scope.jobs().report().write_html(path)
    except PoolError as error:
        return f"There is no page of the jobs: {error.what}"
    return f"A page of the jobs: {path}"


def _activity(daemons: Daemons) -> list[object]:
    files = [schedd.queue_file for schedd in daemons.schedds] + [
        startd.log_file for startd in daemons.startds
    ]
    return [_stamp(file) for file in files]


def _fingerprint(snapshot: Snapshot) -> tuple[list[Process | None], object]:
    config = (snapshot.layout.config_file, Path(fragments_dir(snapshot.layout.root)))
    return list(snapshot.daemons.processes().values()), [_stamp(path) for path in config]


def _stamp(path: Path) -> tuple[int, int, int]:
    try:
        stat = path.stat()
    except OSError:
        return 0, 0, 0
    return stat.st_ino, stat.st_size, stat.st_mtime_ns
