"""The fast clock: libfaketime under the daemons, with one origin for all of them.

The library keeps that origin in shared memory, which its first process makes and names after its
own pid.
"""

from __future__ import annotations

import contextlib
import os
import shlex

from personalpool.system import realtime, storage
from personalpool.system.processes import Process

TYPE_CHECKING = False
if TYPE_CHECKING:
    from personalpool.keeper.record import RunRecord
    from personalpool.system.storage import StrPath

# The procd compares the kernel's times with its own, and transfer plugins check certificates.
_PROGRAMS = (
    "condor_master,condor_collector,condor_negotiator,condor_schedd,condor_shadow,condor_startd,"
    "condor_starter,condor_shared_port,condor_dagman,condor_credd"
)


def variables_file(root: StrPath) -> str:
    """Shell lines with which DAGMan, which inherits nothing from the schedd, joins the clock."""
    return os.path.join(root, "run", "clock.sh")


def resume(record: RunRecord) -> None:
    """Before each start of a master: the clock goes on from where the last daemons left it."""
    if record.clock_started:
        last_sign = max(_log_times(record), default=0)
        record.clock_lead += (record.clock_rate - 1) * max(0, last_sign - record.clock_started + 1)
    record.clock_rate = record.options.get("clock", 1)
    record.clock_started = realtime.now() if record.clock_library else 0
    if not record.clock_library:
        record.clock_lead = 0


def daemons_time(record: RunRecord) -> float:
    """The time that the daemons have now."""
    now = realtime.now()
    gained = (record.clock_rate - 1) * (now - record.clock_started) if record.clock_started else 0
    return now + record.clock_lead + gained


def _log_times(record: RunRecord) -> list[float]:
    with contextlib.suppress(OSError), os.scandir(record.settings.log_dir) as logs:
        return [log.stat().st_mtime for log in logs if log.name != "KeeperLog"]
    return []


def command(record: RunRecord) -> list[str]:
    """The master's command line, on the fast clock if the pool has one."""
    if not record.clock_library:
        return record.command
    *wrapper, master, flag = record.command
    variables = {"LD_PRELOAD": record.clock_library, **_variables(record)}
    # The second env makes the shared memory. Were that the master, a fork's exit would delete it.
    return [*wrapper, "env", *map("=".join, variables.items()), "env", master, flag]


def _variables(record: RunRecord) -> dict[str, str]:
    return {
        "FAKETIME": f"+{record.clock_lead:.0f} x{record.clock_rate}",
        "FAKETIME_ONLY_CMDS": _PROGRAMS,
        "NO_FAKE_STAT": "1",
    }


def publish(record: RunRecord, root: StrPath) -> None:
    if record.clock_library and record.master:
        names = f"/faketime_sem_{record.master.pid} /faketime_shm_{record.master.pid}"
        variables = {**_variables(record), "FAKETIME_SHARED": names}
        lines = [f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()]
        lines.append(f"library={shlex.quote(record.clock_library)}\n")
        with contextlib.suppress(OSError):
            storage.replace(variables_file(root), "".join(lines))


def release(record: RunRecord) -> None:
    """Delete the shared memory of a master that has ended."""
    if not (record.clock_library and record.master):
        return
    successor = Process.with_pid(record.master.pid)  # its pid may be another pool's master by now
    if not (successor and successor.alive):
        for name in ("faketime_shm", "sem.faketime_sem", "faketime_sem", "faketime_lock"):
            with contextlib.suppress(OSError):
                os.unlink(f"/dev/shm/{name}_{record.master.pid}")
