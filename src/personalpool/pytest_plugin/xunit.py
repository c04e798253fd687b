"""Giving a pool to `setUpClass`, `setup_method` and their kin, which cannot ask for a fixture.

pytest wraps each of them in a fixture of its own. A fixture that has the pool goes before that.
"""

from __future__ import annotations

import re

import pytest

_WRAPPER = re.compile(
    r"_(?:xunit|unittest)_setup_?(module|class|method|function)_fixture", re.IGNORECASE
)
_WIDE: dict[str, tuple[type[pytest.Collector], str]] = {
    "module": (pytest.Module, "_personal_pool_of_module"),
    "class": (pytest.Class, "_personal_pool_of_class"),
}


def with_pools(item: pytest.Item, names: list[str]) -> list[str]:
    """The fixtures of a test that uses `personal_pool`, in the order in which to set them up."""
    ordered = []
    for name in names:
        if pool_fixture := _pool_fixture(item, name):
            ordered.append(pool_fixture)
        ordered.append(name)
    return list(dict.fromkeys(ordered))


def depends_on_a_held_pool(item: pytest.Item, name: str) -> bool:
    """Whether this fixture holds the pool of a class or a module, or is set up in that pool."""
    holders = [holder for _, holder in _WIDE.values()]
    return name in holders or _pool_fixture(item, name) in holders


def _pool_fixture(item: pytest.Item, name: str) -> str | None:
    if not (wrapper := _WRAPPER.match(name)):
        return None
    level = wrapper[1].lower()
    if level not in _WIDE:
        return "personal_pool"
    kind, holder = _WIDE[level]
    node = item.getparent(kind)
    return holder if node and _asks_for_a_pool(node) else None


def _asks_for_a_pool(node: pytest.Collector) -> bool:
    used = (name for mark in node.iter_markers("usefixtures") for name in mark.args)
    return node.get_closest_marker("personal_pool") is not None or "personal_pool" in used
