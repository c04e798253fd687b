"""The record of the tickets that a head has issued. It holds their ids, never the tokens."""

from __future__ import annotations

import time
from dataclasses import dataclass

from personalpool import storage
from personalpool.errors import DirectoryError
from personalpool.layout import Layout
from personalpool.lifecycle import directory
from personalpool.lifecycle.record import invites_file
from personalpool.lifecycle.view import View


@dataclass(frozen=True)
class Invite:
    name: str
    token_id: str
    expires: float  # seconds since the epoch
    revoked: bool = False


def load(layout: Layout) -> list[Invite]:
    with directory.explaining_errors(layout):
        try:
            data = storage.load(invites_file(layout.root)) or {"invites": []}
            return [Invite(**invite) for invite in data["invites"]]
        except (ValueError, TypeError, KeyError) as error:
            raise DirectoryError(
                f"{invites_file(layout.root)} is damaged, so revocations are unknown.",
                [str(error)],
                f"Delete it together with {layout.signing_key_file}, and invite the workers again.",
            ) from None


def save(layout: Layout, invites: list[Invite]) -> None:
    storage.save(
        invites_file(layout.root), {"invites": [vars(invite) for invite in invites]}, sync=True
    )


def revoked_ids(layout: Layout) -> list[str]:
    return [invite.token_id for invite in load(layout) if invite.revoked]


def awaited(view: View) -> bool:
    """Whether a worker with a good ticket is missing from a head."""
    names = {i.name for i in load(view.layout) if not i.revoked and i.expires > time.time()}
    if not (names and view.options.listen):
        return False
    slots = view.tools.ads("condor_status", attributes=["AuthenticatedIdentity"])
    return bool(names - {slot.get("AuthenticatedIdentity", "").split("@")[0] for slot in slots})
