"""Following a job event log."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from personalpool.lifecycle.queue import COMPLETED, HELD, IDLE, REMOVED, RUNNING, SUSPENDED

JobId = tuple[int, int]

SUBMITTED, FACTORY_OPENED, FACTORY_CLOSED = 0, 35, 36
_STATUS_AFTER = {
    SUBMITTED: IDLE,
    1: RUNNING,
    4: IDLE,  # evicted
    5: COMPLETED,
    7: IDLE,  # shadow exception
    9: REMOVED,
    10: SUSPENDED,
    11: RUNNING,
    12: HELD,
    13: IDLE,  # released
    24: IDLE,  # reconnect failed
}
_HEADER = re.compile(r"^(\d{3}) \((\d+)\.(-?\d+)\.-?\d+\) (\S+?)[ T](\d\d:\d\d:\d\d)\S* .*\n", re.M)
_END = b"\n...\n"


@dataclass(frozen=True)
class JobEvent:
    code: int
    job: JobId
    time: float
    body: str

    @property
    def status(self) -> str | None:
        return _STATUS_AFTER.get(self.code)

    @property
    def exit_code(self) -> int | None:
        found = re.search(r"Normal termination \(return value (-?\d+)", self.body)
        return int(found[1]) if found else None

    @property
    def signal(self) -> int | None:
        found = re.search(r"Abnormal termination \(signal (\d+)", self.body)
        return int(found[1]) if found else None


def format_id(job: JobId) -> str:
    return f"{job[0]}.{job[1]}"


class EventReader:
    """Each `read` yields the whole events that were written since the last."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._position = 0

    def read(self) -> Iterator[JobEvent]:
        while chunk := self._next_chunk():
            for text in chunk.split(_END):
                if event := _parse(text.decode(errors="replace") + "\n"):
                    yield event

    def _next_chunk(self) -> bytes:
        try:
            with self._path.open("rb") as file:
                file.seek(self._position)
                whole, end, _ = file.read(2**20).rpartition(_END)
        except FileNotFoundError:
            return b""
        self._position += len(whole) + len(end)
        return whole + end


def _parse(text: str) -> JobEvent | None:
    # A writer that was killed leaves half an event in front of the next one.
    headers = list(_HEADER.finditer(text))
    if not headers:
        return None
    code, cluster, proc, day, clock = headers[-1].groups()
    try:
        when = time.mktime(time.strptime(f"{day} {clock}", "%Y-%m-%d %H:%M:%S"))
    except ValueError:  # the pool's config asks for dates without a year
        when = time.time()
    return JobEvent(int(code), (int(cluster), int(proc)), when, text[headers[-1].end() :])
