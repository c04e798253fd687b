"""The schedd's history, which has the last word on how a job ended."""

from __future__ import annotations

import functools
import itertools
import re
import sys
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

from personalpool.htcondor.ads import Ad, literal
from personalpool.htcondor.cursor import Cursor
from personalpool.htcondor.events import JobEvent
from personalpool.htcondor.ids import JobId
from personalpool.htcondor.queue import (
    COMPLETED,
    REMOVED,
    STATUS_CODES,
    STATUS_NAMES,
    JobStatus,
    status_before,
)

_BANNER = re.compile(rb"\n\*\*\* [^\n]*\n")  # after each ad
_ID = re.compile(rb"ClusterId ?= ?(\d+) ProcId ?= ?(\d+)")


_Attributes = tuple[tuple[str, tuple[str, Any]], ...]  # each line, with its name and its value
_LINE, _NAME_AND_VALUE = itemgetter(0), itemgetter(1)


@functools.lru_cache(4096)
def _parsed_line(line: str) -> tuple[str, tuple[str, Any]]:
    """Jobs that ended at about the same time have many lines alike, and get one copy of each."""
    name, _, value = line.partition(" = ")
    return line, (sys.intern(name), literal(value))


def _parsed(lines: Iterable[str]) -> _Attributes:
    return tuple(map(_parsed_line, lines))


@functools.lru_cache(64)
def _sample_lines(text: bytes) -> frozenset[str]:
    return frozenset(_lines(text))


@functools.lru_cache(1024)
def _common_part(
    sample: frozenset[str], absent: frozenset[str]
) -> tuple[frozenset[str], dict[str, Any]]:
    """Most jobs differ from the sample in the same attributes, and so they share this."""
    lines = sample - absent
    return lines, dict(map(_NAME_AND_VALUE, _parsed(lines)))


def _lines(text: bytes) -> list[str]:
    return text.decode(errors="surrogateescape").split("\n")


class FinalAd:
    """An ended job's ad, as lines of `Name = value`. A pool's ads are much alike, so each keeps
    only the lines that `sample` lacks, and shares the rest, already parsed, with other ads."""

    __slots__ = ("_common_lines", "_common_values", "_own", "is_whole", "status")

    def __init__(self, text: bytes, sample: bytes, *, is_whole: bool = True) -> None:
        lines, sampled = _lines(text), _sample_lines(sample)
        self._common_lines, self._common_values = _common_part(sampled, sampled.difference(lines))
        self._own = _parsed(itertools.filterfalse(sampled.__contains__, lines))
        self.is_whole = is_whole
        values = self.values()
        status = STATUS_NAMES.get(values.integer("JobStatus"))
        # Removal is how a spooled job leaves the queue after it has completed.
        was_removed = status == REMOVED and status_before(values) != COMPLETED
        self.status: JobStatus = REMOVED if was_removed else COMPLETED

    @property
    def text(self) -> str:
        """In the order of the names."""
        return "\n".join(sorted(filter(None, (*self._common_lines, *map(_LINE, self._own)))))

    def values(self) -> Ad:
        """Expressions read as empty."""
        values = self._common_values.copy()
        values.update(map(_NAME_AND_VALUE, self._own))
        return Ad(values.get)

    @classmethod
    def from_event(cls, event: JobEvent) -> FinalAd:
        """What a job's last event tells, for a pool that keeps no history."""
        values = {
            "JobStatus": STATUS_CODES[COMPLETED if event.kind == "terminate" else REMOVED],
            "ExitBySignal": "true" if "TerminatedBySignal" in event else "false",
            "ExitCode": event.get("ReturnValue"),
            "ExitSignal": event.get("TerminatedBySignal"),
            "EnteredCurrentStatus": int(event.time.timestamp()),
        }
        lines = [f"{name} = {value}\n" for name, value in values.items() if value is not None]
        return cls("".join(lines).encode(), b"", is_whole=False)


def cursor(path: str) -> Cursor:
    return Cursor(path, _BANNER)


def read(place: Cursor) -> Iterator[tuple[JobId, bytes]]:
    for record in place.read():
        text, _, banner = record.rpartition(b"\n*** ")
        if found := _ID.search(banner):
            yield JobId(int(found[1]), int(found[2])), text
