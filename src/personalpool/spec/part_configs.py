"""Rendering named schedds and machines. Each is a daemon under the one master.

A part has a config file of its own, which includes the pool's. Its daemon gets that file as
CONDOR_CONFIG, and so do its shadows, its starters and the tools that are to reach it.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

from personalpool.errors import OptionError
from personalpool.keeper.settings import Settings, role
from personalpool.spec import language, layers, machines, parts, profiles
from personalpool.spec.pool_spec import PoolSpec

_SHORTEST_LEASE = 30  # seconds
_REAL_SECONDS_OF_A_LEASE = 10  # on a fast clock


class PartConfigs(NamedTuple):
    settings: dict[str, str]  # for the master; personalpool reads them too, without expanding them
    policy: str  # config text that follows the settings in the same fragment
    files: dict[Path, str]
    directories: list[Path]

    @property
    def fragment(self) -> str:
        return layers.settings(self.settings) + self.policy


def schedds_dir(spool: str | Path) -> Path:
    """The first schedd has the spool itself, as in a pool that names none."""
    return Path(spool, "schedds")


def render(spec: PoolSpec, pool: Settings, root: Path) -> PartConfigs:
    """`pool` are the settings of the config without its parts."""
    configs = PartConfigs({}, "", {}, [])
    for number, name in enumerate(spec.schedds or () if pool.schedds else (), 1):
        _add_schedd(configs, _key("SCHEDD", number), name, pool, root)
    kinds = _kinds(spec, pool) if pool.startds else {}
    for number, (name, kind) in enumerate(parts.hosts(kinds), 1):
        text = layers.settings(machines.kind_settings(kinds[kind]))
        # These turn the kind's disk and GPUs into HTCondor's own settings.
        text += profiles.base("disk") + profiles.base("pretend-gpus")
        _add_machine(configs, _key("STARTD", number), name, kind, text, pool, root)
    if more := [key for key in configs.settings if role(key) != key]:
        configs.settings["DAEMON_LIST"] = " ".join([*pool.daemons, *more])
        configs = configs._replace(policy=f"DC_DAEMON_LIST = + {' '.join(more)}\n")
    configs.settings.update(_separate_event_logs(pool))
    if kinds:
        lease = max(_SHORTEST_LEASE, _REAL_SECONDS_OF_A_LEASE * (spec.clock or 1))
        policy = layers.settings({"PERSONALPOOL_LEASE": lease}) + profiles.base("machines")
        configs = configs._replace(policy=configs.policy + policy)
    return configs


def _key(of_role: str, number: int) -> str:
    return of_role if number == 1 else f"POOL_{of_role}_{number}"


def _add_daemon(
    configs: PartConfigs, key: str, name: str, pool: Settings, root: Path, log: str, text: str
) -> None:
    config, subsystem = root / "run" / "parts" / f"{name}.conf", role(key)
    own = {
        "LOG": f"{pool.log_dir}/{log}@{name}",
        "ADDRESS_FILE": pool.address_file(key) or f"{pool.log_dir}/.{name}_address",
    }
    configs.settings.update({f"{key}_{setting}": value for setting, value in own.items()})
    configs.settings[key] = pool.program(subsystem)
    configs.settings[f"PERSONALPOOL_NAME_{key}"] = name
    configs.settings[f"PERSONALPOOL_CONFIG_{key}"] = str(config)
    configs.settings[f"{key}_ENVIRONMENT"] = _with_variable(
        pool.environment(subsystem), "CONDOR_CONFIG", config
    )
    # A daemon that has a local name looks for some settings under that name alone.
    values = {
        f"{prefix}{subsystem}_{setting}": own[setting]
        for setting in own
        for prefix in ("", f"{key}.")
    }
    heading = f"include : {root / 'condor_config'}\nPERSONALPOOL_PART = {name}\n"
    configs.files[config] = heading + layers.settings(values) + text


def _add_schedd(configs: PartConfigs, key: str, name: str, pool: Settings, root: Path) -> None:
    own: dict[str, object] = {}
    if key != "SCHEDD":
        spool = schedds_dir(pool.directories["SPOOL"]) / name
        events = f"{pool.log_dir}/events.{name}/pool-events.json"
        own = {
            "SPOOL": spool,
            "JOB_QUEUE_LOG": spool / "job_queue.log",
            "SCHEDD_DAEMON_AD_FILE": spool / ".schedd_classad",
            "HISTORY": spool / "history" if pool.history_file("SCHEDD") else "",
            "EVENT_LOG": events if pool.event_log("SCHEDD") else "",
        }
        configs.settings.update({f"{key}_{setting}": str(value) for setting, value in own.items()})
        configs.directories.extend([spool, Path(events).parent])
    else:
        configs.settings["PERSONALPOOL_FIRST_SCHEDD"] = name
    config = root / "run" / "parts" / f"{name}.conf"
    text = layers.settings(own | layers.access_point(root, config)) + profiles.base("named-schedd")
    _add_daemon(configs, key, name, pool, root, "SchedLog", text)
    # With an empty name a schedd takes its host's. Any other would get "@host" added.
    given = pool.arguments("SCHEDD").strip('"')
    local_name = "" if key == "SCHEDD" else f"-local-name {key}"
    configs.settings[f"{key}_ARGS"] = f"\"{local_name} {given} {layers.port_flag(key)} -n ''\""


def _kinds(spec: PoolSpec, pool: Settings) -> dict[str, dict[str, Any]]:
    kinds = machines.kinds(spec)
    parts.require_distinct([*kinds, *(spec.schedds or ())])
    # Ignoring this setting would give the user other machines than the config asks for.
    is_satisfied = spec.machines or spec.head or (pool.machine_count == "1" and not kinds)
    if pool.machine_count and not is_satisfied:
        raise OptionError(
            "PERSONALPOOL_MACHINES and its SLOTn_ settings no longer describe kinds of machine.",
            remedy="Delete them, and give each kind a table in a TOML profile, like"
            " [machines.el8] with attributes = { OpSysMajorVer = 8 }.",
        )
    return kinds


def _add_machine(
    configs: PartConfigs, key: str, name: str, kind: str, text: str, pool: Settings, root: Path
) -> None:
    execute = Path(pool.execute_dir, name)  # a startd empties its own as it starts
    configs.directories.append(execute)
    text = layers.settings({"EXECUTE": execute}) + profiles.base("named-machine") + text
    _add_daemon(configs, key, name, pool, root, "StartLog", text)
    configs.settings[f"PERSONALPOOL_KIND_{key}"] = kind
    if key != "STARTD":
        configs.settings[f"{key}_ARGS"] = f"-local-name {key}"


def _separate_event_logs(pool: Settings) -> dict[str, str]:
    """An event names no schedd, so one that the user's config adds gets another event log."""
    return {
        f"{key}_ENVIRONMENT": _with_variable(
            pool.environment(key), "_CONDOR_EVENT_LOG", f"{pool.log_dir}/events-of-{key}"
        )
        for key in pool.daemons
        if role(key) != "SCHEDD"
        and os.path.basename(pool.program(key)) == "condor_schedd"
        and "_CONDOR_EVENT_LOG=" not in pool.environment(key).upper()
        and pool.event_log("SCHEDD")
    }


def _with_variable(environment: str, name: str, value: object) -> str:
    """Add a variable to an environment, in whichever of HTCondor's two syntaxes it has."""
    if environment and not environment.startswith('"'):
        return f"{environment};{name}={value}"
    return f'"{environment[1:-1]} {language.job_variable(name, str(value))}"'
