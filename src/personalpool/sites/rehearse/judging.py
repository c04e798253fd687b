"""Turning what happened in a rehearsal into findings."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import re
import signal
from collections.abc import Iterator

from personalpool.errors import PoolError
from personalpool.jobs import result
from personalpool.jobs.explain import reasons, scripts, words
from personalpool.jobs.explain.reasons import Reason
from personalpool.sites.check import paths
from personalpool.sites.findings import Finding, marked_as_lack
from personalpool.sites.places import in_file
from personalpool.sites.rehearse import causes, missing_files, results
from personalpool.sites.rehearse.evidence import Evidence, Weight
from personalpool.sites.rehearse.runs import JobRun
from personalpool.slot import setup
from personalpool.spec import units
from personalpool.spec.names import did_you_mean
from personalpool.store.layout import Layout
from personalpool.workfiles.text import WorkFile, shown

_RAN_TOO_LONG = (46, 47)  # HoldReasonCode
_OUTPUT_FAILED, _INPUT_FAILED = 12, 13
_SPARE_CPUS = 1.5
# A job that was ended at its limit may need far more than it had used by then.
_AMPLE_GB, _AMPLE_TIMES = {"memory": 8, "disk": 20}, 4
_OF_THE_JOB = (reasons.UncountedRetries, reasons.MissedDeferral, reasons.RefusedBySchedd)
_IMAGE = ("container_image", "SingularityImage", "docker_image")
_DURATION = ("MaxRuntime", "JobFlavour", "JobDurationCategory", "GPUJobLength")
_URL = re.compile(r"\b(?!file:)[a-z][a-z0-9+]*://[^\s|,)]+|file://[^\s|,)]+")
_PREAMBLE = re.compile(r"ERROR:?|Failed to commit job submission into the queue\.")


def refusal(error: PoolError, source: WorkFile) -> Finding:
    """For what a check cannot see: a description that only a run makes, or a schedd's own limit."""
    said = " ".join(line for line in error.details if not re.match("Submitting|WARNING", line))
    text = " ".join(_PREAMBLE.sub("", said).split()) or error.what
    if re.search("proxy|cred|token|No such directory", text, re.IGNORECASE):
        cause = f"It cannot be submitted on this machine: {text}"
        return marked_as_lack(in_file(source, "refused", cause, "Supply it here."))
    commands = re.findall(r"\+(\w+) =|\b(getenv|accounting_group|request_\w+|universe)\b", text)
    return in_file(
        source, "refused", f"The site would refuse it: {text}", "", *map("".join, commands)
    )


def job_findings(run: JobRun, evidence: Evidence) -> Iterator[tuple[Finding, bool]]:
    """Each with whether it is only a warning. A job that has not ended gets no other."""
    if not (run.is_held or run.result):
        for cause in causes.so_far(dataclasses.replace(evidence, succeeded=True)):
            yield run.finding(cause.kind, cause.text, cause.remedy, *cause.clues), True
        return
    if run.seen.get("breach") and not run.succeeded:
        yield _breach(run), False
        return
    hold_code = run.hold.get("HoldReasonCode") if run.hold and not run.succeeded else None
    if hold_code in (*_RAN_TOO_LONG, _INPUT_FAILED):
        yield _hold(run), False
        return
    found = causes.find(evidence)
    if not run.succeeded and all(cause.weight is Weight.WARNING for cause in found):
        yield _failure(run, evidence), False
    for cause in found:
        is_a_warning = cause.weight is Weight.WARNING
        details = run.said if cause.program or not (run.succeeded or is_a_warning) else ()
        finding = run.finding(cause.kind, cause.text, cause.remedy, *cause.clues, details=details)
        yield dataclasses.replace(finding, lack=cause.weight is Weight.LACK), is_a_warning


def _failure(run: JobRun, evidence: Evidence) -> Finding:
    """How it ended, for a job whose evidence shows no cause."""
    was_removed = bool(run.result and run.result.removed)
    if run.hold and (run.is_held or was_removed):
        finding = _hold(run)
    elif was_removed:
        cause = f"The job was removed: {run.values.text('RemoveReason')}"
        finding = run.finding("failed", cause, "", "periodic_remove", details=run.said)
    else:
        assert run.result
        cause = f"The job {result.outcome(run.result)}."
        kind, remedy = "failed", _what_to_try(run, evidence)
        if number := causes.fatal_signal(evidence):
            kind, remedy = "crash", "Run it under a debugger."
            if not run.result.signal:  # a shell has passed it on as an exit status
                cause += f" That is {signal.Signals(number).name}."
        finding = run.finding(kind, cause, remedy, "executable", details=run.said)
    finding = dataclasses.replace(
        finding, cause=" ".join([finding.cause, *circumstances(evidence)])
    )
    has_failed_inside = any(program.has_failed for program in evidence.programs)
    if evidence.has_a_stand_in and has_failed_inside:
        remedy = (
            f"It ran in a stand-in, so this says nothing of {evidence.image}."
            " Serve the real image to be sure."
        )
        return dataclasses.replace(finding, remedy=remedy, lack=True)
    return finding


def _what_to_try(run: JobRun, evidence: Evidence) -> str:
    if causes.was_cut_off_in_a_pipeline(evidence):
        return "A reader such as head closed its pipe early. Add `|| true` to that pipeline."
    if not run.said and evidence.programs and evidence.programs[0].is_a_shell:
        return "It printed nothing. Put `set -x` into its script."
    if run.seen and not (evidence.has_a_path or evidence.in_a_container):
        return "If it needs PATH or another variable, set that in environment. It inherits none."
    return ""


def circumstances(evidence: Evidence) -> Iterator[str]:
    """Sentences on what came before a failure."""
    steps = list(causes.failed_steps(evidence))
    if steps and (steps[0].was_killed or steps[0].status != evidence.programs[0].last.status):
        yield f"Before that, {causes.ending(steps[0])}."
    if path := missing_files.last_missed(evidence):
        yield f"The last file that it looked for and did not find was {path}."


def too_many_cpus(run: JobRun) -> Iterator[Finding]:
    seconds, asked = run.seen.get("seconds", 0), run.values.integer("RequestCpus") or 1
    if seconds > 1 and (used := run.seen["cpu_seconds"] / seconds) > asked * _SPARE_CPUS:
        cause = (
            f"The job kept {used:.1f} CPUs busy, and asks for {asked}. A site would slow or"
            " hold it."
        )
        remedy = f"Set request_cpus = {math.ceil(used)}, or limit its threads."
        yield run.finding("cpus", cause, remedy, "request_cpus")


def _breach(run: JobRun) -> Finding:
    what, reason, finding = run.seen["breach"], run.seen["reason"], run.finding
    if url := run.seen.get("url"):
        remedy = "Leave out file://, or give a stand-in if the site has that path."
        return finding("host-file", reason, remedy, url, "file://")
    if what == "start" and run.seen["in_container"]:
        found = finding(
            "url" if run.seen.get("lacks_stand_in") else "container", reason, "", *_IMAGE
        )
        return marked_as_lack(found) if run.seen.get("is_a_lack") else found
    if what == "start":
        return _cannot_start(run, reason)
    used, limit = (math.ceil(run.seen[f"{what}{each}_kib"] / 1024) for each in ("", "_limit"))
    command = f"request_{what}"
    ample = max(_AMPLE_GB[what], math.ceil(_AMPLE_TIMES * used / 1024))
    remedy = f"Rehearse again with {command} = {ample}GB, and the report says what it needs."
    if run.source.value(command).isdecimal():
        remedy += f" Without a unit, it is in {'MB' if what == 'memory' else 'KB'}."
    cause = (
        f"The job used at least {used} MiB of {what}, in a slot of {limit} MiB. It would be held."
    )
    return finding(what, cause, remedy, command, details=run.said)


def _cannot_start(run: JobRun, reason: str) -> Finding:
    program, finding = run.folder / run.values.text("Cmd"), run.finding
    first = ""
    with contextlib.suppress(OSError), program.open("rb") as file:
        first = file.readline(256).decode(errors="replace").strip()
    flaw, needed, remedy = scripts.flaw(program), str(program), "Send it with the job."
    if flaw and flaw.kind is scripts.FlawKind.WINDOWS_LINE_ENDS:
        return finding("executable", f"{reason}.", str(flaw), "executable")
    if first.startswith("#!"):
        reason, needed = f"{reason}, for its first line: {first}", [*first[2:].split(), ""][0]
        remedy = "Name an interpreter that the site has, or use container_image."
    elif scripts.lacks_first_line(program):
        remedy = "Begin it with a #! line, like #!/bin/bash."
    elif program.is_file() and run.ad.get("TransferExecutable") is not False:
        cause = f"{program.name} is a program that cannot run on this machine."
        return marked_as_lack(
            finding("executable", cause, "Use container_image.", "executable", details=(reason,))
        )
    if _may_be_the_sites(run, needed):
        cause = f"The job needs {needed}, which is not on this machine."
        return marked_as_lack(
            finding("site-file", cause, paths.stand_in_advice(needed), "executable")
        )
    return finding("executable", f"{reason}.", remedy, "executable")


def _may_be_the_sites(run: JobRun, path: str) -> bool:
    """Whether it is missing here, and where the site's machines might have it."""
    is_the_jobs = any(setup.is_within(path, each) for each in (run.setup.root, str(run.folder)))
    if is_the_jobs or os.path.exists(path) or run.site.serves(path) or path.count("/") < 2:
        return False
    return (
        missing_files.is_where_software_goes(path)
        or not run.seen.get("hidden")
        or run.site.shares(path)
    )


def _hold(run: JobRun) -> Finding:
    assert run.hold
    code, reason = run.hold.get("HoldReasonCode"), str(run.hold.get("HoldReason"))
    finding, said = run.finding, run.said
    if code in _RAN_TOO_LONG:
        limit = run.values.integer("AllowedExecuteDuration" if code == 47 else "AllowedJobDuration")
        cause = f"The job ran longer than the {units.format_duration(limit)} that it is allowed."
        remedy = "Ask for a longer class of job, or split the work."
        return finding(
            "run-time", cause, remedy, "allowed_execute_duration", *_DURATION, details=said
        )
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
        return marked_as_lack(finding("url", cause, "", *clues, details=(reason,)))
    name = re.search(
        r"(?:from|to) file (?:\S*/execute\S*/dir_\d+/(?:scratch/)?)?(.+?): \(errno 2\)",
        reason,
    )
    if name and code == _INPUT_FAILED:
        path = str(run.folder / name[1].removeprefix(setup.working_copy_dir(run.setup.root)))
        is_the_program = os.path.basename(path) == os.path.basename(run.values.text("Cmd"))
        place = finding("input", "", "", "executable" if is_the_program else command)
        if os.path.commonpath([path, run.folder.parent]) != str(run.folder.parent):
            cause, remedy = f"The input {path} is not on this machine.", paths.stand_in_advice(path)
            return dataclasses.replace(place, cause=cause, remedy=remedy, lack=True)
        remedy = f"Did you mean {near}?" if (near := paths.nearest(path)) else ""
        return dataclasses.replace(
            place, cause=f"The input {shown(path)} does not exist.", remedy=remedy
        )
    if name and code == _OUTPUT_FAILED and "from file" in name[0]:
        cause = f"The job did not make {name[1]}, which it is to bring back."
        made = results.made_by(run)
        near = did_you_mean(name[1], made)
        remedy = f"Have the job write it, or take it out of {command}."
        remedy = f"Did you mean {near}?" if near else remedy
        if os.path.isabs(name[1]):
            remedy = "Write it in the job's own directory, and name it without its path."
        listing = f"It made {', '.join(made[:10]) or 'no file'}."
        return finding("output", cause, remedy, command, details=(*said, listing))
    clues = {
        _OUTPUT_FAILED: _output_clues(run, reason),
        _INPUT_FAILED: (command, "input"),
    }.get(int(code), ("on_exit_hold", "periodic_hold", "executable"))
    return finding("held", f"The job would be held: {reason}", "", *clues, details=said)


def _output_clues(run: JobRun, reason: str) -> tuple[str, ...]:
    """The commands that may name the file of which HTCondor speaks."""
    for command in ("transfer_output_remaps", "transfer_output_files", "output", "error"):
        names = re.split(r'[\s,;="]+', run.source.value(command))
        words = (re.escape(name.rstrip("/")) for name in names if name.strip("/"))
        if any(re.search(rf"(?<![\w.-]){word}(?![\w.-])", reason) for word in words):
            return (command,)
    return ("transfer_output_remaps", "transfer_output_files", "output")


def waiting_findings(reason: Reason, run: JobRun, layout: Layout) -> Iterator[Finding]:
    """What the site's machines would refuse has been found before, by their ads."""
    finding, (sentence, details, _) = run.finding, words.describe(reason, layout)
    if isinstance(reason, reasons.Unmatchable) and isinstance(reason.cause, reasons.RefusedByStart):
        cause = f"No kind of machine at the site could run the job: it {sentence}."
        yield finding("requirements", cause, "Ask for what the site allows.", "requirements")
    elif reasons.status_of(reason) in (reasons.STUCK, reasons.UNMATCHABLE):
        cause = f"The job cannot go on here: {sentence}"
        found = finding(
            "stuck", cause, "Rehearse it with --keep, to see the logs.", details=details
        )
        yield found if isinstance(reason, _OF_THE_JOB) else marked_as_lack(found)
