"""Users and machines as people have them."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from personalpool.install import cache
from personalpool.system import allowance

from support import PATIENCE, eventually, shell_job, write
from support.commands import POOL


def as_user(uid, *command, setup=":"):
    """In a mount namespace, with the right to read this checkout and the runtime."""
    home = Path(f"home{uid}").absolute()
    home.mkdir()
    os.chown(home, uid, uid)
    rights = ["--inh-caps", "+dac_override", "--ambient-caps", "+dac_override"]
    become = ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups", *rights]
    become += ["--securebits", "+no_setuid_fixup", "env", f"HOME={home}", f"TMPDIR={home}"]
    outer = ["unshare", "-m", "sh", "-c", f'{setup} && exec "$@"', "sh"]
    return subprocess.run([*outer, *become, *command], capture_output=True, text=True)


@pytest.mark.root
@pytest.mark.parametrize("name", ["jdoe@ad.example.edu", "CORP\\jdoe"])
def test_a_directory_services_name_runs_jobs(name):
    write("passwd", Path("/etc/passwd").read_text() + f"{name}:x:23456:23456::/:/bin/sh\n")
    done = as_user(
        23456, *POOL, "run", "--timeout", "60", "id", "-un", setup="mount --bind passwd /etc/passwd"
    )
    assert done.stdout == f"{name}\n", done.stderr


@pytest.mark.root
def test_a_name_with_a_space_and_a_uid_without_a_name_are_refused_by_name():
    write("passwd", Path("/etc/passwd").read_text() + "Jane Doe:x:23456:23456::/:/bin/sh\n")
    done = as_user(23456, *POOL, "run", "true", setup="mount --bind passwd /etc/passwd")
    assert "has a space: 'Jane Doe'" in done.stderr
    assert "uid 23457 has none" in as_user(23457, *POOL, "run", "true").stderr


@pytest.mark.root
@pytest.mark.parametrize("env", [["-u", "HOME"], ["HOME=/proc"]], ids=["none", "unwritable"])
@pytest.mark.parametrize(("command", "code"), [(["run", "true"], 125), (["up"], 1)])
def test_a_uid_without_a_name_or_a_home_is_refused_by_name(env, command, code):
    done = as_user(23457, "env", "-u", "PERSONALPOOL_RUNTIME", *env, *POOL, *command)
    assert done.stderr.startswith("HTCondor needs a user name, and uid 23457 has none")
    assert done.returncode == code


@pytest.mark.root
def test_a_noexec_directory_is_refused_by_name(temp_dir):
    script = f'mount -t tmpfs -o noexec none {temp_dir} && exec "$@" run true'
    done = subprocess.run(["unshare", "-m", "sh", "-c", script, "sh", *POOL], capture_output=True)
    assert (done.returncode, b"noexec" in done.stderr) == (125, True)


@pytest.mark.root
def test_a_noexec_runtime_is_refused_by_name(runtime):
    script = 'mount --bind "$0" "$0" && mount -o remount,bind,noexec "$0" && exec "$@" run true'
    command = ["unshare", "-m", "sh", "-c", script, runtime.root, *POOL]
    done = subprocess.run(command, capture_output=True, text=True)
    assert f"from {runtime.root}: its file system is mounted noexec" in done.stderr
    assert (done.returncode, "Install it again" in done.stderr) == (125, False)


@pytest.mark.root
def test_a_cache_that_root_has_closed_is_named(monkeypatch):
    marker = write(cache.directory() / "apt-25.0.1/runtime.json", "{}")
    monkeypatch.setattr(os, "access", lambda path, mode: path != marker)  # root may read anything
    with pytest.raises(cache.CacheError, match=r"(?s)runtime\.json is closed.*chmod"):
        cache.require_readable()


@pytest.mark.root
def test_roots_jobs_have_its_home_and_show_under_its_name(new_pool, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", home := f'{tmp_path}/it\'s "my" $(home)')
    pool = new_pool().start()
    [result] = pool.submit({"executable": write("job", "#!/bin/bash\necho ~\n")}).wait(PATIENCE)
    assert (result.stdout, result.ad["Owner"]) == (f"{home}\n", pool.owner)
    pool.submit(shell_job("true", hold=True))
    assert pool.run_command(["condor_q", "root", "-af", "ClusterId"]).stdout == "2"


def test_the_owner_is_that_of_the_jobs(personal_pool):
    assert personal_pool.run_job(["true"]).ad["Owner"] == personal_pool.owner


def test_a_stale_preload_and_many_open_files_do_no_harm(cli, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", "/no/such.so libgone.so")
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)

    def most():
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

    assert cli("run", "sh", "-c", "ulimit -n", preexec_fn=most).stdout == f"{min(hard, 16384)}\n"


@pytest.mark.parametrize(
    ("prefix", "env", "cpus", "memory"),
    [
        (["taskset", "-c", str(min(os.sched_getaffinity(0)))], {}, 1, None),
        ([], {"OMP_NUM_THREADS": "1", "OMP_THREAD_LIMIT": "1"}, allowance.cpus(), None),
        ([], {"SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_CPU": "700"}, 1, 700),
    ],
)
def test_a_pool_offers_what_its_caller_may_use(prefix, env, cpus, memory):
    command = [*prefix, *POOL, "exec", "--temp", "condor_status", "-af", "Cpus", "Memory"]
    offered = subprocess.check_output(command, env=os.environ | env).split()
    assert int(offered[0]) == cpus
    assert memory in (None, int(offered[1]))


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "50000 100000", "a/memory.max": 2**29, "a/b/memory.max": "max"}),
        (
            "2:cpu,cpuacct:/a\n1:memory:/a",
            {
                "cpu,cpuacct/a/cpu.cfs_quota_us": 50000,
                "cpu,cpuacct/a/cpu.cfs_period_us": 100000,
                "memory/memory.limit_in_bytes": 2**29,  # a container sees its group as the root
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits_count(membership, files, monkeypatch):
    for name, text in files.items():
        write(f"cgroup/{name}", f"{text}\n")
    monkeypatch.setattr(allowance, "_CGROUPS", Path("cgroup"))
    monkeypatch.setattr(allowance, "_MEMBERSHIP", write("membership", membership))
    assert (allowance.cpus(), allowance.memory_mb()) == (1, 512)


def test_the_tools_take_the_machines_name(personal_pool):
    machine = personal_pool.status().slots[0].host
    query = [shutil.which("condor_status"), machine, "-af", "Name"]
    assert subprocess.check_output(query, text=True).split()[0] == "slot1@localhost"


def test_a_machine_without_openssls_legacy_provider_runs_jobs(new_pool, monkeypatch):
    monkeypatch.setenv("OPENSSL_MODULES", "/nonexistent")
    pool = new_pool(config={"SCHEDD_DEBUG": "D_SECURITY"}).start()
    assert pool.run_job(["echo", "hi"], timeout=PATIENCE).stdout == "hi\n"
    log = pool.local_dir / "log/SchedLog"
    eventually(lambda: "for outgoing UDP, forcing 3DES" in log.read_text())
    assert "AES not supported for UDP" not in log.read_text()  # a message was dropped
