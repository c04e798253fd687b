"""The schedd's history, which has the last word on how a job ended."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.cursor import Cursor
from personalpool.htcondor.events import JobEvent
from personalpool.htcondor.ids import JobId
from personalpool.htcondor.queue import COMPLETED, REMOVED, STATUS_CODES, STATUS_NAMES, JobStatus

_BANNER = re.compile(rb"\n\*\*\* [^\n]*\n")  # after each ad
_STATUS_ATTRIBUTES = ("JobStatus", "LastJobStatus")
_ID = re.compile(rb"ClusterId ?= ?(\d+) ProcId ?= ?(\d+)")


class FinalAd:
    """An ended job's ad, as lines of `Name = value`. A pool's ads are much alike, so each is kept
    as its difference from `sample`, in a few hundred bytes."""

    __slots__ = ("_packed", "_sample", "is_whole", "status")

    def __init__(self, text: bytes, sample: bytes, *, is_whole: bool = True) -> None:
        packer = zlib.compressobj(1, zdict=sample)
        self._packed = packer.compress(text) + packer.flush()
        self._sample = sample
        self.is_whole = is_whole
        values = Ad.from_lines(text.decode(errors="replace"))
        status, before = (STATUS_NAMES.get(values.integer(name)) for name in _STATUS_ATTRIBUTES)
        # Removal is how a spooled job leaves the queue after it has completed.
        was_removed = status == REMOVED and before != COMPLETED
        self.status: JobStatus = REMOVED if was_removed else COMPLETED

    @property
    def text(self) -> str:
        unpacked = zlib.decompressobj(zdict=self._sample).decompress(self._packed)
        return unpacked.decode(errors="surrogateescape")

    def values(self) -> Ad:
        return Ad.from_lines(self.text)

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
