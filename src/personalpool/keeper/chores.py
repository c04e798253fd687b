"""What the keeper does on the side while a pool runs. No start or stop depends on any of it.

A chore is a function that does a little work, and returns the seconds until its next turn. One
that fails is logged and tried again later, and the pool runs on. In a quiet pool the chores take
their turns together and seldom, until a job's sandbox appears.
"""

from __future__ import annotations

import contextlib
import select

from personalpool.keeper import environments, recovery, workarounds
from personalpool.keeper.activity import Activity, SandboxWatch
from personalpool.keeper.known_daemons import KnownDaemons
from personalpool.system import realtime

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from personalpool.keeper.meter import Meter
    from personalpool.keeper.record import RunRecord

    Log = Callable[[str], None]

RETRY_SECONDS = 2
_QUIET_SECONDS = 5  # between two turns
_UNWATCHED_SECONDS = 0.1  # between two looks for a job, where no sandbox can announce one


class Chore:
    """`prepare` returns the function that does the work. It is called until it succeeds."""

    def __init__(self, name: str, prepare: Callable[[], Callable[[], float]], log: Log) -> None:
        self.due = 0.0  # on the monotonic clock
        self.has_failed = False  # at its last turn
        self._name, self._prepare, self._log = name, prepare, log
        self._work: Callable[[], float] | None = None

    def prepare(self) -> None:
        with contextlib.suppress(Exception):  # the first turn tries again, and logs the error
            self._work = self._work or self._prepare()

    def do(self) -> None:
        try:
            self._work = self._work or self._prepare()
            seconds = self._work()
        except Exception as error:
            if not self.has_failed:
                self._log(f"Could not {self._name}, and will try again: {error!r}")
            self.has_failed, seconds = True, RETRY_SECONDS
        else:
            self.has_failed = False
        self.due = realtime.monotonic() + seconds


class Chores:
    def __init__(self, record: RunRecord, root: str, log: Log) -> None:
        self._record, self._root, self._log = record, root, log
        self._known = KnownDaemons(record)
        self._delete_environments = Chore(
            "delete the environments of ended jobs",
            lambda: lambda: environments.delete_those_of_ended_jobs(root),
            log,
        )
        self._chores: list[Chore] = []
        self._measure: Chore | None = None
        self._meter: Meter | None = None
        self._activity = Activity(root, self._known)
        self._sandboxes: SandboxWatch | None = None
        try:
            self._sandboxes = SandboxWatch(record.settings.execute_dir)
        except OSError as error:  # editors often use up a user's quota for inotify
            log(f"Polling for jobs, since their sandboxes cannot be watched: {error}")
        # The job wrapper measures its jobs itself.
        if record.settings.startds and not record.settings.job_wrapper.endswith("/slot/guard"):
            from personalpool.keeper import meter

            def prepare_meter() -> Callable[[], float]:
                self._meter = meter.Meter(record, self._known)
                return self._meter.do

            self._measure = Chore("measure jobs", prepare_meter, log)

    def before_a_master_starts(self) -> None:
        """Begin afresh, since what the chores know of the last master's daemons is void."""
        record, root, known, log = self._record, self._root, self._known, self._log
        preparations: dict[str, Callable[[], Callable[[], float]]] = {
            "tell whether the pool is quiet": lambda: self._activity.do,
            "free stuck jobs": lambda: workarounds.StuckJobs(record, root, known, log).do,
            "hasten the next claim": lambda: workarounds.NextClaim(record).do,
            "repair a full disk's damage": lambda: recovery.FullDisk(record, root, known, log).do,
            "end frozen starters": lambda: recovery.FrozenStarters(record, known, log).do,
        }
        self._activity.note()
        self._chores = [Chore(name, prepare, log) for name, prepare in preparations.items()]
        self._chores += filter(None, (self._delete_environments, self._measure))
        for chore in self._chores:
            chore.prepare()  # now, because one notes whether a queue exists already

    def after_the_stop(self) -> None:
        self._delete_environments.do()

    @property
    def descriptors(self) -> list[int]:
        """When one of these is readable, a chore is due."""
        sandboxes = [self._sandboxes.fd] if self._sandboxes else []
        return sandboxes + self._job_exits

    @property
    def _job_exits(self) -> list[int]:
        if self._meter and self._measure and not self._measure.has_failed:
            return [self._meter.fileno()]
        return []

    def do_those_due(self) -> float:
        """Return the seconds until the next is due."""
        may_have_a_new_job = self._may_have_a_new_job()
        if may_have_a_new_job:
            self._activity.note()
            if self._meter and self._sandboxes:
                self._meter.expect_a_job()
        if self._measure and (may_have_a_new_job or _is_any_readable(self._job_exits)):
            self._measure.due = 0
        for chore in self._chores:
            if realtime.monotonic() >= chore.due:
                chore.do()
        if self._activity.is_quiet:
            return _QUIET_SECONDS
        soonest = min(chore.due for chore in self._chores) - realtime.monotonic()
        return soonest if self._sandboxes else min(soonest, _UNWATCHED_SECONDS)

    def _may_have_a_new_job(self) -> bool:
        try:
            return not self._sandboxes or self._sandboxes.has_news()
        except OSError:
            return True


def _is_any_readable(descriptors: list[int]) -> bool:
    poll = select.poll()
    for fd in descriptors:
        poll.register(fd, select.POLLIN)
    return bool(poll.poll(0))
