"""A stretch of a pool's life, such as one test: what happened in it, and undoing that."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path

from personalpool.control.controller import PoolController
from personalpool.errors import PoolError
from personalpool.jobs import listing, queue, result, why
from personalpool.jobs.handle import Jobs
from personalpool.jobs.ids import Selection
from personalpool.jobs.tracker import Origin, Tracker
from personalpool.lifecycle import logs
from personalpool.lifecycle.snapshot import Snapshot, observe
from personalpool.processes import Process
from personalpool.state import PersonalPoolState
from personalpool.waiting import Deadline

_MOST_JOBS = 8
_MOST_PROBLEMS = 10


_RESET_SECONDS = 15
# What the daemons log when they are drained, reconfigured, told to wind down or given priorities.
_MEDDLING = re.compile(
    r"DRAIN|[Dd]raining|Re-reading config|[Pp]eaceful|Setting the \w+( \w+)? of|UPDATE_MACHINE_AD"
)
_MEDDLED_WITH = ("master", "schedd", "startd", "negotiator")
_USER_DISABLED = re.compile(rb"^103 \S+ Enabled (0|false)", re.MULTILINE)  # in the queue's file
_ANSWER_SECONDS = 5


class Scope:
    """What happens in a pool from now on. `PersonalPool.scope()` makes one.

    Inside a `with` block on it, the pool's `jobs()` are only this scope's.
    """

    def __init__(self, controller: PoolController, entered: list[Scope]) -> None:
        snapshot = controller.observe()
        self._controller = controller
        self._layout = controller.layout
        self._as_found = _fingerprint(snapshot)
        self._queue_stamp = _stamp(snapshot.queue_file)
        self._entered = entered
        # A lasting pool may hold other people's jobs.
        first = 0 if controller.scratch else queue.last_cluster(snapshot) + 1
        self._selection = Selection(first=first)
        self._origin = Origin.now(snapshot)
        offsets = logs.offsets(snapshot.log_dir)
        self._logs = logs.LogReader(snapshot.log_dir, offsets)
        self._commands = logs.LogReader(snapshot.log_dir, offsets, _MEDDLED_WITH)
        self._meddled = False

    def __enter__(self) -> Scope:
        self._entered.append(self)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._entered.remove(self)

    def jobs(self, *ids: str | int, constraint: str | None = None, ended: bool = True) -> Jobs:
        """As `PersonalPool.jobs`, of the jobs that were submitted in this scope."""
        snapshot = observe(self._layout)
        origin = self._origin if ended else Origin.now(snapshot)
        return Jobs(listing.find(snapshot, origin, self._selection, ids, constraint))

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
        """Remove the jobs and workers of this scope. False if the pool is not as it was."""
        had_workers = bool(self._controller.workers)  # their slots would linger in the collector
        self._controller.stop_workers()
        try:
            snapshot = observe(self._layout)
            intact = self._is_intact(snapshot)
            lasting = self._controller.scratch is None and snapshot.running
            if (intact or lasting) and self._may_have_left_jobs(snapshot):
                queue.remove(snapshot, self._selection, Deadline(_RESET_SECONDS))
            if intact or lasting:
                self._enable_users(snapshot)
        except PoolError:
            return False
        return intact and not had_workers

    def _enable_users(self, snapshot: Snapshot) -> None:
        """A user whom `condor_qusers` disabled would stay so, even over a restart."""
        inode, size, _ = self._queue_stamp
        with contextlib.suppress(OSError), snapshot.queue_file.open("rb") as file:
            file.seek(size if os.fstat(file.fileno()).st_ino == inode else 0)
            if _USER_DISABLED.search(file.read()):
                disabled = ("-constraint", "!Enabled", "-af", "User")
                for user in snapshot.tools.output("condor_qusers", *disabled).split():
                    snapshot.tools.output("condor_qusers", "-enable", user)

    def _may_have_left_jobs(self, snapshot: Snapshot) -> bool:
        """From the pool's files, which is ten times as quick as asking the schedd."""
        if _stamp(snapshot.queue_file) == self._queue_stamp:
            return False
        tracker = Tracker(self._origin, self._selection)
        told_of_all = self._origin.events and tracker.results and not tracker.wants_a_look
        return bool(tracker.pending or not told_of_all)

    def report(self) -> str:
        """The jobs of this scope, the telling ones first, and the problems in the logs."""
        snapshot = observe(self._layout)
        lines = (
            []
            if snapshot.running
            else [f"The pool is {snapshot.state.name}. {snapshot.reason}".strip()]
        )
        lines += self._describe_jobs(snapshot) or ["No jobs."]
        problems = list(dict.fromkeys(str(line) for line in self._logs.read() if line.is_problem))
        if problems:
            lines += ["Problems in the logs:", *(f"  {p}" for p in problems[-_MOST_PROBLEMS:])]
        return "\n".join(lines)

    def _describe_jobs(self, snapshot: Snapshot) -> list[str]:
        tracker = Tracker(self._origin, self._selection)
        groups = []
        with contextlib.suppress(PoolError):
            queued = tracker.sync(snapshot.require_running("SCHEDD"), _ANSWER_SECONDS)
            groups = why.queued(snapshot, queued, tracker.pending, {}, _ANSWER_SECONDS)
        # Each job's lines, the telling ones first.
        jobs = [
            [f"Job {job.label} {group.cause.status}: {group.cause.reason}", *group.cause.details]
            for group in groups
            for job in group.jobs
        ]
        jobs += [[error.what, *error.details] for error in tracker.shortfall_errors().values()]
        for ended in sorted(tracker.results.values(), key=lambda each: each.succeeded):
            how = f"signal {ended.signal}" if ended.signal else f"exit code {ended.exit_code}"
            said = [f"stderr: {line}" for line in result.artifacts(ended).stderr_tail()]
            jobs.append(
                [f"Job {ended.id} " + ("removed" if ended.removed else f"completed, {how}"), *said]
            )
        lines = ["\n  ".join(job) for job in jobs[:_MOST_JOBS]]
        if len(jobs) > _MOST_JOBS:
            lines.append(f"and {len(jobs) - _MOST_JOBS} more jobs")
        return lines


def _fingerprint(snapshot: Snapshot) -> tuple[list[Process | None], object]:
    return list(snapshot.daemon_processes().values()), _stamp(snapshot.layout.config_file)


def _stamp(path: Path) -> tuple[int, int, int]:
    try:
        stat = path.stat()
    except OSError:
        return 0, 0, 0
    return stat.st_ino, stat.st_size, stat.st_mtime_ns
