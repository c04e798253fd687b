"""Which kinds of machine a pool has, and the settings that describe each.

Kinds are described in one way, as the option `machines`. A shipped site has its own in a TOML
profile beside its config file, such as configs/chtc.toml. The startds are configured with
`kind_settings`, and `pool check` makes its machine ads of the same settings.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from personalpool.slot.gpus import as_models
from personalpool.spec import language, parts, profiles, toml_profile
from personalpool.spec.pool_spec import PoolSpec

# The setting that holds each size. Memory and disk are in MiB.
SIZE_SETTINGS = {"cpus": "NUM_CPUS", "memory": "MEMORY", "disk": "PERSONALPOOL_DISK"}
GPU_SETTING = "PERSONALPOOL_GPU_MODELS"
# With this prefix, an attribute cannot be taken for a setting of the same name.
ATTRIBUTE_PREFIX = "SLOT1_"


def kinds(spec: PoolSpec) -> dict[str, dict[str, Any]]:
    """The user's kinds, or else those of the shipped site that the profile builds on.

    The result is empty for a pool that has only the default machine, as every worker has.
    """
    if spec.machines:
        return spec.machines
    file = profiles.machines_file(spec.profile) if spec.profile and not spec.head else None
    if file is None:
        return {}
    shipped: dict[str, dict[str, Any]] = toml_profile.options(str(file))["machines"]
    if spec.gpus is None:
        return shipped
    # The option has replaced the profile's GPUs, and it holds for every kind.
    return {name: kind | {"gpus": parts.PROFILES_GPUS} for name, kind in shipped.items()}


def kind_settings(kind: Mapping[str, Any]) -> dict[str, str]:
    """The settings in which a machine of this kind differs from the pool's config."""
    values = {key: str(kind[size]) for size, key in SIZE_SETTINGS.items() if size in kind}
    gpus = kind.get("gpus", 0)
    if gpus != parts.PROFILES_GPUS:
        values[GPU_SETTING] = as_models(gpus)
    attributes = kind.get("attributes", {})
    for name, value in attributes.items():
        values[ATTRIBUTE_PREFIX + name] = language.literal(value)
    values["STARTD_ATTRS"] = " ".join(["$(STARTD_ATTRS)", *attributes])
    return values
