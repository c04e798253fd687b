"""Checks of this machine, each with its remedy: `pool doctor`'s work."""

import contextlib
import functools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from personalpool.control import config_checks
from personalpool.control.snapshot import observe
from personalpool.errors import PoolError, RuntimeUnavailableError
from personalpool.htcondor import bindings, submit_in_24_0
from personalpool.install import faketime, host, runtimes
from personalpool.install.runtime import Runtime
from personalpool.pool import PersonalPool
from personalpool.spec import units, versions
from personalpool.state import PersonalPoolState
from personalpool.store.layout import TEMPORARY_PREFIX, Layout, known_pools
from personalpool.system import environ, identity

_LITTLE_SPACE_MB = 500
_MOST_REASONS = 5
_CLIENT_SECONDS = 30
_LONGEST_COMPLAINT = 200  # characters
_LAST_WITH_FIRST_BINDINGS = "24.12"


@dataclass(frozen=True)
class Diagnosis:
    level: str
    what: str
    remedy: str = ""


def run(layout: Layout, runtime: str | None) -> Iterator[tuple[str, Diagnosis]]:
    """Each check's name with each of its findings, as they are made."""
    chosen = functools.partial(runtimes.chosen_for, layout, runtime)
    checks: dict[str, Callable[[], Iterator[Diagnosis]]] = {
        "runtime": lambda: _runtime(chosen()),
        "bindings": lambda: _bindings(chosen()),
        "user": _user,
        "namespaces": _namespaces,
        "fast clock": _fast_clock,
        "host name": _host_name,
        "disk": lambda: _disk(layout),
        "pools": _stale_pools,
        "job": lambda: _job(layout, chosen()),
    }
    pointless: tuple[str, ...] = ()
    for name, check in checks.items():
        try:
            findings = [] if name in pointless else list(check())
        except PoolError as error:
            findings = [_from_error("failed", error)]
            if name == "runtime":
                pointless = ("bindings", "job")
        for finding in findings:
            yield name, finding


def _from_error(level: str, error: PoolError) -> Diagnosis:
    return Diagnosis(level, "\n".join([error.what, *error.details]), error.remedy)


def _runtime(runtime: Runtime) -> Iterator[Diagnosis]:
    runtime.check_complete()
    version = runtime.run_master()
    what, major = f"HTCondor {version} in {runtime.root}", units.version_tuple(version)[0]
    if versions.is_supported(version):
        if major > versions.TESTED:
            what += "; personalpool has not been tested on it"
        yield Diagnosis("ok", what)
        return
    newer = versions.oldest_supported()
    install = "pool runtime install" + (
        f" --version {newer}.0" if versions.is_recent(version) else ""
    )
    yield Diagnosis(
        "warning",
        f"{what} works, but upstream no longer supports it.",
        f"`{install}` gets {newer}, and {host.RUNTIME_VARIABLE}={newer} makes new pools use it."
        f" `pool restart --runtime {newer}` moves a stored pool to it with its queue.",
    )


def _bindings(runtime: Runtime) -> Iterator[Diagnosis]:
    version = bindings.installed_version()
    if units.version_tuple(version) < (23, 10):
        what = "The htcondor package is missing, or older than 23.10."
        yield Diagnosis("failed", what, _upgrade_advice())
        return
    bindings.trial_load({**os.environ, "CONDOR_CONFIG": bindings.NEUTRAL_CONFIG})
    note = ""
    if not versions.has_channel_binding(runtime.version):
        note = "; pools turn off FS channel binding, which these daemons lack"
    yield Diagnosis("ok", f"htcondor {version} with daemons {runtime.version}{note}")
    if submit_in_24_0.is_affected(version):
        yield Diagnosis("warning", submit_in_24_0.PROBLEM, _upgrade_advice())
    major = units.version_tuple(runtime.version)[0]
    if units.version_tuple(version)[0] < major:
        yield Diagnosis(
            "warning",
            f"The pool's PATH lacks its Python tools, like condor_watch_q, which need htcondor"
            f" {major}. Nothing else does.",
            f"If you want them, and none of your code has `import htcondor`, which 25 has removed,"
            f" run `{_install_command(str(major))}`.",
        )


def _upgrade_advice() -> str:
    """A plain upgrade would take `import htcondor` away from a program that has it."""
    if units.version_tuple(bindings.installed_version()) >= (25,):
        return f"Run `{_install_command(str(versions.TESTED))}`."
    command = _install_command(_LAST_WITH_FIRST_BINDINGS)
    return f"Run `{command}`. That version has both `import htcondor` and `import htcondor2`."


def _install_command(series: str) -> str:
    if any(Path(sys.prefix, "conda-meta").glob("python-htcondor-*")):
        return f"conda install -c conda-forge 'python-htcondor={series}'"
    return f"pip install -U 'htcondor=={series}.*'"


def _user() -> Iterator[Diagnosis]:
    who = identity.detect()
    if who.mode == "setpriv":
        what = "root, without user namespaces: jobs run as nobody, who owns the files they make."
        yield Diagnosis("warning", what, "Allow user namespaces, or run as an ordinary user.")
    else:
        yield Diagnosis(
            "ok", "root, in a user namespace" if who.wrapper else f"{who.user}, an ordinary user"
        )


def _namespaces() -> Iterator[Diagnosis]:
    if not (why := config_checks.cannot_hide(identity.detect())):
        yield Diagnosis("ok", "a site's profile can hide this machine's files from jobs")
        return
    yield Diagnosis(
        "warning",
        f"User namespaces are refused ({why}). Pools, tests and `pool check` work. But a site's"
        " profile cannot hide your files from jobs or show them a stand-in's path, and Apptainer"
        " runs only if it is setuid.",
        "On Ubuntu 24.04, run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Give"
        " Docker `--security-opt seccomp=unconfined --security-opt apparmor=unconfined`.",
    )


def _fast_clock() -> Iterator[Diagnosis]:
    try:
        yield Diagnosis("ok", str(faketime.find()))
    except RuntimeUnavailableError as error:
        yield _from_error("warning", error)


def _host_name() -> Iterator[Diagnosis]:
    name, answers = socket.gethostname(), []

    def resolve() -> None:
        with contextlib.suppress(OSError, UnicodeError):
            answers.extend(socket.getaddrinfo(name, None))

    lookup = threading.Thread(target=resolve, daemon=True)
    lookup.start()
    lookup.join(2)
    if answers:
        yield Diagnosis("ok", f"{name} resolves")
    else:
        what = f"{name} does not resolve. Pools do not mind, but HTCondor outside one may stall."
        yield Diagnosis("warning", what, f"Add `127.0.1.1 {name}` to /etc/hosts.")


def _disk(layout: Layout) -> Iterator[Diagnosis]:
    for place in (layout.root, Path(tempfile.gettempdir())):
        existing = next(path for path in (place, *place.parents) if os.path.exists(path))
        free = shutil.disk_usage(existing).free / 2**20
        what = f"{units.format_size(free)} free in {existing}"
        if free < _LITTLE_SPACE_MB:
            yield Diagnosis("warning", f"Only {what}.", "Free some, or use --dir or TMPDIR.")
        else:
            yield Diagnosis("ok", what)


def _stale_pools() -> Iterator[Diagnosis]:
    scratch = Path(tempfile.gettempdir()).glob(f"{TEMPORARY_PREFIX}*")
    kept = [Layout(path) for path in scratch if _is_own_pool(path)]
    found = []
    for pool in (*known_pools(), *kept):
        try:
            snapshot = observe(pool)
        except PoolError as error:
            found.append(_from_error("warning", error))
            continue
        if pool in kept and not snapshot.running:
            what = f"A temporary pool has left its logs in {pool.root}."
            found.append(
                Diagnosis("warning", what, f"Delete it with `{pool.command('rm')} --force`.")
            )
        elif snapshot.state is PersonalPoolState.FAILED:
            what = f"{pool.subject} has failed. {snapshot.reason}"
            remedy = f"Run `{pool.command('up')}`, or `{pool.command('down')}` to clean up."
            found.append(Diagnosis("warning", what, remedy))
    yield from found or [Diagnosis("ok", "none is stale")]


def _is_own_pool(path: Path) -> bool:
    try:
        return Layout(path).manifest_file.stat().st_uid == os.geteuid()
    except OSError:
        return False


def _job(layout: Layout, runtime: Runtime) -> Iterator[Diagnosis]:
    if observe(layout).running:
        yield from _running_pool(PersonalPool.open(layout.root), layout)
    else:
        with PersonalPool.temporary(runtime=runtime.root) as pool:
            yield from _trial_job(pool, "a throw-away pool")


def _running_pool(pool: PersonalPool, layout: Layout) -> Iterator[Diagnosis]:
    status = pool.status()
    for problem in status.problems:
        yield Diagnosis("failed", problem, f"See `{layout.command('logs --problems')}`.")
    for group in status.stuck[:_MOST_REASONS]:
        what = f"{units.counted(group.count, 'job')} {group.status}: {group.reason}"
        yield Diagnosis("warning", what, f"See `{layout.command('why')}`.")
    if status.problems or status.role == "worker":
        yield from [] if status.problems else [Diagnosis("ok", f"{layout.label} is with its head")]
    elif any(slot.cpus_used < slot.cpus for slot in status.slots) and not status.jobs["idle"]:
        yield from _trial_job(pool, layout.label)
    else:
        yield Diagnosis("ok", f"{layout.label} is healthy. With no slot to spare, no job was tried")


def _trial_job(pool: PersonalPool, label: str) -> Iterator[Diagnosis]:
    began = time.monotonic()
    pool.run_job(["true"], cwd="/", timeout=30, check=True)
    took = time.monotonic() - began
    problems = list(_client_problems(pool))
    yield from problems
    if all(problem.level != "failed" for problem in problems):
        yield Diagnosis("ok", f"{label} ran a job, in {took:.1f} s")


def _client_problems(pool: PersonalPool) -> Iterator[Diagnosis]:
    """Try the clients that did not come with the pool. A version alone does not say which work."""
    query = "import htcondor2; htcondor2.Schedd().query('false')"
    if complaint := _complaint(pool, sys.executable, "-c", query):
        version = bindings.installed_version()
        what = f"A job ran, but htcondor {version} cannot query the pool: {complaint}"
        yield Diagnosis("failed", what, f"{_upgrade_advice()} Or choose another --runtime.")
    own_path = environ.without_tools(os.environ.get("PATH", os.defpath))
    condor_q = shutil.which("condor_q", path=own_path)
    if condor_q and (complaint := _complaint(pool, condor_q, "-constraint", "false")):
        yield Diagnosis(
            "warning",
            f"The HTCondor tools in {Path(condor_q).parent} cannot query a pool of"
            f" {pool.status().condor_version}: {complaint}",
            "The fixtures and `pool exec` put the pool's own tools first on PATH. Call them by"
            " their bare names, and activate any conda environment beforehand.",
        )


def _complaint(pool: PersonalPool, *command: str) -> str:
    """Empty if the command succeeds."""
    try:
        done = pool.run_command(command, timeout=_CLIENT_SECONDS, errors="replace")
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if not done.returncode:
        return ""
    return str(done.stderr[-_LONGEST_COMPLAINT:] or f"exit status {done.returncode}")
