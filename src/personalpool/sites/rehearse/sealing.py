"""Setting up the seal for one rehearsal."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from personalpool.errors import OptionError
from personalpool.htcondor import path_shims
from personalpool.install.runtime import Runtime
from personalpool.seal import plan as plans
from personalpool.seal import transfers
from personalpool.seal.plan import SealPlan
from personalpool.sites.check import job_files, paths
from personalpool.sites.check.dry_jobs import DryJob
from personalpool.sites.check.work import Work
from personalpool.sites.site import Site
from personalpool.slot import stand_in
from personalpool.slot.setup import is_within
from personalpool.system import identity, processes

_PROGRAMS = "$(PERSONALPOOL_ROOT)/run/seal"

# Of two plugins for one kind of URL, the later is used.
NO_UPLOADS = {"FILETRANSFER_PLUGINS": f"$(FILETRANSFER_PLUGINS), {_PROGRAMS}/transfers"}
SETTINGS = {
    "MASTER": f"{_PROGRAMS}/master",
    # A socket cannot be made in the seal's copy of /tmp.
    "JOB_TRANSFORM_NAMES": "$(JOB_TRANSFORM_NAMES) PersonalPoolTemp",
    "JOB_TRANSFORM_PersonalPoolTemp": "REQUIREMENTS JobUniverse == 7 || JobUniverse == 12\n"
    'EVALSET Environment mergeEnvironment(strcat("TMPDIR=\'",'
    ' replaceall("\'", $(PERSONALPOOL_ROOT_TEXT), "\'\'"), "/run/seal/tmp\'"), Environment)',
}


def plan(
    pool_dir: Path, runtime: Runtime, site: Site, work: Work, jobs: list[DryJob], *, network: bool
) -> SealPlan:
    root, stand_ins = os.path.realpath(pool_dir), site.spec.stand_ins or {}
    for prefix in filter(plans.is_the_systems, site.spec.path_stand_ins):
        what = f"stand_ins: {prefix} is in one of the system's directories, where none can be put."
        raise OptionError(what, remedy=paths.stand_in_advice(prefix))
    shared = [path for path in site.shared if os.path.isabs(path) and _is_writable_mount(path)]
    wanted = map(os.path.realpath, {*_own_directories(work, jobs), *stand_ins.values(), *shared})
    private = {path for path in wanted if os.path.exists(path) and _may_be_copied(path, root)}
    ours = (str(runtime.root), sys.base_prefix, os.path.join(processes.PACKAGES, "personalpool"))
    direct = [
        folder
        for folder in (*plans.SYSTEM_DIRECTORIES, *map(os.path.realpath, ours))
        if not any(is_within(path, folder) for path in private)
    ]
    return SealPlan(
        root=root,
        private=sorted(private),
        direct=[root, *direct],
        stand_ins={
            os.path.normpath(prefix): os.path.realpath(local)
            for prefix, local in site.spec.path_stand_ins.items()
            if os.path.realpath(prefix) != os.path.realpath(local)
        },
        dags=[os.path.realpath(file.path) for file in work.dag_files],
        left_out=list(map(os.path.realpath, work.dagmans_files())),
        network=network,
        curl_plugin=os.path.realpath(runtime.libexec / "curl_plugin"),
    )


def _own_directories(work: Work, jobs: list[DryJob]) -> set[str]:
    folders = {str(work.folder), *(str(node.folder) for dag in work.dags for node in dag.nodes)}
    folders |= {str(file.path.parent) for file in (work.source, *work.dag_files)}
    folders |= {str(node.source.path.parent) for node in work.submissions}
    folders |= {job.text("iwd") for job in jobs}
    return folders | {os.path.dirname(path) for path in _outputs(jobs) if os.path.isabs(path)}


def _outputs(jobs: list[DryJob]) -> Iterable[str]:
    return (path for job in jobs for _, path in job_files.outputs(job))


def _is_writable_mount(path: str) -> bool:
    """No job can change /cvmfs, so it needs no copy."""
    return os.path.exists(path) and not os.statvfs(path).f_flag & os.ST_RDONLY


def _may_be_copied(path: str, root: str) -> bool:
    return path not in ("/", "/dev") and not any(is_within(path, top) for top in ("/proc", root))


def cannot_keep_uploads(pool_dir: Path, jobs: list[DryJob]) -> bool:
    """HTCondor splits its list of plugins at spaces and commas."""
    return bool(re.search(r"[\s,]", str(pool_dir))) and any(map(job_files.is_url, _outputs(jobs)))


def command(plan: SealPlan) -> tuple[str, ...]:
    """What goes in front of a command that is to run under the seal, as the daemons' user."""
    return (*identity.detect().wrapper, *_watcher(plan))


def _watcher(plan: SealPlan) -> list[str]:
    return processes.python_command("personalpool.seal.watcher", plan.root)


def why_impossible(plan: SealPlan) -> str:
    """Empty if this machine can seal a rehearsal."""
    done = subprocess.run([*command(plan), "/bin/true"], capture_output=True, cwd="/")
    return os.fsdecode(done.stderr).strip() or "no reason was given" if done.returncode else ""


def write_programs(plan: SealPlan, runtime: Runtime, site: Site, jobs: list[DryJob]) -> None:
    """Those that the settings above name."""
    folder = Path(plans.directory(plan.root))
    master = shlex.join([*_watcher(plan), str(runtime.program("condor_master"))])
    path_shims.write_script(folder / "master", f'exec {master} "$@"\n')
    urls = filter(job_files.is_url, _outputs(jobs))
    description = stand_in.description([*transfers.DOWNLOADED, *(site.spec.stand_ins or {}), *urls])
    plugin = shlex.join(processes.python_command(transfers.__name__, plan.root))
    path_shims.write_script(
        folder / "transfers",
        f'[ "$1" != -classad ] || {{ printf %s {shlex.quote(description)}; exit; }}\n'
        f'exec {plugin} "$@"\n',
    )
