"""Putting the programs of `personalpool.slot` where a pool's config expects them."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

from personalpool.htcondor import path_shims
from personalpool.install.runtime import Runtime
from personalpool.keeper.settings import Settings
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
_OWN_IMPORT = re.compile(r"^ *from (personalpool[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def find_apptainer(runtime: Runtime) -> str:
    """The machine's Apptainer, or else the one in an official tarball, if there is one."""
    path = environ.current().get("PATH", os.defpath)
    found = shutil.which("apptainer", path=path) or shutil.which("singularity", path=path)
    for folder in ("libexec", "usr/libexec"):
        found = found or shutil.which(runtime.root / folder / "apptainer")
    return os.path.abspath(found) if found else ""


def write(
    layout: Layout, runtime: Runtime, apptainer: str, spec: PoolSpec, settings: Settings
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
            *settings.shared,
        ],
        stand_ins=stand_ins,
    )
    storage.save(setup.setup_file(root), told.to_json(), format=setup.FORMAT)
    programs = _programs(folder, stand_ins, settings)
    for name, preamble in programs.items():
        module = _module(name)
        command = shlex.join(processes.python_command(module, root, packages=str(folder / "lib")))
        path_shims.write_script(folder / name, f'{preamble}exec {command} "$@"\n')
    _copy_modules([_module(name) for name in programs], folder / "lib")
    (folder / "bin").mkdir(exist_ok=True)
    config = shlex.quote(str(layout.config_file))
    for tool in (runtime.libexec / "condor_chirp", runtime.program("condor_config_val")):
        body = f'CONDOR_CONFIG={config} exec {shlex.quote(str(tool))} "$@"\n'
        path_shims.write_script(folder / "bin" / tool.name, body)


def _programs(folder: Path, stand_ins: dict[str, str], settings: Settings) -> dict[str, str]:
    """The programs that the pool needs, each with the shell lines that run before it."""
    description = shlex.quote(stand_in.description(stand_ins))
    programs = {
        "container": _VERSION,
        "gpus": "",
        "stand_in": f'[ "$1" != -classad ] || {{ printf %s {description}; exit; }}\n',
    }
    job_wrapper = Path(settings.job_wrapper)
    if job_wrapper.parent == folder:  # only a site's profile asks for ours
        programs[job_wrapper.name] = ""
    return programs


def _module(program: str) -> str:
    """Stored configs name the job wrapper's script `guard`, so it keeps that name."""
    name = "job_wrapper" if program == "guard" else program
    return f"personalpool.slot.{name}"


def _copy_modules(modules: list[str], target: Path) -> None:
    """Copy these modules and those of ours that they import, so the pool outlives this install."""
    pending, seen = list(modules), set()
    while pending:
        module = pending.pop()
        if not module or module in seen:
            continue
        seen.add(module)
        pending.append(module.rpartition(".")[0])
        stem = module.replace(".", "/")
        is_package = Path(processes.PACKAGES, stem).is_dir()
        file = f"{stem}/__init__.py" if is_package else f"{stem}.py"
        source = Path(processes.PACKAGES, file)
        if not source.exists():
            continue  # the name of a class or a function
        code = source.read_text(encoding="utf-8")
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        (target / file).write_text(code, encoding="utf-8")
        if not is_package:  # a package's own imports are only for type checkers
            for parent, names in _OWN_IMPORT.findall(code):
                pending += [f"{parent}.{name}" for name in re.findall(r"\w+", names)]


def _callers_own(layout: Layout) -> list[str]:
    """The directories that a site's profile hides from jobs."""
    environments = (environ.current().get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "PWD"))
    paths = ["/home", os.path.expanduser("~"), sys.prefix, tempfile.gettempdir(), str(layout.root)]
    return [path for path in (*paths, *environments) if path and os.path.isabs(path)]
