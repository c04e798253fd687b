"""Reading the public part of an IDTOKEN. Only the head can check its signature."""

from __future__ import annotations

import base64
import json
import re
import time
from typing import NamedTuple

from personalpool.errors import JoinError
from personalpool.system import realtime

RENEW = "Get a new ticket with `pool invite` on the head, and run `pool join` with it."


class Claims(NamedTuple):
    id: str
    name: str
    expires: float


def claims(token: str) -> Claims:
    """Raises ValueError if `token` is not one that a head issues."""
    found = re.fullmatch(r"[\w-]+\.([\w-]+)\.[\w-]+", token.strip(), re.ASCII)
    payload = json.loads(base64.urlsafe_b64decode(found[1] + "==")) if found else {}
    try:
        result = Claims(payload["jti"], payload["sub"].partition("@")[0], float(payload["exp"]))
        if re.fullmatch("[0-9a-f]+", result.id):
            return result
    except (KeyError, TypeError, AttributeError):
        pass
    raise ValueError("not a worker's token")


def check_not_expired(token: str) -> None:
    """To a head, an expired token looks like a wrong one, so the worker reads the date itself."""
    if (expires := claims(token).expires) <= realtime.now():
        when = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(expires))
        raise JoinError(f"The ticket expired on {when}.", remedy=RENEW)
