"""Gathering all that is known of each job: its ad, its events, and what the keeper measured."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from personalpool.control.snapshot import Snapshot
from personalpool.errors import JobError, PoolError
from personalpool.htcondor import queue
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId, Selection
from personalpool.htcondor.usage import MeasuredUsage
from personalpool.jobs import job_secrets, listing, result
from personalpool.jobs.explain import dag_log
from personalpool.jobs.listing import JobInfo
from personalpool.jobs.masking import split_words
from personalpool.jobs.result import JobResult
from personalpool.jobs.track.follower import Follower
from personalpool.keeper import clock, measurements
from personalpool.report import advice
from personalpool.slot.job import VISIT
from personalpool.store.output import without_tokens

_ANSWER_SECONDS = 10
_IN_A_SLOT = (queue.RUNNING, queue.SUSPENDED)
_ATTRIBUTES = (
    *listing.ATTRIBUTES,
    *("GlobalJobId", "JobUniverse", "NumJobStarts", "JobCurrentStartDate", "DAGManJobId"),
    *advice.ATTRIBUTES,
    *("DAGParentNodeNames", "AllowedExecuteDuration", "Environment", "Env"),
)
# How a run ends, by its event.
_ENDS = {"terminate": "", "hold": "held", "remove": "removed"}
_ENDS |= dict.fromkeys(("evict", "exception", "lost", "execute"), "evicted")


class Span(NamedTuple):
    """A run of a job, its time on hold, or a fault. Its times are the daemons'."""

    place: str  # a machine or a part. A hold has none.
    began: float
    ended: float | None  # None while it lasts
    kind: str = ""  # how it ended, unless that is the job's own outcome


@dataclass(frozen=True, kw_only=True)
class Row(JobInfo):
    """A job's row of `pool jobs`, with its times and what it used. Unmeasured figures are None."""

    arguments: str
    started_at: datetime.datetime | None
    ended_at: datetime.datetime | None
    wait_seconds: float | None
    run_seconds: float | None
    cpu_seconds: float | None
    starts: int
    memory_mb: int | None
    requested_memory_mb: int | None
    disk_mb: int | None
    requested_disk_mb: int | None

    def as_dict(self) -> dict[str, Any]:
        times = {"started_at": self.started_at, "ended_at": self.ended_at}
        return super().as_dict() | {
            key: time and time.isoformat(timespec="milliseconds") for key, time in times.items()
        }


@dataclass(slots=True)
class JobRecord:
    """A job's row, and what else the summary and the page need to know of the job."""

    row: Row
    result: JobResult | None
    program: str
    is_in_a_slot: bool
    dagman: str  # the id of the one that submitted it
    parents: str
    own_dag: Path | None  # the file that it runs
    allowed_seconds: float | None
    given: job_secrets.Given
    directory: Path
    memory: advice.Use
    disk: advice.Use
    spans: list[Span] = field(default_factory=list)
    is_superseded: bool = False  # there is a later try of the same work

    @property
    def outcome(self) -> str:
        return listing.outcome(self.row)


class Records(NamedTuple):
    jobs: list[JobRecord]
    faults: list[Span]
    now: float
    clock_rate: int
    unmade: int  # jobs of factories
    job_environment: str  # what the pool gives every job
    pool: str  # as a sentence names it
    is_a_sample: bool  # single jobs were chosen, and not their clusters

    @property
    def latest_tries(self) -> list[JobRecord]:
        """The jobs by which the work is judged."""
        return [job for job in self.jobs if not job.is_superseded]


def with_nodes(snapshot: Snapshot, follower: Follower) -> Follower:
    """A follower that also has the nodes of this one's DAGs, at any depth."""
    if follower.selection.first is not None:  # it takes in every later job anyway
        return follower
    dags = [
        JobId.from_ad(ad).cluster for _, ad, _ in _ads(snapshot, follower) if dag_log.path_of(ad)
    ]
    if not dags:
        return follower
    clusters = set(dags)
    for _, ad, _ in _ads(snapshot, follower.for_others(Selection(first=min(dags)))):
        if ad.integer("DAGManJobId") in clusters:
            clusters.add(ad.integer("ClusterId"))
    own = follower.selection
    return follower.for_others(Selection(own.clusters | clusters, own.jobs))


def collect(snapshot: Snapshot, followers: Sequence[Follower]) -> Records:
    faults = {  # a fault's second line has its end
        line["began"]: Span(line["part"], line["began"], line.get("ended"), line["fault"])
        for line in measurements.read(snapshot.record.settings.log_dir)
        if "fault" in line
    }
    now, rate = clock.daemons_time(snapshot.record), snapshot.record.clock_rate
    jobs, is_a_sample = [], False
    for follower in followers:
        stories = _Stories(follower)
        for info, ad, ended in _ads(snapshot, follower):
            story = stories.take(info, ad, ended)
            with follower.lock:
                usage = follower.usage.for_job(ad.text("GlobalJobId"))
            has_succeeded = bool(info.succeeded)
            memory = advice.job_use("memory", ad, usage.memory_mb, has_succeeded=has_succeeded)
            disk = advice.job_use("disk", ad, usage.disk_mb, has_succeeded=has_succeeded)
            row = _row(info, ad, story, usage, (memory, disk), now, rate)
            log, dagman = dag_log.path_of(ad), ad.integer("DAGManJobId")
            job = JobId.from_ad(ad)
            if not (log or info.retry_of or follower.selection.has_all_of(job.cluster)):
                is_a_sample = True
            jobs.append(
                JobRecord(
                    row=row,
                    result=ended,
                    program=info.command.partition(" ")[0],
                    is_in_a_slot=ad.integer("JobUniverse") not in queue.BESIDE_THE_SCHEDD,
                    dagman=f"{follower.schedd.prefix}{dagman}.0" if dagman else "",
                    parents=ad.text("DAGParentNodeNames"),
                    own_dag=Path(str(log).removesuffix(".dagman.out")) if log else None,
                    allowed_seconds=ad.number("AllowedExecuteDuration"),
                    given=job_secrets.Given.from_ad(ad),
                    directory=Path(ad.text("Iwd")),
                    memory=memory,
                    disk=disk,
                    spans=story.spans,
                    is_superseded=follower.is_superseded(job),
                )
            )
    total = sum(len(follower.ledger) for follower in followers) if snapshot.running else 0
    unmade = max(0, total - sum(not job.is_superseded for job in jobs))
    environment = snapshot.record.settings.job_environment
    pool = "a temporary pool" if snapshot.layout.is_temporary else snapshot.layout.label
    return Records(jobs, list(faults.values()), now, rate, unmade, environment, pool, is_a_sample)


def _ads(snapshot: Snapshot, follower: Follower) -> Iterator[tuple[JobInfo, Ad, JobResult | None]]:
    schedd = snapshot.daemons.now(follower.schedd)
    queued: dict[JobId, Ad] | None = None
    if snapshot.running and schedd.is_working:
        with contextlib.suppress(PoolError):
            ads = schedd.query(follower.selection.constraint, _ATTRIBUTES, timeout=_ANSWER_SECONDS)
            queued = {JobId.from_ad(ad): ad for ad in ads}
    if queued is None:
        stored = queue.stored_ads(schedd.queue_file, {*_ATTRIBUTES, VISIT})
        queued = {job: ad for job, ad in stored.items() if not ad.text(VISIT)}
    follower.follow()
    with follower.lock:
        results = dict(follower.results)
        follower.usage.update()
    for job in sorted({*results, *(job for job in queued if job in follower.selection)}):
        if ended := results.get(job):
            ad = result.artifacts(ended).ad.values()
            yield listing.ended_job_info(schedd, job, ended, ad), ad, ended
        else:
            info = listing.queued_job_info(schedd, job, queued[job])
            if not snapshot.running and info.status in _IN_A_SLOT:  # as the next start finds it
                info = dataclasses.replace(info, status=queue.IDLE)
            yield info, queued[job], None


@dataclass(slots=True)
class _Story:
    submitted: float | None = None
    ended: float | None = None
    spans: list[Span] = field(default_factory=list)

    @property
    def runs(self) -> list[Span]:
        return [span for span in self.spans if span.place]


class _Stories:
    """Each job's runs and holds: from the event log, which is more exact, or else its ad."""

    def __init__(self, follower: Follower) -> None:
        self._by_id: dict[str, _Story] = {}
        with contextlib.suppress(JobError):
            for event in follower.events():
                story = self._by_id.get(event.job) or self._by_id.setdefault(event.job, _Story())
                kind, time, spans = event.kind, event.time.timestamp(), story.spans
                if spans and spans[-1].ended is None and (kind in _ENDS or kind == "release"):
                    how = _ENDS.get(kind, "") if spans[-1].place else "held"
                    how = "failed" if event.get("TerminatedAndRequeued") else how
                    spans[-1] = spans[-1]._replace(ended=time, kind=how)
                elif (
                    kind == "hold"
                    and spans
                    and spans[-1].kind == "evicted"
                    and time - (spans[-1].ended or 0) < 1
                ):
                    spans[-1] = spans[-1]._replace(kind="held")  # which is why it left
                if kind == "submit":
                    story.submitted = time
                elif kind == "execute":
                    host = str(event.get("SlotName", "")).rpartition("@")[2].partition(".")[0]
                    spans.append(Span(host or "access point", time, None))
                elif kind == "hold":
                    spans.append(Span("", time, None, "held"))
                elif kind in ("terminate", "remove"):
                    story.ended = time

    def take(self, info: JobInfo, ad: Ad, ended: JobResult | None) -> _Story:
        story = self._by_id.pop(info.id, None) or _Story()
        story.submitted = story.submitted or ad.number("QDate")
        end = ended.ended_at.timestamp() if ended and ended.ended_at else None
        story.ended = (story.ended or end) if ended else None
        began = ad.number("JobCurrentStartDate")
        if began and ad.integer("NumJobStarts") and not story.runs:
            story.spans.append(Span(info.machine or "access point", began, story.ended))
        if story.spans and story.spans[-1].ended is None and story.ended:
            story.spans[-1] = story.spans[-1]._replace(ended=story.ended)
        elif story.runs and story.runs[-1].ended is None and info.status == queue.IDLE:
            # The pool died during this run, at a time that is not known.
            story.spans.remove(story.runs[-1])
        return story


def _row(
    info: JobInfo,
    ad: Ad,
    story: _Story,
    usage: MeasuredUsage,
    uses: tuple[advice.Use, advice.Use],
    now: float,
    rate: int,
) -> Row:
    def seconds(began: float | None, ended: float | None) -> float | None:
        return round(max(0, ended - began) / rate, 3) if began and ended else None

    runs = story.runs
    last_end = runs[-1].ended if runs else None
    if last_end is None and info.status in _IN_A_SLOT:
        last_end = now
    cpu_seconds = sum(ad.number(name) or 0 for name in ("RemoteUserCpu", "RemoteSysCpu"))
    if usage.cpu_seconds is not None:
        cpu_seconds = round(max(usage.cpu_seconds, cpu_seconds), 2)
    arguments = _readable(ad.text("Arguments")) or ad.text("Args")
    if ad.text("PersonalPoolRun"):  # its own arguments are in its description
        arguments = info.command.partition(" ")[2]
    memory, disk = uses
    listed: dict[str, Any] = vars(info) | {
        "command": without_tokens(info.command),
        "hold_reason": info.hold_reason and without_tokens(info.hold_reason),
    }
    return Row(
        **listed,
        arguments=without_tokens(arguments),
        started_at=result.moment(runs[-1].began) if runs else None,
        ended_at=result.moment(story.ended),
        wait_seconds=seconds(story.submitted, runs[0].began) if runs else None,
        run_seconds=seconds(runs[-1].began, last_end) if runs else None,
        cpu_seconds=cpu_seconds or usage.cpu_seconds,
        starts=max(len(runs), ad.integer("NumJobStarts")),
        memory_mb=usage.memory_mb,
        requested_memory_mb=memory.requested,
        disk_mb=usage.disk_mb,
        requested_disk_mb=disk.requested,
    )


def _readable(arguments: str) -> str:
    """HTCondor quotes each space by itself. This quotes whole words, as for a shell."""
    return shlex.join(split_words(arguments)) if "'" in arguments else arguments
