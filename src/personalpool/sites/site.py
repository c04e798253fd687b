"""What a profile says of its site. It is read from the config, with no daemon running."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from personalpool.errors import OptionError
from personalpool.htcondor import bindings
from personalpool.htcondor.config_reading import Setting
from personalpool.keeper.settings import Settings
from personalpool.slot import gpus, hiding, setup
from personalpool.spec import language, profiles
from personalpool.spec.names import did_you_mean
from personalpool.spec.pool_spec import PoolSpec

# The profile's sizes are pretend ones. No site has a machine with more than these.
_LARGEST = {"cpus": 1024, "gpus": 32, "memory": 3 * 2**20, "disk": 100 * 2**20}
_OUR_LAYERS = ("pool paths", "defaults", "options", "parts")


class Site:
    def __init__(self, settings: Sequence[Setting], spec: PoolSpec) -> None:
        """Raises `OptionError` for a setting of the profile's that would have no effect."""
        self.spec = spec
        self._values = {each.key.upper(): each.value for each in settings}
        self.job_attributes = self.listed("PERSONALPOOL_JOB_ATTRS")
        self.commands = re.findall(r"(\w+)\s*=", self.value("EXTENDED_SUBMIT_COMMANDS"))
        self.shared = [*self.listed("PERSONALPOOL_SHARED"), *(spec.shared or ())]
        limit = self.value("PERSONALPOOL_LARGEST_INPUT")
        self.largest_input_mb = int(limit) if limit.isdecimal() else 0
        self._check([each.key.upper() for each in settings if each.layer not in _OUR_LAYERS])

    def _check(self, keys: list[str]) -> None:
        known = set(re.findall(r"^PERSONALPOOL_\w+", profiles.read(profiles.SITE), re.MULTILINE))
        for key in keys:
            is_odd = key.startswith("PERSONALPOOL_") and key not in known
            if is_odd and (near := did_you_mean(key, known, 0.95)):
                raise OptionError(f"There is no setting {key}.", remedy=f"Did you mean {near}?")
        if expression(limit := self.value("PERSONALPOOL_MAX_RUN_TIME") or "0") is None:
            what = f"PERSONALPOOL_MAX_RUN_TIME: {limit!r} is not an expression."
            raise OptionError(what, remedy="Give a number of seconds, like 8 * 3600.")

    def value(self, key: str) -> str:
        return self._values.get(key.upper(), "")

    def listed(self, key: str) -> list[str]:
        return language.split_list(self.value(key))

    def has_setting(self, key: str) -> bool:
        return key.upper() in self._values

    def serves(self, url: str) -> bool:
        return setup.stand_in_for(url, self.spec.stand_ins or {}) is not None

    def shares(self, path: str) -> bool:
        """Whether jobs at the site may see it."""
        if self.value("PERSONALPOOL_SHARED") == "unknown" and not os.path.exists(path):
            return not any(setup.is_within(path, folder) for folder in hiding.PRIVATE)
        return any(setup.is_within(path, folder) for folder in self.shared)

    @functools.cached_property
    def known_attributes(self) -> set[str]:
        """Those of machines, in lower case, of which the profile has every value."""
        kinds = (self.spec.machines or {}).values()
        names = [name for kind in kinds for name in kind.get("attributes", ())]
        if not kinds:
            names += self.listed("PERSONALPOOL_KNOWN_ATTRS")
        if kinds or self.spec.gpus is not None:
            names.append("AvailableGPUs")
        return {name.lower() for name in (*names, "OpSys", "FileSystemDomain", "HasFileTransfer")}

    @functools.cached_property
    def attribute_names(self) -> list[str]:
        return sorted({name for ad in self.machines for name in ad})

    def is_beyond_doubt(self, resource: str, wanted: float) -> bool:
        """Whether a request that no machine here meets would meet none at the site."""
        is_described = self.spec.machines or getattr(self.spec, resource) is not None
        return bool(is_described) or wanted > _LARGEST[resource]

    @functools.cached_property
    def machines(self) -> list[Any]:
        """A ClassAd for each kind, with what the profile says of it."""
        if self.spec.machines:
            return [
                self._machine(
                    {name: language.literal(it) for name, it in kind.get("attributes", {}).items()},
                    {"gpus": 0, **kind},
                )
                for kind in self.spec.machines.values()
            ]
        kinds = Settings(self._values).profiles_machines() or {"": {}}
        return [self._machine(own, {}) for own in kinds.values()]

    def _machine(self, own: dict[str, str], sizes: dict[str, Any]) -> Any:
        ad, own_values = bindings.classad().ClassAd(), {it.upper(): own[it] for it in own}
        texts = {"OpSys": '"LINUX"', "Arch": '"X86_64"', "HasFileTransfer": "true"}
        for name in (*self.listed("STARTD_ATTRS"), *(own if sizes else ())):
            text = own_values.get(name.upper()) or self.value(f"STARTD.{name}") or self.value(name)
            texts[name] = text
        for name, key in (
            ("Cpus", "NUM_CPUS"),
            ("Memory", "MEMORY"),
            ("Disk", "PERSONALPOOL_DISK"),
        ):
            texts[name] = str(sizes.get(name.lower()) or self.value(key) or 2**30)
        texts["Disk"] = f"({texts['Disk']}) * 1024"
        models = own_values.get("GPU_MODELS") if self.spec.gpus is None else None
        devices = list(_devices(sizes.get("gpus", models or self.value("PERSONALPOOL_GPU_MODELS"))))
        texts |= {"GPUs": str(len(devices)), "AvailableGPUs": "{" + ", ".join(devices) + "}"}
        texts["FileSystemDomain"] = language.literal(self.value("STARTD.FILESYSTEM_DOMAIN"))
        for name, text in texts.items():
            if (value := expression(text)) is not None:
                ad[name] = value
        return ad


def _devices(models: int | str) -> Iterator[str]:
    text = gpus.as_models(models)
    with contextlib.suppress(KeyError):  # of which the startd complains
        for count, model in gpus.parse_models(text) if text else ():
            yield from [f"[ {gpus.facts(model)} ]"] * count


def expression(text: str) -> Any:
    """None if it cannot be parsed."""
    classad = bindings.classad()
    try:
        return classad.ExprTree(text) if text else None
    except (ValueError, RuntimeError, getattr(classad, "ClassAdException", ValueError)):
        return None
