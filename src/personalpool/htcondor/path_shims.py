"""The directory that `pool exec` puts on PATH: the runtime's tools that can run, and no other.

The runtime's own bin/ will not do. For a system-wide HTCondor it is /usr/bin, which would hide
the user's Python, and its Python tools name an interpreter that has no bindings.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from personalpool.htcondor import bindings
from personalpool.install.runtime import Runtime
from personalpool.keeper.settings import Settings
from personalpool.spec.units import version_tuple
from personalpool.store.layout import Layout
from personalpool.system import storage

_TOOL = re.compile(r"condor_\w+|classad_(eval|version)|htcondor")
# What only the daemons start.
_INTERNAL = re.compile(
    r"condor_(master|collector|negotiator|schedd|startd|starter|shadow|procd|credd|had|replication"
    r"|gridmanager|librarian|kbdd|preen|\w+_gahp|aklog)"
)
# Scripts that need packages, services or files that a runtime does not bring.
_NEED_MORE = re.compile(
    r"condor_(adstash|credmon_\w+|check_password|diagnostics|gather_info|join_pool|pool_job_report"
    r"|remote_cluster|ssh_start|test_token|upgrade_check|\w+_storer|docker_pat_producer)"
)
_TAKE_AN_OWNER = ("condor_q", "condor_history", "condor_rm", "condor_hold", "condor_release")
_TAKE_A_SCHEDD = (
    *("q", "submit", "submit_dag", "rm", "hold", "release", "history", "qedit", "vacate_job"),
    *("suspend", "continue", "tail", "transfer_data", "reschedule", "prio", "qusers", "ssh_to_job"),
)
_BY_NAME = """\
config_of() {{
    case $1 in
{configs}    esac
}}
names= flag=
for word; do
    shift
    if [ -n "$flag" ] && [ -n "$(config_of "$word")" ]; then
        names="$names $word"
        case $flag in -r*) set -- "$@" -spool; esac
        flag=
        continue
    fi
    [ -z "$flag" ] || set -- "$@" "$flag"
    case $word in -n|-na|-nam|-name|--name|-remote) flag=$word;; *) flag=; set -- "$@" "$word"; esac
done
[ -n "$names" ] || exec {tool} "$@" $flag
for name in $names; do
    CONDOR_CONFIG=$(config_of "$name") {tool} "$@" $flag || exit
done
"""
# dash would drop the variables with names like `a.b`, which `getenv` must hand to a job.
# With -p, bash runs none of the caller's functions or start-up files.
_TOOLS_SHELL = "/bin/bash -p"
# tox drops CONDOR_CONFIG. conda's activation replaces it, and saves the value that it had.
# Any other value is the caller's own choice.
_FIND_THE_POOL = """\
case $CONDOR_CONFIG in ""|"${{CONDA_PREFIX:-?}}/etc/condor/condor_config")
    case $CONDA_BACKUP_CONDOR_CONFIG in
        {root}/*) export CONDOR_CONFIG="$CONDA_BACKUP_CONDOR_CONFIG";;
        *) export CONDOR_CONFIG={config};;
    esac
esac
"""
_OLD_BINDINGS = re.compile(rb"^\s*(import|from) (htcondor|classad)\b(?!\w)", re.MULTILINE)


def fill(layout: Layout, runtime: Runtime, caller: str, owner: str) -> None:
    """Give the pool exactly the tools of `runtime`. `owner` owns the jobs of `caller`."""
    directory = layout.tools_dir
    find_the_pool = _FIND_THE_POOL.format(
        root=shlex.quote(str(layout.root)), config=shlex.quote(str(layout.config_file))
    )
    for stale in directory.iterdir():
        storage.remove(stale)
    # These two run in jobs, which get their environment from the daemons.
    (directory / "condor_chirp").symlink_to(runtime.libexec / "condor_chirp")
    _write_dagman(layout, f'exec {shlex.quote(str(runtime.program("condor_dagman")))} "$@"\n')
    for folder in ("sbin", "bin"):
        for tool in (runtime.root / folder).iterdir():
            shim = directory / tool.name
            left_out = _INTERNAL.fullmatch(tool.name) or _NEED_MORE.fullmatch(tool.name)
            if left_out or os.path.lexists(shim) or not _TOOL.fullmatch(tool.name):
                continue
            if lines := _lines_that_run(tool, runtime, directory, caller, owner):
                write_script(shim, find_the_pool + lines, _TOOLS_SHELL)


def _lines_that_run(
    tool: Path, runtime: Runtime, directory: Path, caller: str, owner: str
) -> str | None:
    """None if the tool cannot run on this machine."""
    try:
        with tool.open("rb") as file:
            script = file.read() if file.read(2) == b"#!" else None
    except OSError:
        return None
    interpreter = script.split(b"\n")[0].decode(errors="replace") if script else ""
    if script and "python" in interpreter:
        launcher = _python_launcher(tool, script, runtime, directory)
        # These tools take the user's name from the environment.
        return launcher and f"LOGNAME={shlex.quote(owner)} {launcher}"
    if interpreter and not shutil.which(interpreter.replace("/usr/bin/env", "").split()[0]):
        return None
    if caller != owner and tool.name in _TAKE_AN_OWNER:
        return _renaming(tool, caller, owner)
    # condor_qsub looks for $USER among the owners of the jobs that -hold_jid names.
    user = f"USER={shlex.quote(owner)} " if tool.name == "condor_qsub" else ""
    return f'{user}exec {shlex.quote(str(tool))} "$@"\n'


def _write_dagman(layout: Layout, lines_that_run: str) -> None:
    """It first records the graph, for reports. DAGMan runs even if this Python has been deleted."""
    code = (
        f"import sys; sys.path.append({str(Path(__file__).parents[2])!r});"
        " from personalpool.workfiles import outline;"
        f" outline.record({str(layout.log_dir)!r}, sys.argv[1:])"
    )
    python = shlex.join([sys.executable, "-I", "-S", "-B", "-c", code])
    # A rehearsal's seal would take that Python for one of the DAG's scripts.
    seal = shlex.quote(str(layout.root / "run" / "seal"))
    record = f'[ -e {seal} ] || {python} "$@" 2>/dev/null\n'
    write_script(layout.tools_dir / "condor_dagman", record + lines_that_run)


def put_dagman_on_the_clock(layout: Layout, runtime: Runtime, variables_file: str) -> None:
    """The loader preloads the library for DAGMan alone. LD_PRELOAD would reach its nodes too."""
    from personalpool.install import faketime

    dagman, loader = str(runtime.program("condor_dagman")), faketime.loader(runtime)
    _write_dagman(
        layout,
        f". {shlex.quote(variables_file)}\n"
        f'exec {shlex.quote(loader)} --preload "$library" {shlex.quote(dagman)} "$@"\n',
    )


def know_schedds_by_name(directory: Path, settings: Settings) -> None:
    """A tool would take `-name ap2` for a host, and add a domain. It gets ap2's config instead."""
    configs = "".join(
        f"    {settings.name(key)}) echo {shlex.quote(settings.config_file(key))};;\n"
        for key in settings.schedds
    )
    (directory / "by-address").mkdir()
    for tool in filter(Path.exists, (directory / f"condor_{name}" for name in _TAKE_A_SCHEDD)):
        inner = shlex.quote(str(tool.rename(directory / "by-address" / tool.name)))
        write_script(tool, _BY_NAME.format(configs=configs, tool=inner), _TOOLS_SHELL)


def write_script(path: Path, body: str, shell: str = "/bin/sh") -> None:
    path.write_bytes(os.fsencode(f"#!{shell}\n{body}"))
    path.chmod(0o700)


def _renaming(tool: Path, caller: str, owner: str) -> str:
    """So that `condor_q $USER` shows the caller's jobs."""
    return f"""\
last=
for word; do
    shift
    [ "$word" != {shlex.quote(caller)} ] || [ "$last" = -reason ] || word={shlex.quote(owner)}
    set -- "$@" "$word"
    last=$word
done
exec {shlex.quote(str(tool))} "$@"
"""


def _python_launcher(tool: Path, script: bytes, runtime: Runtime, directory: Path) -> str | None:
    if _OLD_BINDINGS.search(script):
        return None
    package = None
    if b"htcondor_cli" in script:
        places = ("lib*/python3*/*-packages/htcondor_cli", "lib/python3/htcondor_cli")
        package = next((path for place in places for path in runtime.root.glob(place)), None)
        if package is None or _OLD_BINDINGS.search((package / "job.py").read_bytes()):
            return None
    # The tools use private parts of the bindings of their own release.
    if (package or b"htcondor2" in script) and (
        version_tuple(bindings.installed_version())[:1] < version_tuple(runtime.version)[:1]
    ):
        return None
    if package:
        (directory / "htcondor_cli").symlink_to(package)
    # Only that package is put on the path: its neighbours are bindings for another Python.
    code = (
        f"import runpy, sys; sys.path[0] = {str(directory)!r}; sys.argv[0] = {tool.name!r};"
        f" runpy.run_path({str(tool)!r}, run_name='__main__')"
    )
    return f'exec {shlex.join([sys.executable, "-B", "-c", code])} "$@"\n'
