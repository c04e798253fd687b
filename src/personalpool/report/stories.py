"""Each job's runs and holds: from the event log, which is more exact, or else from its ad."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from personalpool.htcondor import queue
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId
from personalpool.jobs.result import JobResult
from personalpool.jobs.track.follower import Follower

# How a run ends, by its event.
_ENDS = {"terminate": "", "hold": "held", "remove": "removed"}
_ENDS |= dict.fromkeys(("evict", "exception", "lost", "execute"), "evicted")
_TELLING = {*_ENDS, "submit", "release"}
_HOLD_SECONDS = 1  # within which the event of a hold follows the eviction that it caused


class Span(NamedTuple):
    """A run of a job, its time on hold, or a fault. Its times are the daemons'."""

    place: str  # a machine or a part. A hold has none.
    began: float
    ended: float | None  # None while it lasts
    kind: str = ""  # how it ended, unless that is the job's own outcome


@dataclass(slots=True)
class Story:
    submitted: float | None = None
    ended: float | None = None
    spans: list[Span] = field(default_factory=list)

    @property
    def runs(self) -> list[Span]:
        return [span for span in self.spans if span.place]

    def take_event(self, kind: str, time: float, event: Mapping[str, Any]) -> None:
        if self.spans:
            self._end_last_span(kind, time, event)
        if kind == "submit":
            self.submitted = time
        elif kind == "execute":
            host = str(event.get("SlotName", "")).rpartition("@")[2].partition(".")[0]
            self.spans.append(Span(host or "access point", time, None))
        elif kind == "hold":
            self.spans.append(Span("", time, None, "held"))
        elif kind in ("terminate", "remove"):
            self.ended = time

    def _end_last_span(self, kind: str, time: float, event: Mapping[str, Any]) -> None:
        place, began, ended, how = self.spans[-1]
        if ended is None and (kind in _ENDS or kind == "release"):
            how = _ENDS.get(kind, "") if place else "held"
            how = "failed" if event.get("TerminatedAndRequeued") else how
            self.spans[-1] = Span(place, began, time, how)
        elif kind == "hold" and how == "evicted" and time - (ended or 0) < _HOLD_SECONDS:
            self.spans[-1] = Span(place, began, ended, "held")  # which is why it left


class Stories:
    def __init__(self, follower: Follower, jobs: Iterable[JobId]) -> None:
        self._by_job: dict[tuple[int, int], Story] = {job: Story() for job in jobs}
        for job, kind, time, attributes in follower.plain_events(_TELLING):
            if story := self._by_job.get(job):
                story.take_event(kind, time.timestamp(), attributes)

    def take(self, job: JobId, status: str, ad: Ad, ended: JobResult | None) -> Story:
        """One job's, with what its events lack filled in from its ad."""
        story = self._by_job[job]
        story.submitted = story.submitted or ad.number("QDate")
        if not ended:
            story.ended = None
        elif not story.ended and ended.ended_at:
            story.ended = ended.ended_at.timestamp()
        if (
            not story.runs
            and ad.integer("NumJobStarts")
            and (began := ad.number("JobCurrentStartDate"))
        ):
            story.spans.append(Span(queue.machine_of(ad) or "access point", began, story.ended))
        if story.spans and story.spans[-1].ended is None and story.ended:
            story.spans[-1] = story.spans[-1]._replace(ended=story.ended)
        elif status == queue.IDLE and story.runs and story.runs[-1].ended is None:
            # The pool died during this run, at a time that is not known.
            story.spans.remove(story.runs[-1])
        return story
