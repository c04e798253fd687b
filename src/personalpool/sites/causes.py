"""Why a job that ran would fail at the site, read from what it said and what it left."""

from __future__ import annotations

import fnmatch
import importlib.machinery
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from personalpool.jobs import result
from personalpool.sites.report import Finding
from personalpool.sites.runs import Run
from personalpool.slot import guard, hiding, setup
from personalpool.system import environ

_MISSING = re.compile(guard.MISSING, re.IGNORECASE)
_QUOTES = "\"'`\u2018\u2019"
_WORD = re.compile(rf"[{_QUOTES}]([^{_QUOTES}]+)[{_QUOTES}]|([^\s{_QUOTES}:,;()<>=\[\]]+)")
_NO_PATH = re.compile(r"\bPATH\b|cannot execute .cc1|cannot find .ld.")
_NO_PROGRAM = re.compile(r"([\w.+-]+): (?:command )?not found|env: .([\w.+-]+).: No such")
_NO_MODULE = re.compile(r"No module named '(\w+)|no package called .(\w+)")
_SEND = "Add it to transfer_input_files, and use it by its bare name."
_LAST_LINES = 5


def missing_files(run: Run) -> Iterator[Finding]:
    """Files that the job could not find, and that are here. A script may exit 0 after that."""
    for line in filter(_MISSING.search, run.complaints):
        for word in _words(line):
            if os.path.isabs(word):
                yield from _host_file(run, word, (line,))
            elif _was_left_behind(run, word):
                cause = f"The job wanted {word}, which was not sent with it."
                yield run.source.finding(
                    "input", cause, _SEND, "transfer_input_files", details=(line,)
                )


def _words(line: str) -> list[str]:
    return [quoted or bare.rstrip(".") for quoted, bare in _WORD.findall(line)]


def _host_file(run: Run, path: str, details: tuple[str, ...]) -> Iterator[Finding]:
    folder = os.path.dirname(path)
    is_new_there = os.path.isdir(folder) and folder not in ("/", "/dev/shm", *hiding.PRIVATE)
    is_the_jobs = re.search(r"/execute/([\w-]+/)?dir_\d+\b", path) or (
        run.seen.get("in_container") and path.startswith("/srv/") and not os.path.exists(path)
    )
    if run.is_hidden(path) and not is_the_jobs and (os.path.exists(path) or is_new_there):
        cause = f"The job wanted {path}, which is on this machine and not on the site's."
        remedy = _SEND if os.path.exists(path) else "Write it in the job's own directory."
        clues = (path, "transfer_input_files")
        yield run.source.finding("host-file", cause, remedy, *clues, details=details)


def _was_left_behind(run: Run, name: str) -> bool:
    sent = {os.path.basename(it.strip()) for it in run.text("TransferInput").split(",")}
    written = {os.path.basename(run.text(it)) for it in ("Cmd", "Out", "Err", "UserLog")}
    is_made = any(setup.is_within(it, os.path.normpath(name)) for it in run.seen.get("made", ()))
    was_there = is_made or os.path.normpath(name) in sent | written
    return bool(name.strip("./")) and not was_there and os.path.exists(run.folder / name)


def failure(run: Run) -> Iterator[Finding]:
    """The likeliest cause of an exit status that no missing file explains."""
    said, finding = tuple(run.stderr[-_LAST_LINES:]), run.source.finding
    text = "\n".join(run.stderr)
    if found := _NO_MODULE.search(text):
        yield _module(run, found[1] or found[2], said)
    elif _NO_PATH.search(text) and "PATH=" not in run.text("Environment"):
        remedy = 'Set one: environment = "PATH=/usr/local/bin:/usr/bin:/bin"'
        yield finding(
            "path", "The job gets no PATH at the site.", remedy, "environment", details=said
        )
    elif programs := [it for it, _ in missing_software(run) if it.kind == "path"]:
        yield from programs
    elif named := [it for path in _paths_in(run) for it in _host_file(run, path, said)]:
        yield from named
    elif run.result:
        cause = f"The job {result.outcome(run.result)}."
        yield finding("failed", cause, "Run it by hand to see why.", "executable", details=said)


def missing_software(run: Run) -> Iterator[tuple[Finding, bool]]:
    """With whether the caller has it, so that the job works at home and not at the site."""
    for line in run.complaints:
        if found := _NO_PROGRAM.search(line):
            name = found[1] or found[2]
            cause = f"The job wanted the program {name}. It gets no PATH of yours."
            path = shutil.which(name, path=environ.current().get("PATH"))
            yield (
                run.source.finding("path", cause, _software(run), "environment", details=(line,)),
                bool(path and (run.is_hidden(path) or not run.seen.get("in_container"))),
            )
        elif line.startswith(("ModuleNotFound", "Error")) and (found := _NO_MODULE.search(line)):
            name = found[1] or found[2]
            is_here = _beside(run, name) or importlib.machinery.PathFinder.find_spec(name)
            yield _module(run, name, (line,)), bool(is_here)


def _module(run: Run, name: str, said: tuple[str, ...]) -> Finding:
    cause = f"The job wanted the module {name}, which was not sent with it."
    beside = _beside(run, name)
    remedy = f"Add {beside} to transfer_input_files." if beside else _software(run)
    return run.source.finding("input", cause, remedy, "transfer_input_files", details=said)


def _beside(run: Run, module: str) -> str:
    return next((it for it in (module + ".py", module) if os.path.exists(run.folder / it)), "")


def _software(run: Run) -> str:
    if run.seen.get("in_container"):
        return "Add it to the image."
    return "Send it with the job, or name an image that has it in container_image."


def _paths_in(run: Run) -> list[str]:
    """Those that exist, among its arguments and in its script, for a job that failed in silence."""
    texts = [run.text("Arguments"), run.text("Args")]
    program = run.folder / run.text("Cmd")
    if program.is_file() and program.stat().st_size < 2**16:
        texts.append(program.read_text(errors="replace"))
    paths = re.findall(r"(?<![\w/.}])/[\w./+-]+", "\n".join(texts))
    return [path for path in dict.fromkeys(paths) if os.path.exists(path) and path.count("/") > 1]


def lost_output(run: Run, own_streams: Path) -> tuple[Finding, bool] | None:
    """With whether the job brings back nothing else. `own_streams` are not the user's files."""
    back: list[str] = []
    lost: list[str] = []
    for name in run.seen.get("made", ()):
        place = _as_the_job_names_it(name, run)
        if place:
            (back if _comes_back(place, run) else lost).append(place)
    if not lost:
        return None
    is_named = not Path(run.text("Out")).is_relative_to(own_streams)
    has_more = bool(back or (run.seen["printed"] and is_named))
    tops = list(dict.fromkeys(it if it[0] == "/" else re.sub("/.*", "/", it) for it in lost))
    names = ", ".join(tops[:5])
    remedy = "If that is output, name it in transfer_output_files."
    if all(top.startswith("/") for top in tops):
        remedy = "If that is output, write it in the job's own directory."
    cause = f"What the job wrote in {names} would be lost"
    cause += "." if has_more else ", and it brings back nothing else."
    return run.source.finding("output", cause, remedy, "transfer_output_files"), not has_more


def _as_the_job_names_it(name: str, run: Run) -> str | None:
    """None for what HTCondor, Apptainer and caches leave."""
    temporary = (
        (f"{guard.OWN}/tmp/", "tmp/") if run.seen["in_container"] else (f"{guard.OWN}/tmp/",)
    )
    for prefix in temporary:
        if name.startswith(prefix):
            name = "/tmp/" + name.removeprefix(prefix)
    is_litter = re.search(r"(^|/)(\.|__pycache__/|_condor_)|^(condor_exec|var_tmp/)", name)
    is_the_pools = re.match(r"/tmp/.*(/condor_config|/execute/)", name)
    is_a_stream = name in (os.path.basename(run.text(it)) for it in ("Out", "Err"))
    return None if is_litter or is_the_pools or is_a_stream else name


def _comes_back(name: str, run: Run) -> bool:
    if "TransferOutput" not in run.ad:
        return "/" not in name
    wanted = [os.path.normpath(it.strip()) for it in run.text("TransferOutput").split(",") if it]
    return any(
        it == "." or fnmatch.fnmatch(name, it) or name.startswith(f"{it}/") or _is_beside(name, it)
        for it in wanted
    )


def _is_beside(name: str, wanted: str) -> bool:
    """The guard names one file of each directory, which stands for the others."""
    return "/" in name and os.path.dirname(name) == os.path.dirname(wanted)
