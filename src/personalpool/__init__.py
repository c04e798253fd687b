"""A real, private HTCondor pool in about a second: no root, no Docker, nothing left behind."""

__version__ = "0.1.0"

# Names are imported on first use, so that the keeper and the pytest plugin start quickly.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from personalpool.cluster.head import Worker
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
        JobTimeoutError,
        JobUnmatchableError,
        JoinError,
        NotRunningError,
        OptionError,
        PoolError,
        PoolFailedError,
        PoolTimeoutError,
        PortInUseError,
        RuntimeUnavailableError,
        SubmitError,
    )
    from personalpool.jobs.handle import Jobs
    from personalpool.jobs.result import JobResult
    from personalpool.pool import PersonalPool
    from personalpool.runtime.activation import SetCondorConfig
    from personalpool.state import PersonalPoolState
    from personalpool.status import PoolStatus

__all__ = [
    "AlreadyRunningError",
    "CommandNotFoundError",
    "ConfigError",
    "ConfigExistsError",
    "ConfigKeyError",
    "DagFailedError",
    "DirectoryError",
    "JobError",
    "JobFailedError",
    "JobHeldError",
    "JobResult",
    "JobTimeoutError",
    "JobUnmatchableError",
    "Jobs",
    "JoinError",
    "NotRunningError",
    "OptionError",
    "PersonalPool",
    "PersonalPoolState",
    "PoolError",
    "PoolFailedError",
    "PoolStatus",
    "PoolTimeoutError",
    "PortInUseError",
    "RuntimeUnavailableError",
    "SetCondorConfig",
    "SubmitError",
    "Worker",
]

_HOMES = {
    "JobResult": "jobs.result",
    "Jobs": "jobs.handle",
    "PersonalPool": "pool",
    "PersonalPoolState": "state",
    "PoolStatus": "status",
    "SetCondorConfig": "runtime.activation",
    "Worker": "cluster.head",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'errors')}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
