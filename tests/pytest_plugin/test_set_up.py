"""Which pool a test and its set-up get, and which jobs they see there."""

from support import PATIENCE

TESTS = """
import os, subprocess, unittest
import pytest

HELD = {"executable": "/bin/true", "hold": "true"}
set_ups, tear_downs = [], []

def setting(name):
    return subprocess.check_output(["condor_config_val", name], text=True).strip()

@pytest.mark.personal_pool(config={"A": "mark", "B": "mark"})
class TestUnittest(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        import htcondor2
        cls.schedd = htcondor2.Schedd()
        cls.schedd.submit(htcondor2.Submit(HELD))
        set_ups.append(os.environ["CONDOR_CONFIG"])

    @classmethod
    def tearDownClass(cls):
        tear_downs.append((os.environ["CONDOR_CONFIG"], len(cls.schedd.query())))

    def test_1_leaves_a_job(self):
        import htcondor2
        self.schedd.submit(htcondor2.Submit(HELD))

    def test_2_finds_only_the_job_of_the_class_and_harms_the_pool(self):
        assert (len(self.schedd.query()), len(set_ups)) == (1, 1)
        subprocess.run(["condor_drain", "slot1@localhost"], check=True)

    def test_3_is_set_up_again_in_the_new_pool(self):
        assert set_ups[1:] == [os.environ["CONDOR_CONFIG"]] != set_ups[:1]

@pytest.mark.personal_pool(config={"A": "mark", "B": "mark"})
@pytest.mark.parametrize("personal_pool", [{}, {"config": {"B": "own"}}, "23"], indirect=True)
class TestMatrix:
    def setup_class(cls):
        cls.of_class = setting("B")

    def setup_method(self):
        self.of_method = setting("B")

    def test_has_its_options(self, personal_pool, request):
        wanted = "own" if request.node.callspec.params["personal_pool"] else "mark"
        assert [setting("B"), self.of_class, self.of_method] == [wanted] * 3
        assert setting("A") == "mark"
        assert personal_pool.schedd.query() == []

def test_each_set_up_was_torn_down_in_its_own_pool():
    assert tear_downs == [(config, 1) for config in set_ups]
    assert os.environ.get("CONDOR_CONFIG") not in set_ups

@pytest.fixture(scope="module")
def wide(personal_pool_factory):
    pool = personal_pool_factory()
    pool.submit(HELD)
    return pool

@pytest.fixture
def job(wide):
    return wide.submit(HELD)

@pytest.mark.parametrize("personal_pool_factory", [{"cpus": 77}], indirect=True)
@pytest.mark.parametrize("round", range(2))
def test_sees_its_own_jobs_in_a_wider_pool(wide, job, round):
    assert wide.submit(HELD).ids == wide.jobs().ids[1:]
    assert job.ids == wide.jobs().ids[:1]
    assert (wide.get_config_val("NUM_CPUS"), len(wide.schedd.query())) == ("77", 3 + 2 * round)
"""


def test_a_test_and_its_set_up_get_the_pool_that_was_asked_for(pytester, temp_dir, monkeypatch):
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    pytester.makepyfile(test_it=TESTS)
    result = pytester.runpytest_subprocess(timeout=3 * PATIENCE)
    result.assert_outcomes(passed=8, errors=1, warnings=0)
    assert "The parameter '23' holds no options" in result.stdout.str()
