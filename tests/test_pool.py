"""PersonalPool as a replacement for htcondor2.personal."""

import gc
import inspect
import os
import subprocess
import sys
import threading

import pytest

from personalpool import NotRunningError, OptionError, PersonalPool, SetCondorConfig
from personalpool import PersonalPoolState as State
from personalpool.htcondor import bindings

from support import PATIENCE, eventually


def test_it_has_the_whole_api_of_htcondor2_personal():
    bindings.htcondor()
    from htcondor2 import personal

    assert set(personal.PersonalPoolState.__members__) <= set(State.__members__)
    for theirs, ours in (
        (personal.PersonalPool, PersonalPool),
        (personal.SetCondorConfig, SetCondorConfig),
    ):
        for name, member in inspect.getmembers(theirs):
            if name == "__init__" or not name.startswith("_"):
                mine = getattr(ours, name)
                if callable(member):
                    wanted = inspect.signature(member).parameters.values()
                    have = list(inspect.signature(mine).parameters.values())[: len(wanted)]
                    assert [(p.name, p.default) for p in have] == [
                        (p.name, p.default) for p in wanted
                    ]


def test_a_life_passes_through_the_states(new_pool, left):
    pool = new_pool()
    assert (pool.state, pool.condor_master, dict(pool.who())) == (State.UNINITIALIZED, None, {})
    assert pool.initialize().state is State.INITIALIZED
    assert pool.start().start().state is State.READY
    master = pool.condor_master
    assert master.poll() is None
    assert pool.who()["MASTER_PID"] == master.pid == pool.status().pid
    assert "READY" in repr(pool)
    assert pool.stop().stop().state is State.STOPPED
    assert not left()
    assert master.wait() == 0
    assert pool.start().state is State.READY


def test_the_directory_has_the_layout_of_htcondor2_personal(new_pool):
    pool = new_pool().initialize()
    names = ("execute", "lock", "log", "run", "spool", "passwords", "tokens", "system_tokens")
    assert all(getattr(pool, f"{name}_dir").is_dir() for name in names)
    assert pool.get_config_val("SPOOL") == str(pool.spool_dir)
    assert pool.config_file == pool.local_dir / "condor_config"


def test_pools_live_under_home(home):
    assert PersonalPool(use_config=False).local_dir == home / ".condor/personal"
    assert PersonalPool(name="x", use_config=False).local_dir == home / ".condor/pools/x"


def test_the_old_exception_types_stay_catchable(new_pool):
    pool = new_pool().initialize()
    with pytest.raises(FileExistsError):
        new_pool().initialize(overwrite_config=False)
    with pytest.raises(KeyError):
        pool.get_config_val("NO_SUCH_KEY")
    assert pool.get_config_val("NO_SUCH_KEY", "fallback") == "fallback"


def test_an_edit_between_initialize_and_start_is_kept(new_pool):
    pool = new_pool().initialize()
    with pool.config_file.open("a") as config:
        config.write("NUM_CPUS = 7\n")
    assert pool.start().status().slots[0].cpus == 7


def test_a_temporary_pool_leaves_nothing_but_its_results(temp_dir, home, left):
    before = dict(os.environ)
    with PersonalPool.temporary() as pool:
        assert os.environ["CONDOR_CONFIG"] == str(pool.config_file)
        result = pool.run_job(["seq", "100000"])
        [submitted] = pool.submit({"executable": "/bin/echo", "arguments": "hi"}).wait(PATIENCE)
    assert (left(), list(temp_dir.iterdir()), list(home.iterdir())) == ({}, [], [])
    assert dict(os.environ) == before
    assert pool.state is State.STOPPED
    assert (result.stdout.split()[-1], result.ad["ExitCode"]) == ("100000", 0)
    assert (submitted.stdout, submitted.ad["Cmd"]) == ("hi\n", "/bin/echo")


def test_run_command_and_env_reach_the_pool(personal_pool):
    assert personal_pool.run_command(["condor_config_val", "LOG"]).stdout == str(
        personal_pool.log_dir
    )
    code = "import htcondor2; print(htcondor2.Schedd().query())"
    assert subprocess.check_output([sys.executable, "-c", code], env=personal_pool.env()) == b"[]\n"


def test_a_detached_pool_stops_only_by_force(new_pool):
    pool = new_pool(detach=True).start()
    assert pool.stop().state is State.READY
    assert pool.stop(force=True).state is State.STOPPED


def test_attach_writes_nothing_and_with_stops_the_pool(new_pool):
    pool = new_pool().start()
    files = (pool.config_file, pool.local_dir / "pool.json", pool.run_dir / "state.json")
    before = [file.stat() for file in files]
    with PersonalPool.attach(pool.local_dir) as attached:
        assert [file.stat().st_mtime_ns for file in files] == [stat.st_mtime_ns for stat in before]
        assert attached.run_job(["echo", "hi"]).stdout == "hi\n"
    assert pool.state is State.STOPPED


def test_attach_needs_a_running_pool(tmp_path):
    with pytest.raises(NotRunningError, match="pool up"):
        PersonalPool.attach(tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_a_pool_outlives_its_object_and_the_thread_that_started_it(tmp_path, new_pool):
    thread = threading.Thread(target=PersonalPool(tmp_path / "pool", use_config=False).start)
    thread.start()
    thread.join()
    del thread
    gc.collect()
    assert new_pool().run_job(["echo", "hi"]).stdout == "hi\n"


def test_restart_changes_options_and_keeps_the_rest(new_pool):
    pool = new_pool(cpus=3, memory="1G").start()
    [slot] = pool.restart(cpus=5).status().slots
    assert (slot.cpus, slot.memory_mb) == (5, 1024)
    with pytest.raises(OptionError, match="cannot change name"):
        pool.restart(name="other")


def test_the_state_follows_what_others_do(new_pool, cli):
    pool = new_pool().start()
    cli("down", "-d", pool.local_dir)
    eventually(lambda: pool.state is State.STOPPED)
    with pytest.raises(NotRunningError):
        pool.run_job(["true"])


def test_wait_for_slots_counts_them(new_pool):
    static = {"NUM_SLOTS_TYPE_1": 3, "SLOT_TYPE_1": "cpus=1", "SLOT_TYPE_1_PARTITIONABLE": False}
    pool = new_pool(cpus=3, config=static).start()
    assert len(pool.wait_for_slots(3, timeout=0)) == 3  # ready means every slot
    with pytest.raises(TimeoutError, match="3 of 4 slots"):
        pool.wait_for_slots(4, timeout=0.2)


def test_a_program_neither_gets_nor_erases_the_config_that_a_pool_was_given(new_pool):
    def remembered():
        pool = PersonalPool.open("pool").initialize()
        return [pool.get_config_val(key, "") for key in ("COLOUR", "SHAPE")]

    new_pool(config={"SHAPE": "square"}).start().stop()
    new_pool(config={"SHAPE": "round"}).start().stop()
    assert remembered() == ["", "round"]
    PersonalPool.open("pool", raw_config="COLOUR = red").start().stop()
    with new_pool(raw_config="SHAPE = oval") as pool:
        assert pool.get_config_val("COLOUR", "") == ""
    assert remembered() == ["red", "round"]
