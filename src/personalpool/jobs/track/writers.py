"""Knowing which job wrote each file last. An earlier one's output is gone from it."""

from __future__ import annotations

import functools
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId
from personalpool.htcondor.queue import RUNNING, STATUS_NAMES
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs import output
from personalpool.jobs.track import sharers
from personalpool.store.output import Output


class _Turn(NamedTuple):
    """When a job wrote its file. In one second, a completed or a later job counts as the last."""

    began: float
    has_completed: bool
    job: JobId
    ended: float

    def overlaps(self, later: _Turn) -> bool:
        """In one second, jobs of a cluster may well have run together."""
        if self.job.cluster == later.job.cluster:
            return self.ended >= later.began
        return self.ended > later.began


@dataclass
class _LastWriter:
    turn: _Turn
    outputs: list[Output] = field(default_factory=list)

    def lose(self) -> None:
        for lost in self.outputs:
            lost.note_overwritten()


class Writers:
    def __init__(self, schedd: Schedd) -> None:
        self._unique = f"{schedd.layout.jobs_dir}/"  # no two jobs share a file there
        self._last: dict[str, _LastWriter] = {}
        self._unchecked: set[str] = set()  # files of results that are new since `check_queue`
        self._real_directory = functools.cache(os.path.realpath)
        self._schedd = schedd

    def note(self, final_ad: Ad, outputs: Sequence[Output | None] = (None, None)) -> None:
        """For every job that has ended, in any order. `outputs` are those of its result."""
        for stream, own in zip(output.STREAMS, outputs, strict=True):
            file = self._shareable(own.path if own else output.path_of(final_ad, stream))
            if not file or not (turn := _turn(final_ad, stream)):
                continue
            writer = _LastWriter(turn, [own] if own else [])
            if own:
                self._unchecked.add(file)
            last = self._last.setdefault(file, _LastWriter(turn))
            if turn.job == last.turn.job:
                last.outputs += writer.outputs
                continue
            earlier, later = sorted((last, writer), key=lambda each: each.turn)
            earlier.lose()
            if earlier.turn.overlaps(later.turn):
                later.lose()
            self._last[file] = later

    def check_queue(self, ended: Collection[JobId]) -> bool:
        """Take in the jobs that have not `ended`. Returns whether there was anything to check."""
        if not self._unchecked:
            return False
        for ad in sharers.started_jobs(self._schedd, self._unchecked, self._files, ended):
            for stream in output.STREAMS:
                last = self._last.get(self._shareable(output.path_of(ad, stream)))
                if last and _has_written_since(ad, stream, last.turn):
                    last.lose()
        self._unchecked.clear()
        return True

    def _files(self, ad: Ad) -> set[str]:
        return {self._shareable(output.path_of(ad, stream)) for stream in output.STREAMS} - {""}

    def _shareable(self, path: str | os.PathLike[str] | None) -> str:
        """The file's one name. It is empty if no other job can have that file."""
        if not path or str(path).startswith(self._unique):
            return ""
        directory, name = os.path.split(path)
        return os.path.join(self._real_directory(directory), name)


def _turn(ad: Ad, stream: str) -> _Turn | None:
    """A job empties its file as it starts, or else has it brought back when it exits."""
    started, completed = ad.number("JobCurrentStartDate"), ad.number("CompletionDate")
    has_exited = ad.number("ExitCode") is not None or ad.is_true("ExitBySignal")
    if started and output.is_written_in_place(ad, stream):
        return _Turn(started, bool(completed), JobId.from_ad(ad), completed or 0)
    if started and has_exited:
        return _Turn(completed or started, bool(completed), JobId.from_ad(ad), completed or 0)
    return None


def _has_written_since(queued: Ad, stream: str, last: _Turn) -> bool:
    if STATUS_NAMES.get(queued.integer("JobStatus")) == RUNNING:
        return output.will_be_written_in_place(queued, stream)  # before its start is counted
    turn = _turn(queued, stream)
    return turn is not None and (turn.began, turn.job) > (last.began, last.job)
