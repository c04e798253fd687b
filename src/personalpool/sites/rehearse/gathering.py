"""Gathering the evidence on a job or a script. This is where the user's files are looked at."""

from __future__ import annotations

import glob
import importlib.machinery
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from personalpool.jobs.explain import matching
from personalpool.seal import record
from personalpool.seal.plan import SealPlan, is_the_systems
from personalpool.seal.record import Record
from personalpool.sites.rehearse import programs, results
from personalpool.sites.rehearse.evidence import AtHome, Evidence
from personalpool.sites.rehearse.programs import Software
from personalpool.sites.rehearse.runs import JobRun
from personalpool.sites.site import Site
from personalpool.slot import hiding, setup
from personalpool.slot.setup import is_within
from personalpool.system import environ

# By a machine's OpSysAndVer, of which the Enterprise Linux family needs only the number.
_GLIBC = {
    "7": "2.17",
    "8": "2.28",
    "9": "2.34",
    "10": "2.39",
    "Debian11": "2.31",
    "Debian12": "2.36",
    "Debian13": "2.41",
    "Ubuntu20": "2.31",
    "Ubuntu22": "2.35",
    "Ubuntu24": "2.39",
}
_ENTERPRISE_LINUX = ("AlmaLinux", "CentOS", "RedHat", "Rocky", "SL")


def of_a_job(run: JobRun, plan: SealPlan) -> Evidence:
    records, values = run.last_records, run.values
    missed = record.targets_of(records, record.MISSED)
    modules = record.targets_of(records, record.LACKED_MODULE)
    # Rather than run among the user's files. The wrapper tells only when the job has ended.
    is_in_its_sandbox = any(each.sandbox == each.start.directory for each in records)
    is_sent_away = bool(run.seen.get("hidden")) or is_in_its_sandbox
    image = _image(run)
    streams = (values.text(each) for each in ("Out", "Err", "UserLog"))
    used = record.targets_of(records, record.READ, record.RAN) if run.seen.get("not_hidden") else []
    return Evidence(
        records=records,
        succeeded=run.succeeded,
        signal=run.result.signal if run.result else None,
        executable=os.path.basename(values.text("Cmd")),
        sent=tuple(results.listed(run, "TransferInput")),
        not_inputs=frozenset(
            [*map(os.path.basename, streams), *results.listed(run, "TransferOutput")]
        ),
        wants_a_gpu=bool(values.integer("RequestGPUs")),
        has_a_path="PATH=" in values.text("Environment") + values.text("Env"),
        in_a_slot=is_sent_away,
        in_a_container=bool(run.seen.get("in_container", image)),
        image=image,
        has_a_stand_in=bool(image) and run.site.serves(image),
        arrived=tuple(run.seen.get("arrived", ())),
        stood_in=frozenset(map(os.path.basename, _served_inputs(run, plan))),
        credentials=frozenset(run.seen.get("credentials", ())),
        brings_back_a_file=results.brings_back_a_file(run),
        had_the_network=plan.network,
        at_home=dict(
            _at_home(run, [*missed, *filter(os.path.isabs, used)]) if is_sent_away else ()
        ),
        unserved=frozenset(_unserved(missed, run.site, plan, in_a_slot=is_sent_away)),
        served=(*run.setup.kept, run.setup.root, *run.site.shared, *plan.stand_ins),
        users_software=frozenset(_users_software(run, missed, modules) if is_sent_away else ()),
        modules_at_home=dict(_modules_at_home(run, modules, missed) if is_sent_away else ()),
        environment=_environment_of(run.folder / values.text("Cmd")),
        shares_homes="/home" in run.site.shared,
        own_glibc=(os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc "),
        systems=dict(_systems(run) if record.targets_of(records, record.NEEDS_GLIBC) else ()),
    )


def of_a_script(script: Record, site: Site, plan: SealPlan, *, succeeded: bool) -> Evidence:
    missed = script.targets(record.MISSED)
    return Evidence(
        records=[script],
        succeeded=succeeded,
        has_a_path=True,
        in_a_slot=False,
        had_the_network=plan.network,
        unserved=frozenset(_unserved(missed, site, plan, in_a_slot=False)),
    )


def _served_inputs(run: JobRun, plan: SealPlan) -> Iterator[str]:
    """By now, a path of the site's has become the local one."""
    for name in (run.values.text("Cmd"), *results.listed(run, "TransferInput")):
        path = name.removeprefix(setup.working_copy_dir(plan.root))
        if run.site.serves(path) or any(is_within(path, each) for each in plan.stand_ins.values()):
            yield path


def _image(run: JobRun) -> str:
    """The ad has only the base name of one that is transferred."""
    if docker := run.values.text("DockerImage"):
        return f"docker://{docker}"
    name = run.values.text("SingularityImage") or run.values.text("ContainerImage")
    inputs = results.listed(run, "TransferInput")
    return next((each for each in inputs if name and each.endswith(f"/{name}")), name)


def _home_folders(run: JobRun) -> list[Path]:
    """A program looks beside itself too, and an earlier node's files are only in the copy."""
    program = run.folder / run.values.text("Cmd")
    beside = [] if is_the_systems(str(program)) else [program.parent]
    return [run.folder, Path(run.values.text("Iwd")), *beside]


def _at_home(run: JobRun, paths: list[str]) -> Iterator[tuple[str, AtHome]]:
    folders = _home_folders(run)
    for path in paths:
        if not os.path.isabs(path):
            places = [os.path.join(folder, path) for folder in folders]
            if "*" in path:  # a shell passes on a pattern that matches nothing
                places += glob.glob(os.path.join(glob.escape(str(run.folder)), path))
        elif run.is_hidden(path) and not _is_the_pools(run, path):
            places = [path]
        else:
            continue
        if any(map(os.path.isdir, places)):
            yield path, AtHome.DIRECTORY
        elif any(map(os.path.exists, places)):
            yield path, AtHome.FILE
        elif os.path.dirname(path) not in ("", "/", "/dev/shm", *hiding.PRIVATE) and any(
            os.path.isdir(os.path.dirname(each)) for each in places
        ):
            yield path, AtHome.ONLY_ITS_DIRECTORY


def _is_the_pools(run: JobRun, path: str) -> bool:
    folders = (run.setup.root, os.path.realpath(run.setup.root), *run.setup.kept)
    return any(is_within(path, folder) for folder in folders)


def _unserved(missed: list[str], site: Site, plan: SealPlan, *, in_a_slot: bool) -> Iterator[str]:
    """Outside a slot, any directory that this machine lacks may be the access point's."""
    for path in filter(os.path.isabs, missed):
        is_the_works = any(is_within(path, each) for each in (plan.root, *plan.private))
        if (
            is_the_works
            or is_within(path, "/dev")
            or is_the_systems(path)
            or site.serves(path)
            or os.path.exists(path)
        ):
            continue
        is_far = not in_a_slot and not os.path.isdir(os.path.dirname(path))
        if path.count("/") > 1 and (is_far or site.shares(path)):
            yield path


def _users_software(run: JobRun, missed: list[str], modules: list[str]) -> Iterator[Software]:
    for software in set(filter(None, map(programs.software_at, missed))):
        # Nearly every environment has a `python`, and so has many a site.
        is_telling = software.kind == "program" and software.name != "python"
        if (is_telling and shutil.which(software.name, path=environ.current().get("PATH"))) or (
            software.kind == "library" and _in_users_libraries(run, software.name)
        ):
            yield software
    for name in modules:
        installed = glob.glob(os.path.expanduser("~/.local/lib/python3*/site-packages"))
        spec = importlib.machinery.PathFinder.find_spec(name, [*sys.path, *installed])
        if spec and spec.origin:
            yield Software("module", name)


def _in_users_libraries(run: JobRun, name: str) -> bool:
    folders = environ.current().get("LD_LIBRARY_PATH", "").split(":")
    folders += map(str, _home_folders(run))
    return any(os.path.exists(os.path.join(each, name)) for each in folders if each)


def _modules_at_home(
    run: JobRun, modules: list[str], missed: list[str]
) -> Iterator[tuple[str, str]]:
    """Each with what to send. It may be in a directory that the job put on its path and missed."""
    beside = [folder for folder in _home_folders(run) if folder != Path(run.values.text("Iwd"))]
    unsent = [
        Path(path) for path in missed if not os.path.isabs(path) and (run.folder / path).is_dir()
    ]
    find = importlib.machinery.PathFinder.find_spec
    for name in modules:
        for folder in (*beside, *unsent):
            if spec := find(name, [str(run.folder / folder)]):
                is_a_package = spec.submodule_search_locations is not None
                path = run.folder / folder / name if is_a_package else str(spec.origin)
                yield name, str(folder) if folder in unsent else os.path.relpath(path, run.folder)
                break


def _environment_of(program: Path) -> str:
    """A virtual environment or one of conda's, if the program is one of its binaries."""
    prefix = program.parent.parent
    is_one = (prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").exists()
    return str(prefix) if is_one and program.parent.name == "bin" else ""


def _systems(run: JobRun) -> Iterator[tuple[str, str]]:
    for machine in matching.match(run.ad, run.site.machines).machines:
        name = str(machine.get("OpSysAndVer", ""))
        family = name.rstrip("0123456789")
        number = name.removeprefix(family)
        if family in _ENTERPRISE_LINUX:
            yield f"RHEL {number}", _GLIBC.get(number, "")
        else:
            yield name, _GLIBC.get(name, "")
