"""A rehearsal changes no file of the user's, and runs only what it was asked to."""

import os
from pathlib import Path

import pytest

from personalpool import rehearse

from support import PATIENCE, eventually
from support import write as save
from support.work import write


def tree(top="work"):
    return {path: path.is_file() and path.read_bytes() for path in Path(top).absolute().rglob("*")}


@pytest.fixture
def work(monkeypatch):
    os.mkdir("work")
    monkeypatch.chdir("work")
    return Path.cwd()


def test_a_dag_in_the_middle_of_its_real_run_is_left_alone(work):
    Path("large").write_bytes(b"x" * 2**21)
    lines = "transfer_input_files = large\nlog = {here}/job.log\noutput = {here}/../beside.out"
    write("echo 1 >>large; echo new >result; echo said", lines, result="old")
    save("post.sh", "#!/bin/sh\necho post >>result; rm ../data/old linked/old\n")
    for name in ("../data/old", "../scratch/old"):
        save(name, "real")
    os.symlink("../scratch", "linked")
    os.chmod("post.sh", 0o755)
    save("deep/inner.dag", f"JOB B {work}/job.sub DIR {work}\nNODE_STATUS_FILE {work}/status\n")
    save(
        "a.dag",
        "JOB A job.sub\nSCRIPT POST A post.sh\nSUBDAG EXTERNAL I"
        f" {work}/deep/inner.dag\nPARENT A CHILD I\n",
    )
    for name in ("a.dag.lock", "a.dag.nodes.log", "a.dag.dagman.out", "deep/inner.dag.lock"):
        save(name, "of the real run")
    save("a.dag.rescue001", "DONE A\n")
    before = tree(work)
    report = rehearse("a.dag", out="../out", clock=20, timeout=PATIENCE)
    assert (report.findings, report.counts["succeeded"]) == ([], 2)
    assert tree(work) == before
    assert not Path("../beside.out").exists()
    assert [Path("..", it, "old").read_text() for it in ("data", "scratch")] == ["real"] * 2
    assert sorted(it.name for it in Path("../out").rglob("*") if it.is_file()) == [
        *("beside.out", "job.err", "job.log", "large", "result")
    ]
    assert Path("../out/large").stat().st_size == 2**21 + 4
    deleted = {f"{work.parent}/{name}/old": "deleted" for name in ("data", "scratch")}
    assert report.would_change == {**deleted, "large": "replaced", "result": "replaced"}


def test_a_rehearsal_that_is_killed_has_changed_nothing(work, cli, left, temp_dir):
    write("echo new >result", result="old")
    write("sleep 600", name="long")
    save("post.sh", "#!/bin/sh\necho post >>result; touch begun\n")
    os.chmod("post.sh", 0o755)
    save("a.dag", "JOB A job.sub\nSCRIPT POST A post.sh\nJOB B long.sub\nPARENT A CHILD B\n")
    save("a.dag.lock", "of the real run")
    before = tree(work)
    rehearsal = cli.start("rehearse", "a.dag")
    eventually(lambda: list(temp_dir.rglob("begun")))
    rehearsal.kill()
    rehearsal.wait()
    eventually(lambda: not left())
    assert tree(work) == before
    assert not list(temp_dir.iterdir())


def test_outputs_come_back_and_replace_nothing(work, cli):
    lines = 'log = {here}/job.log\ntransfer_output_remaps = "moved = {here}/results/moved"'
    file = write(
        "echo new | tee result fresh fresh.lock moved", lines, result="old", job_log="real"
    )
    save("job.log.rehearsal", "mine")
    said = cli("rehearse", file, "--out", ".").stdout
    texts = [
        Path(it).read_text()
        for it in ("result", "job.log", "result.rehearsal", "fresh", "results/moved")
    ]
    assert texts == ["old", "real", "new\n", "new\n", "new\n"]
    assert "job.log: job.log.rehearsal2\n  result: result.rehearsal" in said
    assert Path("fresh.lock").exists()


@pytest.mark.parametrize("profile", ["site"])
def test_a_sample_has_the_numbers_and_items_of_the_real_jobs(rehearse_there):
    save("items", "".join(f"n{n}, two words\n" for n in range(500)))
    lines = (
        "output = $INT(ProcId,%04d).out\nerror = $(Process).err\narguments = $(Process)"
        " $(Step) $(a) $(b)"
    )
    report = rehearse_there(write('echo "$@"', lines, "queue 2 a,b from items"), sample=3)
    printed = [it.stdout for it in report.results]
    assert printed == ["0 0 n0 two words\n", "500 0 n250 two words\n", "999 1 n499 two words\n"]
    assert sorted(it.name for it in Path(report.out).glob("*.out")) == [
        "0000.out",
        "0500.out",
        "0999.out",
    ]
    assert (
        "The 997 jobs of job.sub outside the sample, which has jobs 0, 500, 999."
        in report.unchecked
    )


def test_a_sample_of_a_dag_names_the_node_that_failed():
    write('test "$1" != 9', "arguments = $(n)")
    save("a.dag", "".join(f'JOB n{n} job.sub\nVARS n{n} n="{n}"\n' for n in range(10)))
    report = rehearse("a.dag", sample=2, clock=20, timeout=PATIENCE)
    assert [it.jobs for it in report.findings] == [("node n9 (9)",)]
    assert report.counts == {"jobs": 10, "succeeded": 1, "failed": 1, "not_run": 8}
    assert report.usage[0].jobs == 2


@pytest.mark.parametrize("profile", ["site"])
def test_what_a_wrapper_hides_is_a_warning(rehearse_there):
    script = "perl -e 'die' | cat; echo $1 >score"
    lines = "arguments = $(Process)\noutput = $(Process).out\nerror = $(Process).err"
    report = rehearse_there(write(script, lines, "queue 2"))
    assert report.passed
    assert [(it.kind, "score" in it.cause) for it in report.warnings] == [
        ("crash", False),
        ("output", True),
    ]


@pytest.mark.parametrize("profile", ["site"])
@pytest.mark.parametrize("step", ["tar xzf gone.tgz", "./data.csv", "cat cache.pkl"])
def test_a_step_that_failed_in_a_job_that_made_its_output_is_a_warning(step, rehearse_there):
    file = write(
        f"{step}; echo 1 >result", "transfer_input_files = data.csv", data_csv="", cache_pkl=""
    )
    report = rehearse_there(file)
    assert (report.findings, len(report.warnings)) == ([], 1)
