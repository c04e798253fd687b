"""The files that jobs read and write on the access point, as their ads name them."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from personalpool.sites.check.dry_jobs import UNKNOWN_ITEM, Batch, DryJob, Refusal
from personalpool.sites.site import Site
from personalpool.slot import setup
from personalpool.workfiles import remaps

_URL = re.compile(r"[A-Za-z][\w+.-]*://")
STREAMS = {"output": "out", "error": "err"}  # command: attribute
_JAVA_UNIVERSE = "10"
_NOT_RUN_IN_A_SLOT = ("9", "13")  # the grid and vm universes, whose executable may be a label


def is_url(name: str) -> bool:
    return "://" in name and bool(_URL.match(name))


def listed(job: DryJob, attribute: str) -> list[str]:
    text = job.text(attribute)
    return list(filter(None, map(str.strip, text.split(",")))) if text else []


def place(job: DryJob, name: str) -> str:
    if "/" not in name and name.strip("."):  # the usual case, which has to be quick
        return _directory(job.text("iwd")) + name
    return name if is_url(name) else os.path.normpath(os.path.join(job.text("iwd"), name))


@functools.lru_cache(maxsize=1024)
def _directory(path: str) -> str:
    """Normalized, and with a slash at its end."""
    return os.path.join(os.path.normpath(path), "")


def executable(job: DryJob) -> str:
    """It is relative to where the job is submitted, and not to `initialdir`."""
    return os.path.normpath(os.path.join(job.submission.folder, job.text("cmd")))


def runs_on_the_access_point(job: DryJob) -> bool:
    return job.raw("jobuniverse") in ("7", "12")


def runs_in_place(job: DryJob) -> bool:
    return runs_on_the_access_point(job) or job.text("shouldtransferfiles") == "NO"


def is_java(job: DryJob) -> bool:
    return job.raw("jobuniverse") == _JAVA_UNIVERSE


def image(job: DryJob) -> str:
    names = ("containerimage", "singularityimage", "dockerimage")
    return next(filter(None, map(job.text, names)), "")


def inputs(job: DryJob) -> Iterator[tuple[str, str]]:
    """Each with the command that names it."""
    own_image = os.path.basename(job.text("containerimage"))
    for name in listed(job, "transferinput"):
        is_the_image = own_image and os.path.basename(name.rstrip("/")) == own_image
        yield "container_image" if is_the_image else "transfer_input_files", name
    if job.text("in") not in ("", os.devnull):
        yield "input", job.text("in")


def outputs(job: DryJob) -> Iterator[tuple[str, str]]:
    """Where each one goes that the description names, with the command that says so."""
    if log := job.text("userlog"):
        yield "log", log
    if destination := job.text("outputdestination"):
        yield "output_destination", destination.rstrip("/") + "/"
        return
    text = job.text("transferoutputremaps")
    moved = remaps.parse(text) if text else {}
    for command, attribute in STREAMS.items():
        name = job.text(attribute)
        if name not in ("", os.devnull):
            yield command, place(job, moved.pop(name, name))
    keeps_paths = job.raw("preserverelativepaths") == "true"
    for name in listed(job, "transferoutput"):
        arrives_as = name if keeps_paths else os.path.basename(name)
        if arrives_as and not {name, arrives_as} & moved.keys():
            yield "transfer_output_files", place(job, arrives_as)
    for target in moved.values():
        yield "transfer_output_remaps", place(job, target)


class Use(NamedTuple):
    """A file that a job reads or writes."""

    job: DryJob
    command: str  # that names it
    name: str  # as the ad has it
    path: str  # absolute, or a URL


class Files:
    """Those of all the work's jobs."""

    def __init__(self, batches: list[Batch], site: Site, copy_root: str) -> None:
        """`copy_root` has what the commands of a rehearsed submit file have made."""
        self._batches, self._copy_root = batches, copy_root
        self._stand_ins = site.spec.path_stand_ins
        self.exists = functools.cache(self._exists)

    def local(self, path: str) -> str:
        """The path of its stand-in, if it has one."""
        return (self._stand_ins and setup.stand_in_for(path, self._stand_ins)) or path

    def _exists(self, path: str) -> bool:
        return os.path.exists(self.local(path)) or os.path.exists(self._copy_root + path)

    def _jobs(self) -> Iterator[DryJob]:
        """Where a job's directory was refused, nothing is known of its files."""
        known = (each for each in self._batches if not each.left_out & {"initialdir", "iwd"})
        return (job for batch in known for job in batch.jobs)

    @functools.cached_property
    def streams_written_in_place(self) -> list[Use]:
        return [use for use in self.outputs if use.command in STREAMS and runs_in_place(use.job)]

    @functools.cached_property
    def outputs(self) -> list[Use]:
        return [
            Use(job, command, path, path) for job in self._jobs() for command, path in outputs(job)
        ]

    @functools.cached_property
    def makers(self) -> dict[str, list[Use]]:
        found: dict[str, list[Use]] = {}
        for use in self.outputs:
            found.setdefault(use.path.rstrip("/"), []).append(use)
        return found

    def makers_of(self, path: str) -> list[Use]:
        """Those that bring back the file, or a directory that holds it."""
        while path not in self.makers and path != (path := os.path.dirname(path)):
            pass
        return self.makers.get(path, [])

    @functools.cached_property
    def inputs_by_job(self) -> list[list[Use]]:
        """Of jobs of one submission that have the same inputs, only the first."""
        found, seen = [], set[object]()
        for job in self._jobs():
            key = (job.submission, job.raw("transferinput"), job.raw("in"), job.raw("iwd"))
            if key not in seen:
                seen.add(key)
                is_sent = not runs_in_place(job)
                named = (each for each in inputs(job) if is_sent or each[0] == "input")
                found.append(
                    [Use(job, *each, place(job, each[1])) for each in named if _is_known(each[1])]
                )
        return found

    @functools.cached_property
    def inputs(self) -> list[Use]:
        return [use for uses in self.inputs_by_job for use in uses]

    @functools.cached_property
    def executables(self) -> list[Use]:
        """Those that are sent with a job, or that run where they are. Each is there once."""
        found: dict[object, Use] = {}
        for batch in self._batches:
            for job in () if "executable" in batch.left_out else batch.jobs:
                key = (job.source, job.submission.folder, job.raw("cmd"))
                if key not in found and _is_ours(job, batch):
                    found[key] = Use(job, "executable", job.text("cmd"), executable(job))
        return list(found.values())

    def pattern_of_the_site(self, refusal: Refusal) -> str:
        """The directory that a `queue matching` looks in, if this machine has not even that."""
        loop = refusal.statement.loop if refusal.statement else None
        start = re.search(r"(?<![^\s(,])/[^\s*?[)]*/", loop.items) if loop else None
        is_absent = loop and loop.mode == "matching" and start and not self.exists(start[0])
        return start[0].rstrip("/") if is_absent and start else ""


def _is_known(name: str) -> bool:
    return "$$(" not in name and UNKNOWN_ITEM not in name


def _is_ours(job: DryJob, batch: Batch) -> bool:
    """Whether the executable is a file on the access point."""
    name = job.text("cmd")
    if (
        not name
        or not _is_known(name)
        or is_url(name)
        or job.raw("jobuniverse") in _NOT_RUN_IN_A_SLOT
    ):
        return False
    if batch.lacks_its_executable:
        return True
    # With file transfer, a Java job's class is among its inputs.
    return not is_java(job) and (
        job.raw("transferexecutable") != "false" or runs_on_the_access_point(job)
    )
