from pathlib import Path

import pytest

from personalpool import DagFailedError, JobHeldError, JobUnmatchableError

from support import PATIENCE, eventually, lines, write


def dag(text, script="echo $1 >> order; [ ! -e break-$1 ]", extra="", folder="."):
    write(f"{folder}/node", f"#!/bin/sh\n{script}\n")
    write(f"{folder}/node.sub", f"executable = node\narguments = $(JOB)\n{extra}\nqueue\n")
    return write(f"{folder}/my.dag", text)


def test_a_failed_dag_names_its_nodes_and_resumes(personal_pool):
    file = dag("JOB A node.sub\nJOB B node.sub\nJOB C node.sub\nPARENT A B CHILD C\n")
    write("break-B", "")
    with pytest.raises(DagFailedError, match=r"(?s)in node B\..*status 1") as caught:
        personal_pool.submit_dag(file).wait(PATIENCE)
    assert caught.value.nodes == ("B",)
    Path("break-B").unlink()
    assert personal_pool.submit_dag(file).wait(PATIENCE)[0].exit_code == 0
    assert (sorted(lines("order")[:2]), lines("order")[2:]) == (["A", "B"], ["B", "C"])


def test_a_dag_finds_files_that_are_only_beside_it(personal_pool):
    personal_pool.submit_dag(dag("JOB A node.sub\n", folder="flow")).wait(PATIENCE)
    assert lines("flow/order") == ["A"]


def test_a_dag_that_cannot_be_parsed(personal_pool):
    with pytest.raises(DagFailedError, match="Nobody"):
        personal_pool.submit_dag(dag("JOB A node.sub\nPARENT A CHILD Nobody\n")).wait(PATIENCE)


@pytest.mark.parametrize(
    ("extra", "error"),
    [("hold = true", JobHeldError), ("request_cpus = 9999", JobUnmatchableError)],
)
def test_a_stuck_node_is_named(personal_pool, extra, error):
    with pytest.raises(error, match=r"\(node A\)"):
        personal_pool.submit_dag(dag("JOB A node.sub\n", extra=extra)).wait(PATIENCE)


def test_removing_a_dag_removes_its_nodes(personal_pool):
    jobs = personal_pool.submit_dag(dag("JOB A node.sub\n", "touch begun; sleep 600"))
    eventually(Path("begun").exists)
    jobs.remove()
    assert (jobs.wait(PATIENCE)[0].removed, personal_pool.schedd.query()) == (True, [])
