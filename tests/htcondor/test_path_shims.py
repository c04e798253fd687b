import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from personalpool.htcondor import bindings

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
