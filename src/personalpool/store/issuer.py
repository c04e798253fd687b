"""The pool's issuer of tokens for `use_oauth_services`. The credd hands out what it stores.

condor_submit runs `main`, as SEC_CREDENTIAL_STORER, with what a description asks for. As at a real
site, a user has one token for each service and handle, which all of that user's jobs get.
"""

from __future__ import annotations

import importlib.util
import json
import os
import re
import subprocess
import sys
import uuid
from collections.abc import Sequence
from pathlib import Path

from personalpool.errors import OptionError
from personalpool.system import realtime, storage

ISSUER = "https://localhost"
ANY_AUDIENCE = "ANY"  # as SciTokens spell it
_LIFETIME = 365 * 86400  # nothing renews a token


def require_packages() -> None:
    if not all(map(importlib.util.find_spec, ("jwt", "cryptography"))):
        raise OptionError(
            "tokens needs PyJWT and cryptography, which are not installed.",
            remedy="Run: pip install 'personalpool[tokens]'",
        )


def directory(root: Path) -> Path:
    return root / "run" / "issuer"


def _private_key_file(root: Path) -> Path:
    return directory(root) / "key.pem"


def public_key_file(root: Path) -> Path:
    return directory(root) / "public.pem"


def set_up(root: Path, user: str, services: Sequence[str]) -> None:
    """A restart keeps the key, and the tokens that queued jobs asked for."""
    credentials = directory(root) / "credentials"
    for folder in (directory(root), credentials, credentials / user):
        folder.mkdir(0o700, exist_ok=True)
    if not public_key_file(root).exists():
        _make_key(root)
    storage.replace(credentials / "CREDMON_COMPLETE", "")
    for service in services:  # for a submission through the bindings, which runs no storer
        if not (credentials / user / f"{service}.use").exists():
            _store(root, user, service, {})


def _make_key(root: Path) -> None:
    from cryptography.hazmat.primitives import serialization as form
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    private = key.private_bytes(form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption())
    public = key.public_key().public_bytes(
        form.Encoding.PEM, form.PublicFormat.SubjectPublicKeyInfo
    )
    storage.replace(_private_key_file(root), private.decode(), sync=True)
    storage.replace(public_key_file(root), public.decode(), sync=True)


def _store(root: Path, user: str, name: str, request: dict[str, str]) -> None:
    import jwt

    now = int(realtime.now())
    audiences = request.get("audience", ANY_AUDIENCE).replace(",", " ").split()
    claims = {
        "iss": ISSUER,
        "sub": user,
        "aud": audiences if audiences[1:] else audiences[0],
        "scope": " ".join(request.get("scopes", "").replace(",", " ").split()),
        "iat": now,
        "nbf": now,
        "exp": now + _LIFETIME,
        "jti": str(uuid.uuid4()),
        "ver": "scitoken:2.0",
    }
    token = jwt.encode(claims, _private_key_file(root).read_text(), "ES256", {"kid": "pool"})
    folder = directory(root) / "credentials" / user
    storage.replace(folder / f"{name}.use", token)
    storage.replace(folder / f"{name}.top", json.dumps(request))  # the credd compares requests


def _is_in_use(token: str) -> bool:
    """`condor_q -global` would pass over a schedd whose last ad counted no job."""

    def output(*command: str) -> str:
        return subprocess.run(command, capture_output=True, text=True).stdout

    query = ["-allusers", "-af", "OAuthServicesNeeded"]
    query += ["-constraint", "JobStatus != 3 && JobStatus != 4"]
    addresses = output("condor_status", "-schedd", "-af", "MyAddress").split()
    schedds = [(), *(("-name", address) for address in addresses)]
    listed = " ".join(output("condor_q", *schedd, *query) for schedd in schedds)
    return token in re.split(r"[,\s]+", listed)


def main(root: str, user: str, services: str, *requests: str) -> None:
    """A request is like `box&handle=a&scopes=read:/x,write:/y&audience=https://x`."""
    for request in requests:
        service, *fields = re.split(r"&(?=(?:handle|scopes|audience|options)=)", request)
        if service not in services.split(","):
            sys.exit(f"ERROR: The pool issues no token for {service}, only for {services}.")
        asked = dict(field.split("=", 1) for field in fields)
        names = [service, *filter(None, [asked.pop("handle", "")])]
        name = os.path.basename("_".join(names))
        earlier = directory(Path(root)) / "credentials" / user / f"{name}.top"
        if earlier.exists() and json.loads(earlier.read_text()) == asked:
            continue
        if earlier.exists() and _is_in_use("*".join(names)):
            sys.exit(
                f"ERROR: Queued jobs use the token {name} with other scopes or another audience."
                f" Give this one a handle, as in {service}_oauth_permissions_HANDLE."
            )
        _store(Path(root), user, name, asked)
