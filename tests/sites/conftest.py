import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from personalpool.sites import checking, rehearsal
from personalpool.sites.report import Notes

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
    env = {"PATH": f"{apptainer.parent}:{os.defpath}", "APPTAINER_CONFIGDIR": str(folder / "own")}
    subprocess.run([apptainer, "-s", "build", folder / "image.sif", tree], env=env, check=True)
    return folder


@pytest.fixture
def with_apptainer(apptainer, images, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{apptainer.parent}")
    shutil.copy(images / "image.sif", "image.sif")
    shutil.copytree(images / "tree", "tree")


@pytest.fixture(scope="session")
def site_pools(apptainer, images, personal_pool_factory):
    """A pool for each site, as a rehearsal starts it. URLs of `me` are served from `images`."""
    stand_ins = {"osdf:///me": images, "/cvmfs/images": images}
    stand_ins["docker://me/tool:1"] = images / "image.sif"
    (images / "data.csv").write_text("1,2")

    @functools.cache
    def of(profile):
        options = rehearsal.pool_options({"profile": profile, "stand_ins": stand_ins}, None)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", f"{os.environ['PATH']}:{apptainer.parent}")
            patch.setenv("HOME", str(images.parent))
            return personal_pool_factory(**options)

    return of


@pytest.fixture
def site_pool(site_pools, profile):
    with (scope := site_pools(profile).scope()):
        yield site_pools(profile)
    assert scope.reset()


@pytest.fixture
def rehearse_there(site_pool, profile, with_apptainer):
    """As `rehearse`, on the shared pool of the test's `profile`."""

    def rehearse(file, **more):
        notes = Notes()
        survey = checking.survey(site_pool, checking.read_work(file, None, None, {}, notes), notes)
        return rehearsal.on_pool(site_pool, survey, PATIENCE, **more)

    return rehearse
