"""The files that a job reads and writes on the access point, as its ad names them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

from personalpool.sites.check.dry_run import DryJob
from personalpool.workfiles import remaps

_URL = re.compile(r"[A-Za-z][\w+.-]*://")
STREAMS = {"output": "out", "error": "err"}  # command: attribute


def is_url(name: str) -> bool:
    return "://" in name and bool(_URL.match(name))


def listed(job: DryJob, attribute: str) -> list[str]:
    return list(filter(None, map(str.strip, job.text(attribute).split(","))))


def place(job: DryJob, name: str) -> str:
    return name if is_url(name) else os.path.normpath(os.path.join(job.text("iwd"), name))


def executable(job: DryJob) -> str:
    """It is relative to where the job is submitted, and not to `initialdir`."""
    return os.path.normpath(os.path.join(job.node.folder, job.text("cmd")))


def runs_on_the_access_point(job: DryJob) -> bool:
    return job.raw("jobuniverse") in ("7", "12")


def runs_in_place(job: DryJob) -> bool:
    return runs_on_the_access_point(job) or job.text("shouldtransferfiles") == "NO"


def image(job: DryJob) -> str:
    names = ("containerimage", "singularityimage", "dockerimage")
    return next(filter(None, map(job.text, names)), "")


def inputs(job: DryJob) -> Iterator[tuple[str, str]]:
    """Each with the command that names it."""
    own_image = job.text("containerimage")
    for name in listed(job, "transferinput"):
        is_the_image = own_image and os.path.basename(name.rstrip("/")) == os.path.basename(
            own_image
        )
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
    moved = remaps.parse(job.text("transferoutputremaps"))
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
