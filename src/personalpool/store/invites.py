"""The record of the tickets that a head has issued. It holds their ids, never the tokens."""

from __future__ import annotations

from typing import NamedTuple

from personalpool.errors import DirectoryError
from personalpool.keeper.record import invites_file
from personalpool.store import directory
from personalpool.store.layout import Layout
from personalpool.system import realtime, storage

INVITES_FORMAT = 1


class Invite(NamedTuple):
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


def usable_names(layout: Layout) -> set[str]:
    """The workers that have a ticket which still works."""
    return {
        invite.name
        for invite in load(layout)
        if not invite.revoked and invite.expires > realtime.now()
    }
