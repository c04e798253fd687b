"""Work that runs at home and would fail at a site. Each gets its cause, and the line to change."""
# ruff: noqa: E501

import os
from pathlib import Path

import pytest

from personalpool import rehearse
from personalpool.slot import hiding

from support.work import PERL, fill, write

SMALL = "request_memory = 128MB"
CHILDREN = f"for n in 1 2 3; do {fill(70, 'sleep 3')} & done; wait"

# name: profile, script, lines of the submit file, kind, words of the cause, start of the line
MISTAKES = {
    "reads the working directory": ("site", "cat {here}/data.csv", "", "host-file", "/data.csv", ""),
    "reads it and exits 0": ("site", "cat {here}/data.csv; echo ok", "", "host-file", "/data.csv", ""),
    "path as an argument": ("site", 'cat "$1"', "arguments = {here}/data.csv", "host-file", "/data.csv", "arguments"),
    "tests for it in silence": ("site", "test -e {here}/data.csv", "", "host-file", "/data.csv", ""),
    "reads the home directory": ("site", "cat {here}/home/.netrc", "", "host-file", "/home/.netrc", ""),
    "writes to the working directory": ("site", "echo 1 >{here}/home/new", "", "host-file", "/home/new", ""),
    "interpreter of a venv": ("site", "#!{here}/venv\ntrue", "", "executable", "/venv", "executable"),
    "windows line ends": ("site", "#!/bin/sh\r\necho\r", "", "executable", "CRLF", "executable"),
    "input not listed": ("site", "cat data.csv", "", "input", "data.csv", ""),
    "input misspelt": ("site", "true", "transfer_input_files = dta.csv", "input", "dta.csv", "transfer_input"),
    "program of the caller": ("site", "pytest --version", "", "path", "pytest", ""),
    "memory": ("site", fill(300, "sleep 20"), SMALL, "memory", "128 MiB", "request_memory"),
    "memory of children": ("site", CHILDREN, SMALL, "memory", "128 MiB", "request_memory"),
    "memory spike": ("site", fill(140), SMALL, "memory", "128 MiB", "request_memory"),
    "disk": ("site", "head -c 30M /dev/zero >big", "request_disk = 10MB", "disk", "10 MiB", "request_disk"),
    "disk in /tmp": ("site", "head -c 30M /dev/zero >/tmp/big; sleep 1; rm /tmp/big", "request_disk = 10MB", "disk", "10 MiB", "request_disk"),
    "results folder": ("site", "mkdir results; echo 1 >results/a", "", "output", "results/", ""),
    "results in /tmp": ("site", "echo 1 >/tmp/result", "", "output", "/tmp/result", ""),
    "output never made": ("site", "echo 1 >a.txt", "transfer_output_files = b.txt", "output", "b.txt", "transfer_output"),
    "both lists of sites": ("ospool", "true", '+DESIRED_Sites = "A"\n+UNDESIRED_Sites = "B"', "refused", "never run", "+UNDESIRED"),
    "other pools, not opted into": ("chtc", "true", 'requirements = PoolName =!= "CHTC"', "requirements", "PoolName", "requirements"),
    "disk of its last try": ("site", "head -c 30M /dev/zero > big", "request_disk = 10MB\nretry_request_disk = 20MB", "disk", "20 MiB", "request_disk"),
    "memory of its last try": ("site", fill(400), f"{SMALL}\nretry_request_memory = 256MB", "memory", "256 MiB", "request_memory"),
    "says so, and much more": ("site", "cat {here}/data.csv; seq 9999 >&2", "", "host-file", "/data.csv", ""),
    "says so on stdout": ("site", "cat {here}/data.csv 2>&1; true", "", "host-file", "/data.csv", ""),
    "misses a program and exits 0": ("site", "apptainer --version; echo ok", "", "path", "apptainer", ""),
    "misses a module and exits 0": ("site", "python3 -Sc 'import pytest'; echo ok", "", "input", "pytest", ""),
    "input by a file URL": ("site", "cat data.csv", "transfer_input_files = file://{here}/data.csv", "host-file", "/data.csv", "transfer_input"),
    "output by a file URL": ("site", "echo 1 >a", 'transfer_output_remaps = "a = file://{here}/home/new"', "host-file", "/home/new", "transfer_output"),
    "memory in /dev/shm": ("site", "head -c 200M /dev/zero >/dev/shm/a; sleep 2", SMALL, "memory", "128 MiB", "request_memory"),
    "results made before a checkpoint": ("site", "test -d results && exit; mkdir results; echo 1 >results/a; exit 85", "checkpoint_exit_code = 85", "output", "results/", ""),
    "plain failure": ("site", "exit 3", "", "failed", "status 3", "executable"),
    "killed by a signal": ("site", "kill -TERM $$", "", "failed", "signal 15", "executable"),
    "shared file system": ("site", "true", "should_transfer_files = NO", "requirements", "shared file system", "should_transfer"),
    "too much memory": ("site", "true", "request_memory = 4000GB", "requirements", "3.9 TiB", "request_memory"),
    "no such system": ("ospool", "true", 'requirements = OSGVO_OS_STRING == "RHEL 6"', "requirements", "RHEL 6", "requirements"),
    "a retired system": ("cern", "true", 'requirements = OpSysAndVer =?= "CentOS7"', "refused", "CentOS 7", "requirements"),
    "url": ("ospool", "true", "transfer_input_files = osdf:///ospool/me/a", "url", "osdf:///ospool/me/a has no stand-in", "transfer_input"),
    "image in cvmfs": ("ospool", "true", '+SingularityImage = "/cvmfs/no/such"', "url", "/cvmfs/no/such", "+Singularity"),
    "image not sent": ("ospool", "true", '+SingularityImage = "{here}/image.sif"', "container", "image.sif", "+Singularity"),
    "category": ("ospool", "true", '+JobDurationCategory = "Short"', "value", '"Short"', "+JobDuration"),
    "gpu length": ("chtc", "true", '+GPUJobLength = "brief"', "value", '"brief"', "+GPUJobLength"),
    "flavour": ("cern", "true", '+JobFlavour = "expresso"', "value", '"expresso"', "+JobFlavour"),
    "flavour unquoted": ("cern", "true", "+JobFlavour = workday", "value", "= workday", "+JobFlavour"),
    "run time": ("cern", "sleep 60", "+MaxRuntime = 1", "run-time", "1s", "+MaxRuntime"),
    "getenv": ("igwn", "true", "getenv = true\naccounting_group = a.b", "refused", "getenv", "getenv"),
    "accounting group": ("igwn", "true", "", "refused", "accounting_group", ""),
    "sent under another path": ("site", "cat tree/inside", "transfer_input_files = tree/", "input", "arrived as inside", "transfer_input"),
    "script not sent": ("site", f"{PERL} $PWD/data.csv", "", "input", "data.csv", ""),
    "no such file system": ("ospool", "cat /staging/me/a", "", "failed", "status 1", "executable"),
    "software on cvmfs": ("cern", "set -e; . /cvmfs/no/setup.sh", "", "site-file", "/cvmfs/no/setup.sh", "executable"),
    "a program that the site may have": ("site", "hadd out.root", "", "path", "hadd", ""),
    "input on the access point": ("chtc", "true", "transfer_input_files = /staging/me/a", "input", "/staging/me/a", "transfer_input"),
    "a real GPU": ("chtc", "test -e /dev/nvidia99", "request_gpus = 1", "failed", "real GPU", "executable"),
    "a real token": ("site", "cat $_CONDOR_CREDS/a.use; exit 1", "use_oauth_services = a", "failed", "credentials", "executable"),
    "a second queue": ("chtc", "true", "queue", "queue", "second queue", "queue"),
}  # fmt: skip
# These are not known to fail at the site.
LACKS = {
    *(
        "url",
        "image in cvmfs",
        "shared file system",
        "software on cvmfs",
        "a real GPU",
        "a real token",
    ),
    *("a program that the site may have", "input on the access point"),
}


@pytest.mark.parametrize(("name", "profile"), [(name, it[0]) for name, it in MISTAKES.items()])
def test_a_mistake_is_found(name, profile, home, rehearse_there, venv_on_path):
    _, script, lines, kind, words, line = MISTAKES[name]
    (home / ".netrc").write_text("secret")
    Path("venv").symlink_to("/bin/sh")
    report = rehearse_there(write(script, lines, data_csv="1,2"))
    assert not report.passed
    [finding] = report.findings
    assert report.verdict == ("unknown" if name in LACKS else "fail")
    assert (finding.kind, finding.file) == (kind, "job.sub"), finding
    assert words in finding.cause
    assert finding.text.startswith(line)
    assert not (home / "new").exists()


def test_a_long_limit_is_met_on_a_fast_clock():
    report = rehearse(write("sleep 300"), profile="cern", clock=120, timeout=120)
    assert [(it.kind, "20m" in it.cause) for it in report.findings] == [("run-time", True)]
    assert any("counted as 120" in line for line in report.unchecked)


@pytest.mark.parametrize(
    ("script", "lines", "kind"),
    [(fill(300), SMALL, "memory"), ("true", '+JobFlavour = "x"', "value")],
)
def test_a_dags_finding_points_into_its_nodes_file(script, lines, kind):
    write(name="first")
    write(script, lines, name="second")
    Path("a.dag").write_text("JOB A first.sub\nJOB B second.sub\nPARENT A CHILD B\n")
    profile = "cern" if kind == "value" else "site"
    report = rehearse("a.dag", profile=profile, timeout=120)
    assert [(it.kind, it.file, it.line) for it in report.findings] == [(kind, "second.sub", 4)]
    assert [path.name for path in Path().glob("a.dag*")] == ["a.dag"]


def test_a_profile_of_ones_own_is_a_site_whether_it_says_so_or_not():
    rule = "SUBMIT_ALLOW_GETENV = false\n"
    for text in (rule, f"include profile : ospool\n{rule}"):
        Path("mine.conf").write_text(text)
        for script, lines, kind in (
            ("true", "getenv = true", "refused"),
            (fill(300), SMALL, "memory"),
        ):
            report = rehearse(write(script, lines), profile="mine.conf", timeout=90)
            assert [it.kind for it in report.findings] == [kind]


def test_other_disks_are_hidden_too():
    assert {"/mnt", "/home"} <= set(hiding.to_hide([]))
    assert not {"/usr", "/etc", "/opt", "/var", "/proc"} & set(hiding.to_hide([]))


def test_a_project_under_usr_src_is_hidden_at_any_depth(monkeypatch):
    monkeypatch.setattr(os.path, "isdir", lambda path: True)
    own = {"/usr/src/app", "/usr/src/team/app", "/usr/local/src/app", "/opt/venv"}
    hidden = set(hiding.to_hide([*own, "/usr/src", "/usr/lib/python3", "/var/lib"]))
    assert {it for it in hidden if it.startswith(("/usr", "/opt", "/var/lib"))} == own


def test_work_that_does_not_end_in_time_does_not_pass():
    assert [it.kind for it in rehearse(write("sleep 60"), timeout=1).findings] == ["timeout"]
