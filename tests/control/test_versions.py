"""What differs between HTCondor 23 and 25 does not show."""

import shutil
from pathlib import Path

import pytest

from personalpool.spec import versions

from support import PATIENCE, eventually, lines, shell_job, write


def test_a_queue_from_23_opens_on_25(cached_runtimes, new_pool):
    if not {"23", "25"} <= cached_runtimes.keys():
        pytest.skip("needs both in the cache")
    pool = new_pool(runtime=cached_runtimes["23"].root).start()
    pool.submit(shell_job("exit 4")).wait(PATIENCE)
    held = pool.submit(shell_job("echo moved", hold=True))
    assert pool.restart(runtime=cached_runtimes["25"].root).status().condor_version[:2] == "25"
    pool.run_command(["condor_release", "-all"], check=True)
    assert held.wait(PATIENCE)[0].stdout == "moved\n"
    assert pool.run_command(["condor_history", "-af", "ExitCode"]).stdout.split() == ["0", "4"]


def test_a_dag_goes_on_after_a_restart(new_pool):
    pool = new_pool().start()
    write("node", "#!/bin/sh\necho $1 >> ran; until [ -e gate ]; do sleep 0.1; done\n")
    write("node.sub", "executable = node\narguments = $(JOB)\nqueue\n")
    jobs = pool.submit_dag(write("my.dag", "JOB A node.sub\nJOB B node.sub\nPARENT A CHILD B\n"))
    eventually(lambda: lines("ran"))
    pool.restart()
    write("gate", "")
    assert (jobs.wait(PATIENCE)[0].exit_code, lines("ran")[-1]) == (0, "B")


def test_a_job_requests_only_the_disk_that_it_needs(personal_pool):
    assert personal_pool.run_job(["true"]).ad.eval("RequestDisk") < 2**17  # KiB


def test_a_job_that_fails_to_start_frees_its_slot(new_pool):
    pool = new_pool(cpus=1, config={"KILLING_TIMEOUT": 600}).start()
    Path("out").mkdir()
    pool.submit(shell_job("true", output="out/o", hold=True, should_transfer_files="NO"))
    shutil.rmtree("out")
    pool.run_command(["condor_release", "-all"], check=True)
    eventually(lambda: any("Failed to open" in record.text for record in pool.logs("starter")))
    assert pool.run_job(["true"], timeout=PATIENCE).returncode == 0


@pytest.mark.parametrize(
    ("lacks", "has"),
    [
        ("24.0.21", "24.0.22"),
        ("24.12.21", "24.12.22"),
        ("25.0.11", "25.0.12"),
        ("25.11.0", "25.11.1"),
    ],
)
def test_channel_binding_came_at_another_release_in_each_series(lacks, has):
    assert (versions.has_channel_binding(lacks), versions.has_channel_binding(has)) == (False, True)


def test_channel_binding_is_off_only_for_daemons_that_lack_it(personal_pool, runtime):
    enforced = personal_pool.get_config_val("SEC_FS_ENFORCE_CHANNEL_BINDING", "true").lower()
    # Before 25.14 it is an expression, which is true in a pool with no shared port.
    assert (enforced in ("true", "!false")) == versions.has_channel_binding(runtime.version)
