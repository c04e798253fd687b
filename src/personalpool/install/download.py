"""Fetching one URL, with time limits and a bounded number of tries. Proxies are honoured."""

from __future__ import annotations

import http.client
import ipaddress
import ssl
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

from personalpool.errors import RuntimeUnavailableError
from personalpool.install import host
from personalpool.install.progress import reporter
from personalpool.system import shortages
from personalpool.system.waiting import Deadline

TRIES = 3
SILENCE_LIMIT = 20  # seconds without a byte
TIME_LIMIT = 1800
SIZE_LIMIT = 2 * 2**30


class NotFoundError(RuntimeUnavailableError):
    """The server has no such file for us. Private buckets refuse a request for a missing one."""


def fetch(url: str, target: Path, *, verified: bool = False) -> None:
    """Plain HTTP is allowed only on loopback, or if the caller has a checksum of its own."""
    host.require_online()
    deadline = Deadline(TIME_LIMIT)
    shown = redacted(url)
    for attempt in range(TRIES):
        try:
            _fetch_once(url, target, verified, deadline)
            return
        except urllib.error.HTTPError as error:
            error.close()
            if error.code in (404, 410):
                raise NotFoundError(
                    f"There is nothing at {shown}.", remedy="Check the URL."
                ) from None
            if error.code in (401, 403):
                raise NotFoundError(
                    f"The server refused to send {shown}.",
                    remedy="Check the URL, and that you may read it.",
                ) from None
            problem, lasting = str(error), error.code < 500 and error.code != 429
        except (OSError, http.client.HTTPException, ValueError) as error:
            reason = getattr(error, "reason", error)
            number = getattr(reason, "errno", None)
            if shortage := shortages.error_for(number, f"The download of {shown} failed"):
                raise shortage from None
            problem = str(reason) or type(reason).__name__
            lasting = isinstance(reason, (ssl.SSLCertVerificationError, ValueError))
        if lasting or deadline.passed or attempt == TRIES - 1:
            break
        deadline.pause(0.5 * 2**attempt)
    raise RuntimeUnavailableError(
        f"The download of {shown} failed.",
        [problem],
        "Check the network and HTTPS_PROXY, or fetch the file elsewhere and run"
        " `pool runtime install --from FILE`.",
    )


def redacted(url: str) -> str:
    """The URL without a password or a signed query, for messages and for the cache."""
    parts = urllib.parse.urlsplit(url)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query="").geturl()


def _check_scheme(url: str, verified: bool) -> None:
    parts = urllib.parse.urlsplit(url)
    try:
        local = ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        local = parts.hostname == "localhost"
    if not (parts.scheme == "https" or (parts.scheme == "http" and (local or verified))):
        raise RuntimeUnavailableError(
            f"{redacted(url)} is not an HTTPS address, so what it sends cannot be trusted.",
            remedy="Use HTTPS, or plain HTTP together with --sha256.",
        )


def _fetch_once(url: str, target: Path, verified: bool, deadline: Deadline) -> None:
    class Redirects(urllib.request.HTTPRedirectHandler):
        def redirect_request(self, *args: Any, **kwargs: Any) -> urllib.request.Request | None:
            _check_scheme(args[-1], verified)
            return super().redirect_request(*args, **kwargs)

    _check_scheme(url, verified)
    opener = urllib.request.build_opener(Redirects)
    with opener.open(url, timeout=SILENCE_LIMIT) as response, target.open("wb") as file:
        total = int(response.headers.get("Content-Length") or 0) or None
        while chunk := response.read1(2**18):
            file.write(chunk)
            reporter.get().step("Downloading HTCondor", file.tell(), total)
            if file.tell() > SIZE_LIMIT:
                raise ValueError("It is over 2 GB.")
            if deadline.passed:
                raise TimeoutError("It took over 30 minutes.")
        if total and file.tell() < total:
            raise ConnectionError(f"It was cut off after {file.tell()} of {total} bytes.")
