"""A head's side of more machines: inviting workers, listing them and revoking them."""

from __future__ import annotations

import math
import signal
from dataclasses import dataclass

from personalpool.cluster import slots
from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import OptionError, PoolError, PoolTimeoutError
from personalpool.htcondor.tools import NoAnswerError
from personalpool.spec import layers
from personalpool.spec.names import check_name
from personalpool.store import directory, fragments, invites, tokens
from personalpool.store.invites import Invite
from personalpool.store.ticket import Ticket
from personalpool.system import realtime
from personalpool.system.waiting import Deadline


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


def require_head(snapshot: Snapshot) -> Snapshot:
    if not snapshot.require_running("COLLECTOR").spec.listen:
        raise PoolError(
            f"No other machine can reach {snapshot.layout.label}: it listens on loopback only.",
            remedy=f"Open it with `{snapshot.layout.command('restart')} --listen ADDRESS`, where"
            " ADDRESS is one of `hostname -I`. In a test, use add_worker().",
        )
    return snapshot


def invite(snapshot: Snapshot, name: str, lifetime: float) -> Ticket:
    check_name(name, "worker")
    layout = snapshot.require_running("COLLECTOR").layout
    if snapshot.foreign:
        raise PoolError("This pool was started by another program.", remedy="Restart it first.")
    directory.require_space(layout)
    token = snapshot.daemons.own_tools.output(
        "condor_token_create", "-identity", f"{name}@workers",
        "-lifetime", str(math.ceil(lifetime)),
        "-authz", "ADVERTISE_STARTD", "-authz", "ADVERTISE_MASTER",
    ).strip()  # fmt: skip
    claims = tokens.claims(token)
    with directory.editing(layout):
        invites.save(layout, [*invites.load(layout), Invite(name, claims.id, claims.expires)])
        _admit_workers(snapshot)  # a loopback pool has no workers' settings until now
    return Ticket(snapshot.daemons.collector.endpoint or "", token)


def workers(snapshot: Snapshot) -> list[Worker]:
    tickets: dict[str, list[Invite]] = {}
    for each in invites.load(snapshot.layout):
        tickets.setdefault(each.name, []).append(each)
    machines: dict[tuple[str, str], list[slots.Slot]] = {}
    for slot in slots.look(snapshot.require_running("COLLECTOR").daemons):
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
            state = "revoked" if not good else "expired" if expires <= realtime.now() else "absent"
            found.append(Worker(name, state, None, 0, 0, 0, 0, expires))
    return found


def revoke(snapshot: Snapshot, name: str) -> None:
    """Refuse every ticket issued to `name`. Its running jobs go back to the queue."""
    layout = require_head(snapshot).layout
    with directory.editing(layout):
        issued = invites.load(layout)
        if name not in (names := {each.name for each in issued}):
            remedy = f"Invited: {', '.join(sorted(names)) or 'nobody'}."
            raise OptionError(f"No worker named {name!r} was invited.", remedy=remedy)
        invites.save(layout, [i._replace(revoked=i.revoked or i.name == name) for i in issued])
        _admit_workers(snapshot)
    names = {
        slot.name.partition("@")[2] for slot in slots.look(snapshot.daemons) if slot.worker == name
    }
    if names and "SCHEDD" in snapshot.daemons:
        # First, because the way to a worker leads through the collector.
        there = " || ".join(f'splitSlotName(RemoteHost)[1] =?= "{each}"' for each in names)
        schedds = snapshot.daemons.schedds
        for schedd in schedds:
            schedd.tools.run("condor_vacate_job", "-fast", "-constraint", there)
        Deadline(5).until(
            lambda: not any(schedd.query(there, ["ProcId"]) for schedd in schedds), 0.05
        )
    # A token is checked only when a session begins, and only a restart ends a collector's sessions.
    _restart_collector(snapshot)


def _admit_workers(snapshot: Snapshot) -> None:
    """Let in every worker that is not revoked. The caller holds the editing lock."""
    layout, daemons = snapshot.layout, snapshot.daemons
    text = layers.workers(invites.revoked_ids(layout))
    if fragments.save(layout, snapshot.record.settings, layers.WORKERS, text):
        for daemon in (daemons.collector, *daemons.schedds):
            if daemon.key in daemons:
                daemon.reconfigure("PERSONALPOOL_REVOKED")


def _restart_collector(snapshot: Snapshot) -> None:
    if old := snapshot.daemons.collector.process:
        old.signal(signal.SIGTERM)  # the master starts another

    def back() -> bool:
        now = observe(snapshot.layout).require_running()
        try:
            if now.daemons.collector.process in (old, None):
                return False
            own = [slot for slot in slots.look(now.daemons, 5) if slot.worker is None]
        except NoAnswerError:
            return False
        return bool(own) or "STARTD" not in now.daemons

    if not Deadline(60).until(back, 0.1):
        remedy = f"Run `{snapshot.layout.command('restart')}`."
        raise PoolTimeoutError("The collector did not come back.", remedy=remedy)
