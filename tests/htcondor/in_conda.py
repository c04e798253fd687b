"""Beside conda-forge's htcondor. Only `make test-conda` collects this file."""

import shutil
import sys
import warnings

import pytest

from personalpool import PoolWarning
from personalpool.htcondor import bindings

from support import PATIENCE, lines, write
from support.conda import CONFIG

IS_24_0 = bindings.installed_version().startswith("24.0.")


def test_the_bindings_and_tools_are_condas():
    assert CONFIG.exists()
    assert shutil.which("condor_submit_dag") == f"{sys.prefix}/bin/condor_submit_dag"


@pytest.mark.parametrize(("queue", "count"), [("", 1), ("queue 2", 2), ("queue x in (a b c)", 3)])
def test_the_bindings_submit_and_warn_of_what_would_fail_elsewhere(queue, count, personal_pool):
    htcondor2 = bindings.htcondor()
    description = htcondor2.Submit(f"executable = /bin/true\nhold = true\n{queue}\n")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", PoolWarning)
        htcondor2.Schedd().submit(description)
    assert len(personal_pool.jobs()) == count
    warned = any(each.category is PoolWarning for each in caught)
    assert warned == (IS_24_0 and " in " not in queue)


def test_the_pools_tools_reach_it_after_an_activation(personal_pool):
    tool = [shutil.which("condor_config_val"), "LOG"]
    done = personal_pool.run_command(["micromamba", "run", "--prefix", sys.prefix, *tool])
    assert done.stdout == str(personal_pool.log_dir)


def test_a_dag_from_condas_tools_runs_each_node_once(personal_pool):
    write("node.sh", "#!/bin/sh\necho ran >> runs\n")
    write("node.sub", "executable = node.sh\nqueue\n")
    write("inner.dag", "JOB A node.sub\n")
    write("outer.dag", "SUBDAG EXTERNAL inner inner.dag\n")
    script = 'PATH="$CONDA_PREFIX/bin:$PATH" condor_submit_dag outer.dag'
    personal_pool.run_command(["sh", "-c", script], check=True)
    assert f"{sys.prefix}/bin/condor_dagman" in "".join(lines("outer.dag.condor.sub"))
    assert [job.succeeded for job in personal_pool.jobs().wait(PATIENCE)] == [True] * 3
    assert lines("runs") == ["ran"]


def test_doctor_gives_advice_that_keeps_the_first_bindings(cli):
    findings = cli.json("doctor")
    remedies = [each["remedy"] for each in findings if "IndexError" in each["what"]]
    assert ["'python-htcondor=24.12'" in remedy for remedy in remedies] == [True] * IS_24_0
    assert not any("pip install" in each["remedy"] for each in findings)
    assert [each["level"] for each in findings if each["check"] == "job"] == ["ok"]
