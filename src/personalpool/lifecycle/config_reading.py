"""Asking HTCondor what a config file means. A subprocess does it, which survives any error."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from personalpool.config import language, layers
from personalpool.errors import ConfigError, ConfigKeyError, RuntimeUnavailableError
from personalpool.keeper import daemons
from personalpool.keeper.record import RunRecord
from personalpool.layout import Layout
from personalpool.runtime import bindings
from personalpool.runtime.installation import Runtime
from personalpool.runtime.tools import NoAnswerError, Tools

BUILT_IN = "HTCondor's default"

# What the bindings need in order to talk to a pool whose config they have not loaded.
_CLIENT_KEYS = (
    "SEC_CLIENT_AUTHENTICATION",
    "SEC_CLIENT_AUTHENTICATION_METHODS",
    "SEC_TOKEN_DIRECTORY",
    "SEC_FS_ENFORCE_CHANNEL_BINDING",
    "TOOL.SEC_FS_ENFORCE_CHANNEL_BINDING",
    "TOOL.SEC_DEFAULT_SESSION_DURATION",
    "JOB_DEFAULT_REQUESTDISK",
    "FILESYSTEM_DOMAIN",
    "UID_DOMAIN",
)
# No daemon makes these directories.
_DIRECTORY_KEYS = ("EXECUTE", "LOCK", "LOG", "RUN", "SPOOL")
_OTHER_KEYS = (
    "DAEMON_LIST",
    "LOCAL_DIR",
    "PERSONALPOOL_USER",
    "PERSONALPOOL_CLIENT_DOMAIN",
    "HISTORY",
    "EVENT_LOG",
    "EVENT_LOG_FORMAT_OPTIONS",
    "EVENT_LOG_MAX_SIZE",
    "ARCH",
    "JOB_QUEUE_LOG",
    "COLLECTOR_HOST",
)


@dataclass(frozen=True)
class Setting:
    """An effective setting, and the layer of the config that made it."""

    key: str
    value: str
    layer: str

    @property
    def is_built_in(self) -> bool:
        return self.layer == BUILT_IN


def needed(tools: Tools) -> dict[str, str]:
    """Check the config, and return the expanded settings that personalpool itself uses."""
    values = {key: value for key, (_, value, _) in _dump(tools).items()}
    names = daemons.names(values)
    files = [f"{name}_{kind}" for name in (*names, "SHADOW") for kind in ("ADDRESS_FILE", "LOG")]
    policies = [key for key in values if key.startswith("SYSTEM_PERIODIC_RE")]  # release, remove
    keys = (*_CLIENT_KEYS, *_DIRECTORY_KEYS, *_OTHER_KEYS, *names, *files, *policies)
    return {key: values[key] for key in keys if values.get(key)}


def for_clients(record: RunRecord) -> dict[str, str]:
    return {key: record.settings[key] for key in _CLIENT_KEYS if key in record.settings}


def effective(tools: Tools) -> list[Setting]:
    config = tools.config_file.read_text(errors="replace")
    found = []
    for key, value, comments in _dump(tools, "-verbose").values():
        at = next((line[7:] for line in comments if line.startswith(" # at: ")), "")
        if line := re.match(rf"{re.escape(str(tools.config_file))}, line (\d+)", at):
            at = layers.origin(config, int(line[1]))[0]
        found.append(Setting(key, value, BUILT_IN if at.startswith("<") else at))
    return found


def value(tools: Tools, key: str) -> str:
    done = tools.run("condor_config_val", key) if re.fullmatch(r"[\w.]+", key) else None
    if done and done.returncode and "Not defined" not in done.stderr:
        raise _config_error(tools.config_file, done.stderr)
    if not (done and done.returncode == 0 and done.stdout.strip()):
        raise ConfigKeyError(f"{key} has no value.", remedy="`pool config` lists the settings.")
    return done.stdout.removesuffix("\n")


def check_paths(settings: dict[str, str], layout: Layout, *, is_worker: bool) -> None:
    """Refuse, by name, a setting that takes away a path which the pool relies on."""
    problems = [
        f"{key} = {settings.get(key, '')} is not a directory"
        for key in _DIRECTORY_KEYS
        if not os.path.isdir(settings.get(key, ""))
    ]
    for name in daemons.names(settings):
        key = f"{name}_ADDRESS_FILE"
        if name in daemons.PUBLISHING and not os.path.isdir(os.path.dirname(settings.get(key, ""))):
            problems.append(f"{key} = {settings.get(key, '')} cannot be written")
    if is_worker and settings.get("SEC_TOKEN_DIRECTORY") != str(layout.token_file.parent):
        problems.append("SEC_TOKEN_DIRECTORY is not where the worker keeps its ticket")
    if not problems:
        return
    if settings.get("LOCAL_DIR") != str(layout.root):
        raise ConfigError(
            f"The config moves LOCAL_DIR to {settings.get('LOCAL_DIR', 'nowhere')}.",
            problems[:1],
            "Leave LOCAL_DIR out. To choose where the pool lives, use --dir or local_dir=.",
        )
    remedy = "Make the directory, or leave the setting out."
    raise ConfigError("The config moves a path that the pool relies on.", problems[:5], remedy)


def require_safe_tickets(runtime: Runtime) -> None:
    """Distributions backport the fix, so this looks for the setting that came with it."""
    tools = Tools(runtime, Path(bindings.NEUTRAL_CONFIG))
    if tools.run("condor_config_val", "SEC_ENABLE_TOKEN_FETCH").returncode:
        raise RuntimeUnavailableError(
            f"HTCondor {runtime.version} cannot keep a ticket to its limits (CVE-2025-30093).",
            ["Whoever held one could submit jobs, and run them as you."],
            "Run `pool runtime install`, then `pool restart --runtime 25`.",
        )


def check_daemons_exist(settings: dict[str, str]) -> list[str]:
    """One line for each configured daemon that could not be executed."""
    problems = []
    for name in daemons.names(settings):
        path = settings.get(name)
        if not path:
            problems.append(f"{name} is in DAEMON_LIST, but no setting names its program")
        elif not (os.path.isfile(path) and os.access(path, os.X_OK)):
            why = "is not executable" if os.path.exists(path) else "does not exist"
            problems.append(f"Cannot execute the {name.lower()}: {path} {why}")
    return problems


def _dump(tools: Tools, *flags: str) -> dict[str, tuple[str, str, list[str]]]:
    try:
        done = tools.run("condor_config_val", "-dump", "-expand", *flags, timeout=10)
    except NoAnswerError:
        raise ConfigError(
            "HTCondor did not finish reading the config in 10 s.",
            remedy="Look for macros that refer to each other, or a host name that is unknown.",
        ) from None
    if done.returncode:
        raise _config_error(tools.config_file, done.stderr or done.stdout)
    return language.parse_dump(done.stdout)


def _config_error(file: Path, complaint: str) -> ConfigError:
    said = [
        line.replace(str(file), "the config") for line in complaint.splitlines() if line.strip()
    ]
    found = re.search(r"Line (\d+) while reading .*?source (.*)", complaint)
    if not found or not os.path.isfile(found[2]):
        return ConfigError("HTCondor rejects the config.", said[:5], "Correct it, then try again.")
    text = Path(found[2]).read_text(errors="replace")
    number = min(int(found[1]), text.count("\n"))
    line = text.split("\n")[number - 1]
    source, number = layers.origin(text, number) if found[2] == str(file) else (found[2], number)
    return ConfigError(
        f"The config has an error in line {number} of {source}.",
        [line, *(extra for extra in said if "while reading" not in extra)],
        "Correct it, then try again. A setting is written KEY = value.",
    )
