from pathlib import Path

import pytest

from personalpool import ConfigError
from personalpool.store import logs

from support import PATIENCE, running_job, shell_job, write


def append(name, *entries):
    with open(name, "a") as file:
        file.writelines(f"12/31/26 23:59:{stamp} {text}\n" for stamp, text in entries)


def test_logs_are_merged_in_time_order():
    append("SchedLog", ("01.500", "b"), ("03.000", "d"))
    append("StartLog", ("01.250", "a"), ("02", "c"))
    found = logs.LogReader(Path(), {}).read()
    assert [(line.daemon, line.text) for line in found] == [
        *(("startd", "a"), ("schedd", "b"), ("startd", "c"), ("schedd", "d"))
    ]


def test_each_whole_line_is_read_once_across_a_rotation():
    append("SchedLog", ("01", "before"))
    reader = logs.LogReader(Path(), logs.offsets(Path()))
    append("SchedLog", ("02", "last of the old"))
    Path("SchedLog").rename("SchedLog.old")
    append("SchedLog", ("03", "first of the new"))
    with open("SchedLog", "a") as file:
        file.write("12/31/26 23:59:04 half")
    assert [line.text for line in reader.read()] == ["last of the old", "first of the new"]
    with open("SchedLog", "a") as file:
        file.write(" and half\n")
    assert [line.text for line in reader.read()] == ["half and half"]


def test_a_log_that_the_config_moves_is_pointed_to(new_pool, tmp_path):
    pool = new_pool(config={"SCHEDD_LOG": tmp_path / "mine.txt"}).start()
    with pytest.raises(ConfigError, match=r"log of the schedd to .*/mine\.txt"):
        pool.logs("schedd")
    assert list(pool.logs("startd"))


def test_a_healthy_pool_logs_no_problem_whatever_personalpool_asks_of_it(new_pool):
    pool = new_pool(profile="test").start()
    pool.submit(shell_job("true"), count=3).wait(PATIENCE)
    pool.run_job(["true"], inputs=[], check=True)
    jobs = running_job(pool, should_transfer_files="YES")
    for step in (jobs.explain, pool.status, jobs.hold, jobs.remove):
        step()
    write("a.sub", "executable = /bin/true\nqueue\n")
    pool.submit_dag(write("a.dag", "JOB A a.sub\n")).wait(PATIENCE)
    for daemon in ("schedd", "negotiator", "startd"):  # the others do miss a collector
        with pool.frozen(daemon):
            pool.status()
        with pool.outage(daemon):
            pool.status()
    assert "\n".join(str(line) for line in pool.logs() if line.is_problem) == ""
