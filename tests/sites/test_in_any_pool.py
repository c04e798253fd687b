"""What a site's profile, images, stand-ins and pretend hardware do outside a rehearsal."""

import os
import shutil
import subprocess
import warnings
from pathlib import Path

import pytest

import personalpool
from personalpool import JobHeldError, JobUnmatchableError, OptionError, PersonalPool, PoolWarning

from support.commands import POOL, without_user_namespaces
from support.work import fill, write

BY_ATTRIBUTE = '+SingularityImage = "{here}/image.sif"'


def test_a_job_over_its_memory_is_held_and_runs_once_it_has_more():
    with PersonalPool.temporary(profile="site") as pool:
        jobs = pool.submit(write(fill(200, "print 1"), "request_memory = 128MB"))
        with pytest.raises(JobHeldError, match=r"exceeded request_memory \(128 MiB\)"):
            jobs.wait(60)
        [ad], [hold] = jobs.ads(), [event for event in jobs.events() if event.kind == "hold"]
        assert (ad["HoldReasonCode"], hold["HoldReasonCode"]) == (34, 34)
        assert 128 < ad.eval("MemoryUsage") < 220
        pool.run_command(["condor_qedit", jobs.cluster, "RequestMemory", 512], check=True)
        jobs.release()
        assert jobs.wait(60)[0].stdout == "1"


def test_a_container_job_runs_in_its_image(with_apptainer):
    with PersonalPool.temporary() as pool:
        for lines in (BY_ATTRIBUTE, "container_image = image.sif\nshould_transfer_files = YES"):
            file = write("cat /inside", lines)
            os.chmod("job.sh", 0o755)
            assert pool.submit(file).wait(60)[0].stdout == "in the image\n"


def test_without_apptainer_it_fails_with_the_remedy(monkeypatch, tmp_path):
    programs = tmp_path / "programs"
    programs.mkdir()
    for path in Path("/usr/bin").iterdir():
        if path.name not in ("apptainer", "singularity"):
            (programs / path.name).symlink_to(path)
    monkeypatch.setenv("PATH", str(programs))
    Path("image.sif").touch()
    with PersonalPool.temporary() as pool:
        [result] = pool.submit(write("echo outside", BY_ATTRIBUTE)).wait(60)
        assert (result.succeeded, result.stdout) == (False, "")
        assert "Install Apptainer" in result.stderr
        with pytest.raises(JobUnmatchableError, match="Install Apptainer"):
            pool.submit(write("true", "container_image = image.sif")).wait(60)


def test_an_apptainer_that_hangs_is_named(monkeypatch, tmp_path):
    Path("apptainer").write_text("#!/bin/sh\nsleep 600\n")
    os.chmod("apptainer", 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    Path("image.sif").touch()
    with PersonalPool.temporary() as pool:
        [result] = pool.submit(write("true", BY_ATTRIBUTE)).wait(60)
        assert f"Apptainer hangs: {tmp_path}/apptainer" in result.stderr


def test_pretend_gpus_and_disk_are_advertised():
    with PersonalPool.temporary(gpus="2xa100, T4", disk="3000G") as pool:
        names = ("GPUs", "AvailableGPUs[1].Capability", "AvailableGPUs[2].DeviceName", "Disk")
        *gpus, disk = pool.run_command(["condor_status", "-af:t", *names]).stdout.split("\t")
        assert gpus == ["3", "8.0", "Tesla T4"]
        assert int(disk) / 2**20 == pytest.approx(3000, abs=2)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"gpus": "2xA1000"}, "A100"),
        ({"stand_ins": {"data": "."}}, "not a URL"),
        ({"stand_ins": {"osdf:///a": "gone"}}, "does not exist"),
    ],
)
def test_a_bad_option_is_refused(options, words):
    with pytest.raises(OptionError, match=words):
        PersonalPool.temporary(**options)


def test_a_sites_pool_outlives_the_installation_that_started_it(cli):
    shutil.copytree(personalpool.__path__[0], "old/src/personalpool")
    cli("up", "--profile", "site", env=os.environ | {"PYTHONPATH": os.path.abspath("old/src")})
    shutil.rmtree("old")
    assert cli("run", "--", "/bin/echo", "hi").stdout == "hi\n"


def test_a_job_that_its_slot_could_not_start_says_so_beside_its_missing_output():
    lines = '+SingularityImage = "/cvmfs/no/such"\ntransfer_output_files = grid.dat'
    with PersonalPool.temporary(profile="site") as pool, pytest.raises(JobHeldError) as caught:
        pool.submit(write("true", lines)).wait(60)
    assert "/cvmfs/no/such" in str(caught.value) or "Apptainer" in str(caught.value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cpus": 0, "gpus": 2}, "gpus offer nothing"),
        ({"job_env": {"A": 1}, "config": {"STARTER_JOB_ENVIRONMENT": '"B=1"'}}, "job_env"),
        ({"profile": "site", "config": {"FILETRANSFER_PLUGINS": None}}, "stand-in"),
    ],
)
def test_an_option_that_will_have_no_effect_is_a_warning(options, words, new_pool, left):
    with warnings.catch_warnings():
        warnings.simplefilter("error", PoolWarning)
        with pytest.raises(PoolWarning, match=words):
            new_pool(**options).start()
    assert not left()


def test_a_site_that_can_hide_nothing_says_so():
    command = [*POOL, "exec", "--temp", "--profile", "site", "true"]
    done = subprocess.run(without_user_namespaces(command), capture_output=True)
    assert (done.returncode, b"cannot be hidden from jobs" in done.stderr) == (0, True)
