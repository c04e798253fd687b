"""A real, private HTCondor pool in about a second: no root, no Docker, nothing left behind."""

__version__ = "0.4.0"

# Names are imported on first use, so that the keeper and the pytest plugin start quickly.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from personalpool.cluster.head import Worker
    from personalpool.cluster.slots import Slot
    from personalpool.errors import (
        AlreadyRunningError,
        CommandNotFoundError,
        ConfigError,
        ConfigExistsError,
        ConfigKeyError,
        DagFailedError,
        DirectoryError,
        JobError,
        JobFailedError,
        JobHeldError,
        JobStuckError,
        JobTimeoutError,
        JobUnmatchableError,
        JoinError,
        NoJobsWarning,
        NotRunningError,
        OptionError,
        PoolError,
        PoolFailedError,
        PoolInUseError,
        PoolTimeoutError,
        PoolWarning,
        PortInUseError,
        RuntimeUnavailableError,
        SubmitError,
    )
    from personalpool.factory import PoolFactory
    from personalpool.faults.block import Fault
    from personalpool.htcondor.activation import SetCondorConfig
    from personalpool.htcondor.config_reading import Setting
    from personalpool.htcondor.events import EventKind, JobEvent
    from personalpool.htcondor.queue import JobStatus
    from personalpool.jobs.explain.words import Explanation
    from personalpool.jobs.handle import Jobs, Progress
    from personalpool.jobs.listing import JobInfo
    from personalpool.jobs.result import JobResult
    from personalpool.pool import PersonalPool
    from personalpool.report import Report
    from personalpool.scope import Scope
    from personalpool.sites.check.checking import check
    from personalpool.sites.findings import Finding, Rehearsal, Usage
    from personalpool.sites.rehearse.rehearsal import rehearse
    from personalpool.spec.parts import MachineOptions
    from personalpool.state import PersonalPoolState
    from personalpool.status import Daemon, PoolStatus, Stuck, list_pools
    from personalpool.store.logs import LogRecord

__all__ = [
    "AlreadyRunningError",
    "CommandNotFoundError",
    "ConfigError",
    "ConfigExistsError",
    "ConfigKeyError",
    "Daemon",
    "DagFailedError",
    "DirectoryError",
    "EventKind",
    "Explanation",
    "Fault",
    "Finding",
    "JobError",
    "JobEvent",
    "JobFailedError",
    "JobHeldError",
    "JobInfo",
    "JobResult",
    "JobStatus",
    "JobStuckError",
    "JobTimeoutError",
    "JobUnmatchableError",
    "Jobs",
    "JoinError",
    "LogRecord",
    "MachineOptions",
    "NoJobsWarning",
    "NotRunningError",
    "OptionError",
    "PersonalPool",
    "PersonalPoolState",
    "PoolError",
    "PoolFactory",
    "PoolFailedError",
    "PoolInUseError",
    "PoolStatus",
    "PoolTimeoutError",
    "PoolWarning",
    "PortInUseError",
    "Progress",
    "Rehearsal",
    "Report",
    "RuntimeUnavailableError",
    "Scope",
    "SetCondorConfig",
    "Setting",
    "Slot",
    "Stuck",
    "SubmitError",
    "Usage",
    "Worker",
    "check",
    "list_pools",
    "rehearse",
]

_HOMES = {
    "Daemon": "status",
    "EventKind": "htcondor.events",
    "Explanation": "jobs.explain.words",
    "Fault": "faults.block",
    "Finding": "sites.findings",
    "JobEvent": "htcondor.events",
    "JobInfo": "jobs.listing",
    "JobResult": "jobs.result",
    "JobStatus": "htcondor.queue",
    "Jobs": "jobs.handle",
    "LogRecord": "store.logs",
    "MachineOptions": "spec.parts",
    "PersonalPool": "pool",
    "PersonalPoolState": "state",
    "PoolFactory": "factory",
    "PoolStatus": "status",
    "Progress": "jobs.handle",
    "Rehearsal": "sites.findings",
    "Report": "report",
    "Scope": "scope",
    "SetCondorConfig": "htcondor.activation",
    "Setting": "htcondor.config_reading",
    "Slot": "cluster.slots",
    "Stuck": "status",
    "Usage": "sites.findings",
    "Worker": "cluster.head",
    "check": "sites.check.checking",
    "list_pools": "status",
    "rehearse": "sites.rehearse.rehearsal",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'errors')}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
