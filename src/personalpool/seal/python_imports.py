"""Which modules a Python program wanted.

Python lists the directories of its path and never asks the kernel for a module that is not in
them. So its system calls say where it looked, and its sources say for what.
"""

from __future__ import annotations

import ast
import contextlib
import os
import sys
import warnings
from collections.abc import Iterable, Iterator

# These were part of the standard library in a Python that a job may have.
_STANDARD = {
    *sys.stdlib_module_names,
    "tomllib",
    "imp",
    "distutils",
    "annotationlib",
    "compression",
}
_LARGEST_SOURCE = 2**20


def read_source(path: str) -> bytes:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_LARGEST_SOURCE)
    return b""


def required(source: bytes, *, in_functions: bool) -> list[str]:
    """The top-level modules that it imports under no condition, but for the standard library's."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    names = (name.partition(".")[0] for name in _imports(statements, in_functions))
    return [name for name in dict.fromkeys(names) if name not in _STANDARD]


def _imports(statements: list[ast.stmt], in_functions: bool) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            if statement.module and not statement.level:
                yield statement.module
        elif isinstance(statement, ast.If):
            if ast.unparse(statement.test) == "__name__ == '__main__'":
                yield from _imports(statement.body, in_functions)
        elif isinstance(statement, ast.With | ast.ClassDef) or (
            in_functions and isinstance(statement, ast.FunctionDef)
        ):
            yield from _imports(statement.body, in_functions)


def available(root: str, listed: Iterable[str], sources: Iterable[str]) -> set[str]:
    """The top-level names that it could import. Its paths begin at `root`."""
    packages = {os.path.dirname(path) for path in sources if path.endswith("/__init__.py")}
    names = {os.path.basename(path) for path in packages if os.path.dirname(path) not in packages}
    for folder in listed:
        if os.path.normpath(folder) not in packages and folder not in packages:
            with contextlib.suppress(OSError):
                names.update(filter(_may_be_a_module, os.listdir(root + folder)))
    return {name.partition(".")[0] for name in names}


def _may_be_a_module(name: str) -> bool:
    return "." not in name or name.endswith((".py", ".pyc", ".so"))
