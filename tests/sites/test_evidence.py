"""What real jobs and scripts are seen to do."""

import shutil
import subprocess
from pathlib import Path

import pytest

from personalpool import OptionError, rehearse
from personalpool.seal import elf, python_imports

from support import PATIENCE
from support.work import write


def test_one_job_gets_each_of_its_warnings_and_what_it_took():
    Path("tools").mkdir()
    Path("tools/notes").write_text("not a result")
    subprocess.run(["tar", "czf", "tools.tgz", "--mtime=2001-01-01", "tools"], check=True)
    script = """
        tar xzf tools.tgz
        command -v no-such-tool >/dev/null || echo "doing without" >&2
        [ -r settings.ini ] && . ./settings.ini
        perl -e 'print 42' >data.csv
        sleep 60 &
    """
    file = write(script, "transfer_input_files = tools.tgz, data.csv", settings_ini="", data_csv="")
    report = rehearse(file, timeout=PATIENCE)
    assert report.passed
    assert sorted(each.kind for each in report.warnings) == ["background", "input", "output"]
    assert "replace yours" in str(report.warnings)
    assert report.observations[0].startswith("perl must be at the site.")


def test_what_a_traced_bash_script_went_on_without_is_named_and_its_tests_are_not():
    script = """
        set -x
        [ -d /cvmfs/soft.example ] || type no-such-tool
        cd work
        mkdir parts; echo 1 >parts/a; cat parts/a | sort >sorted
        perl -e 'open(F, ">plots/a")'
        echo 1 >result
    """
    file = write("exec bash main.sh", "transfer_input_files = main.sh", main_sh=script)
    report = rehearse(file, profile="ospool", timeout=PATIENCE)
    assert report.passed
    assert sorted(each.cause for each in report.warnings) == [
        "The job wanted plots/a, and has no directory plots.",
        "The job wanted work, which does not exist, and went on.",
    ]


def test_a_missing_command_with_a_redirection_is_named():
    [finding] = rehearse(write("bash -c 'blast >out; echo done'"), timeout=PATIENCE).findings
    assert "program blast" in finding.cause


def test_a_link_to_this_machines_program_is_not_the_jobs_own_binary():
    script = "ln -s /bin/tar own-tar; ./own-tar --version >/tmp/a; wc /tmp/a; cp /tmp/a no/; true"
    file = write(script, "requirements = OpSysMajorVer == 8\noutput = out")
    report = rehearse(file, profile="ospool", timeout=PATIENCE)
    assert report.passed
    assert [each.cause.partition(",")[0] for each in report.warnings] == ["cp exited with status 1"]


def test_a_helper_for_another_cpu_is_named():
    program = bytearray(Path("/bin/true").read_bytes())
    program[18] = 21  # PowerPC
    Path("sim").write_bytes(program)
    Path("sim").chmod(0o755)
    [finding] = rehearse(write("./sim", "transfer_input_files = sim"), timeout=PATIENCE).findings
    assert "another CPU" in finding.cause


def test_a_script_that_goes_on_after_a_failed_step_gets_a_warning():
    write()
    Path("pre.sh").write_text("#!/bin/sh\nhead no.csv >part.csv\necho ready\n")
    Path("pre.sh").chmod(0o755)
    Path("a.dag").write_text("JOB a job.sub\nSCRIPT PRE a pre.sh\n")
    [warning] = rehearse("a.dag", clock=20, timeout=PATIENCE).warnings
    assert warning.cause == "The PRE script pre.sh exited with success. head exited with status 1."


def test_a_module_that_was_left_behind_is_named_with_the_streamed_error():
    lines = "transfer_input_files = fit.py\ntransfer_output_files = result\nstream_error = true"
    file = write("exec python3 fit.py", lines, fit_py="import os, helper", helper_py="")
    [finding] = rehearse(file, timeout=PATIENCE).findings
    assert finding.remedy == "Add helper.py to transfer_input_files."
    assert finding.details[-1] == "ModuleNotFoundError: No module named 'helper'"


@pytest.mark.parametrize("profile", ["ospool"])
def test_a_file_that_is_missed_in_a_container_is_named_and_a_token_is_there(rehearse_there):
    file = write(
        "cat $_CONDOR_CREDS/a.use && cat $PWD/data.csv",
        "container_image = image.sif\nuse_oauth_services = a",
        data_csv="",
    )
    [finding] = rehearse_there(file).findings
    assert finding.cause == "The job wanted data.csv, which was not sent with it."


def test_a_failed_script_is_shown_at_its_line_with_its_stdout():
    write()
    Path("pre.sh").write_text('#!/bin/sh\necho "no segments for $1"; test $1 = a\n')
    Path("pre.sh").chmod(0o755)
    Path("a.dag").write_text("JOB a job.sub\nJOB b job.sub\nSCRIPT PRE ALL_NODES pre.sh $JOB\n")
    report = rehearse("a.dag", clock=20, timeout=PATIENCE)
    [finding] = report.findings
    assert (report.verdict, finding.line, finding.jobs) == ("fail", 3, ("node b",))
    assert finding.details == ("no segments for b",)


def test_without_the_seal_the_causes_are_said_to_be_unchecked():
    report = rehearse(write("cat data.csv", data_csv=""), sealed=False, timeout=PATIENCE)
    [finding] = report.findings
    assert (finding.cause, "data.csv" in finding.details[0]) == (
        "The job exited with status 1.",
        True,
    )
    assert any("not watched" in line for line in report.unchecked)


def test_a_stand_in_for_a_directory_of_the_system_is_refused():
    with pytest.raises(OptionError, match="system's directories"):
        rehearse(write(), stand_ins={"/etc/profile.d": "."}, timeout=PATIENCE)


def test_work_in_which_no_job_ran_does_not_pass():
    write()
    Path("a.dag").write_text("JOB a job.sub NOOP\n")
    assert rehearse("a.dag", clock=20, timeout=PATIENCE).verdict == "unknown"


def test_a_binarys_needs_are_those_that_the_loader_finds():
    program = shutil.which("tar")
    needs = elf.needs(Path(program).read_bytes())
    told = subprocess.check_output(["ldd", "-v", program], text=True)
    own_versions = told.partition(f"{program}:")[2].partition(":\n")[0].split()
    glibc = [word.strip("()")[6:] for word in own_versions if word.startswith("(GLIBC_2")]
    assert needs.glibc == max(glibc, key=elf.as_numbers)
    assert "libc.so.6" in needs.libraries
    assert all(f"{name} =>" in told for name in needs.libraries)


@pytest.mark.parametrize(
    ("source", "required"),
    [
        ("import os, numpy.linalg\nfrom scipy import stats\nfrom . import own", ["numpy", "scipy"]),
        ("try:\n import cupy\nexcept ImportError:\n pass\nif debug:\n import ipdb", []),
        ("if __name__ == '__main__':\n import helper", ["helper"]),
        ("print 'Python 2'", []),
    ],
)
def test_only_an_import_under_no_condition_is_required(source, required):
    assert python_imports.required(source.encode(), in_functions=False) == required
