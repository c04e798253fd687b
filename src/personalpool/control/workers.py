"""What a start or a stop does in addition for a head or a worker. No other pool loads this."""

from __future__ import annotations

import contextlib
import socket

from personalpool.control import readiness
from personalpool.control.snapshot import Snapshot
from personalpool.errors import JoinError, PoolError
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.tools import NoAnswerError
from personalpool.state import PersonalPoolState
from personalpool.store import tokens
from personalpool.system import shortages
from personalpool.system.waiting import Deadline

# Only a worker is reached through the connection broker.
_CHECKPOINTS_ON_A_WORKER = (
    'JobStatus == 2 && WhenToTransferOutput == "ON_EXIT_OR_EVICT" && regexp("CCBID", StartdIpAddr)'
)


def interface_to(head: str, timeout: float = 4) -> str:
    """Connect to a head, and return the address of the interface that leads to it."""
    host, _, port = head.rpartition(":")
    try:
        with (
            shortages.explained(f"The head at {head} cannot be asked"),
            socket.create_connection((host, int(port)), timeout) as connection,
        ):
            return str(connection.getsockname()[0])
    except OSError as error:
        raise JoinError(
            f"The head at {head} is unreachable.",
            [error.strerror or f"No answer in {timeout:.0f} s"],
            "Check that it is up (`pool status` there), and that a firewall lets that port in.",
        ) from None


def require_accepted(snapshot: Snapshot) -> None:
    """Raise unless a worker's head takes its token."""
    head = snapshot.spec.head
    tokens.check_not_expired(snapshot.layout.token_file.read_text())
    try:
        accepted = readiness.head_accepts(snapshot, 5)
    except NoAnswerError:
        what = f"The head at {head} is unreachable: it takes connections, but does not answer."
        raise JoinError(what, remedy="Run `pool status` on the head.") from None
    if not accepted:
        why = "The ticket was revoked, or is another pool's."
        raise JoinError(f"The head at {head} refused this worker.", [why], tokens.RENEW)


def collect_checkpoints(snapshot: Snapshot, deadline: Deadline) -> None:
    """Vacate the checkpointing jobs on workers, whose startds no stop of the head reaches."""
    if snapshot.state is not PersonalPoolState.READY:
        return

    def runs_of(schedd: Schedd) -> set[tuple[str, int]]:
        attributes = ["GlobalJobId", "NumShadowStarts"]
        ads = schedd.query(_CHECKPOINTS_ON_A_WORKER, attributes, timeout=deadline.left)
        return {(ad.text("GlobalJobId"), ad.integer("NumShadowStarts")) for ad in ads}

    vacated: dict[Schedd, set[tuple[str, int]]] = {}
    for schedd in snapshot.daemons.schedds:
        with contextlib.suppress(PoolError):  # a silent schedd must not prevent the stop
            if schedd.is_working and (runs := runs_of(schedd)):
                vacate = ("condor_vacate_job", "-constraint", _CHECKPOINTS_ON_A_WORKER)
                schedd.tools.run(*vacate, timeout=deadline.left)
                vacated[schedd] = runs
    with contextlib.suppress(PoolError):
        deadline.until(lambda: not any(runs & runs_of(s) for s, runs in vacated.items()), 0.05)
