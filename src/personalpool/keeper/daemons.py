"""Finding a running pool's daemons: their processes and their addresses."""

from __future__ import annotations

import os
import re
import signal

from personalpool.keeper.settings import Settings, role
from personalpool.system import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from personalpool.keeper.record import RunRecord
    from personalpool.system.processes import Process

_MASTER = "condor_master"
_PUBLISHING = ("MASTER", "COLLECTOR", "NEGOTIATOR", "SCHEDD", "STARTD")


def publishes(settings: Settings, daemon: str) -> bool:
    """Whether the daemon writes its address to a file."""
    has_a_file = daemon == "CREDD" and bool(settings.address_file(daemon))
    return has_a_file or role(daemon) in _PUBLISHING


def master_process(record: RunRecord) -> Process | None:
    """The master, if it runs. In a sealed rehearsal, its watcher stands between it and us."""
    child = record.master if record.master and record.master.alive else None
    if child and record.settings.is_sealed:
        watched = processes.children(child.pid)
        return next((process for process in watched if process.program == _MASTER), None)
    return child


def running(record: RunRecord) -> dict[str, Process | None]:
    """The process of each configured daemon."""
    master = master_process(record)
    children = {child: child.argv for child in processes.children(master.pid)} if master else {}
    found = {"MASTER": master}
    for name in record.settings.daemons[1:]:
        programs = {os.path.basename(record.settings.program(name)), f"condor_{name.lower()}"}
        wanted = _local_name(record.settings.arguments(name).strip('"').split())
        fitting = (
            process
            for process, argv in children.items()
            if _is_daemon(argv, programs, wanted, name)
        )
        if child := found.setdefault(name, next(fitting, None)):
            del children[child]
    return found


def _is_daemon(argv: list[str], programs: set[str], local_name: str, key: str) -> bool:
    """The master gives a further daemon its key as a local name, unless its arguments have one."""
    return _runs(argv, programs) and _local_name(argv) in (local_name, key)


def _local_name(words: list[str]) -> str:
    return words[words.index("-local-name") + 1].upper() if "-local-name" in words[:-1] else ""


def frozen(record: RunRecord) -> list[str]:
    """The names of the daemons that SIGSTOP has frozen, the procd among them."""
    found = running(record)
    if master := found["MASTER"]:
        children = processes.children(master.pid)
        found["PROCD"] = next(
            (child for child in children if _runs(child.argv, {"condor_procd"})), None
        )
    return [name for name, process in found.items() if process and process.state == "T"]


def _runs(argv: list[str], programs: set[str]) -> bool:
    # A daemon that is a script has its interpreter in front.
    return any(os.path.basename(word) in programs for word in argv[:2])


def wake(record: RunRecord, *daemons: str) -> None:
    """Make daemons look at their timers, which count whole seconds, and wake nobody on time.

    On SIGCHLD a daemon finds that no child has ended, and logs nothing.
    """
    for process in filter(None, map(running(record).get, daemons)):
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
    """The prefix with which root runs a command as the daemons' user. Others need none."""
    return record.command[:-2] if os.geteuid() == 0 else []  # all but `MASTER -f`


def tool(record: RunRecord, name: str) -> str:
    in_bin = f"{record.runtime}/bin/{name}"
    return in_bin if os.path.exists(in_bin) else f"{record.runtime}/sbin/{name}"
