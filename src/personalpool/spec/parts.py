"""The options that name a pool's parts: its schedds, its machines and its token services."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypedDict

from personalpool.errors import OptionError
from personalpool.spec import checks, units
from personalpool.spec.names import unknown_key

MOST_SCHEDDS, MOST_MACHINES, MOST_TOKENS = 20, 64, 20  # each daemon takes about 4 MB

PROFILES_GPUS = "profile"  # as a kind's `gpus`, it stands for the GPUs that the profile pretends

# `outage` and `logs` take these words too.
_RESERVED = {
    *("master", "collector", "negotiator", "schedd", "startd", "shadow", "starter", "credd"),
    *("procd", "keeper", "shared_port", "localhost"),
}
_SET_BY_THE_STARTD = {
    *("cpus", "memory", "disk", "gpus", "name", "machine", "myaddress", "mytype", "state"),
    *("activity", "requirements", "start", "rank", "slotid"),
}
_KEYWORDS = {"true", "false", "undefined", "error", "is", "isnt", "parent", "my", "target"}


class MachineOptions(TypedDict, total=False):
    """One kind of machine. Without `gpus` it has none, and its other sizes are the profile's."""

    cpus: int | str
    memory: units.Size
    disk: units.Size
    gpus: int | str
    count: int
    attributes: Mapping[str, Any]


def schedds(names: Iterable[str]) -> list[str]:
    return _checked_names(names, "schedds", MOST_SCHEDDS, '["ap1", "ap2"]')


def tokens(services: Iterable[str]) -> list[str]:
    return _checked_names(services, "tokens", MOST_TOKENS, '["scitokens"]')


def _checked_names(names: Iterable[str], option: str, most: int, example: str) -> list[str]:
    if not isinstance(names, (list, tuple)):
        raise OptionError(f"{option} must be a list of names.", remedy=f"Write it like {example}.")
    if len(names) > most:
        raise OptionError(
            f"{option}: a pool has at most {most}.",
            remedy=f"Remove {len(names) - most} of the names.",
        )
    require_distinct([_name(name, option) for name in names])
    return list(names)


def _name(name: object, option: str) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][\w-]{0,29}", name, re.ASCII):
        remedy = "Use up to 30 letters, digits, '_' and '-', with a letter first."
        raise OptionError(f"{option}: {name!r} is not a name.", remedy=remedy)
    if name.lower().removeprefix("condor_") in _RESERVED:
        what = f"{option}: {name!r} is the name of a daemon, or is reserved."
        raise OptionError(what, remedy=f"Choose another, like '{name}1'.")
    return name


def require_distinct(names: Iterable[str]) -> None:
    """Refuse names that differ only in case, which HTCondor ignores."""
    seen = set()
    for name in names:
        if name.lower() in seen:
            what = f"Two parts of the pool have the name {name!r}."
            raise OptionError(what, remedy="Rename one.")
        seen.add(name.lower())


def machines(kinds: Mapping[str, MachineOptions]) -> dict[str, dict[str, Any]]:
    if not isinstance(kinds, Mapping):
        remedy = 'Write it like {"gpu": {"cpus": 16, "gpus": "4xA100"}}.'
        raise OptionError("machines must be a mapping.", remedy=remedy)
    checked = {_name(kind, "machines"): _machine(kind, given) for kind, given in kinds.items()}
    total = sum(options.get("count", 1) for options in checked.values())
    if total > MOST_MACHINES:
        raise OptionError(
            f"machines: a pool has at most {MOST_MACHINES}.",
            remedy=f"Lower the counts, which add up to {total}.",
        )
    return checked


def _machine(kind: str, given: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise OptionError(f"machines.{kind} must be a mapping.", remedy='Give it {"cpus": 4}.')
    checked = {}
    for key, value in given.items():
        if key not in MachineOptions.__annotations__:
            raise unknown_key(f"machines.{kind}", key, MachineOptions.__annotations__)
        try:
            if value is not None:
                checked[key] = _CHECKS[key](value)
        except OptionError as error:
            raise OptionError(f"machines.{kind}.{error.what}", remedy=error.remedy) from None
    return checked


def attributes(given: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise OptionError("attributes: it must be a mapping.", remedy='Give {"HasAvx": True}.')
    for name in given:
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII) or name.lower() in _KEYWORDS:
            remedy = "Use letters, digits and '_', as in HasAvx, and no keyword of ClassAds."
            raise OptionError(f"attributes: {name!r} is not a name.", remedy=remedy)
        if name.lower() in _SET_BY_THE_STARTD:
            remedy = "Leave it out. Sizes have keys of their own: cpus, memory, disk and gpus."
            raise OptionError(f"attributes.{name}: the machine sets it itself.", remedy=remedy)
    return {name: _value(name, value) for name, value in given.items()}


def _value(name: str, value: object) -> object:
    if isinstance(value, (list, tuple)):
        return [_value(name, item) for item in value]
    # The syntax in which the startd reads them has no way to write these.
    if isinstance(value, str) and value.isprintable() and not re.search(r'\\("|$)', value):
        return value
    if isinstance(value, (int, float)) and math.isfinite(value) and abs(value) < 2**63:
        return value
    raise OptionError(
        f"attributes.{name}: {value!r} cannot be advertised.",
        remedy="Give a number, a bool, a list, or one line of text with no backslash at its end or"
        " before a quote.",
    )


_CHECKS: dict[str, Any] = {
    "cpus": lambda value: units.count(value, "cpus", 1),
    "memory": units.size_mib,
    "disk": lambda value: units.size_mib(value, "disk"),
    "gpus": lambda value: value if value == PROFILES_GPUS else checks.gpus(value),
    "count": lambda value: units.count(value, "count", 1, MOST_MACHINES),
    "attributes": attributes,
}


def hosts(kinds: Mapping[str, Mapping[str, Any]]) -> Iterator[tuple[str, str]]:
    """The name of each machine, with its kind."""
    for kind, options in kinds.items():
        count = options.get("count", 1)
        for number in range(1, count + 1):
            yield kind if count == 1 else f"{kind}-{number}", kind
