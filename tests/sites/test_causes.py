"""Verdicts on recordings. In one, each line is a program's number, a verb and its target."""

import pytest

from personalpool.seal.record import Action, Record, Start
from personalpool.sites.rehearse import causes, intermediates, software
from personalpool.sites.rehearse.evidence import AtHome, Evidence, Weight
from personalpool.sites.rehearse.programs import Software

SCRIPT = "1 ran job.sh; 1 interpreter /bin/sh; "
FILE = AtHome.FILE


def evidence(recording, *, succeeded=True, **facts):
    lines = (f"{line.strip()} ".split(" ", 2) for line in recording.split(";"))
    actions = [Action(int(number), verb, target.strip()) for number, verb, target in lines]
    return Evidence([Record(Start("job", "dir", "dir", []), actions)], succeeded, **facts)


def judged(recording, **facts):
    return [(each.weight, each.kind) for each in causes.find(evidence(recording, **facts))]


def step(program, actions):
    return f"{SCRIPT}1 started 2; 2 ran {program}; {actions}"


def test_a_file_that_was_done_without_in_silence_is_a_warning():
    [cause] = causes.find(evidence(f"{SCRIPT}1 missed a.ini; 1 exited 0", at_home={"a.ini": FILE}))
    assert cause.weight is Weight.WARNING
    assert "a.ini" in cause.text


@pytest.mark.parametrize(
    "recording",
    [
        f"{SCRIPT}1 missed a; 1 wrote a; 1 exited 0",
        step("/bin/rm", "2 missed a; 2 exited 0; 1 exited 0"),
        f"{SCRIPT}1 missed a; 1 missed /usr/local/bin/a; 1 found /usr/bin/a; 1 exited 0",
        f"{SCRIPT}1 missed /usr/local/bin/b; 1 missed /usr/bin/b; 1 exited 0",
        step(
            "/bin/perl", "2 missed /a/X.pm; 2 missed /b/X.pm; 2 complained; 2 exited 0; 1 exited 0"
        ),
        step("/bin/grep", "2 exited 1; 1 exited 0"),
        step(
            "/bin/yes",
            "2 piped-out 7; 1 started 3; 3 ran /bin/head; 3 piped-in 7; 3 exited 0;"
            "2 killed; 1 exited 0",
        ),
        step("monitor", "2 signalled; 1 exited 0"),
        step(
            "fit", "2 started 3; 3 ran /bin/git; 3 complained; 3 exited 1; 2 exited 0; 1 exited 0"
        ),
    ],
)
def test_tidying_searching_and_asking_are_no_findings(recording):
    assert judged(recording, at_home={"a": FILE}) == []


def test_a_missing_file_fails_a_job_unless_it_made_its_output():
    recording = step("/bin/cat", "2 missed a; 2 complained; 2 exited 1; 1 exited 0")
    assert judged(recording, at_home={"a": FILE}) == [(Weight.FAILURE, "input")]
    with_output = judged(recording, at_home={"a": FILE}, brings_back_a_file=True)
    assert with_output == [(Weight.WARNING, "input")]


@pytest.mark.parametrize(
    ("facts", "weight"),
    [
        ({}, Weight.LACK),
        ({"users_software": {Software("R package", "lme4")}}, Weight.FAILURE),
        ({"in_a_container": True, "executable": "job.sh"}, Weight.FAILURE),
        ({"in_a_container": True, "executable": "job.sh", "has_a_stand_in": True}, Weight.LACK),
    ],
)
def test_missing_software_fails_only_where_the_site_lacks_it_too(facts, weight):
    looks = "2 missed /a/lme4/DESCRIPTION; 2 missed /b/lme4/DESCRIPTION"
    recording = step("/bin/Rscript", f"{looks}; 2 complained; 2 exited 1; 1 exited 1")
    assert judged(recording, succeeded=False, **facts) == [(weight, "input")]


def test_what_follows_a_lack_is_not_held_against_the_job():
    recording = (
        f"{SCRIPT}1 missed /bin/sim; 1 missed /usr/bin/sim; 1 complained; 1 started 2;"
        "2 ran /bin/cat; 2 missed a; 2 exited 1; 1 exited 1"
    )
    found = judged(recording, succeeded=False, at_home={"a": FILE})
    assert found == [(Weight.LACK, "path"), (Weight.WARNING, "input")]


@pytest.mark.parametrize(("look", "found"), [("libcuda.so.1", [Weight.LACK]), ("other", [])])
def test_only_a_job_that_reached_for_a_gpu_lacks_one(look, found):
    recording = f"1 ran train; 1 missed /usr/lib/{look}; 1 read data; 1 exited 1"
    assert [weight for weight, _ in judged(recording, succeeded=False, wants_a_gpu=True)] == found


@pytest.mark.parametrize(
    ("systems", "found"),
    [
        ({"RHEL 8": "2.28"}, [(Weight.FAILURE, "executable")]),
        ({"RHEL 8": "2.28", "RHEL 9": "2.34"}, []),
        ({"RHEL 10": "2.39"}, []),
    ],
)
def test_a_binary_fails_if_it_is_too_new_for_every_system_that_it_asks_for(systems, found):
    assert judged("1 ran sim; 1 needs-glibc 2.34 sim; 1 exited 0", systems=systems) == found


@pytest.mark.parametrize(("end", "kind"), [("2 killed; ", "crash"), ("", "background")])
def test_a_step_that_never_exited_crashed_or_was_left_running(end, kind):
    assert judged(step("sim", f"{end}1 exited 0")) == [(Weight.WARNING, kind)]


@pytest.mark.parametrize(
    "recording",
    [
        step("/bin/head", "2 exited 0; 1 started 3; 3 ran fit; 3 piped-out 7; 3 exited 1"),
        step("monitor", "2 signalled; 2 killed; 1 started 3; 3 ran sim; 3 killed"),
        "1 ran fit.py; 1 started 2; 2 ran sim; 2 silenced; 2 killed",
    ],
)
def test_nothing_excuses_the_crash_of_another_program(recording):
    assert judged(f"{recording}; 1 exited 0") == [(Weight.WARNING, "crash")]


def test_a_job_that_made_its_output_without_a_program_gets_only_a_warning():
    recording = f"{SCRIPT}1 missed /bin/probe; 1 missed /usr/bin/probe; 1 complained; 1 exited 0"
    assert judged(recording, brings_back_a_file=True) == [(Weight.WARNING, "path")]


def test_a_helper_that_may_not_be_executed_is_named():
    recording = step("tidy.sh", "2 not-executable; 2 exited 126; 1 exited 126")
    assert judged(recording, succeeded=False) == [(Weight.FAILURE, "executable")]


def test_a_pass_names_what_the_job_called_for_and_not_what_came_along():
    packages = "/usr/lib/python3/dist-packages"
    recording = step(
        "/usr/bin/python3",
        f"2 read {packages}/pandas/__init__.py; 2 read {packages}/pytz/__init__.py;"
        "2 imported pandas; 1 started 3; 3 ran /bin/tar; 1 started 4; 4 ran sim;"
        "4 links libgsl.so.27; 4 links libc.so.6; 4 read /lib/libgsl.so.27; 4 read /lib/libc.so.6",
    )
    names = software.taken_from_this_machine(evidence(recording))
    assert names == ["python3", "pandas", "libgsl.so.27"]


def test_a_job_that_missed_very_many_files_is_judged():
    """It would take an hour if each miss were held against all the others."""
    misses = "".join(f"2 missed runs/{number}.csv;" for number in range(60_000))
    recording = step("merge", f"{misses}2 missed last.csv; 2 exited 1; 1 exited 1")
    found = judged(recording, succeeded=False, at_home={"last.csv": FILE})
    assert found == [(Weight.FAILURE, "input")]


BASH = "1 ran job.sh; 1 interpreter /bin/bash; "
SEARCH = "1 missed /bin/blast; 1 missed /usr/bin/blast; "
PYTHON = "1 ran job.py; 1 became 2; 2 ran /usr/bin/python3; 2 started 3; "


@pytest.mark.parametrize(
    "between", ["1 wrote out; ", "1 missed /bin/tail; 1 found /usr/bin/tail; "]
)
def test_a_missing_command_is_named_whatever_else_its_line_does(between):
    recording = f"{BASH}{SEARCH}{between}1 complained; 1 found-no-command; 1 exited 0"
    [cause] = causes.find(evidence(recording))
    assert (cause.weight, "program blast" in cause.text) == (Weight.LACK, True)


@pytest.mark.parametrize(
    ("actions", "found"),
    [
        ("1 missed a; ", [(Weight.WARNING, "input")]),
        (SEARCH, []),
        ("1 missed a; 1 could-not-open a; ", [(Weight.FAILURE, "input")]),
        ("1 missed work; 1 could-not-open work; ", [(Weight.WARNING, "input")]),
    ],
)
def test_a_shell_may_talk_after_a_mere_test(actions, found):
    assert judged(f"{BASH}{actions}1 complained; 1 exited 0", at_home={"a": FILE}) == found


@pytest.mark.parametrize(
    ("child", "found"),
    [
        ("3 ran sim; 3 exited 3", [(Weight.WARNING, "crash")]),
        ("3 ran /bin/sort; 3 missed dat.csv; 3 exited 2", [(Weight.FAILURE, "input")]),
        ("3 ran env/bin/probe; 3 exited 1", []),
        ("3 ran /bin/uname; 3 complained; 3 exited 1", []),
    ],
)
def test_pythons_child_is_a_step_only_if_it_works_on_the_jobs_files(child, found):
    assert judged(f"{PYTHON}{child}; 2 exited 0", arrived=("sim", "data.csv")) == found


@pytest.mark.parametrize(("then", "count"), [("", 1), ("1 wrote out; 1 wrote out/a; ", 0)])
def test_a_write_into_a_missing_directory_is_named_unless_that_was_then_made(then, count):
    recording = f"1 ran fit; 1 missed out/a; 1 could-not-write out/a; {then}1 exited 0"
    remedies = [each.remedy for each in causes.find(evidence(recording))]
    assert remedies == ["Begin its script with: mkdir -p out"] * count


def test_an_unsent_database_is_named_though_the_job_got_an_empty_one():
    recording = "1 ran query; 1 missed a.db; 1 could-not-open a.db; 1 wrote a.db; 1 exited 1"
    [cause] = causes.find(evidence(recording, succeeded=False, at_home={"a.db": FILE}))
    assert cause.text == "The job wanted a.db, which was not sent with it."


@pytest.mark.parametrize(
    ("unpacked", "weight"),
    [
        ("1 wrote lib/fit/__init__.py; ", Weight.FAILURE),
        ("1 wrote big/__init__.py; 1 wrote big/fit.py; ", Weight.LACK),
    ],
)
def test_a_module_that_the_job_unpacked_is_no_lack_of_this_machines(unpacked, weight):
    recording = step("/usr/bin/python3", f"{unpacked}2 lacked-module fit; 2 exited 1; 1 exited 1")
    assert judged(recording, succeeded=False) == [(weight, "input")]


def test_what_went_into_a_result_by_several_steps_is_not_lost():
    recording = (
        f"{BASH}1 wrote p/a; 1 wrote p/b; 1 wrote p/unused; 1 wrote p/a.s; 1 wrote p/b.s;"
        "2 redirected p/b.s; 3 redirected p/a.s; 2 read p/b; 3 read p/a; 4 read p/unused;"
        "5 piped-out 7; 5 read p/a.s; 5 read p/b.s; 6 piped-in 7; 6 wrote all.gz"
    )
    [one] = evidence(recording).records
    found = intermediates.find(one, {"all.gz"})
    assert {path for path in found if path.startswith("p/")} == {"p/a", "p/b", "p/a.s", "p/b.s"}


@pytest.mark.parametrize(
    "recording",
    [
        step("done.sh", "2 interpreter /bin/sh; 2 missed state; 2 exited 1"),
        step(
            "src/configure",
            "2 interpreter /bin/sh; 2 missed /bin/lex; 2 missed /usr/bin/lex; 2 complained;"
            "2 started 3; 3 ran /usr/bin/gcc; 3 complained; 3 exited 1; 2 exited 0",
        ),
    ],
)
def test_a_helper_that_is_asked_and_a_configure_that_probes_are_no_findings(recording):
    assert judged(f"{recording}; 1 exited 0") == []


@pytest.mark.parametrize(
    ("then", "remedy"),
    [
        ("3 ran R; 3 missed /a/pk/DESCRIPTION; 3 missed /b/pk/DESCRIPTION", "R_LIBS"),
        (
            "3 ran lib/tool; 3 interpreter /gone/bin/python; 3 missed /gone/bin/python",
            "interpreter",
        ),
        ("3 ran /bin/sh; 3 missed /bin/source; 3 missed /usr/bin/source", "#!/bin/bash"),
    ],
)
def test_software_that_is_there_and_out_of_reach_has_its_own_remedy(then, remedy):
    unpacking = "2 wrote lib/pk/DESCRIPTION; 2 found lib/pk/DESCRIPTION; 2 exited 0"
    recording = step("/bin/tar", f"{unpacking}; 1 started 3; {then}; 3 exited 1; 1 exited 1")
    [cause] = causes.find(evidence(recording, succeeded=False))
    assert remedy in cause.remedy
