"""A pool's config file: its layers, their order, and which layer a line belongs to."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from personalpool.config import profiles, versions
from personalpool.config.language import assignment, job_variable
from personalpool.config.options import Options
from personalpool.config.units import version_tuple
from personalpool.layout import Layout

HEADER = (
    "# Written by personalpool at each start. Later layers win; `pool config` shows the result."
)
_LAYER = "#### layer: "
WORKERS = "workers"


@dataclass(frozen=True)
class HostFacts:
    """What the config depends on besides the user's options."""

    runtime_paths: Mapping[str, str]
    version: str
    user: str  # the name under which the daemons run
    as_root: bool
    mapped: bool  # its clients authenticate under another name, which run/root_map corrects
    home: str
    cpus: int  # what this process may use
    memory_mb: int | None
    pool_id: str
    uid_domain: str
    filesystem_domain: str
    port: int | None = None
    revoked: Sequence[str] = ()  # token ids
    real_gpus: int = 0
    hostname: str = ""  # this and the rest are a worker's
    token_id: str = ""
    interface: str = ""
    job_path: str = ""


def render(layout: Layout, options: Options, facts: HostFacts) -> str:
    layers = {
        "runtime paths": _settings(facts.runtime_paths),
        "roles and features": profiles.base("roles"),
        "pool paths": _settings(dict.fromkeys(("LOCAL_DIR", "PERSONALPOOL_ROOT"), layout.root))
        + profiles.base("paths"),
        "defaults": _defaults(facts),
        "profile default": profiles.read("default"),
    }
    if options.profile not in (None, "default"):
        layers[f"profile {options.profile}"] = profiles.read(str(options.profile))
    layers[WORKERS] = workers(facts.revoked) if options.listen else ""
    layers["options"] = _network(options, facts) + _hardware(options, facts) + _jobs(options)
    layers["config"] = _settings(options.config or {})
    layers[options.raw_config_file or "raw_config"] = options.raw_config or ""
    # The blank line ends a continuation that a layer's last line may have left open.
    return HEADER + "\n" + "".join(f"\n{_heading(name)}{text}" for name, text in layers.items())


def workers(revoked: Sequence[str]) -> str:
    """The layer of a pool that has workers."""
    ids = ", ".join(f'"{token_id}"' for token_id in revoked)
    refusal = {"PERSONALPOOL_REVOKED": f"{{{ids}}}"}
    return _settings(refusal) + profiles.base("workers")


def replace_layer(config: str, name: str, text: str) -> str:
    before, heading, rest = config.partition(_heading(name))
    return before + heading + text + rest[rest.index(f"\n{_LAYER}") :]


def origin(config: str, line_number: int) -> tuple[str, int]:
    """The layer that holds this line of the file, and the line's number within it."""
    name, start = "condor_config", 0
    for number, line in enumerate(config.split("\n")[:line_number], 1):
        if line.startswith(_LAYER):
            name, start = line.removeprefix(_LAYER), number
    return name, line_number - start


def _heading(name: str) -> str:
    return _LAYER + re.sub(r"[\x00-\x1f]|\\$", "?", name) + "\n"


def _settings(values: Mapping[str, object]) -> str:
    return "".join(assignment(key, str(value)) + "\n" for key, value in values.items())


def _defaults(facts: HostFacts) -> str:
    identity: dict[str, object] = {
        "PERSONALPOOL_USER": facts.user,
        "TRUST_DOMAIN": facts.pool_id,
        "UID_DOMAIN": facts.uid_domain,
        "FILESYSTEM_DOMAIN": facts.filesystem_domain,
    }
    detected: dict[str, object] = {"DETECTED_CPUS_LIMIT": facts.cpus}
    if facts.memory_mb:
        detected |= {"DETECTED_MEMORY": facts.memory_mb, "MEMORY": "$(DETECTED_MEMORY)"}
    home = {"PERSONALPOOL_JOB_ENV": job_variable("HOME", facts.home)} if facts.as_root else {}
    binds = versions.has_channel_binding(facts.version)
    parts = {
        "isolation": True,
        "security": True,
        "speed": True,
        "events": True,
        "claim-reuse": version_tuple(facts.version) < (24,),
        "root": facts.as_root,
        "mapped-user": facts.mapped,
        "no-channel-binding": not binds,
        "early-channel-binding": binds and not versions.binds_shared_port_id(facts.version),
    }
    text = "".join(profiles.base(part) for part, applies in parts.items() if applies)
    return _settings(identity | detected | home) + text


def _network(options: Options, facts: HostFacts) -> str:
    if options.head:
        values: dict[str, object] = {
            "COLLECTOR_HOST": options.head,
            "NETWORK_INTERFACE": facts.interface,
            "NETWORK_HOSTNAME": re.sub("[._]", "-", f"{options.worker_name}-{facts.pool_id[:6]}"),
            "FILESYSTEM_DOMAIN": facts.pool_id,
            "PersonalPoolHost": '"' + re.sub(r"[^\w.-]", "?", facts.hostname) + '"',
            "PersonalPoolTicket": f'"{facts.token_id}"',
            "PERSONALPOOL_JOB_PATH": facts.job_path,
        }
        if options.idle_timeout:
            values["STARTD_NOCLAIM_SHUTDOWN"] = math.ceil(options.idle_timeout)
        return _settings(values) + profiles.base("worker")
    if options.listen:
        values = {"NETWORK_INTERFACE": options.listen, "SHARED_PORT_PORT": facts.port}
        return _settings(values) + profiles.base("head")
    return profiles.base("machine-name") + _own_port(options, facts)


def _own_port(options: Options, facts: HostFacts) -> str:
    # A port set through `config` would otherwise lose to the free port in COLLECTOR_HOST.
    keys = {key.upper() for key in options.config or {}}
    if facts.port:
        return _settings({"COLLECTOR_HOST": f"$(CONDOR_HOST):{facts.port}"})
    if "SHARED_PORT_PORT" in keys:
        host = "$(CONDOR_HOST):$(SHARED_PORT_PORT)"
        return _settings({"USE_SHARED_PORT": "true", "COLLECTOR_HOST": host})
    if "COLLECTOR_PORT" in keys:
        return _settings({"COLLECTOR_HOST": "$(CONDOR_HOST):$(COLLECTOR_PORT)"})
    return ""


def _hardware(options: Options, facts: HostFacts) -> str:
    values: dict[str, object] = {}
    if options.cpus == 0:
        values["DAEMON_LIST"] = "MASTER COLLECTOR NEGOTIATOR SCHEDD"
    elif options.cpus:
        values["NUM_CPUS"] = options.cpus
    if options.memory:
        values["MEMORY"] = options.memory
    if options.gpus is None:
        return _settings(values)
    if options.gpus > facts.real_gpus:
        values["PERSONALPOOL_GPUS"] = options.gpus
        return _settings(values) + profiles.base("pretend-gpus")
    if facts.real_gpus:
        values["SLOT_TYPE_1"] = f"100%, GPUs={options.gpus}"
    return _settings(values)


def _jobs(options: Options) -> str:
    text = ""
    if options.job_env:
        entries = " ".join(job_variable(name, value) for name, value in options.job_env.items())
        text += _settings({"PERSONALPOOL_JOB_ENV": f"$(PERSONALPOOL_JOB_ENV) {entries}"})
    if options.has_fast_clock:
        text += _settings({"PERSONALPOOL_CLOCK": options.clock}) + profiles.base("fast-clock")
    return text
