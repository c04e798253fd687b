"""Finding what was asked of a pool and will have no effect, though the pool can start."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator

from personalpool.errors import PoolWarning
from personalpool.keeper.settings import Settings
from personalpool.slot import setup
from personalpool.spec.pool_spec import PoolSpec
from personalpool.store.layout import Layout
from personalpool.system import processes
from personalpool.system.identity import Identity
from personalpool.system.spawning import subprocess

_OF_A_MACHINE = ("memory", "disk", "gpus", "machines")


class CannotHideWarning(PoolWarning):
    """A rehearsal says this in its report instead."""


def warn(layout: Layout, spec: PoolSpec, settings: Settings, who: Identity) -> None:
    if spec.schedds and not settings.schedds:
        what = "DAEMON_LIST has no SCHEDD, so the pool has none of its named schedds."
        warnings.warn(PoolWarning(f"{what} Add SCHEDD to it."), stacklevel=1)
    if "STARTD" not in settings.daemons:
        if unused := [name for name in _OF_A_MACHINE if getattr(spec, name)]:
            what = f"The pool has no machine of its own, so {' and '.join(unused)} offer nothing."
            warnings.warn(PoolWarning(f"{what} Give them to its workers."), stacklevel=1)
        return
    programs = setup.directory(str(layout.root))
    for text in _overridden(spec, settings, programs):
        warnings.warn(PoolWarning(text), stacklevel=1)
    if settings.job_wrapper == os.path.join(programs, "guard") and (why := cannot_hide(who)):
        text = (
            f"This machine's files cannot be hidden from jobs ({why}), so a job that relies on them"
            " passes here and would fail at the site. `pool doctor` says how to allow it."
        )
        warnings.warn(CannotHideWarning(text), stacklevel=1)


def _overridden(spec: PoolSpec, settings: Settings, programs: str) -> Iterator[str]:
    if any(f"{name}=" not in settings.job_environment for name in spec.job_env or ()):
        yield (
            "job_env will not reach jobs, because the config sets STARTER_JOB_ENVIRONMENT."
            " Put $(PERSONALPOOL_JOB_ENV) into that setting."
        )
    if settings.wants_stand_ins and f"{programs}/stand_in" not in settings.transfer_plugins:
        yield (
            "No URL will be served from a stand-in, because the config sets FILETRANSFER_PLUGINS,"
            " or the pool's path has a space or a comma. Begin that setting with"
            " $(FILETRANSFER_PLUGINS), or choose another directory."
        )


def cannot_hide(who: Identity) -> str:
    trial = [*who.wrapper, *processes.python_command("personalpool.slot.hiding")]
    done = subprocess.run(trial, capture_output=True, text=True, errors="replace", cwd="/")
    return done.stderr.strip() if done.returncode else ""
