"""Where the marks of the timeline and of the chart of usage go. Across, places are percentages."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

from personalpool.report import summary
from personalpool.report.rows import Records
from personalpool.report.stories import Span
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
    faults = [
        fault for fault in records.faults if fault.began < last and (fault.ended or last) > first
    ]
    length = max(last - first, 0.001) * 1.02

    def across(span: Span) -> tuple[float, float]:
        began, ended = max(span.began, first), min(span.ended or math.inf, first + length)
        return round(100 * (began - first) / length, 2), max(
            0.15, round(100 * (ended - began) / length, 2)
        )

    lanes: dict[str, list[tuple[Span, int]]] = {}
    spans.sort(key=lambda pair: (not pair[0].place, pair[0].place, pair[0].began))
    for span, number in spans:
        lanes.setdefault(span.place or "On hold", []).append((span, number))
    rows = {name: _rows([span for span, _ in lane]) for name, lane in lanes.items()}
    row_count = sum(max(numbers) + 1 for numbers in rows.values())
    row_height = min(max(_ROOM / row_count, _ROW_HEIGHTS[0]), _ROW_HEIGHTS[1])
    y, labels, bars = 14.0 if faults else 0.0, [], []
    for name, lane in lanes.items():
        labels.append(Mark(0, y + 15, text=name))
        y += _LABEL_HEIGHT
        for (span, number), row in zip(lane, rows[name], strict=True):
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
        Mark(across(fault)[0], 0, across(fault)[1], text=f"{fault.kind} of {fault.place}")
        for fault in faults
    ]
    seconds = length / records.clock_rate
    ticks = [Mark(100 * tick / seconds, 0, text=text) for tick, text in _ticks(seconds, _time)]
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
    step = next(power * factor for factor in (1, 2, 5, 10) if most / (power * factor) <= 5)
    return [(n * step, show(round(n * step, 6))) for n in range(6) if n * step < most * 0.93]


def _request_lines(requests: list[int], y: Callable[[float], float]) -> list[Mark]:
    """A label is above its line. Lines with no room between them share that of the highest."""
    marks: list[Mark] = []
    sharing: list[int] = []
    for mib, above in itertools.zip_longest(requests, requests[1:]):
        sharing.append(mib)
        text = ""
        if above is None or y(mib) - y(above) >= _LABEL_HEIGHT:
            text = f"requested {', '.join(map(units.format_size, sharing))}"
            sharing = []
        marks.append(Mark(0, y(mib), text=text))
    return marks


def usage(records: Records) -> UsageChart | None:
    measured = [
        (number, job, job.row.run_seconds, job.row.memory_mb)
        for number, job in enumerate(records.jobs)
        if job.row.memory_mb and job.row.run_seconds
    ]
    if not measured:
        return None
    requests = sorted(filter(None, {job.row.requested_memory_mb for _, job, _, _ in measured}))
    allowed = sorted(filter(None, {job.allowed_seconds for _, job, _, _ in measured}))
    # The factors leave a margin beyond the last dot.
    longest = 1.1 * max(seconds for _, _, seconds, _ in measured)
    largest = 1.15 * max([*requests, *(memory for _, _, _, memory in measured)])

    def y(mib: float) -> float:
        return round(USAGE_HEIGHT * (1 - mib / largest), 1)

    dots = [
        Mark(round(100 * seconds / longest, 2), y(memory), 0, job.outcome, number)
        for number, job, seconds, memory in measured
    ]
    limits = [seconds / records.clock_rate for seconds in allowed[:_MOST_LIMITS]]
    memory_ticks = _ticks(largest, lambda mib: f"{mib:g} MiB")[1:]
    return UsageChart(
        dots,
        [Mark(100 * seconds / longest, 0, text=text) for seconds, text in _ticks(longest, _time)],
        [Mark(0, y(mib), text=text) for mib, text in memory_ticks],
        _request_lines(requests[-_MOST_LIMITS:], y),
        [
            Mark(100 * seconds / longest, 0, text=f"allowed {_time(seconds)}")
            for seconds in limits
            if seconds < longest
        ],
    )
