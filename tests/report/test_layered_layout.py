"""The layout of a DAG's picture, for any graph."""

import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from personalpool.report.layered_layout import place

NODES = "abcdefghij"
WIDTHS = {node: 20 + 10 * number for number, node in enumerate(NODES)}
HEIGHT = 26
EDGES = st.sets(st.tuples(st.sampled_from(NODES), st.sampled_from(NODES)), max_size=25)


def laid_out(edges):
    parents = {node: {parent for parent, child in edges if child == node} for node in NODES}
    return place(parents, WIDTHS, HEIGHT)


@settings(max_examples=50)
@given(EDGES)
def test_no_two_boxes_overlap_even_in_a_cycle(edges):
    centres = laid_out(edges).centres
    for one, other in itertools.combinations(NODES, 2):
        across, down = (abs(a - b) for a, b in zip(centres[one], centres[other], strict=True))
        assert across >= (WIDTHS[one] + WIDTHS[other]) / 2 or down >= HEIGHT


@settings(max_examples=50)
@given(EDGES)
def test_each_edge_of_a_dag_leads_to_the_right_and_through_no_box(edges):
    edges = {(parent, child) for parent, child in edges if parent < child}
    placed = laid_out(edges)
    assert placed.routes.keys() == edges
    for (parent, child), route in placed.routes.items():
        assert placed.centres[parent][0] < placed.centres[child][0]
        for (left, level), (right, _) in zip(route[::2], route[1::2], strict=True):
            for x, y in placed.centres.values():
                assert not (left < x < right and abs(y - level) < HEIGHT / 2)
