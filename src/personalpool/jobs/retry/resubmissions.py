"""Telling that a job's work was submitted again by hand, so that a retry would overwrite it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from personalpool.htcondor import tries
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import EARLIER_TRIES, JobId, Selection
from personalpool.jobs import output
from personalpool.workfiles import remaps

_OF_A_COMMAND = ("Iwd", "Cmd", "Args", "Arguments", "In")
ATTRIBUTES = (
    *("ClusterId", "ProcId", EARLIER_TRIES, "QDate", *_OF_A_COMMAND),
    *("Out", "Err", "TransferOutput", "TransferOutputRemaps"),
)


class Resubmissions:
    def __init__(self, ads: Mapping[JobId, Ad], asked_for: Selection) -> None:
        """`ads` are of the jobs that have written their outputs, or are about to."""
        self._writers: dict[tuple[str, Path], JobId] = {}  # the first try of the last one
        self._commands: dict[object, tuple[JobId, int]] = {}  # likewise, with its QDate
        for job in sorted(ads, key=lambda job: _first_try(job, ads[job])):
            ad, first_try = ads[job], _first_try(job, ads[job])
            self._writers.update(dict.fromkeys(_outputs(ad), first_try))
            if job == first_try and job in asked_for:
                self._commands[_command(ad)] = job, ad.integer("QDate")

    def objection(self, job: JobId, ad: Ad) -> str:
        """Why the job is to be left out, if it is."""
        cluster = _first_try(job, ad).cluster
        for file in _outputs(ad):
            later = self._writers.get(file)
            # Jobs may well fill one directory, each with files of its own.
            if later and later.cluster > cluster and not file[1].is_dir():
                return (
                    f"Its program was submitted again since, in cluster {later.cluster}, and a"
                    " retry would overwrite that output."
                )
        # A program chooses most of its files' names itself, and no ad shows those.
        later, submitted = self._commands.get(_command(ad), (job, 0))
        is_a_new_attempt = submitted >= ad.integer("EnteredCurrentStatus")
        if later.cluster > cluster and is_a_new_attempt and not ad.text("TransferOutputRemaps"):
            return (
                f"The same command was submitted again since, in cluster {later.cluster}, and a"
                " retry might overwrite its files. If it would not, retry that job by its id."
            )
        return ""


def _first_try(job: JobId, ad: Ad) -> JobId:
    return min([job, *tries.in_ad(ad)])


def _command(ad: Ad) -> object:
    return tuple(map(ad.text, _OF_A_COMMAND))


def _outputs(ad: Ad) -> Iterator[tuple[str, Path]]:
    """The files that it is known to write, each with its program."""
    moved = remaps.parse(ad.text("TransferOutputRemaps"))
    listed = filter(None, map(str.strip, ad.text("TransferOutput").split(",")))
    names = [*(moved.get(name, os.path.basename(name)) for name in listed), *moved.values()]
    paths = [output.path_of(ad, "stdout") or output.path_of(ad, "stderr")]
    paths += (Path(ad.text("Iwd"), name) for name in names if name)
    # Such a name is another for each job.
    return ((ad.text("Cmd"), path) for path in paths if path and "$$(" not in str(path))
