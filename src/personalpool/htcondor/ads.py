"""Reading an ad's attributes by type, whether it came as JSON, as a ClassAd or as text."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any

_NUMBERS = (int, float)  # and not bool


class Ad:
    """A job may set any attribute to anything, so a missing or mistyped one reads as empty.

    `lookup` gives an attribute's value, or None. For a tool's JSON, that is the dict's `get`.
    """

    __slots__ = ("get",)

    def __init__(self, lookup: Callable[[str], Any]) -> None:
        self.get = lookup

    @classmethod
    def evaluating(cls, classad: Any) -> Ad:
        """A `classad2.ClassAd`, whose expressions are evaluated."""
        return cls(lambda name: classad.eval(name) if name in classad else None)

    @classmethod
    def from_lines(cls, text: str) -> Ad:
        """Lines of `Name = value`. It needs no ClassAd library, so expressions read as empty."""
        return cls(functools.partial(_find_literal, f"\n{text}\n"))

    @classmethod
    def from_expressions(cls, expressions: Mapping[str, str]) -> Ad:
        """As `from_lines`, for lines that are already split into names and values."""
        return cls(lambda name: literal(expressions.get(name, "")))

    def text(self, name: str) -> str:
        value = self.get(name)
        return value if isinstance(value, str) else ""

    def number(self, name: str) -> float | None:
        value = self.get(name)
        return value if type(value) in _NUMBERS and math.isfinite(value) else None

    def integer(self, name: str) -> int:
        value = self.get(name)
        return int(value) if type(value) in _NUMBERS and math.isfinite(value) else 0

    def is_true(self, name: str) -> bool:
        return self.get(name) is True


def _find_literal(lines: str, name: str) -> str | float | bool | None:
    start = lines.find(prefix := f"\n{name} = ")
    if start < 0:
        return None
    return literal(lines[start + len(prefix) : lines.find("\n", start + 1)])


def literal(value: str) -> str | float | bool | None:
    """The value of an attribute's text. That of an expression is None."""
    if value.startswith('"'):
        return value[1:-1].replace('\\"', '"')
    if value in ("true", "false"):
        return value == "true"
    try:
        return float(value)
    except ValueError:
        return None
