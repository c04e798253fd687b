"""Finding a running pool's daemons: their processes and their addresses."""

from __future__ import annotations

import os
import re
import signal

from personalpool.system import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from personalpool.keeper.record import RunRecord
    from personalpool.system.processes import Process

# The daemons that write their address to a file.
PUBLISHING = ("MASTER", "COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD")


def running(record: RunRecord) -> dict[str, Process | None]:
    """The process of each configured daemon."""
    master = record.master if record.master and record.master.alive else None
    children = processes.children(master.pid) if master else []
    found = {"MASTER": master}
    for name in record.settings.daemons[1:]:
        programs = {os.path.basename(record.settings.program(name)), f"condor_{name.lower()}"}
        child = next((child for child in children if _runs(child, programs)), None)
        found[name] = child
        if child:
            children.remove(child)
    return found


def frozen(record: RunRecord) -> list[str]:
    """The names of those that are stopped. The procd counts too, though no list names it."""
    found = running(record)
    if master := found["MASTER"]:
        children = processes.children(master.pid)
        found["PROCD"] = next((it for it in children if _runs(it, {"condor_procd"})), None)
    return [name for name, process in found.items() if process and process.state == "T"]


def _runs(process: Process, programs: set[str]) -> bool:
    # A daemon that is a script has its interpreter in front.
    return any(os.path.basename(word) in programs for word in process.argv[:2])


def wake(record: RunRecord, daemon: str) -> None:
    """Timers count whole wall-clock seconds, and a daemon looks at them only when it wakes.

    On SIGCHLD it finds that no child has ended, and logs nothing.
    """
    if process := running(record).get(daemon):
        process.signal(signal.SIGCHLD)


def address(record: RunRecord, daemon: str) -> tuple[str, str] | None:
    """A daemon's address and version line, once it has published them."""
    try:
        with open(record.settings.address_file(daemon)) as file:
            lines = file.read().splitlines()
    except OSError:
        return None
    return (lines[0], lines[1]) if len(lines) > 1 else None


def local_address(record: RunRecord, daemon: str) -> str:
    """For a direct connection: a worker's published address leads through its head."""
    published, _ = address(record, daemon) or ("", "")
    return re.sub(r"(CCBID|PrivNet|PrivAddr)=[^&>]*&?", "", published).replace("&>", ">")


def wrapper(record: RunRecord) -> list[str]:
    """What makes root's command run as the daemons' user. Nobody else needs one."""
    return record.command[:-2] if os.geteuid() == 0 else []  # all but `MASTER -f`


def tool(record: RunRecord, name: str) -> str:
    in_bin = f"{record.runtime}/bin/{name}"
    return in_bin if os.path.exists(in_bin) else f"{record.runtime}/sbin/{name}"
