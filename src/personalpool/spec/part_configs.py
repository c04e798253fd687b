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
from personalpool.slot.gpus import as_models
from personalpool.spec import language, layers, parts, profiles
from personalpool.spec.pool_spec import PoolSpec

_SHORTEST_LEASE = 30  # seconds
_REAL_SECONDS_OF_A_LEASE = 10  # on a fast clock


class PartConfigs(NamedTuple):
    settings: dict[str, str]  # the master's, which personalpool also reads as they stand
    policy: str  # which follows them in the same fragment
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
    found = PartConfigs({}, "", {}, [])
    for number, name in enumerate(spec.schedds or () if pool.schedds else (), 1):
        _add_schedd(found, _key("SCHEDD", number), name, pool, root)
    machines = _machines(spec, pool) if pool.startds else {}
    for number, (name, (kind, text)) in enumerate(machines.items(), 1):
        _add_machine(found, _key("STARTD", number), name, kind, text, pool, root)
    if more := [key for key in found.settings if role(key) != key]:
        found.settings["DAEMON_LIST"] = " ".join([*pool.daemons, *more])
        found = found._replace(policy=f"DC_DAEMON_LIST = + {' '.join(more)}\n")
    found.settings.update(_apart_from_ours(pool))
    if machines:
        lease = max(_SHORTEST_LEASE, _REAL_SECONDS_OF_A_LEASE * (spec.clock or 1))
        policy = layers.settings({"PERSONALPOOL_LEASE": lease}) + profiles.base("machines")
        found = found._replace(policy=found.policy + policy)
    return found


def _key(of_role: str, number: int) -> str:
    return of_role if number == 1 else f"POOL_{of_role}_{number}"


def _add_daemon(
    found: PartConfigs, key: str, name: str, pool: Settings, root: Path, log: str, text: str
) -> None:
    config, what = root / "run" / "parts" / f"{name}.conf", role(key)
    own = {
        "LOG": f"{pool.log_dir}/{log}@{name}",
        "ADDRESS_FILE": pool.address_file(key) or f"{pool.log_dir}/.{name}_address",
    }
    found.settings.update({f"{key}_{setting}": value for setting, value in own.items()})
    found.settings[key] = pool.program(what)
    found.settings[f"PERSONALPOOL_NAME_{key}"] = name
    found.settings[f"PERSONALPOOL_CONFIG_{key}"] = str(config)
    found.settings[f"{key}_ENVIRONMENT"] = _with(pool.environment(what), "CONDOR_CONFIG", config)
    # A daemon that has a local name looks for some settings under that name alone.
    values = {f"{prefix}{what}_{it}": own[it] for it in own for prefix in ("", f"{key}.")}
    heading = f"include : {root / 'condor_config'}\nPERSONALPOOL_PART = {name}\n"
    found.files[config] = heading + layers.settings(values) + text


def _add_schedd(found: PartConfigs, key: str, name: str, pool: Settings, root: Path) -> None:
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
        found.settings.update({f"{key}_{setting}": str(value) for setting, value in own.items()})
        found.directories.extend([spool, Path(events).parent])
    else:
        found.settings["PERSONALPOOL_FIRST_SCHEDD"] = name
    config = root / "run" / "parts" / f"{name}.conf"
    text = layers.settings(own | layers.access_point(root, config)) + profiles.base("named-schedd")
    _add_daemon(found, key, name, pool, root, "SchedLog", text)
    # With an empty name a schedd takes its host's. Any other would get "@host" added.
    given = pool.arguments("SCHEDD").strip('"')
    local_name = "" if key == "SCHEDD" else f"-local-name {key}"
    found.settings[f"{key}_ARGS"] = f"\"{local_name} {given} {layers.port_flag(key)} -n ''\""


def _machines(spec: PoolSpec, pool: Settings) -> dict[str, tuple[str, str]]:
    """The kind of each, and the settings that describe it."""
    if spec.machines:
        texts = {kind: _described(options) for kind, options in spec.machines.items()}
        return {name: (kind, texts[kind]) for name, kind in parts.hosts(spec.machines)}
    kinds = {} if spec.head else pool.profiles_machines()  # a worker is of the first kind
    if len(kinds) > parts.MOST_MACHINES:
        what = f"PERSONALPOOL_MACHINES: a pool has at most {parts.MOST_MACHINES}."
        raise OptionError(what, remedy="Describe fewer.")
    parts.machines({kind: {} for kind in kinds})
    parts.require_distinct([*kinds, *(spec.schedds or ())])
    return {kind: (kind, _of_a_profiles_kind(own, spec)) for kind, own in kinds.items()}


def _of_a_profiles_kind(own: dict[str, str], spec: PoolSpec) -> str:
    values = {f"SLOT1_{key}": value for key, value in own.items()}
    if own.get("GPU_MODELS") and spec.gpus is None:
        values["PERSONALPOOL_GPU_MODELS"] = own["GPU_MODELS"]
    return layers.settings(values)


def _described(machine: dict[str, Any]) -> str:
    attributes, gpus = machine.get("attributes", {}), machine.get("gpus", 0)
    sizes = {"NUM_CPUS": "cpus", "MEMORY": "memory", "PERSONALPOOL_DISK": "disk"}
    values = {setting: machine[size] for setting, size in sizes.items() if size in machine}
    values["PERSONALPOOL_GPU_MODELS"] = as_models(gpus)
    # With this prefix, an attribute cannot be taken for a setting of the same name.
    values |= {f"SLOT1_{name}": language.literal(value) for name, value in attributes.items()}
    values["STARTD_ATTRS"] = " ".join(["$(STARTD_ATTRS)", *attributes])
    return layers.settings(values) + profiles.base("disk") + profiles.base("pretend-gpus")


def _add_machine(
    found: PartConfigs, key: str, name: str, kind: str, text: str, pool: Settings, root: Path
) -> None:
    execute = Path(pool.execute_dir, name)  # a startd empties its own as it starts
    found.directories.append(execute)
    text = layers.settings({"EXECUTE": execute}) + profiles.base("named-machine") + text
    _add_daemon(found, key, name, pool, root, "StartLog", text)
    found.settings[f"PERSONALPOOL_KIND_{key}"] = kind
    if key != "STARTD":
        found.settings[f"{key}_ARGS"] = f"-local-name {key}"


def _apart_from_ours(pool: Settings) -> dict[str, str]:
    """An event names no schedd, so one that the user's config adds gets another event log."""
    return {
        f"{key}_ENVIRONMENT": _with(
            pool.environment(key), "_CONDOR_EVENT_LOG", f"{pool.log_dir}/events-of-{key}"
        )
        for key in pool.daemons
        if role(key) != "SCHEDD"
        and os.path.basename(pool.program(key)) == "condor_schedd"
        and "_CONDOR_EVENT_LOG=" not in pool.environment(key).upper()
        and pool.event_log("SCHEDD")
    }


def _with(environment: str, name: str, value: object) -> str:
    """One more variable, in either of HTCondor's two ways to write them."""
    if environment and not environment.startswith('"'):
        return f"{environment};{name}={value}"
    return f'"{environment[1:-1]} {language.job_variable(name, str(value))}"'
