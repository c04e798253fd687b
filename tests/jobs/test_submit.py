import io
from pathlib import Path

import pytest

from personalpool import JobUnmatchableError, OptionError, SubmitError
from personalpool.htcondor import bindings
from personalpool.jobs.submit import description, repair
from personalpool.workfiles.dag import is_a_dag
from personalpool.workfiles.submit import SubmitFile

from support import PATIENCE, lines, shell_job, write

ECHO = "executable = /bin/echo\narguments = $(ProcId) $(word)\n"


def outputs(jobs):
    return [result.stdout.strip() for result in jobs.wait(PATIENCE)]


def test_results_come_in_job_order_with_all_that_is_known(personal_pool):
    script = "sleep 0.$INT(delay); echo out$(ProcId); echo err >&2; exit $(ProcId)"
    jobs = personal_pool.submit(shell_job(script, delay="6 - 3 * $(ProcId)"), count=3)
    results = jobs.wait(PATIENCE)
    assert (
        [result.id for result in results] == jobs.ids == [f"{jobs.cluster}.{n}" for n in range(3)]
    )
    for number, result in enumerate(results):
        assert (result.exit_code, result.stdout, result.stderr) == (
            number,
            f"out{number}\n",
            "err\n",
        )
        assert result.submitted_at <= result.started_at <= result.ended_at
        assert (result.ad["ProcId"], result.ad["JobStatus"]) == (number, 4)
    assert personal_pool.schedd.query() == []


def test_itemdata(personal_pool):
    items = [{"a": "x y", "b": "1,2"}, {"a": "", "b": "#é"}]
    jobs = personal_pool.submit(shell_job("echo '[$(a)][$(b)]'"), count=2, itemdata=iter(items))
    assert outputs(jobs) == ["[x y][1,2]"] * 2 + ["[][#é]"] * 2


def test_a_submit_object_with_or_without_its_own_queue(personal_pool):
    submit = bindings.htcondor().Submit
    assert outputs(personal_pool.submit(submit(ECHO), count=2)) == ["0", "1"]
    assert outputs(personal_pool.submit(submit(ECHO + "queue 2"))) == ["0", "1"]
    assert outputs(personal_pool.submit(submit(ECHO + "queue word in (a, b)"))) == ["0 a", "1 b"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_submit_files_paths_are_relative_to_the_caller(personal_pool, encoding):
    write("words", "a\nb\n")
    file = write("elsewhere/job.sub", "")
    file.write_text(ECHO + "output = $(word).out\nqueue word from words", encoding, newline="\r\n")
    assert outputs(personal_pool.submit(file)) == ["0 a", "1 b"] == lines("a.out") + lines("b.out")


def test_a_submit_file_takes_a_count(personal_pool):
    assert outputs(personal_pool.submit(write("job.sub", ECHO + "queue\n"), count=2)) == ["0", "1"]


@pytest.mark.parametrize("transfer", ["NO", "YES"])
def test_the_users_own_log_output_and_error_are_respected(personal_pool, transfer):
    Path("work/sub").mkdir(parents=True)
    files = {"initialdir": "work", "log": "my.log", "output": "sub/o", "error": "e"}
    job = shell_job("echo o; echo e >&2", should_transfer_files=transfer, **files)
    [result] = personal_pool.submit(job).wait(PATIENCE)
    assert (result.stdout, result.stderr) == ("o\n", "e\n")
    assert (lines("work/sub/o"), lines("work/e")) == (["o"], ["e"])
    assert "Job terminated" in Path("work/my.log").read_text()


def test_jobs_that_are_materialized_late(personal_pool):
    job = shell_job("echo $(ProcId)", max_materialize=2)
    assert outputs(personal_pool.submit(job, count=5)) == list("01234")


def test_a_job_that_is_retried_ends_once(personal_pool):
    job = shell_job("echo run >> runs; [ `wc -l < runs` = 2 ]", max_retries=3)
    [result] = personal_pool.submit(job).wait(PATIENCE)
    assert (result.exit_code, lines("runs")) == (0, ["run", "run"])


def test_a_refusal_gives_htcondors_reason(personal_pool):
    with pytest.raises(SubmitError, match="/no/such/program"):
        personal_pool.submit({"executable": "/no/such/program"})


@pytest.mark.parametrize(
    "arguments",
    [
        {"description": {"arguments": "a\nqueue 100"}},
        {"description": {"a b": "c"}},
        {"description": "no-such.sub"},
        {"description": 5},
        *(
            {"count": 0},
            {"itemdata": []},
            {"itemdata": [{"a": 1}, {"b": 1}]},
            {"itemdata": ["a\nb"]},
        ),
    ],
    ids=repr,
)
def test_bad_descriptions_submit_nothing(personal_pool, arguments):
    with pytest.raises(OptionError):
        personal_pool.submit(**{"description": {"executable": "/bin/true"}, **arguments})
    assert personal_pool.schedd.query() == []


def test_a_job_gets_a_basic_path(personal_pool):
    [environment] = outputs(personal_pool.submit({"executable": "/usr/bin/env"}))
    assert "\nPATH=/usr/local/bin:/usr/bin:/bin:" in f"\n{environment}"


@pytest.mark.personal_pool(profile="strict")
def test_the_strict_profile_has_no_path_and_no_shared_files(personal_pool):
    write("data", "here")
    [environment] = outputs(personal_pool.submit({"executable": "/usr/bin/env"}))
    assert not any(line.startswith("PATH=") for line in environment.split())
    assert outputs(personal_pool.submit(shell_job("cat data"))) == [""]
    assert outputs(personal_pool.submit(shell_job("cat data", transfer_input_files="data"))) == [
        "here"
    ]
    with pytest.raises(JobUnmatchableError, match="shared file system"):
        outputs(personal_pool.submit(shell_job("true", should_transfer_files="NO")))


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("queue $(n)", ["0", "1"]),
        ("queue 1+1", ["0", "1"]),
        ("queue word in [1:] (a, b, c)", ["0 b", "1 c"]),
        ("queue word,n from (\na 1\nb 2\n)", ["0 a", "1 b"]),
    ],
)
def test_htcondor_reads_a_submit_objects_queue_statement(personal_pool, statement, words):
    description = bindings.htcondor().Submit(f"{ECHO}n = 2\n{statement}\n")
    assert outputs(personal_pool.submit(description)) == words


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_item_list_saved_on_windows(personal_pool, encoding):
    Path("words").write_text("a\nb\n", encoding, newline="\r\n")
    assert outputs(personal_pool.submit(write("job.sub", ECHO + "queue word from words"))) == [
        "0 a",
        "1 b",
    ]


def test_what_condor_submit_accepts_is_accepted_with_its_warnings(personal_pool):
    Path("job.sub").write_bytes(b"# caf\xe9\n" + ECHO.encode() + b"ouput = x\nqueue\n")
    jobs = personal_pool.submit("job.sub", macros={"word": "w"})
    assert (outputs(jobs), ["ouput" in warning for warning in jobs.warnings]) == (["0 w"], [True])
    assert personal_pool.submit(shell_job("true", output="o"), itemdata=["a"]).warnings[1:] == ()


@pytest.mark.parametrize(
    ("setting", "value", "said"),
    [
        ("SCHEDD.DENY_WRITE", "*", "DENIED"),
        ("SCHEDD.SEC_WRITE_AUTHENTICATION_METHODS", "KERBEROS", "queue manager"),
        ("MAX_JOBS_PER_OWNER", 1, "MAX_JOBS_PER_OWNER"),
    ],
)
def test_a_refusal_by_the_pool_does_not_blame_the_description(setting, value, said, new_pool):
    pool = new_pool(config={setting: value}).start()
    with pytest.raises(SubmitError, match=f"(?s)refused.*{said}.*limits or security settings"):
        pool.submit(shell_job("true"), count=2)


def test_items_reach_a_factorys_jobs_as_they_were_given(personal_pool):
    items = [{"a": " x  y", "b": "1,\t2"}, {"a": "", "b": "#"}]
    jobs = personal_pool.submit(shell_job("echo '[$(a)][$(b)]'", max_idle=5), itemdata=items)
    assert (outputs(jobs), jobs.warnings) == (["[ x  y][1,\t2]", "[][#]"], ())


def test_an_error_of_the_callers_own_code_stays_theirs(personal_pool):
    class Broken(io.StringIO):
        def read(self, size):
            raise ConnectionResetError

    before = set(personal_pool.local_dir.glob("jobs.d/*"))
    with pytest.raises(FileNotFoundError, match="missing"):
        personal_pool.submit(shell_job("true"), itemdata=map(Path.read_text, [Path("missing")]))
    with pytest.raises(ConnectionResetError):
        personal_pool.submit(Broken())
    assert set(personal_pool.local_dir.glob("jobs.d/*")) == before


@pytest.mark.parametrize("filler", ["\n", " ", "\t\n"])
def test_long_runs_of_blanks_are_read_to_their_end(filler):
    """A pattern that is quadratic in them would not finish before the suite's time limit."""
    blanks = filler * 10**6
    text = f"{blanks}\nqueue{blanks}x from{blanks}a{blanks}b\n"
    assert not is_a_dag(write("job.jdl", text))
    assert repair.Repairs(Path()).description(SubmitFile.read("job.jdl"), Path()) == text
    assert description.read(io.StringIO(text), None, None).file.text == text


@pytest.mark.personal_pool(job_env={"A": "a$$(b)$$$'$$", "B": "$(LOG) \"'"})
def test_job_env_arrives_as_it_was_given(personal_pool):
    jobs = personal_pool.submit({"executable": "/usr/bin/printenv", "arguments": "A B"})
    assert outputs(jobs) == ["a$$(b)$$$'$$\n$(LOG) \"'"]


@pytest.mark.parametrize("source", ["words", "(\na\n\nb\n \n)"])
def test_blank_lines_among_items_queue_no_job(personal_pool, source):
    write("words", "a\n\nb\n \n")
    jobs = personal_pool.submit(write("job.sub", f"{ECHO}queue word from {source}\n"))
    assert outputs(jobs) == ["0 a", "1 b"]
    assert ["2 blank lines" in warning for warning in jobs.warnings] == [True]
