"""Rendering a `PoolSpec` as a config file, in layers of which the later ones win.

The file is never changed while its pool runs. It includes fragments, which a worker or a fault
writes when it needs a setting.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from personalpool.errors import OptionError
from personalpool.keeper.record import fragments_dir
from personalpool.slot import setup
from personalpool.slot.gpus import as_models
from personalpool.spec import profiles, remote_clients, versions
from personalpool.spec.language import assignment, job_variable, literal
from personalpool.spec.pool_spec import PoolSpec

SIGNATURE = "# Written by personalpool"  # how the config of every release begins
HEADER = f"{SIGNATURE} at each start. Later layers win; `pool config` shows the result."
_LAYER = "#### layer: "
_PATH = "/usr/local/bin:/usr/bin:/bin"
WORKERS, PORTS, PARTS = "workers", "ports", "parts"  # the names of fragments


class HostFacts(NamedTuple):
    """What the config depends on besides the `PoolSpec`."""

    root: Path  # the pool's directory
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
    real_gpus: int = 0
    has_apptainer: bool = False
    free_disk_mb: int = 0
    hostname: str = ""  # this and the rest are a worker's
    token_id: str = ""
    interface: str = ""
    job_path: str = ""


def render(spec: PoolSpec, facts: HostFacts) -> str:
    layers = {
        "runtime paths": settings(facts.runtime_paths),
        "roles and features": profiles.base("roles"),
        "pool paths": _paths(facts.root),
        "defaults": _defaults(spec, facts),
        "profile default": profiles.read("default"),
    }
    chain = profiles.chain(spec.profile or "default")
    layers |= {f"profile {name}": text for name, text in chain.items()}
    layers[WORKERS] = _include(WORKERS)
    layers["options"] = (
        _network(spec, facts)
        + _hardware(spec, facts)
        + _gpus(spec, facts)
        + _images_and_urls(spec, facts)
        + _jobs(spec, facts)
    )
    layers["config"] = settings(spec.config or {})
    layers[spec.raw_config_file or "raw_config"] = spec.raw_config or ""
    # After the user's config, whose own list of transforms would drop those for remote clients.
    layers[PARTS] = _include(PARTS) + _include(PORTS) + remote_clients.transforms()
    # The blank line ends a continuation that a layer's last line may have left open.
    return HEADER + "\n" + "".join(f"\n{_heading(name)}{text}" for name, text in layers.items())


def without_parts(config: str) -> str:
    """The parts are worked out from what the rest of the config says."""
    return config.rpartition(_heading(PARTS))[0]


def _include(fragment: str) -> str:
    return f"include ifexist : $(PERSONALPOOL_FRAGMENTS)/{fragment}.conf\n"


def workers(revoked: Sequence[str]) -> str:
    """The fragment of a pool that has workers. `revoked` are the ids of tokens."""
    ids = ", ".join(f'"{token_id}"' for token_id in revoked)
    refusal = {"PERSONALPOOL_REVOKED": f"{{{ids}}}"}
    return settings(refusal) + profiles.base("workers")


def port_flag(schedd: str) -> str:
    """In a named schedd's arguments, where the fragment of ports may put "-p PORT"."""
    return f"$(PERSONALPOOL_PORT_OF_{schedd})"


def pinned_port(daemon: str, port: int, *, is_named: bool) -> str:
    """The line that keeps a daemon on one port."""
    if is_named:
        return f"PERSONALPOOL_PORT_OF_{daemon} = -p {port}\n"
    return f"{daemon}_ARGS = $({daemon}_ARGS) -p {port}\n"


def origin(config: str, line_number: int) -> tuple[str, int]:
    """The layer that holds this line of the file, and the line's number within it."""
    name, start = "condor_config", 0
    for number, line in enumerate(config.split("\n")[:line_number], 1):
        if line.startswith(_LAYER):
            name, start = line.removeprefix(_LAYER), number
    return name, line_number - start


def _heading(name: str) -> str:
    return _LAYER + re.sub(r"[\x00-\x1f]|\\$", "?", name) + "\n"


def settings(values: Mapping[str, object]) -> str:
    return "".join(assignment(key, str(value)) + "\n" for key, value in values.items())


def _paths(root: Path) -> str:
    programs = setup.directory(str(root))
    values = {
        "LOCAL_DIR": root,
        "PERSONALPOOL_ROOT": root,
        "PERSONALPOOL_ROOT_TEXT": literal(str(root)),
        "PERSONALPOOL_FRAGMENTS": fragments_dir(root),
        "PERSONALPOOL_SLOT": programs,
        "PERSONALPOOL_CHIRP_PATH": _environment({"PATH": f"{_PATH}:{programs}/bin"}),
        "PERSONALPOOL_SLOT_QUOTED": programs.replace("'", "''").replace('"', '""'),
    }
    return settings(values) + profiles.base("paths")


def _defaults(spec: PoolSpec, facts: HostFacts) -> str:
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
        "token-fetch": not (spec.listen or spec.head),
        "speed": True,
        "no-starvation": True,
        "sleep": True,
        "events": True,
        "containers": True,
        "root": facts.as_root,
        "mapped-user": facts.mapped,
        "no-channel-binding": not binds,
        "early-channel-binding": binds and not versions.binds_shared_port_id(facts.version),
    }
    text = "".join(profiles.base(part) for part, applies in parts.items() if applies)
    return settings(identity | detected | home) + text


def _network(spec: PoolSpec, facts: HostFacts) -> str:
    if spec.head:
        values: dict[str, object] = {
            "COLLECTOR_HOST": spec.head,
            "NETWORK_INTERFACE": facts.interface,
            "NETWORK_HOSTNAME": re.sub("[._]", "-", f"{spec.worker_name}-{facts.pool_id[:6]}"),
            "FILESYSTEM_DOMAIN": facts.pool_id,
            "PersonalPoolHost": '"' + re.sub(r"[^\w.-]", "?", facts.hostname) + '"',
            "PersonalPoolTicket": f'"{facts.token_id}"',
            "PERSONALPOOL_JOB_PATH": facts.job_path,
        }
        if spec.idle_timeout:
            values["STARTD_NOCLAIM_SHUTDOWN"] = math.ceil(spec.idle_timeout)
        return settings(values) + profiles.base("worker")
    if spec.listen:
        values = {"NETWORK_INTERFACE": spec.listen, "SHARED_PORT_PORT": facts.port}
        return settings(values) + profiles.base("head")
    return profiles.base("machine-name") + _own_port(spec, facts)


def _own_port(spec: PoolSpec, facts: HostFacts) -> str:
    # A port set through `config` would otherwise lose to the free port in COLLECTOR_HOST.
    keys = {key.upper() for key in spec.config or {}}
    if facts.port:
        return settings({"COLLECTOR_HOST": f"$(CONDOR_HOST):{facts.port}"})
    if "SHARED_PORT_PORT" in keys:
        host = "$(CONDOR_HOST):$(SHARED_PORT_PORT)"
        return settings({"USE_SHARED_PORT": "true", "COLLECTOR_HOST": host})
    if "COLLECTOR_PORT" in keys:
        return settings({"COLLECTOR_HOST": "$(CONDOR_HOST):$(COLLECTOR_PORT)"})
    return ""


def _hardware(spec: PoolSpec, facts: HostFacts) -> str:
    """Each amount is that of one machine, of which a profile may have several."""
    values: dict[str, object] = {}
    if spec.cpus == 0:
        values["DAEMON_LIST"] = "MASTER COLLECTOR NEGOTIATOR SCHEDD"
    for amount, name, total in (
        (spec.cpus, "CPUS", "NUM_CPUS"),
        (spec.memory, "MEMORY", "MEMORY"),
    ):
        if amount:
            values[f"PERSONALPOOL_{name}"] = amount
            values[total] = f"$(PERSONALPOOL_{name})"
    if spec.disk:
        values["PERSONALPOOL_DISK"] = spec.disk
    if not versions.can_pretend_disk(facts.version):
        values["PERSONALPOOL_FREE_DISK"] = facts.free_disk_mb
    return settings(values) + profiles.base("disk")


def _gpus(spec: PoolSpec, facts: HostFacts) -> str:
    chosen = ""
    if isinstance(spec.gpus, int) and spec.gpus <= facts.real_gpus:
        chosen = settings({"PERSONALPOOL_GPUS": spec.gpus}) + profiles.base("real-gpus")
    elif spec.gpus:
        chosen = settings({"PERSONALPOOL_GPU_MODELS": as_models(spec.gpus)})
    return chosen + profiles.base("pretend-gpus")


def _images_and_urls(spec: PoolSpec, facts: HostFacts) -> str:
    can_be_listed = not re.search(r"[\s,]", str(facts.root))
    if spec.stand_ins and not can_be_listed:
        raise OptionError(
            f"HTCondor can run no transfer plugin from {facts.root}, for its space or comma.",
            remedy="Choose another directory. For a temporary pool, set TMPDIR to one.",
        )
    wanted = {"PERSONALPOOL_APPTAINER": facts.has_apptainer, "PERSONALPOOL_URLS": spec.stand_ins}
    text = settings({key: "true" for key, applies in wanted.items() if applies})
    return text + profiles.base("apptainer") + (profiles.base("stand-ins") if can_be_listed else "")


def access_point(root: Path, config: Path) -> dict[str, object]:
    """The environment of a job that runs beside the schedd which has this config."""
    variables = {"CONDOR_CONFIG": str(config), "PATH": f"{root}/tools.d:{_PATH}"}
    return {"PERSONALPOOL_ACCESS_POINT": _environment(variables)}


def _environment(variables: Mapping[str, str]) -> str:
    """The variables as the value of a job's `Environment` attribute."""
    quoted = {name: value.replace("'", "''") for name, value in variables.items()}
    return literal(" ".join(f"{name}='{value}'" for name, value in quoted.items()))


def _jobs(spec: PoolSpec, facts: HostFacts) -> str:
    text = settings(access_point(facts.root, facts.root / "condor_config"))
    text += profiles.base("access-point")
    text += profiles.base("tokens") if spec.tokens else ""
    if spec.shared:
        text += settings({"PERSONALPOOL_FILESYSTEM": facts.filesystem_domain})
        text += profiles.base("shared")
    if spec.job_env:
        entries = " ".join(job_variable(name, value) for name, value in spec.job_env.items())
        text += settings({"PERSONALPOOL_JOB_ENV": f"$(PERSONALPOOL_JOB_ENV) {entries}"})
    if spec.has_fast_clock:
        text += settings({"PERSONALPOOL_CLOCK": spec.clock}) + profiles.base("fast-clock")
    return text
