"""The soak's runs that each try one promise, on a new pool of a random shape."""

import contextlib
import os
import random
import shutil
import signal
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

from personalpool import PersonalPool, PoolError

from support import PATIENCE, eventually, laptop, leaks, lines, write

CPUS = 3  # of each machine
SLEEPS = (60, 1500, 2 * 3600, 14 * 3600, 30 * 86400)  # seconds


def random_shape(rng, clock):
    """Each machine has one GPU."""
    machine = {"cpus": CPUS, "memory": "8G", "gpus": "1xT4"}
    count = rng.choice([0, 0, 2, 3])
    options = {"machines": {"node": machine | {"count": count}}} if count else machine
    return options | {"schedds": rng.choice([None, ["ap1", "ap2"]]), "clock": clock}


def machine_count(options):
    return options["machines"]["node"]["count"] if "machines" in options else 1


def any_schedd(rng, options):
    return rng.choice(options["schedds"] or [None])


@contextlib.contextmanager
def started(root, **options):
    pool = PersonalPool(root, use_config=False, start_timeout=PATIENCE, **options)
    try:
        yield pool.start()
    finally:
        pool.stop(force=True)


@contextlib.contextmanager
def logs_copied_on_failure(log_dir, destination):
    try:
        yield
    except (AssertionError, PoolError):
        shutil.copytree(log_dir, destination)
        raise


def gated(scratch, name, **commands):
    """Adds a line to the file `name` at each start, and ends once NAME.gate exists."""
    path = scratch / name
    script = f"#!/bin/sh\necho run >> {path}\nuntil [ -e {path}.gate ]; do sleep 0.5; done\n"
    return {"executable": write(f"{path}.sh", script), "initialdir": scratch, **commands}


def no_job_waits_beside_a_free_slot(scratch, rng, clock):
    """Behind jobs that cannot run yet, small ones fill every core that is left."""
    options = random_shape(rng, clock)
    machines = machine_count(options)
    with started(scratch / "pool", **options) as pool:

        def submit(name, count, **commands):
            schedd = any_schedd(rng, options)
            return pool.submit(gated(scratch, name, **commands), count, schedd=schedd)

        submit("large", machines, **rng.choice([{"request_cpus": CPUS}, {"request_memory": "8G"}]))
        eventually(lambda: len(lines(scratch / "large")) == machines)
        large_ends = time.monotonic() + 1  # a slot is reused in the second of its claim
        for commands in ({"request_cpus": CPUS + 1}, {"requirements": "false"}, {"hold": True}):
            submit("never", rng.randint(1, 30), **commands)
        submit("small", rng.randint(machines, 30), request_gpus=1)
        submit("small", CPUS * machines)
        time.sleep(max(0, large_ends - time.monotonic()))
        write(scratch / "large.gate", "")
        eventually(lambda: len(lines(scratch / "small")) == CPUS * machines)


def a_stop_loses_no_checkpoint(scratch, rng, clock):
    options = random_shape(rng, clock)
    names = [f"job{number}" for number in range(rng.randint(1, 2 * machine_count(options)))]
    with started(scratch / "pool", **options) as pool:
        for name in names:
            cpus = rng.choice([1, CPUS]) if len(names) <= machine_count(options) else 1
            job = laptop.checkpointing_job(scratch, name, rng.uniform(0, 2), request_cpus=cpus)
            pool.submit(job, schedd=any_schedd(rng, options))
        eventually(lambda: all(lines(scratch / name) for name in names))
        stopped_by = pool.stop(timeout=PATIENCE).status().stopped_by
        assert stopped_by == "SIGTERM", stopped_by
        pool.start()
        eventually(lambda: all(len(lines(scratch / name)) > 1 for name in names))
    starts = [lines(scratch / name) for name in names]
    assert starts == [["began", "resumed"]] * len(names), starts


def a_sleep_restarts_no_job(scratch, rng, clock):
    """The clock that jumps takes the place of a fast one."""
    wall_clock, options = laptop.WallClock(scratch), random_shape(rng, 1)
    config = wall_clock.config | {"STARTER_INITIAL_UPDATE_INTERVAL": 0}
    with started(scratch / "pool", config=config, **options) as pool:
        jobs = pool.submit(gated(scratch, "long"), 2, schedd=any_schedd(rng, options))
        eventually(lambda: len(lines(scratch / "long")) == 2)
        for seconds in rng.choices(SLEEPS, k=2):
            time.sleep(rng.random())
            wall_clock.sleep(seconds, pool)
        after = pool.submit(
            {"executable": "/bin/true", "initialdir": scratch}, schedd=any_schedd(rng, options)
        )
        assert after.wait(PATIENCE)[0].succeeded
        write(scratch / "long.gate", "")
        assert all(result.succeeded for result in jobs.wait(PATIENCE))
    assert len(lines(scratch / "long")) == 2, "a job was started again"


def a_pool_recovers_from_a_full_disk(scratch, rng, clock):
    options = random_shape(rng, clock)
    with (
        laptop.small_disk(scratch / "disk") as disk,
        logs_copied_on_failure(disk / "pool" / "log", scratch / "log"),
        started(disk / "pool", detach=True, **options) as pool,
    ):
        job = gated(scratch, "earlier", output=os.devnull, error=os.devnull)
        pool.submit(job, schedd=any_schedd(rng, options))
        eventually(lambda: lines(scratch / "earlier"))
        daemons = [daemon.pid for daemon in pool.status().daemons]
        with laptop.filled(disk) as keep_full:
            leaks.signal_all(rng.sample(daemons, rng.randint(0, 2)), signal.SIGKILL)
            keep_full(rng.uniform(0.5, 5))
        write(scratch / "earlier.gate", "")

        def is_back():
            with contextlib.suppress(PoolError):
                status = pool.status()
                has_every_machine = len(status.slots) == machine_count(options)
                return status.healthy and has_every_machine and not status.jobs["total"]

        eventually(is_back)
        # Each needs a whole machine, so no slot may be left claimed, or without its disk.
        whole = gated(scratch, "later", request_cpus=CPUS, request_disk="4M")
        pool.submit(whole, machine_count(options), schedd=any_schedd(rng, options))
        eventually(lambda: len(lines(scratch / "later")) == machine_count(options))


# Each kind of run, with what its failures are counted as.
PROMISES = {
    "queues": (no_job_waits_beside_a_free_slot, "starved queues"),
    "stops": (a_stop_loses_no_checkpoint, "lost checkpoints"),
    "sleeps": (a_sleep_restarts_no_job, "restarts after a sleep"),
    "disks": (a_pool_recovers_from_a_full_disk, "failed recoveries"),
}


def run(kind, seed, clock):
    """Returns the faults that it found. The directory of a run that failed is kept."""
    promise, fault = PROMISES[kind]
    scratch, found = Path(tempfile.mkdtemp(prefix="soak-")), Counter()
    with leaks.labelled(label := leaks.new_label()):
        try:
            promise(scratch, random.Random(seed), clock)
        except (AssertionError, PoolError):
            print(f"Run {seed} ({kind}) failed in {scratch}: {traceback.format_exc()}")
            found[fault] += 1
    try:
        leaks.check(label)
    except AssertionError:
        print(f"Run {seed} ({kind}) left processes behind")
        found["leaked processes"] += 1
    if not found:
        shutil.rmtree(scratch)
    return found
