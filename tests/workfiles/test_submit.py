from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from personalpool.workfiles import remaps
from personalpool.workfiles.submit import QUEUE, Loop, SubmitFile

PIECES = ["a = 1", "b = \\", "# c", "", "queue x from (", ")", "c @=end", "@end", "if x", "queue"]


def parsed(text):
    return SubmitFile(Path("job.sub"), text)


@given(st.lists(st.sampled_from(PIECES)))
def test_replacing_statements_moves_no_other_line(lines):
    file = parsed("\n".join(lines))
    assert file.replaced(dict.fromkeys(file.statements, "x")).count("\n") == file.text.count("\n")


def test_a_statement_keeps_its_lines():
    text = "a = 1 \\\n# note \\\n 2\nb @=end\nqueue\n@end\nn = 3\nQUEUE x from (\nc = 1\n)\n"
    assert parsed(text).statements == [
        (1, 3, "a", "1 2"),
        (4, 6, "b", "queue"),
        (7, 7, "n", "3"),
        (8, 10, QUEUE, "x from ("),
    ]


def test_a_comment_ends_a_continued_line_and_leaves_its_last_character():
    assert parsed("a = 1 \\\n# note\nb = 2\n").statements == [(1, 2, "a", "1 e"), (3, 3, "b", "2")]


@pytest.mark.parametrize(
    ("arguments", "loop"),
    [
        ("", None),
        ("$(in)", None),
        ("in (a b)", Loop(["Item"], "in", "(a b)")),
        ("3 a, b2 FROM [1:5] my list.txt", Loop(["a", "b2"], "from", "my list.txt")),
        ("$(n) input matching files *.in", Loop(["input"], "matching", "*.in")),
        ("x from table.csv", Loop(["x"], "from", "table.csv")),
    ],
)
def test_the_parts_of_a_queue_statement(arguments, loop):
    [queue] = parsed(f"queue {arguments}\n").queues
    assert queue.loop == loop


def test_a_macro_that_is_named_queue_queues_nothing():
    assert parsed("queue = short\nqueue_name = a\n").queues == []


def test_remaps_have_escapes():
    assert remaps.parse(r"a = x\;y ; b\=c=d/e;a=z") == {"a": "x;y", "b=c": "d/e"}
