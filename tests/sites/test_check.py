"""What shows without running a job, each with its line and its remedy."""

# ruff: noqa: E501
import json
import os

import pytest

from personalpool import OptionError, check

from support import write as save
from support.work import write

# name: lines, whether it fails, words of the cause or the remedy. The fault is in line 4.
MISTAKES = {
    "command": ("reqest_cpus = 2", True, "Did you mean request_cpus?"),
    "a request's singular": ("request_gpu = 1", True, "Write: request_gpus = 1"),
    "request": ("request_memroy = 2000", True, "Did you mean request_memory?"),
    "request with a unit": ("request_memroy = 1GB", True, "Write: request_memory = 1GB"),
    "request that is no size": ("request_cpus = 2 # two", True, "Write: request_cpus = 2"),
    "site attribute": ('+GPUJobLenght = "short"', False, "Did you mean +GPUJobLength?"),
    "site attribute with no plus": ('GPUJobLength = "short"', True, "Did you mean +GPUJobLength?"),
    "macro": ("arguments = $(Proces)", False, "Did you mean $(Process)?"),
    "shell's macro": ("arguments = ${Process}", False, "Write: arguments = $(Process)"),
    "comment": ("arguments = 12  # steps", False, "Write: arguments = 12"),
    "redirection": ("arguments = a > b", False, "No shell"),
    "quotes": ("arguments = 'a b'", False, "\"'a b'\""),
    "unclosed quote": ('arguments = "a b', True, 'Write: arguments = "a b"'),
    "unit": ("request_memory = 2 gigs", True, "request_memory = 2GB"),
    "bare memory": ("request_memory = 4", False, "4GB"),
    "bare disk": ("request_disk = 500", False, "500 KB"),
    "bytes": ("request_memory = 2000000000", True, "is in MB"),
    "universe": ("universe = vanila", True, "universe = vanilla"),
    "expression": ("requirements = OpSysMajorVer = 9", True, "=="),
    "system": ("requirements = OpSysMajorVer == 7", True, "10 or 8 or 9"),
    "machine's attribute": ("requirements = HasCHTCStagin", False, "Did you mean HasCHTCStaging?"),
    "wildcard": ("transfer_input_files = *.csv", True, "wildcard"),
    "wildcard in output": ("transfer_output_files = *.csv", True, "wildcard"),
    "tilde": ("transfer_input_files = ~/data.csv", True, "$ENV(HOME)"),
    "no comma": ("transfer_input_files = data.csv job.sh", True, "data.csv, job.sh"),
    "input": ("transfer_input_files = dta.csv", True, "Did you mean data.csv?"),
    "one name": ("transfer_input_files = data.csv, more/data.csv", False, "both arrive as data.csv"),
    "link to a directory": ("transfer_input_files = links", True, "links/more"),
    "directory": ("initialdir = gone", True, "mkdir -p gone"),
    "program on PATH": ("executable = sh", True, "searches no PATH"),
    "first line": ("executable = data.csv", True, "#!"),
    "overwrites its input": ("output = data.csv\ninput = data.csv", True, "replace data.csv"),
}  # fmt: skip


def said(report):
    return [
        (each.line, f"{each.cause} {each.remedy}") for each in (*report.findings, *report.warnings)
    ]


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_is_found_at_its_line(name):
    lines, fails, words = MISTAKES[name]
    save("more/data.csv", "3")
    os.mkdir("links")
    os.symlink("../more", "links/more")
    report = check(write("true", lines, data_csv="1,2"), profile="chtc")
    [(line, text)] = said(report)
    assert (line, report.verdict) == (4, "fail" if fails else "pass")
    assert words in text


def test_every_problem_is_found_at_once():
    lines = 'universe = vanila\narguments = "a\ntransfer_input_files = gone\n+JobFlavour = "x"\n+MaxRuntime = "1h"'
    report = check(write("true", lines, "queue 2\nrequest_cpus = 2"), profile="cern")
    assert [each.line for each in report.findings] == [4, 5, 6, 7, 8]
    assert [each.line for each in report.warnings] == [2, 3, 10]


@pytest.mark.parametrize(
    ("queue", "words"),
    [("", "no queue statement"), ("queue 0", "no job"), ("queue n from gone", "gone does not")],
)
def test_a_file_that_makes_no_job_fails(queue, words):
    [finding] = check(write(queue=queue)).findings
    assert words in finding.cause


def test_what_only_the_site_has_is_not_checked_and_a_stand_in_supplies_it():
    file = write(
        "true", "transfer_input_files = /staging/me/a, osdf:///me/b\nrequirements = HAS_TEA"
    )
    report = check(file)
    assert report.passed
    assert [
        any(each in line for line in report.unchecked)
        for each in ("/staging/me/a", "osdf:", "HAS_TEA")
    ] == [True] * 3
    file = write("true", "initialdir = /staging/me")
    assert check(file).verdict == "unknown"
    assert check(file, stand_ins={"/staging/me": "."}).verdict == "pass"


def test_a_dag_is_checked_down_to_each_node():
    write("true", "arguments = $(size)\ntransfer_input_files = $(data)", data_csv="")
    save("inner.dag", 'JOB deep job.sub\nVARS deep size="1" data="gone"\n')
    save(
        "a.dag",
        """\
JOB A job.sub
VARS A size="1" data="data.csv"
JOB B job.sub
VARS B szie="2" data="data.csv"
SUBDAG EXTERNAL stage inner.dag
JOB C {
    executable = /bin/true
    request_memory = 4000GB
}
PARENT A CHILD B
PARENT B CHILD A Cc
RETYR A 2
""",
    )
    report = check("a.dag")
    found = {(each.file, each.line, each.cause.split(":")[0]) for each in report.findings}
    assert found == {
        ("a.dag", 8, "No kind of machine at the site could run the job"),
        ("a.dag", 11, "DAGMan would refuse it"),
        ("a.dag", 11, "The DAG has a cycle"),
        ("a.dag", 12, "DAGMan would refuse it"),
        ("job.sub", 5, "The input gone does not exist."),
    }
    assert report.findings[-1].jobs == ("node stage/deep (1)",)
    assert [(each.line, each.remedy[:18]) for each in report.warnings] == [
        (4, "Did you mean size?")
    ]


def test_a_file_that_an_earlier_node_makes_is_not_missing():
    write("true", "transfer_output_files = a.txt", name="make")
    write("true", "transfer_input_files = a.txt\ntransfer_output_files = b.txt", name="use")
    assert (
        said(check(save("dag.submit", "JOB A make.sub\nJOB B use.sub\nPARENT A CHILD B\n"))) == []
    )
    assert check(save("a.dag", "JOB B use.sub\n")).verdict == "fail"


def test_the_command_takes_several_files_and_suits_a_hook(cli):
    write("true", "arguments = $(n)", name="good")
    write("true", "transfer_input_files = gone", name="bad")
    write("true", "initialdir = /staging/me", name="far")
    before = sorted(os.listdir())
    assert cli("check", "good.sub", "n=1", "--strict").stdout == "No problem found in good.sub.\n"
    assert "$(n)" in cli("check", "good.sub", "--strict", code=1).stdout
    assert cli("check", "far.sub", code=3).stdout.startswith(
        "far.sub could not be checked for site."
    )
    reports = json.loads(cli("check", "good.sub", "bad.sub", "far.sub", "--json", code=1).stdout)
    assert [each["verdict"] for each in reports] == ["pass", "fail", "unknown"]
    assert cli.json("check", "good.sub", "--queue", "n in a b c")["counts"]["jobs"] == 3
    assert sorted(os.listdir()) == before


def test_a_profiles_setting_that_would_be_ignored_is_refused():
    with pytest.raises(OptionError, match="Did you mean PERSONALPOOL_MAX_RUN_TIME"):
        check(write(), profile=save("mine.conf", "PERSONALPOOL_MAX_RUNTIME = 60\n"))
    with pytest.raises(OptionError, match="not an expression"):
        check(write(), config={"PERSONALPOOL_MAX_RUN_TIME": "2 hours"})


def test_a_job_on_a_shared_file_system_needs_its_directories_unless_its_log_makes_them():
    lines = "should_transfer_files = NO\noutput = logs/out"
    assert [each.cause for each in check(write("true", lines), profile="cern").findings] == [
        "The directory logs does not exist."
    ]
    assert check(write("true", f"{lines}\nlog = logs/log"), profile="cern").passed


def test_right_lines_that_look_wrong_draw_no_warning():
    lines = """\
    executable = /bin/bash
    arguments = "-c 'echo $HOME > where.txt'"
    +Mem = MemoryUsage
    environment = FLAGS=-O2 -DSIZE=3;SEED=2
    if defined extra
        transfer_input_files = $(extra)
    endif
    """
    assert said(check(write("true", lines))) == []


def test_an_unusual_but_valid_dag_passes_and_its_nodes_differ_in_their_clusters():
    lines = "executable = /bin/true\narguments = $(job)\noutput = $(Cluster).out\n"
    save("job.sub", lines + "queue\n")
    save("run 1/job.sub", lines)
    dag = """\
job A job.sub
Job B \\
    job.sub
JOB C job.sub DIR "run 1"
JOB idle gone.sub NOOP
VARS ALL_NODES job="$(JOB)"
parent A B child C idle
RETRY ALL_NODES 2 UNLESS-EXIT 3
"""
    report = check(save("a.dag", dag))
    assert said(report) == []
    assert report.counts["jobs"] == 3


@pytest.mark.parametrize(
    "lines",
    [
        "universe = java\nexecutable = Fit.class\narguments = Fit",
        "arguments @=end\n  -v\n@end",
        "if version >= 8.0\n  request_cpus = 2\nelse\n  request_cpus = 1\nendif",
    ],
)
def test_an_unusual_but_valid_submit_file_passes(lines):
    assert said(check(write("true", lines, Fit_class="compiled"))) == []


def test_findings_that_differ_only_in_a_digit_are_kept_apart():
    report = check(write("true", "transfer_input_files = in1.csv, in2.csv"))
    assert [each.cause for each in report.findings] == [
        "The input in1.csv does not exist.",
        "The input in2.csv does not exist.",
    ]


def test_a_name_that_only_looks_alike_is_not_suggested():
    lines = "transfer_input_files = tool.sif, step-A.csv\narguments = $(sleep)"
    save("step-B.csv", "")
    report = check(write("true", lines, tool_def=""))
    assert [each.remedy for each in report.findings] == ["", ""]
    assert [each.remedy for each in report.warnings] == ["Define it, or: Give: sleep=VALUE"]


def test_a_refused_line_is_not_offered_as_its_own_remedy():
    [finding] = check(write("true", "universe = container")).findings
    assert finding.remedy == ""


def test_a_nodes_file_on_its_own_is_blamed_only_for_what_its_dag_leaves_undefined():
    write("true", "arguments = $(JOB) $(size) $(colour)")
    save("a.dag", 'JOB A job.sub\nVARS A size="1"\n')
    report = check("job.sub")
    assert [each.cause for each in report.warnings] == [
        "Nothing defines the macro $(colour), so it is empty."
    ]
    assert sum("[macro-of-a-dag]" in line for line in report.unchecked) == 2


def test_nodes_of_several_jobs_need_two_macros_to_keep_their_outputs():
    save("job.sub", "executable = /bin/true\noutput = fit.out\nqueue 2\n")
    [warning] = check(save("a.dag", "JOB A job.sub\nJOB B job.sub\n")).warnings
    assert warning.remedy == "Write: output = fit.$(JOB).$(Process).out"


def test_a_spreadsheets_empty_row_is_a_blank_item():
    save("job.sub", "executable = /bin/true\narguments = $(a) $(b)\nqueue a,b from rows.csv\n")
    save("rows.csv", "1,2\n,\n3,4\n")
    assert [(each.rule, each.line) for each in check("job.sub").warnings] == [("blank-item", 2)]


def test_a_line_that_is_refused_for_want_of_a_variable_is_unknown(monkeypatch):
    save("job.sub", "executable = /bin/true\nqueue $ENV(RUNS)\n")
    assert check("job.sub").verdict == "unknown"
    monkeypatch.setenv("RUNS", "2")
    assert check("job.sub").verdict == "pass"


def test_a_macro_that_dagman_gives_only_to_scripts_is_undefined_in_a_node():
    write("true", "arguments = $(RETRY) $(MAX_RETRIES)")
    [warning] = check(save("a.dag", "JOB A job.sub\n")).warnings
    assert warning.cause == "Nothing defines the macro $(MAX_RETRIES), so it is empty."


def test_a_line_break_fails_only_within_a_string():
    write(lines='arguments @=end\n"a\nb"\n@end\ndescription @=end\nc\nd\n@end')
    assert [(each.rule, each.line) for each in check("job.sub").findings] == [
        ("invalid-description", 8)
    ]


def test_a_nodes_missing_file_does_not_hide_the_error_in_its_line():
    write()
    save("a.dag", "JOB A job.sub\nJOB B later.sub DIRR x\nPARENT A CHILD B\n")
    assert ("invalid-dag", 2) in [(each.rule, each.line) for each in check("a.dag").findings]


def test_a_profile_needs_no_transform():
    save("mine.conf", "JOB_TRANSFORM_NAMES =\n")
    assert check(write(), profile="mine.conf").passed


def test_an_executable_is_taken_to_be_in_the_image_only_if_it_is_not_sent():
    lines = "container_image = docker://debian\nexecutable = /opt/tool\ntransfer_executable = "
    for is_sent in (True, False):
        report = check(write(lines=f"{lines}{is_sent}"))
        assert any("/opt/tool" in line for line in report.unchecked) == is_sent


@pytest.mark.parametrize(
    ("requirements", "passes"),
    [
        ('OpSysAndVer == "CentOS7"', False),
        ('(OpSysAndVer == "CentOS7") == false', True),
        ('(OpSysAndVer == "CentOS7" && Arch == "X86_64") || OpSysAndVer == "AlmaLinux9"', True),
    ],
)
def test_cern_refuses_only_a_job_that_needs_its_old_system(requirements, passes):
    assert check(write(lines=f"requirements = {requirements}"), profile="cern").passed == passes


def test_a_large_request_is_not_cured_by_deleting_it():
    [warning] = check(write(lines="request_memory = 64GB"), profile="ospool").warnings
    assert (warning.rule, warning.remedy) == ("site-warns", "")


def test_a_dags_syntax_is_not_checked_on_a_runtime_without_the_checker(cached_runtimes):
    save("a.dag", f"JOB A {write()}\n")
    report = check("a.dag", runtime=cached_runtimes["23"].root)
    assert report.passed
    assert any("syntax" in line for line in report.unchecked)


def test_an_old_copy_of_a_program_does_not_stand_for_the_edge_from_its_maker():
    save("tool", "#!/bin/sh\n")
    save("make.sub", "executable = /bin/true\ntransfer_output_files = tool\nqueue\n")
    save("use.sub", "executable = tool\nqueue\n")
    save("work.dag", "JOB make make.sub\nJOB use use.sub\n")
    [finding] = check("work.dag").findings
    assert (finding.rule, finding.remedy) == ("missing-edge", "Add: PARENT make CHILD use")
