"""The process's own config, and the stock bindings."""

import importlib.metadata
import os

import pytest

from personalpool import ConfigError, PersonalPool, SetCondorConfig
from personalpool.htcondor import bindings

from support import PATIENCE, write


def test_nested_blocks_restore_everything_exactly(monkeypatch):
    htcondor = bindings.htcondor()
    monkeypatch.setenv("_CONDOR_STRAY", "1")
    htcondor.param.update({"MY_OWN": "kept", "UPDATE_INTERVAL": "77"})
    random = {"PERIODIC_CHECKPOINT": None}  # differs at each look
    before = dict(os.environ), dict(htcondor.param) | random
    with PersonalPool.temporary(cpus=3) as outer:
        inside = dict(os.environ)
        with PersonalPool.temporary(cpus=5):
            assert htcondor.Collector().query(constraint="Cpus == 5")
        assert dict(os.environ) == inside
        assert htcondor.Collector().query(constraint="Cpus == 3")
        assert htcondor.param["LOG"] == str(outer.log_dir)
    assert (dict(os.environ), dict(htcondor.param) | random) == before


def test_set_condor_config_refuses_a_file_that_would_end_the_interpreter():
    param = bindings.htcondor().param
    with SetCondorConfig(write("good", "NETWORK_HOSTNAME = localhost\nCOLOUR = red\n")):
        with pytest.raises(ConfigError):
            SetCondorConfig(write("bad", "this is no setting\n")).set()
        assert param["COLOUR"] == "red"
    assert "CONDOR_CONFIG" not in os.environ


@pytest.mark.parametrize("use_config", [True, False])
@pytest.mark.parametrize("first", ["import htcondor2", "pass"])
def test_stock_objects_work_in_a_new_process_with_two_pools(first, use_config, programs):
    child = programs.python(f"""
        {first}
        pools = [PersonalPool(name, use_config={use_config}).start() for name in "ab"]
        schedds = [pool.schedd for pool in pools]
        import htcondor2
        for pool, schedd in zip(pools, schedds):
            assert type(schedd) is htcondor2.Schedd and type(pool.collector) is htcondor2.Collector
            job = dict(executable="/bin/true", log=pool.local_dir.name + ".log")
            schedd.submit(htcondor2.Submit(job))
            events = htcondor2.JobEventLog(job["log"]).events(stop_after={PATIENCE})
            print(next(event["ReturnValue"] for event in events if "ReturnValue" in event))
            print(len(pool.collector.query(htcondor2.AdType.Schedd)))
    """)
    stdout, stderr = child.communicate(timeout=2 * PATIENCE)
    assert (stdout, child.returncode) == ("0\n1\n0\n1\n", 0), stderr


@pytest.mark.parametrize("config", [None, "this is no setting\n"])
def test_reading_an_ad_leaves_the_environment_and_the_interpreter_alone(config, programs):
    env = os.environ | ({"CONDOR_CONFIG": str(write("bad", config))} if config else {})
    code = """
        before = dict(os.environ)
        pool = PersonalPool.temporary(use_config=False).start()
        print(pool.run_job(["true"]).ad["ExitCode"], os.environ == before)
    """
    assert programs.python(code, env=env).communicate(timeout=PATIENCE) == ("0 True\n", "")


def test_the_first_bindings_follow_a_block_too(programs):
    if int(bindings.installed_version()[:2]) >= 25:
        pytest.skip("this wheel has only htcondor2")
    machine = write("machine.conf", "NETWORK_HOSTNAME = localhost\nCOLOUR = red\n")
    code = """
        import htcondor
        htcondor.param["MY_OWN"] = "kept"
        with PersonalPool.temporary() as pool:
            htcondor.Schedd().submit(htcondor.Submit({"executable": "/bin/true", "hold": "true"}))
            print(pool.status().jobs["held"], htcondor.param.get("COLOUR"))
        print(htcondor.param["COLOUR"], htcondor.param["MY_OWN"])
    """
    child = programs.python(code, env=os.environ | {"CONDOR_CONFIG": str(machine)})
    assert child.communicate(timeout=PATIENCE)[0] == "1 None\nred kept\n"


def test_the_version_of_the_bindings_is_that_of_their_package():
    assert bindings.installed_version() == importlib.metadata.version("htcondor")
