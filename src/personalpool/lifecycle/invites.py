"""The record of the tickets that a head has issued. It holds their ids, never the tokens."""

from __future__ import annotations

from dataclasses import dataclass

from personalpool import realtime, storage
from personalpool.errors import DirectoryError
from personalpool.keeper.record import invites_file
from personalpool.layout import Layout
from personalpool.lifecycle import directory
from personalpool.lifecycle.snapshot import Snapshot

INVITES_FORMAT = 1
_WORKER_GRACE = 25
_ADDED_WORKER_GRACE = 6  # on this machine, it advertises every 5 s


@dataclass(frozen=True)
class Invite:
    name: str
    token_id: str
    expires: float  # seconds since the epoch
    revoked: bool = False


def load(layout: Layout) -> list[Invite]:
    with directory.explaining_errors(layout):
        try:
            data = storage.load(invites_file(layout.root), format=INVITES_FORMAT)
            return [
                Invite(each["name"], each["token_id"], each["expires"], each["revoked"])
                for each in (data["invites"] if data else [])
            ]
        except (ValueError, TypeError, KeyError) as error:
            raise DirectoryError(
                f"{invites_file(layout.root)} is damaged, so revocations are unknown.",
                [str(error)],
                f"Delete it together with {layout.signing_key_file}, and invite the workers again.",
            ) from None


def save(layout: Layout, invites: list[Invite]) -> None:
    stored = [
        {"name": i.name, "token_id": i.token_id, "expires": i.expires, "revoked": i.revoked}
        for i in invites
    ]
    storage.save(invites_file(layout.root), {"invites": stored}, format=INVITES_FORMAT, sync=True)


def revoked_ids(layout: Layout) -> list[str]:
    return [invite.token_id for invite in load(layout) if invite.revoked]


def seconds_to_await(snapshot: Snapshot) -> float:
    """How long a worker that has a good ticket, and is missing, may take to come back."""
    good = (i for i in load(snapshot.layout) if not i.revoked and i.expires > realtime.now())
    if not (names := {invite.name for invite in good}):
        return 0
    slots = snapshot.tools.ads("condor_status", attributes=["AuthenticatedIdentity"])
    if names <= {slot.get("AuthenticatedIdentity", "").partition("@")[0] for slot in slots}:
        return 0
    return _WORKER_GRACE if snapshot.options.listen else _ADDED_WORKER_GRACE
