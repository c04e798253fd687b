"""Jobs that other code has submitted, and results that are true and last."""

import contextlib
import datetime
import os
import pickle
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from personalpool import (
    JobError,
    JobFailedError,
    JobStuckError,
    OptionError,
    PersonalPool,
    PoolError,
)

from support import PATIENCE, eventually, running_job, shell_job, write


def condor_submit(text):
    said = subprocess.check_output(["condor_submit", "-terse"], input=text, text=True)
    return int(said.partition(".")[0])


@pytest.mark.parametrize("round", range(2))
def test_a_tests_jobs_are_all_that_it_submitted_and_no_others(personal_pool, round):
    jobs = personal_pool.jobs()
    first = condor_submit("executable = /bin/echo\narguments = hi\noutput = out\nqueue")
    second = condor_submit(
        "executable = /bin/false\nrequest_cpus = 2\nmax_materialize = 1\nqueue 2"
    )
    results = jobs.wait(PATIENCE)
    assert [(r.id, r.succeeded) for r in results] == [
        (f"{first}.0", True),
        (f"{second}.0", False),
        (f"{second}.1", False),
    ]
    assert [ad["RequestCpus"] for ad in jobs.ads()] == [1, 2, 2]
    assert personal_pool.jobs(constraint="RequestCpus > 1").ids == jobs.ids[1:]
    assert personal_pool.jobs(first, f"{second}.1").ids == jobs.ids[::2]
    assert results[0].stdout == "hi\n"
    with pytest.raises(JobError, match="was discarded"):
        results[0].open("stderr")


def test_ids_and_constraints_are_checked(personal_pool):
    for arguments in ({"ids": ["1.x"]}, {"ids": [1.1]}, {"constraint": "a b ("}):
        with pytest.raises(OptionError):
            personal_pool.jobs(*arguments.pop("ids", ()), **arguments)


@pytest.mark.parametrize("zone", ["Asia/Kolkata", "America/Los_Angeles"])
def test_events_and_times_are_right_in_any_zone(personal_pool, programs, zone):
    code = f"""
        jobs = PersonalPool.attach({str(personal_pool.local_dir)!r}).submit({shell_job("exit 3")})
        [result] = jobs.wait({PATIENCE})
        events = [event for event in jobs.events() if event.kind != "usage"]
        print([event.kind for event in events], events[-1]["ReturnValue"], events[-1].ReturnValue)
        print(events[0].time.timestamp(), result.ended_at.timestamp())
    """
    began = time.time()
    kinds, times = programs.python(code, env=os.environ | {"TZ": zone}).stdout.readlines()
    assert kinds == "['submit', 'execute', 'terminate'] 3 3\n"
    assert all(began - 1 <= float(stamp) <= time.time() for stamp in times.split())


def test_a_result_has_what_the_job_used(personal_pool):
    code = "import time; a = b'x' * 2**26\nwhile time.process_time() < 3: pass\ntime.sleep(2)"
    result = personal_pool.run_job([sys.executable, "-c", code], memory=256)
    assert 64 <= result.memory_mb < 128
    assert (result.cpu_seconds >= 1, result.disk_mb >= 1) == (True, True)
    assert isinstance(result.ended_at, datetime.datetime)


def test_success_is_the_jobs_own_exit_code(personal_pool):
    job = shell_job("exit $(ProcId)", success_exit_code=1, max_retries=0)
    wrong, right = personal_pool.submit(job, 2).wait(PATIENCE)
    right.check_returncode()
    with pytest.raises(JobFailedError, match="not its success_exit_code 1"):
        wrong.check_returncode()


def test_a_removed_factory_has_results_only_for_the_jobs_that_it_made(personal_pool):
    jobs = personal_pool.submit(shell_job("sleep 600", max_materialize=1), 5)
    with pytest.raises(TimeoutError, match=r"Jobs (\S+, ){3}\S+ idle: .*max_materialize"):
        jobs.wait(3)
    jobs.remove()
    assert [result.removed for result in jobs.wait(PATIENCE)] == [True]


def test_the_users_own_logs_stay_theirs(personal_pool):
    jobs = running_job(personal_pool, log="job.xml", log_xml=True)
    jobs.remove()
    personal_pool.submit(shell_job("true", dagman_log="second.log")).wait(PATIENCE)
    with open("job.xml") as xml, open("second.log") as second:
        assert ("<c>" in xml.read(), "Job terminated" in second.read()) == (True, True)


@pytest.mark.parametrize(
    "config",
    [
        {"EVENT_LOG": None},
        {"EVENT_LOG": "$(LOG)/mine"},
        {"HISTORY": None},
        {"EVENT_LOG_MAX_SIZE": 4000, "MAX_HISTORY_LOG": 12000},
    ],
    ids=["no log", "own log", "no history", "rotating"],
)
def test_jobs_are_followed_whatever_the_config_does_to_the_records(config, new_pool):
    pool = new_pool(config=config).start()
    jobs = pool.submit(shell_job("exit $(ProcId)"), 6)
    assert len(pool.submit(shell_job("true", hold=True), 2).ads()) == 2
    assert [result.exit_code for result in jobs.wait(PATIENCE)] == list(range(6))
    running_job(pool).remove()
    assert pool.run_job(["echo", "hi"]).stdout == "hi\n"
    if config.get("EVENT_LOG"):
        assert "Job terminated" in (pool.log_dir / "mine").read_text()


def test_a_job_that_vanishes_is_not_called_removed(new_pool):
    pool = new_pool().start()
    jobs = running_job(pool)
    pool.stop()
    (pool.spool_dir / "job_queue.log").unlink()
    pool.start()
    with pytest.raises(JobError, match="no record says how"):
        jobs.wait(PATIENCE)


def test_results_outlive_their_pool_on_one_descriptor_and_can_be_pickled():
    with PersonalPool.temporary(cpus=8) as pool:
        before = len(os.listdir("/proc/self/fd"))
        results = [pool.run_job(["seq", "9000"]) for _ in range(2)]
        results += pool.submit(shell_job("seq 9000"), 12).wait(PATIENCE)
        uncollected = pool.submit(shell_job("echo late"))
        pool.jobs(uncollected.cluster).wait(PATIENCE)
        with pytest.raises(JobFailedError) as caught:
            pool.run_job(["sh", "-c", "echo oops >&2; exit 2"], check=True)
    assert len(os.listdir("/proc/self/fd")) <= before + 1
    assert uncollected.wait(0)[0].stdout == "late\n"
    for result in (*results, *pickle.loads(pickle.dumps(results))):
        with result.open() as file:
            file.seek(-5, os.SEEK_END)
            assert (file.read(), result.ad["ExitCode"]) == (b"9000\n", 0)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.returncode, error.stderr, str(error)) == (2, "oops\n", str(caught.value))


def test_output_that_is_gone_is_an_error(personal_pool):
    [result] = personal_pool.submit(shell_job("echo hi", output="out")).wait(PATIENCE)
    write("out", "").unlink()
    with pytest.raises(JobError, match="cannot be read"):
        result.open()


def test_a_factory_that_fails_has_not_succeeded_without_an_event_log(new_pool):
    pool = new_pool(config={"EVENT_LOG": None}).start()
    job = shell_job("sleep 1", max_materialize=1, request_memory="$(Item)")
    with pytest.raises(JobStuckError, match=r"1\.2"):
        pool.submit(job, itemdata=["1MB", "1MB", "4GiG"]).wait(PATIENCE)


def test_a_factory_that_is_held_and_then_removed_was_removed(personal_pool):
    jobs = personal_pool.submit(shell_job("sleep 600", max_materialize=1), 3)
    eventually(personal_pool.schedd.query)
    personal_pool.run_command(["condor_hold", str(jobs.cluster)], check=True)
    jobs.remove()
    assert [result.removed for result in jobs.wait(PATIENCE)] == [True]


@pytest.mark.parametrize("transfer", ["YES", "NO"])
@pytest.mark.parametrize("name", ["o.$$(OpSys).txt", "sub/o.$$(OpSys).txt"])
def test_output_is_found_under_a_name_from_the_slot(personal_pool, name, transfer):
    write("sub/other", "")
    jobs = personal_pool.submit(shell_job("echo hi", output=name, should_transfer_files=transfer))
    assert jobs.wait(PATIENCE)[0].stdout == "hi\n"
    assert jobs.info()[0].stdout_file.name == "o.LINUX.txt"


def test_hundreds_of_jobs_are_read_and_acted_on_by_their_ids(personal_pool):
    cluster = personal_pool.submit(shell_job("true", request_cpus=999), 450).cluster
    jobs = personal_pool.jobs(*(f"{cluster}.{proc}" for proc in range(1, 450)))
    jobs.hold("all but the first", code=9)
    assert [(ad["ProcId"], ad["HoldReasonCode"]) for ad in jobs.ads()] == [
        (proc, 9) for proc in range(1, 450)
    ]


def test_a_result_never_has_another_jobs_output(personal_pool):
    first, second = (
        personal_pool.submit(shell_job(f"echo {word}", output="out")).wait(PATIENCE)[0]
        for word in ("one", "two")
    )
    [found_later] = personal_pool.jobs(first.id).wait(0)
    for result in (first, found_later, pickle.loads(pickle.dumps(first))):
        with pytest.raises(JobError, match="has been written to since"):
            result.open()
    assert second.stdout == "two\n"


def test_a_result_never_has_the_output_of_a_job_that_still_runs(personal_pool):
    first = personal_pool.submit(shell_job("echo one", output="out", error="err"))
    personal_pool.jobs().wait(PATIENCE)  # `first` itself has not looked yet
    personal_pool.submit(shell_job("echo two; sleep 600", output="out"))
    personal_pool.submit(shell_job("echo never", error="err", hold=True))
    eventually(lambda: Path("out").read_text() == "two\n")
    os.utime("out", (0, 0))  # so that its time gives nothing away, however slow the machine is
    [result] = first.wait(PATIENCE)
    with pytest.raises(JobError, match="has been written to since"):
        result.open()
    assert result.stderr == ""


def test_jobs_that_wrote_a_file_together_have_no_output(personal_pool):
    both = "touch up$(Process); until [ -e up0 -a -e up1 ]; do sleep 0.05; done; echo $(Process)"
    for result in personal_pool.submit(shell_job(both, output="out"), 2).wait(PATIENCE):
        with pytest.raises(JobError, match="written to since"):
            result.open()


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_a_result_keeps_its_output_when_an_earlier_job_is_removed(personal_pool, transfer):
    files = {"output": "out", "should_transfer_files": transfer}
    earlier = personal_pool.submit(shell_job("echo 1", on_exit_hold=True, **files))
    earlier.wait_for("held", PATIENCE)
    later = personal_pool.submit(
        shell_job("echo 2", initialdir="home", **files | {"output": "../out"})
    )
    later.wait(PATIENCE)
    earlier.remove()
    first, second = personal_pool.jobs().wait(0)
    assert later.wait(0)[0].stdout == second.stdout == "2\n"
    with pytest.raises(JobError, match="has been written to since"):
        first.open()


def test_attributes_of_odd_types_break_nothing(personal_pool):
    odd = {"+JobDescription": 1, "+DAGNodeName": 2.5, "+TransferOutputRemaps": 3, "+Args": "{1}"}
    odd |= {"+PersonalPoolRun": 4, "+JobSuccessExitCode": '"x"', "+CompletionDate": "1e300"}
    jobs = personal_pool.submit({"executable": "/bin/true", "hold": True, **odd})
    for status in ("held", "removed"):
        [job] = jobs.info()
        assert (job.command.split()[0], job.node, job.status) == ("true", None, status)
        assert [each.status for each in jobs.explain()] == [status]
        jobs.remove()


def test_a_factory_of_millions_costs_no_memory(personal_pool, programs):
    child = programs.python(f"""
        import resource
        pool = PersonalPool.attach({str(personal_pool.local_dir)!r})
        resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
        jobs = pool.submit({shell_job("sleep 600", max_materialize=1)}, 10**7)
        told = pool.jobs(jobs.cluster).explain()
        print(len(jobs), sum(len(each.ids) + each.unlisted for each in told), jobs)
        jobs.remove()
    """)
    said, complaints = child.communicate(timeout=PATIENCE)
    assert (said.split()[:2], said.split()[-2], complaints) == (["10000000"] * 2, "9999997", "")


def test_results_that_another_object_holds_outlive_the_pool():
    with PersonalPool.temporary() as pool:
        jobs = PersonalPool.open(pool.local_dir).submit(shell_job("echo hi"))
        pool.jobs().wait(PATIENCE)
    assert jobs.wait(0)[0].stdout == "hi\n"


def test_a_pool_is_deleted_while_other_threads_make_handles():
    def make_handles():
        with contextlib.suppress(PoolError):
            while pool.local_dir.exists():
                handles.append(pool.scope().jobs())

    handles = []
    with ThreadPoolExecutor(3) as threads, PersonalPool.temporary() as pool:
        makers = [threads.submit(make_handles) for _ in range(3)]
        eventually(lambda: len(handles) > 9)
    assert ([maker.result() for maker in makers], pool.local_dir.exists()) == ([None] * 3, False)


def test_a_scope_leaves_earlier_jobs_alone(personal_pool):
    earlier = personal_pool.submit(shell_job("true", hold=True))
    scope = personal_pool.scope()
    later = personal_pool.submit(shell_job("true", hold=True))
    assert scope.jobs().ids == later.ids
    assert scope.reset()
    assert [job.status for job in (*earlier.info(), *later.info())] == ["held", "removed"]


def test_an_expression_may_name_the_output(personal_pool):
    job = {"executable": "/bin/echo", "arguments": "\"'a > b'\""}
    jobs = personal_pool.submit(job | {"MY.Out": 'strcat("out.", ClusterId)'})
    assert jobs.wait(PATIENCE)[0].stdout == "a > b\n"
    assert jobs.info()[0].command == "echo 'a > b'"
