"""Knowing which job wrote each file last. An earlier one's output is gone from it."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from pathlib import Path

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId
from personalpool.jobs import output
from personalpool.store.output import Output

_Turn = tuple[float, bool, JobId]  # when it wrote; in one second, a completed or a later job wins


class Writers:
    def __init__(self, jobs_dir: Path) -> None:
        self._unique = f"{jobs_dir}/"  # no two jobs share a file there
        self._last: dict[str, tuple[_Turn, list[Output]]] = {}
        self._real_directory = functools.cache(os.path.realpath)

    def note(self, final_ad: Ad, outputs: Sequence[Output | None] = (None, None)) -> None:
        """For every job that has ended, in any order. `outputs` are those of its result."""
        for stream, its in zip(output.STREAMS, outputs, strict=True):
            path = its.path if its else str(output.path_of(final_ad, stream) or self._unique)
            if path.startswith(self._unique) or not (turn := _turn(final_ad, stream)):
                continue
            directory, name = os.path.split(path)
            file = os.path.join(self._real_directory(directory), name)
            last_turn, earlier = self._last.get(file, (turn, []))
            own = [its] if its else []
            if turn == last_turn:
                self._last[file] = turn, earlier + own
                continue
            if turn > last_turn:
                self._last[file] = turn, own
            for lost in earlier if turn > last_turn else own:
                lost.note_overwritten()


def _turn(ad: Ad, stream: str) -> _Turn | None:
    """A job empties its file as it starts, or else has it brought back when it exits."""
    started, completed = ad.number("JobCurrentStartDate"), ad.number("CompletionDate")
    has_exited = ad.number("ExitCode") is not None or ad.is_true("ExitBySignal")
    if started and output.is_written_in_place(ad, stream):
        return started, bool(completed), JobId.of(ad)
    if started and has_exited:
        return completed or started, bool(completed), JobId.of(ad)
    return None
