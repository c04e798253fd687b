"""Commands that take text as it comes, since the library checks it.

Typer would import pydantic to check it, which adds 0.1 s to every command.
"""

import functools
from typing import Any

from typer.core import TyperCommand, TyperGroup


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _unchecked(super().get_params(ctx))


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _unchecked(super().get_params(ctx))


def _unchecked(parameters: list[Any]) -> list[Any]:
    for parameter in parameters:
        parameter.process_value = functools.partial(_as_given, parameter)
    return parameters


def _as_given(parameter: Any, ctx: Any, value: Any) -> Any:
    if value is None and not parameter.required:
        return () if parameter.multiple else None
    if value and isinstance(value, (str, list, tuple)) and parameter.callback is None:
        return value
    return type(parameter).process_value(parameter, ctx, value)
