"""How a job that `pool retry` has queued names the jobs that it takes the place of.

The ad and the submit event both list them, so the queue, the history and the event log each tell
by themselves. Every earlier try is listed, because one in between may have left the history.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from personalpool.htcondor.ads import Ad
from personalpool.htcondor.events import JobEvent
from personalpool.htcondor.ids import EARLIER_TRIES, JobId

_NOTE = "Retry of "


def marks(earlier: Iterable[JobId]) -> dict[str, str]:
    """The attributes of a retry, with their expressions. The job that it repeats comes last."""
    ids = " ".join(map(str, earlier))
    return {EARLIER_TRIES: f'"{ids}"', "SubmitEventNotes": f'"{_NOTE}{ids}"'}


def in_ad(ad: Ad) -> tuple[JobId, ...]:
    return _parse(ad.text(EARLIER_TRIES))


def in_event(event: JobEvent) -> tuple[JobId, ...]:
    notes = str(event.get("LogNotes", ""))
    return _parse(notes) if notes.startswith(_NOTE) else ()


def _parse(text: str) -> tuple[JobId, ...]:
    ids = re.findall(r"([0-9]{1,9})\.([0-9]{1,9})", text) if text else ()
    return tuple(JobId(int(cluster), int(proc)) for cluster, proc in ids)
