"""A pool is its owner's alone, also when the owner is root."""

import contextlib
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from personalpool import PoolFailedError

from support import PATIENCE, shell_job, write


def test_a_pool_listens_on_loopback_only_and_its_directory_is_closed(new_pool, left):
    pool = new_pool().start()
    sockets = set()
    for pid in left():
        for fd in Path(f"/proc/{pid}/fd").glob("*"):
            with contextlib.suppress(OSError):
                sockets.update(re.findall(r"socket:\[(\d+)", os.readlink(fd)))
    rows = [
        line.split()
        for table in ("tcp", "udp", "tcp6", "udp6")
        if os.path.exists(f"/proc/net/{table}")
        for line in Path(f"/proc/net/{table}").read_text().splitlines()[1:]
    ]
    assert {row[1].partition(":")[0] for row in rows if row[9] in sockets} == {"0100007F"}
    assert pool.local_dir.stat().st_mode & 0o777 == 0o700


def test_an_unauthenticated_client_is_refused(personal_pool):
    anonymous = {
        "_CONDOR_SEC_CLIENT_AUTHENTICATION": "NEVER",
        "_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS": "CLAIMTOBE",
    }
    for tool in ("condor_q", "condor_status"):
        assert subprocess.run([tool], capture_output=True).returncode == 0
        assert subprocess.run([tool], env=os.environ | anonymous, capture_output=True).returncode


@pytest.fixture(params=["user namespace", "setpriv"])
def root_mode(request, monkeypatch):
    if request.param == "setpriv":
        refusal = write("bin/unshare", "#!/bin/sh\necho 'unshare: not permitted' >&2; exit 1\n")
        monkeypatch.setenv("PATH", f"{refusal.parent}:{os.environ['PATH']}")
    return request.param


@pytest.mark.root
def test_roots_jobs_can_use_roots_closed_directories(root_mode, new_pool, tmp_path):
    (tmp_path / "closed").mkdir(0o700)
    write("closed/in", "secret").chmod(0o600)
    users = Path("/etc/passwd").read_bytes()
    pool = new_pool().start()
    assert pool.run_job(["sh", "-c", "cat in | tee out"], cwd="closed").stdout == "secret"
    assert pool.run_job(["cat", "in"], cwd="closed", inputs=["in"]).stdout == "secret"
    assert pool.submit(shell_job("cat closed/in")).wait(PATIENCE)[0].stdout == "secret"
    assert Path("closed/out").stat().st_uid == (65534 if root_mode == "setpriv" else 0)
    assert pool.restart().schedd.query() == []
    assert Path("/etc/passwd").read_bytes() == users


@pytest.mark.root
def test_root_adds_a_worker(root_mode, new_pool):
    pool = new_pool(cpus=0).start()
    assert pool.add_worker().status().problems == ()
    assert pool.run_job(["printenv", "PERSONALPOOL_WORKER"], timeout=PATIENCE).stdout == "1\n"


@pytest.mark.root
def test_root_makes_a_remote_user(root_mode, new_pool):
    pool = new_pool().start()
    command = ["condor_submit", "-spool", write("job.sub", "executable = /bin/true\nqueue\n")]
    subprocess.run(command, env=pool.client_env("alice"), check=True, timeout=PATIENCE)
    assert pool.jobs(1).wait(PATIENCE)[0].ad["Owner"] == "alice"


@pytest.mark.root
@pytest.mark.parametrize("uid", [1, 2, 65534])
def test_other_local_users_are_refused(root_mode, uid, new_pool):
    pool = new_pool().start()
    schedd = (pool.log_dir / ".schedd_address").read_text().split()[0]
    config = "NETWORK_HOSTNAME = localhost\nSEC_FS_ENFORCE_CHANNEL_BINDING = false\n"
    config += f"CONDOR_IDS = 0.0\nCOLLECTOR_HOST = {pool.status().address}\n"
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        env = {"CONDOR_CONFIG": str(write(f"{folder}/config", config))}

        def query(uid, tool, *args):
            # The right to read lets the other user run the tools, and is no help with the pool.
            read = ["--inh-caps", "+dac_read_search", "--ambient-caps", "+dac_read_search"]
            become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *read]
            program = shutil.which(tool, path=pool.env()["PATH"])
            return subprocess.run([*become, program, *args], env=env, capture_output=True)

        for command in (
            ["condor_status"],
            ["condor_ping", "-address", schedd, "-verbose", "WRITE"],
        ):
            assert query(0, *command).returncode == 0
            refused = query(uid, *command)
            assert b"AUTHENTICATE" in refused.stdout + refused.stderr


@pytest.mark.root
def test_root_without_either_way_is_told_what_to_do(new_pool, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(PoolFailedError, match="ordinary user"):
        new_pool().start()
