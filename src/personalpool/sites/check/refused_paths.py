"""Finding where a description names a file system that the site's access point cannot use."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from personalpool.sites.check.dry_jobs import Why
from personalpool.sites.check.job_files import STREAMS
from personalpool.sites.check.subject import Subject
from personalpool.slot.setup import is_within
from personalpool.workfiles.submit import SubmitFile


class RefusedPath(NamedTuple):
    source: SubmitFile
    command: str
    path: str  # as it is at the site
    job: str  # the label of one that has it


def find(subject: Subject, refused: str) -> Iterator[RefusedPath]:
    """The paths within the directory `refused`, whether or not they have a stand-in."""
    for refusal in subject.refusals(Why.MISSING_DIRECTORY):
        source, statement = refusal.submission.source, refusal.statement
        command = statement.name if statement else "initialdir"
        path = _as_at_the_site(subject, source, command, refusal.detail)
        if is_within(path, refused):
            yield RefusedPath(source, command, path, refusal.submission.label)
    in_a_refused_directory = set()
    for job in subject.jobs:
        path = _as_at_the_site(subject, job.source, "initialdir", job.text("iwd"))
        if is_within(path, refused):
            in_a_refused_directory.add(job.source)
            yield RefusedPath(job.source, "initialdir", path, job.label)
        # With an output_destination these are not among the outputs, but the schedd sees them.
        for command, attribute in STREAMS.items() if job.text("outputdestination") else ():
            path = _as_at_the_site(subject, job.source, command, job.text(attribute))
            if is_within(path, refused):
                yield RefusedPath(job.source, command, path, job.label)
    files = subject.files
    for job, command, _, local in (*files.executables, *files.inputs, *files.outputs):
        # A relative path is cured together with its directory.
        if job.source in in_a_refused_directory and refused not in job.source.value(command):
            continue
        path = _as_at_the_site(subject, job.source, command, local)
        if is_within(path, refused):
            yield RefusedPath(job.source, command, path, job.label)


def _as_at_the_site(subject: Subject, source: SubmitFile, command: str, path: str) -> str:
    """A dry run may have put a stand-in in the place of the path that the user wrote."""
    for prefix, local in subject.site.spec.path_stand_ins.items():
        if is_within(path, local):
            value = source.value(command)
            written = source.text if "$(" in value else value
            if prefix.rstrip("/") in written:
                return os.path.normpath(os.path.join(prefix, os.path.relpath(path, local)))
    return path
