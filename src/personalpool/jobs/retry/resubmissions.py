"""Telling that a job's work was submitted again by hand, so that a retry would overwrite it.

An ad shows only some of the files that a job writes. So a retry is certain to do harm only if it
shares one of those. Where it merely might, the user decides, by naming the job alone.
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from personalpool.htcondor import tries
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import EARLIER_TRIES, JobId, Selection
from personalpool.jobs import output
from personalpool.workfiles import remaps

_OF_A_COMMAND = ("Iwd", "Cmd", "Args", "Arguments", "In")
_OF_A_VARIANT = ("Environment", "TransferInput")  # in which the jobs of one command may differ
_AS_SENT = (*_OF_A_COMMAND, *_OF_A_VARIANT, "Out", "TransferOutput", "TransferOutputRemaps")
ATTRIBUTES = (
    *("ClusterId", "ProcId", EARLIER_TRIES, "QDate", *_AS_SENT),
    *(f"SUBMIT_{name}" for name in _AS_SENT),
)


class Objection(NamedTuple):
    why: str
    is_certain: bool


class _Work(NamedTuple):
    cluster: int  # of its first try
    submitted: int
    command: tuple[str, ...]
    variant: tuple[str, ...]
    outputs: frozenset[tuple[str, Path]]  # each with its program


class Resubmissions:
    def __init__(
        self, good: Mapping[JobId, Ad], to_retry: Mapping[JobId, Ad], asked_for: Selection
    ) -> None:
        """The `good` jobs have succeeded, or are under way."""
        self._writers: dict[tuple[str, Path], int] = {}  # the last good one's cluster
        self._writers_asked_for: dict[tuple[str, Path], int] = {}
        self._latest: dict[object, dict[object, _Work]] = {}  # by command, and then by variant
        self._variants: dict[object, set[object]] = {}  # by cluster and command
        self._successors: dict[object, _Work | None] = {}
        works = {job: _work(job, ad) for job, ad in {**good, **to_retry}.items()}
        for job, work in sorted(works.items(), key=lambda pair: pair[1].cluster):
            self._variants.setdefault((work.cluster, work.command), set()).add(work.variant)
            written = dict.fromkeys(() if job in to_retry else work.outputs, work.cluster)
            self._writers.update(written)
            if job in asked_for:
                self._writers_asked_for.update(written)
                self._latest.setdefault(work.command, {})[work.variant] = work

    def objection(self, job: JobId, ad: Ad) -> Objection | None:
        work = _work(job, ad)
        later = [each for each in work.outputs if self._writers.get(each, 0) > work.cluster]
        if files := [each for each in later if not each[1].is_dir()]:
            why = (
                f"Its program was submitted again since, in cluster {self._writers[files[0]]}, and"
                " a retry would overwrite that output."
            )
            return Objection(why, is_certain=True)
        # Jobs may well fill one directory, each with files of its own.
        clusters = [self._writers_asked_for.get(each, 0) for each in later]
        for other in (self._latest.get(work.command, {}).get(work.variant), self._successor(work)):
            if other and _may_write_the_same(work, other, ad):
                clusters.append(other.cluster)
        if (cluster := max(clusters, default=0)) > work.cluster:
            why = (
                f"Its program was submitted again since, in cluster {cluster}, and a retry might"
                " overwrite files of that. If it would not, retry this job or cluster by its id."
            )
            return Objection(why, is_certain=False)
        return None

    def _successor(self, work: _Work) -> _Work | None:
        """The last job with its command that is no twin of any job in its own cluster."""
        key = (work.cluster, work.command)
        if key not in self._successors:
            variants = self._latest.get(work.command, {})
            others = (each for each in variants.values() if each.variant not in self._variants[key])
            self._successors[key] = max(others, key=lambda each: each.cluster, default=None)
        return self._successors[key]


def _may_write_the_same(failed: _Work, other: _Work, failed_ad: Ad) -> bool:
    """For jobs with one command. Sweeps that were queued side by side are different work."""
    is_a_new_attempt = other.submitted >= failed_ad.integer("EnteredCurrentStatus")
    names_its_own_files = not _as_sent(failed_ad).text("TransferOutputRemaps")
    return bool(failed.outputs & other.outputs) or (is_a_new_attempt and names_its_own_files)


def _as_sent(ad: Ad) -> Ad:
    """With the paths that a spooled job was sent from."""
    return (
        Ad(lambda name: ad.get(f"SUBMIT_{name}") or ad.get(name)) if ad.text("SUBMIT_Iwd") else ad
    )


def _work(job: JobId, ad: Ad) -> _Work:
    ad = _as_sent(ad)
    return _Work(
        min([job, *tries.in_ad(ad)]).cluster,
        ad.integer("QDate"),
        tuple(map(ad.text, _OF_A_COMMAND)),
        tuple(map(ad.text, _OF_A_VARIANT)),
        frozenset((ad.text("Cmd"), path) for path in _outputs(ad)),
    )


def _outputs(ad: Ad) -> Iterator[Path]:
    """The results that it is known to write."""
    moved = remaps.parse(ad.text("TransferOutputRemaps"))
    listed = filter(None, map(str.strip, ad.text("TransferOutput").split(",")))
    names = [*(moved.get(name, os.path.basename(name)) for name in listed), *moved.values()]
    paths = [output.path_of(ad, "stdout"), *(Path(ad.text("Iwd"), name) for name in names if name)]
    # Such a name is another for each job.
    return (path for path in paths if path and "$$(" not in str(path))
