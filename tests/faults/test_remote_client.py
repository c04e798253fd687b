"""A client whose files the schedd cannot see."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from personalpool import PersonalPool, SetCondorConfig
from personalpool.htcondor import bindings

from support import PATIENCE, eventually, lines, write

NO_PROGRAM, NO_OUTPUT, NO_INPUT, NO_DIRECTORY = 6, 12, 13, 14  # HTCondor's hold codes


@pytest.fixture
def client(personal_pool):
    env = personal_pool.client_env("alice", remote=True)
    write("in.txt", "abc\n")
    write("copy.sh", "#!/bin/sh\ncat in.txt | tee copy.txt\n").chmod(0o755)

    def run(*command, stdin="", **variables):
        return subprocess.run(
            command, env=env | variables, input=stdin, stdout=subprocess.PIPE, text=True,
            check=True, timeout=PATIENCE,
        ).stdout  # fmt: skip

    return run


def submit(client, description, *flags):
    ids = client("condor_submit", "-terse", *flags, stdin=f"{description}\nqueue\n")
    return ids.split(".")[0]


def hold_code(pool, cluster):
    def code():
        return next((ad.get("HoldReasonCode") for ad in pool.jobs(cluster).ads()), None)

    eventually(code)
    return code()


def test_a_job_that_is_not_spooled_is_held_for_whichever_file_it_needs(personal_pool, client):
    here, in_tmp = Path.cwd(), "executable = /bin/true\ninitialdir = /tmp\n"
    expected = {
        f"{in_tmp}output = {here}/out": NO_OUTPUT,
        f"{in_tmp}input = {here}/in.txt": NO_INPUT,
        f"{in_tmp}transfer_input_files = /etc/passwd, {here}/in.txt": NO_INPUT,
        f"{in_tmp}executable = {here}/copy.sh": NO_INPUT,
        "executable = /bin/true\nlog = log": NO_DIRECTORY,
        "executable = /bin/true\nmax_materialize = 1": NO_DIRECTORY,
        "executable = /bin/true\nuniverse = local": NO_PROGRAM,
        "executable = copy.sh\nuniverse = scheduler": NO_PROGRAM,
    }
    clusters = {description: submit(client, description) for description in expected}
    assert {text: hold_code(personal_pool, job) for text, job in clusters.items()} == expected
    assert all("-spool" in each.remedy for each in personal_pool.jobs().explain())


def test_a_job_that_needs_none_of_the_clients_files_runs_unspooled(personal_pool, client):
    cluster = submit(client, "executable = /bin/true\ninitialdir = /tmp")
    assert personal_pool.jobs(cluster).wait(PATIENCE)[0].succeeded


def test_the_bindings_spool_and_retrieve_and_are_held_if_they_do_not(personal_pool, client):
    start = "import htcondor2; schedd = htcondor2.Schedd()\n"
    program = """
job = {"executable": "copy.sh", "transfer_input_files": "in.txt", "output": "out"}
spooled = schedd.submit(htcondor2.Submit(job), count=1, spool=True)
schedd.spool(spooled)
print(spooled.cluster(), schedd.submit(htcondor2.Submit(job), count=1).cluster())
"""
    spooled, forgotten = client(sys.executable, "-c", start + program).split()
    assert hold_code(personal_pool, forgotten) == NO_DIRECTORY
    assert personal_pool.jobs(spooled).wait(PATIENCE)[0].succeeded
    assert not Path("copy.txt").exists()
    client(sys.executable, "-c", f"{start}schedd.retrieve('ClusterId == {spooled}')")
    assert (lines("out"), lines("copy.txt")) == (["abc"], ["abc"])


def test_one_process_can_be_the_owner_and_a_client_by_turns(personal_pool):
    def submitter():
        schedd = bindings.htcondor().Schedd()
        job = bindings.htcondor().Submit({"executable": "/bin/true", "hold": "true"})
        cluster = schedd.submit(job, count=1).cluster()
        return schedd.query(f"ClusterId == {cluster}", ["Owner"])[0]["Owner"]

    with personal_pool.use_config():
        for _ in range(2):
            assert submitter() == personal_pool.owner
            with SetCondorConfig(personal_pool.client_env("alice", remote=True)["CONDOR_CONFIG"]):
                assert submitter() == "alice"
        assert submitter() == personal_pool.owner


def test_a_dag_runs_only_if_it_is_spooled(personal_pool, client):
    write("a.sub", "executable = copy.sh\ntransfer_input_files = in.txt\nqueue\n")
    write("a.dag", "JOB A a.sub\n")
    files = "transfer_input_files = a.dag, a.sub, copy.sh, in.txt"
    client("condor_submit_dag", "-no_submit", "-append", files, "a.dag")
    forgotten = client("condor_submit", "-terse", "a.dag.condor.sub").split(".")[0]
    spooled = client("condor_submit", "-terse", "-spool", "a.dag.condor.sub").split(".")[0]
    assert personal_pool.jobs(spooled).wait(PATIENCE)[0].succeeded
    assert personal_pool.jobs(forgotten).ads()[0]["NumJobStarts"] == 0
    assert "-spool" in personal_pool.jobs(forgotten).explain()[0].remedy
    assert not list(personal_pool.log_dir.glob("a.dag*"))
    client("condor_transfer_data", spooled)
    assert lines("copy.txt") == ["abc"]


def test_a_fetched_token_is_the_remote_clients_and_stays_out_of_home(personal_pool, client):
    home, tokens = Path("her-home").absolute(), Path("tokens").absolute()
    home.mkdir()
    client("condor_token_fetch", "-token", "fetched", HOME=str(home))
    assert os.listdir(home) == []
    tokens.mkdir()
    Path(client("condor_config_val", "SEC_TOKEN_DIRECTORY").strip(), "fetched").rename(tokens / "t")
    only_that = {f"_CONDOR_SEC_TOKEN{kind}_DIRECTORY": str(tokens) for kind in ("", "_SYSTEM")}
    ids = client("condor_submit", "-terse", stdin="executable = /bin/true\nqueue\n", **only_that)
    assert hold_code(personal_pool, ids.split(".")[0]) == NO_DIRECTORY


@pytest.mark.personal_pool(schedds=["ap1", "ap2"])
def test_the_client_stays_remote_at_a_schedd_that_it_names(personal_pool, client):
    cluster = submit(client, "executable = /bin/true", "-name", "ap2")
    assert hold_code(personal_pool, f"ap2#{cluster}") == NO_DIRECTORY
    local = personal_pool.client_env("bob")
    command, text = ["condor_submit", "-terse", "-name", "ap2"], "executable = /bin/true\nqueue\n"
    ids = subprocess.check_output(command, input=text, env=local, text=True)
    assert personal_pool.jobs(f"ap2#{ids.split('.')[0]}").ads()[0]["User"].startswith("bob@")


def test_a_pool_that_listens_lets_no_worker_fetch_a_token():
    pool = PersonalPool("head", listen="127.0.0.1", use_config=False)
    assert pool.get_config_val("SEC_ENABLE_TOKEN_FETCH") == "false"
