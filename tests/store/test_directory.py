"""A pool deletes, empties and replaces only what it made."""

import os
from pathlib import Path

import pytest

from personalpool import DirectoryError, PersonalPool, SubmitError
from personalpool.jobs.submit.repair import Repairs
from personalpool.workfiles.dag import DagFile

from support import PATIENCE, shell_job, write

USERS_FILES = [
    *("condor_config.old", "execute/notes.txt", "jobs.d/analysis/job.sub", "lock/notes.txt"),
    *("log/SchedLog.bak", "log/fit.log", "run/go.sh", "spool/2024/1/fit.csv", "thesis.tex"),
    *("spool/job_queue.log.old", "tokens.d/chtc", "tools.d/mine", "view/plot.png"),
]


def files(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir())


def test_rm_leaves_and_names_the_users_files_wherever_they_are(new_pool, cli):
    pool = new_pool().initialize()
    for name in USERS_FILES:
        write(f"pool/{name}", "mine")
    Path("pool/jobs.d/analysis").chmod(0o755)
    said = cli("rm", "-d", "pool").stderr
    assert files(pool.local_dir) == sorted(USERS_FILES)
    assert "did not make: condor_config.old, execute/notes.txt," in said
    assert said.rstrip().endswith("and 3 more")


def test_all_that_the_daemons_wrote_is_deleted(new_pool):
    config = {"NEGOTIATOR_LOG": "$(LOG)/matching.txt", "MAX_NEGOTIATOR_LOG": 1000}
    pool = new_pool(schedds=["a", "b"], machines={"m": {"cpus": 2}}, config=config).start()
    pool.submit(shell_job("true", max_materialize=1, hold=True), itemdata=["x", "y"], schedd="b")
    spooled = write("spooled.sub", "executable = /bin/true\nqueue\n")
    pool.run_command(["condor_submit", "-spool", spooled], check=True)
    pool.run_job(["sh", "-c", "echo no >&2; false"], timeout=PATIENCE)
    pool.start_job(["sleep", "600"]).wait_for("running", timeout=PATIENCE)
    pool.kill()
    assert (pool.log_dir / "matching.txt.old").exists()
    assert pool.delete(force=True) == []
    assert not pool.local_dir.exists()


def test_no_link_is_followed(new_pool):
    pool = new_pool().initialize()
    real = write("real/MasterLog", "mine")
    pool.log_dir.rmdir()
    pool.log_dir.symlink_to(real.parent)
    (pool.run_dir / "slot/link").symlink_to(real.parent)
    assert pool.delete() == [pool.log_dir]
    assert real.exists()


def test_an_empty_folder_that_was_there_before_stays_empty(new_pool):
    Path("pool/run").mkdir(parents=True)
    new_pool().initialize().delete()
    assert list(Path("pool").rglob("*")) == [Path("pool/run")]


def test_a_temporary_pool_takes_its_scratch_files_and_leaves_the_users(temp_dir, caplog):
    pool = PersonalPool.temporary(use_config=False).initialize()
    real = write("real/data", "mine")
    for folder in (pool.local_dir / "view/closed", pool.run_dir / "anything"):
        folder.mkdir(parents=True)
        (folder / "link").symlink_to(real.parent)
        folder.chmod(0o500)
    (pool.local_dir / "view").chmod(0o500)
    (pool.local_dir / "result.csv").write_text("mine")
    pool.stop()
    assert os.listdir(pool.local_dir) == ["result.csv"]
    assert "did not make: result.csv" in caplog.text
    assert real.exists()


@pytest.mark.parametrize(
    "own",
    [
        ["log/today"],
        ["execute/.hidden"],
        ["condor_config"],
        ["condor_config", "execute/step.sh"],
        ["pool.lock", "execute/step.sh"],
        ["run"],
    ],
    ids="+".join,
)
def test_a_directory_with_files_in_the_way_is_refused_untouched(own, new_pool):
    for name in own:
        write(f"pool/{name}", "mine")
    with pytest.raises(DirectoryError, match="not a pool, but already has"):
        new_pool().start()
    assert files(Path("pool")) == sorted(own)


@pytest.mark.parametrize("name", ["execute/notes.txt", "execute/work/fit.csv", "tools.d/mine"])
def test_a_start_that_would_delete_a_file_is_refused(name, new_pool):
    pool = new_pool().initialize()
    file = write(f"pool/{name}", "mine")
    with pytest.raises(DirectoryError, match="would delete"):
        pool.start()
    assert file.exists()


@pytest.mark.parametrize("key", ["EXECUTE", "SLOT1_EXECUTE", "LOCAL_UNIV_EXECUTE"])
def test_a_setting_cannot_have_a_daemon_empty_the_users_directory(key, new_pool):
    file = write("scratch/fit.csv", "mine")
    with pytest.raises(DirectoryError, match=r"(?s)would delete.*fit\.csv"):
        new_pool(config={key: file.parent}).start()


def test_the_copy_of_a_dag_replaces_only_an_earlier_copy(tmp_path):
    def copy(text):
        return Repairs(tmp_path).dag_file(DagFile(tmp_path / "a.dag", text), tmp_path)

    copy("JOB a a.sub\n")
    assert copy("JOB b b.sub\n").read_text().startswith("JOB b b.sub\n")
    own = write("a.dag.utf8", "mine")
    with pytest.raises(SubmitError, match="a file of yours"):
        copy("JOB b b.sub\n")
    assert own.read_text() == "mine"
