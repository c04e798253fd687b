"""`pool retry`, and how the latest try of a job stands for the earlier ones."""

import contextlib
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from personalpool import DagFailedError, JobError, JobStuckError, JobUnmatchableError, OptionError
from personalpool.htcondor.history import FinalAd
from personalpool.htcondor.ids import JobId, Selection
from personalpool.jobs.retry import copies
from personalpool.jobs.track.ledger import Ledger

from support import PATIENCE, write

ODD_ONES_FAIL = '#!/bin/sh\necho "$@"\nexit $(($1 % 2))\n'
FIXED = '#!/bin/sh\necho fixed "$@" "$GREETING"\n'


@pytest.fixture
def pool(module_pool):
    write("job.sh", ODD_ONES_FAIL)
    with module_pool.scope() as scope:
        yield module_pool
    scope.reset()


def test_only_the_failed_jobs_run_again_each_as_it_was(pool):
    description = {
        "executable": "job.sh",
        "arguments": "\"$(Process) '$(DOLLAR)(x), a\\q' $(Cluster)\"",
        "environment": "GREETING=hello$(Process)",
        "output": "out.$(Cluster).$$([ProcId])",
        "should_transfer_files": "YES",
        "max_retries": 1,
    }
    sweep = pool.submit(description, 4)
    first = sweep.cluster
    sweep.wait(PATIENCE)
    still_failing = sweep.retry(memory="200M")
    assert [each.ad["NumJobStarts"] for each in still_failing.wait(PATIENCE)] == [2, 2]
    second = still_failing.ids

    write("job.sh", FIXED)
    with ThreadPoolExecutor(2) as threads:
        at_once = list(threads.map(lambda _: pool.jobs(first).retry(), range(2)))

    assert sorted(map(len, at_once)) == [0, 2]
    results = sweep.wait(PATIENCE)
    assert [each.succeeded for each in results] == [True] * 4
    assert results[-1].ad["RequestMemory"] == 200
    assert Path(f"out.{first}.3").read_text() == f"fixed 3 $(x), a\\q {first} hello3\n"
    assert Path(f"out.{first}.2").read_text() == f"2 $(x), a\\q {first}\n"
    repeated = [row["retry_of"] for row in pool.jobs(f"{first}.3").report().rows]
    assert repeated == [None, f"{first}.3", second[1]]


def test_a_held_job_and_a_spooled_one_are_replaced(pool):
    held = pool.submit({"executable": "job.sh", "arguments": "0", "hold": "true"})
    write("spooled.sub", "executable = job.sh\narguments = 1\noutput = spooled.out\nqueue\n")
    subprocess.run(["condor_submit", "-spool", "spooled.sub"], env=pool.env(), check=True)
    pool.jobs(held.cluster + 1).wait(PATIENCE)
    write("job.sh", FIXED)

    pool.jobs().retry()

    assert [each.succeeded for each in pool.jobs().wait(PATIENCE)] == [True, True]
    assert [job.status for job in held.info()] == ["removed", "completed"]
    assert Path("spooled.out").read_text() == "fixed 1 \n"


def test_a_spooled_job_runs_in_a_sandbox_again(pool):
    write("copy.sh", "#!/bin/sh\nexit 1\n")
    Path("data").mkdir()
    write("data/in.txt", "data")
    write("result", "mine")
    files = 'transfer_input_files = data/in.txt\ntransfer_output_remaps = "result = result.0"\n'
    write("spooled.sub", f"executable = copy.sh\n{files}queue\n")
    subprocess.run(["condor_submit", "-spool", "spooled.sub"], env=pool.env(), check=True)
    pool.jobs().wait(PATIENCE)
    write("copy.sh", "#!/bin/sh\ncat in.txt > result\n")

    assert pool.jobs().retry().wait(PATIENCE)[0].succeeded

    assert (Path("result").read_text(), Path("result.0").read_text()) == ("mine", "data")


def test_a_factory_that_was_cut_off_is_no_success_after_a_retry(pool):
    write("slow.sh", "#!/bin/sh\nexec sleep 1000\n")
    job = {"executable": "slow.sh", "max_materialize": 1, "request_memory": "1G"}
    factory = pool.submit(job, 50)
    factory.wait_for("running", PATIENCE, count=1)
    factory.remove()
    write("slow.sh", "#!/bin/sh\nsleep 0.5\n")
    factory.retry().wait(PATIENCE)

    with pytest.raises(JobStuckError, match=rf"never made job {factory.cluster}\.1"):
        pool.jobs().wait(PATIENCE)
    report = str(pool.jobs().report())
    assert "A factory ended before" in report
    assert "Suggested" not in report


def test_a_command_runs_again(pool):
    command = pool.start_job(["cat", "late.txt"])
    command.wait(PATIENCE)
    write("late.txt", "here")
    command.retry()
    assert [each.stdout for each in command.wait(PATIENCE)] == ["here"]


def test_a_dag_resumes_with_the_new_request(pool):
    write("node.sub", "executable = job.sh\narguments = $(n)\nrequest_memory = 50\nqueue\n")
    write("large.sub", "executable = /bin/true\nrequest_memory = 300\nqueue\n")
    nodes = "JOB A node.sub\nJOB B node.sub\nJOB C large.sub\nPARENT B CHILD C\n"
    write("w.dag", f'{nodes}VARS A n="0"\nVARS B n="1"\n')
    dag = pool.submit_dag("w.dag", force=True)
    with pytest.raises(DagFailedError):
        dag.wait(PATIENCE)
    [failed_node] = [job.id for job in pool.jobs().info() if job.node == "B"]
    write("job.sh", FIXED)
    Path("w.dag.rescue001").rename("aside")
    with pytest.raises(JobError, match=r"rescue file of w\.dag is gone"):
        dag.retry()
    Path("aside").rename("w.dag.rescue001")

    pool.jobs(failed_node).retry(memory="200M")

    assert [each.succeeded for each in dag.wait(PATIENCE)] == [True]
    assert [each.succeeded for each in pool.jobs(failed_node).wait(PATIENCE)] == [True]
    nodes = [ad for ad in pool.jobs().ads() if "DAGNodeName" in ad]
    assert [(ad["DAGNodeName"], ad["RequestMemory"]) for ad in nodes] == [
        ("A", 50),
        ("B", 200),
        ("C", 300),
    ]


def test_work_that_was_submitted_again_by_hand_keeps_its_output(pool):
    job = {"executable": "job.sh", "output": "out"}
    pool.submit(job | {"arguments": "1"}).wait(PATIENCE)
    pool.submit(job | {"arguments": "2"}).wait(PATIENCE)
    retried = pool.jobs().retry()
    assert len(retried) == 0
    assert "submitted again" in retried.warnings[0]


def test_the_same_command_is_retried_only_by_its_id_once_it_was_submitted_again(pool):
    write("size.sh", '#!/bin/sh\necho $SIZE > result\n[ "$SIZE" = new ]\n')
    job = {"executable": "size.sh", "output": "out.$(Cluster)"}
    old = pool.submit(job | {"environment": "SIZE=old"})
    old.wait(PATIENCE)
    pool.submit(job | {"environment": "SIZE=new"}).wait(PATIENCE)
    with pytest.raises(JobError, match="might overwrite"):
        pool.jobs().retry()
    assert Path("result").read_text() == "new\n"
    assert len(old.retry()) == 1


def test_work_that_failed_twice_is_retried_once(pool):
    job = {"executable": "job.sh", "arguments": "1", "output": "out"}
    _, [second] = pool.submit(job), pool.submit(job).ids
    pool.jobs().wait(PATIENCE)
    write("job.sh", FIXED)
    retried = pool.jobs().retry()
    assert [each.retry_of for each in retried.info()] == [second]
    retried.wait(PATIENCE)
    assert len(pool.jobs().retry()) == 0


def test_jobs_that_differ_are_all_retried_though_one_was_submitted_again(pool):
    write("n.sh", "#!/bin/sh\n[ -e fixed ]\n")
    job = {"executable": "n.sh", "error": "errors"}
    sweep = pool.submit(job | {"environment": "N=$(Process)"}, 3)
    first, _, third = (each.id for each in sweep.wait(PATIENCE))
    write("fixed", "")
    pool.submit(job | {"environment": "N=1"}).wait(PATIENCE)
    retried = [each.retry_of for each in pool.jobs().retry().info()]
    assert retried == [first, third]


def test_spooled_work_that_was_submitted_again_keeps_its_output(pool):
    write("spooled.sub", "executable = job.sh\narguments = $(n)\noutput = out\nqueue\n")
    for macro in ("n=1", "n=2"):
        subprocess.run(
            ["condor_submit", "-spool", macro, "spooled.sub"], env=pool.env(), check=True
        )
    pool.jobs().wait(PATIENCE)
    assert "would overwrite" in pool.jobs().retry().warnings[0]


def test_a_job_that_shares_a_directory_of_results_is_retried_only_by_its_id(pool):
    write("fill.sh", "#!/bin/sh\nmkdir results; touch results/$1; exit $1\n")
    job = {"executable": "fill.sh", "should_transfer_files": "YES"}
    job |= {"transfer_output_files": "results"}
    failing, _ = (pool.submit(job | {"arguments": argument}) for argument in "10")
    pool.jobs().wait(PATIENCE)
    with pytest.raises(JobError, match="might overwrite"):
        pool.jobs().retry()
    assert len(failing.retry()) == 1


def test_a_node_that_fits_no_slot_gets_the_new_request(pool):
    write("huge.sub", "executable = /bin/true\nrequest_memory = 900000G\nqueue\n")
    dag = pool.submit_dag(write("huge.dag", "JOB huge huge.sub\n"))
    with pytest.raises(JobUnmatchableError):
        dag.wait(PATIENCE)
    dag.retry(memory="100M")
    assert dag.wait(PATIENCE)[0].succeeded


def test_a_dag_resumes_wherever_its_log_is_unless_a_sub_dag_would_begin_again(pool):
    write("node.sub", "executable = job.sh\narguments = $(n)\nqueue\n")
    write("in.dag", 'JOB A node.sub\nJOB B node.sub\nVARS A n="0"\nVARS B n="1"\n')
    write("out.dag", 'JOB C node.sub\nVARS C n="2"\nSUBDAG EXTERNAL S in.dag\n')
    Path("logs").mkdir()
    submit = ["condor_submit_dag", "-outfile_dir", "logs", "out.dag"]
    subprocess.run(submit, env=pool.env(), check=True)
    with contextlib.suppress(DagFailedError):
        pool.jobs().wait(PATIENCE)
    write("job.sh", FIXED)
    Path("in.dag.rescue001").rename("aside")
    with pytest.raises(JobError, match=r"rescue file of in\.dag is gone"):
        pool.jobs().retry()
    Path("aside").rename("in.dag.rescue001")

    assert pool.jobs().retry().wait(PATIENCE)[0].succeeded

    assert sorted(job.node for job in pool.jobs().info() if job.node) == [*"ABBCSS"]


def test_a_job_that_fits_no_slot_is_replaced_by_a_smaller_one(pool):
    job = pool.submit({"executable": "/bin/true", "request_memory": "900000G"})
    retried = job.retry(memory="100M")
    assert [each.succeeded for each in job.wait(PATIENCE)] == [True]
    assert "Suggested" not in str(retried.report())


def test_a_failed_node_is_named_although_a_final_node_made_the_dag_a_success(pool, cli):
    write("node.sub", "executable = job.sh\narguments = $(n)\nqueue\n")
    write("f.dag", 'JOB fit node.sub\nFINAL end node.sub\nVARS fit n="1"\nVARS end n="0"\n')
    dag = pool.submit_dag("f.dag")
    dag.wait(PATIENCE)
    assert "fit: " in cli("why", dag.cluster, "-d", pool.local_dir).stdout
    with pytest.raises(JobError, match="FINAL"):
        dag.retry()


def test_a_job_whose_directory_is_gone_is_named(pool):
    Path("gone").mkdir()
    jobs = pool.submit({"executable": "/bin/false", "initialdir": "gone"})
    jobs.wait(PATIENCE)
    Path("gone").rmdir()
    with pytest.raises(JobError, match=rf"Not retried: {jobs.cluster}\.0\. Its directory"):
        jobs.retry()


def test_queue_takes_the_place_of_the_queue_statement(pool):
    write("job.sub", "executable = job.sh\narguments = $(n)\nqueue n in (0 2 4)\n")
    results = pool.submit("job.sub", queue="n in (2)").wait(PATIENCE)
    assert [each.stdout for each in results] == ["2\n"]
    with pytest.raises(OptionError, match="count"):
        pool.submit("job.sub", 2, queue="3")


def test_a_request_that_a_transform_changed_is_restored():
    ad = {"ClusterId": "1", "ProcId": "0", "RequestMemory": "max({Asked, 3000})", "Asked": "10"}
    attributes = copies.as_submitted(ad, {"RequestMemory": "Asked"})
    assert attributes["RequestMemory"] == "10"


def test_a_retry_is_followed_though_the_try_before_it_is_unknown():
    first, second, third = JobId(1, 3), JobId(2, 0), JobId(3, 0)
    ledger, ad = Ledger(Selection(frozenset({1}))), FinalAd(b"JobStatus = 4", b"")
    ledger.take_final_ad(first, ad)
    ledger.take_retry(third, [first, second])
    ledger.take_final_ad(third, ad)
    assert list(ledger.ids()) == [third]
