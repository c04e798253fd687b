"""A job has one figure for its memory and one for its disk, whoever takes the measure."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from personalpool import PersonalPool
from personalpool.keeper import measurements
from personalpool.system.job_usage import JobUsage

from support import PATIENCE, eventually

# It leaves its parent, its session and its environment, and is named like a tool of Apptainer's.
HOARDER = """
$0 = "fuse_plugin";
$block = "x"; $block x= 60 << 20;
open DELETED, ">deleted"; unlink "deleted"; syswrite DELETED, $block, 30 << 20;
open BRIEF, ">brief"; syswrite BRIEF, $block, 10 << 20; close BRIEF;
select undef, undef, undef, 0.05 until -e "gate";
unlink "brief"; close DELETED; open DONE, ">done";
"""
JOB = """#!/bin/sh
(/usr/bin/setsid /usr/bin/env -i /usr/bin/perl hoarder.pl &)
until [ -e done ]; do /bin/sleep 0.05; done
"""


def peaks_mib(log_dir):
    lines = [line for line in measurements.read(str(log_dir)) if "job" in line]
    keys = ("memory_kib", "disk_kib")
    return [max((line[key] for line in lines), default=0) / 1024 for key in keys]


@pytest.mark.parametrize("profile", ["test", "site"])
def test_an_orphans_memory_and_deleted_files_count(profile):
    Path("hoarder.pl").write_text(HOARDER)
    Path("job.sh").write_text(JOB)
    os.chmod("job.sh", 0o755)
    files = {"transfer_input_files": "hoarder.pl", "should_transfer_files": "YES"}
    requests = {"request_memory": "1GB", "request_disk": "1GB"}
    with PersonalPool.temporary(profile=profile) as pool:
        jobs = pool.submit({"executable": "job.sh", **files, **requests})
        eventually(lambda: min(peaks_mib(pool.log_dir)) >= 40)
        [brief] = pool.local_dir.glob("execute/**/brief")
        brief.with_name("gate").touch()
        jobs.wait(PATIENCE)
        memory, disk = peaks_mib(pool.log_dir)
        enforced = [json.loads(file.read_text()) for file in pool.local_dir.glob("run/slot/rep*/*")]
    assert 60 <= memory < 75
    assert 40 <= disk < 41
    expected = [(memory * 1024, disk * 1024)] if profile == "site" else []
    assert [(report["memory_kib"], report["disk_kib"]) for report in enforced] == expected


def test_a_container_jobs_program_counts_whatever_its_name(tmp_path):
    code = "import sys; open('/proc/self/comm', 'w').write('starter'); block = b'x' * (50 << 20)"
    command = [sys.executable, "-c", f"{code}; print(flush=True); sys.stdin.read()"]
    usage = JobUsage("job", str(tmp_path), str(tmp_path), in_container=True)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        usage.sample([job.pid])
    assert usage.memory_kib > 50 * 1024


def test_a_deleted_file_outside_the_scratch_directory_does_not_count(tmp_path):
    (tmp_path / "scratch").mkdir()
    usage = JobUsage("job", str(tmp_path / "scratch"), str(tmp_path), in_container=False)
    with open(tmp_path / "elsewhere", "wb", buffering=0) as file:
        file.write(b"x" * 2**20)
        os.unlink(file.name)
        usage.sample([os.getpid()])
    assert usage.disk_kib == 0


def test_the_measurements_of_0_3_0_open_without_a_figure_for_disk(tmp_path):
    old = {"format": 1, "job": "ap#1.0#1", "memory_kib": 2048, "cpu_seconds": 0.5}
    (tmp_path / "pool-measurements.json").write_text(json.dumps(old) + '\n7\n{"format": 1, "jo')
    assert list(measurements.read(str(tmp_path))) == [old | {"disk_kib": 0}]
