"""The surroundings do not matter."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from personalpool import JobUnmatchableError, NotRunningError, PersonalPool

from support import PATIENCE, shell_job, write
from support.commands import POOL


def test_inherited_settings_and_other_configs_are_ignored(new_pool, monkeypatch, home):
    write(home / ".condor/user_config", "NUM_CPUS = 99\nthis is no setting\n")
    monkeypatch.setenv("CONDOR_CONFIG", str(write("machine.conf", "this is no setting\n")))
    monkeypatch.setenv("_CONDOR_NUM_CPUS", "99")
    monkeypatch.setenv("_condor_SCHEDD", "/bin/false")
    monkeypatch.setenv("CONDOR_INHERIT", "1 <127.0.0.1:1>")
    with new_pool(cpus=3) as pool:
        assert pool.status().slots[0].cpus == 3
        assert pool.run_job(["echo", "hi"]).stdout == "hi\n"
        assert pool.schedd.query() == []


@pytest.mark.root
def test_a_host_name_that_does_not_resolve():
    script = 'ip link set lo up && hostname nobody-knows-me && exec "$@" run -- echo hi'
    command = ["unshare", "--uts", "--net", "sh", "-c", script, "sh", *POOL]
    assert subprocess.check_output(command, timeout=PATIENCE) == b"hi\n"


@pytest.mark.parametrize(
    "name",
    [
        "with  spaces",
        "pöl-池",
        "a,b#c;d=e",
        'it\'s "so" $HOME `x` [b]',
        "a:b",
        "/".join(["x" * 99] * 3),
    ],
    ids=["spaces", "non-ascii", "punctuation", "quotes", "colon", "long"],
)
def test_odd_directory_names(name, new_pool):
    pool = new_pool(name).start()
    assert pool.run_job(["echo", "hi"], timeout=PATIENCE).stdout == "hi\n"
    assert pool.run_job(["echo", "hi"], inputs=[], timeout=PATIENCE).stdout == "hi\n"
    jobs = pool.submit(shell_job("echo $(Item)"), itemdata=["ho"])
    assert jobs.wait(PATIENCE)[0].stdout == "ho\n"
    assert pool.run_command(["condor_q"]).returncode == 0
    assert pool.schedd.query() == []


def test_a_daemon_list_with_commas_and_no_startd(new_pool):
    pool = new_pool(config={"DAEMON_LIST": "MASTER,COLLECTOR, negotiator,SCHEDD"}).start()
    status = pool.status()
    assert [daemon.name for daemon in status.daemons] == [
        "master",
        "collector",
        "negotiator",
        "schedd",
    ]
    assert status.healthy
    with pytest.raises(JobUnmatchableError, match="the pool has none"):
        pool.run_job(["true"], timeout=PATIENCE)


def test_a_pool_without_a_schedd_says_so(new_pool):
    pool = new_pool(config={"DAEMON_LIST": ["MASTER", "COLLECTOR"]}).start()
    with pytest.raises(NotRunningError, match="no schedd"):
        pool.run_job(["true"])


@pytest.mark.parametrize("use_config", [True, False])
def test_eight_pools_in_eight_threads_answer_for_themselves(use_config):
    def live(number):
        with PersonalPool.temporary(cpus=number, use_config=use_config) as pool:
            pool.submit(shell_job("true", hold=True), count=number)
            slots = (pool.collector.query(constraint="PartitionableSlot") for _ in range(5))
            cpus = {int(ads[0]["TotalSlotCpus"]) for ads in slots}
            jobs = {len(pool.schedd.query(projection=["ProcId"])) for _ in range(5)}
            return cpus | jobs | {int(pool.get_config_val("NUM_CPUS"))}

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(live, range(1, 9))) == [{number} for number in range(1, 9)]
