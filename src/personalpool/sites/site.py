"""What a profile says of its site. It is read from the config, with no daemon running."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from personalpool.errors import OptionError
from personalpool.htcondor import bindings
from personalpool.htcondor.config_reading import Setting
from personalpool.jobs.explain.reasons import TooLarge
from personalpool.slot import gpus, hiding, setup
from personalpool.spec import language, machines, profiles
from personalpool.spec.names import did_you_mean
from personalpool.spec.pool_spec import PoolSpec

# A profile's machines are examples. A request beyond these sizes, and far beyond the profile's own,
# is a slip all the same, such as a number of bytes where HTCondor takes MB.
_LARGEST = {"cpus": 1024, "gpus": 32, "memory": 3 * 2**20, "disk": 100 * 2**20}
_FAR_BEYOND = 4  # times
_HARDWARE = re.compile(r"cpus|memory|disk|(available)?gpus(_\w+)?|cuda\w+")
_UNLIMITED = 2**30  # a size that the config leaves open
_RESOURCE = re.compile(r"MACHINE_RESOURCE_(?!NAMES$)(?:INVENTORY_)?(\w+)")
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
        self._refuse_mistyped_settings(
            [each.key.upper() for each in settings if each.layer not in _OUR_LAYERS]
        )

    def _refuse_mistyped_settings(self, keys: list[str]) -> None:
        known = set(re.findall(r"^PERSONALPOOL_\w+", profiles.read(profiles.SITE), re.MULTILINE))
        for key in keys:
            is_unknown = key.startswith("PERSONALPOOL_") and key not in known
            if is_unknown and (near := did_you_mean(key, known, 0.95)):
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
        """Whether jobs at the site may see this path."""
        if self.value("PERSONALPOOL_SHARED") == "unknown" and not os.path.exists(path):
            return not any(setup.is_within(path, folder) for folder in hiding.PRIVATE)
        return any(setup.is_within(path, folder) for folder in self.shared)

    @functools.cached_property
    def known_attributes(self) -> set[str]:
        """The machine attributes, in lower case, of which the profile has every value.

        Its machines are only examples, so the profile has to say which these are. A size, a GPU or
        a driver is never among them.
        """
        names = ["OpSys", "FileSystemDomain", "HasFileTransfer"]
        # What a shipped site says of its own machines does not hold for those that replace them.
        if not (self.spec.machines and profiles.machines_file(self.spec.profile or profiles.SITE)):
            names += self.listed("PERSONALPOOL_KNOWN_ATTRS")
        return {name.lower() for name in names if not _HARDWARE.fullmatch(name.lower())}

    @functools.cached_property
    def attribute_names(self) -> list[str]:
        return sorted({name for ad in self.machines for name in ad})

    @functools.cached_property
    def machines(self) -> list[Any]:
        """A ClassAd for each kind of machine, made of the settings that its startd would get."""
        kinds = machines.kinds(self.spec).values()
        if not kinds:
            return [_machine_ad(self._values)]
        return [_machine_ad(self._over_the_config(machines.kind_settings(kind))) for kind in kinds]

    def _over_the_config(self, settings: Mapping[str, str]) -> dict[str, str]:
        """The config with these settings last. They use no macro but themselves and DOLLAR."""
        values = dict(self._values)
        for key, text in settings.items():
            values[key.upper()] = text.replace(f"$({key})", self.value(key)).replace(
                "$(DOLLAR)", "$"
            )
        return values


def is_beyond_any_site(request: TooLarge) -> bool:
    return request.wanted > max(_LARGEST[request.resource], _FAR_BEYOND * request.most)


def _machine_ad(config: Mapping[str, str]) -> Any:
    """What a startd would advertise, as far as its config says. The keys are in upper case."""

    def setting(key: str) -> str:
        return config.get(f"STARTD.{key.upper()}") or config.get(key.upper(), "")

    texts = {
        "OpSys": '"LINUX"',
        "Arch": language.literal(setting("ARCH")),
        "HasFileTransfer": "true",
    }
    for name in language.split_list(setting("STARTD_ATTRS")):
        texts[name] = setting(machines.ATTRIBUTE_PREFIX + name) or setting(name)
    for name, amount in _resources(config).items():
        texts[name] = amount if amount.isdecimal() else "undefined"
    for size, key in machines.SIZE_SETTINGS.items():
        texts[size.capitalize()] = setting(key) or str(_UNLIMITED)
    texts["Disk"] = f"({texts['Disk']}) * 1024"  # in KiB
    # A kind may state its GPUs' true figures, as in GPUs_Capability. They win over the model's.
    figures = "".join(
        f"; {name.removeprefix('GPUs_')} = {text}"
        for name, text in texts.items()
        if name.startswith("GPUs_") and text
    )
    devices = _gpu_ads(setting(machines.GPU_SETTING), figures)
    texts["GPUs"] = str(len(devices))
    texts["AvailableGPUs"] = "{" + ", ".join(devices) + "}"
    texts["FileSystemDomain"] = language.literal(setting("FILESYSTEM_DOMAIN"))

    ad = bindings.classad().ClassAd()
    for name, text in texts.items():
        if (value := expression(text)) is not None:
            ad[name] = value
    return ad


def _resources(config: Mapping[str, str]) -> dict[str, str]:
    """The custom resources but GPUs. Each has an amount, a list, or a program that counts it."""
    matches = ((_RESOURCE.fullmatch(key), value) for key, value in config.items() if value)
    return {key[1]: value for key, value in matches if key and key[1] != "GPUS"}


def _gpu_ads(models: str, figures: str) -> list[str]:
    try:
        counted = gpus.parse_models(models) if models else []
    except KeyError:  # the startd reports an unknown model
        return []
    return [
        f"[ {gpus.properties(model)}{figures} ]" for count, model in counted for _ in range(count)
    ]


def expression(text: str) -> Any:
    """The parsed ClassAd expression, or None if the text is not one."""
    classad = bindings.classad()
    try:
        return classad.ExprTree(text) if text else None
    except (ValueError, RuntimeError, getattr(classad, "ClassAdException", ValueError)):
        return None
