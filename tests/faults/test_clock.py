"""The fast clock, and variables for every job."""

import os
import re
import select
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from personalpool import JobHeldError, OptionError, RuntimeUnavailableError
from personalpool.install import apt, apt_suites, faketime

from support import PATIENCE, eventually, lines, running_job, shell_job, write

fast = pytest.mark.personal_pool(clock=120)


def schedds_time(pool):
    return int(pool.run_command(["condor_q", "-af", "ServerTime"]).stdout.split()[0])


@fast
def test_a_limit_of_ten_minutes_fires_while_the_job_stays_on_the_real_clock(personal_pool):
    began = time.time()
    script = "env > env; date +%s > date; sleep 600"
    with pytest.raises(JobHeldError, match="allowed execute duration"):
        personal_pool.submit(shell_job(script, allowed_execute_duration=600)).wait(PATIENCE)
    assert began - 1 <= int(lines("date")[0]) <= time.time()
    assert not [line for line in lines("env") if line.startswith(("LD_PRELOAD", "FAKETIME"))]


@fast
def test_all_daemons_and_a_new_jobs_stamps_share_the_clock(personal_pool):
    held = personal_pool.submit(shell_job("true", hold=True))
    eventually(lambda: schedds_time(personal_pool) > time.time() + 600)
    before = schedds_time(personal_pool)
    jobs = personal_pool.submit(shell_job("true", periodic_remove="time() - QDate > 9000"))
    [result] = jobs.wait(PATIENCE)
    stamps = [result.submitted_at, *(event.time for event in jobs.events()), result.ended_at]
    assert all(before <= stamp.timestamp() <= schedds_time(personal_pool) + 1 for stamp in stamps)
    fresh = personal_pool.submit(shell_job("true", hold=True))
    assert fresh.ads()[0]["EnteredCurrentStatus"] >= before > held.ads()[0]["QDate"]


def relay_slowly(listener, address):
    with listener.accept()[0] as client, socket.create_connection(address) as daemon:
        other = {client: daemon, daemon: client}
        while data := (source := select.select(other, [], [])[0][0]).recv(2**16):
            time.sleep(0.2)
            other[source].sendall(data)


@fast
def test_a_client_has_real_seconds_to_authenticate(personal_pool):
    env = personal_pool.client_env()  # it has a token, and FS rightly refuses a relay
    port = re.search(r":(\d+)", lines(personal_pool.log_dir / ".schedd_address")[0])[1]
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as executor:
        listener.settimeout(PATIENCE)
        executor.submit(relay_slowly, listener, ("127.0.0.1", int(port)))
        address = f"<127.0.0.1:{listener.getsockname()[1]}>"
        ping = ["condor_ping", "-address", address, "WRITE"]
        subprocess.run(ping, env=env, check=True, timeout=PATIENCE)


@fast
def test_dagman_follows_the_clock_and_its_nodes_and_scripts_do_not(personal_pool):
    write("node", "#!/bin/sh\necho $LD_PRELOAD `date +%s` >> seen\n")
    write("node.sub", "executable = node\ngetenv = true\nqueue\n")
    # The script fails once, and is tried again after 10 minutes.
    write("pre", "#!/bin/sh\n./node; [ -e once ] || { touch once; exit 4; }\n")
    dag = write("my.dag", "JOB A node.sub\nSCRIPT DEFER 4 600 PRE A pre\n")
    assert personal_pool.submit_dag(dag).wait(PATIENCE)[0].succeeded
    assert [abs(int(line) - time.time()) < PATIENCE for line in lines("seen")] == [True] * 3


def test_the_clock_goes_on_over_a_restart_and_leaves_no_shared_memory(new_pool):
    pool = new_pool(clock=120).start()
    jobs, masters = running_job(pool), [pool.condor_master.pid]
    eventually(lambda: schedds_time(pool) > time.time() + 300)
    for interruption in (pool.restart, lambda: pool.kill().start()):
        before = schedds_time(pool)
        masters.append(interruption().condor_master.pid)
        assert before <= schedds_time(pool)
    jobs.remove()
    pool.stop()
    assert not [
        name for name in os.listdir("/dev/shm") for pid in masters if name.endswith(f"_{pid}")
    ]


@pytest.mark.parametrize("options", [{"clock": 121}, {"clock": 60, "listen": "127.0.0.1"}])
def test_what_a_fast_clock_cannot_do_is_refused(options, new_pool):
    with pytest.raises(OptionError, match="clock"):
        new_pool(**options).start()


def test_without_libfaketime_the_way_to_get_it_is_named(monkeypatch, new_pool):
    monkeypatch.delenv(faketime.VARIABLE)
    monkeypatch.setattr(faketime, "_FOLDERS", ())
    with pytest.raises(RuntimeUnavailableError, match="Install the package libfaketime"):
        new_pool(clock=60).start()


def test_libfaketime_is_fetched_once_for_all_who_wait_for_it(monkeypatch, tmp_path):
    fetches = []

    def unpack(offer, scratch, with_libraries):
        fetches.append(offer)
        time.sleep(0.3)  # for the others to find the cache empty
        write(scratch / "usr/lib/x86_64-linux-gnu/faketime/libfaketime.so.1", "library")
        return scratch, scratch

    monkeypatch.delenv(faketime.VARIABLE)
    monkeypatch.delenv("PERSONALPOOL_OFFLINE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(faketime, "_FOLDERS", ())
    monkeypatch.setattr(apt_suites, "nearest_first", list)
    monkeypatch.setattr(apt, "find", lambda package, suites, scratch: package)
    monkeypatch.setattr(apt, "unpack", unpack)
    with ThreadPoolExecutor(3) as threads:
        [library] = set(threads.map(lambda _: faketime.find(), range(3)))
    assert (library.read_text(), fetches) == ("library", ["libfaketime"])


@pytest.mark.parametrize("profile", ["default", "strict"])
def test_job_env_reaches_every_job_as_it_is_and_is_remembered(profile, cli):
    text = 'it\'s "a" $(b) $HOME c;d '
    cli("up", "--profile", profile, "--job-env", f"ODD={text}", "--job-env", "MINE=pool")
    cli("restart")
    write("job.sub", 'executable = /usr/bin/env\nenvironment = "MINE=job"\noutput = out\nqueue\n')
    cli("submit", "job.sub", "--wait")
    assert {f"ODD={text}", "MINE=job"} <= set(Path("out").read_text().splitlines())
