"""What is wrong with the files that the jobs name."""

from __future__ import annotations

import functools
import os
import re
from collections import Counter
from pathlib import Path

from personalpool.jobs.explain import scripts
from personalpool.sites.check import job_files, paths
from personalpool.sites.check.dry_run import UNKNOWN_ITEM, Batch, DryJob
from personalpool.sites.check.work import Work
from personalpool.sites.findings import Finding, Notes, as_a_lack
from personalpool.sites.places import in_file
from personalpool.sites.site import Site
from personalpool.slot import setup
from personalpool.workfiles.submit import SubmitFile
from personalpool.workfiles.text import shown

_FETCHED = ("http://", "https://", "ftp://", "file://", "data:", "docker://", "oras://")
LATER_FILES = "Whether earlier nodes and scripts make the files that later nodes need."
_MOST_MISSING = 30  # at one line. The others are not looked into.
_MOST_ENTRIES = 20_000  # of a directory that is sent
_NO_WILDCARDS = "HTCondor expands no wildcard in {}. It takes {} for a file's name."


class FileLint:
    def __init__(
        self, batches: list[Batch], work: Work, site: Site, notes: Notes, view: str
    ) -> None:
        """`view` has what the commands of a rehearsed submit file have made."""
        self._view = view
        self._batches, self._work, self._site, self._notes = batches, work, site, notes
        self._exists = functools.cache(os.path.exists)
        self._made: dict[str, DryJob] = {}
        self._reported = Counter[object]()
        self._seen: set[object] = set()
        self._uploaded: set[str] = set()  # URLs, which in a rehearsal a later node can read
        lost = (batch for batch in batches if batch.left_out & {"initialdir", "iwd"})
        self._without_their_directory = {node for batch in lost for node in batch.nodes}

    def run(self) -> None:
        jobs = [(batch, job) for batch in self._batches for job in batch.jobs]
        for batch, job in jobs:
            self._outputs(batch.source, job)
        for batch, job in jobs:
            if "executable" not in batch.left_out and self._is_new(batch, job, "cmd"):
                self._executable(batch.source, job)
            if self._is_new(batch, job, "transferinput", "in", "iwd"):
                self._inputs(batch.source, job)

    def _is_new(self, batch: Batch, job: DryJob, *attributes: str) -> bool:
        key = (id(batch), *map(job.raw, attributes))
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _fault(self, finding: Finding, job: DryJob) -> None:
        (self._notes.obstacles if finding.lack else self._notes.findings).add(finding, job.label)

    def _missing(self, place: Finding, noun: str, path: str, job: DryJob) -> None:
        is_misplaced = job.node in self._without_their_directory and noun != "executable"
        if os.path.exists(self._view + path):
            return
        if is_misplaced or UNKNOWN_ITEM in path or (job.node.comes_later and self._is_made(path)):
            return
        self._reported[place] += 1
        if self._reported[place] > _MOST_MISSING:
            return
        finding = paths.missing(place, noun, path, self._work.folder)
        if not job.node.comes_later or finding.lack:
            self._fault(finding, job)
        elif paths.nearest(path) or not self._may_make_anything:
            self._notes.warnings.add(finding, job.label)
        else:
            self._notes.unchecked.append(LATER_FILES)

    def _is_made(self, path: str) -> bool:
        return any(str(it) in self._made for it in (path, *Path(path).parents))

    @functools.cached_property
    def _may_make_anything(self) -> bool:
        jobs = (job for batch in self._batches for job in batch.jobs)
        return self._work.has_scripts or any(not job.raw("transferoutput") for job in jobs)

    def _executable(self, source: SubmitFile, job: DryJob) -> None:
        is_sent = source.value("transfer_executable").lower()[:1] not in ("f", "n", "0")
        in_an_image = bool(job_files.image(job))
        # A container's own program is not sent, if its path is absolute.
        is_the_images = in_an_image and job.text("cmd").startswith("/")
        if not job.text("cmd") or not is_sent or source.get("shell") or "$$(" in job.text("cmd"):
            return
        path, place = job_files.executable(job), in_file(source, "executable", "", "", "executable")
        if not self._exists(path):
            if not is_the_images:
                self._missing(place, "executable", path, job)
            return
        flaw, cause, remedy = scripts.flaw(Path(path)), "", ""
        if flaw and flaw.kind is scripts.FlawKind.WINDOWS_LINE_ENDS:
            cause, remedy = (
                f"{shown(path)} has Windows line ends (CRLF).",
                "Convert it with dos2unix.",
            )
        elif os.path.isdir(path):
            cause, remedy = f"The executable {shown(path)} is a directory.", "Name a program."
        elif job.raw("jobuniverse") != "10" and scripts.lacks_first_line(Path(path)):
            cause = (
                f"The script {shown(path)} does not begin with a #! line, so it cannot be started."
            )
            remedy = "Make this its very first line: #!/bin/bash, or that of its own language."
        if cause:
            finding = in_file(source, "executable", cause, remedy, "executable")
            # Apptainer hands such a script to a shell.
            is_forgiven = in_an_image and "#!" in cause
            (self._notes.warnings if is_forgiven else self._notes.findings).add(finding)

    def _inputs(self, source: SubmitFile, job: DryJob) -> None:
        arrivals: dict[str, str] = {}
        for command, name in job_files.inputs(job):
            if job_files.is_url(name):
                self._url(source, job, command, name)
            elif "$$(" in name or (command != "input" and job_files.runs_in_place(job)):
                continue
            elif not self._exists(path := job_files.place(job, name)):
                self._absent_input(source, job, command, name)
            else:
                self._present_input(source, job, command, path)
            base = os.path.basename(name)
            is_flattened = command != "input" and job.raw("preserverelativepaths") != "true"
            if base and is_flattened and (first := arrivals.setdefault(base, name)) != name:
                cause = f"The inputs {first} and {name} both arrive as {base}, and one is lost."
                remedy = "Rename one, or add: preserve_relative_paths = true"
                if job_files.place(job, first) != job_files.place(job, name):
                    self._notes.warnings.add(
                        in_file(source, "input", cause, remedy, command), job.label
                    )

    def _absent_input(self, source: SubmitFile, job: DryJob, command: str, name: str) -> None:
        words = name.split()
        if re.search(r"[*?]|\[.*\]", name):
            cause = _NO_WILDCARDS.format(command, name)
            remedy = "List the files, or send the directory that holds them."
        elif name.startswith("~") or re.match(r"\$\{?\w", name):
            cause = f"No shell reads {command}, so {name} is taken as it stands."
            remedy = "Write $ENV(HOME) for ~, and $ENV(NAME) for $NAME."
        elif name[0] in "\"'" or name[-1] in "\"'":
            cause, remedy = f"The quotes are part of the name {name}.", "Remove them."
        elif "#" in words:
            cause = f"The comment is part of the name {name}."
            remedy = "Move it to a line of its own."
        elif words[1:] and (
            re.search(r"\.\w+$", words[0]) or self._exists(job_files.place(job, words[0]))
        ):
            cause = f"{name} is taken for one file's name."
            remedy = f"Separate the names with commas: {', '.join(words)}"
        else:
            place = in_file(source, "input", "", "", command)
            self._missing(place, "input", job_files.place(job, name), job)
            return
        self._fault(in_file(source, "input", cause, remedy, command), job)

    def _present_input(self, source: SubmitFile, job: DryJob, command: str, path: str) -> None:
        if path in self._seen:
            return
        self._seen.add(path)
        limit = self._site.largest_input_mb
        if limit and os.path.getsize(path) > limit * 2**20:
            cause = f"The site wants no input over {limit} MB sent this way, and {shown(path)} is."
            remedy = "Put it on the site's storage, and name it by its URL."
            self._notes.warnings.add(in_file(source, "input", cause, remedy, command), job.label)
        if link := _link_to_a_directory(path):
            cause = f"HTCondor sends no link to a directory, and {shown(link)} is one."
            remedy = "Replace it with a copy, or send an archive."
            self._fault(in_file(source, "input", cause, remedy, command), job)

    def _url(self, source: SubmitFile, job: DryJob, command: str, url: str) -> None:
        is_made = job.node.comes_later and url.startswith(tuple(self._uploaded))
        if not url.startswith(_FETCHED) and not is_made and not self._site.serves(url):
            finding = in_file(source, "url", setup.no_stand_in(url), "", command)
            self._fault(as_a_lack(finding), job)

    def _outputs(self, source: SubmitFile, job: DryJob) -> None:
        for name in job_files.listed(job, "transferoutput"):
            if re.search(r"[*?]", name):
                command = "transfer_output_files"
                remedy = "Name each file or their directory, or leave the line out."
                cause = _NO_WILDCARDS.format(command, name)
                self._fault(in_file(source, "output", cause, remedy, command), job)
            elif " " in name:
                cause = f"{name} is taken for one file's name."
                remedy = "If it is several, separate them with commas."
                finding = in_file(source, "output", cause, remedy, "transfer_output_files")
                self._notes.warnings.add(finding)
        for command, path in job_files.outputs(job):
            if job_files.is_url(path):
                self._uploaded.add(path)
                continue
            folder = os.path.dirname(path)
            # The shadow makes the directories of what it brings back.
            is_written_there = command in job_files.STREAMS and job_files.runs_in_place(job)
            is_the_logs = folder == os.path.dirname(job.text("userlog"))  # which the schedd makes
            if (
                is_written_there
                and not is_the_logs
                and not self._exists(folder)
                and "$$(" not in path
            ):
                self._missing(in_file(source, "output", "", "", command), "directory", folder, job)
            elif (
                command == "transfer_output_remaps"
                and not self._exists(folder)
                and not job.node.comes_later
            ):
                cause = (
                    f"There is no directory {shown(folder)}, which HTCondor 25.0 would not make."
                )
                self._notes.warnings.add(in_file(source, "output", cause, "Make it.", command))
            first = self._made.setdefault(path, job)
            # Directories are merged as they come back.
            is_lost = command in job_files.STREAMS or (
                command != "log" and "." in path[len(folder) :]
            )
            if is_lost and first is not job and _run_together(first, job):
                cause = f"Several jobs write {shown(path)}, so all results but one are lost."
                remedy = "Put $(Process) or the item into its name, with transfer_output_remaps."
                if command in job_files.STREAMS:
                    remedy = f"Put $({'JOB' if job.node.name else 'Process'}) into its name."
                self._notes.warnings.add(
                    in_file(source, "output", cause, remedy, command), job.label
                )
            elif command in job_files.STREAMS and self._exists(path):
                self._overwritten_input(source, job, command, path)

    def _overwritten_input(self, source: SubmitFile, job: DryJob, command: str, path: str) -> None:
        read = (job_files.place(job, name) for _, name in job_files.inputs(job))
        if path in (*read, job_files.executable(job), str(source.path)):
            cause = f"The job's {command} would overwrite {shown(path)}, which it needs."
            self._notes.warnings.add(
                in_file(source, "output", cause, "Name another file.", command)
            )


def _run_together(first: DryJob, second: DryJob) -> bool:
    """A later node may be meant to replace the file of an earlier one."""
    parents = [job.node.node.parents if job.node.node else set() for job in (first, second)]
    return first.node.source is second.node.source and parents[0] == parents[1]


def _link_to_a_directory(path: str) -> str:
    entries = 0
    for parent, folders, files in os.walk(path):
        for name in folders:
            if os.path.islink(link := os.path.join(parent, name)):
                return link
        if (entries := entries + len(folders) + len(files)) > _MOST_ENTRIES:
            break
    return ""
