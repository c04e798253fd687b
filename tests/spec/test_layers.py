import pytest

from personalpool import OptionError, PersonalPool
from personalpool.spec import profiles

from support import write


def test_later_layers_win(new_pool):
    profile = write("mine.conf", "NUM_CPUS = 1\nMEMORY = 1\nDISK = 1\nMachineMaxVacateTime = 1\n")
    pool = new_pool(
        profile=profile, cpus=2, memory=2, config={"MEMORY": 3, "DISK": 3}, raw_config="DISK = 4"
    )
    keys = ("MachineMaxVacateTime", "NUM_CPUS", "MEMORY", "DISK")
    assert [pool.get_config_val(key) for key in keys] == ["1", "2", "3", "4"]


def test_a_layer_that_ends_in_a_backslash_leaves_the_next_alone(new_pool):
    pool = new_pool(profile=write("mine.conf", "A = 1 \\"), cpus=5)
    assert pool.get_config_val("NUM_CPUS") == "5"


@pytest.mark.parametrize("name", profiles.names())
def test_every_profile_runs_a_job(new_pool, name):
    pool = new_pool(profile=name).start()
    job = {"executable": "/bin/echo", "arguments": "hi", "accounting_group": "any"}
    assert pool.submit(job).wait(60)[0].stdout == "hi\n"
    if name != "igwn":  # which refuses a job without an accounting group
        assert pool.run_job(["/bin/echo", "hi"]).stdout == "hi\n"


def test_the_desktop_profile_leaves_room_and_runs_jobs_nicely(new_pool):
    pool = new_pool(profile="desktop").start()
    [slot] = pool.status().slots
    assert slot.cpus == max(1, int(pool.get_config_val("DETECTED_CPUS_LIMIT")) - 1)
    assert slot.memory_mb == int(pool.get_config_val("DETECTED_MEMORY")) * 3 // 4
    assert pool.run_job(["nice"]).stdout == "19\n"


def test_a_lasting_pool_syncs_its_queue_and_a_temporary_one_does_not(new_pool):
    query = ["condor_config_val", "-schedd", "CONDOR_FSYNC"]
    assert new_pool(profile="test").start().run_command(query).stdout.lower() == "true"
    with PersonalPool.temporary() as temporary:
        assert temporary.run_command(query).stdout.lower() == "false"


@pytest.mark.parametrize(
    "options",
    [
        *({"name": name} for name in ("../x", "", "a/b", ".hidden", "a b")),
        *({"cpus": -1}, {"cpus": 1.5}, {"memory": "lots"}, {"profile": "nope"}, {"ttl": "soon"}),
        *({"listen": "0.0.0.0"}, {"config": "A = 1"}, {"raw_config": {"A": 1}}),
        *({"local_dir": "a$(B)"}, {"local_dir": "a\nb"}, {"local_dir": "a", "name": "b"}),
    ],
    ids=repr,
)
def test_bad_options_are_refused_before_anything_is_written(options, tmp_path, home):
    with pytest.raises(OptionError) as caught:
        PersonalPool(**options)
    assert caught.value.remedy
    assert list(tmp_path.rglob("*")) == [home]


def test_a_number_of_gpus_is_the_same_as_that_many_of_the_usual_model(new_pool):
    key = "MACHINE_RESOURCE_INVENTORY_GPUs"
    assert new_pool(gpus=99).get_config_val(key) == new_pool(gpus="99xV100").get_config_val(key)


def test_an_unknown_keyword_is_a_type_error():
    with pytest.raises(TypeError, match="cpu"):
        PersonalPool(cpu=1)


def test_faults_and_workers_leave_the_config_file_as_it_was_rendered(new_pool):
    pool = new_pool().start()
    rendered, scope = pool.config_file.read_bytes(), pool.scope()
    for refused in ({"name": "bad name"}, {"cpus": 0}, {"clock": 5}):
        with pytest.raises(OptionError):
            pool.add_worker(**refused)
    assert (scope.reset(), pool.workers()) == (True, [])
    with pool.outage("schedd"):
        pass
    pool.add_worker()
    assert pool.config_file.read_bytes() == rendered
    assert {it.layer for it in pool.settings() if it.key == "PERSONALPOOL_REVOKED"} == {"workers"}
    assert pool.restart().get_config_val("PERSONALPOOL_REVOKED", "none") == "none"
