"""Which user the daemons run as. For root that cannot be root: the schedd refuses root's jobs."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from personalpool.errors import PoolFailedError
from personalpool.system import shortages
from personalpool.system.spawning import subprocess

# Root appears as uid 1, and keeps its files. Never map it to 65534: that is how every unmapped
# user appears, so all of them would be the owner.
_NAMESPACE = ("unshare", "--map-user=1", "--map-group=1")
# Without user namespaces: be nobody, but keep the right to enter root's 0700 directories.
_NOBODY = 65534
_SETPRIV = (
    *("setpriv", "--reuid", str(_NOBODY), "--regid", str(_NOBODY), "--clear-groups"),
    *("--securebits", "+no_setuid_fixup"),
    *("--inh-caps", "+dac_override", "--ambient-caps", "+dac_override"),
)


class Identity(NamedTuple):
    caller: str  # this process's own user
    user: str  # the owner of its jobs
    mode: str  # "ordinary user", "user namespace" or "setpriv"
    wrapper: tuple[str, ...] = ()
    files_uid: int = 0  # who must own the execute directory


def user_name(uid: int) -> str:
    import pwd

    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        with shortages.explained("The user's name cannot be looked up"):
            os.close(os.open(os.devnull, os.O_RDONLY))  # without a descriptor, no user is found
        raise PoolFailedError(
            f"HTCondor needs a user name, and uid {uid} has none on this machine.",
            remedy="Add the user to /etc/passwd. With Docker: `-v /etc/passwd:/etc/passwd:ro`.",
        ) from None


def home() -> Path:
    if "HOME" not in os.environ:
        user_name(os.getuid())  # only its passwd entry could say where it is
    return Path.home()


def detect() -> Identity:
    uid = os.geteuid()
    if uid != 0:
        name = user_name(uid)
        if re.search(r"\s", name):  # every shadow would die as it starts
            raise PoolFailedError(
                f"HTCondor cannot run the jobs of a user whose name has a space: {name!r}.",
                remedy="Run as another user. With SSSD, `override_space` renames such users.",
            )
        owner = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)  # HTCondor would cut it at an "@"
        return Identity(name, owner, "ordinary user", files_uid=uid)
    refusals = []
    for wrapper, mode, inner, outer in (
        (_NAMESPACE, "user namespace", 1, 0),
        (_SETPRIV, "setpriv", _NOBODY, _NOBODY),
    ):
        try:
            with shortages.explained(f"{wrapper[0]} cannot run"):
                done = subprocess.run([*wrapper, "/bin/true"], capture_output=True, text=True)
        except OSError as error:
            refusals.append(f"{wrapper[0]}: {error.strerror}")
            continue
        if done.returncode == 0:
            return Identity("root", user_name(inner), mode, wrapper, outer)
        refusals += done.stderr.strip().splitlines()[:1]
    raise PoolFailedError(
        "HTCondor cannot run jobs as root, and there is no way to become another user here.",
        refusals,
        "Run as an ordinary user, or install util-linux.",
    )
