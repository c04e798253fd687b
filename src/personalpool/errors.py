"""personalpool's errors and warnings. Each says what happened, why, and what to do."""

from __future__ import annotations

import subprocess
from collections.abc import Iterable
from typing import Any


class PoolError(Exception):
    """The root of the tree.

    `what` is one sentence, `details` are the evidence (log lines, places tried), and `remedy` is
    the next step. `str()` gives all three.
    """

    def __init__(self, what: str, details: Iterable[str] = (), remedy: str = "") -> None:
        Exception.__init__(self, what)
        self.what = what
        self.details = tuple(details)
        self.remedy = remedy

    def __str__(self) -> str:
        lines = [self.what, *(f"  {line}" for line in self.details), self.remedy]
        return "\n".join(line for line in lines if line)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.what,), self.__dict__


class OptionError(PoolError, ValueError):
    """An argument makes no sense. The command line exits 2."""


class ConfigError(PoolError):
    """HTCondor cannot read the pool's configuration."""


class ConfigExistsError(PoolError, FileExistsError):
    """`initialize(overwrite_config=False)` found a config file."""


class ConfigKeyError(PoolError, KeyError):
    """A setting has no value."""


class RuntimeUnavailableError(PoolError):
    """No working HTCondor could be found or installed."""


class DirectoryError(PoolError):
    """The pool's directory cannot be used or deleted."""


class PoolInUseError(DirectoryError):
    """The pool is running or has jobs, so it was not deleted, or a schedd was not dropped."""


class AlreadyRunningError(PoolError):
    """Another pool is running in this directory."""


class NotRunningError(PoolError):
    """The operation needs a running pool."""


class PoolFailedError(PoolError):
    """A daemon could not start, died, or does not answer."""


class PortInUseError(PoolFailedError):
    """The port that the pool was asked to use is taken."""


class PoolTimeoutError(PoolError, TimeoutError):
    """A deadline passed. The message names what was still awaited."""


class JoinError(PoolError):
    """A ticket is mangled, expired or refused, or its head is unreachable."""


class JobError(PoolError):
    """Something is wrong with a job, while the pool is fine."""


class SubmitError(JobError):
    """HTCondor refused a submit description."""


class CommandNotFoundError(JobError, FileNotFoundError):
    """`run_job` was given a program that does not exist."""


class JobHeldError(JobError):
    """A job is on hold, and will not run until someone releases it."""


class JobUnmatchableError(JobError):
    """No slot of the pool could run a job, even if the pool were empty."""


class JobStuckError(JobError):
    """A job cannot go on, though it is neither held nor unmatchable. The daemons' words say why."""


class DagFailedError(JobError):
    """A DAG ended with failed nodes, which `nodes` names."""

    nodes: tuple[str, ...] = ()


class JobTimeoutError(PoolTimeoutError, subprocess.TimeoutExpired):
    """`run_job` ran out of time, and removed its job."""


class JobFailedError(JobError, subprocess.CalledProcessError):
    """`run_job(check=True)` ran a job that failed. `result` is its `JobResult`."""

    result: Any = None
    cmd: Any = None

    def __getattr__(self, name: str) -> Any:
        # CalledProcessError's attributes, so that output is read only if someone asks.
        if name in ("returncode", "output", "stderr"):
            return getattr(self.result, "stdout" if name == "output" else name)
        raise AttributeError(name)


class PoolWarning(UserWarning):
    """Something that was asked for cannot be had, and the call goes on without it."""


class NoJobsWarning(PoolWarning):
    """A wait found no job, so its empty result says nothing of success."""
