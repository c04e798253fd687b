"""No test that has a pool reaches the machine's own HTCondor, which another pool plays here."""

import pytest

from personalpool.htcondor import bindings

from support import PATIENCE, shell_job

BINDINGS = ["htcondor2", *(["htcondor"] if int(bindings.installed_version()[:2]) < 25 else [])]

LIBRARY = """
import os
import BINDINGS as htcondor
from BINDINGS import send_command

schedd, collector = htcondor.Schedd(), htcondor.Collector()
startd, negotiator = htcondor.Startd(), htcondor.Negotiator()
location = collector.locate(htcondor.DaemonTypes.Schedd)
[ad] = collector.query(htcondor.AdTypes.Schedd)
credd = htcondor.Credd(location)
bound_act = schedd.act
ENV = dict(os.environ)
REMOVE = (htcondor.JobAction.Remove, "true")
"""

TESTS = """
import multiprocessing, os, shutil, subprocess
import pytest
from library import *

PRINT = ["sh", "-c", "echo $CONDOR_CONFIG $_CONDOR_SITE_SETTING"]
kept = {}

def is_stopped(remedy):
    return pytest.raises(pytest.fail.Exception, match=remedy)

def finds_no_schedd():
    with is_stopped("use_config"):
        htcondor.Schedd().act(*REMOVE)
    done = subprocess.run(["condor_rm", "-all"], capture_output=True, text=True, env=ENV)
    assert done.returncode and "No pool of this test is active" in done.stderr

def config_in_a_forkserver():
    with multiprocessing.get_context("forkserver").Pool(1) as workers:
        return workers.apply(os.getenv, ["CONDOR_CONFIG"])

@pytest.fixture(scope="session")
def shared_tidy():
    finds_no_schedd()
    yield
    finds_no_schedd()

@pytest.fixture
def tidy():
    finds_no_schedd()
    yield
    finds_no_schedd()

@pytest.fixture(scope="session")
def of_the_machine():
    yield
    assert len(htcondor.Schedd().query()) == 1

def test_without_a_pool(shared_tidy, of_the_machine):
    assert len(schedd.query()) == len(htcondor.Schedd().query()) == 1
    assert config_in_a_forkserver() == ENV["CONDOR_CONFIG"]
    kept.update(schedd=htcondor.Schedd(), ad=collector.locate(htcondor.DaemonTypes.Schedd))

@pytest.mark.personal_pool
def test_fixtures(tidy, shared_tidy):
    assert htcondor.Schedd().query() == []

def test_objects(personal_pool):
    uses = [
        lambda: schedd.act(*REMOVE),
        lambda: collector.query(),
        lambda: startd.drainJobs(),
        lambda: negotiator.resetAllUsage(),
        lambda: credd.query_password(),
        lambda: htcondor.Schedd(location),
        lambda: htcondor.RemoteParam(ad),
        lambda: send_command(ad, htcondor.DaemonCommands.Reconfig),
        lambda: kept.get("schedd", schedd).act(*REMOVE),
        lambda: htcondor.Schedd(kept.get("ad", ad)),
    ]
    if htcondor.__name__ == "htcondor2":
        uses.append(lambda: bound_act(*REMOVE))
    for use in uses:
        with is_stopped("pool exec --temp"):
            use()

def test_children(personal_pool):
    config = str(personal_pool.config_file)
    for env in (None, ENV, {"PATH": os.defpath}):
        assert subprocess.check_output(PRINT, env=env, text=True).split() == [config]
    write = ["sh", "-c", "echo $CONDOR_CONFIG > config"]
    os.waitpid(os.posix_spawnp("sh", write, ENV), 0)
    assert open("config").read().strip() == config
    assert config_in_a_forkserver() == config

def test_a_job(personal_pool):
    job = {"executable": shutil.which("condor_config_val"), "arguments": "LOCAL_DIR", "output": "o"}
    job["error"] = "e"
    [result] = personal_pool.submit(job).wait(60)
    assert (result.stdout, result.stderr) == ("/nonexistent\\n", "")

def test_what_it_names(personal_pool):
    named = htcondor.Collector(os.environ["MACHINE_COLLECTOR"])
    assert len(htcondor.Schedd(named.locateAll(htcondor.DaemonTypes.Schedd)[0]).query()) == 1
    env = os.environ | {"CONDOR_CONFIG": ENV["CONDOR_CONFIG"]}
    assert subprocess.check_output(["condor_q", "-af", "ProcId"], env=env) == b"0\\n"

class TestFactory:
    @pytest.fixture(scope="class")
    def active(self, personal_pool_factory):
        pool = personal_pool_factory()
        finds_no_schedd()
        with pool.use_config():
            yield htcondor.Schedd()

    @pytest.mark.parametrize("round", range(2))
    def test_a_fixtures_pool_stays_active(self, active, round):
        assert active.query() == htcondor.Schedd().query() == []

def test_without_a_pool_again():
    assert {name: os.environ.get(name) for name in ENV if "CONDOR" in name or name == "PATH"} == {
        name: ENV[name] for name in ENV if "CONDOR" in name or name == "PATH"
    }
    assert len(schedd.query()) == len(htcondor.Schedd().query()) == 1

def test_asks_late(request):
    request.getfixturevalue("personal_pool")
    with is_stopped("pool exec --temp"):
        schedd.act(*REMOVE)
"""


@pytest.mark.parametrize("workers", ["0", "1"])
@pytest.mark.parametrize("module", BINDINGS)
def test_the_machines_job_survives(module, workers, personal_pool, pytester, monkeypatch):
    personal_pool.submit(shell_job("true", hold=True))
    address = personal_pool.collector.query(bindings.htcondor().AdType.Collector)[0]["MyAddress"]
    monkeypatch.setenv("MACHINE_COLLECTOR", address)
    monkeypatch.setenv("_CONDOR_SITE_SETTING", "1")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    pytester.makepyfile(library=LIBRARY.replace("BINDINGS", module), test_it=TESTS)
    result = pytester.runpytest_subprocess("-n", workers, timeout=3 * PATIENCE)
    result.assert_outcomes(passed=10)
    assert personal_pool.status().jobs["held"] == 1


def test_the_clean_up_after_ctrl_c_is_blocked_too(personal_pool, pytester, temp_dir):
    personal_pool.submit(shell_job("true", hold=True))
    pytester.makepyfile("""
        import subprocess, pytest

        @pytest.fixture
        def tidy():
            yield
            print("exit status", subprocess.run(["condor_rm", "-all"]).returncode)

        def test_it(tidy, personal_pool_factory):
            raise KeyboardInterrupt
    """)
    assert "exit status 1" in pytester.runpytest_subprocess("-s", timeout=PATIENCE).stdout.str()
    assert personal_pool.status().jobs["held"] == 1
