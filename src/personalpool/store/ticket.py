"""A ticket: a head's address and a token, as one string that survives being pasted.

The format is `pp<version>.<base64url of JSON>.<CRC-32 of all that precedes it>`.
"""

from __future__ import annotations

import base64
import ipaddress
import json
import re
import zlib
from dataclasses import dataclass, field

from personalpool.errors import JoinError
from personalpool.spec import units
from personalpool.spec.names import check_name
from personalpool.store import tokens

VERSION = 1


@dataclass(frozen=True)
class Ticket:
    head: str  # "ip:port"
    token: str = field(repr=False)

    @property
    def name(self) -> str:
        return tokens.claims(self.token).name

    def encode(self) -> str:
        payload = json.dumps({"head": self.head, "token": self.token}, separators=(",", ":"))
        body = f"pp{VERSION}." + base64.urlsafe_b64encode(payload.encode()).decode().rstrip("=")
        return f"{body}.{zlib.crc32(body.encode()):08x}"

    @classmethod
    def decode(cls, text: str) -> Ticket:
        """Whitespace and quotes are dropped: mail and terminals add them."""
        compact = re.sub(r"""[\s'"`\ufeff]""", "", text)
        found = re.fullmatch(r"(pp(\d{1,4})\.([\w-]+))\.([0-9a-f]{8})", compact, re.ASCII)
        if found and zlib.crc32(found[1].encode()) == int(found[4], 16):
            if int(found[2]) > VERSION:
                what = "The ticket was made by a newer personalpool."
                raise JoinError(what, remedy="Upgrade personalpool on this machine.")
            try:
                data = json.loads(base64.urlsafe_b64decode(found[3] + "=="))
                ticket = cls(data["head"], data["token"])
                host, _, port = ticket.head.partition(":")
                ipaddress.IPv4Address(host)
                units.count(port, "port", 1, 65535)
                check_name(ticket.name)
                return ticket
            except (ValueError, TypeError, KeyError, AttributeError):
                pass
        why = (
            "Its checksum is wrong or missing." if compact[:2] == "pp" else "Tickets start with pp."
        )
        raise JoinError(
            "The ticket is mangled.", [why], "Copy the whole line that `pool invite` printed."
        )
