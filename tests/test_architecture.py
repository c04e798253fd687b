"""Imports point downward, and each kind of side effect has one home."""

import ast
import graphlib
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import personalpool
from personalpool.cli import pool_flags
from personalpool.spec.pool_spec import PoolOptions, PoolSpec

PACKAGE = Path(personalpool.__file__).parent
LAYERS = [
    {"errors", "state"},
    {"system"},
    {"keeper", "slot"},
    {"spec"},
    {"store", "workfiles"},
    {"install"},
    {"htcondor"},
    {"control"},
    {"jobs"},
    {"cluster", "faults"},
    {"status", "scope"},
    {"pool"},
    {"report"},
    {"seal"},
    {"checkup", "sites", "factory"},
    {"__init__", *personalpool.__all__},
    {"cli", "pytest_plugin"},
    {"__main__"},
]
RANKS = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}
SOURCES = {str(path.relative_to(PACKAGE)): path.read_text() for path in PACKAGE.rglob("*.py")}
# The modules that only sites, reports, faults, workers and tokens need.
FEATURES = (
    "keeper.meter",
    *("sites", "seal", "report", "faults", "install.faketime"),
    *("cluster.head", "cluster.worker", "control.workers"),
    *("store.invites", "store.ticket", "store.tokens", "store.issuer"),
)
PLAIN_STARTS = {
    "with": """
from personalpool import PersonalPool
with PersonalPool.temporary() as pool:
    directory = pool.local_dir
""",
    "pool up": """
import contextlib
from personalpool.cli.app import build
directory = "pool"
with contextlib.ExitStack() as stack:
    stack.callback(build(["down"]), ["down", "-d", directory], standalone_mode=False)
    build(["up"])(["up", "-d", directory], standalone_mode=False)
""",
}
FRONT_ENDS = [file for file in SOURCES if file.startswith(("cli/", "pytest_plugin/"))]


def imports(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def parts_imported(tree):
    names = (name for name in imports(tree) if name[0] == "personalpool")
    return {name[1] for name in names if name[1:2] not in ([], ["__version__"])}


def when_loaded(source):
    """The module without its functions, and without what it imports only for type checkers."""

    class Pruner(ast.NodeTransformer):
        def visit_FunctionDef(self, node):
            return None

        def visit_If(self, node):
            return None if ast.unparse(node.test).endswith("TYPE_CHECKING") else node

    return Pruner().visit(ast.parse(source))


def test_imports_point_downward():
    upward = []
    for file, source in SOURCES.items():
        own = re.split("[/.]", file)[0]
        # A function like Jobs.report() may import the report when it is called.
        parts = parts_imported(source) - {"report"} | parts_imported(when_loaded(source))
        upward += [(file, part) for part in parts - {own} if RANKS[part] >= RANKS[own]]
    assert upward == []


@pytest.mark.parametrize("start", PLAIN_STARTS.values(), ids=PLAIN_STARTS)
def test_a_plain_start_loads_and_copies_no_feature(start, runtime):
    code = f"""
import json, pathlib, sys
{start}
    copied = [path.stem for path in pathlib.Path(directory).rglob("*.py")]
print(json.dumps([list(sys.modules), copied]))
"""
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    modules, copied = json.loads(output)
    loaded = [name.removeprefix("personalpool.") for name in modules if "personalpool." in name]
    assert "control.start" in loaded
    assert [name for name in loaded if name.startswith(FEATURES)] == []
    assert "container" in copied
    assert not {"hiding", "holding", "credentials"} & set(copied)  # the job wrapper's


def test_no_modules_import_each_other_in_a_circle():
    needs = {}
    for file, source in SOURCES.items():
        paths = ("/".join(name[1:end]) for name in imports(source) for end in (-1, None))
        needs[file] = {f"{path}.py" for path in paths} & SOURCES.keys()
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) == len(SOURCES)


def test_each_option_has_a_field_and_a_flag():
    flagged = inspect.signature(pool_flags.WholePool.__metadata__[0].read).parameters
    only_in_a_profile = {"machines", "shared"}
    assert {*flagged, *only_in_a_profile} == set(PoolOptions.__annotations__)
    assert set(PoolOptions.__annotations__) <= set(vars(PoolSpec()))


def test_the_ledger_does_no_io():
    used = {name[0] for name in imports(SOURCES["jobs/track/ledger.py"])}
    assert not used & {"os", "pathlib", "subprocess", "time", "threading"}


@pytest.mark.parametrize(
    ("modules", "place"),
    [
        ({"typer", "rich"}, "cli/"),
        ({"pytest"}, "pytest_plugin/"),
        ({"htcondor2", "classad2"}, "htcondor/bindings.py"),
        ({"fcntl", "ctypes", "resource"}, ("system/processes.py", "system/inotify.py", "seal/")),
    ],
)
def test_outside_modules_have_one_home(modules, place):
    users = [file for file, text in SOURCES.items() if modules & {n[0] for n in imports(text)}]
    assert users
    assert [file for file in users if not file.startswith(place)] == []


def test_one_module_writes_the_environment():
    writes = r"os\.environ(\[.*\] = |\.(pop|update|setdefault|clear))|del os\.environ|os\.putenv"
    assert [file for file, text in SOURCES.items() if re.search(writes, text)] == [
        "system/environ.py"
    ]


def test_the_library_loads_neither_the_bindings_nor_the_command_lines_packages():
    code = "import sys; from personalpool import *; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "personalpool.pool" in loaded
    assert not loaded & {"htcondor2", "classad2", "typer", "rich", "asyncio"}


@pytest.mark.parametrize("file", FRONT_ENDS)
def test_a_front_end_stays_out_of_the_lifecycle_and_of_private_members(file):
    assert not parts_imported(SOURCES[file]) & {"control", "keeper", "cluster", "faults"}
    for node in ast.walk(ast.parse(SOURCES[file])):
        if isinstance(node, ast.Attribute) and re.match("_[^_]", node.attr):
            assert ast.unparse(node.value) == "self", ast.unparse(node)
        if isinstance(node, ast.alias):
            assert not re.match("_[^_]", node.name)


def test_the_keeper_loads_little():
    code = "import personalpool.keeper.supervisor, sys; print(*sys.modules)"
    env = {"PYTHONPATH": str(PACKAGE.parent), "PYTHONDONTWRITEBYTECODE": "1"}
    loaded = subprocess.check_output([sys.executable, "-Sc", code], env=env, text=True).split()
    ours = {name.split(".")[1] for name in loaded if name.startswith("personalpool.")}
    assert ours == {"keeper", "state", "system"}
    assert not {"typing", "dataclasses", "pathlib"} & set(loaded)
