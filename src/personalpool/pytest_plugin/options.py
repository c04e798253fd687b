"""The options that a test gives its pool, by marks and by indirect parametrization."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pytest

_MERGED = ("config", "job_env", "stand_ins")


def for_test(item: pytest.Item) -> dict[str, Any]:
    """A parameter wins over a mark, and the closest mark over the others."""
    options: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("personal_pool"))):
        if marker.args:
            pytest.fail("personal_pool takes keyword options only, like cpus=4.", pytrace=False)
        options = merged(options, marker.kwargs)
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return merged(options, from_parameter(parameters.get("personal_pool")))


def from_parameter(parameter: object) -> Mapping[str, Any]:
    if parameter is None:
        return {}
    if not isinstance(parameter, Mapping):
        pytest.fail(
            f"The parameter {parameter!r} holds no options for a pool."
            ' Give a dict, like {"runtime": "23"}.',
            pytrace=False,
        )
    return parameter


def merged(options: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    result = {**options, **overrides}
    for name in _MERGED:
        if name in overrides:
            result[name] = {**(options.get(name) or {}), **(overrides[name] or {})}
    return result
