"""Verdicts on recordings. In one, each line is a program's number, a verb and its target."""

import pytest

from personalpool.seal.record import Action, Record, Start
from personalpool.sites.rehearse import causes, software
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
