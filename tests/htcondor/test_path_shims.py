import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from personalpool.htcondor import bindings

from support import PATIENCE, lines, write

_BROKEN = r"Traceback|error while loading|Can't locate \S+ in @INC|: not found|bad interpreter"


def test_every_tool_on_path_starts(new_pool):
    pool = new_pool().initialize()
    tools = [tool for tool in (pool.local_dir / "tools.d").iterdir() if tool.is_file()]

    def complaint(tool):
        done = pool.run_command(
            [tool, "-help"], stdin=subprocess.DEVNULL, errors="replace", timeout=60
        )
        found = re.search(_BROKEN, done.stdout + done.stderr)
        return found and f"{tool.name}: {done.stderr[-300:]}"

    with ThreadPoolExecutor(2) as threads:
        assert list(filter(None, threads.map(complaint, tools))) == []
    assert {"condor_submit", "condor_q", "condor_submit_dag"} <= {tool.name for tool in tools}
    assert all(re.match("condor_|classad_|htcondor$", tool.name) for tool in tools)


def test_python_tools_are_there_if_they_can_run(personal_pool, runtime):
    can_run = "25" <= runtime.version[:2] <= bindings.installed_version()[:2]
    has_its_package = any(runtime.root.glob("lib*/**/htcondor_cli"))  # a build may leave it out
    for command in (["htcondor", "ap", "status"], ["condor_watch_q", "-exit", "all,done"]):
        is_there = can_run and (has_its_package or command[0] != "htcondor")
        assert (personal_pool.local_dir / "tools.d" / command[0]).exists() == is_there
        if is_there:
            assert personal_pool.run_command(command).returncode == 0


@pytest.mark.parametrize(
    "runner",
    ["unset CONDOR_CONFIG", "export CONDA_PREFIX=/env CONDOR_CONFIG=/env/etc/condor/condor_config"],
    ids=["tox", "conda"],
)
def test_tools_find_their_pool_after_a_runner_has_taken_its_config(runner, personal_pool):
    done = personal_pool.run_command(["sh", "-c", f"{runner}; condor_config_val LOG"])
    assert done.stdout == str(personal_pool.log_dir)


def test_tools_keep_to_a_config_that_their_caller_has_chosen(personal_pool):
    write("chosen.conf", "NETWORK_HOSTNAME = localhost\nLOG = /chosen\n")
    script = "CONDOR_CONFIG=chosen.conf condor_config_val LOG"
    assert personal_pool.run_command(["sh", "-c", script]).stdout == "/chosen"


def test_tools_see_variables_whose_names_no_shell_could_set(personal_pool):
    write("job.sub", "executable = /bin/true\ngetenv = true\nqueue\n")
    command = ["env", "log4j.level=debug", "condor_submit", "-dry-run", "-", "job.sub"]
    assert "log4j.level=debug" in personal_pool.run_command(command, check=True).stdout


def test_qsub_submits_a_script(personal_pool):
    script = write("job.sh", "#!/bin/sh\necho ran > result\n")
    personal_pool.run_command(["condor_qsub", "-cwd", script], check=True)
    [job] = personal_pool.jobs().wait(PATIENCE)
    assert (job.succeeded, lines("result")) == (True, ["ran"])
