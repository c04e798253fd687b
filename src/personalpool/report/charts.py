"""Where the marks of the timeline and of the chart of usage go. Across, places are percentages."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable
from typing import NamedTuple

from personalpool.report import summary
from personalpool.report.records import Records, Span
from personalpool.spec import units

_LABEL_HEIGHT, _ROW_HEIGHTS, _ROOM = 22, (1.5, 14.0), 320
_MOST_ROWS = 100  # of one machine. Further jobs lie over the first.
_MOST_LIMITS = 6
USAGE_HEIGHT = 220


class Mark(NamedTuple):
    x: float
    y: float
    width: float = 0
    kind: str = ""
    job: int = -1  # its place among the report's
    text: str = ""


class Timeline(NamedTuple):
    height: float
    row_height: float
    lanes: list[Mark]
    bars: list[Mark]
    faults: list[Mark]
    ticks: list[Mark]


class UsageChart(NamedTuple):
    dots: list[Mark]
    across: list[Mark]  # ticks
    upward: list[Mark]
    memory_limits: list[Mark]
    time_limits: list[Mark]


def timeline(records: Records) -> Timeline | None:
    spans = [
        (span, number)
        for number, job in enumerate(records.jobs)
        for span in job.spans
        if not job.own_dag
    ]
    if not spans:
        return None
    first = min(span.began for span, _ in spans)
    last = max(span.ended or (records.now if span.place else span.began) for span, _ in spans)
    faults = [it for it in records.faults if it.began < last and (it.ended or last) > first]
    length = max(last - first, 0.001) * 1.02

    def across(span: Span) -> tuple[float, float]:
        began, ended = max(span.began, first), min(span.ended or math.inf, first + length)
        return round(100 * (began - first) / length, 2), max(
            0.15, round(100 * (ended - began) / length, 2)
        )

    lanes: dict[str, list[tuple[Span, int]]] = {}
    for span, number in sorted(spans, key=lambda it: (not it[0].place, it[0].place, it[0].began)):
        lanes.setdefault(span.place or "On hold", []).append((span, number))
    rows = {name: _rows([span for span, _ in its]) for name, its in lanes.items()}
    row_count = sum(max(its) + 1 for its in rows.values())
    row_height = min(max(_ROOM / row_count, _ROW_HEIGHTS[0]), _ROW_HEIGHTS[1])
    y, labels, bars = 14.0 if faults else 0.0, [], []
    for name, its in lanes.items():
        labels.append(Mark(0, y + 15, text=name))
        y += _LABEL_HEIGHT
        for (span, number), row in zip(its, rows[name], strict=True):
            x, width = across(span)
            kind = span.kind or records.jobs[number].outcome
            is_a_failed_try = not span.kind and span is not records.jobs[number].spans[-1]
            bars.append(
                Mark(
                    x,
                    round(y + row * row_height, 1),
                    width,
                    "failed" if is_a_failed_try else kind,
                    number,
                )
            )
        y += (max(rows[name]) + 1) * row_height
    bands = [
        Mark(across(it)[0], 0, across(it)[1], text=f"{it.kind} of {it.place}") for it in faults
    ]
    seconds = length / records.clock_rate
    ticks = [Mark(100 * it / seconds, 0, text=text) for it, text in _ticks(seconds, _time)]
    return Timeline(y + 4, row_height, labels, bars, bands, ticks)


def _rows(spans: list[Span]) -> list[int]:
    """For each, in the order in which they began, the first row that is free."""
    busy: list[tuple[float, int]] = []
    free, found = list[int](), []
    for span in spans:
        while busy and busy[0][0] <= span.began:
            heapq.heappush(free, heapq.heappop(busy)[1])
        row = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (span.ended or math.inf, row))
        found.append(row % _MOST_ROWS)
    return found


def _time(seconds: float) -> str:
    return f"{seconds:g}s" if seconds < 600 else summary.duration(seconds)


def _ticks(most: float, show: Callable[[float], str]) -> list[tuple[float, str]]:
    """Up to five, at round numbers."""
    power = 10 ** math.floor(math.log10(most / 5))
    step = next(power * it for it in (1, 2, 5, 10) if most / (power * it) <= 5)
    return [(n * step, show(round(n * step, 6))) for n in range(6) if n * step < most * 0.93]


def usage(records: Records) -> UsageChart | None:
    jobs = [
        (number, job)
        for number, job in enumerate(records.jobs)
        if job.row["memory_mb"] and job.row["run_seconds"]
    ]
    if not jobs:
        return None
    requests = sorted(filter(None, {job.row["requested_memory_mb"] for _, job in jobs}))
    allowed = sorted(filter(None, {job.allowed_seconds for _, job in jobs}))
    longest = 1.1 * max(job.row["run_seconds"] for _, job in jobs)
    largest = 1.15 * max(*requests[-1:], *(job.row["memory_mb"] for _, job in jobs), 1)

    def y(mib: float) -> float:
        return round(USAGE_HEIGHT * (1 - mib / largest), 1)

    dots = [
        Mark(
            round(100 * job.row["run_seconds"] / longest, 2),
            y(job.row["memory_mb"]),
            0,
            job.outcome,
            number,
        )
        for number, job in jobs
    ]
    limits = [it / records.clock_rate for it in allowed[:_MOST_LIMITS]]
    return UsageChart(
        dots,
        [Mark(100 * it / longest, 0, text=text) for it, text in _ticks(longest, _time)],
        [Mark(0, y(it), text=text) for it, text in _ticks(largest, lambda it: f"{it:g} MiB")[1:]],
        [
            Mark(0, y(it), text=f"requested {units.format_size(it)}")
            for it in requests[-_MOST_LIMITS:]
        ],
        [Mark(100 * it / longest, 0, text=f"allowed {_time(it)}") for it in limits if it < longest],
    )
