"""Asking HTCondor what a config file means. A subprocess does it, which survives any error."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

from personalpool.errors import (
    ConfigError,
    ConfigKeyError,
    PoolTimeoutError,
    RuntimeUnavailableError,
)
from personalpool.htcondor import bindings
from personalpool.htcondor.tools import CpuLimitError, NoAnswerError, Tools
from personalpool.install.runtime import Runtime
from personalpool.keeper import daemons
from personalpool.keeper.record import fragments_dir
from personalpool.keeper.settings import Settings
from personalpool.spec import language, layers
from personalpool.store.layout import Layout

BUILT_IN = "HTCondor's default"
# Reading a config takes some milliseconds of CPU time, however long a busy machine makes it wait.
_READ_CPU_SECONDS = 5
_READ_SECONDS = 120


@dataclass(frozen=True)
class Setting:
    """An effective setting, and the layer of the config that made it."""

    key: str
    value: str
    layer: str

    @property
    def is_built_in(self) -> bool:
        """Whether it is HTCondor's own default."""
        return self.layer == BUILT_IN


def needed(tools: Tools) -> Settings:
    """Check the config, and return the settings that personalpool itself uses."""
    return Settings.chosen_from(expanded(tools))


def expanded(tools: Tools) -> dict[str, str]:
    """Check the config, and return the value of every setting."""
    return {key: value for key, (_, value, _) in _dump(tools).items()}


def effective(tools: Tools) -> list[Setting]:
    config = tools.config_file.read_text(errors="replace")
    fragments = re.escape(fragments_dir(tools.config_file.parent))
    found = []
    for key, value, comments in _dump(tools, "-verbose").values():
        at = next((line[7:] for line in comments if line.startswith(" # at: ")), "")
        if line := re.match(rf"{re.escape(str(tools.config_file))}, line (\d+)", at):
            at = layers.origin(config, int(line[1]))[0]
        elif fragment := re.match(rf"{fragments}/(.+)\.conf, line", at):
            at = fragment[1]
        found.append(Setting(key, value, BUILT_IN if at.startswith("<") else at))
    return found


def value(tools: Tools, key: str) -> str:
    done = tools.run("condor_config_val", key) if re.fullmatch(r"[\w.]+", key) else None
    if done and done.returncode and "Not defined" not in done.stderr:
        raise _config_error(tools.config_file, done.stderr)
    if not (done and done.returncode == 0 and done.stdout.strip()):
        raise ConfigKeyError(f"{key} has no value.", remedy="`pool config` lists the settings.")
    return done.stdout.removesuffix("\n")


def check_paths(settings: Settings, layout: Layout, *, is_worker: bool) -> None:
    """Refuse, by name, a setting that takes away a path which the pool relies on."""
    problems = [
        f"{key} = {path} is not a directory"
        for key, path in settings.directories.items()
        if not os.path.isdir(path)
    ]
    for name in settings.daemons:
        file = settings.address_file(name)
        if daemons.publishes(settings, name) and not os.path.isdir(os.path.dirname(file)):
            problems.append(f"{name}_ADDRESS_FILE = {file} cannot be written")
    if is_worker and settings.token_dir != str(layout.token_file.parent):
        problems.append("SEC_TOKEN_DIRECTORY is not where the worker keeps its ticket")
    if not problems:
        return
    if settings.local_dir != str(layout.root):
        raise ConfigError(
            f"The config moves LOCAL_DIR to {settings.local_dir or 'nowhere'}.",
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


def check_daemons_exist(settings: Settings) -> list[str]:
    """One line for each configured daemon that could not be executed."""
    problems = []
    for name in settings.daemons:
        path = settings.program(name)
        if not path:
            problems.append(f"{name} is in DAEMON_LIST, but no setting names its program")
        elif not (os.path.isfile(path) and os.access(path, os.X_OK)):
            why = "is not executable" if os.path.exists(path) else "does not exist"
            problems.append(f"Cannot execute the {name.lower()}: {path} {why}")
    return problems


def _dump(tools: Tools, *flags: str) -> dict[str, tuple[str, str, list[str]]]:
    try:
        done = tools.run(
            "condor_config_val", "-dump", "-expand", *flags,
            timeout=_READ_SECONDS, cpu_limit=_READ_CPU_SECONDS,
        )  # fmt: skip
    except CpuLimitError:
        raise ConfigError(
            f"HTCondor did not finish reading the config in {_READ_CPU_SECONDS} s of CPU time.",
            remedy="Look for macros that refer to each other.",
        ) from None
    except NoAnswerError:
        raise PoolTimeoutError(
            f"condor_config_val was kept waiting for {_READ_SECONDS} s.",
            ["The machine is overloaded, or a disk, a name server or an included command hangs."],
            "Run `pool doctor`, and try again.",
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
        return ConfigError("HTCondor rejects the config.", said[:5])
    text = Path(found[2]).read_text(errors="replace")
    number = min(int(found[1]), text.count("\n"))
    line = text.split("\n")[number - 1]
    source, number = layers.origin(text, number) if found[2] == str(file) else (found[2], number)
    return ConfigError(
        f"The config has an error in line {number} of {source}.",
        [line, *(extra for extra in said if "while reading" not in extra)],
        "A setting is written KEY = value.",
    )
