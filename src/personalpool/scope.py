"""A stretch of a pool's life, such as one test: what happened in it, and undoing that."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from personalpool.control.controller import PoolController
from personalpool.errors import PoolError
from personalpool.jobs import events, history, matching, queue, result
from personalpool.lifecycle import logs
from personalpool.lifecycle.queue import (
    HELD,
    REMOVED,
)
from personalpool.lifecycle.snapshot import Snapshot, observe
from personalpool.processes import Process
from personalpool.state import PersonalPoolState
from personalpool.waiting import Deadline

_MOST_JOBS = 8
_MOST_PROBLEMS = 10


_RESET_SECONDS = 15


class Scope:
    """What happens in a pool from now on. `PersonalPool.scope()` makes one."""

    def __init__(self, controller: PoolController) -> None:
        snapshot = controller.observe()
        self._controller = controller
        self._layout = controller.layout
        self._as_found = _fingerprint(snapshot)
        self._queue_stamp = _stamp(snapshot.queue_file)
        self._jobs = "true"
        if controller.scratch is None:  # it may hold other people's jobs
            self._jobs = f"ClusterId > {queue.last_cluster(snapshot)}"
        self._logs = logs.LogReader(snapshot.log_dir, logs.offsets(snapshot.log_dir))
        self._history = history.History(Path(snapshot.record.settings.get("HISTORY", os.devnull)))
        self._history.clusters = range(2**31)

    @property
    def intact(self) -> bool:
        """Whether the same daemons are still working, with the config that they had."""
        return self._is_intact(observe(self._layout))

    def _is_intact(self, snapshot: Snapshot) -> bool:
        processes, config = _fingerprint(snapshot)
        working = all(process and process.working for process in processes)
        ready = snapshot.state is PersonalPoolState.READY
        return ready and working and (processes, config) == self._as_found

    def reset(self) -> bool:
        """Remove the jobs and workers of this scope. False if the pool is not as it was."""
        had_workers = bool(self._controller.workers)  # their slots would linger in the collector
        self._controller.stop_workers()
        try:
            snapshot = observe(self._layout)
            intact = self._is_intact(snapshot)
            lasting = self._controller.scratch is None and snapshot.running
            if (intact or lasting) and _stamp(snapshot.queue_file) != self._queue_stamp:
                queue.remove(snapshot, self._jobs, Deadline(_RESET_SECONDS))
        except PoolError:
            return False
        return intact and not had_workers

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
        queued: list[queue.Queued] = []
        verdicts = {}
        with contextlib.suppress(PoolError):
            queued = queue.look(snapshot.require_running("SCHEDD"), self._jobs, 5)
            verdicts = matching.unmatchable(snapshot, queued, 5)
        jobs: dict[events.JobId, tuple[int, str]] = {}  # a rank, which puts the telling ones first
        for job in queued:
            why = verdicts.get(job.shape) if job.wants_slot else job.hold_reason
            jobs[job.id] = (job.status != HELD, job.status + (f": {why}" if why else ""))
        for ended in self._history.jobs():
            status, code, signal = history.ending(self._history.find(ended) or "")
            how = f"killed by signal {signal}" if signal else f"exit code {code}"
            jobs[ended] = (
                2 * (code == 0),
                status if status == REMOVED else f"{status}, {how}",
            )
        lines = []
        for id in sorted(jobs, key=lambda id: (jobs[id][0], id))[:_MOST_JOBS]:
            lines.append(f"Job {events.format_id(id)} {jobs[id][1]}")
            with contextlib.suppress(PoolError, OSError):
                ad = self._history.find(id) or snapshot.tools.output(
                    "condor_q", "-long", events.format_id(id)
                )
                lines += [f"  stderr: {line}" for line in result.stderr_tail(self._layout.root, ad)]
        if len(jobs) > _MOST_JOBS:
            lines.append(f"and {len(jobs) - _MOST_JOBS} more jobs")
        return lines


def _fingerprint(snapshot: Snapshot) -> tuple[list[Process | None], object]:
    return list(snapshot.daemon_processes().values()), _stamp(snapshot.layout.config_file)


def _stamp(path: Path) -> object:
    try:
        stat = path.stat()
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns
