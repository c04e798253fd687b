"""The record of the tickets that a head has issued. It holds their ids, never the tokens."""

from __future__ import annotations

import time
from dataclasses import dataclass

from personalpool import storage
from personalpool.errors import DirectoryError
from personalpool.keeper.record import invites_file
from personalpool.layout import Layout
from personalpool.lifecycle import directory
from personalpool.lifecycle.snapshot import Snapshot

INVITES_FORMAT = 1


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


def awaited(snapshot: Snapshot) -> bool:
    """Whether a worker with a good ticket is missing from a head."""
    names = {i.name for i in load(snapshot.layout) if not i.revoked and i.expires > time.time()}
    if not (names and snapshot.options.listen):
        return False
    slots = snapshot.tools.ads("condor_status", attributes=["AuthenticatedIdentity"])
    return bool(names - {slot.get("AuthenticatedIdentity", "").split("@")[0] for slot in slots})
