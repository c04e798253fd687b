"""Pretend credentials, for a rehearsed job that would get real ones at its site.

They have the form and the place of real ones, so that a job can read them. No service takes them.
"""

from __future__ import annotations

import base64
import contextlib
import json
import os
import re
import struct
import time

from personalpool.slot.job import StartingJob

_TOKENS = ".condor_creds"  # in the scratch directory
_VARIABLES = ("_CONDOR_CREDS", "BEARER_TOKEN_FILE", "X509_USER_PROXY", "KRB5CCNAME")
_LIFETIME = 7 * 24 * 3600  # seconds
_ISSUER = "https://pretend.invalid"
_REALM = "PRETEND.INVALID"


def supply(job: StartingJob) -> list[str]:
    """Returns the new files that lie among the job's own, for `withdraw`."""
    before = set(os.listdir(job.scratch))
    user, now = job.text("Owner"), int(time.time())
    token = _access_token(user, now)
    services, _, handles = job.text("PersonalPoolServices").partition(";")
    for name in token_files(services, handles):
        # HTCondor's own monitors write JSON. A job that hands the file to a client as its bearer
        # token is written for a site whose monitor writes the token alone.
        is_bare = _variable(job, "BEARER_TOKEN_FILE").endswith(f"{_TOKENS}/{name}")
        wrapped = {"access_token": token, "token_type": "bearer", "expires_in": _LIFETIME}
        text = token if is_bare else json.dumps(wrapped)
        path = _write(os.path.join(job.scratch, _TOKENS, name), f"{text}\n".encode())
        _set(job, "_CONDOR_CREDS", _as_the_job_sees(job, os.path.dirname(path)))
    if job.text("PersonalPoolToken") and not _variable(job, "BEARER_TOKEN_FILE"):
        path = _write(os.path.join(job.scratch, f"bt_u{os.getuid()}"), f"{token}\n".encode())
        _set(job, "BEARER_TOKEN_FILE", _as_the_job_sees(job, path))
    if job.text("PersonalPoolProxy") or job.text("PersonalPoolProxyFile"):
        from personalpool.slot import pretend_proxy

        name = os.path.basename(job.text("PersonalPoolProxyFile")) or f"x509up_u{os.getuid()}"
        path = _write(
            os.path.join(job.scratch, name), pretend_proxy.pem(user, now, now + _LIFETIME)
        )
        _set(job, "X509_USER_PROXY", _as_the_job_sees(job, path))
    if job.text("PersonalPoolKerberos"):
        path = _write(os.path.join(job.scratch, f"{user}.cc"), _ticket_cache(user))
        _set(job, "KRB5CCNAME", f"FILE:{_as_the_job_sees(job, path)}")
    new = set(os.listdir(job.scratch)) - before - {_TOKENS}
    return [os.path.join(job.scratch, name) for name in new]


def places(job: StartingJob) -> list[str]:
    """Where the job is told to find them, from its scratch directory."""
    scratch = _as_the_job_sees(job, job.scratch)
    paths = (_variable(job, name).removeprefix("FILE:") for name in _VARIABLES)
    return [os.path.relpath(path, scratch) for path in paths if path]


def withdraw(paths: list[str]) -> None:
    """The starter does not know them, and would send them back as outputs."""
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)


def token_files(services: str, handles: str) -> list[str]:
    """A service has one for each of its handles, which are like `box*read`, or else just one."""
    names = []
    for service in re.findall(r"[\w.*-]+", services):
        own = re.findall(rf"(?<![\w.-]){re.escape(service)}\*([\w.-]*)", handles, re.IGNORECASE)
        names += [f"{service}_{handle}" if handle else service for handle in own or [""]]
    return [f"{name.replace('*', '_')}.use" for name in dict.fromkeys(names)]


def _access_token(user: str, now: int) -> str:
    """A JWT, whose signature is all zeros."""
    header = {"alg": "ES256", "typ": "JWT", "kid": "pretend"}
    claims = {"iss": _ISSUER, "sub": user, "aud": "ANY", "scope": "", "ver": "scitoken:2.0"}
    times = {"iat": now, "nbf": now, "exp": now + _LIFETIME}
    parts = (json.dumps(header).encode(), json.dumps(claims | times).encode(), bytes(64))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def _ticket_cache(user: str) -> bytes:
    """Version 4 of Kerberos's file: an empty header, a principal of one name, and no ticket."""
    names = (struct.pack(">I", len(name)) + name for name in map(os.fsencode, (_REALM, user)))
    return struct.pack(">HHII", 0x0504, 0, 1, 1) + b"".join(names)


def _write(path: str, content: bytes) -> str:
    """Clients refuse a credential that others may read."""
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
    return path


def _as_the_job_sees(job: StartingJob, path: str) -> str:
    """A container may have the scratch directory in another place."""
    return (_variable(job, "_CONDOR_SCRATCH_DIR") or job.scratch) + path.removeprefix(job.scratch)


def _variable(job: StartingJob, name: str) -> str:
    return job.env.get(f"APPTAINERENV_{name}") or job.env.get(name, "")


def _set(job: StartingJob, name: str, value: str) -> None:
    job.env[name] = job.env[f"APPTAINERENV_{name}"] = value
