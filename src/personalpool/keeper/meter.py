"""Measuring the jobs of a pool that has no job wrapper, from outside, so that none notices.

HTCondor samples a job every few seconds, and so misses most short jobs. This chore finds each
job's processes, and system/job_usage.py measures them. While no job runs, it sleeps until a starter
makes a sandbox.
"""

from __future__ import annotations

import math
import os
import select

from personalpool.system import processes, realtime, starters
from personalpool.system.job_usage import JobUsage
from personalpool.system.process_table import ProcessTable
from personalpool.system.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from personalpool.keeper.known_daemons import KnownDaemons
    from personalpool.keeper.record import RunRecord
    from personalpool.system.process_table import ProcessEntry

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0  # seconds between two looks
_REST = 40  # times as long as a look took
_YOUNG_SAMPLES = 50  # until which a job may be a short one, which a long pause would miss
_LEAST_SAMPLES = 3  # fewer would catch a program only as it loads, so the job gets no figure
_STARTER_SECONDS = 1  # within which a new sandbox has its starter
_LAST_WALK_SECONDS = 0.25


class _MeasuredJob:
    def __init__(self, starter: int, job_id: str, log_dir: str) -> None:
        self.starter = starter
        self.scratch = starters.scratch_dir(starter)
        images = ("ContainerImage", "SingularityImage")
        in_container = any(starters.job_attribute(starter, name) for name in images)
        self.usage = JobUsage(job_id, self.scratch, log_dir, in_container=in_container)
        self.pids: set[int] = set()
        self.sessions: set[int] = set()
        self.samples = 0
        self.main_process: Process | None = None  # None once it has ended
        self.pidfd: int | None = None

    def add(self, entry: ProcessEntry) -> None:
        self.pids.add(entry.pid)
        self.sessions.add(entry.session)

    def recognises(self, orphan: ProcessEntry) -> bool:
        """By its session, by the variable that the starter gave the job, or by where it works."""
        if orphan.session in self.sessions:
            return True
        process = Process.with_pid(orphan.pid)
        if process and processes.variable(process, f"_CONDOR_ANCESTOR_{self.starter}"):
            return True
        try:
            return f"{os.readlink(f'/proc/{orphan.pid}/cwd')}/".startswith(f"{self.scratch}/")
        except OSError:
            return False

    def sample(self) -> None:
        self.usage.sample(self.pids)
        cpu_seconds = sum(map(processes.cpu_seconds, self.pids))
        self.usage.cpu_seconds = max(self.usage.cpu_seconds, cpu_seconds)
        self.samples += 1
        if self.samples >= _LEAST_SAMPLES:
            self.usage.record_if_grown()

    def finish(self) -> None:
        """The job has exited, and its starter has yet to send its output and its result."""
        self.main_process = None
        if self.pidfd is not None:
            os.close(self.pidfd)
            self.pidfd = None
        if self.samples >= _LEAST_SAMPLES:
            self.usage.sample_at_exit(_LAST_WALK_SECONDS)
            self.usage.record()


class Meter:
    def __init__(self, record: RunRecord, known: KnownDaemons) -> None:
        self._record, self._known = record, known
        self._table = ProcessTable()
        self._table_expires = 0.0
        self._starters: set[int] = set()
        self._jobs: dict[int, _MeasuredJob] = {}  # by the starter's pid
        self._awake_until = 0.0
        self._events = select.epoll()  # for the exits of jobs

    def expect_a_job(self) -> None:
        self._awake_until = realtime.monotonic() + _STARTER_SECONDS

    def fileno(self) -> int:
        """A descriptor that is readable when `do` should be called at once."""
        return self._events.fileno()

    def do(self) -> float:
        """Look at every job once, and return the seconds until the next look."""
        began = realtime.cpu_time()
        if not self._starters and realtime.monotonic() > self._table_expires:
            self._table = ProcessTable()  # pids may have been reused during a long sleep
        self._events.poll(0)  # takes the news of exits off the descriptor
        for job in self._jobs.values():
            if job.main_process and not job.main_process.alive:
                job.finish()
        self._find_processes()
        self._table_expires = realtime.monotonic() + _LONGEST_PAUSE
        running = [job for job in self._jobs.values() if job.main_process]
        for job in running:
            job.sample()
        if not self._starters and realtime.monotonic() > self._awake_until:
            return math.inf
        all_are_old = running and all(job.samples >= _YOUNG_SAMPLES for job in running)
        is_settled = all_are_old and len(running) == len(self._starters)
        longest = _LONGEST_PAUSE if is_settled else 2 * _SHORTEST_PAUSE
        return max(_SHORTEST_PAUSE, min(_REST * (realtime.cpu_time() - began), longest))

    def _find_processes(self) -> None:
        new = self._table.refresh()
        present = self._table.entries.keys()
        self._starters &= present
        for starter in self._jobs.keys() - self._starters:
            if (job := self._jobs.pop(starter)).main_process:
                job.finish()
        for job in self._jobs.values():
            job.pids &= present
        startds = {startd.pid for startd in self._known.startds()} if new else set()
        for entry in new:
            if entry.parent in startds:
                self._starters.add(entry.pid)
            elif entry.parent in self._starters:
                self._add_child_of_starter(entry)
            elif owner := self._job_that_owns(entry):
                owner.add(entry)

    def _add_child_of_starter(self, entry: ProcessEntry) -> None:
        """A job gets a session of its own. The processes that transfer its files do not."""
        starter = entry.parent
        if entry.session != entry.pid or not entry.has_executed:
            self._table.read_again(entry.pid)  # it may be about to become the job
            return
        if starter not in self._jobs:
            if not (job_id := starters.global_job_id(starter)):
                return
            self._jobs[starter] = _MeasuredJob(starter, job_id, self._record.settings.log_dir)
        job = self._jobs[starter]
        job.add(entry)
        if not job.main_process:  # after a checkpoint, the starter runs the job again
            job.main_process = Process.with_pid(entry.pid)
            job.pidfd = processes.open_pidfd(entry.pid) if job.main_process else None
            if job.pidfd is not None:
                self._events.register(job.pidfd, select.EPOLLIN | select.EPOLLONESHOT)

    def _job_that_owns(self, entry: ProcessEntry) -> _MeasuredJob | None:
        master = self._record.master  # in a sealed pool, this process adopts the orphans
        is_orphan = entry.parent in (os.getpid(), master and master.pid)
        for job in self._jobs.values():
            if entry.parent in job.pids or (is_orphan and job.recognises(entry)):
                return job
        return None
