"""The environment of another user, who has a token and no other rights."""

from __future__ import annotations

from personalpool.control.snapshot import Snapshot
from personalpool.errors import ConfigKeyError, OptionError, PoolFailedError
from personalpool.htcondor import bindings, config_reading
from personalpool.spec import remote_clients
from personalpool.spec.language import assignment
from personalpool.spec.names import check_name
from personalpool.store import directory
from personalpool.system import environ, realtime, storage
from personalpool.system.waiting import Deadline

# What the schedd takes for the pool's own users, or refuses.
_RESERVED = ("root", "condor", "nobody")


def env(snapshot: Snapshot, user: str, *, remote: bool) -> dict[str, str]:
    check_name(user, "user")
    layout, settings = snapshot.require_running("SCHEDD").layout, snapshot.record.settings
    if user in (*_RESERVED, settings.user):
        what = f"{user!r} would be no ordinary user of this pool."
        raise OptionError(what, remedy='Choose another name, like "alice".')
    domain = _remote_domain(snapshot) if remote else settings.client_domain
    if not domain:
        what = f"{layout.subject} was started without the settings for remote users."
        raise PoolFailedError(what, remedy=f"Run `{layout.command('restart')}`.")
    identity = f"{user}@{domain}"
    token = snapshot.daemons.own_tools.output(
        "condor_token_create", "-identity", identity, "-authz", "READ", "-authz", "WRITE"
    )
    home = layout.run_dir / "clients" / (f"{user}@remote" if remote else user)
    own: dict[str, object] = {
        "SEC_CLIENT_AUTHENTICATION_METHODS": "IDTOKENS",
        "SEC_TOKEN_DIRECTORY": home / "tokens.d",
        "SEC_TOKEN_SYSTEM_DIRECTORY": home / "tokens.d",
        # With the pool's key, a client would make itself a token of the owner's.
        "SEC_PASSWORD_DIRECTORY": home / "no-keys",
        "SEC_TOKEN_POOL_SIGNING_KEY_FILE": home / "no-keys" / "POOL",
        # A process that goes back to the owner's config would go on in this user's session.
        "TOOL.SEC_DEFAULT_SESSION_DURATION": 0,
    }
    if remote:
        # No slot shares this client's files either, so its jobs ask for file transfer.
        own["FILESYSTEM_DOMAIN"] = domain
    with directory.editing(layout):
        (home / "tokens.d").mkdir(0o700, parents=True, exist_ok=True)
        if remote:
            (layout.root / remote_clients.SCHEDD_TMP).mkdir(exist_ok=True)
        storage.replace(home / "tokens.d" / "token", token)
        config = f"include : {layout.config_file}"
        lines = [assignment(key, str(value)) for key, value in own.items()]
        storage.replace(home / "condor_config", "\n".join([config, *lines, ""]))
    variables = environ.for_pool(home / "condor_config", snapshot.tools.path)
    if snapshot.spec.schedds:
        # Given `-name ap2`, a tool gets that schedd's config, in which it would be the owner.
        variables |= {f"_CONDOR_{key}": str(value) for key, value in own.items()}
    if bindings.imported():
        _outlast_the_owners_sessions()
    return variables | {"USER": user, "LOGNAME": user}


def _outlast_the_owners_sessions() -> None:
    """The bindings keep those whatever config they load, until the next whole second."""
    second = int(realtime.now())
    Deadline(2).until(lambda: int(realtime.now()) != second)


def _remote_domain(snapshot: Snapshot) -> str:
    """Empty in a pool that an earlier release started."""
    try:
        return config_reading.value(snapshot.tools, "PERSONALPOOL_REMOTE_DOMAIN")
    except ConfigKeyError:
        return ""
