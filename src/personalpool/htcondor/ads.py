"""Reading an ad's attributes by type. A job may set any of them to anything."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any


class Ad:
    """An attribute that is missing, or has another type, reads as empty."""

    __slots__ = ("get",)

    def __init__(self, get: Callable[[str], Any]) -> None:
        self.get = get

    @classmethod
    def from_lines(cls, text: str) -> Ad:
        """The plain values among lines of `Name = value`. That needs no ClassAd library."""
        return cls(functools.partial(_literal, f"\n{text}\n"))

    @classmethod
    def evaluating(cls, classad: Any) -> Ad:
        return cls(lambda name: classad.eval(name) if name in classad else None)

    def text(self, name: str) -> str:
        value = self.get(name)
        return value if isinstance(value, str) else ""

    def number(self, name: str) -> float | None:
        value = self.get(name)
        return value if type(value) in (int, float) and math.isfinite(value) else None

    def integer(self, name: str) -> int:
        return int(self.number(name) or 0)

    def is_true(self, name: str) -> bool:
        return self.get(name) is True


def _literal(lines: str, name: str) -> str | float | bool | None:
    start = lines.find(f"\n{name} = ")
    if start < 0:
        return None
    value = lines[start + len(name) + len("\n = ") : lines.find("\n", start + 1)]
    if value.startswith('"'):
        return value[1:-1].replace('\\"', '"')
    if value in ("true", "false"):
        return value == "true"
    try:
        return float(value)
    except ValueError:
        return None
