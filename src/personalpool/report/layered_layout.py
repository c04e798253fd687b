"""A layered layout for a directed graph, from left to right.

Each node stands in a column to the right of its parents, as level with its neighbours as there is
room for. An edge that skips a column gets a narrow place of its own there, so it crosses no box.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Mapping
from statistics import fmean
from typing import NamedTuple

_COLUMN_GAP, _ROW_GAP = 56, 8
_SWEEPS = 3  # to the left and back. More hardly change the picture.

Point = tuple[float, float]


class Placement(NamedTuple):
    width: float
    height: float
    centres: dict[str, Point]
    # For each (parent, child): the ends of the level stretches that alternate with its curves.
    routes: dict[tuple[str, str], list[Point]]


class _Place(NamedTuple):
    """Where a node stands, or where its edges pass through a later column."""

    node: str
    column: int


def place(
    parents: Mapping[str, Collection[str]], widths: Mapping[str, float], height: float
) -> Placement:
    """Lay out at least one node. Of a cycle, the edge that closes it is left out."""
    column = _assign_columns(parents)
    columns: list[list[_Place]] = [[] for _ in range(max(column.values()) + 1)]
    heights = {_Place(node, column[node]): height for node in parents}
    chains: dict[tuple[str, str], list[_Place]] = {}
    for child in parents:
        for parent in sorted(parents[child]):
            if column[parent] < column[child]:
                chain = [_Place(parent, n) for n in range(column[parent], column[child])]
                chains[parent, child] = [*chain, _Place(child, column[child])]
                heights.update(dict.fromkeys(chain[1:], 0))
    for each in heights:
        columns[each.column].append(each)
    links = {link for chain in chains.values() for link in itertools.pairwise(chain)}
    y = _assign_rows(columns, links, heights)

    column_widths = [0.0] * len(columns)
    for node, number in column.items():
        column_widths[number] = max(column_widths[number], widths[node])
    lefts = [0.0, *itertools.accumulate(width + _COLUMN_GAP for width in column_widths)]
    rights = [left + width for left, width in zip(lefts, column_widths, strict=False)]
    centres = {
        node: ((lefts[number] + rights[number]) / 2, y[_Place(node, number)])
        for node, number in column.items()
    }
    routes = {}
    for (parent, child), chain in chains.items():
        route = [(x, y[each]) for each in chain for x in (lefts[each.column], rights[each.column])]
        route[0] = (centres[parent][0] + widths[parent] / 2, centres[parent][1])
        route[-1] = (centres[child][0] - widths[child] / 2, centres[child][1])
        routes[parent, child] = route
    return Placement(rights[-1], max(y[each] + heights[each] / 2 for each in y), centres, routes)


def _assign_columns(parents: Mapping[str, Collection[str]]) -> dict[str, int]:
    """By the longest path to each node. One without parents stands just before its first child."""
    column: dict[str, int] = {}
    waiting = {node: set(parents[node]) - {node} for node in parents}
    for number in itertools.count():
        if not waiting:
            break
        ready = [node for node in waiting if not waiting[node]]
        for node in ready or [next(iter(waiting))]:  # the latter breaks a cycle
            column[node] = number
            del waiting[node]
        for unplaced in waiting.values():
            unplaced.difference_update(column)
    for root in (node for node in parents if not parents[node]):
        children = (column[child] for child in parents if root in parents[child])
        column[root] = max(0, min(children, default=0) - 1)
    return column


def _assign_rows(
    columns: list[list[_Place]], links: set[tuple[_Place, _Place]], heights: dict[_Place, float]
) -> dict[_Place, float]:
    """The height of each place's middle, by the barycentre method."""
    on_the_left, on_the_right = defaultdict(list), defaultdict(list)
    for left, right in links:
        on_the_left[right].append(left)
        on_the_right[left].append(right)
    y: dict[_Place, float] = {}
    for column in columns:
        y |= _stack(dict.fromkeys(column, 0.0), heights)
    rightward, leftward = (columns, on_the_left), (columns[::-1], on_the_right)
    for order, neighbours in [rightward, *[leftward, rightward] * _SWEEPS]:
        for column in order:
            column.sort(key=y.__getitem__)  # so that ties keep their order
            wanted = {each: fmean(y[n] for n in neighbours[each] or [each]) for each in column}
            y |= _stack(wanted, heights)
    top = min(y[each] - heights[each] / 2 for each in y)
    return {each: round(y[each] - top, 1) for each in y}


def _stack(wanted: dict[_Place, float], heights: dict[_Place, float]) -> dict[_Place, float]:
    """One column's places, as near to the wanted heights as they can be without overlapping."""
    offsets, bottom = {}, 0.0  # in a stack that has no spare room
    for each in sorted(wanted, key=wanted.__getitem__):
        offsets[each] = bottom + heights[each] / 2
        bottom += heights[each] + _ROW_GAP
    # Places that would overlap form a block, which moves by the mean of their wanted shifts.
    blocks: list[tuple[float, int]] = []  # the sum of the shifts, and their number
    for each, offset in offsets.items():
        total, count = wanted[each] - offset, 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / count:
            total_above, count_above = blocks.pop()
            total, count = total + total_above, count + count_above
        blocks.append((total, count))
    shifts = (total / count for total, count in blocks for _ in range(count))
    return {each: offsets[each] + shift for each, shift in zip(offsets, shifts, strict=True)}
