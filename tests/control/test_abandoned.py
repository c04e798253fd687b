"""A temporary directory whose owner was killed goes when the next pool starts."""

import os
from pathlib import Path

import pytest

from personalpool import NotRunningError, PersonalPool
from personalpool.control import deletion

from support import PATIENCE, eventually, write

KILL = "os.kill(os.getpid(), signal.SIGKILL)"


def left_by(programs, code):
    """The directory of a temporary `pool`, whose owner has run `code` and was killed."""
    first = "pool = PersonalPool.temporary(); print(pool.local_dir, flush=True)"
    owner = programs.python(f"{first}\n{code}\n{KILL}")
    stdout, stderr = owner.communicate(timeout=PATIENCE)
    assert Path(stdout.strip()).is_dir(), stderr
    return Path(stdout.strip())


def test_a_start_deletes_the_abandoned_and_no_other(programs, temp_dir, new_pool):
    left_by(programs, "pool.initialize()")
    left_by(programs, f"pool.start(); os.rmdir = lambda *_, **__: {KILL}; pool.stop()")
    kept = [
        left_by(programs, "pool.keep().initialize()"),
        left_by(programs, "pool.initialize().keep()"),
        left_by(programs, "try: pool.restart(config={'SCHEDD': '/bin/false'})\nexcept: pass"),
    ]
    alive = PersonalPool.temporary(use_config=False).initialize()
    new_pool().start()
    assert set(temp_dir.iterdir()) == {*kept, alive.local_dir}
    alive.stop()


def test_a_pool_that_was_killed_whole_is_swept(programs, temp_dir, left):
    keeper = "json.load(open(pool.run_dir / 'state.json'))['keeper'][0]"
    left_by(programs, f"import json; pool.start(); os.kill({keeper}, signal.SIGKILL)")
    eventually(lambda: deletion.delete_abandoned() or not os.listdir(temp_dir))
    assert not left()


def test_a_detached_pool_is_not_abandoned(programs, temp_dir):
    root = left_by(programs, "pool.start().detach()")
    PersonalPool.open(root).stop(force=True)
    deletion.delete_abandoned()
    assert (root / "spool/job_queue.log").exists()


def test_the_users_files_stay_and_no_link_is_followed(programs, temp_dir):
    root = left_by(programs, "pool.initialize(); (pool.local_dir / 'mine').touch()")
    write("elsewhere/pool.owner", "1\n")
    elsewhere = write("elsewhere/run/mine", "mine")
    (temp_dir / f"personalpool-{'0' * 12}").symlink_to(elsewhere.parents[1])
    deletion.delete_abandoned()
    assert os.listdir(root) == ["mine"]
    assert elsewhere.exists()


def test_the_keeper_leaves_the_users_files(programs, temp_dir, left):
    root = left_by(programs, "pool.start(); (pool.local_dir / 'mine').touch()")
    eventually(lambda: not left())
    assert os.listdir(root) == ["mine"]


def test_a_pool_that_is_stopped_as_it_starts_leaves_no_directory(temp_dir):
    pool = PersonalPool.temporary(config={"SCHEDD": write("slow", "#!/bin/sh\nexec sleep 600\n")})
    with pytest.raises(NotRunningError):
        pool.start(on_ready=lambda daemon: PersonalPool.open(pool.local_dir).stop(force=True))
    assert not os.listdir(temp_dir)
