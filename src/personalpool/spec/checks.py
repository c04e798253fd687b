"""Each function takes an option as a user gave it, and returns it as `PoolSpec` holds it."""

from __future__ import annotations

import ipaddress
import os
import re
import textwrap
from collections.abc import Mapping, Sequence

from personalpool.errors import OptionError
from personalpool.slot.gpus import MODELS, parse_models
from personalpool.spec import language, textfile, units
from personalpool.spec.names import did_you_mean

StrPath = str | os.PathLike[str]

_MOST_GPUS = 256


def config(settings: Mapping[str, object]) -> dict[str, str]:
    if not isinstance(settings, Mapping):
        raise OptionError("config must be a mapping.", remedy="Pass text as raw_config.")
    return {
        language.check_key(key): language.as_text(key, value) for key, value in settings.items()
    }


def job_env(variables: Mapping[str, object]) -> dict[str, str]:
    if not isinstance(variables, Mapping):
        raise OptionError("job_env must be a mapping.", remedy='Write it like {"NAME": "value"}.')
    texts = {name: "" if value is None else str(value) for name, value in variables.items()}
    for name, text in texts.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", str(name), re.ASCII):
            raise OptionError(
                f"job_env: {name!r} is not a variable's name.", remedy="Use letters, digits and _."
            )
        if re.search(r"[\0\r\n\ud800-\udfff]", text):
            what = f"job_env: the value of {name} has a line break, or is not text."
            raise OptionError(what, remedy="HTCondor cannot pass that on. Remove it.")
    return texts


def gpus(value: int | str) -> int | str:
    if not re.search("[a-z]", str(value), re.IGNORECASE) or not isinstance(value, str):
        return units.count(value, "gpus", most=_MOST_GPUS)
    try:
        models = parse_models(value)
    except KeyError as error:
        nearest = did_you_mean(error.args[0], MODELS)
        raise OptionError(
            f"gpus: {value!r} is neither a whole number nor a list of known models.",
            remedy=(f"Did you mean {nearest}? " if nearest else "")
            + f"Write it like 2 or 2xA100, with {', '.join(MODELS)}.",
        ) from None
    units.count(sum(count for count, _ in models), "gpus", most=_MOST_GPUS)
    return ",".join(f"{count}x{model}" for count, model in models)


def stand_ins(given: Mapping[str, StrPath]) -> dict[str, str]:
    remedy = "Give a URL's start and a local path, like osdf:///ospool/me=data."
    if not isinstance(given, Mapping):
        raise OptionError("stand_ins must be a mapping.", remedy=remedy)
    paths = {prefix: os.path.abspath(os.path.expanduser(path)) for prefix, path in given.items()}
    for prefix, path in paths.items():
        if not re.match(r"[a-z][a-z0-9+.-]*://|/[^/]", str(prefix)):
            raise OptionError(
                f"The stand-in's prefix {prefix!r} is not a URL, nor an absolute path.",
                remedy=remedy,
            )
        if not os.path.exists(path):
            what = f"The stand-in for {prefix} does not exist: {path}."
            raise OptionError(what, remedy="Make it, or correct the path.")
    return paths


def shared(paths: Sequence[StrPath]) -> list[str]:
    remedy = 'Write it like ["/home"].'
    if not isinstance(paths, (list, tuple)):
        raise OptionError("shared must be a list of paths.", remedy=remedy)
    for path in paths:
        if not isinstance(path, (str, os.PathLike)) or not os.path.isabs(path):
            raise OptionError(f"shared: {path!r} is not an absolute path.", remedy=remedy)
    return [os.path.normpath(path) for path in paths]


def raw_config(text: str) -> str:
    if not isinstance(text, str):
        raise OptionError("raw_config must be text.", remedy="Pass a mapping as config.")
    return textwrap.dedent(textfile.normalize(language.as_text("raw_config", text)))


def port(value: int | str | range) -> str:
    ports = units.ports(value)
    return f"{ports[0]}-{ports[-1]}" if len(ports) > 1 else str(ports[0])


def listen(value: str) -> str:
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


def parse_settings(pairs: list[str]) -> dict[str, str]:
    """KEY=VALUE arguments as a mapping."""
    for pair in pairs:
        if "=" not in pair:
            raise OptionError(f"{pair!r} is not a setting.", remedy="Write it as KEY=VALUE.")
    return {key.strip(): value for key, _, value in (pair.partition("=") for pair in pairs)}
