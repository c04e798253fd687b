"""`PoolSpec`: all that a user asked of a pool, as one checked value.

Keywords, flags, marks and the options that a pool remembers all become one. To add an option,
give it a field and a keyword here, render it in `layers.py`, and list its flag in
`cli/pool_flags.py`.
"""

from __future__ import annotations

import dataclasses
import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict, TypeVar

from personalpool.errors import OptionError
from personalpool.spec import checks, parts, profiles, textfile, units
from personalpool.spec.checks import StrPath as StrPath

FASTEST_CLOCK = 120  # the highest rate at which the soak test is clean
SIZES = ("cpus", "memory", "disk", "gpus")  # of the default machine

_Function = TypeVar("_Function", bound=Callable[..., Any])
FOR_VISITS = "# `pool debug` has started this pool."  # in the raw_config of that run


class KeywordOptions(TypedDict, total=False):
    """What users may give for the fields of `PoolSpec`. None is the same as not given."""

    profile: StrPath | None
    runtime: StrPath | int | None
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
    schedds: Sequence[str] | None
    machines: Mapping[str, parts.MachineOptions] | None
    tokens: Sequence[str] | None
    shared: Sequence[StrPath] | None


class PoolOptions(KeywordOptions, total=False):
    """Adds the two options that `PersonalPool()` also takes by position."""

    config: Mapping[str, Any] | None
    raw_config: StrPath | None


class StartOptions(PoolOptions, total=False):
    """Adds the options that describe only one object's way of starting the pool."""

    detach: bool
    use_config: bool
    start_timeout: units.Duration
    stop_timeout: units.Duration


def _checked_by(check: Callable[[Any], object]) -> Any:
    return dataclasses.field(default=None, metadata={"check": check})


@dataclass(frozen=True)
class PoolSpec:
    """A field that is None was not given. Each is stored under its name, so none may be renamed."""

    profile: str | None = _checked_by(lambda value: profiles.resolve(os.fspath(value)))
    runtime: str | None = _checked_by(
        lambda value: str(value) if type(value) is int else os.fspath(value)
    )
    cpus: int | None = _checked_by(lambda value: units.count(value, "cpus"))
    memory: int | None = _checked_by(units.size_mib)  # MiB
    disk: int | None = _checked_by(lambda value: units.size_mib(value, "disk"))  # MiB
    gpus: int | str | None = _checked_by(checks.gpus)  # a number, or models like "2xA100,1xT4"
    port: str | None = _checked_by(checks.port)
    listen: str | None = _checked_by(checks.listen)
    ttl: float | None = _checked_by(lambda value: units.seconds(value, "ttl"))
    job_env: dict[str, str] | None = _checked_by(checks.job_env)
    clock: int | None = _checked_by(lambda value: units.count(value, "clock", 1, FASTEST_CLOCK))
    stand_ins: dict[str, str] | None = _checked_by(checks.stand_ins)
    schedds: list[str] | None = _checked_by(parts.schedds)
    machines: dict[str, dict[str, Any]] | None = _checked_by(parts.machines)
    tokens: list[str] | None = _checked_by(parts.tokens)
    shared: list[str] | None = _checked_by(checks.shared)
    config: dict[str, str] | None = _checked_by(checks.config)
    raw_config: str | None = _checked_by(checks.raw_config)
    raw_config_file: str | None = _checked_by(str)  # where raw_config came from, for messages
    # A worker's.
    head: str | None = _checked_by(str)  # "ip:port"
    worker_name: str | None = _checked_by(str)
    idle_timeout: float | None = _checked_by(lambda value: units.seconds(value, "idle timeout"))

    @classmethod
    def parse(cls, **given: Any) -> PoolSpec:
        """Raises `OptionError` for a value that makes no sense."""
        values: dict[str, Any] = {k: v for k, v in given.items() if v is not None}
        if isinstance(file := values.get("raw_config"), os.PathLike):
            values["raw_config"] = textfile.read(file, "config file")
            values["raw_config_file"] = os.path.abspath(file)
        check = {field.name: field.metadata["check"] for field in dataclasses.fields(cls)}
        return cls(**{name: check[name](value) for name, value in values.items()}).consistent()

    def consistent(self) -> PoolSpec:
        """Return this spec, or raise `OptionError` for options that exclude each other."""
        kinds = self.machines or {}
        if kinds and (sizes := [name for name in SIZES if getattr(self, name) is not None]):
            raise OptionError(
                f"machines replaces the default machine, so {' and '.join(sizes)} cannot be given.",
                remedy="Give each kind of machine its own. `machines={}` brings back the default.",
            )
        numbered = [name for name, kind in parts.hosts(kinds) if name != kind]
        parts.require_distinct([*(self.schedds or ()), *kinds, *numbered])
        return self

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> PoolSpec:
        """A key that only a later release knows is passed over."""
        return cls(**{field.name: stored.get(field.name) for field in dataclasses.fields(cls)})

    def to_json(self) -> dict[str, Any]:
        """The fields that were given."""
        return {name: value for name, value in vars(self).items() if value is not None}

    @property
    def is_for_visits(self) -> bool:
        return FOR_VISITS in (self.raw_config or "")

    @property
    def has_fast_clock(self) -> bool:
        return (self.clock or 1) > 1

    @property
    def path_stand_ins(self) -> dict[str, str]:
        """The stand-ins for absolute paths, without those for URLs."""
        stand_ins = self.stand_ins or {}
        return {prefix: local for prefix, local in stand_ins.items() if prefix.startswith("/")}

    def without(self, fields: Collection[str]) -> PoolSpec:
        blanks: dict[str, Any] = dict.fromkeys(fields)
        return dataclasses.replace(self, **blanks)

    def over(self, remembered: PoolSpec) -> PoolSpec:
        """These options, with the remembered ones where none is given. Settings merge by key."""
        changes = self.to_json()
        if self.raw_config is not None:
            changes["raw_config_file"] = self.raw_config_file
        if self.machines:
            remembered = remembered.without(SIZES)
        for name, given in changes.items():
            if given and isinstance(given, dict) and name != "machines":
                replaced = {_key(name, key) for key in given}
                earlier = getattr(remembered, name) or {}
                kept = {
                    key: value for key, value in earlier.items() if _key(name, key) not in replaced
                }
                changes[name] = kept | given
        return dataclasses.replace(remembered, **changes)

    def differences(self, running: PoolSpec) -> list[str]:
        """One line for each given option that a pool with the spec `running` does not have."""
        running = running.over(PoolSpec(profile="default", raw_config=""))
        lines = []
        for name, wanted in self.without(["raw_config_file"]).to_json().items():
            actual = getattr(running, name)
            if isinstance(wanted, dict) and name != "machines":
                have = {_key(name, key): value for key, value in (actual or {}).items()}
                prefix = "" if name == "config" else f"{name} "
                lines += [
                    _difference(prefix + key, have.get(_key(name, key)), value)
                    for key, value in wanted.items()
                    if have.get(_key(name, key)) != value
                ]
            elif wanted != actual and name == "raw_config":
                lines.append("config file: its text differs")
            elif wanted != actual and (wanted not in ([], {}) or actual):
                lines.append(_difference(name, actual, wanted))
        return lines


def _key(field: str, key: str) -> str:
    """The key as it is compared. The names of HTCondor's settings ignore case."""
    return key.upper() if field == "config" else key


def _difference(name: str, actual: object, wanted: object) -> str:
    return f"{name}: {'not set' if actual is None else actual} now, {wanted} asked for"


def spelled_out(function: _Function) -> _Function:
    """Show `**options` to `help()` and to mocks as the keywords that it stands for."""
    signature = inspect.signature(function)
    *named, options = signature.parameters.values()
    keywords = [
        options.replace(name=name, kind=options.KEYWORD_ONLY, default=None, annotation=hint)
        for name, hint in KeywordOptions.__annotations__.items()
    ]
    vars(function)["__signature__"] = signature.replace(parameters=[*named, *keywords])
    return function
