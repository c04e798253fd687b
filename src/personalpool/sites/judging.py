"""Turning what happened in a rehearsal into findings."""

from __future__ import annotations

import dataclasses
import math
import re
from collections.abc import Iterable, Iterator

from personalpool.errors import PoolError
from personalpool.jobs.explain import reasons, scripts, words
from personalpool.jobs.explain.reasons import Reason
from personalpool.sites import causes
from personalpool.sites.report import Finding, Usage
from personalpool.sites.runs import Run, SubmitFile
from personalpool.slot import setup
from personalpool.spec import units
from personalpool.store.layout import Layout

_RAN_TOO_LONG = (46, 47)  # HoldReasonCode
_OUTPUT_FAILED, _INPUT_FAILED = 12, 13
_HEADROOM = 1.25
_IMAGE = ("container_image", "SingularityImage", "docker_image")
_DURATION = ("MaxRuntime", "JobFlavour", "JobDurationCategory", "GPUJobLength")
_URL = re.compile(r"\b(?!file:)[a-z][a-z0-9+]*://[^\s|,)]+|file://[^\s|,)]+")
_PREAMBLE = re.compile(r"ERROR:?|Failed to commit job submission into the queue\.")
_SEND = "Correct its name, or make the file."


def refusal(error: PoolError, source: SubmitFile) -> Finding:
    said = " ".join(line for line in error.details if not re.match("Submitting|WARNING", line))
    text = " ".join(_PREAMBLE.sub("", said).split()) or error.what
    cause = f"The site would refuse it: {text}"
    if "Executable file" in text:
        return source.finding("executable", cause, "", "executable")
    if found := re.search(r"""[Cc]an't (?:open|access executable file) "?([^"\s]+)""", text):
        name = found[1].rpartition("/")[2]
        clues = (f"/{name}", f" {name}", f"={name}", "transfer_input_files")
        return source.finding("input", cause, _SEND, *clues)
    commands = re.findall(r"\+(\w+) =|\b(getenv|accounting_group|request_\w+|universe)\b", text)
    kind = "value" if "is not defined here" in text else "refused"
    return source.finding(kind, cause, "", *map("".join, commands))


def of_job(run: Run) -> Iterator[Finding]:
    """Nothing for a job that is only waiting, or that succeeded in good order."""
    if run.succeeded:
        yield from causes.missing_files(run)
    elif not (run.is_held or run.result):
        return
    elif run.seen.get("breach"):
        yield _breach(run)
    elif run.hold and (run.is_held or (run.result and run.result.removed)):
        # A job that failed for a missing file has not made its output either.
        yield from list(causes.missing_files(run)) or [_hold(run)]
    elif run.result and run.result.removed:
        cause = f"The job was removed: {run.text('RemoveReason')}"
        yield run.source.finding("failed", cause, "", "periodic_remove")
    else:
        yield from list(causes.missing_files(run)) or causes.failure(run)


def _breach(run: Run) -> Finding:
    what, reason, finding = run.seen["breach"], run.seen["reason"], run.source.finding
    if url := run.seen.get("url"):
        remedy = "Leave out file://, or give a stand-in if the site has that path."
        return finding("host-file", reason, remedy, url, "file://")
    if what == "start" and run.seen["in_container"]:
        return finding(
            "url" if run.seen.get("lacks_stand_in") else "container", reason, "", *_IMAGE
        )
    if what == "start":
        program = run.folder / run.text("Cmd")
        flaw = scripts.flaw(program) if program.is_file() else None
        first = program.read_bytes()[:256].split(b"\n")[0] if program.is_file() else b""
        if flaw and flaw.kind is scripts.FlawKind.NO_EXECUTE_BIT:
            flaw = None  # the transfer gives it one
        remedy = str(flaw) if flaw else "Send it with the job."
        if first.startswith(b"#!") and not flaw:
            reason += f", for its first line: {first.decode(errors='replace')}"
            remedy = "Name an interpreter that the site has, or use container_image."
        return finding("executable", f"{reason}.", remedy, "executable")
    used, limit = (math.ceil(run.seen[f"{what}{it}_kib"] / 1024) for it in ("", "_limit"))
    return finding(
        what,
        f"The job used at least {used} MiB of {what}, in a slot of {limit} MiB. It would be held.",
        f"Raise request_{what} well above that, and rehearse again to see what it needs.",
        f"request_{what}",
    )


def _hold(run: Run) -> Finding:
    assert run.hold
    code, reason = run.hold.get("HoldReasonCode"), str(run.hold.get("HoldReason"))
    finding, said = run.source.finding, tuple(run.stderr[-3:])
    if code in _RAN_TOO_LONG:
        limit = run.number("AllowedExecuteDuration" if code == 47 else "AllowedJobDuration")
        cause = f"The job ran longer than the {units.format_duration(limit)} that it is allowed."
        remedy = "Ask for a longer class of job, or split the work."
        return finding("run-time", cause, remedy, "allowed_execute_duration", *_DURATION)
    command = "transfer_output_files" if code == _OUTPUT_FAILED else "transfer_input_files"
    if code in (_INPUT_FAILED, _OUTPUT_FAILED) and (url := _URL.search(reason)):
        is_served = run.setup.stand_in_for(url[0])
        cause = f"The stand-in for {url[0]} failed." if is_served else setup.no_stand_in(url[0])
        clues = (
            url[0],
            *(_IMAGE if url[0].endswith(".sif") else ()),
            "output_destination",
            "transfer_output_remaps",
            command,
        )
        return finding("url", cause, "", *clues, details=(reason,))
    name = re.search(
        r"(?:from|to) file (?:\S*/execute\S*/dir_\d+/(?:scratch/)?)?(.+?): \(errno 2\)",
        reason,
    )
    if name and code == _INPUT_FAILED:
        return finding(
            "input", f"The input {name[1]} does not exist.", _SEND, command, "executable"
        )
    if name and code == _OUTPUT_FAILED and "from file" in name[0]:
        cause = f"The job did not make {name[1]}, which it is to bring back."
        return finding("output", cause, "Correct the name, or the job.", command, details=said)
    clues = ("transfer_output_remaps", "output") if code == _OUTPUT_FAILED else ("executable",)
    return finding("held", f"The job would be held: {reason}", "", *clues, details=said)


def of_waiting(reason: Reason, run: Run, layout: Layout) -> Iterator[Finding]:
    finding, (sentence, details, remedy) = run.source.finding, words.of(reason, layout)
    if isinstance(reason, reasons.Unmatchable):
        cause = f"No kind of machine at the site could run the job: it {sentence}."
        yield finding("requirements", cause, "Ask for what the site has.", *_commands(reason))
    elif reasons.status_of(reason) == reasons.STUCK:
        yield finding("stuck", f"The job cannot go on: {sentence}", remedy, details=details)


def _commands(reason: reasons.Unmatchable) -> list[str]:
    """Those of a submit file that may have caused it, the likeliest first."""
    match reason.obstacle:
        case reasons.TooLarge(resource=resource):
            return [f"request_{resource}"]
        case reasons.UnmetClause(clause=clause) if "GPU" in clause:
            return [
                "require_gpus",
                "gpus_minimum_capability",
                "gpus_minimum_memory",
                "requirements",
            ]
        case reasons.Lack.SHARED_FILE_SYSTEM:
            return ["should_transfer_files"]
    return ["requirements"]


def merged(found: Iterable[tuple[str, Finding]]) -> list[Finding]:
    """One for all the jobs that differ only in their numbers."""
    alike: dict[object, tuple[Finding, list[str]]] = {}
    for id, finding in found:
        key = (finding.kind, finding.file, finding.line, re.sub(r"\d+", "", finding.cause))
        ids = alike.setdefault(key, (finding, []))[1]
        ids += [id] if id and id not in ids[-1:] else []
    return [dataclasses.replace(first, ids=tuple(ids)) for first, ids in alike.values()]


def usage(runs: list[Run]) -> Iterator[Usage]:
    by_file: dict[str, list[Run]] = {}
    for run in runs:
        if run.succeeded and run.seen:
            by_file.setdefault(run.source.name, []).append(run)
    for file, same in by_file.items():
        memory, disk = (
            math.ceil(max(run.seen[f"{what}_kib"] for run in same) / 1024)
            for what in ("memory", "disk")
        )
        yield Usage(
            file=file,
            jobs=len(same),
            memory_mb=memory,
            requested_memory_mb=max(run.number("RequestMemory") for run in same),
            suggested_memory_mb=_enough(memory),
            disk_mb=disk,
            requested_disk_mb=math.ceil(max(run.number("RequestDisk") for run in same) / 1024),
            suggested_disk_mb=_enough(disk),
        )


def _enough(used_mb: int) -> int:
    step = 128 if used_mb < 2048 else 1024
    return max(1, math.ceil(used_mb * _HEADROOM / step)) * step
