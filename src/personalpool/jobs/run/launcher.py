"""The shell script through which `run_job` starts a command.

A submit description cannot carry every string: newlines and `$$(...)` have no spelling. A
script can, and it also finds the command on whichever machine runs it.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from shlex import quote

from personalpool.jobs import job_secrets
from personalpool.jobs.explain import scripts
from personalpool.jobs.run import relay
from personalpool.jobs.run.relay import SPECIALS, WORK
from personalpool.jobs.run.sandbox import Inputs
from personalpool.keeper.environments import GIVEN, INHERITED
from personalpool.system import environ

RELAY = "relay.py"
NOT_FOUND = ": command not found by the job"

# Names to which some /bin/sh gives a meaning of its own. These are set with env(1), and the rest
# by the shell, which keeps their values out of `ps`.
_SHELLS_OWN = re.compile(
    r"_|BASH\w*|COMP_\w+|DIRSTACK|EPOCH\w+|E?UID|FUNCNAME|GROUPS|HISTCMD|IFS|LINENO|OLDPWD|OPTIND"
    r"|PIPESTATUS|PPID|PS\d|PWD|S?RANDOM|SECONDS|SHELLOPTS|SHLVL|personalpool_\w+"
)
# What HTCondor sets for the slot, and what describes the caller's own shell.
_NOT_INHERITED = re.compile(
    r"CUDA_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|NVIDIA_VISIBLE_DEVICES|ROCR_VISIBLE_DEVICES"
    r"|PERSONALPOOL_WORKER|PWD|OLDPWD|SHLVL|_"
)


def write(
    folder: Path,
    args: Sequence[str],
    cwd: Path,
    env: Mapping[str, str] | None,
    inputs: Inputs,
    *,
    live: bool,
) -> Path:
    """Without `env`, a job on this machine gets the caller's, and one on a worker the worker's.

    Output goes to the files `stdout` and `stderr`. With `live`, a job in a sandbox also copies it
    to HTCondor's streams, which alone will not do: they drop up to 64 KB when a job exits.
    """
    program = quote(args[0])
    # A path that exists but cannot be run is left to the shell, which says why and exits 126.
    found = f"command -v -- {program} >/dev/null"
    if "/" in args[0]:
        found += f" || [ -e {program} ]"
    # env(1) would take a program with '=' in its name for a variable.
    shield = " /usr/bin/nice -n 0 --" if "=" in args[0] else ""
    here = folder / INHERITED  # never transferred, so it is not in a sandbox
    callers = inherited() if env is None else {}
    job_secrets.remember(callers if env is None else env)
    _save(here, _exports(callers))
    _save(folder / GIVEN, _exports(env or {}))
    shutil.copy(relay.__file__, folder / RELAY)
    python = quote(os.path.realpath(sys.executable))
    lines = [
        "#!/bin/sh",
        'if [ "$1" != relayed ]; then',
        f"    : >stdout; : >stderr; : >{SPECIALS}",
        f"    for personalpool_python in {python} python3; do",
        '        command -v "$personalpool_python" >/dev/null &&',
        f'        exec "$personalpool_python" -IS {RELAY} {"live" if live else "quiet"} "$0"',
        "    done",
        "    exec >>stdout 2>>stderr",  # a worker that has no Python on its PATH
        "fi",
        f"personalpool_given=$PWD/{GIVEN}",
        f"if [ -e {INHERITED} ]; then cd {quote(str(cwd))}",
        f"else mkdir -p {WORK} && cd {WORK}; fi || exit 126",
        *(f"ln -s -- {quote(to)} {quote(str(name))}" for name, to in inputs.links.items()),
        *(f"mkfifo -- {quote(str(name))}" for name in inputs.fifos),
        "unset OLDPWD; personalpool_env=$(command -v env || echo /usr/bin/env); set --",
        # A site's profile hides it, like the rest of the caller's world.
        f'[ -n "$PERSONALPOOL_WORKER" ] || [ ! -e {quote(str(here))} ] || . {quote(str(here))}',
        '. "$personalpool_given"',
        _refusal_of_a_flawed_script(args[0], cwd, env),
        f"{found} || {{ printf '%s\\n' {quote(args[0] + NOT_FOUND)} >&2; exit 127; }}",
        f'[ $# = 0 ] || set -- "$personalpool_env" -- "$@"{shield}',
        f'exec "$@" {" ".join(map(quote, args))}',
    ]
    # The name is what condor_q shows.
    script = folder / ("run-" + re.sub(r"[^\w.-]", "_", Path(args[0]).name, flags=re.ASCII)[:40])
    _save(script, "\n".join(lines) + "\n")
    return script


def inherited() -> dict[str, str]:
    """Those of the caller's variables that a command gets."""
    return {
        name: value
        for name, value in environ.current().items()
        if not (_NOT_INHERITED.fullmatch(name) or environ.overrides_config(name))
    }


def _refusal_of_a_flawed_script(program: str, cwd: Path, env: Mapping[str, str] | None) -> str:
    """The shell would say "not found" of a script whose first line is at fault."""
    path = cwd / program if "/" in program else shutil.which(program, path=(env or {}).get("PATH"))
    if not (path and (flaw := scripts.flaw(Path(path)))):
        return ""
    refuse = f"{{ printf '%s\\n' {quote(str(flaw))} >&2; exit {flaw.status}; }}"
    if flaw.interpreter:  # a worker may have it
        return f"[ -e {quote(flaw.interpreter)} ] || {refuse}"
    # A program that was not sent is the worker's own, which may be sound.
    is_sent = "/" in program and not os.path.isabs(program)
    return refuse if is_sent else f'[ -n "$PERSONALPOOL_WORKER" ] || {refuse}'


def _exports(env: Mapping[str, str]) -> str:
    lines = []
    for name, value in env.items():
        plain = re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not _SHELLS_OWN.fullmatch(name)
        lines.append(("export " if plain else 'set -- "$@" ') + quote(f"{name}={value}"))
    return "\n".join(lines) + "\n"


def _save(path: Path, text: str) -> None:
    path.write_bytes(os.fsencode(text))
    path.chmod(0o700)
