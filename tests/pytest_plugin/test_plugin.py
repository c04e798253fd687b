import re
import signal
import sys
from pathlib import Path

import pytest

from personalpool import PersonalPool

from support import PATIENCE, eventually, lines, random_tests, shell_job

HEAD = """
import os, subprocess, sys, time
import pytest

SLEEP = {"executable": "/bin/sleep", "arguments": "600"}
seen = []
"""


@pytest.fixture
def run(pytester, temp_dir, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)

    def run(tests, *args, passed=0, **outcomes):
        pytester.makepyfile(test_it=HEAD + "if True:" + tests)
        result = pytester.runpytest_subprocess(*args, timeout=3 * PATIENCE)
        result.assert_outcomes(passed=passed, warnings=0, **outcomes)
        return result.stdout.str()

    return run


def test_tests_share_one_pool_which_is_empty_and_active_only_meanwhile(run, temp_dir):
    tests = """
    @pytest.mark.parametrize("round", range(3))
    def test_uses_it(personal_pool, round):
        import htcondor2
        seen.append(personal_pool.condor_master.pid)
        assert len(set(seen)) == 1
        assert htcondor2.Schedd().query() == []
        assert subprocess.check_output(["condor_q", "-af", "ProcId"]) == b""
        htcondor2.Schedd().submit(htcondor2.Submit({**SLEEP, "hold": "true"}))
        personal_pool.submit({**SLEEP, "request_cpus": 3}).wait_for("running", 60)

    test_uses_it = pytest.mark.personal_pool(cpus=3)(test_uses_it)

    @pytest.mark.personal_pool(cpus=3)
    def test_names_no_fixture(monkeypatch):
        assert subprocess.check_output(["condor_q", "-af", "ProcId"]) == b""

    def test_patches_before_it(monkeypatch, personal_pool):
        monkeypatch.setenv("PATH", "/opt/fake", prepend=":")
        monkeypatch.delenv("CONDOR_CONFIG")

    def test_does_not():
        assert "CONDOR_CONFIG" not in os.environ and "tools.d" not in os.environ["PATH"]

    @pytest.fixture(autouse=True)
    def no_machine_config(request):
        if request.node.get_closest_marker("personal_pool"):
            os.environ.pop("CONDOR_CONFIG", None)
    """
    run(tests, passed=6)
    assert not list(temp_dir.iterdir())


def test_a_broken_pool_is_replaced(run):
    tests = """
    @pytest.mark.parametrize("harm", [
        "pool.stop()", "pool.kill()", "pool.condor_master.send_signal(19)", "pool.restart()", "",
    ])
    def test_it(personal_pool, harm):
        assert personal_pool.local_dir not in seen
        seen.append(personal_pool.local_dir)
        personal_pool.run_job(["true"], check=True)
        exec(harm, {"pool": personal_pool})
    """
    run(tests, passed=5)


def test_marks_and_the_factory(run):
    tests = """
    @pytest.mark.personal_pool(cpus=64, config={"A": 1, "B": 2})
    def test_first(personal_pool):
        assert personal_pool.status().slots[0].cpus == 64
        seen.append(personal_pool)

    def test_unmarked(personal_pool):
        assert personal_pool not in seen

    @pytest.mark.personal_pool(config={"B": 2, "A": 1}, cpus=64)
    def test_equal_options(personal_pool):
        assert seen == [personal_pool]

    @pytest.fixture(scope="module")
    def wide(personal_pool_factory):
        return personal_pool_factory(cpus=9)

    def test_factory(wide, personal_pool_factory):
        seen[:] = [wide, personal_pool_factory()]

    def test_after(wide):
        assert [pool.state.name for pool in seen] == ["READY", "STOPPED"]

    @pytest.mark.personal_pool(memory="lots")
    def test_bad_mark(personal_pool):
        pass
    """
    assert "'lots' is not a size" in run(tests, passed=5, errors=1)


def test_a_failure_reports_its_own_jobs_and_problems(run):
    tests = """
    def test_earlier(personal_pool):
        personal_pool.run_job(["sh", "-c", "echo EARLIER | tr A-Z a-z >&2"])

    def test_it(personal_pool):
        result = personal_pool.run_job(["sh", "-c", "echo OOPS | tr A-Z a-z >&2; exit 3"])
        personal_pool.start_job(["sh", "-c", "echo WAITING | tr A-Z a-z; touch up; sleep 600"])
        personal_pool.submit({**SLEEP, "request_cpus": 999}).remove()
        while not os.path.exists("up"):
            time.sleep(0.05)
        missing = {"transfer_input_files": "/no/such", "should_transfer_files": "YES"}
        personal_pool.submit({**SLEEP, **missing, "skip_filechecks": True}).wait(60)
    """
    section = run(tests, "--junitxml=j.xml", passed=1, failed=1).partition("- HTCondor pool -")[2]
    assert "stderr: oops" in Path("j.xml").read_text()
    assert re.search(r"running: .*\n  stdout: waiting\n  command: .*\n  machine: slot1_", section)
    assert re.search(r"removed: .*by user.*\n  It could never run: it requests 999 cpus", section)
    assert re.search(r"Job 5\.0 held: .*/no/such", section)
    assert "Job 2.0 completed, exit code 3\n  stderr: oops" in section
    assert "Problems in the logs" in section
    assert "earlier" not in section
    assert Path(re.search(r"Logs are kept in (\S+)", section)[1], "SchedLog").exists()


def test_a_junit_file_holds_no_secret(run, monkeypatch):
    monkeypatch.setenv("CI_PASSWORD", "inherited-9")
    tests = """
    def test_it(personal_pool):
        script = "echo $CI_PASSWORD $API_TOKEN >&2; exit 1"
        job = {"executable": "/bin/sh", "arguments": ["-c", script], "error": "err"}
        personal_pool.submit({**job, "environment": "API_TOKEN=" + "given" * 2}).wait(60)
        try:
            personal_pool.run_job(["sh", "-c", script], check=True)
        except Exception as error:
            raise RuntimeError("The step failed.") from error
    """
    run(tests, "--junitxml=j.xml", failed=1)
    junit = Path("j.xml").read_text()
    assert junit.count("stderr: &lt;secret&gt;") == 2
    assert [secret for secret in ("inherited-9", "givengiven") if secret in junit] == []


def test_flags_win_over_ini_options(run, pytester, runtime, monkeypatch):
    monkeypatch.delenv("PERSONALPOOL_RUNTIME")
    pytester.makeini(f"""
        [pytest]
        personal_pool_runtime = {runtime.root}
        personal_pool_profile = strict
        personal_pool_keep = true
        personal_pool_config =
            A = ini
            B = ini
    """)
    tests = """
    def test_it(personal_pool):
        keys = ("A", "B", "JOB_RENICE_INCREMENT")
        assert [personal_pool.get_config_val(key) for key in keys] == ["ini", "flag", "19"]
    """
    said = run(tests, "--personal-pool-profile=desktop", "--personal-pool-config=B=flag", passed=1)
    assert Path(re.search(r"kept (\S+)", said)[1], "log/MasterLog").exists()


def test_a_reused_pool_stays_up_and_keeps_other_jobs(run, cli):
    tests = """
    def test_it(personal_pool):
        personal_pool.submit(SLEEP).wait_for("running", 60)
    """
    pool = PersonalPool(name="dev", use_config=False)
    try:
        run(tests, "--personal-pool-reuse=dev", passed=1)
        pid, mine = pool.condor_master.pid, pool.submit(shell_job("true", hold=True))
        run(tests, "--personal-pool-reuse=dev", passed=1)
        assert pool.condor_master.pid == pid
        assert [ad["ClusterId"] for ad in pool.schedd.query()] == [mine.cluster]
    finally:
        pool.stop(force=True)


def test_each_xdist_worker_has_one_pool(run):
    tests = """
    @pytest.mark.parametrize("round", range(4))
    def test_it(personal_pool, round):
        with open("pools", "a") as file:
            print(os.environ["PYTEST_XDIST_WORKER"], personal_pool.local_dir, file=file)
    """
    run(tests, "-n", "2", passed=4)
    pairs = set(lines("pools"))
    assert len(pairs) == len({pair.split()[1] for pair in pairs}) == 2


def test_a_run_without_the_fixture_imports_nothing_of_the_product(run):
    tests = """
    def test_it():
        ours = ("personalpool", "htcondor", "classad")
        loaded = [name for name in sys.modules if name.startswith(ours)]
        assert sorted(loaded) == ["personalpool", "personalpool.pytest_plugin"]
    """
    run(tests, passed=1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize("workers", ["0", "1"])
def test_an_interrupted_run_leaves_nothing(number, workers, pytester, programs, left, temp_dir):
    pytester.makepyfile(f"""{HEAD}
def test_it(personal_pool):
    personal_pool.submit(SLEEP).wait_for("running", 60)
    open("begun", "w").close()
    time.sleep(600)
""")
    child = programs.start(
        [sys.executable, "-m", "pytest", "-n", workers, f"--basetemp={pytester.path}/t"]
    )
    eventually(Path("begun").exists)
    child.send_signal(number)
    child.wait(PATIENCE)
    eventually(lambda: not left())
    assert not list(temp_dir.iterdir())


@pytest.mark.parametrize(
    "patch",
    [
        "freezegun.freeze_time('2020-01-01 00:00:00.5')",
        "time_machine.travel(0.5, tick=False)",
        "mock.patch('subprocess.Popen')",
        "mock.patch('time.sleep', side_effect=AssertionError)",
    ],
)
def test_mocks_of_time_and_subprocess_do_not_reach_the_pool(patch, run):
    tests = f"""
    import freezegun, time_machine, personalpool
    from unittest import mock

    @pytest.fixture(autouse=True, scope="session")
    def mocked():
        with {patch}:
            yield

    @pytest.mark.parametrize("round", range(2))
    def test_it(personal_pool, round):
        assert personal_pool.jobs().ids == [] and personal_pool.run_job(["echo"]).stdout == "\\n"
        with pytest.raises(personalpool.JobTimeoutError):
            personal_pool.run_job(["sleep", "600"], timeout=1)
        personal_pool.submit(SLEEP)
    """
    run(tests, passed=2)


def test_what_a_test_does_to_the_pool_does_not_reach_the_next(run):
    tests = """
    AD = 'MyType = "Generic"\\nName = "mine"'

    @pytest.mark.parametrize("harm", [
        "tool('condor_drain', 'slot1@localhost')",
        "tool('condor_qusers', '-disable', pool.owner + '@personalpool')",
        "tool('condor_off', '-peaceful', '-daemon', 'schedd')",
        "tool('condor_userprio', '-setceiling', pool.owner + '@personalpool', '0')",
        "open('ad', 'w').write(AD); tool('condor_advertise', 'UPDATE_AD_GENERIC', 'ad')",
        "seen.append(pool.frozen('negotiator')); seen[-1].__enter__()",
        "",
    ])
    def test_it(personal_pool, harm):
        personal_pool.run_job(["true"], timeout=60, check=True)
        assert personal_pool.collector.query(constraint='Name == "mine"') == []
        tool = lambda *command: personal_pool.run_command(command, check=True)
        exec(harm, {"pool": personal_pool, "tool": tool, "seen": seen, "AD": AD})
    """
    run(tests, passed=7)


def test_under_exec_an_unmarked_test_has_the_outer_pool_or_is_told(pytester, cli, temp_dir):
    pytester.makepyfile(f"""{HEAD}
import htcondor2
SCHEDD = htcondor2.Schedd()

@pytest.mark.parametrize("round", range(2))
def test_sees_the_job(personal_pool, round):
    SCHEDD.submit(htcondor2.Submit({{"executable": "/bin/false"}}))
    assert [result.exit_code for result in personal_pool.jobs().wait(60)] == [1]

def test_harms_it(personal_pool):
    personal_pool.restart()

def test_after_that(personal_pool):
    assert personal_pool.run_job("true").succeeded
""")
    said = cli("exec", "--temp", "--", sys.executable, "-m", "pytest", "--basetemp=t").stdout
    assert "4 passed, 1 warning" in said
    assert "a test has changed or harmed it" in said
    assert not list(temp_dir.iterdir())


@pytest.mark.slow
def test_each_of_some_random_tests_starts_clean(run):
    """`benchmarks/clean_slate.py` runs many more."""
    run(random_tests.module(count=24, seed=1), passed=24)
