"""The examples, and the README's code, run as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import PATIENCE, write

ROOT = Path(__file__).parents[1]
RESULTS = {
    "plain_htcondor2.py": "[1, 2, 5]",
    "diamond_dag.sh": "42",
    "dask_cluster.py": "285",
    "pycondor_job.py": "hello from pycondor",
}
# Blocks marked `sh` install or test the project, and CI runs those itself.
BLOCKS = re.findall(r"```(python|bash)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.*")), ids=lambda path: path.name)
def test_a_real_client_works_unchanged(example, cli):
    interpreter = sys.executable if example.suffix == ".py" else "sh"
    done = cli("exec", "--temp", "--profile", "default", "--", interpreter, example)
    assert done.stdout.splitlines()[-1] == RESULTS[example.name]


@pytest.mark.parametrize(("language", "code"), BLOCKS, ids=[language for language, _ in BLOCKS])
def test_the_readmes_examples(language, code, cli, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    file = write("test_readme.py", code)
    runner = ["bash", "-e"] if language == "bash" else [sys.executable]
    runner += ["-m", "pytest", "--basetemp=tmp"] if "def test_" in code else []
    try:
        stdout = subprocess.check_output([*runner, file], text=True, timeout=2 * PATIENCE)
        assert ("1 passed" if "def test_" in code else "hello") in stdout
    finally:
        cli("down", "--all")


def test_the_readme_shows_the_three_ways_in():
    assert sorted(language for language, _ in BLOCKS) == ["bash", "python", "python"]


def test_the_monitors_own_tests(tmp_path):
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/t"]
    folder = shutil.copytree(ROOT / "examples/monitor", tmp_path / "monitor")
    assert "5 passed" in subprocess.check_output(
        command, cwd=folder, text=True, timeout=3 * PATIENCE
    )
