"""No input makes a check hang or crash."""

import os
import signal
from pathlib import Path

import pytest

from personalpool import OptionError, check
from personalpool.system import processes
from personalpool.workfiles.dag import DagFile
from personalpool.workfiles.submit import SubmitFile

from support import PATIENCE, eventually, write

JOB = "executable = /bin/true\nqueue\n"


@pytest.mark.parametrize("name", ["job.sub", "work.dag"])
@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir])
def test_an_idle_pipe_or_a_directory_is_refused(make, name):
    make(name)
    with pytest.raises(OptionError, match=name):
        check(name)


def test_a_dag_that_names_pipes_fails():
    os.mkfifo("pipe")
    write("work.dag", "CONFIG pipe\nINCLUDE pipe\nSPLICE S pipe\nJOB A pipe\n")
    assert "pipe is not a file" in check("work.dag").findings[0].cause


@pytest.mark.parametrize("line", ["INCLUDE", "SPLICE S", "SUBDAG EXTERNAL S"])
def test_dags_that_nest_too_deep_are_refused(line):
    for n in range(1100):
        write(f"{n}.dag", f"{line} {n + 1}.dag\n")
    with pytest.raises(OptionError, match="deep"):
        check("0.dag")


def test_includes_that_nest_too_deep_are_refused_by_condor_submit():
    for n in range(1100):
        write(f"{n}.sub", f"include : {n + 1}.sub\n{JOB}")
    assert check("0.sub").findings[0].rule == "invalid-description"


@pytest.mark.parametrize("placement", ["PREPEND", "APPEND"])
def test_a_variable_may_be_longer_than_a_command_line(placement):
    write("job.sub", f'+Text = "$(text)"\n{JOB}')
    write("work.dag", f'JOB A job.sub\nVARS A {placement} text="{"x" * 200_000}"\n')
    report = check("work.dag")
    assert (report.verdict, report.warnings) == ("pass", [])


def test_very_long_files_are_read():
    continued = SubmitFile(Path("job.sub"), "a = " + "word \\\n" * 200_000 + "end\n")
    assert continued.statements[0].last == 200_001
    inline = DagFile(Path("work.dag"), "JOB A {\nexecutable = x\n}\n" * 3000)
    assert inline.statements[-1].description.statements[0].first == 8999


def test_ctrl_c_ends_a_check_and_its_condor_submit(cli, left):
    os.mkfifo("pipe")
    write("job.sub", "executable = /bin/true\nqueue x from pipe\n")
    child = cli.start("check", "job.sub")

    def names():
        return [processes.name(each.pid) for each in processes.children(child.pid)]

    eventually(lambda: "condor_submit" in names())
    child.send_signal(signal.SIGINT)
    stdout, stderr = child.communicate(timeout=PATIENCE)
    assert (child.returncode in (130, -signal.SIGINT), stdout) == (True, "")
    assert "Traceback" not in stderr
    assert not left()
