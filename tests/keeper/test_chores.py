"""The keeper's chores are apart from a pool's start and stop."""

import subprocess
import sys

from personalpool.keeper import supervisor

from support import PATIENCE, eventually

BREAK_THEM = (
    "import main; from personalpool.keeper import environments, meter, recovery;"
    " environments.delete_those_of_ended_jobs = meter.Meter.do = recovery.FullDisk = None;"
)


def test_a_pool_runs_jobs_and_stops_although_its_chores_fail(new_pool, monkeypatch):
    real = supervisor.command

    def with_broken_chores(*args):
        return [part.replace("import main;", BREAK_THEM) for part in real(*args)]

    monkeypatch.setattr(supervisor, "command", with_broken_chores)
    pool = new_pool().start()
    log = pool.log_dir / "KeeperLog"
    eventually(lambda: log.read_text().count("Could not ") == 3)
    assert pool.submit({"executable": "/bin/true"}).wait(PATIENCE)[0].succeeded
    pool.stop()
    assert pool.state.name == "STOPPED"


def test_whoever_starts_a_keeper_loads_no_chore():
    code = "import personalpool.keeper.supervisor, sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    chores = ("chores", "meter", "recovery", "workarounds", "job_usage", "inotify")
    assert [name for name in loaded if name.rpartition(".")[2] in chores] == []
