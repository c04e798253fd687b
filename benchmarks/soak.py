"""Many lives of several pools at once, with kills and freezes at random moments.

It fails if a process is leaked, a step hangs, or a job that was accepted never completes.
"""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from personalpool import PersonalPool

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import leaks

HANG_SECONDS = 90
OWNER = """
import sys, time
from personalpool import PersonalPool, PoolError
try:
    with PersonalPool(sys.argv[1], use_config=False) as pool:
        for _ in range(3):
            jobs = pool.submit({"executable": "/bin/sleep", "arguments": "0.3"})
            print(jobs.cluster, flush=True)
        jobs.wait(timeout=5)
except PoolError:
    pass
"""
# A part of the victims' command lines.
VICTIMS = (
    *("import sys, time", "keeper.supervisor", "condor_master", "condor_schedd", "condor_startd"),
    *("condor_collector", "condor_shadow", "condor_starter", "condor_procd", ""),
)


def live(root, rng, label, tally):
    """One life. Returns the clusters that the pool accepted."""
    with leaks.labelled(label), tempfile.TemporaryFile("w+") as errors:
        command = [sys.executable, "-c", OWNER, root]
        owner = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True)
        time.sleep(rng.uniform(0.1, 3))
        victim, number = rng.choice(VICTIMS), rng.choice([signal.SIGKILL, signal.SIGSTOP])
        pids = [pid for pid, line in leaks.find(label).items() if victim in line]
        if victim == VICTIMS[0] and rng.random() < 0.5:
            number = signal.SIGINT
        leaks.signal_all(pids, number)
        tally[number.name] += bool(pids)
        if number == signal.SIGSTOP:
            time.sleep(rng.uniform(0, 2))
            leaks.signal_all(
                pids if rng.random() < 0.5 else {owner.pid} & set(pids), signal.SIGCONT
            )
        try:
            owner.wait(HANG_SECONDS)
        except subprocess.TimeoutExpired:
            print(f"Hang after {number.name} to {victim!r}: {leaks.find(label)}")
            tally["hangs"] += 1
            owner.kill()
        errors.seek(0)
        if (said := errors.read()) and "KeyboardInterrupt" not in said:
            print(f"Crash after {number.name} to {victim!r}: {said}")
            tally["crashes"] += 1
    if victim in ("keeper.supervisor", ""):  # only then does a pool need help to end
        PersonalPool(root, use_config=False).stop(force=True)
    deadline = time.monotonic() + 10
    while (left := leaks.find(label)) and time.monotonic() < deadline:
        time.sleep(0.05)
    if left:
        print(f"Leak after {number.name} to {victim!r}: {left}")
        tally["leaked processes"] += len(left)
        leaks.signal_all(left, signal.SIGKILL)
    return [int(line) for line in owner.communicate()[0].split()]


def soak_one_pool(seed, lives):
    rng, tally, accepted = random.Random(seed), Counter(lives=lives), []
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "pool")
        for _ in range(lives):
            accepted += live(root, rng, leaks.new_label(), tally)
        with PersonalPool(root) as pool:
            deadline = time.monotonic() + HANG_SECONDS
            while (stuck := pool.schedd.query()) and time.monotonic() < deadline:
                time.sleep(0.5)
            ads = pool.schedd.history("ExitCode =?= 0", ["ClusterId"])
        ended = {ad["ClusterId"] for ad in ads}
    for ad in stuck:
        print("Stuck:", ad["ClusterId"], ad["JobStatus"], ad.get("HoldReason"))
    tally["jobs"] = len(accepted)
    tally["lost jobs"] = len(accepted) - len(ended & set(accepted))
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lives", type=int, default=300)
    parser.add_argument("--pools", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    seeds = [f"{args.seed}.{number}" for number in range(args.pools)]
    with ProcessPoolExecutor(args.pools) as workers:
        tallies = workers.map(soak_one_pool, seeds, [args.lives // args.pools] * args.pools)
        total = sum(tallies, Counter())
    faults = ("leaked processes", "hangs", "lost jobs", "crashes")
    names = ("lives", "jobs", "SIGKILL", "SIGSTOP", "SIGINT", *faults)
    print(", ".join(f"{total[name]} {name}" for name in names))
    sys.exit(any(total[name] for name in faults))


if __name__ == "__main__":
    main()
