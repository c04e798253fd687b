"""What a user asked of a pool: checked once, then remembered in the pool's directory."""

from __future__ import annotations

import dataclasses
import ipaddress
import os
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from personalpool.config import units
from personalpool.deferred import Deferred
from personalpool.errors import OptionError

if TYPE_CHECKING:
    import textwrap

    from personalpool.config import language, profiles, textfile
    from personalpool.slot import gpus
else:
    textwrap = Deferred("textwrap")
    language = Deferred("personalpool.config.language")
    profiles = Deferred("personalpool.config.profiles")
    textfile = Deferred("personalpool.config.textfile")
    gpus = Deferred("personalpool.slot.gpus")

FASTEST_CLOCK = 120  # the highest rate at which the soak test is clean

_MOST_GPUS = 256

StrPath = str | os.PathLike[str]


class PoolOptions(TypedDict, total=False):
    """The options that describe a pool, and that it remembers. None is the same as not given."""

    config: Mapping[str, Any] | None
    raw_config: StrPath | None
    profile: StrPath | None
    runtime: StrPath | None
    cpus: int | str | None
    memory: units.Size | None
    disk: units.Size | None
    gpus: int | str | None
    port: int | str | range | None
    listen: str | None
    ttl: units.Duration | None
    job_env: Mapping[str, Any] | None
    clock: int | str | None
    stand_ins: Mapping[str, StrPath] | None


class StartOptions(PoolOptions, total=False):
    """With the options that describe only one object's way of starting it."""

    detach: bool
    use_config: bool
    start_timeout: units.Duration
    stop_timeout: units.Duration


# The key of each option in pool.json and state.json, and the field that it fills.
_STORED = {
    "profile": "profile",
    "runtime": "runtime",
    "cpus": "cpus",
    "memory": "memory",
    "disk": "disk",
    "gpus": "gpus",
    "port": "port",
    "listen": "listen",
    "ttl": "ttl",
    "job_env": "job_env",
    "clock": "clock",
    "stand_ins": "stand_ins",
    "config": "config",
    "raw_config": "raw_config",
    "raw_config_file": "raw_config_file",
    "head": "head",
    "worker_name": "worker_name",
    "idle_timeout": "idle_timeout",
}
_MERGED = ("job_env", "stand_ins")


@dataclass(frozen=True)
class Options:
    """A field that is None was not given."""

    profile: str | None = None
    runtime: str | None = None
    cpus: int | None = None
    memory: int | None = None  # MiB
    disk: int | None = None  # MiB
    gpus: int | str | None = None  # a number, or pretend ones such as "2xA100,1xT4"
    port: str | None = None
    listen: str | None = None
    ttl: float | None = None
    job_env: dict[str, str] | None = None
    clock: int | None = None  # how many times as fast as the real one the daemons' clock runs
    stand_ins: dict[str, str] | None = None
    config: dict[str, str] | None = None
    raw_config: str | None = None
    raw_config_file: str | None = None  # where raw_config came from, for messages
    head: str | None = None  # a worker's head, as "ip:port"
    worker_name: str | None = None
    idle_timeout: float | None = None

    @classmethod
    def parse(cls, **given: Any) -> Options:
        values: dict[str, Any] = {k: v for k, v in given.items() if v is not None}
        if isinstance(file := values.get("raw_config"), os.PathLike):
            values["raw_config"] = textfile.read(file, "config file")
            values["raw_config_file"] = os.path.abspath(file)
        for field, value in values.items():
            values[field] = _PARSERS.get(field, str)(value)
        return cls(**values)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Options:
        """A key that only a later release knows is passed over."""
        return cls(**{field: stored.get(key) for key, field in _STORED.items()})

    def to_json(self) -> dict[str, Any]:
        values = {key: getattr(self, field) for key, field in _STORED.items()}
        return {key: value for key, value in values.items() if value is not None}

    @property
    def has_fast_clock(self) -> bool:
        return (self.clock or 1) > 1

    def without(self, fields: Collection[str]) -> Options:
        blanks: dict[str, Any] = dict.fromkeys(fields)
        return dataclasses.replace(self, **blanks)

    def given(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def over(self, remembered: Options) -> Options:
        """These options, with the remembered ones where none is given. Mappings merge by key."""
        merged = dataclasses.replace(remembered, **self.given())
        if self.raw_config is not None:
            merged = dataclasses.replace(merged, raw_config_file=self.raw_config_file)
        if self.config and remembered.config:
            new = {key.upper() for key in self.config}
            kept = {k: v for k, v in remembered.config.items() if k.upper() not in new}
            merged = dataclasses.replace(merged, config=kept | self.config)
        for field in _MERGED:
            if (given := getattr(self, field)) and (earlier := getattr(remembered, field)):
                merged = dataclasses.replace(merged, **{field: earlier | given})
        return merged

    def differences(self, running: Options) -> list[str]:
        """One line for each given option that a pool with `running` options does not have."""
        lines = []
        for field, wanted in self.given().items():
            actual = getattr(running, field)
            if field == "config":
                have = {key.upper(): value for key, value in (actual or {}).items()}
                lines += [
                    _difference(key, have.get(key.upper()), value)
                    for key, value in wanted.items()
                    if have.get(key.upper()) != value
                ]
            elif field in _MERGED:
                if not wanted.items() <= (actual or {}).items():
                    lines.append(_difference(field, actual, wanted))
            elif field == "raw_config":
                lines += ["config file: its text differs"] if wanted != (actual or "") else []
            elif field == "profile":
                actual = actual or "default"
                lines += [_difference(field, actual, wanted)] if wanted != actual else []
            elif field != "raw_config_file" and wanted != actual:
                lines.append(_difference(field, actual, wanted))
        return lines


def _difference(name: str, actual: object, wanted: object) -> str:
    return f"{name}: {'not set' if actual is None else actual} now, {wanted} asked for"


def _config(config: Mapping[str, object]) -> dict[str, str]:
    if not isinstance(config, Mapping):
        raise OptionError("config must be a mapping.", remedy="Pass text as raw_config.")
    return {language.check_key(key): language.as_text(key, value) for key, value in config.items()}


def _job_env(variables: Mapping[str, object]) -> dict[str, str]:
    if not isinstance(variables, Mapping):
        raise OptionError("job_env must be a mapping.", remedy='Write it like {"NAME": "value"}.')
    texts = {name: "" if value is None else str(value) for name, value in variables.items()}
    for name, text in texts.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII):
            raise OptionError(f"job_env: {name!r} is not a variable's name.", remedy="Rename it.")
        if re.search(r"[\0\r\n\ud800-\udfff]", text):
            what = f"job_env: the value of {name} has a line break, or is not text."
            raise OptionError(what, remedy="HTCondor cannot pass that on. Remove it.")
    return texts


def _gpus(value: int | str) -> int | str:
    if not re.search("[a-z]", str(value), re.IGNORECASE) or not isinstance(value, str):
        return units.count(value, "gpus", most=_MOST_GPUS)
    try:
        models = gpus.parse(value)
    except KeyError:
        raise OptionError(
            f"gpus: {value!r} is neither a whole number nor a list of known models.",
            remedy=f"Write it like 2 or 2xA100, with {', '.join(gpus.MODELS)}.",
        ) from None
    units.count(sum(count for count, _ in models), "gpus", most=_MOST_GPUS)
    return ",".join(f"{count}x{model}" for count, model in models)


def _stand_ins(given: Mapping[str, StrPath]) -> dict[str, str]:
    remedy = "Give a URL's start and a local path, like osdf:///ospool/me=data."
    if not isinstance(given, Mapping):
        raise OptionError("stand_ins must be a mapping.", remedy=remedy)
    paths = {prefix: os.path.abspath(os.path.expanduser(path)) for prefix, path in given.items()}
    for prefix, path in paths.items():
        if not re.match(r"[a-z][a-z0-9+.-]*://|/", str(prefix)):
            raise OptionError(f"The stand-in's prefix {prefix!r} is not a URL.", remedy=remedy)
        if not os.path.exists(path):
            what = f"The stand-in for {prefix} does not exist: {path}."
            raise OptionError(what, remedy="Make it, or correct the path.")
    return paths


def _raw_config(text: str) -> str:
    if not isinstance(text, str):
        raise OptionError("raw_config must be text.", remedy="Pass a mapping as config.")
    return textwrap.dedent(textfile.normalize(language.as_text("raw_config", text)))


def _port(value: int | str | range) -> str:
    ports = units.ports(value)
    return f"{ports[0]}-{ports[-1]}" if len(ports) > 1 else str(ports[0])


def _listen(value: str) -> str:
    try:
        address = ipaddress.IPv4Address(str(value).strip())
    except ValueError:
        address = None
    if address is None or address.is_unspecified or address.is_multicast:
        raise OptionError(
            f"listen: {value!r} is not the IPv4 address of one interface.",
            remedy="Give the address at which workers reach this machine, like 10.0.0.5"
            " (`hostname -I` lists them). The port is a separate option.",
        )
    return str(address)


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "profile": lambda value: profiles.resolve(os.fspath(value)),
    "runtime": os.fspath,
    "cpus": lambda value: units.count(value, "cpus"),
    "memory": units.size_mib,
    "disk": lambda value: units.size_mib(value, "disk"),
    "gpus": _gpus,
    "stand_ins": _stand_ins,
    "port": _port,
    "listen": _listen,
    "ttl": lambda value: units.seconds(value, "ttl"),
    "job_env": _job_env,
    "clock": lambda value: units.count(value, "clock", 1, FASTEST_CLOCK),
    "config": _config,
    "raw_config": _raw_config,
    "idle_timeout": lambda value: units.seconds(value, "idle timeout"),
}


def parse_settings(pairs: list[str]) -> dict[str, str]:
    """KEY=VALUE arguments as a mapping."""
    for pair in pairs:
        if "=" not in pair:
            raise OptionError(f"{pair!r} is not a setting.", remedy="Write it as KEY=VALUE.")
    return {key.strip(): value for key, _, value in (pair.partition("=") for pair in pairs)}
