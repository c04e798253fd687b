"""The examples run as they are written."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE

ROOT = Path(__file__).parents[1]
RESULTS = {
    "plain_htcondor2.py": "[1, 2, 5]",
    "diamond_dag.sh": "42",
    "dask_cluster.py": "285",
    "pycondor_job.py": "hello from pycondor",
}


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.*")), ids=lambda path: path.name)
def test_a_real_client_works_unchanged(example, cli):
    interpreter = sys.executable if example.suffix == ".py" else "sh"
    done = cli("exec", "--temp", "--profile", "default", "--", interpreter, example)
    assert done.stdout.splitlines()[-1] == RESULTS[example.name]


@pytest.mark.parametrize(("example", "tests"), [("monitor", 5), ("failover", 4)])
def test_an_examples_own_tests(example, tests, tmp_path):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/t"]
    folder = shutil.copytree(ROOT / "examples" / example, tmp_path / example)
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=3 * PATIENCE)
    assert f"{tests} passed" in done.stdout, done.stdout
