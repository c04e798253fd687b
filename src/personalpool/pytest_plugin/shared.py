"""One pool that serves test after test."""

from __future__ import annotations

import os

from personalpool.errors import PoolError
from personalpool.jobs import queue
from personalpool.layout import Layout
from personalpool.lifecycle.view import View, observe
from personalpool.pool import PersonalPool
from personalpool.pytest_plugin import report
from personalpool.state import PersonalPoolState
from personalpool.waiting import Deadline

_RESET_SECONDS = 15


class SharedPool:
    def __init__(self, pool: PersonalPool, *, reused: bool = False) -> None:
        self.pool = pool
        self.reused = reused  # it may hold other people's jobs
        self._layout = Layout(pool.local_dir)
        self._as_started = self._fingerprint(observe(self._layout))
        self._own_jobs = "true"
        self._queue_before: object = None

    def is_healthy(self) -> bool:
        view = observe(self._layout)
        processes = view.daemon_processes().values()
        working = all(process and process.working for process in processes)
        return view.state is PersonalPoolState.READY and working

    def is_intact(self) -> bool:
        """Whether these are still the daemons that were started, with the config they had."""
        same = self._fingerprint(observe(self._layout)) == self._as_started
        return self.is_healthy() and (same or self.reused)

    def begin(self) -> report.Watch:
        view = observe(self._layout)
        self._queue_before = _stamp(view.record.settings["JOB_QUEUE_LOG"])
        if self.reused:
            self._own_jobs = f"ClusterId > {queue.last_cluster(view)}"
        return report.Watch(self._layout, self._own_jobs)

    def reset(self) -> bool:
        """Remove the test's jobs and workers. False if the pool is no use to the next test."""
        had_workers = bool(self.pool._workers)  # their slots would linger in the collector
        self.pool._stop_workers()
        try:
            if not self.is_intact():
                return False
            view = observe(self._layout)
            if _stamp(view.record.settings["JOB_QUEUE_LOG"]) != self._queue_before:
                queue.remove(view, self._own_jobs, Deadline(_RESET_SECONDS))
        except PoolError:
            return False
        return not had_workers

    def _fingerprint(self, view: View) -> object:
        return view.daemon_processes(), _stamp(self._layout.config_file)


def _stamp(path: str | os.PathLike[str]) -> object:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_ino, stat.st_size, stat.st_mtime_ns
