import json
import signal
from pathlib import Path

import pytest

from personalpool import JobError, PersonalPool

from support import PATIENCE, eventually, lines, shell_job, write


@pytest.fixture
def on_pool(cli, personal_pool):
    return lambda verb, *args, **options: cli(verb, "-d", personal_pool.local_dir, *args, **options)


def test_run_uses_a_throw_away_pool_if_none_is_up(cli, temp_dir, home, left, tmp_path):
    done = cli("run", "--", "sh", "-c", "pwd; echo $HOME >&2")
    assert (done.stdout, done.stderr) == (f"{tmp_path}\n", f"{home}\n")
    assert (left(), list(temp_dir.iterdir()), list(home.iterdir())) == ({}, [], [])


@pytest.mark.parametrize(
    ("args", "code"),
    [
        (["sh", "-c", "exit 7"], 7),
        (["sh", "-c", "kill -9 $$"], 137),
        (["--timeout", "1", "sleep", "600"], 124),
        (["--cpus", "9999", "true"], 125),
        (["/etc/passwd"], 126),
        (["no-such-command"], 127),
    ],
)
def test_runs_exit_status(args, code, on_pool, personal_pool):
    assert on_pool("run", *args, code=None).returncode == code
    assert personal_pool.schedd.query() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("inputs", [[], ["--input", "home"]])
def test_run_streams_and_removes_its_job_when_interrupted(number, inputs, cli, personal_pool):
    script = "echo out; echo err >&2; sleep 600"
    run = cli.start("run", "-d", personal_pool.local_dir, *inputs, "sh", "-c", script)
    assert (run.stdout.readline(), run.stderr.readline()) == ("out\n", "err\n")
    run.send_signal(number)
    assert run.wait(PATIENCE) == 128 + number
    assert personal_pool.schedd.query() == []


@pytest.mark.parametrize("inputs", [[], ["--input", "home"]])
def test_run_passes_on_every_byte_of_a_burst_at_the_end(inputs, on_pool):
    done = on_pool("run", *inputs, "sh", "-c", "echo 0; sleep 1; seq 100000; seq 100000 >&2")
    assert done.stdout == "0\n" + done.stderr == "".join(f"{n}\n" for n in range(100001))


@pytest.mark.parametrize("count", [1, 200])
def test_a_streaming_jobs_shadow_serves_only_its_own_files(count, on_pool, personal_pool, tmp_path):
    for number in range(count):
        write(f"data/a, b {number}", "x")
    assert on_pool("run", "--input", "data", "sh", "-c", "cat data/*").stdout == "x" * count
    limit = lines(personal_pool.log_dir / "ShadowLog")
    limit = [line.partition("= ")[2] for line in limit if "LIMIT_DIRECTORY_ACCESS" in line][-1]
    allowed = (
        f"{personal_pool.local_dir}/jobs.d/",
        f"{personal_pool.spool_dir}/",
        f"{tmp_path}/data/",
    )
    assert all(entry.startswith(allowed) for entry in limit.split(","))


def test_run_ends_quietly_when_its_pipe_closes(cli, personal_pool):
    run = cli.start(
        "run", "-d", personal_pool.local_dir, "sh", "-c", "while :; do date; sleep .1; done"
    )
    run.stdout.readline()
    run.stdout.close()
    assert (run.wait(PATIENCE), run.stderr.read(), personal_pool.schedd.query()) == (141, "", [])


def test_submit_waits_and_sums_up(on_pool):
    write("exit", "#!/bin/sh\nexit $1\n")
    good = write("good.sub", "executable = exit\narguments = 0\nqueue 2\n")
    done = on_pool("submit", good, "--wait")
    assert done.stdout.strip().isdigit()
    assert "2 jobs succeeded" in done.stderr
    bad = write("bad.sub", "executable = exit\narguments = $(ProcId)\nqueue 2\n")
    assert "1 of 2 jobs failed" in on_pool("submit", bad, "--wait", code=1).stderr
    held = write("held.sub", "executable = exit\nhold = true\nqueue\n")
    assert "is held" in on_pool("submit", held, "--wait", code=1).stderr


def test_a_bare_wait_leaves_a_nodes_failed_try_to_its_dag(cli):
    write("flaky", "#!/bin/sh\necho of the node >&2; test $1 = 1\n")
    write("a.sub", "executable = flaky\narguments = $(RETRY)\nerror = err.$(RETRY)\nqueue\n")
    write("retried.dag", "JOB A a.sub\nRETRY A 1\n")
    with PersonalPool.temporary(use_config=False) as pool:
        pool.submit_dag("retried.dag").wait(PATIENCE)
        said = cli("wait", "-d", pool.local_dir).stderr
        assert "2 jobs succeeded" in said
        assert "1 more failed, in a DAG that succeeded anyway" in said
        assert "1 of 1 job failed" in cli("wait", "2.0", "-d", pool.local_dir, code=1).stderr
        pool.submit(shell_job("echo its own >&2; exit 1"))
        said = cli("wait", "-d", pool.local_dir, code=1).stderr
        assert "1 of 4 jobs failed" in said
        assert "4.0 failed: It exited with status 1.\n    stderr: its own" in said
        assert "2.0" not in said


def test_submit_takes_a_dag_saved_on_windows_and_shows_progress(cli, personal_pool):
    files = {
        "flow.txt": "JOB A a.sub",
        "a.sub": "executable = /bin/echo\narguments = hi\noutput = out\nqueue",
    }
    for name, text in files.items():
        Path(name).write_text(text, "utf-8-sig", newline="\r\n")
    terminal = cli.on_terminal("submit", "-d", personal_pool.local_dir, "--wait", "flow.txt")
    shown = terminal.read()
    assert all(part in shown for part in ("Nodes", "━", "The DAG succeeded"))
    assert (terminal.child.wait(PATIENCE), lines("out")) == (0, ["hi"])


def test_submit_needs_a_pool(cli):
    assert (
        "pool up"
        in cli("submit", write("job.sub", "executable = /bin/true\nqueue\n"), code=1).stderr
    )


def test_a_removed_dag_ends_as_it_does_in_python(cli, personal_pool):
    write("a.sub", "executable = /bin/sleep\narguments = 600\nqueue\n")
    child = cli.start(
        "submit", "-d", personal_pool.local_dir, "--wait", write("a.dag", "JOB A a.sub")
    )
    personal_pool.run_command(["condor_rm", child.stdout.readline().strip()], check=True)
    assert "was removed" in child.communicate(timeout=PATIENCE)[1]
    assert child.returncode == 1


def test_a_detached_job_is_listed_followed_and_waited_for(on_pool):
    script = "echo one; until [ -e gate ]; do sleep .1; done; echo two; echo oops >&2; exit 3"
    id = on_pool("run", "--detach", "sh", "-c", script).stdout.strip()
    assert f"{id} " in on_pool("jobs").stdout
    eventually(lambda: on_pool("output", id).stdout == "one\n")
    write("gate", "")
    assert on_pool("output", id, "-f").stdout == "one\ntwo\n"
    assert on_pool("output", id, "--stderr").stdout == "oops\n"
    assert "stderr: oops" in on_pool("wait", id, code=1).stderr
    assert "exited with status 3" in on_pool("why", id).stdout
    listed = {job["id"]: job for job in json.loads(on_pool("jobs", "--all", "--json").stdout)}
    assert (listed[id]["exit_code"], on_pool("jobs", "--json").stdout) == (3, "[]\n")


def test_why_names_the_failures_that_it_has_no_room_for(on_pool, personal_pool):
    job = {"executable": "/bin/sh", "arguments": "\"-c 'exit $INT(status)'\""}
    jobs = personal_pool.submit(job | {"status": "$(Process) + 1"}, 11)
    jobs.wait(PATIENCE)
    said = on_pool("why").stdout
    assert said.count("exited with status") == 10
    assert "Earlier jobs failed too" in said


def test_submit_takes_stdin_and_macros_and_cancel_removes(on_pool, personal_pool):
    text = "executable = /bin/true\nrequest_cpus = $(n)\nouput = x\nqueue 2\n"
    done = on_pool("submit", "-", "n=999", stdin=text)
    assert "ouput" in done.stderr
    assert "unmatchable: requests 999 cpus" in on_pool("why").stdout
    on_pool("cancel", f"{done.stdout.strip()}.1")
    assert len(personal_pool.schedd.query()) == 1
    assert "no job 99999" in on_pool("cancel", "99999", code=1).stderr
    on_pool("cancel", code=2)
    assert "Removed 1 job" in on_pool("cancel", "--all").stderr
    assert personal_pool.schedd.query() == []


def test_watch_and_a_long_wait_name_a_dags_nodes(cli, personal_pool):
    write("a.sub", "executable = /bin/sleep\narguments = 600\nqueue\n")
    where = ("-d", personal_pool.local_dir)
    waiting = cli.on_terminal("submit", *where, "--wait", write("a.dag", "JOB Alpha a.sub"))
    waiting.read("Alpha")
    assert "sleep 600" in cli.on_terminal("jobs", *where, "--watch", columns=120).read("sleep 600")


def test_doctor_checks_the_running_pool(on_pool, personal_pool):
    personal_pool.submit({"executable": "/bin/true", "hold": True})
    said = on_pool("doctor").stdout
    assert ("1 job held" in said, f"{personal_pool.local_dir} ran a job" in said) == (True, True)


@pytest.mark.parametrize(("sizes", "first"), [("1MB,4GiG,1MB", 1), ("1MB,1MB,4GiG", 2)])
def test_a_factory_that_fails_partway_has_not_succeeded(sizes, first, on_pool, personal_pool):
    text = f"executable=/bin/echo\nmax_materialize=1\nrequest_memory=$(m)\nqueue m in ({sizes})"
    done = on_pool("submit", write("job.sub", text), "--wait", code=1)
    cluster = done.stdout.strip()
    assert "failed to create ClassAd" in done.stderr
    eventually(lambda: not personal_pool.run_command(["condor_q", "-factory", "-af", "Cmd"]).stdout)
    for said in (
        on_pool("wait", cluster, code=1).stderr,
        on_pool("wait", f"{cluster}.{first}", code=1).stderr,
        on_pool("why", cluster).stdout,
        on_pool("why").stdout,
    ):
        assert f"never made job {cluster}.{first}" in said
        assert "failed to create ClassAd" in said
    assert "1 job succeeded" in on_pool("wait", f"{cluster}.0").stderr


def test_cancel_all_spares_a_finished_spooled_job_whose_verdict_lasts(on_pool, personal_pool):
    file = write("job.sub", "executable = /bin/echo\noutput = out\nqueue\n")
    id = personal_pool.run_command(["condor_submit", "-terse", "-spool", file]).stdout.split()[0]
    on_pool("wait", id)
    factory = personal_pool.submit(shell_job("sleep 600", max_materialize=1), 3)
    eventually(lambda: len(personal_pool.schedd.query()) == 2)
    assert "Removed 1 job." in on_pool("cancel", "--all").stderr
    assert [ad["JobStatus"] for ad in personal_pool.schedd.query()] == [4]
    assert [result.removed for result in factory.wait(PATIENCE)] == [True]
    assert "1 had ended already" in on_pool("cancel", id).stderr
    assert personal_pool.schedd.query() == []
    assert "1 job succeeded" in on_pool("wait", id).stderr
    assert [job.status for job in personal_pool.jobs(id).info()] == ["completed"]


@pytest.mark.parametrize(
    ("commands", "is_live"),
    [
        ({"should_transfer_files": "YES"}, False),
        ({"should_transfer_files": "YES", "stream_output": True}, True),
        ({"MY.FileSystemDomain": '"elsewhere"'}, False),  # so that IF_NEEDED transfers
        ({}, True),
        ({"universe": "local"}, True),
        ({"universe": "scheduler"}, True),
    ],
)
def test_output_is_never_an_earlier_jobs(commands, is_live, cli, on_pool, personal_pool, tmp_path):
    script = f"echo one; cd {tmp_path}; touch begun; until [ -e gate ]; do sleep .1; done; echo two"
    jobs = personal_pool.submit(shell_job(script, output="out", hold=True, **commands))
    write("out", "old\n")
    [id] = jobs.ids
    assert on_pool("output", id).stdout == ""
    jobs.release()
    following = cli.start("output", "-d", personal_pool.local_dir, id, "-f")
    eventually(Path("begun").exists)
    if is_live:
        eventually(lambda: on_pool("output", id).stdout == "one\n")
        assert following.stdout.readline() == "one\n"
    else:
        assert on_pool("output", id).stdout == ""
    write("gate", "")
    assert following.stdout.read() == ("two\n" if is_live else "one\ntwo\n")


def test_a_time_out_holds_while_the_schedd_is_frozen(on_pool, personal_pool):
    jobs = personal_pool.submit(shell_job("sleep 600"))
    with personal_pool.frozen("schedd"):
        for ids in ([jobs.cluster], [], [99999]):
            assert "schedd is frozen" in on_pool("wait", *ids, "--timeout", 1, code=1).stderr
        known, unknown = personal_pool.jobs(ended=False), personal_pool.jobs(99999)
    assert known.ids == jobs.ids
    for use in (unknown.wait, unknown.info):
        with pytest.raises(JobError, match="no job 99999"):
            use()


@pytest.mark.parametrize("name", ["rows.sub", "rows.txt"])
def test_items_that_look_like_a_dag_are_items(name, on_pool):
    text = "executable=/bin/echo\narguments=$(b)\noutput=$(a)\nqueue a,b from (\njob one 1\n)\n"
    assert "1 job succeeded" in on_pool("submit", write(name, text), "--wait").stderr
    assert lines("job") == ["one 1"]


def test_a_factory_that_fails_at_its_first_job_has_not_succeeded(on_pool):
    text = "executable=/bin/echo\nmax_materialize=1\nrequest_memory=$(m)\nqueue m in (4GiG,1MB)"
    assert "4GiG" in on_pool("submit", write("job.sub", text), "--wait", code=1).stderr


def test_a_file_that_queues_nothing_has_not_succeeded(on_pool):
    file = write("job.sub", "executable = /bin/true\nqueue x matching *.nothing\n")
    assert "queues no job" in on_pool("submit", file).stderr
    assert "no file matches" in on_pool("submit", file, "--wait", code=1).stderr
    assert "is for a DAG" in on_pool("submit", file, "--force", code=2).stderr
