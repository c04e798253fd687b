"""What a report says of all its jobs together."""

from __future__ import annotations

import math
import re
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from personalpool.jobs import result
from personalpool.jobs.explain.words import Explanation
from personalpool.report.rows import JobRecord, Records, Row
from personalpool.spec import units

OUTCOMES = ("succeeded", "failed", "completed", "removed", "held", "running", "suspended", "idle")
_AND_THE_LIKE = " (or the like, with other numbers or names)"
_HEADROOM = 1.25
_MOST_CAUSES, _MOST_PROGRAMS, _MOST_NAMED = 4, 2, 3


class Cause(NamedTuple):
    text: str
    jobs: list[JobRecord]


class Spread(NamedTuple):
    """As text: the least, the median, the 90th percentile and the most."""

    name: str
    figures: tuple[str, ...]
    requested: str
    measured: int


def duration(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else units.format_duration(seconds)


_MEASURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "wait_seconds": ("Waiting", duration),
    "run_seconds": ("Running", duration),
    "memory_mb": ("Memory", units.format_size),
    "disk_mb": ("Disk", units.format_size),
}


def enough(used_mb: int) -> int:
    """A request with a quarter to spare."""
    step = 128 if used_mb < 2048 else 1024
    return max(1, math.ceil(used_mb * _HEADROOM / step)) * step


def counts(jobs: list[JobRecord]) -> dict[str, int]:
    found = Counter(job.outcome for job in jobs)
    return {outcome: found[outcome] for outcome in OUTCOMES if found[outcome]}


def causes(jobs: list[JobRecord], explained: Mapping[str, Explanation]) -> list[Cause]:
    """The commonest first. Jobs with one exit status differ by their last words."""
    groups: dict[str, Cause] = {}
    for job in jobs:
        told = explained.get(job.row.id)
        status = told.status if told else job.outcome
        if status in ("succeeded", "completed", "running", "idle", "suspended"):
            continue
        text = f"{status}: {told.reason if told else job.row.hold_reason or ''}".rstrip(": ")
        if job.result and job.outcome == "failed" and not job.own_dag:
            said = list(filter(None, map(str.strip, result.artifacts(job.result).stderr_tail())))
            text = ": ".join([result.outcome(job.result), *said[-1:]])
        status_and_rest = text.split(": ", 1)
        key = status_and_rest[0] + re.sub(r"\d+|'[^']*'", "", "".join(status_and_rest[1:]))
        group = groups.setdefault(key, Cause(text, []))
        group.jobs.append(job)
        if text != group.text and not group.text.endswith(_AND_THE_LIKE):
            groups[key] = group._replace(text=group.text + _AND_THE_LIKE)
    return sorted(groups.values(), key=lambda cause: -len(cause.jobs))


def _without_dagmans(jobs: list[JobRecord]) -> list[JobRecord]:
    return [job for job in jobs if not job.own_dag]


def _figures(jobs: list[JobRecord], column: str) -> list[float]:
    """In ascending order, without those that were not measured."""
    values = (getattr(job.row, column, None) for job in jobs)
    return sorted(value for value in values if value is not None)


def spreads(jobs: list[JobRecord]) -> Iterator[Spread]:
    jobs = _without_dagmans(jobs)
    for column, (name, show) in _MEASURES.items():
        values, asked = _figures(jobs, column), _figures(jobs, f"requested_{column}")
        requested = " to ".join(dict.fromkeys(map(show, asked[:1] + asked[-1:])))
        figures = ("-", "-", "-", "-")
        if values:
            high = values[math.ceil(0.9 * len(values)) - 1]
            figures = show(values[0]), show(statistics.median(values)), show(high), show(values[-1])
        yield Spread(name, figures, requested, len(values))


def suggestions(jobs: list[JobRecord]) -> list[str]:
    """For each program, by its jobs that succeeded, since the others may have stopped short."""
    by_program: dict[str, list[Row]] = {}
    for job in jobs:
        if job.outcome == "succeeded" and job.is_in_a_slot:
            by_program.setdefault(job.program, []).append(job.row)
    found = []
    for program, rows in sorted(by_program.items(), key=lambda pair: -len(pair[1])):
        requests = []
        if memory := max(row.memory_mb or 0 for row in rows):
            requests.append(f"request_memory = {enough(memory)}MB")
        if disk := max(row.disk_mb or 0 for row in rows):
            # A file that a job deletes again can fall between two measurements.
            requests.append(f"request_disk = {enough(disk)}MB or more")
        if requests:
            found.append(f"Suggested for {program}: {', '.join(requests)}")
    return found


def extremes(jobs: list[JobRecord]) -> Iterator[str]:
    for word, column in (("Slowest", "run_seconds"), ("Largest", "memory_mb")):
        figures = [(getattr(job.row, column), job) for job in _without_dagmans(jobs)]
        ranked = sorted((pair for pair in figures if pair[0]), key=lambda pair: -pair[0])
        _, show = _MEASURES[column]
        if named := [f"{job.label[:30]} ({show(figure)})" for figure, job in ranked[:_MOST_NAMED]]:
            yield f"{word}: {', '.join(named)}"


def headline(records: Records) -> str:
    jobs = records.jobs
    unmade = f" A factory has yet to make {records.unmade} more." if records.unmade else ""
    outcomes = ", ".join(f"{number} {outcome}" for outcome, number in counts(jobs).items())
    return (
        f"{units.counted(len(jobs), 'job')}: {outcomes}.{unmade}" if jobs else "There are no jobs."
    )


def lines(records: Records, found: list[Cause]) -> Iterator[str]:
    """At most 23, however many jobs there are."""
    yield headline(records)
    if not (jobs := records.jobs):
        return
    if found:
        yield ""
    for cause in found[:_MOST_CAUSES]:
        names = [job.label[:40] for job in cause.jobs[: _MOST_NAMED + 1]]
        more = len(cause.jobs) - len(names)
        yield f"{len(cause.jobs)} {cause.text}"
        yield f"  {'; '.join(names)}" + (f"; and {more} more" if more else "")
    if rest := found[_MOST_CAUSES:]:
        yield (
            f"{sum(len(cause.jobs) for cause in rest)} more, for"
            f" {units.counted(len(rest), 'other cause')}."
        )
    yield ""
    yield (
        " " * 8
        + "".join(f"{cell:>10}" for cell in ("least", "median", "90%", "most"))
        + "  requested"
    )
    for name, figures, requested, _ in spreads(jobs):
        yield f"{name:8}" + "".join(f"{cell:>10}" for cell in figures) + f"  {requested}".rstrip()
    yield ""
    yield from suggestions(jobs)[:_MOST_PROGRAMS]
    yield from extremes(jobs)
