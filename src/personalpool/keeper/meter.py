"""Measuring running jobs from outside, so that nothing changes for them.

HTCondor samples a job's memory every few seconds, and so misses that of most short jobs.
"""

from __future__ import annotations

from personalpool.keeper import daemons, measurements
from personalpool.system import processes, realtime
from personalpool.system.memory import MemoryMeter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from personalpool.keeper.record import RunRecord
    from personalpool.system.processes import Process

_BUSY, _IDLE, _WITHOUT_DAEMONS = 0.02, 0.1, 1.0  # seconds between two looks
_REST = 40  # times as long as a look took
_GROWTH = 1.05  # after which a running job's figure is written again
_YOUNG = 50  # samples
_LEAST_SAMPLES = 3  # of a job that has a figure


class _Job:
    def __init__(self, id: str) -> None:
        self.id, self.memory = id, MemoryMeter(in_container=True)
        self.cpu_seconds, self.samples, self.written = 0.0, 0, 0


class Meter:
    def __init__(self, record: RunRecord) -> None:
        self._record = record
        self._parents: list[Process] = []  # of starters
        self._next_search = 0.0
        self._jobs: dict[int, _Job] = {}  # by the starter's pid
        self._has_a_guard = record.settings.job_wrapper.endswith("/slot/guard")

    def do(self) -> float:
        """Returns how soon to be called again."""
        began = realtime.cpu_time()
        if realtime.monotonic() >= self._next_search:
            running = daemons.running(self._record)
            found = [running.get(key) for key in self._record.settings.startds]
            self._parents = list(filter(None, found))
            self._next_search = realtime.monotonic() + (_WITHOUT_DAEMONS if all(found) else _IDLE)
        children = processes.child_lister()
        starters = [pid for startd in self._parents for pid in children(startd.pid)]
        for starter in {*starters, *self._jobs}:
            # Its other children transfer files.
            tops = [pid for pid in children(starter) if not _is_htcondors(pid)]
            pids = list(tops)
            for pid in pids:
                pids += children(pid)
            if pids:
                self._sample(starter, pids[len(tops) :] if self._has_a_guard else pids)
            elif job := self._jobs.pop(starter, None):
                self._write(job)
        # A young job may be a short one, which a long rest would miss.
        is_young = any(job.samples < _YOUNG for job in self._jobs.values()) or not self._jobs
        rest = min(_REST * (realtime.cpu_time() - began), 2 * _BUSY if is_young else 1)
        return max(_BUSY if starters else _IDLE, rest)

    def _sample(self, starter: int, pids: list[int]) -> None:
        if starter not in self._jobs and (id := _job_id(starter)):
            self._jobs[starter] = _Job(id)
        if pids and (job := self._jobs.get(starter)):
            job.memory.sample(pids)
            job.cpu_seconds = max(job.cpu_seconds, sum(map(processes.cpu_seconds, pids)))
            job.samples += 1
            if job.memory.peak > job.written * _GROWTH:
                self._write(job)

    def _write(self, job: _Job) -> None:
        if job.samples >= _LEAST_SAMPLES and job.memory.peak:
            job.written = job.memory.peak
            log_dir = self._record.settings.log_dir
            measurements.add(
                log_dir, job=job.id, memory_kib=job.written, cpu_seconds=job.cpu_seconds
            )


def _is_htcondors(pid: int) -> bool:
    name = processes.name(pid)
    return name == "condor_starter" or name.endswith("_plugin")


def _job_id(starter: int) -> str:
    return daemons.job_attribute(starter, "GlobalJobId").strip('"')
