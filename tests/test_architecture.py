"""Imports point downward, and each kind of side effect has one home."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import personalpool

PACKAGE = Path(personalpool.__file__).parent
LAYERS = [
    {"errors", "state", "storage", "waiting", "processes"},
    {"layout"},
    {"config"},
    {"runtime"},
    {"lifecycle"},
    {"jobs", "cluster"},
    {"status"},
    {"pool"},
    {"__init__"},
    {"cli", "pytest_plugin"},
    {"__main__"},
]
RANKS = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_downward():
    upward = []
    for file, source in SOURCES.items():
        own = re.split("[/.]", file)[0]
        for name in imports(source):
            if name[0] == "personalpool" and name[1] not in (own, "__version__"):
                upward += [(file, name[1])] if RANKS[name[1]] >= RANKS[own] else []
    assert upward == []


@pytest.mark.parametrize(
    ("modules", "place"),
    [
        ({"typer", "rich"}, "cli/"),
        ({"pytest"}, "pytest_plugin/"),
        ({"htcondor2", "classad2"}, "runtime/bindings.py"),
        ({"fcntl", "ctypes", "resource"}, "processes.py"),
    ],
)
def test_outside_modules_have_one_home(modules, place):
    users = [file for file, text in SOURCES.items() if modules & {n[0] for n in imports(text)}]
    assert {file[: len(place)] for file in users} == {place}


def test_one_module_writes_the_environment():
    writes = r"os\.environ(\[.*\] = |\.(pop|update|setdefault|clear))|del os\.environ|os\.putenv"
    assert [file for file, text in SOURCES.items() if re.search(writes, text)] == [
        "runtime/environ.py"
    ]


def test_the_library_loads_neither_the_bindings_nor_the_command_lines_packages():
    code = "import sys; from personalpool import *; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "personalpool.pool" in loaded
    assert not loaded & {"htcondor2", "classad2", "typer", "rich", "asyncio"}
