"""Putting the programs of `personalpool.slot` where a pool's config expects them."""

from __future__ import annotations

import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from personalpool.htcondor import path_shims
from personalpool.install.runtime import Runtime
from personalpool.slot import setup, stand_in
from personalpool.spec.pool_spec import PoolSpec
from personalpool.store.layout import Layout
from personalpool.system import environ, processes, storage

# The startd has a starter test Apptainer as it starts, which takes a second. This declines, and
# `container` tests it when a job needs it.
_VERSION = """\
if [ "$1" = --version ]; then
    read -r starter </proc/$PPID/cmdline
    case $starter in *-classad*) exit 1; esac
    echo apptainer version 1; exit
fi 2>/dev/null
"""
_THEIR_IMPORTS = (
    "__init__.py",
    *(f"system/{name}.py" for name in ("__init__", "memory", "processes", "realtime", "storage")),
)


def find_apptainer(runtime: Runtime) -> str:
    """The machine's, or else the one in an official tarball."""
    path = environ.current().get("PATH", os.defpath)
    found = shutil.which("apptainer", path=path) or shutil.which("singularity", path=path)
    for folder in ("libexec", "usr/libexec"):
        found = found or shutil.which(runtime.root / folder / "apptainer")
    return os.path.abspath(found) if found else ""


def write(
    layout: Layout, runtime: Runtime, apptainer: str, spec: PoolSpec, shared: list[str]
) -> None:
    root, stand_ins = str(layout.root), spec.stand_ins or {}
    folder = Path(setup.directory(root))
    shutil.rmtree(folder / "reports", ignore_errors=True)
    (folder / "reports").mkdir(parents=True)
    told = setup.Setup(
        root=root,
        libexec=str(runtime.libexec),
        tools=str(runtime.root / "bin"),
        apptainer=apptainer,
        hidden=_callers_own(layout),
        kept=[
            str(runtime.root),
            str(layout.config_file),
            str(folder / "bin"),
            *(spec.shared or ()),
            *shared,
        ],
        stand_ins=stand_ins,
    )
    storage.save(setup.setup_file(root), told.to_json(), format=setup.FORMAT)
    description = shlex.quote(stand_in.description(stand_ins))
    for name, first in {
        "container": _VERSION,
        "stand_in": f'[ "$1" != -classad ] || {{ printf %s {description}; exit; }}\n',
        "guard": "",
        "gpus": "",
    }.items():
        module = f"personalpool.slot.{name}"
        command = shlex.join(processes.python_command(module, root, packages=str(folder / "lib")))
        path_shims.write_script(folder / name, f'{first}exec {command} "$@"\n')
    _copy_their_code(folder / "lib" / "personalpool")
    (folder / "bin").mkdir(exist_ok=True)
    config = shlex.quote(str(layout.config_file))
    for tool in (runtime.libexec / "condor_chirp", runtime.program("condor_config_val")):
        body = f'CONDOR_CONFIG={config} exec {shlex.quote(str(tool))} "$@"\n'
        path_shims.write_script(folder / "bin" / tool.name, body)


def _copy_their_code(target: Path) -> None:
    """So that the pool outlives the installation that started it."""
    package = Path(processes.PACKAGES, "personalpool")
    for source in (*package.glob("slot/*.py"), *(package / name for name in _THEIR_IMPORTS)):
        copy = target / source.relative_to(package)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(source.read_bytes())


def _callers_own(layout: Layout) -> list[str]:
    environments = (environ.current().get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "PWD"))
    paths = ["/home", os.path.expanduser("~"), sys.prefix, tempfile.gettempdir(), str(layout.root)]
    return [path for path in (*paths, *environments) if path and os.path.isabs(path)]
