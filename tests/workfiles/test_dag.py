from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from personalpool import check
from personalpool.workfiles import graph
from personalpool.workfiles.dag import DagFile, is_a_dag, quoted

from support import write


def read(text):
    return graph.read(DagFile.read(write("a.dag", text)), Path.cwd())


def edges(dag):
    return {(parent.name, node.name) for node in dag.nodes for parent in node.parents}


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"]), min_size=1))
def test_any_path_can_be_put_in_the_place_of_another(path):
    file = DagFile(Path("a.dag"), "# note\nJOB A \\\n old.sub DIR d NOOP\nRETRY A 1\n")
    changed = file.replaced(file.with_words({file.statements[0].options["DIR"]: quoted(path)}))
    node, retry = DagFile(file.path, changed).statements
    assert (node.directory, node.names_a_file.path, retry.line.first) == (path, "old.sub", 4)


def test_a_description_keeps_the_dags_line_numbers_and_its_nodes_options():
    [node] = read("\nJOB A @=end\n// note\nexecutable = x\n@end DIR d NOOP\n").nodes
    assert node.description.statements == [(4, 4, "executable", "x")]
    assert (node.folder.name, node.is_submitted) == ("d", False)


def test_variables_come_in_any_quotes_and_a_later_one_wins():
    [node] = read('VARS ALL_NODES APPEND a=1\nJOB A a\nVARS A a = \'x y\' +B="\\"q\\""\n').nodes
    found = {name: each[:2] for name, each in node.variables.items()}
    assert found == {"a": ("x y", True), "My.B": ('"q"', False)}


def test_an_edge_to_a_splice_joins_its_first_or_last_nodes():
    write("d/part.dag", "JOB A a.sub\nJOB B a.sub DIR e\nPARENT A CHILD B\n")
    write("more.dag", "JOB Z a.sub\nWEAK PARENT S CHILD Z\n")
    dag = read("JOB T a.sub\nSPLICE S part.dag DIR d\nPARENT T\\\nCHILD S\nINCLUDE more.dag\n")
    assert edges(dag) == {("T", "S+A"), ("S+A", "S+B"), ("S+B", "Z")}
    assert dag.nodes[2].file == Path("d/e/a.sub").absolute()


def test_a_file_that_includes_itself_or_one_that_is_gone_is_read_to_its_end():
    dag = read("INCLUDE a.dag\nINCLUDE gone.dag\nJOB A a.sub\n")
    assert ([node.name for node in dag.nodes], dag.unread[0].path.name) == (["A"], "gone.dag")


def test_a_dag_that_only_includes_another_runs_beside_its_files():
    write("flow/plain.dag", "JOB A job.sub\n")
    including = write("flow/including", "INCLUDE plain.dag\n")
    assert is_a_dag(including)
    assert graph.working_directory(DagFile.read(including)) == including.parent


def test_a_comment_does_not_end_a_continued_line_of_a_description():
    [node] = read("JOB A {\narguments = a \\\n# note\n b\n}\n").nodes
    assert node.description.value("arguments") == "a b"


@pytest.mark.parametrize(
    ("text", "verdict"),
    [
        ("RETRY B 2\nINCLUDE b.dag\n", "fail"),
        ("INCLUDE retry.dag\nJOB B a.sub\n", "pass"),
        ("SPLICE S b.dag\nINCLUDE b.dag\nPARENT S CHILD B\n", "fail"),
        ("SPLICE S service.dag\nJOB A a.sub\nPARENT A CHILD S\n", "pass"),
    ],
)
def test_dagman_overrules_condor_dag_checker(text, verdict, cached_runtimes):
    write("a.sub", "executable = /bin/true\nqueue\n")
    write("b.dag", "JOB B a.sub\n")
    write("retry.dag", "RETRY B 2\n")
    write("service.dag", "JOB B a.sub\nSERVICE watch a.sub\n")
    assert check(write("a.dag", text), runtime=cached_runtimes["25"].root).verdict == verdict
