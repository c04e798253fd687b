"""Evicting each rehearsed job once, as a site does when it wants its machine back."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from personalpool.htcondor import events
from personalpool.htcondor.events import JobEvent
from personalpool.htcondor.ids import JobId, Selection
from personalpool.htcondor.schedd import Schedd
from personalpool.system import realtime

_USUAL_VACATE_SECONDS = 600  # HTCondor's default for MachineMaxVacateTime
_ANSWER_SECONDS = 30
_ENDS_OF_A_RUN = ("evict", "terminate", "hold", "remove", "exception", "lost")
_OUTPUT_FINISHED = 6  # a transfer event's Type

SETTINGS = {
    # A job gets the time to leave that it asks for. It is on the real clock, unlike the startd.
    "JOB_TRANSFORM_NAMES": "$(JOB_TRANSFORM_NAMES) PersonalPoolVacate",
    "JOB_TRANSFORM_PersonalPoolVacate": "EVALSET PersonalPoolVacateSeconds"
    f" JobMaxVacateTime ?: KillSigTimeout ?: {_USUAL_VACATE_SECONDS}\n"
    "EVALSET JobMaxVacateTime int(PersonalPoolVacateSeconds * $(PERSONALPOOL_CLOCK:1))",
    "MachineMaxVacateTime": "TARGET.JobMaxVacateTime ?: 1",
}


@dataclass(frozen=True)
class Eviction:
    sandbox: str  # the scratch directory that the job had to leave
    seconds_to_leave: float | None = None  # None if it had not left when the rehearsal ended
    has_sent_files: bool = False  # as it left


@dataclass(frozen=True)
class _Run:
    sandbox: str
    began: float


@dataclass
class Schedule:
    """Which jobs are due, and which were evicted, by the events so far. It does no I/O."""

    after: float  # seconds of running
    evictions: dict[JobId, Eviction] = field(default_factory=dict)
    _running: dict[JobId, _Run] = field(default_factory=dict)
    _told_at: dict[JobId, float] = field(default_factory=dict)  # of the jobs that are leaving

    def note(self, job: JobId, event: JobEvent, now: float) -> None:
        if event.kind == "execute" and job not in self.evictions:
            # DAGMan and local jobs have no slot to lose.
            if event.get("SlotName"):
                sandbox = event.get("ExecuteProps", {}).get("CondorScratchDir", "")
                self._running.setdefault(job, _Run(sandbox, now))
        elif event.kind == "transfer" and job in self._told_at:
            if event.get("Type") == _OUTPUT_FINISHED:
                self.evictions[job] = replace(self.evictions[job], has_sent_files=True)
        elif event.kind in _ENDS_OF_A_RUN:
            self._running.pop(job, None)
            if job not in self._told_at:
                return
            seconds = now - self._told_at.pop(job)
            eviction = self.evictions.pop(job)
            ended_first = event.kind == "terminate" or event.get("TerminatedAndRequeued")
            if not ended_first:
                self.evictions[job] = replace(eviction, seconds_to_leave=seconds)

    def take_due(self, now: float) -> list[JobId]:
        """The jobs to evict now. They count as evicted, unless they turn out to have ended."""
        due = [job for job, run in self._running.items() if now - run.began >= self.after]
        for job in due:
            self.evictions[job] = Eviction(self._running.pop(job).sandbox)
            self._told_at[job] = now
        return due


class Evictor:
    """Make it before the work is submitted, and call `evict_due` often."""

    def __init__(self, schedd: Schedd, after: float) -> None:
        self._schedd, self._log = schedd, schedd.before_next_job().events
        self.after, self._schedule = after, Schedule(after)

    def evict_due(self) -> None:
        self._follow()
        if due := self._schedule.take_due(realtime.monotonic()):
            jobs = Selection(jobs=frozenset(due))
            self._schedd.act(jobs, "condor_vacate_job", timeout=_ANSWER_SECONDS)

    def evictions(self) -> dict[str, Eviction]:
        """Those so far, by the jobs' ids."""
        self._follow()
        return {str(job): each for job, each in self._schedule.evictions.items()}

    def _follow(self) -> None:
        for job, event in events.read(self._log):
            self._schedule.note(job, event, realtime.monotonic())
