"""Kinds of machine, each a startd of its own."""

import pytest

from personalpool import JobUnmatchableError, PersonalPool, PoolTimeoutError
from personalpool.htcondor import bindings

from support import PATIENCE, eventually, lines, running_job, shell_job, write

TEXTS = {"Site": 'a "b" $(LOG) $$(X) \\d #', "Log": "1 + 1", "Tags": ["x", 2.5, True], "Empty": ""}
KINDS = {
    "cpu": {"cpus": 32, "memory": "128G", "disk": "2T", "count": 2},
    "gpu": {"cpus": 4, "gpus": "4xA100", "attributes": {"OpSysMajorVer": 8, **TEXTS}},
}
three_machines = pytest.mark.personal_pool(machines=KINDS, clock=20)


@three_machines
def test_each_machine_has_its_own_resources_attributes_and_name(personal_pool):
    ads = {ad["Name"]: ad for ad in personal_pool.collector.query(constraint="PartitionableSlot")}
    assert {name: (ad["Machine"], ad["TotalCpus"], ad["GPUs"]) for name, ad in ads.items()} == {
        "slot1@cpu-1": ("cpu-1", 32, 0),
        "slot1@cpu-2": ("cpu-2", 32, 0),
        "slot1@gpu": ("gpu", 4, 4),
    }
    assert {name: ads["slot1@gpu"][name] for name in TEXTS} == TEXTS
    assert (ads["slot1@cpu-2"]["TotalMemory"], "Site" in ads["slot1@cpu-2"]) == (128 * 1024, False)
    for commands in (
        {"request_gpus": 1, "require_gpus": "Capability == 8.0"},
        {"requirements": "OpSysMajorVer == 8"},
        {"requirements": 'Machine == "cpu-2"', "request_disk": "1T"},
    ):
        personal_pool.submit(shell_job("true", **commands))
    assert [result.machine for result in personal_pool.jobs().wait(PATIENCE)] == [
        "gpu",
        "gpu",
        "cpu-2",
    ]


@three_machines
def test_an_unmatchable_job_is_explained_against_each_kind(personal_pool):
    with pytest.raises(JobUnmatchableError) as caught:
        personal_pool.submit(shell_job("true", request_cpus=8, request_gpus=1)).wait(PATIENCE)
    assert caught.value.details == (
        "On cpu, it needs 1 gpus, and the machine has 0.",
        "On gpu, it needs 8 cpus, and the machine has 4.",
    )


@pytest.mark.parametrize("fault", ["outage", "frozen"])
def test_a_lost_machines_job_runs_elsewhere_once_its_lease_is_over(new_pool, fault):
    pool = new_pool(machines={"old": {"count": 2}, "new": {"gpus": 1}}, clock=20).start()
    write("job.sh", "#!/bin/sh\necho run >> runs; test $(wc -l < runs) = 2 || sleep 600")
    place = 'NumJobStarts > 0 || Machine == "old-2"'
    jobs = pool.submit({"executable": "job.sh", "requirements": place, "job_lease_duration": 60})
    eventually(lambda: lines("runs") and jobs.ads()[0]["NumJobStarts"])
    with getattr(pool, fault)("old"):
        waiting = pool.submit(shell_job("true", requirements='Machine == "old-1"'))
        with pytest.raises(PoolTimeoutError, match="the machine old-1 is"):
            waiting.wait(0)
        assert jobs.wait(PATIENCE)[0].machine == "new"
    assert {"disconnect", "lost"} <= {event.kind for event in jobs.events()}
    assert waiting.wait(PATIENCE)[0].machine == "old-1"


@pytest.mark.parametrize(
    ("config", "multiplier"), [({}, 15), ({"SHADOW_TIMEOUT_MULTIPLIER": 7}, 7)]
)
def test_a_shadow_waits_less_for_a_machine_on_a_fast_clock(config, multiplier, new_pool):
    pool = new_pool(machines={"cpu": {}}, clock=60, config=config).initialize()
    value = pool.get_config_val("SHADOW_TIMEOUT_MULTIPLIER")
    assert bindings.classad().ExprTree(value).eval() == multiplier


@three_machines
def test_the_reset_frees_the_slots_of_every_machine(personal_pool):
    scope = personal_pool.scope()
    for machine in ("cpu-2", "gpu"):
        running_job(personal_pool, requirements=f'Machine == "{machine}"')
    personal_pool.run_command(["condor_rm", "-all"])
    personal_pool.run_command(["condor_rm", "-all", "-forcex"])
    assert scope.reset()
    assert not list(personal_pool.execute_dir.glob("*/dir_*"))


def test_a_sites_kinds_are_machines_and_its_worker_keeps_its_rules():
    secret = write("host.txt", "data")
    with PersonalPool.temporary(profile="chtc") as pool:
        assert {slot.host for slot in pool.status().slots} == {"el8", "el9", "el10"}
        pool.add_worker("big", cpus=100)
        pool.submit({"executable": "/bin/cat", "arguments": secret, "request_cpus": 100})
        pool.submit(shell_job("true", requirements="OpSysMajorVer == 10"))
        on_the_worker, on_a_kind = pool.jobs().wait(PATIENCE)
        assert "No such file" in on_the_worker.stderr
        assert on_a_kind.machine == "el10"


@pytest.mark.parametrize("profile", ["test", "strict", "site"])
def test_chirp_and_config_val_work_in_a_job(profile):
    script = (
        "condor_chirp set_job_attr A 1 && $(condor_config_val LIBEXEC)/condor_chirp get_job_attr A"
    )
    job = {"executable": write("job.sh", f"#!/bin/sh\n{script}"), "want_io_proxy": True}
    with PersonalPool.temporary(profile=profile, clock=10) as pool:
        [result] = pool.submit(job).wait(PATIENCE)
        assert (result.stdout, result.stderr) == ("1\n", "")


@pytest.mark.personal_pool(config={"FLOCK_TO": "127.0.0.1:1"})
def test_a_job_that_may_flock_is_not_hopeless(personal_pool):
    [told] = personal_pool.submit(shell_job("true", request_cpus=999)).explain()
    assert (told.status, "FLOCK_TO" in told.reason) == ("idle", True)
