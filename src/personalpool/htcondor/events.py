"""A schedd's event log, in which HTCondor writes one JSON object for each event of any job."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Collection, Container, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from personalpool.htcondor.cursor import Cursor
from personalpool.htcondor.ids import JobId

NO_PROC = -1  # of an event that concerns a whole cluster
_RECORD_END = re.compile(rb"\n\}\n")
_RECORD_START = b'{\n  "'
_CLUSTER, _PROC = re.compile(rb'\n  "Cluster": (\d+)'), re.compile(rb'\n  "Proc": (\d+)')
_DECODER = json.JSONDecoder(strict=False)
EventKind = Literal[
    "submit", "execute", "evict", "terminate", "usage", "exception", "remove", "suspend", "resume",
    "hold", "release", "error", "disconnect", "reconnect", "lost", "factory", "transfer",
    # These are named after their MyType, as is any that a later HTCondor adds.
    "clusterremove", "factorypaused", "factoryresumed", "executableerror", "checkpointed",
    "generic", "adinformation", "attributeupdate", "nodeexecute", "nodeterminated",
    "postscriptterminated", "gridsubmit", "gridresourceup", "gridresourcedown", "commonfiles",
]  # fmt: skip
_KINDS: dict[int, EventKind] = {  # by EventTypeNumber
    0: "submit",
    1: "execute",
    4: "evict",
    5: "terminate",
    6: "usage",
    7: "exception",
    9: "remove",
    10: "suspend",
    11: "resume",
    12: "hold",
    13: "release",
    21: "error",
    22: "disconnect",
    23: "reconnect",
    24: "lost",
    35: "factory",
    40: "transfer",
}
# Its job's cluster and proc, its kind, its time and its attributes.
PlainEvent = tuple[tuple[int, int], EventKind, datetime.datetime, dict[str, Any]]


@dataclass(frozen=True)
class JobEvent:
    """One event. HTCondor's own attributes of it are items, such as `event["HoldReason"]`."""

    job: str  # "12.0", or "ap2#12.0"
    kind: EventKind
    time: datetime.datetime
    attributes: Mapping[str, Any] = field(repr=False)

    def __getitem__(self, name: str) -> Any:
        return self.attributes[name]

    def __contains__(self, name: str) -> bool:
        return name in self.attributes

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute, or `default` if the event has none of that name."""
        return self.attributes.get(name, default)

    def __getattr__(self, name: str) -> Any:
        try:
            return vars(self)["attributes"][name]
        except KeyError:
            raise AttributeError(name) from None


def cursor(path: str) -> Cursor:
    return Cursor(path, _RECORD_END)


def read(
    place: Cursor, prefix: str = "", *, skipping: Container[tuple[int, int]] = ()
) -> Iterator[tuple[JobId, JobEvent]]:
    """The events of the jobs in `skipping` are left out, which is quicker than parsing them."""
    texts = (text for text in _texts(place) if not (skipping and _job_of(text) in skipping))
    for (cluster, proc), kind, time, attributes in filter(None, map(_parse, texts)):
        job = JobId(cluster, proc)
        yield job, JobEvent(f"{prefix}{job}", kind, time.astimezone(), attributes)


def read_plain(place: Cursor, kinds: Collection[str]) -> Iterator[PlainEvent]:
    """As `read`, in half the time, for whoever goes through a whole log for these kinds."""
    numbers = "|".join(str(number) for number, kind in _KINDS.items() if kind in kinds)
    is_wanted = re.compile(rf'"EventTypeNumber": (?:{numbers})\b'.encode()).search
    return filter(None, map(_parse, filter(is_wanted, _texts(place))))


def _texts(place: Cursor) -> Iterator[bytes]:
    """A writer that was killed leaves half an event in front of the next one."""
    for record in place.read():
        start = record.rfind(_RECORD_START)
        yield record[start:] if start > 0 else record


def _parse(text: bytes) -> PlainEvent | None:
    try:
        data, _ = _DECODER.raw_decode(text.decode(errors="replace").lstrip())
        job = data["Cluster"], data.get("Proc", NO_PROC)
        kind = _KINDS.get(data["EventTypeNumber"]) or _named_after(data["MyType"])
        time = datetime.datetime.fromisoformat(data["EventTime"].replace("Z", "+00:00"))
    except (ValueError, KeyError, TypeError):  # a file's header, or the rest of an event
        return None
    return job, kind, time, data


def _job_of(text: bytes) -> tuple[int, int] | None:
    cluster, proc = _CLUSTER.search(text), _PROC.search(text)
    return (int(cluster[1]), int(proc[1])) if cluster and proc else None


def _named_after(my_type: str) -> EventKind:
    return cast(EventKind, re.sub("^Job|Event$", "", my_type).lower())
