"""How long a pool takes to notice a fault, explain it or recover. The worst of three runs.

With --sequences SECONDS, it checks random sequences of staged failures against a model instead.
"""

import argparse
import contextlib
import itertools
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from personalpool import PersonalPool, PersonalPoolState, PoolError
from personalpool.system import processes

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.fault_model import Sequence

STEPS = 20
STUBBORN = {"executable": "/bin/sh", "arguments": ["-c", "trap '' TERM; sleep 600"]}


def until(condition):
    began = time.monotonic()
    while not condition():
        if time.monotonic() > began + 120:
            sys.exit("Stalled.")
        time.sleep(0.005)
    return time.monotonic() - began


@contextlib.contextmanager
def busy_pool(**options):
    pool = PersonalPool.temporary(profile="default", use_config=False, **options).start()
    try:
        pool.submit(STUBBORN).wait_for("running")
        time.sleep(0.5)
        yield pool
    finally:
        pool.stop(force=True).start().stop(force=True)  # a clean stop deletes the directory


def owner_killed():
    code = f"""if True:
        import time, personalpool
        pool = personalpool.PersonalPool.temporary(profile="default").start()
        pool.submit({STUBBORN}).wait_for("running")
        time.sleep(0.5)
        print(flush=True)
        time.sleep(60)
    """
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        everyone = processes.descendants(owner.pid)
        owner.kill()
        return until(lambda: not any(process.alive for process in everyone))


def stop(frozen):
    with busy_pool() as pool:
        if frozen:
            pool.condor_master.send_signal(signal.SIGSTOP)
        return until(pool.stop)


def master_killed(detach, state):
    with busy_pool(detach=detach) as pool:
        master = pool.condor_master
        master.kill()
        return until(lambda: master.poll() is not None and pool.state is state)


def rerun():
    with busy_pool() as pool:
        pool.kill()
        return until(lambda: pool.start().status().slots[0].jobs)


def refused(**options):
    pool = PersonalPool.temporary(use_config=False, **options)
    began = time.monotonic()
    try:
        pool.start()
    except PoolError:
        took = time.monotonic() - began
        subprocess.run(["rm", "-rf", pool.local_dir], check=True)
        return took
    sys.exit("It started.")


def port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return refused(config={"COLLECTOR_PORT": server.getsockname()[1]})


def unmatchable():
    with PersonalPool.temporary() as pool:
        began = time.monotonic()
        with contextlib.suppress(PoolError):
            pool.run_job(["true"], cpus=9999)
        return time.monotonic() - began


EVENTS = {
    "Owner killed, until no process is left": owner_killed,
    "stop(), with a job that ignores SIGTERM": lambda: stop(frozen=False),
    "stop(), with a frozen master": lambda: stop(frozen=True),
    "Master killed, until FAILED": lambda: master_killed(False, PersonalPoolState.FAILED),
    "Detached master killed, until READY": lambda: master_killed(True, PersonalPoolState.READY),
    "Everything killed, from start() until the job runs again": rerun,
    "Config error, until it is raised": lambda: refused(raw_config="no setting"),
    "Daemon that exits, until it is raised": lambda: refused(config={"SCHEDD": "/bin/false"}),
    "Port in use, until it is raised": port_in_use,
    "Job that cannot match, until it is raised": unmatchable,
}


def sequences(first_seed, stride, seconds):
    """For each sequence that began in time, its number of steps and whether it went wrong."""
    end, results = time.monotonic() + seconds, []
    for seed in itertools.count(first_seed, stride):
        if time.monotonic() > end:
            break
        with tempfile.TemporaryDirectory() as directory, PersonalPool.temporary(cpus=1) as pool:
            sequence, is_wrong = Sequence(pool, directory), False
            try:
                sequence.run_random(seed, STEPS)
            except AssertionError as error:
                is_wrong = True
                print(f"Seed {seed}: {error}", flush=True)
            results.append((len(sequence.steps), is_wrong))
    return results


def check_sequences(first_seed, pools, seconds):
    with ProcessPoolExecutor(pools) as executor:
        runs = [executor.submit(sequences, first_seed + n, pools, seconds) for n in range(pools)]
    steps, wrong = zip(*(result for run in runs for result in run.result()), strict=True)
    print(f"{len(steps)} sequences with {sum(steps)} steps, of which {sum(wrong)} went wrong.")
    sys.exit(any(wrong))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sequences", type=float, metavar="SECONDS")
    parser.add_argument("--seed", type=int, default=0, help="that of the first sequence")
    parser.add_argument("--pools", type=int, default=2, help="how many run at once")
    options = parser.parse_args()
    if options.sequences:
        check_sequences(options.seed, options.pools, options.sequences)
    for label, event in EVENTS.items():
        print(f"| {label} | {max(event() for _ in range(3)):.2f} s |", flush=True)
