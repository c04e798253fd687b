"""A pool's config file: its layers, their order, and which layer a line belongs to."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from personalpool.config import profiles, versions
from personalpool.config.language import assignment, job_variable
from personalpool.config.options import Options
from personalpool.errors import OptionError
from personalpool.layout import Layout
from personalpool.slot import setup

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
    has_apptainer: bool = False
    free_disk_mb: int = 0
    hostname: str = ""  # this and the rest are a worker's
    token_id: str = ""
    interface: str = ""
    job_path: str = ""


def render(layout: Layout, options: Options, facts: HostFacts) -> str:
    layers = {
        "runtime paths": _settings(facts.runtime_paths),
        "roles and features": profiles.base("roles"),
        "pool paths": _paths(layout),
        "defaults": _defaults(facts),
        "profile default": profiles.read("default"),
    }
    chain = profiles.chain(options.profile or "default")
    layers |= {f"profile {name}": text for name, text in chain.items()}
    is_site = profiles.SITE in chain
    layers[WORKERS] = workers(facts.revoked) if options.listen else ""
    layers["options"] = (
        _network(options, facts)
        + _hardware(options, facts, is_site)
        + _gpus(options, facts, is_site)
        + _jobs(options)
        + _images_and_urls(layout, options, facts, is_site)
    )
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


def _paths(layout: Layout) -> str:
    programs = setup.directory(str(layout.root))
    values = {
        "LOCAL_DIR": layout.root,
        "PERSONALPOOL_ROOT": layout.root,
        "PERSONALPOOL_SLOT": programs,
        "PERSONALPOOL_SLOT_QUOTED": programs.replace("'", "''").replace('"', '""'),
    }
    return _settings(values) + profiles.base("paths")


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
        "containers": True,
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


def _hardware(options: Options, facts: HostFacts, is_site: bool) -> str:
    """A site's profile multiplies these by its kinds of machine."""
    values: dict[str, object] = {}
    if options.cpus == 0:
        values["DAEMON_LIST"] = "MASTER COLLECTOR NEGOTIATOR SCHEDD"
    elif options.cpus:
        values["PERSONALPOOL_CPUS" if is_site else "NUM_CPUS"] = options.cpus
    if options.memory:
        values["PERSONALPOOL_MEMORY" if is_site else "MEMORY"] = options.memory
    if options.disk:
        values["PERSONALPOOL_DISK"] = options.disk
    if not (options.disk or is_site):
        return _settings(values)
    return _settings(values | {"PERSONALPOOL_FREE_DISK": facts.free_disk_mb}) + profiles.base(
        "disk"
    )


def _gpus(options: Options, facts: HostFacts, is_site: bool) -> str:
    gpus, pretend = options.gpus, profiles.base("pretend-gpus")
    if is_site or isinstance(gpus, str):
        models = f"{gpus}xV100" if isinstance(gpus, int) else gpus
        chosen = _settings({"PERSONALPOOL_GPU_MODELS": models}) if models else ""
        return chosen + profiles.base("gpu-models") + pretend
    if gpus is not None and gpus > facts.real_gpus:
        return _settings({"PERSONALPOOL_GPUS": gpus}) + profiles.base("gpu-count") + pretend
    if gpus is not None and facts.real_gpus:
        return _settings({"SLOT_TYPE_1": f"100%, GPUs={gpus}"})
    return ""


def _images_and_urls(layout: Layout, options: Options, facts: HostFacts, is_site: bool) -> str:
    can_be_listed = not re.search(r"[\s,]", str(layout.root))
    if options.stand_ins and not can_be_listed:
        raise OptionError(
            f"HTCondor can run no transfer plugin from {layout.root}, for its space or comma.",
            remedy="Choose another directory. For a temporary pool, set TMPDIR to one.",
        )
    parts = {
        "has-apptainer": facts.has_apptainer or is_site,
        "stand-ins": can_be_listed and (options.stand_ins or is_site),
    }
    return "".join(profiles.base(part) for part, applies in parts.items() if applies)


def _jobs(options: Options) -> str:
    text = ""
    if options.job_env:
        entries = " ".join(job_variable(name, value) for name, value in options.job_env.items())
        text += _settings({"PERSONALPOOL_JOB_ENV": f"$(PERSONALPOOL_JOB_ENV) {entries}"})
    if options.has_fast_clock:
        text += _settings({"PERSONALPOOL_CLOCK": options.clock}) + profiles.base("fast-clock")
    return text
