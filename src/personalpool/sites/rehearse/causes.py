"""Why a job that ran would fail at the site, read from what it said and what it left."""

from __future__ import annotations

import fnmatch
import importlib.machinery
import math
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from personalpool.jobs import result
from personalpool.sites.findings import Finding
from personalpool.sites.rehearse.runs import JobRun
from personalpool.slot import hiding, job_wrapper, setup
from personalpool.system import environ

_MISSING = re.compile(job_wrapper.MISSING, re.IGNORECASE)
_QUOTES = "\"'`\u2018\u2019"
_WORD = re.compile(rf"[{_QUOTES}]([^{_QUOTES}]+)[{_QUOTES}]|([^\s{_QUOTES}:,;()<>=\[\]]+)")
_NO_PATH = re.compile(r"\bPATH\b|cannot execute .cc1|cannot find .ld.")
_NO_PROGRAM = re.compile(r"([\w.+-]+): (?:command )?not found|env: .([\w.+-]+).: No such")
_NO_MODULE = re.compile(r"No module named '(\w+)|no package called .(\w+)")
_SEND = "Add it to transfer_input_files, and use it by its bare name."
_IN_THE_SLOT = re.compile(r"^/.*/execute/([\w-]+/)?dir_\d+/(scratch/)?|^/srv/(scratch/)?")
_SET_E = "Put `set -e` into its script, so that the job fails when a step does."
_FAILED_STEP = re.compile(r"No such file or directory|Permission denied")
_LAST_LINES = 5
_SPARE_CPUS = 1.5


def missing_files(run: JobRun) -> Iterator[Finding]:
    """Files that the job could not find, and that are here. A script may exit 0 after that."""
    for line in filter(_MISSING.search, run.complaints):
        for word in words_of(line):
            name = _IN_THE_SLOT.sub("", word)
            if os.path.isabs(name):
                yield from _host_file(run, name, (line,))
            elif _was_left_behind(run, name):
                yield _input(run, os.path.normpath(name), line)


def _input(run: JobRun, name: str, said: str) -> Finding:
    arrived = [each for each in run.seen.get("arrived", ()) if _base(each) == _base(name)]
    sent = [
        os.path.normpath(each.strip())
        for each in run.values.text("TransferInput").split(",")
        if each
    ]
    folder = next((each for each in sent if setup.is_within(name, each)), "")
    if arrived and (folder or _base(name) in map(_base, sent)):
        cause = f"The job wanted {name}, which arrived as {arrived[0]}."
        remedy = f"Use it as {arrived[0]}, or add: preserve_relative_paths = true"
        if f"{folder}/" in map(str.strip, run.values.text("TransferInput").split(",")):
            remedy = f"{folder}/ sends what is in the directory. Drop the slash to send it whole."
    else:
        cause, remedy = f"The job wanted {name}, which was not sent with it.", _SEND
        if "/" in name:
            remedy = f"Add {name.split('/')[0]} to transfer_input_files."
    return run.finding("input", cause, remedy, "transfer_input_files", details=(said,))


def _base(path: str) -> str:
    return os.path.basename(path)


def words_of(line: str) -> list[str]:
    return [quoted or bare.rstrip(".") for quoted, bare in _WORD.findall(line)]


def _host_file(run: JobRun, path: str, details: tuple[str, ...]) -> Iterator[Finding]:
    folder = os.path.dirname(path)
    is_new_there = os.path.isdir(folder) and folder not in ("/", "/dev/shm", *hiding.PRIVATE)
    is_the_jobs = re.search(r"/execute/([\w-]+/)?dir_\d+\b", path)
    if run.is_hidden(path) and not is_the_jobs and (os.path.exists(path) or is_new_there):
        cause = f"The job wanted {path}, which is on this machine and not on the site's."
        remedy = _SEND if os.path.exists(path) else "Write it in the job's own directory."
        clues = (path, "transfer_input_files")
        yield run.finding("host-file", cause, remedy, *clues, details=details)


def _was_left_behind(run: JobRun, name: str) -> bool:
    written = {_base(run.values.text(each)) for each in ("Cmd", "Out", "Err", "UserLog")}
    there = (*run.seen.get("made", ()), *run.seen.get("arrived", ()), *written)
    was_there = any(setup.is_within(each, os.path.normpath(name)) for each in there)
    is_here = os.path.exists(run.folder / name) or os.path.exists(
        Path(run.values.text("Iwd"), name)
    )
    return (
        bool(name.strip("./"))
        and bool(run.seen.get("hidden") or run.seen.get("not_hidden"))
        and not was_there
        and is_here
    )


def failure(run: JobRun) -> Iterator[Finding]:
    """The likeliest cause of an exit status that no missing file explains."""
    said, finding = tuple(run.stderr[-_LAST_LINES:]), run.finding
    text = "\n".join(run.stderr)
    if software := list(missing_software(run)):
        yield from software
    elif _NO_PATH.search(text) and "PATH=" not in run.values.text("Environment"):
        remedy = 'Set one: environment = "PATH=/usr/local/bin:/usr/bin:/bin"'
        yield finding(
            "path", "The job gets no PATH at the site.", remedy, "environment", details=said
        )
    elif named := [
        each
        for path in paths_in(run)
        if os.path.exists(path)
        for each in _host_file(run, path, said)
    ]:
        yield from named
    elif run.result:
        cause = f"The job {result.outcome(run.result)}."
        remedy = (
            "Fix the error that its stderr shows."
            if said
            else "It said nothing. Put `set -x` into its script."
        )
        if _MISSING.search(text):
            remedy = (
                "A job starts in a directory that has only its inputs. Send or make what it lacks."
            )
        yield finding("failed", cause, remedy, "executable", details=said)


def missing_software(run: JobRun) -> Iterator[Finding]:
    """Unless it is the caller's own, which no site has, it is a lack of this machine's."""
    in_an_image = bool(run.seen.get("in_container"))
    for line in run.complaints:
        if found := _NO_PROGRAM.search(line):
            name = found[1] or found[2]
            cause = f"The job wanted the program {name}. It gets no PATH of yours."
            path = shutil.which(name, path=environ.current().get("PATH"))
            remedy = (
                f"Run it as ./{name}." if name in run.seen.get("arrived", ()) else _software(run)
            )
            finding = run.finding("path", cause, remedy, "environment", details=(line,))
            # Nearly every environment has a `python`, and so has many a site.
            is_certain = bool(in_an_image or (path and name != "python") or _beside(run, name))
        elif re.match(r"\S*(ModuleNotFound|Import)?Error", line) and (
            found := _NO_MODULE.search(line)
        ):
            name = found[1] or found[2]
            finding = _module(run, name, (line,))
            is_the_callers = importlib.machinery.PathFinder.find_spec(name)
            is_certain = bool(in_an_image or _beside(run, name) or is_the_callers)
        else:
            continue
        cause = f"The job wanted {name}, which this machine lacks. The site may have it."
        remedy = "Install it here, or name an image that has it in container_image."
        yield finding if is_certain else replace(finding, cause=cause, remedy=remedy, lack=True)


def hidden_crash(run: JobRun) -> Iterator[Finding]:
    """For a job that succeeded."""
    if crashes := tuple(run.seen.get("crashes", ())[-_LAST_LINES:]):
        cause = "A program of the job's crashed, though the job exited with success."
        yield run.finding("crash", cause, _SET_E, "executable", details=crashes)
    elif (said := tuple(filter(_FAILED_STEP.search, run.complaints))) and not any(
        missing_files(run)
    ):
        cause = "A step of the job's seems to have failed, though the job exited with success."
        yield run.finding("crash", cause, _SET_E, "executable", details=said[:_LAST_LINES])


def too_many_cpus(run: JobRun) -> Iterator[Finding]:
    seconds, asked = run.seen.get("seconds", 0), run.values.integer("RequestCpus") or 1
    if seconds > 1 and (used := run.seen["cpu_seconds"] / seconds) > asked * _SPARE_CPUS:
        cause = (
            f"The job kept {used:.1f} CPUs busy, and asks for {asked}. A site would slow or"
            " hold it."
        )
        remedy = f"Set request_cpus = {math.ceil(used)}, or limit its threads."
        yield run.finding("cpus", cause, remedy, "request_cpus")


def _module(run: JobRun, name: str, said: tuple[str, ...]) -> Finding:
    cause = f"The job wanted the module {name}, which was not sent with it."
    beside = _beside(run, name)
    remedy = f"Add {beside} to transfer_input_files." if beside else _software(run)
    return run.finding("input", cause, remedy, "transfer_input_files", details=said)


def _beside(run: JobRun, module: str) -> str:
    return next(
        (each for each in (module + ".py", module) if os.path.exists(run.folder / each)), ""
    )


def _software(run: JobRun) -> str:
    if run.seen.get("in_container"):
        return "Add it to the image."
    return "Send it with the job, or name an image that has it in container_image."


def paths_in(run: JobRun) -> list[str]:
    """The absolute ones among its arguments and in its script, for a job that failed in silence."""
    texts = [run.values.text("Arguments"), run.values.text("Args")]
    program = run.folder / run.values.text("Cmd")
    if program.is_file() and program.stat().st_size < 2**16:
        texts.append(re.sub(r"(?m)^\s*#.*", "", program.read_text(errors="replace")))
    paths = re.findall(r"(?<![\w/.}])/[\w./+-]+", "\n".join(texts))
    return [path for path in dict.fromkeys(paths) if path.count("/") > 1]


def lost_output(run: JobRun, own_streams: Path) -> tuple[Finding, bool] | None:
    """With whether the job brings back nothing else. `own_streams` are not the user's files."""
    back: list[str] = []
    lost: list[str] = []
    for name in run.seen.get("made", ()):
        place = _as_the_job_names_it(name, run)
        if place:
            (back if _comes_back(place, run) else lost).append(place)
    if not lost:
        return None
    is_named = (
        not Path(run.values.text("Out")).is_relative_to(own_streams)
        and run.values.text("Out") != os.devnull
    )
    has_more = bool(back or (run.seen["printed"] and is_named))
    tops = list(
        dict.fromkeys(each if each[0] == "/" else re.sub("/.*", "/", each) for each in lost)
    )
    names = ", ".join(tops[:5])
    remedy = "If that is output, name it in transfer_output_files."
    if all(top.startswith("/") for top in tops):
        remedy = "If that is output, write it in the job's own directory."
    cause = f"What the job wrote in {names} would be lost"
    cause += "." if has_more else ", and it brings back nothing else."
    return run.finding("output", cause, remedy, "transfer_output_files"), not has_more


def brings_back_a_file(run: JobRun) -> bool:
    return any(_comes_back(name, run) for name in made_by(run))


def made_by(run: JobRun) -> list[str]:
    return list(
        filter(None, (_as_the_job_names_it(each, run) for each in run.seen.get("made", ())))
    )


def _as_the_job_names_it(name: str, run: JobRun) -> str | None:
    """None for what HTCondor, Apptainer and caches leave."""
    temporary = (
        (f"{job_wrapper.OWN}/tmp/", "tmp/")
        if run.seen["in_container"]
        else (f"{job_wrapper.OWN}/tmp/",)
    )
    for prefix in temporary:
        if name.startswith(prefix):
            name = "/tmp/" + name.removeprefix(prefix)
    is_litter = re.search(r"(^|/)(\.|__pycache__/|_condor_)|^(condor_exec|var_tmp/)", name)
    is_the_pools = re.match(r"/tmp/.*(/condor_config|/execute/)", name)
    is_a_stream = name in (os.path.basename(run.values.text(each)) for each in ("Out", "Err"))
    return None if is_litter or is_the_pools or is_a_stream else name


def _comes_back(name: str, run: JobRun) -> bool:
    if "TransferOutput" not in run.ad:
        return "/" not in name
    wanted = [
        os.path.normpath(each.strip())
        for each in run.values.text("TransferOutput").split(",")
        if each
    ]
    return any(
        each == "."
        or fnmatch.fnmatch(name, each)
        or name.startswith(f"{each}/")
        or _is_beside(name, each)
        for each in wanted
    )


def _is_beside(name: str, wanted: str) -> bool:
    """The job wrapper names one file of each directory, which stands for the others."""
    return "/" in name and os.path.dirname(name) == os.path.dirname(wanted)


def overwritten_outputs(runs: list[JobRun]) -> Iterator[tuple[JobRun, Finding]]:
    """The files that come back by themselves show only when the jobs have run."""
    first: dict[object, JobRun] = {}
    for run in runs:
        if "TransferOutput" in run.ad or "OutputDestination" in run.ad:
            continue
        for name in run.seen.get("made", ()):
            is_kept = "/" not in name and _as_the_job_names_it(name, run)
            is_moved = name in run.values.text("TransferOutputRemaps")
            key = (run.folder, name, run.source, run.values.text("DAGParentNodeNames"))
            if is_kept and not is_moved and first.setdefault(key, run).ad is not run.ad:
                cause = f"Several jobs bring back {name}, so all results but one are lost."
                remedy = f'Add: transfer_output_remaps = "{name} = $(Cluster).$(Process).{name}"'
                yield (
                    run,
                    run.finding("output", cause, remedy, "transfer_output_remaps", "queue"),
                )
