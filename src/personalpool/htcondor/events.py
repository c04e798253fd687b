"""A schedd's event log, in which HTCondor writes one JSON object for each event of any job."""

from __future__ import annotations

import datetime
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from personalpool.htcondor.cursor import Cursor
from personalpool.htcondor.ids import JobId

NO_PROC = -1  # of an event that concerns a whole cluster
_RECORD_END = re.compile(rb"\n\}\n")
_RECORD_START = b'{\n  "'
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


def read(place: Cursor, prefix: str = "") -> Iterator[tuple[JobId, JobEvent]]:
    for record in place.read():
        # A writer that was killed leaves half an event in front of the next one.
        text = record[max(0, record.rfind(_RECORD_START)) :].decode(errors="replace")
        try:
            data = json.loads(text, strict=False)
            job = JobId(data["Cluster"], data.get("Proc", NO_PROC))
            kind = _KINDS.get(data["EventTypeNumber"]) or re.sub("^Job|Event$", "", data["MyType"])
            time = datetime.datetime.fromisoformat(data["EventTime"].replace("Z", "+00:00"))
        except (ValueError, KeyError):  # a file's header, or the rest of an event that was skipped
            continue
        yield (
            job,
            JobEvent(f"{prefix}{job}", cast(EventKind, kind.lower()), time.astimezone(), data),
        )
