from pathlib import Path

import pytest

from personalpool import (
    DagFailedError,
    JobHeldError,
    JobStuckError,
    JobUnmatchableError,
    SubmitError,
)

from support import PATIENCE, eventually, lines, write

pytestmark = pytest.mark.personal_pool(clock=20)  # DAGMan acts once in each of its seconds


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
    assert (rerun := personal_pool.submit_dag(file)).wait(PATIENCE)[0].exit_code == 0
    assert (sorted(lines("order")[:2]), lines("order")[2:]) == (["A", "B"], ["B", "C"])
    assert caught.value.details[-1] == "Of 3 nodes: 1 done, 1 failed, 1 not run."
    assert "my.dag.rescue001, and skips 1 of 3 nodes" in rerun.warnings[0]
    told = personal_pool.jobs().explain()
    assert [("succeeded" in each.reason, each.remedy) for each in told] == [(True, "")] * 2
    assert "in node B" in told[0].reason

    whole = personal_pool.submit_dag(file, force=True)
    assert (whole.wait(PATIENCE)[0].exit_code, whole.warnings) == (0, ())
    assert sorted(lines("order")[4:]) == ["A", "B", "C"]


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_dag_saved_on_windows_resumes(personal_pool, encoding):
    file = dag("JOB A node.sub\nJOB B node.sub\nPARENT A CHILD B\n")
    for each in (file, Path("node.sub")):
        each.write_text(each.read_text(), encoding, newline="\r\n")
    write("break-B", "")
    with pytest.raises(DagFailedError):
        personal_pool.submit_dag(file).wait(PATIENCE)
    assert Path("my.dag.rescue001").exists() == (encoding == "utf-8")
    Path("break-B").unlink()
    personal_pool.submit_dag(file).wait(PATIENCE)
    assert lines("order") == ["A", "B", "B"]


def test_a_dag_that_is_still_queued_is_not_started_twice(personal_pool):
    file = dag("JOB A node.sub\n", "sleep 600")
    first = personal_pool.submit_dag(file)
    with pytest.raises(SubmitError, match=f"already in the queue, as job {first.ids[0]}"):
        personal_pool.submit_dag("./my.dag")


@pytest.mark.parametrize(("rule", "status"), [("7", 7), ("3", 3), ("7 RETURN 3", 7)])
def test_a_dag_that_aborts_has_failed(personal_pool, rule, status):
    file = dag(f"JOB A node.sub\nABORT-DAG-ON A {rule}\n", f"echo run >> order; exit {status}")
    with pytest.raises(DagFailedError, match="ABORT-DAG-ON"):
        personal_pool.submit_dag(file).wait(PATIENCE)
    assert lines("order") == ["run"]


def test_anothers_dagman_that_exits_each_time_is_stuck(personal_pool):
    file = dag("JOB A node.sub\nABORT-DAG-ON A 7\n", "exit 7")
    personal_pool.run_command(["condor_submit_dag", file], check=True)
    with pytest.raises(JobStuckError, match="EXITING WITH STATUS 7"):
        personal_pool.jobs().wait(PATIENCE)


def test_a_node_that_cannot_be_submitted_is_named_with_the_reason(personal_pool):
    file = dag("JOB A node.sub\n", extra="request_memory = 3000 = None")
    with pytest.raises(DagFailedError, match=r"A: it could not be submitted: .*Parse error"):
        personal_pool.submit_dag(file).wait(PATIENCE)


def test_a_failed_nodes_stderr_is_shown(personal_pool):
    script = "echo $1 says oops >&2; [ $1 = A ]"
    file = dag("JOB A node.sub\nJOB B node.sub\n", script, "error = $(JOB).err")
    with pytest.raises(DagFailedError) as caught:
        (jobs := personal_pool.submit_dag(file)).wait(PATIENCE)
    assert caught.value.details[1:-1] == ("  stderr: B says oops",)
    assert personal_pool.jobs(jobs.cluster).explain()[0].details == caught.value.details


@pytest.mark.parametrize(
    ("statement", "encoding"),
    [("SPLICE S", "utf-8-sig"), ("INCLUDE", "utf-8-sig"), ("SPLICE S", "utf-16")],
)
def test_a_byte_order_mark_in_an_inner_dag_is_named(personal_pool, statement, encoding):
    Path("inner.dag").write_text("JOB A node.sub\n", encoding)
    with pytest.raises(DagFailedError, match=r"inner\.dag begins with a byte-order mark"):
        personal_pool.submit_dag(dag(f"{statement} inner.dag\n")).wait(PATIENCE)


def test_a_failure_is_followed_into_sub_dags(personal_pool):
    write("inner.dag", "JOB ok node.sub\nJOB fit node.sub\n")
    write("middle.dag", "SUBDAG EXTERNAL deep inner.dag\n")
    script = "echo $1 says oops >&2; [ $1 = ok ]"
    file = dag("SUBDAG EXTERNAL stage middle.dag\n", script, "error = $(JOB).err")
    with pytest.raises(DagFailedError, match=r"stage/deep/fit: .*\n +stderr: fit says") as caught:
        personal_pool.submit_dag(file).wait(PATIENCE)
    assert caught.value.nodes == ("stage",)
    assert "inner.dag.rescue001, and skips 1 of 2" in personal_pool.submit_dag(file).warnings[-1]


def test_anyones_running_dag_names_its_failed_and_its_waiting_nodes(personal_pool):
    write("big.sub", "executable = /bin/true\nrequest_cpus = 999\nqueue\n")
    write("inner.dag", "JOB big big.sub\n")
    nodes = "JOB A node.sub\nJOB B node.sub\nRETRY B 1\nSUBDAG EXTERNAL stage inner.dag\n"
    script = "echo $1 says oops >&2; [ $1 = B ] && ! mkdir tried"
    file = dag(nodes, script, "error = $(JOB).err")
    personal_pool.run_command(["condor_submit_dag", file], check=True)
    wanted = ("has failed in node A.", "stderr: A says oops", "1 done, 1 failed, 1 not ended")

    def tells_it_all():
        told = "\n".join(map(str, personal_pool.jobs(ended=False).explain()))
        return all(part in told for part in (*wanted, "Node: stage/big"))

    eventually(tells_it_all)
    with pytest.raises(JobUnmatchableError, match=r"\(node stage/big\)"):
        personal_pool.jobs().wait(PATIENCE)


@pytest.mark.parametrize(
    ("kind", "text", "mode", "words"),
    [
        ("PRE", "#!/bin/sh\n", 0o644, "script has no execute bit"),
        ("POST", "#!/no/shell\n", 0o755, "script needs the interpreter"),
        ("PRE", None, 0, "script.*No such file"),
    ],
)
def test_a_script_that_cannot_start_has_not_exited(personal_pool, kind, text, mode, words):
    if text:
        write("script", text).chmod(mode)
    with pytest.raises(DagFailedError, match=f"A: its script could not be started: .*{words}"):
        personal_pool.submit_dag(dag(f"JOB A node.sub\nSCRIPT {kind} A script\n")).wait(PATIENCE)
