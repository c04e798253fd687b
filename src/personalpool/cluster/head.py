"""A head's side of more machines: inviting workers, listing them and revoking them."""

from __future__ import annotations

import dataclasses
import math
import signal
import time
from dataclasses import dataclass

from personalpool import storage
from personalpool.cluster import slots
from personalpool.cluster.ticket import Ticket
from personalpool.config import layers, tokens
from personalpool.errors import OptionError, PoolError, PoolTimeoutError
from personalpool.layout import check_name
from personalpool.lifecycle import directory, invites
from personalpool.lifecycle.invites import Invite
from personalpool.lifecycle.view import View, observe
from personalpool.runtime.tools import NoAnswerError
from personalpool.waiting import Deadline


@dataclass(frozen=True)
class Worker:
    """One machine that has joined, or one invited name that has no machine in the pool."""

    name: str
    state: str  # "joined", "absent", "expired" or "revoked"
    host: str | None
    cpus: int
    memory_mb: int
    gpus: int
    running_jobs: int
    expires: float  # of its ticket, in seconds since the epoch


def require_head(view: View) -> View:
    if not view.require_running("COLLECTOR").options.listen:
        raise PoolError(
            f"No other machine can reach {view.layout.label}: it listens on loopback only.",
            remedy=f"Open it with `{view.layout.command('restart')} --listen ADDRESS`, where"
            " ADDRESS is one of `hostname -I`. In a test, use add_worker().",
        )
    return view


def invite(view: View, name: str, lifetime: float) -> Ticket:
    check_name(name, "worker")
    layout = view.require_running("COLLECTOR").layout
    token = view.tools.output(
        "condor_token_create", "-identity", f"{name}@workers",
        "-lifetime", str(math.ceil(lifetime)),
        "-authz", "ADVERTISE_STARTD", "-authz", "ADVERTISE_MASTER",
    ).strip()  # fmt: skip
    claims = tokens.claims(token)
    with directory.editing(layout):
        invites.save(layout, [*invites.load(layout), Invite(name, claims.id, claims.expires)])
        _update_config(view)  # a loopback pool has no workers' settings until now
    return Ticket(view.collector_address or "", token)


def workers(view: View) -> list[Worker]:
    tickets: dict[str, list[Invite]] = {}
    for each in invites.load(view.layout):
        tickets.setdefault(each.name, []).append(each)
    machines: dict[tuple[str, str], list[slots.Slot]] = {}
    for slot in slots.look(view.require_running("COLLECTOR")):
        machines.setdefault((slot.worker or "", slot.name.partition("@")[2]), []).append(slot)
    found = []
    for name, issued in sorted(tickets.items()):
        good = [each for each in issued if not each.revoked]
        expires = max(each.expires for each in good or issued)
        present = [parts for key, parts in machines.items() if key[0] == name and good]
        for parts in present:
            cpus, memory, gpus, jobs = (
                sum(getattr(slot, amount) for slot in parts)
                for amount in ("cpus", "memory_mb", "gpus", "jobs")
            )
            found.append(Worker(name, "joined", parts[0].host, cpus, memory, gpus, jobs, expires))
        if not present:
            state = "revoked" if not good else "expired" if expires <= time.time() else "absent"
            found.append(Worker(name, state, None, 0, 0, 0, 0, expires))
    return found


def revoke(view: View, name: str) -> None:
    """Refuse every ticket issued to `name`. Its running jobs go back to the queue."""
    layout = require_head(view).layout
    with directory.editing(layout):
        issued = invites.load(layout)
        if name not in (names := {each.name for each in issued}):
            remedy = f"Invited: {', '.join(sorted(names)) or 'nobody'}."
            raise OptionError(f"No worker named {name!r} was invited.", remedy=remedy)
        invites.save(
            layout, [dataclasses.replace(i, revoked=i.revoked or i.name == name) for i in issued]
        )
        _update_config(view)
    names = {slot.name.partition("@")[2] for slot in slots.look(view) if slot.worker == name}
    if names and "SCHEDD" in view.daemons:
        # First, because the way to a worker leads through the collector.
        there = " || ".join(f'splitSlotName(RemoteHost)[1] =?= "{each}"' for each in names)
        view.tools.run("condor_vacate_job", "-fast", "-constraint", there)
        Deadline(5).until(lambda: not view.tools.jobs(there, ["ProcId"]), 0.05)
    # A token is checked only when a session begins, and only a restart ends a collector's sessions.
    _restart_collector(view)


def _update_config(view: View) -> None:
    layout = view.layout
    old = layout.config_file.read_text()
    if view.foreign:
        raise PoolError("This pool was started by another program.", remedy="Restart it first.")
    new = layers.replace_layer(old, layers.WORKERS, layers.workers(invites.revoked_ids(layout)))
    if new == old:
        return
    storage.replace(layout.config_file, new)
    daemons = [name for name in ("COLLECTOR", "SCHEDD") if name in view.daemons]
    revoked = view.tools.output("condor_config_val", "PERSONALPOOL_REVOKED")
    processes = view.daemon_processes()
    for name in daemons:
        if process := processes[name]:
            process.signal(signal.SIGHUP)

    def has_read_it(name: str) -> bool:
        query = ("-address", view.local_address(name), f"-{name.lower()}", "PERSONALPOOL_REVOKED")
        return view.tools.run("condor_config_val", *query, timeout=5).stdout == revoked

    if not Deadline(20).until(lambda: all(map(has_read_it, daemons)), 0.02):
        remedy = f"Run `{layout.command('restart')}`."
        raise PoolTimeoutError("The daemons did not take up the new config.", remedy=remedy)


def _restart_collector(view: View) -> None:
    if old := view.daemon_processes()["COLLECTOR"]:
        old.signal(signal.SIGTERM)  # the master starts another

    def back() -> bool:
        now = observe(view.layout).require_running()
        try:
            if now.daemon_processes()["COLLECTOR"] in (old, None):
                return False
            own = [slot for slot in slots.look(now, 5) if slot.worker is None]
        except NoAnswerError:
            return False
        return bool(own) or "STARTD" not in now.daemons

    if not Deadline(60).until(back, 0.1):
        remedy = f"Run `{view.layout.command('restart')}`."
        raise PoolTimeoutError("The collector did not come back.", remedy=remedy)
