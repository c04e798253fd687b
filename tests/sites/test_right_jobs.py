"""Work that would succeed at its site passes, and brings back what it would."""
# ruff: noqa: E501

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from personalpool import rehearse

from support.commands import without_user_namespaces
from support.work import PERL, fill, write

INSIDE = ("cat /inside", "in the image")
FORKS = fill(100, "fork for 1..2; sleep 1; wait")
GPU = "request_gpus = 1\nrequire_gpus = Capability >= 8.0 && GlobalMemoryMb > 70000"

# name: profile, script, what it prints, lines of the submit file
RIGHT = {
    "input": ("site", "cat data.csv", "1,2", "transfer_input_files = data.csv"),
    "most of its memory": ("site", fill(460, "print 1"), "1", "request_memory = 512MB"),
    "workers that share memory": ("site", f"{FORKS}; echo 1", "1", "request_memory = 256MB"),
    "most of its disk": ("site", "head -c 18M /dev/zero >a; sleep .2; rm a; echo 1", "1", "request_disk = 20MB"),
    "own temporary files": ("site", 'for d in /tmp /dev/shm "$TMPDIR"; do echo 1 >$d/a; cat $d/a; rm $d/a; done', "1\n1\n1", ""),
    "own PATH": ("site", f"#!{PERL}\nprint $ENV{{PATH}}", "/bin", 'environment = "PATH=/bin"'),
    "success code": ("site", "echo 1; exit 4", "1", "success_exit_code = 4\nmax_retries = 1"),
    "large requests": ("site", "echo 1", "1", "request_cpus = 32\nrequest_memory = 200GB\nrequest_disk = 500GB"),
    "parallel": ("site", "echo $_CONDOR_NPROCS", "2", "universe = parallel\nmachine_count = 2"),
    "chirp": ("site", "condor_chirp get_job_attr ProcId", "0", "+WantIOProxy = true"),
    "older system": ("ospool", "echo 1", "1", 'requirements = OSGVO_OS_STRING == "RHEL 8" && HAS_AVX2\n+JobDurationCategory = "Long"'),
    "gpu": ("chtc", "echo ${CUDA_VISIBLE_DEVICES%%-*}", "GPU", f'{GPU}\n+GPUJobLength = "short"'),
    "staging": ("chtc", "cat data.csv", "1,2", "requirements = HasCHTCStaging\ntransfer_input_files = osdf:///me/data.csv"),
    "a core's memory": ("cern", fill(300, "print 1"), "1", '+JobFlavour = "workday"'),
    "either system": ("cern", "echo 1", "1", 'requirements = OpSysAndVer == "CentOS7" || OpSysAndVer == "AlmaLinux9"'),
    "accounting group": ("igwn", "echo 1", "1", "accounting_group = a.b.c\ngetenv = LANG\nrequest_disk = 1GB"),
    "older names of a GPU's": ("chtc", "echo 1", "1", "requirements = CUDADriverVersion >= 10.1 && CUDACapability < 8 && HasJava"),
    "other pools": ("chtc", "echo 1", "1", 'requirements = PoolName =!= "CHTC"\nwant_ospool = true'),
    "repository of images": ("ospool", "echo 1", "1", 'requirements = HAS_CVMFS_singularity_opensciencegrid_org && Microarch == "x86_64-v3"'),
    "more memory on a retry": ("site", fill(200, "print 1"), "1", "request_memory = 128MB\nretry_request_memory = 1GB"),
    "more disk on a retry": ("site", "head -c 30M /dev/zero > big; sleep 0.5; rm big; echo 1", "1", "request_disk = 10MB\nretry_request_disk = 20MB, 1GB"),
    "a multiple of its use": ("site", "head -c 30M /dev/zero > big; sleep 0.5; rm big; echo 1", "1", "request_disk = 10MB\nretry_request_disk = DiskUsage*4"),
    "a multiple on a retry": ("site", fill(200, "print 1"), "1", "request_memory = 128MB\nretry_request_memory = RequestMemory*4"),
    "makes a folder that is here too": ("site", "echo 'tree does not exist' >&2; mkdir tree; echo 1 | tee tree/a", "1", "transfer_output_files = tree"),
    "sif": ("site", *INSIDE, "container_image = image.sif"),
    "directory image": ("site", *INSIDE, "universe = container\ncontainer_image = tree"),
    "starts in /srv": ("ospool", "echo ${PWD%/scratch}", "/srv", "container_image = osdf:///me/image.sif"),
    "SingularityImage": ("ospool", *INSIDE, '+SingularityImage = "/cvmfs/images/tree"'),
    "docker": ("chtc", *INSIDE, "universe = docker\ndocker_image = me/tool:1"),
    "its own retry after a hold": ("site", fill(200, "print 1"), "1", "request_memory = ifThenElse(LastHoldReasonCode =?= 34 && MemoryUsage > 128, 1024, 128)\nperiodic_release = HoldReasonCode == 34"),
    "local": ("site", "sleep 0.3; echo 1", "1", "universe = local"),
    "unknown attribute": ("ospool", "echo 1", "1", 'requirements = HAS_TEA && GLIDEIN_Site == "MIT"'),
    "gpu by name": ("cern", "echo 1", "1", 'request_gpus = 1\nrequirements = regexp("T4", GPUs_DeviceName)'),
    "credentials": ("site", 'test -s $_CONDOR_CREDS/a.use -a -s "$X509_USER_PROXY" && echo 1', "1", "use_oauth_services = a\na_oauth_permissions = read\nuse_x509userproxy = true\nMY.SendCredential = true"),
    "shared file system": ("cern", "cat data.csv", "1,2", "should_transfer_files = NO"),
    "the site's path": ("chtc", "cat data.csv /cvmfs/images/data.csv", "1,21,2", "transfer_input_files = /cvmfs/images/data.csv"),
}  # fmt: skip


@pytest.mark.parametrize(("name", "profile"), [(name, it[0]) for name, it in RIGHT.items()])
def test_a_right_job_passes(name, profile, rehearse_there):
    _, script, printed, lines = RIGHT[name]
    file = write(script, lines, data_csv="1,2")
    Path("job.sh").chmod(0o755)
    report = rehearse_there(file)
    assert (report.findings, report.warnings) == ([], [])
    assert report.passed
    assert report.results[0].stdout.strip() == printed
    assert any("pretend one, so" in line for line in report.unchecked) == name.startswith("gpu")


def test_a_dag_passes_twice_and_leaves_only_its_jobs_files():
    write("echo 1 >a.txt", name="make")
    write("cat a.txt a.txt >b.txt", "transfer_input_files = a.txt", name="use")
    Path("a.dag").write_text("JOB A make.sub\nJOB B use.sub\nPARENT A CHILD B\n")
    for _ in range(2):
        report = rehearse("a.dag", timeout=120)
        assert (report.findings, len(report.results)) == ([], 2)
    assert Path("rehearsals/a-2/b.txt").read_text() == "1\n1\n"
    assert [path.name for path in Path().glob("a.dag*")] == ["a.dag"]


def test_an_output_for_a_stand_in_goes_to_the_output_directory():
    Path("store").mkdir()
    lines = 'transfer_output_files = a\ntransfer_output_remaps = "a = pelican://fed/me/new/é.txt"'
    report = rehearse(write("echo 1 >a", lines), stand_ins={"pelican://fed/me": "store"})
    assert report.findings == []
    assert Path(report.out, "store/new/é.txt").read_text() == "1\n"
    assert not os.listdir("store")


def test_warnings_leave_the_verdict_alone_and_both_front_ends_agree():
    file = write(
        "mkdir tool; echo >tool/a; echo 1 >result",
        "walltime = 2\nrequest_memory = 2GB",
        "queue 3",
    )
    command = [sys.executable, "-m", "personalpool", "rehearse", file]
    printed = json.loads(subprocess.check_output([*command, "--json"]))
    report = rehearse(file)
    assert [(it.kind, it.line) for it in report.warnings] == [
        ("output", 2),
        ("output", 3),
        ("submit", 4),
        ("output", 6),
        ("output", None),
    ]
    assert printed["warnings"] == json.loads(json.dumps(report.to_json()["warnings"]))
    [usage] = report.usage
    assert usage.memory_mb == max(result.memory_mb for result in report.results)
    assert (usage.jobs, usage.requested_memory_mb, usage.suggested_memory_mb) == (3, 2048, 128)
    text = subprocess.check_output(command, text=True)
    assert text.startswith("job.sub would succeed at site.")
    assert "requested 2 GiB. Suggested: request_memory = 128MB" in text
    assert subprocess.run([*command, "--profile", "igwn"], capture_output=True).returncode == 1


def test_files_that_cannot_be_hidden_are_not_passed_over_in_silence():
    file = write("cat {here}/data.csv", data_csv="1")
    command = [sys.executable, "-m", "personalpool", "rehearse", file]
    text = subprocess.run(without_user_namespaces(command), text=True, capture_output=True).stdout
    assert "cannot be hidden here" in text
    assert "data.csv, which is on this machine and not on the site's" in text
