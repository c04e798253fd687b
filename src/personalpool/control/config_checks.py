"""What a start refuses, or warns of, in a config that HTCondor itself accepts."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from personalpool.errors import (
    DirectoryError,
    OptionError,
    PoolFailedError,
    PoolInUseError,
    PoolWarning,
)
from personalpool.htcondor import config_reading, queue
from personalpool.htcondor.daemons import Daemons
from personalpool.install.runtime import is_noexec
from personalpool.keeper import contents
from personalpool.keeper.record import RunRecord
from personalpool.keeper.settings import Settings
from personalpool.slot import setup
from personalpool.spec import part_configs, units
from personalpool.spec.pool_spec import PoolSpec
from personalpool.store import directory
from personalpool.store.layout import Layout
from personalpool.system import processes
from personalpool.system.identity import Identity
from personalpool.system.spawning import subprocess

# The settings that name a directory which a daemon empties as it starts.
_EMPTIED = re.compile(r"(\w+\.)?(SLOT\d+_|LOCAL_UNIV_)?EXECUTE")
_MACHINE_OPTIONS = ("memory", "disk", "gpus", "machines")


class CannotHideWarning(PoolWarning):
    """Jobs will see this machine's files. A rehearsal says so in its report instead."""


def require_real_clock(spec: PoolSpec) -> None:
    """Refuse a fast clock for a head or a worker."""
    if spec.has_fast_clock:
        what = "Workers cannot share a fast clock, and their leases would lapse at once."
        raise OptionError(what, remedy="Leave out clock, or give clock=1.")


def require_startable(layout: Layout, spec: PoolSpec, settings: Settings) -> None:
    """Refuse settings that HTCondor reads, but on which no pool can start."""
    config_reading.check_paths(settings, layout, is_worker=bool(spec.head))
    _require_only_sandboxes([settings.execute_dir])
    if is_noexec(Path(settings.execute_dir)):
        raise DirectoryError(
            f"No job could run in {settings.execute_dir}: its file system is mounted noexec.",
            remedy="Choose another directory. For a temporary pool, set TMPDIR to one.",
        )
    if problems := config_reading.check_daemons_exist(settings):
        raise PoolFailedError(
            "A daemon of the pool cannot be executed.",
            problems,
            "Leave the setting out, or check the runtime with `pool doctor`.",
        )


def require_nothing_lost(layout: Layout, settings: Settings, every: Mapping[str, str]) -> None:
    """Refuse a start that would lose jobs or a user's files. `every` is the whole config."""
    _require_queues_kept(layout, settings)
    _refuse_to_delete(layout.root, contents.left_over(layout.root, layout.tools_dir.name))
    _require_only_sandboxes(path for key, path in every.items() if path and _EMPTIED.fullmatch(key))


def _require_queues_kept(layout: Layout, wanted: Settings) -> None:
    """Refuse to drop a schedd that has jobs.

    The first schedd's queue is the pool's own, so that schedd may gain a name or lose it.
    """
    record = RunRecord.load(layout.root)
    before = record.settings
    # A running schedd's file lags behind its queue.
    running = {
        schedd.name: schedd
        for schedd in Daemons(layout, record).schedds
        if schedd.name and schedd.is_working
    }
    kept = {wanted.name(key) for key in wanted.schedds if key != "SCHEDD"}
    spools = part_configs.schedds_dir(wanted.directories["SPOOL"]).glob("*")
    dropped = {spool.name: spool / "job_queue.log" for spool in spools if spool.name not in kept}
    first = before.name("SCHEDD")
    if first and wanted.name("SCHEDD") not in ("", first):
        dropped[first] = Path(before.queue_file("SCHEDD"))
    for name, file in dropped.items():
        jobs = running[name].count("true") if name in running else queue.stored_counts(file).total()
        if jobs:
            names = ", ".join(map(before.name, before.schedds))
            raise PoolInUseError(
                f"The schedd {name} has {units.counted(jobs, 'job')}, and these options would"
                " drop it, or change whether it is the first.",
                remedy=f"Keep the schedds as they were ({names}), or remove its jobs first.",
            )


def _require_only_sandboxes(execute_dirs: Iterable[str]) -> None:
    for folder in execute_dirs:
        _refuse_to_delete(Path(folder), contents.not_sandboxes(folder))


def _refuse_to_delete(folder: Path, names: list[str]) -> None:
    if names:
        raise DirectoryError(
            f"A start would delete files in {folder} that the pool did not make.",
            directory.first_few(names),
            "Move them away, or delete them. EXECUTE needs a directory of its own.",
        )


def warn_of_unmet_options(
    layout: Layout, spec: PoolSpec, settings: Settings, who: Identity
) -> None:
    """Warn of what was asked for and will have no effect, though the pool can start."""
    if spec.schedds and not settings.schedds:
        what = "DAEMON_LIST has no SCHEDD, so the pool has none of its named schedds."
        warnings.warn(PoolWarning(f"{what} Add SCHEDD to it."), stacklevel=1)
    if "STARTD" not in settings.daemons:
        if unused := [name for name in _MACHINE_OPTIONS if getattr(spec, name)]:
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
    """Why this machine's files cannot be hidden from a job, or "" if they can."""
    command = [*who.wrapper, *processes.python_command("personalpool.slot.hiding")]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd="/")
    return done.stderr.strip() if done.returncode else ""
