import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from personalpool import rehearse

from support import PATIENCE

TOOLS = Path(__file__).parents[2] / ".tools/bin"  # `make test` puts Apptainer there


@pytest.fixture(scope="session")
def apptainer():
    found = shutil.which("apptainer", path=f"{TOOLS}:{os.environ['PATH']}")
    assert found, "These tests need Apptainer. `make test` fetches it."
    return Path(found)


@pytest.fixture(scope="session")
def images(apptainer, tmp_path_factory):
    """A directory `tree` and its `image.sif`, with a shell, cat and the file /inside."""
    folder = tmp_path_factory.mktemp("images")
    tree = folder / "tree"
    for name in ("bin", "dev", "etc", "proc", "srv", "sys", "tmp", "var/tmp"):
        (tree / name).mkdir(parents=True)
    for program in ("sh", "cat"):
        shutil.copy(shutil.which(program), tree / "bin" / program)
        needs = subprocess.check_output(["ldd", tree / "bin" / program], text=True)
        for library in re.findall(r"/(\S+) \(", needs):
            (tree / library).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(f"/{library}", tree / library)
    (tree / "inside").write_text("in the image\n")
    (folder / "data.csv").write_text("1,2")
    env = {"PATH": f"{apptainer.parent}:{os.defpath}", "APPTAINER_CONFIGDIR": str(folder / "own")}
    subprocess.run([apptainer, "-s", "build", folder / "image.sif", tree], env=env, check=True)
    return folder


@pytest.fixture
def with_apptainer(apptainer, images, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{apptainer.parent}")
    shutil.copy(images / "image.sif", "image.sif")
    shutil.copytree(images / "tree", "tree")


@pytest.fixture
def rehearse_there(profile, images, with_apptainer):
    """`rehearse` for the test's `profile`. The site serves the files of `me` from `images`."""
    stand_ins = {"osdf:///me": images, "/cvmfs/images": images}
    stand_ins["docker://me/tool:1"] = images / "image.sif"
    return functools.partial(rehearse, profile=profile, stand_ins=stand_ins, timeout=PATIENCE)
