"""Why a job waits or has failed, as data.

To add a reason, define it here and list it in `Reason`. Find it in `queued.py` or `ended.py`, and
word it in `words.py`. Unless `status_of` lists it, it counts as stuck, and ends a wait at once.
`patience` can allow it some time.
"""

from __future__ import annotations

import enum
from pathlib import Path
from typing import Final, Literal, NamedTuple

from personalpool.htcondor.ids import JobId
from personalpool.htcondor.queue import HELD, IDLE, REMOVED, RUNNING, SUSPENDED, JobStatus, Queued
from personalpool.jobs.explain.scripts import Flaw
from personalpool.jobs.result import Exit

# Besides a job's own statuses.
UNMATCHABLE: Final = "unmatchable"
STUCK: Final = "stuck"
FAILED: Final = "failed"
ExplainedStatus = Literal[JobStatus, "unmatchable", "stuck", "failed"]

_DAEMON_SECONDS = 30  # for the master to restart a daemon
_SCHEDD_SECONDS = 2  # for the schedd to start a job of its own, which we judge by a copy of its ad
_COLLECTING_SECONDS = 5  # for the user's program to remove ended jobs that stay in the queue


class Said(NamedTuple):
    """The end of a job's stderr or, if that is empty, of its stdout."""

    stream: str
    lines: tuple[str, ...]


class LastRun(NamedTuple):
    exit: Exit | None = None
    said: Said | None = None
    ended_by_wrapper: str = ""  # why a site's job wrapper stopped it, or could not start it


class NodeCounts(NamedTuple):
    done: int
    failed: int
    total: int


class FailedNode(NamedTuple):
    name: str  # within a sub-DAG, like "stage/fit"
    dagmans_words: str
    submit_error: str = ""
    script_error: str = ""  # why its PRE or POST script could not be started
    flaw: Flaw | None = None  # of that script
    said: Said | None = None
    is_in_a_sub_dag: bool = False
    removal: Removed | None = None  # of its job
    tries: tuple[str, ...] = ()  # how each failed, if there were several
    blocked: tuple[str, ...] = ()  # the nodes that cannot run because of it


class NodeInScript(NamedTuple):
    name: str
    when: str  # PRE or POST
    program: str  # empty if it is not known
    deferrals: int
    deferral_status: int


# Why no slot could ever run a job


class TooLarge(NamedTuple):
    resource: str  # "cpus", "gpus", "memory" or "disk"
    wanted: float  # MiB for the last two
    most: float


class NoSuchResource(NamedTuple):
    """The job requests a resource that no machine has, as with `request_walltime = 3600`."""

    resource: str
    clause: str  # that condor_submit made of the request


class UnmetClause(NamedTuple):
    clause: str
    is_met_alone: bool  # by a slot that fails another clause


class RefusedByStart(NamedTuple):
    expression: str


class Missing(enum.Enum):
    """What the job needs, and the whole pool does not have."""

    SLOTS = enum.auto()
    APPTAINER = enum.auto()
    SHARED_FILE_SYSTEM = enum.auto()


NoSlotCause = TooLarge | NoSuchResource | UnmetClause | RefusedByStart | Missing


# Jobs in the queue


class Usual(enum.Enum):
    """What needs no evidence, and passes by itself."""

    RUNNING_BESIDE_THE_SCHEDD = enum.auto()
    SUSPENDED = enum.auto()
    AWAITS_A_SLOT = enum.auto()
    AWAITS_THE_SCHEDD = enum.auto()
    AWAITS_ITS_TIME = enum.auto()
    NOT_MADE_YET = enum.auto()


class Running(NamedTuple):
    said: Said | None = None


class DagRunning(NamedTuple):
    counts: NodeCounts | None
    failed: tuple[FailedNode, ...]
    in_scripts: tuple[NodeInScript, ...] = ()


class MissedDeferral(NamedTuple):
    closed_at: float  # its window, in seconds since the epoch
    is_on_a_fast_clock: bool


class NoDirectory(NamedTuple):
    """The schedd starts no job of the scheduler universe whose Iwd it cannot enter."""

    path: str


class OnlyVisits(NamedTuple):
    """`pool debug` has started the pool for a visit."""


class NotAnalysed(NamedTuple):
    """Nothing is known of this idle job, which may never run."""

    is_for_a_grid: bool = False  # or else there was no time, or it has just left the queue


class Policy(NamedTuple):
    name: str  # of the setting, or of the job's own command
    action: str  # "release" or "remove"


class HoldOutlook(enum.Enum):
    LASTS = enum.auto()  # until a person acts
    PAST_MAX_RELEASES = enum.auto()  # likewise, whatever its policy says
    HAS_ENDED = enum.auto()
    SPOOLING = enum.auto()
    NOT_ANALYSED = enum.auto()


class Held(NamedTuple):
    hold_reason: str
    outlook: HoldOutlook | Policy
    starts: int = 0
    holds: int = 0
    flaw: Flaw | None = None
    last_run: LastRun = LastRun()
    code: int = 0  # HoldReasonCode
    subcode: int = 0


class Unmatchable(NamedTuple):
    cause: NoSlotCause
    seconds_for_workers: float = 0  # that are invited and missing, to come back
    by_kind: tuple[tuple[str, NoSlotCause], ...] = ()  # if there are several kinds of machine


class MayFlock(NamedTuple):
    """No slot of this pool could run it, and the other pools' are not known."""

    cause: NoSlotCause


class ScheddTooSmall(NamedTuple):
    clause: str
    cpus: int
    memory_mb: float


class RefusedBySchedd(NamedTuple):
    attribute: str
    expression: str


class NoDedicatedSlot(NamedTuple):
    scheduler: str


class TooManyNodes(NamedTuple):
    wanted: int
    room: int


class DaemonNotListed(NamedTuple):
    key: str


class DaemonDown(NamedTuple):
    label: str
    is_frozen: bool
    others_may_serve: bool


class CrashLoop(NamedTuple):
    """Its shadow or starter dies at each try."""

    log_lines: tuple[str, ...]


class DagmanLoop(NamedTuple):
    log: Path
    log_lines: tuple[str, ...]  # none if it dies as it starts


class UncountedRetries(NamedTuple):
    last_run: LastRun


class RunsAgain(NamedTuple):
    """A policy has put it back after an exit or a hold, which time may not cure."""

    status: JobStatus
    starts: int
    holds: int
    last_run: LastRun
    last_hold: str


class Restarted(NamedTuple):
    starts: int


class HeldBack(NamedTuple):
    by_negotiator: str


class FactoryPaused(NamedTuple):
    pause_reason: str


class FactoryFull(NamedTuple):
    made: int


# Jobs that have ended


class Failed(NamedTuple):
    exit: Exit
    said: Said | None
    made_good_by: JobId | None = None  # a later job that did the same, and succeeded
    other_errors: int = 0  # how many different ones, if these jobs are the rest of too many
    errors_vary: bool = False  # in their particulars, so that `said` is only an example


class Removed(NamedTuple):
    remove_reason: str  # which says who or what did it
    hold_reason: str  # if it was held at the time
    cause: NoSlotCause | None  # if it was idle, and no slot could run it
    last_run: LastRun
    dag: DagRunning | None = None  # how far it had come, if it is a DAG


class NeverMade(NamedTuple):
    job: JobId
    schedds_words: str


class DagFailed(NamedTuple):
    log: Path
    exit: Exit
    nodes: tuple[FailedNode, ...]
    was_aborted: bool
    log_lines: tuple[str, ...]  # its errors, if no node is at fault
    files_with_a_bom: tuple[str, ...]
    counts: NodeCounts | None
    is_made_good: bool  # by a later run


Reason = (
    Usual | Running | DagRunning | MissedDeferral | NoDirectory | OnlyVisits | NotAnalysed
    | MayFlock | Held | Unmatchable | ScheddTooSmall | RefusedBySchedd | NoDedicatedSlot
    | TooManyNodes | DaemonNotListed | DaemonDown | CrashLoop | DagmanLoop | UncountedRetries
    | RunsAgain | Restarted | HeldBack | FactoryPaused | FactoryFull
    | Failed | Removed | NeverMade | DagFailed
)  # fmt: skip


class JobGroup(NamedTuple):
    """The jobs that share a reason."""

    reason: Reason
    ids: list[JobId]  # in job order
    unlisted: int = 0  # how many more there are, of a factory too large to list
    first: Queued | None = None  # if they are in the queue
    nodes: tuple[str, ...] = ()  # of a DAG, like "stage/fit" within a sub-DAG
    prefix: str = ""  # of the ids of their schedd

    @property
    def names(self) -> tuple[str, ...]:
        """Their ids, as users write them."""
        return tuple(f"{self.prefix}{job}" for job in self.ids)

    @property
    def size(self) -> int:
        return len(self.ids) + self.unlisted


def status_of(reason: Reason) -> ExplainedStatus:
    match reason:
        case Running() | DagRunning() | Usual.RUNNING_BESIDE_THE_SCHEDD | Restarted():
            return RUNNING
        case Usual.SUSPENDED:
            return SUSPENDED
        case Usual() | NotAnalysed() | HeldBack() | MayFlock():
            return IDLE
        case RunsAgain(status=status):
            return status
        case Held():
            return HELD
        case Unmatchable():
            return UNMATCHABLE
        case Removed():
            return REMOVED
        case Failed() | NeverMade() | DagFailed():
            return FAILED
    return STUCK


def patience(reason: Reason) -> float | None:
    """For how many seconds it must last before waiting is pointless. None if it never is."""
    match reason:
        case Held(outlook=outlook):
            return 0 if outlook in (HoldOutlook.LASTS, HoldOutlook.PAST_MAX_RELEASES) else None
        case Unmatchable(seconds_for_workers=seconds):
            return seconds
        case ScheddTooSmall() | RefusedBySchedd() | MissedDeferral() | NoDirectory():
            return _SCHEDD_SECONDS
        case DaemonDown(is_frozen=is_frozen, others_may_serve=others_may_serve):
            return None if is_frozen or others_may_serve else _DAEMON_SECONDS
        case FactoryFull():
            return _COLLECTING_SECONDS
    return 0 if status_of(reason) == STUCK else None


def needs_a_try(reason: Reason) -> bool:
    """Whether it counts only once the job has been tried again: its cause may have been fixed."""
    return isinstance(reason, (CrashLoop, DagmanLoop))


def key(reason: Reason) -> object:
    """Tuples of different types may be equal, and these are not."""
    return type(reason), reason
