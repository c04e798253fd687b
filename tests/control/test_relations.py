"""Who may do what to a pool, and that a refusal changes nothing."""

import os
import shutil
import sys
from pathlib import Path

import pytest

import personalpool
from personalpool import AlreadyRunningError, ConfigError, PersonalPool, PoolInUseError, list_pools
from personalpool import PersonalPoolState as State

from support import PATIENCE, eventually, gated_job, lines, shell_job, write


def test_a_refused_restart_changes_nothing(new_pool):
    owner, bystander = new_pool(cpus=1).start(), new_pool()
    worker, pid = owner.add_worker(cpus=1), owner.condor_master.pid
    for pool in (owner, bystander):
        with pytest.raises(ConfigError):
            pool.restart(raw_config="no setting")
    bystander.stop()
    assert (owner.state, worker.state, owner.condor_master.pid) == (State.READY, State.READY, pid)
    assert (owner.owned, bystander.owned) == (True, False)


def test_only_its_owner_clears_a_pools_failure(new_pool):
    owner = new_pool().start()
    owner.condor_master.kill()
    eventually(lambda: owner.state is State.FAILED)
    assert "signal 9" in new_pool().stop().status().reason
    assert owner.stop().state is State.STOPPED


def test_whoever_starts_a_pool_owns_it_also_after_attaching(new_pool, programs, left):
    new_pool(detach=True).start()
    child = programs.python("print(PersonalPool.attach('pool').stop().start().owned); os._exit(0)")
    assert child.communicate(timeout=PATIENCE) == ("True\n", "")
    eventually(lambda: not left(), 20)


def test_a_pool_that_a_bystander_restarts_outlives_it(new_pool, programs):
    pool = new_pool(detach=True).start()
    child = programs.python("print(PersonalPool.open('pool').restart().owned)")
    assert child.communicate(timeout=PATIENCE) == ("False\n", "")
    assert pool.run_job(["true"]).returncode == 0


def test_exist_ok_accepts_only_the_same_options(new_pool):
    new_pool(cpus=3).start()
    assert not new_pool(cpus=3).start(exist_ok=True).owned
    with pytest.raises(AlreadyRunningError, match="cpus: 3 now, 4 asked"):
        new_pool(cpus=4).start(exist_ok=True)


def test_a_detached_pool_survives_a_crash_after_its_installation_is_gone(new_pool, programs):
    pool, package = new_pool(), Path(personalpool.__file__).parent
    shutil.copytree(package, "site/personalpool")
    Path("site/python").symlink_to(os.path.realpath(sys.executable))
    code = "from personalpool import PersonalPool; PersonalPool.open('pool', detach=True).start()"
    env = os.environ | {"PYTHONPATH": os.path.abspath("site")}
    assert programs.start([os.path.abspath("site/python"), "-c", code], env=env).wait(PATIENCE) == 0
    shutil.rmtree("site")
    pool.condor_master.kill()
    eventually(lambda: pool.status().restarts and pool.state is not State.STARTING)
    assert (pool.status().healthy, pool.status().restarts) == (True, 1)


def test_python_drains_lists_reads_logs_and_deletes(new_pool):
    pool = PersonalPool.open(name="x").start()
    jobs = gated_job(pool)
    pool.submit(shell_job("true", hold=True))
    assert [(each.name, each.jobs["total"]) for each in list_pools()] == [("x", 2)]
    assert {record.daemon for record in pool.logs("schedd")} == {"schedd"}
    write("gate", "")
    pool.stop(drain=True)
    assert (jobs.wait(0)[0].stdout, lines("runs")) == ("done\n", ["run"])
    with pytest.raises(PoolInUseError, match="has 1 job"):
        pool.delete()
    pool.delete(force=True)
    assert list_pools() == []


def test_a_kept_temporary_pool_survives_its_owners_death(programs, temp_dir, left):
    programs.python("PersonalPool.temporary().start().keep(); os._exit(0)").wait(PATIENCE)
    eventually(lambda: not left(), 20)
    assert len(list(temp_dir.glob("*/log/MasterLog"))) == 1


def test_a_forked_child_may_use_the_pool_in_a_block(programs):
    owner = programs.python("""
        with PersonalPool("pool") as pool:
            if os.fork() == 0:
                with pool:
                    print(pool.run_job(["echo", "child"]).stdout, end="")
                os._exit(0)
            os.wait()
            print(pool.state.name)
    """)
    assert owner.communicate(timeout=PATIENCE) == ("child\nREADY\n", "")


def test_an_owner_does_not_own_the_next_life(new_pool, cli):
    pool = new_pool().start()
    cli("restart", "-d", "pool")
    assert (pool.owned, pool.restart().owned) == (False, False)


def test_a_refusal_leaves_a_pool_at_rest_as_it_was(new_pool):
    pool = new_pool().start()
    pool.submit(shell_job("true", hold=True))
    pool.kill()
    config = pool.config_file.read_text()
    with pytest.raises(ConfigError):
        new_pool().restart(raw_config="no setting")
    with pytest.raises(ConfigError):
        new_pool(config={"SPOOL": "/missing"}).start()
    assert (pool.state, pool.config_file.read_text()) == (State.FAILED, config)
    with pytest.raises(PoolInUseError, match="has 1 job"):
        new_pool(config={"SPOOL": "/missing"}).initialize().delete()


def test_deleting_a_temporary_pool_overrules_keeping_it(temp_dir):
    pool = PersonalPool.temporary().keep().start()
    pool.delete(force=True)
    assert (pool.state, list(temp_dir.iterdir())) == (State.STOPPED, [])
