"""CERN's usual schedds take no /eos path in a submit file."""

from pathlib import Path

import pytest

from personalpool import check, rehearse

from support import PATIENCE, write

EOS = "/eos/user/a/ann"
URL = f"root://eosuser.cern.ch/{EOS}"
# Each line, with the end of its remedy.
LINES = {
    f"executable = {EOS}/run.sh": "Write: executable = run.sh",
    f"output = {EOS}/$(Process).out": "Write: output = $(Process).out",
    f"log = {EOS}/job.log": "Write: log = job.log",
    f"initialdir = {EOS}": "Delete this line.",
    f"transfer_input_files = {EOS}/run.sh": f"Write: transfer_input_files = {URL}/run.sh",
    f'transfer_output_remaps = "a = {EOS}/a"': f"Write: output_destination = {URL}/",
    f'transfer_output_remaps = "a = {EOS}/a$(Process)"': f"{URL}/$(Cluster).$(Process)/",
}


def job(line):
    Path("eos").mkdir()
    write("eos/run.sh", "#!/bin/sh\n")
    return write("job.sub", f"executable = /bin/true\n{line}\nqueue\n")


@pytest.mark.parametrize("stand_ins", [{}, {EOS: "eos"}], ids=["bare", "stand-in"])
@pytest.mark.parametrize("line", LINES)
def test_a_path_on_eos_fails_at_its_line(line, stand_ins):
    report = check(job(line), profile="cern", stand_ins=stand_ins)
    [finding] = [finding for finding in report.findings if not finding.lack]
    assert (finding.rule, finding.text) == ("refused-path", line)
    assert finding.remedy.endswith(LINES[line])


@pytest.mark.parametrize(
    ("lines", "cure"),
    [
        (f"output = {EOS}/out\noutput_destination = {URL}/", "Write: output = out"),
        (f"D = {EOS}\ntransfer_input_files = $(D)/a", "= root://eosuser.cern.ch/$(D)/a"),
    ],
)
def test_neither_a_destination_nor_a_macro_hides_it(lines, cure):
    [finding] = check(job(lines), profile="cern").findings
    assert (finding.rule, finding.remedy.endswith(cure)) == ("refused-path", True)


def test_a_rehearsal_finds_it_too():
    file = job(f"error = {EOS}/job.err")
    report = rehearse(file, profile="cern", stand_ins={EOS: "eos"}, timeout=PATIENCE)
    assert [finding.rule for finding in report.findings] == ["refused-path"]


def test_the_job_itself_may_use_eos():
    file = job(f"arguments = {EOS}/a\noutput = job.out\ntransfer_input_files = {URL}/a")
    assert check(file, profile="cern", stand_ins={EOS: "."}).passed


def test_the_schedds_for_eos_refuse_afs_instead():
    file = job(f"output = {EOS}/job.out\nerror = /afs/cern.ch/user/a/ann/job.err")
    report = check(file, profile="cern", config={"PERSONALPOOL_REFUSED_PATH": "/afs"})
    assert [finding.line for finding in report.findings] == [3]
