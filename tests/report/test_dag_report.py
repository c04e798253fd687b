"""A DAG's report, `why` and time-outs take each node's state from DAGMan."""

import re
from pathlib import Path

import pytest

from personalpool import DagFailedError, PoolTimeoutError
from personalpool.report.dags import Dags

from support import PATIENCE, eventually, lines, random_dags, write

pytestmark = pytest.mark.personal_pool(clock=20)  # DAGMan acts once in each of its seconds

TROUBLED = """
JOB first job.sub
JOB thrice job.sub
RETRY thrice 2
JOB blocked job.sub
PARENT first CHILD thrice
PARENT thrice CHILD blocked
JOB spoilt job.sub
SCRIPT POST spoilt /bin/false
JOB barred job.sub
SCRIPT PRE barred /bin/false
JOB forgiven job.sub
SCRIPT POST forgiven /bin/true
"""


def dag(text):
    script = """#!/bin/sh
        case $1$2 in thrice*|forgiven*|second0) echo "no data for $1" >&2; exit 1; esac
    """
    write("job.sh", script).chmod(0o755)
    job = "universe = scheduler\nexecutable = job.sh\narguments = $(JOB) $(RETRY)\n"
    write("job.sub", f"{job}error = $(JOB).$(RETRY).err\nqueue\n")
    return write("w.dag", text)


def failed(jobs):
    with pytest.raises(DagFailedError):
        jobs.wait(PATIENCE)
    return jobs


def boxes(jobs):
    jobs.report().write_html("page.html")
    return dict(re.findall(r"<title>(\S+): ([\w ]+)</title>", Path("page.html").read_text()))


def test_a_failed_dag_is_told_by_its_nodes(personal_pool, browser):
    jobs = failed(personal_pool.submit_dag(dag(TROUBLED)))
    tries = [f"Try {number}: the job exited with status 1." for number in (1, 2, 3)]
    assert str(jobs.report()).split("\n")[:7] == [
        "w.dag failed. 6 nodes: 2 succeeded, 3 failed, 1 blocked.",
        "",
        "Node thrice failed: the job exited with status 1: no data for thrice",
        f"  {' '.join(tries)}",
        "  It blocked blocked.",
        "Node spoilt failed: the POST script failed with status 1",
        "Node barred failed: the PRE script failed with status 1",
    ]
    told, last_try = personal_pool.jobs().explain()
    assert (len(last_try.ids), last_try.details) == (1, ("stderr: no data for thrice",))
    assert re.search(r"(?s)thrice: .*Try 1: .*Try 3: .*It blocked blocked\.", str(told))

    jobs.report().write_html("page.html")
    browser.get(Path("page.html").absolute().as_uri())

    def find(selector):
        return browser.find_elements("css selector", selector)

    def dialog_of(node):
        find(f'.dag [data-node^="Node {node}:"]')[0].click()
        text = find("dialog div")[0].text
        find("dialog button")[0].click()
        return text

    colours = {
        box.find_element("tag name", "text").text: box.find_element("tag name", "rect")
        .get_attribute("class")
        .split()[0]
        for box in find(".dag g")
    }
    assert colours == {
        **dict.fromkeys(("first", "forgiven"), "succeeded"),
        **dict.fromkeys(("thrice", "spoilt", "barred"), "failed"),
        "blocked": "blocked",
    }
    rows = zip(find("#jobs td.node"), find("#jobs td.outcome"), strict=True)
    assert sorted((node.text, outcome.text) for node, outcome in rows if node.text) == [
        *(("first", "succeeded"), ("forgiven", "succeeded"), ("spoilt", "failed")),
        *(("thrice", "failed"), ("thrice", "retried"), ("thrice", "retried")),
    ]
    assert dialog_of("barred") == "Node barred: failed\nThe PRE script failed with status 1."
    assert dialog_of("blocked").endswith("It cannot run, because thrice failed.")
    assert dialog_of("spoilt").endswith("The POST script failed with status 1.")
    assert "\n".join([*tries, "It blocked blocked."]) in dialog_of("thrice")
    assert browser.get_log("browser") == []


def test_a_retry_and_a_forgiving_script_leave_no_failure(personal_pool):
    text = "JOB second job.sub\nRETRY second 1\nJOB forgiven job.sub\n"
    jobs = personal_pool.submit_dag(dag(f"{text}SCRIPT POST forgiven /bin/true\n"))
    jobs.wait(PATIENCE)
    report = str(jobs.report())
    assert report.startswith("w.dag succeeded. 2 nodes: 2 succeeded.\n")
    assert ("failed" in report, "exited" in report) == (False, False)
    assert personal_pool.jobs().explain() == []


def test_a_rescue_run_counts_what_was_done_before(personal_pool):
    file = dag("JOB first job.sub\nJOB gated job.sub\nSCRIPT PRE gated /bin/ls gate\n")
    first = failed(personal_pool.submit_dag(file))
    write("gate", "")
    personal_pool.submit_dag(file).wait(PATIENCE)
    headline = "w.dag succeeded. 2 nodes: 1 succeeded, 1 done earlier.\n"
    assert str(personal_pool.jobs().report()).startswith(headline)
    assert boxes(first) == {"first": "succeeded", "gated": "failed"}


def test_a_forgiven_job_is_not_called_retried_once_its_dag_is(personal_pool):
    forgiven = "JOB forgiven job.sub\nSCRIPT POST forgiven /bin/true\n"
    file = dag(f"{forgiven}JOB gated job.sub\nSCRIPT PRE gated /bin/ls gate\n")
    jobs = failed(personal_pool.submit_dag(file))
    write("gate", "")
    jobs.retry().wait(PATIENCE)
    records = personal_pool.jobs().report()._records
    [job] = [each for each in records.jobs if each.node == "forgiven"]
    assert not Dags(records).is_tried_again(job)


def test_a_node_that_waits_in_a_script_is_named(personal_pool):
    write("gate.sh", "#!/bin/sh\necho >> tries; exit 4\n").chmod(0o755)
    jobs = personal_pool.submit_dag(dag("JOB fit job.sub\nSCRIPT DEFER 4 1 PRE fit gate.sh\n"))
    eventually(lambda: Path("tries").exists() and len(lines("tries")) > 1)
    words = "fit: It waits for its PRE script gate.sh, which has deferred"
    with pytest.raises(PoolTimeoutError, match=words):
        jobs.wait(0.1)
    assert str(jobs.report()).startswith("w.dag is running. 1 node: 1 in a script.")
    assert words in str(jobs.report())


def test_a_dagman_in_a_wrapper_is_one(personal_pool):
    command = ["condor_submit_dag", "-no_submit", dag("JOB thrice job.sub\n")]
    personal_pool.run_command(command, check=True)
    description = Path("w.dag.condor.sub").read_text()
    [dagman] = re.findall(r"(?m)^executable\s*= (.*)", description)
    write("start.sh", f'#!/bin/sh\nexec {dagman} "$@"\n').chmod(0o755)
    write("wrapped.sub", description.replace(dagman, "start.sh", 1))
    personal_pool.run_command(["condor_submit", "wrapped.sub"], check=True)
    (jobs := personal_pool.jobs()).wait(PATIENCE)
    assert jobs.explain()[0].reason == "The DAG failed, in node thrice."
    assert str(jobs.report()).startswith("w.dag failed. 1 node: 1 failed.")


def test_the_graph_is_the_one_that_ran(personal_pool):
    file = dag("JOB thrice job.sub\nSPLICE part part.dag\nPARENT thrice CHILD part\n")
    part = write("part.dag", "JOB last job.sub\n")
    personal_pool.run_command(["condor_submit_dag", file], check=True)
    (jobs := personal_pool.jobs()).wait(PATIENCE)
    file.write_text("JOB thrice job.sub\nJOB new job.sub\n")
    part.unlink()
    assert boxes(jobs) == {"thrice": "failed", "part+last": "blocked"}

    for record in (personal_pool.log_dir / "dags").iterdir():  # as in a pool of an earlier release
        record.unlink()
    assert boxes(jobs) == {"thrice": "failed"}
    assert str(jobs.report()).startswith("w.dag failed. 2 nodes: 1 failed, 1 unknown.")


def test_random_dags_have_the_states_of_dagmans_status_file(personal_pool):
    """`benchmarks/dag_states.py` runs many more."""
    assert random_dags.compare(personal_pool, [2, 3, 16], ".", PATIENCE) == []
