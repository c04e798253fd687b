"""Which macros a value refers to. What they come to is for HTCondor to say."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Mapping

from personalpool.workfiles.submit import QUEUE, Statement, SubmitFile

# $$(NAME) is an attribute of the machine, and $ENV(NAME) a variable.
_REFERENCE = re.compile(r"(?<!\$)\$(?:F[a-z]*|INT|REAL|STRING|BASENAME|DIRNAME)?\(([\w.]+)([,):])")
_VARIABLE = re.compile(r"(?<!\$)\$ENV\((\w+)\)")


def references(value: str) -> set[str]:
    """In lower case."""
    return {name.lower() for name, _ in _REFERENCE.findall(value)} if "$" in value else set()


def required(value: str) -> list[str]:
    """Those that have no default, as they are written."""
    return [name for name, after in _REFERENCE.findall(value) if after != ":"]


def environment_variables(value: str) -> list[str]:
    """Those that have no default."""
    return _VARIABLE.findall(value)


def loop_in(file: SubmitFile, variables: Mapping[str, str]) -> list[Statement]:
    """The statements whose macros refer to each other in a circle, in the order of their lines."""
    statements = {
        each.name.lower(): each for each in file.statements if each.name not in ("", QUEUE)
    }
    values = {name.lower(): value for name, value in variables.items()}
    values |= {name: statement.value for name, statement in statements.items()}
    try:
        needs = {name: references(value) - {name} for name, value in values.items()}
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        return sorted({statements[name] for name in error.args[1] if name in statements})
    return []
