"""The schedd's history, which has the last word on how a job ended."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Mapping

from personalpool.jobs.cursor import Cursor
from personalpool.jobs.events import JobEvent
from personalpool.jobs.ids import JobId

_BANNER = re.compile(rb"\n\*\*\* [^\n]*\n")  # after each ad
_ID = re.compile(rb"ClusterId ?= ?(\d+) ProcId ?= ?(\d+)")
_COMPLETED, _REMOVED = 4, 3  # JobStatus


class FinalAd:
    """An ended job's ad, as lines of `Name = value`. A pool's ads are much alike, so each is kept
    as its difference from `sample`, in a few hundred bytes."""

    __slots__ = ("_packed", "_sample", "is_whole")

    def __init__(self, text: bytes, sample: bytes, *, is_whole: bool = True) -> None:
        packer = zlib.compressobj(1, zdict=sample)
        self._packed = packer.compress(text) + packer.flush()
        self._sample = sample
        self.is_whole = is_whole

    @property
    def text(self) -> str:
        unpacked = zlib.decompressobj(zdict=self._sample).decompress(self._packed)
        return unpacked.decode(errors="surrogateescape")

    def literals(self) -> Literals:
        return Literals(self.text)

    @classmethod
    def from_event(cls, event: JobEvent) -> FinalAd:
        """What a job's last event tells, for a pool that keeps no history."""
        values = {
            "JobStatus": _COMPLETED if event.kind == "terminate" else _REMOVED,
            "ExitBySignal": "true" if "TerminatedBySignal" in event else "false",
            "ExitCode": event.get("ReturnValue"),
            "ExitSignal": event.get("TerminatedBySignal"),
            "EnteredCurrentStatus": int(event.time.timestamp()),
        }
        lines = [f"{name} = {value}\n" for name, value in values.items() if value is not None]
        return cls("".join(lines).encode(), b"", is_whole=False)


class Literals:
    """The plain values of an ad, which need no ClassAd library to be read."""

    def __init__(self, text: str) -> None:
        self._text = f"\n{text}\n"

    def get(self, name: str) -> str | float | bool | None:
        _, found, rest = self._text.partition(f"\n{name} = ")
        value = rest[: rest.find("\n")] if found else ""
        if value.startswith('"'):
            return value[1:-1].replace('\\"', '"')
        if value in ("true", "false"):
            return value == "true"
        try:
            return float(value)
        except ValueError:
            return None

    def number(self, name: str) -> float | None:
        value = self.get(name)
        return value if isinstance(value, float) else None


def cursor(settings: Mapping[str, str]) -> Cursor | None:
    return Cursor(settings["HISTORY"], _BANNER) if "HISTORY" in settings else None


def read(place: Cursor) -> Iterator[tuple[JobId, bytes]]:
    for record in place.read():
        text, _, banner = record.rpartition(b"\n*** ")
        if found := _ID.search(banner):
            yield (int(found[1]), int(found[2])), text
