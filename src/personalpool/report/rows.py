"""Gathering all that is known of each job: its ad, its events, and what the keeper measured."""

from __future__ import annotations

import contextlib
import dataclasses
import datetime
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from personalpool.control.snapshot import Snapshot
from personalpool.errors import PoolError
from personalpool.htcondor import queue, tries
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId, Selection
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.usage import MeasuredUsage
from personalpool.jobs import job_secrets, listing, result
from personalpool.jobs.explain import dag_log
from personalpool.jobs.explain.dag_state import DagState
from personalpool.jobs.listing import JobInfo
from personalpool.jobs.result import JobResult
from personalpool.jobs.track.follower import Follower
from personalpool.keeper import clock, measurements
from personalpool.report import advice
from personalpool.report.stories import Span, Stories, Story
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


@dataclass
class JobRecord:
    """What a report knows of a job. What a summary needs of only a few jobs is read on demand."""

    id: str
    outcome: str
    result: JobResult | None
    program: str
    is_in_a_slot: bool
    dagman: str  # the id of the one that submitted it
    own_dag: Path | None  # the file that it runs
    dag: DagState | None  # the nodes of that file
    earlier_tries: tuple[JobId, ...]
    is_superseded: bool  # there is a later try of the same work
    wait_seconds: float | None
    run_seconds: float | None
    memory: advice.Use
    disk: advice.Use
    _source: _Source
    _story: Story
    _usage: MeasuredUsage

    @property
    def spans(self) -> list[Span]:
        return self._story.spans

    @property
    def parents(self) -> str:
        return self._source.ad().text("DAGParentNodeNames")

    @property
    def allowed_seconds(self) -> float | None:
        return self._source.ad().number("AllowedExecuteDuration")

    @property
    def given(self) -> job_secrets.Given:
        return job_secrets.Given.from_ad(self._source.ad())

    @property
    def node(self) -> str:
        return self._source.ad().text("DAGNodeName")

    @property
    def job_id(self) -> JobId:
        return self._source.job

    @functools.cached_property
    def row(self) -> Row:
        ad, usage, runs = self._source.ad(), self._usage, self._story.runs
        info = self._source.info(ad)
        cpu_seconds = sum(ad.number(name) or 0 for name in ("RemoteUserCpu", "RemoteSysCpu"))
        if usage.cpu_seconds is not None:
            cpu_seconds = round(max(usage.cpu_seconds, cpu_seconds), 2)
        arguments = listing.readable_arguments(ad)
        if ad.text("PersonalPoolRun"):  # its own arguments are in its description
            arguments = info.command.partition(" ")[2]
        listed: dict[str, Any] = vars(info) | {
            "command": without_tokens(info.command),
            "hold_reason": info.hold_reason and without_tokens(info.hold_reason),
        }
        return Row(
            **listed,
            arguments=without_tokens(arguments),
            started_at=result.moment(runs[-1].began) if runs else None,
            ended_at=result.moment(self._story.ended),
            wait_seconds=self.wait_seconds,
            run_seconds=self.run_seconds,
            cpu_seconds=cpu_seconds or usage.cpu_seconds,
            starts=max(len(runs), ad.integer("NumJobStarts")),
            memory_mb=self.memory.used,
            requested_memory_mb=self.memory.requested,
            disk_mb=self.disk.used,
            requested_disk_mb=self.disk.requested,
        )


class _Source(NamedTuple):
    """Where a job's ad is."""

    schedd: Schedd
    job: JobId
    status: queue.JobStatus
    found: JobResult | Ad  # the latter while it is in the queue

    def ad(self) -> Ad:
        return (
            self.found if isinstance(self.found, Ad) else result.artifacts(self.found).ad.values()
        )

    def info(self, ad: Ad) -> JobInfo:
        if isinstance(self.found, JobResult):
            return listing.ended_job_info(self.schedd, self.job, self.found, ad)
        info = listing.queued_job_info(self.schedd, self.job, ad)
        return dataclasses.replace(info, status=self.status)


class Records(NamedTuple):
    jobs: list[JobRecord]
    faults: list[Span]
    now: float
    clock_rate: int
    unmade: int  # jobs of factories
    job_environment: str  # what the pool gives every job
    pool: str  # as a sentence names it
    is_a_sample: bool  # single jobs were chosen, and not their clusters
    is_cut_short: bool  # a factory ended before it had made all its jobs

    @property
    def latest_tries(self) -> list[JobRecord]:
        """The jobs by which the work is judged."""
        return [job for job in self.jobs if not job.is_superseded]


def with_nodes(snapshot: Snapshot, follower: Follower) -> Follower:
    """A follower that also has the nodes of this one's DAGs, at any depth."""
    if follower.selection.first is not None:  # it takes in every later job anyway
        return follower
    dags = [each.job.cluster for each in _sources(snapshot, follower) if dag_log.path_of(each.ad())]
    if not dags:
        return follower
    clusters = set(dags)
    for source in _sources(snapshot, follower.for_others(Selection(first=min(dags)))):
        if source.ad().integer("DAGManJobId") in clusters:
            clusters.add(source.job.cluster)
    own = follower.selection
    return follower.for_others(Selection(own.clusters | clusters, own.jobs))


def collect(snapshot: Snapshot, followers: Sequence[Follower]) -> Records:
    faults = {  # a fault's second line has its end
        line["began"]: Span(line["part"], line["began"], line.get("ended"), line["fault"])
        for line in measurements.read(snapshot.record.settings.log_dir, b'"fault"')
        if "fault" in line
    }
    now, rate = clock.daemons_time(snapshot.record), snapshot.record.clock_rate
    jobs, is_a_sample, is_cut_short = [], False, False
    for follower in followers:
        sources = list(_sources(snapshot, follower))
        stories = Stories(follower, (source.job for source in sources))
        with follower.lock:
            own = [_record(follower, source, stories, now, rate) for source in sources]
            is_cut_short |= bool(follower.ledger.shortfalls or follower.ledger.cut_off_by_removal())
        is_a_sample |= _is_a_sample(follower.selection, own)
        jobs += own
    total = sum(len(follower.ledger) for follower in followers) if snapshot.running else 0
    unmade = max(0, total - sum(not job.is_superseded for job in jobs))
    environment = snapshot.record.settings.job_environment
    pool = "a temporary pool" if snapshot.layout.is_temporary else snapshot.layout.label
    return Records(
        jobs, list(faults.values()), now, rate, unmade, environment, pool, is_a_sample, is_cut_short
    )


def _is_a_sample(selection: Selection, jobs: list[JobRecord]) -> bool:
    """Whether a job was named by itself, or a retry without its earlier try."""
    ids = {job.job_id for job in jobs}
    if any(job.earlier_tries and job.earlier_tries[-1] not in ids for job in jobs):
        return True
    named = (job for job in jobs if not selection.has_all_of(job.job_id.cluster))
    return any(not (job.own_dag or job.earlier_tries) for job in named)


def _sources(snapshot: Snapshot, follower: Follower) -> Iterator[_Source]:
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
            yield _Source(schedd, job, result.artifacts(ended).ad.status, ended)
        else:
            status = queue.status_of(queued[job])
            if not snapshot.running and status in _IN_A_SLOT:  # as the next start finds it
                status = queue.IDLE
            yield _Source(schedd, job, status, queued[job])


def _record(
    follower: Follower, source: _Source, stories: Stories, now: float, rate: int
) -> JobRecord:
    def seconds(began: float | None, ended: float | None) -> float | None:
        return round(max(0, ended - began) / rate, 3) if began and ended else None

    ad, prefix = source.ad(), source.schedd.prefix
    ended = source.found if isinstance(source.found, JobResult) else None
    id = ended.id if ended else f"{prefix}{source.job}"
    outcome: str = source.status
    if ended and not ended.removed:
        outcome = "succeeded" if ended.succeeded else "failed"
    story = stories.take(source.job, source.status, ad, ended)
    runs = story.runs
    last_end = runs[-1].ended if runs else None
    if last_end is None and source.status in _IN_A_SLOT:
        last_end = now
    usage = follower.usage.for_job(ad.text("GlobalJobId"))
    log, dagman = dag_log.path_of(ad), ad.integer("DAGManJobId")
    has_succeeded = outcome == "succeeded"
    return JobRecord(
        id=id,
        outcome=outcome,
        result=ended,
        program=listing.command_of(ad).partition(" ")[0],
        is_in_a_slot=ad.integer("JobUniverse") not in queue.BESIDE_THE_SCHEDD,
        dagman=f"{prefix}{dagman}.0" if dagman else "",
        own_dag=dag_log.dag_file(ad, log) if log else None,
        dag=DagState(source.schedd.layout, ad, log, has_ended=bool(ended)) if log else None,
        earlier_tries=tries.in_ad(ad),
        is_superseded=follower.is_superseded(source.job),
        wait_seconds=seconds(story.submitted, runs[0].began) if runs else None,
        run_seconds=seconds(runs[-1].began, last_end) if runs else None,
        memory=advice.job_use("memory", ad, usage.memory_mb, has_succeeded=has_succeeded),
        disk=advice.job_use("disk", ad, usage.disk_mb, has_succeeded=has_succeeded),
        _source=source,
        _story=story,
        _usage=usage,
    )
