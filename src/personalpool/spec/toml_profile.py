"""A profile that is a TOML file of options. It is read anew at each start."""

from __future__ import annotations

import dataclasses
import os
import re
from typing import Any

from personalpool.errors import OptionError
from personalpool.spec import profiles
from personalpool.spec.names import unknown_key
from personalpool.spec.pool_spec import KeywordOptions, PoolSpec

_KEYS = (*KeywordOptions.__annotations__, "config")
_TEXT_KEYS = ("profile", "runtime", "listen")


def beneath(spec: PoolSpec) -> PoolSpec:
    """`spec`, with the options of its profile where it gives none."""
    if spec.profile and profiles.is_toml(spec.profile):
        spec = spec.over(_read(spec.profile))
    return spec.consistent()


def options(path: str) -> dict[str, Any]:
    """The options in the file, as keywords."""
    return _read(path).to_json()


def _read(path: str) -> PoolSpec:
    text, table = profiles.read_toml(path)
    values: dict[str, Any] = {}
    for key, value in table.items():
        try:
            values |= _parse(key, value, os.path.dirname(path)).to_json()
            PoolSpec(**values).consistent()
        except OptionError as error:
            place = f"{path}, line {_line_of(error.what, key, text)}"
            raise OptionError(f"{place}: {error.what}", error.details, error.remedy) from None
    return dataclasses.replace(PoolSpec(**values), profile=None)


def _parse(key: str, value: Any, folder: str) -> PoolSpec:
    """A relative path in the file is relative to the file."""
    if key not in _KEYS:
        raise unknown_key("", key, _KEYS)
    if key in _TEXT_KEYS and not isinstance(value, str):
        raise OptionError(f"{key}: {value!r} is not text.", remedy="Put it in quotes.")
    if key == "profile":
        value = profiles.base_of(value, folder)
    elif key == "runtime" and "/" in value:
        value = os.path.join(folder, os.path.expanduser(value))
    elif key == "stand_ins" and isinstance(value, dict):
        value = {
            prefix: os.path.join(folder, os.path.expanduser(str(path)))
            for prefix, path in value.items()
        }
    elif key == "config" and isinstance(value, dict):
        value = _flattened(value)
    return PoolSpec.parse(**{key: value})


def _flattened(table: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """TOML takes a setting like SCHEDD.NAME for a table."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def _line_of(message: str, key: str, text: str) -> int:
    """Find the line that an error is about, since the TOML parser keeps no line numbers.

    A message begins with a key's path, like machines.gpu.cpus.
    """
    path = re.match(rf"{re.escape(key)}[\w.-]*", message)
    quoted = re.findall(r"'([^']+)'", message)[:1]
    position = 0
    for step in [*(path[0].split(".") if path else [key]), *quoted]:
        pattern = re.compile(rf"^[^#\n]*?(?<![\w-])({re.escape(step)})(?![\w-])", re.MULTILINE)
        if found := pattern.search(text, text.rfind("\n", 0, position) + 1):
            position = found.start(1)
    return text.count("\n", 0, position) + 1
