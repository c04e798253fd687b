"""Which of the files that a job wrote would come back, be lost, or replace another."""

from __future__ import annotations

import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import Path

from personalpool.seal import record
from personalpool.sites.findings import Finding
from personalpool.sites.rehearse import intermediates
from personalpool.sites.rehearse.runs import JobRun
from personalpool.slot import job_wrapper
from personalpool.slot.setup import is_within
from personalpool.workfiles import remaps

# Installers leave these in the directory of what they install.
_INSTALLED = re.compile(
    r"(.+?)/(pyvenv\.cfg|conda-meta/.*|[^/]+\.(dist|egg)-info/.*|__init__\.py|Meta/package\.rds"
    r"|config\.status|CMakeCache\.txt|\.git/HEAD)"
)
_MOST_NAMED = 5


def listed(run: JobRun, attribute: str) -> list[str]:
    return [each.strip() for each in run.values.text(attribute).split(",") if each.strip()]


def made_by(run: JobRun) -> list[str]:
    """Without what it unpacked from an archive."""
    names = (as_the_job_names_it(each, run) for each in run.seen.get("made", ()))
    return list(filter(None, names))


def brings_back_a_file(run: JobRun) -> bool:
    """An empty one does not count, since a shell makes that before its command can fail."""
    empty = set(run.seen.get("empty", ()))
    return any(comes_back(name, run) and name not in empty for name in made_by(run))


def as_the_job_names_it(name: str, run: JobRun) -> str | None:
    """None for what HTCondor, Apptainer and caches leave."""
    temporary = [f"{job_wrapper.OWN}/tmp/", *(["tmp/"] if run.seen.get("in_container") else [])]
    for prefix in temporary:
        if name.startswith(prefix):
            name = "/tmp/" + name.removeprefix(prefix)
    is_litter = re.search(r"(^|/)(\.|__pycache__/|_condor_)|^(condor_exec|var_tmp/)", name)
    is_the_pools = re.match(r"/tmp/.*(/condor_config|/execute/)", name)
    is_a_stream = name in (os.path.basename(run.values.text(each)) for each in ("Out", "Err"))
    return None if is_litter or is_the_pools or is_a_stream else name


def comes_back(name: str, run: JobRun) -> bool:
    if "TransferOutput" not in run.ad:
        return "/" not in name
    wanted = map(os.path.normpath, listed(run, "TransferOutput"))
    return not os.path.isabs(name) and any(
        each == "." or fnmatch.fnmatch(name, each) or is_within(name, each) for each in wanted
    )


def lost_output(run: JobRun, own_streams: Path) -> tuple[Finding, bool] | None:
    """With whether the job brings back nothing else. `own_streams` are not the user's files."""
    made = made_by(run)
    back = {name for name in made if comes_back(name, run)}
    names = [*run.seen.get("made", ()), *run.seen.get("unpacked", ())]
    names += [name for each in run.last_records for name in each.targets(record.WROTE)]
    installed = {found[1] for found in map(_INSTALLED.fullmatch, names) if found}
    checkpoints = [os.path.normpath(each) for each in listed(run, "TransferCheckpoint")]
    spent = back.union(*(intermediates.find(each, back) for each in run.last_records))
    spent |= {name for name in made if any(is_within(name, each) for each in checkpoints)}
    lost = [
        name
        for name in made
        if name not in spent and not installed & set(map(str, Path(name).parents))
    ]
    if not lost:
        return None
    stdout = run.values.text("Out")
    is_named = stdout != os.devnull and not Path(stdout).is_relative_to(own_streams)
    has_more = bool(back or (is_named and run.last_lines("stdout")))
    tops = list(
        dict.fromkeys(each if each[0] == "/" else re.sub("/.*", "/", each) for each in lost)
    )
    remedy = "If that is output, name it in transfer_output_files."
    if all(top.startswith("/") for top in tops):
        remedy = "If that is output, write it in the job's own directory."
    elif any(top.startswith("/") for top in tops):
        remedy = (
            "Write each output in the job's own directory, and name it in transfer_output_files."
        )
    cause = f"What the job wrote in {', '.join(tops[:_MOST_NAMED])} would be lost"
    cause += "." if has_more else ", and it brings back nothing else."
    return run.finding("output", cause, remedy, "transfer_output_files"), not has_more


def overwritten_inputs(run: JobRun) -> Iterator[Finding]:
    """An input that the job has changed comes back in the place of the original."""
    moved = remaps.parse(run.values.text("TransferOutputRemaps"))
    iwd = run.values.text("Iwd")
    sent = {os.path.relpath(Path(iwd, each), iwd) for each in listed(run, "TransferInput")}
    changed = set(made_by(run)) & set(run.seen.get("arrived", ()))
    for name in sorted(changed) if "OutputDestination" not in run.ad else ():
        top = name.partition("/")[0]
        if top in sent and top not in moved and name not in moved and comes_back(name, run):
            cause = f"The job changes its input {name}, which would come back and replace yours."
            remedy = f'Write another file, or add: transfer_output_remaps = "{name} = {name}.new"'
            yield run.finding("output", cause, remedy, "transfer_input_files")


def overwritten_outputs(runs: list[JobRun]) -> Iterator[tuple[JobRun, Finding]]:
    """The files that come back by themselves show only when the jobs have run."""
    first: dict[object, JobRun] = {}
    for run in runs:
        if "TransferOutput" in run.ad or "OutputDestination" in run.ad:
            continue
        for name in made_by(run):
            is_moved = name in run.values.text("TransferOutputRemaps")
            key = (run.folder, name, run.source, run.values.text("DAGParentNodeNames"))
            if "/" not in name and not is_moved and first.setdefault(key, run).ad is not run.ad:
                cause = f"Several jobs bring back {name}, so all results but one are lost."
                remedy = f'Add: transfer_output_remaps = "{name} = $(Cluster).$(Process).{name}"'
                yield run, run.finding("output", cause, remedy, "transfer_output_remaps", "queue")
