"""Evictions and time-outs. What HTCondor saves was tried on the daemons of 23 and 25."""

import datetime
import re
from pathlib import Path

import pytest

from personalpool import OptionError, rehearse
from personalpool.htcondor.events import JobEvent
from personalpool.htcondor.ids import JobId
from personalpool.seal.record import Action, Record, Start
from personalpool.sites.rehearse.evicting import Eviction, Schedule
from personalpool.sites.rehearse.resuming import EvictedJob, failed_checkpoint, judge
from personalpool.sites.rehearse.saving import Saving

from support import PATIENCE
from support.work import write

JOB = JobId(1, 0)
IN_A_SLOT = {"SlotName": "slot1_1", "ExecuteProps": {"CondorScratchDir": "/dir_1"}}
ADD_ON_EVICT = "Add: when_to_transfer_output = ON_EXIT_OR_EVICT"
ON_EVICT, CHECKPOINTS = Saving(on_evict=True), Saving(checkpoint_code=85)
AFRESH = "missed state, wrote state"
RESUMING = "read state, wrote state"


def happen(schedule, kind, now, **attributes):
    schedule.note(JOB, JobEvent(str(JOB), kind, datetime.datetime.now(), attributes), now)


def test_a_job_is_evicted_once_and_only_after_it_has_run_for_the_time():
    schedule = Schedule(after=10)
    happen(schedule, "execute", 5, **IN_A_SLOT)
    assert schedule.take_due(14) == []
    assert schedule.take_due(15) == [JOB]
    happen(schedule, "evict", 18)
    happen(schedule, "execute", 19, **IN_A_SLOT)
    assert schedule.take_due(100) == []
    happen(schedule, "terminate", 101)
    assert schedule.evictions == {JOB: Eviction("/dir_1", seconds_to_leave=3)}


@pytest.mark.parametrize(("now", "has_sent_files"), [(0.5, False), (2, True)])
def test_only_a_transfer_after_the_order_to_leave_shows_that_a_job_left(now, has_sent_files):
    schedule = Schedule(after=1)
    happen(schedule, "execute", 0, **IN_A_SLOT)
    schedule.take_due(now)
    happen(schedule, "transfer", now, Type=6)
    schedule.take_due(3)
    happen(schedule, "evict", 4)
    assert schedule.evictions[JOB].has_sent_files == has_sent_files


@pytest.mark.parametrize("kind", ["terminate", "evict"])
def test_a_job_that_ends_just_as_it_is_due_was_not_evicted(kind):
    schedule = Schedule(after=1)
    happen(schedule, "execute", 0, **IN_A_SLOT)
    schedule.take_due(1)
    happen(schedule, kind, 1, TerminatedAndRequeued=kind == "evict")
    assert schedule.evictions == {}


def test_dagman_is_not_evicted():
    schedule = Schedule(after=1)
    happen(schedule, "execute", 0)
    assert schedule.take_due(10) == []


def recording(text):
    """Starts are parted by `|`, and actions by commas."""
    records = []
    for start in filter(None, text.split("|")):
        actions, program = [Action(0, "ran", "job")], 0
        for verb, target in map(str.split, start.split(",")):
            program += verb == "ran"
            actions.append(Action(program, verb, target))
        records.append(Record(Start("job", "/dir", "/dir", ["job"]), actions))
    return records


def outcome(before, after, saving=Saving(), **facts):  # noqa: B008
    return judge(EvictedJob(saving, recording(before), recording(after), **facts))


@pytest.mark.parametrize(
    ("before", "after", "saving"),
    [
        (AFRESH, RESUMING, ON_EVICT),
        (AFRESH, "found state", ON_EVICT),
        (f"{AFRESH}|{RESUMING}", RESUMING, CHECKPOINTS),
        ("wrote new, removed new, wrote state", RESUMING, ON_EVICT),
        (RESUMING, RESUMING, ON_EVICT),
        (RESUMING, RESUMING, Saving(in_place=True)),
        ("wrote state|read state, wrote later", "read state, missed later", CHECKPOINTS),
    ],
)
def test_a_job_that_finds_its_state_has_resumed(before, after, saving):
    found = outcome(before, after, saving)
    assert (found.observation, found.problem) == ("resumed from state after the eviction.", None)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("wrote log", "wrote log, read log"),
        ("wrote a, removed a", "missed a"),
        ("wrote a", "ran /bin/cp, read input, missed a, wrote a"),
        ("wrote a", "ran /bin/rm, missed a"),
        ("wrote __pycache__/a.pyc", "missed __pycache__/a.pyc"),
        ("wrote out, wrote out/a", "missed out, ran /bin/mkdir, wrote out, wrote out/a, read out"),
        ("wrote out, wrote out/a", "wrote out, ran /bin/tar, read out, wrote out/a"),
        ("wrote out", "missed out, wrote out, wrote out/a"),
        ("missed settings", "missed settings"),
    ],
)
def test_files_that_a_job_does_not_want_again_are_not_its_state(before, after):
    found = outcome(before, after)
    assert found.observation.startswith("began again")
    assert found.problem is None


@pytest.mark.parametrize(
    ("before", "after", "lost"),
    [
        (AFRESH, AFRESH, "state"),
        (RESUMING, RESUMING, "state"),  # an input, which is sent anew
        ("wrote .state", "missed .state", ".state"),
        ("wrote state", "ran /bin/cp, missed state", "state"),
        ("wrote state", "ran /bin/touch, wrote state, ran /bin/cat, read state", "state"),
        ("wrote new, wrote new/a, removed new, wrote saved", "missed saved/a", "saved/a"),
        ("wrote /tmp/state", "read /tmp/state", "/tmp/state"),
        ("wrote saved, wrote saved/3.pt", "wrote saved, read saved, wrote saved/1.pt", "saved/"),
    ],
)
def test_state_that_was_lost_is_named(before, after, lost):
    found = outcome(before, after)
    assert found.observation == f"began again after the eviction. It had lost {lost}."
    assert found.problem.severity == "warning"


@pytest.mark.parametrize(
    ("saving", "state", "steps"),
    [
        (Saving(), "state", [ADD_ON_EVICT]),
        (
            Saving(as_written={"should_transfer_files": "if_needed"}),
            "state",
            ["Write: should_transfer_files = YES", ADD_ON_EVICT],
        ),
        (
            ON_EVICT,
            "saved/state",
            [
                "Add: transfer_output_files = r_7, saved",
                "Have the job make that first. In a shell: touch r_7",
            ],
        ),
        (
            Saving(
                output_files=("r_7",),
                as_written={"transfer_output_files": "r_$(n)"},
                own_words=["0", "7"],
            ),
            "state",
            [
                ADD_ON_EVICT,
                "Write: transfer_output_files = r_$(n), state",
                "Have the job make that first. In a shell: touch r_7",
                "If the name r_7 differs from job to job, write it with a macro.",
            ],
        ),
        (CHECKPOINTS, "saved/state", ["Add: transfer_checkpoint_files = saved"]),
        (
            Saving(
                checkpoint_code=85,
                checkpoint_files=("saved/state",),  # which comes back as `state`
                as_written={"transfer_checkpoint_files": "saved/state"},
            ),
            "saved/state",
            ["Write: transfer_checkpoint_files = saved/state, saved"],
        ),
    ],
)
def test_the_remedy_fits_the_description(saving, state, steps):
    found = outcome(f"wrote {state}", f"missed {state}, wrote {state}, wrote r_7", saving)
    assert list(found.problem.steps) == steps


@pytest.mark.parametrize(
    ("before", "after", "observation", "severity"),
    [
        ("wrote a, wrote saved/b", "found a, missed saved/b", "may have begun", "unknown"),
        ("wrote a, wrote saved/b", "missed saved/b, read a", "may have begun", "unknown"),
        (
            "wrote a, wrote saved/b",
            "missed saved/b, found a, ran /bin/touch, wrote a",
            "may have begun",
            "unknown",
        ),
        ("wrote a, wrote saved/b", "read a, missed saved/b, wrote a", "resumed from a", "warning"),
        ("wrote saved/b, wrote a", "missed saved/b, found a", "resumed from a", "warning"),
    ],
)
def test_a_marker_from_before_the_lost_state_does_not_show_that_a_job_resumed(
    before, after, observation, severity
):
    found = outcome(before, after, ON_EVICT)
    assert found.observation.startswith(observation)
    assert "It had lost saved/b." in found.observation
    assert found.problem.severity == severity
    assert found.problem.steps[0] == "Add: transfer_output_files = a, saved"


@pytest.mark.parametrize(
    ("listed", "step"),
    [
        (None, "Have the job keep logs/a in its top directory"),
        (("logs", "r1", "r2"), "Have the job write r2 in a directory that it makes first"),
    ],
)
def test_a_job_that_skips_what_exists_is_not_told_to_make_empty_results(listed, step):
    before, after = "wrote logs/a, missed r1, wrote r1", "missed logs/a, missed r2, wrote r2"
    [only] = outcome(before, after, Saving(on_evict=True, output_files=listed)).problem.steps
    assert only.startswith(step)


def test_a_job_may_find_its_state_by_listing_a_directory():
    saving = Saving(on_evict=True, output_files=("saved",))
    found = outcome("wrote saved, wrote saved/3.pt", "read saved, wrote saved/4.pt", saving)
    assert found.observation == "resumed from saved/ after the eviction."


def test_a_result_that_is_not_there_yet_spoils_a_checkpoint():
    saving = Saving(checkpoint_code=85, output_files=("result",))
    problem = failed_checkpoint(saving, recording(f"{AFRESH}|wrote result"))
    assert "had not made result" in problem.cause
    assert problem.steps == ["Add: transfer_checkpoint_files = state"]


def test_a_job_that_is_meant_to_resume_and_does_not_fails():
    assert outcome("wrote a/state", "missed a/state", ON_EVICT).problem.severity == "finding"


def test_an_eviction_before_the_first_checkpoint_shows_nothing():
    assert outcome(AFRESH, AFRESH, CHECKPOINTS).problem.severity == "unknown"


def test_a_checkpoint_exit_on_the_signal_saves_nothing():
    problem = outcome(f"{AFRESH}, exited 85", AFRESH, CHECKPOINTS).problem
    assert (problem.severity, problem.steps) == ("finding", [ADD_ON_EVICT])


def test_a_job_that_does_not_leave_in_time_is_told_so():
    problem = outcome(AFRESH, AFRESH, ON_EVICT, was_killed_after=5).problem
    assert "had not left 5s after" in problem.cause


def test_an_output_that_is_not_there_yet_spoils_the_transfer():
    saving = Saving(on_evict=True, output_files=("state", "out/"))
    found = outcome(AFRESH, "", saving, end="held")
    assert found.observation.startswith("broke")
    assert found.problem.steps == ["Have the job make that first. In a shell: mkdir -p out/"]


def test_a_job_that_fails_on_its_state_broke():
    found = outcome(AFRESH, "read state", ON_EVICT, end="failed")
    assert found.observation.startswith("broke")
    assert "half written" in found.problem.steps[0]


@pytest.mark.parametrize(("after", "end"), [("", "unfinished"), ("read x", "unfinished")])
def test_a_job_that_had_no_time_to_look_is_not_said_to_have_begun_again(after, end):
    assert "when the rehearsal ended" in outcome(AFRESH, after, ON_EVICT, end=end).observation


@pytest.mark.parametrize("options", [{"evict": "soon"}, {"evict": 0}, {"evict": 9, "timeout": 5}])
def test_an_eviction_that_cannot_happen_is_refused(options):
    with pytest.raises(OptionError, match="evict"):
        rehearse(write(), **options)


# Each stays in its first slot until it is evicted, and leaves its second at once.
STAY = "grep -q '^NumShadowStarts = 1$' $_CONDOR_JOB_AD && { sleep 600 & wait; }"
COUNT = "mkdir -p saved; n=$(cat {0} 2>/dev/null); echo x$n > {0}"
FINISH = "echo x$n > $1.txt"
NODES = {
    "plain": (COUNT.format("state"), "should_transfer_files = IF_NEEDED"),
    "listed": (COUNT.format("saved/state"), "transfer_output_files = listed.txt"),
    "exits": (
        COUNT.format("saved/state") + '; [ -n "$n" ] || exit 85',
        "checkpoint_exit_code = 85\ntransfer_checkpoint_files = saved/state",
    ),
    "slow": (
        "n=$(cat state 2>/dev/null); trap 'sleep 2; echo x > state; exit 85' USR1",
        "checkpoint_exit_code = 85\nkill_sig = SIGUSR1\njob_max_vacate_time = 15",
    ),
}


def follow(finding):
    description = Path(finding.file)
    for step in map(str.strip, finding.remedy.splitlines()):
        how, line = step.split(": ")
        file = description.with_suffix(".sh") if how.startswith("Have") else description
        place = {"Add": "^(?=queue)", "Write": rf"^{line.split()[0]} =.*\n"}.get(how, "(?<=sh\n)")
        file.write_text(re.sub(place, f"{line}\n", file.read_text(), count=1, flags=re.MULTILINE))


def test_jobs_that_lose_their_state_resume_once_the_remedies_are_followed():
    for name, (script, lines) in NODES.items():
        write(f"{script}\n{STAY}\n{FINISH}", f"arguments = {name}\n{lines}", name=name)
    Path("a.dag").write_text("".join(f"JOB {name} {name}.sub\n" for name in NODES))
    options = {"evict": 8, "clock": 10, "timeout": PATIENCE}

    first = rehearse("a.dag", **options)
    assert sorted(each.file for each in first.findings) == ["exits.sub", "slow.sub"]
    problems = [each for each in first.findings + first.warnings if each.kind == "eviction"]
    assert len(problems) == len(NODES)
    for problem in problems:
        follow(problem)

    second = rehearse("a.dag", **options)
    assert second.findings == []
    assert "began again" not in " ".join(second.observations)
    assert "resumed from saved/state" in " ".join(second.observations)
    results = {name: Path(second.out, f"{name}.txt").read_text().strip() for name in NODES}
    assert results == dict.fromkeys(NODES, "xx")


def test_a_job_that_ends_too_soon_is_not_said_to_survive():
    report = rehearse(write(), evict="1h")
    assert report.verdict == "unknown"
    assert "none was evicted" in report.findings[0].cause


def test_a_job_that_outlasts_the_rehearsal_is_reported_as_far_as_it_got(cli):
    file = write("mkdir deep; touch deep/b deep/c; echo 1 > a; sleep 600")
    done = cli("rehearse", file, "--timeout", 10, code=3)
    assert "1 had not ended and 0 did not run" in done.stdout
    assert re.search(r"memory: used \S+ ?\S+ so far", done.stdout)
    assert "written a, which would come back" in done.stdout
    assert "2 files in deep/, which would not come back" in done.stdout
