"""Many runs of several pools at once, each with a fault that is chosen at random.

Half of the runs kill, freeze or interrupt something, while the owner stages outages and submits
factories. They fail if a process is leaked, a step hangs, a job that was accepted never completes,
or a verdict differs from the history. The other half try the promises in soak_promises.py.
"""

import argparse
import functools
import os
import random
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import soak_kills
import soak_promises

from support import laptop, leaks

PARTS = {
    "schedds": ["ap1", "ap2"],
    "machines": {"cpu": {"count": 2}, "gpu": {"gpus": 1}},
    "tokens": ["scitokens"],
}
KINDS = ("kills", *soak_promises.PROMISES)


def soak_one_pool(seed, runs, kinds, options):
    rng, tally, accepted = random.Random(seed), Counter(runs=runs), {}
    weights = [len(soak_promises.PROMISES) if kind == "kills" else 1 for kind in kinds]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "pool")
        for number, kind in enumerate(rng.choices(kinds, weights, k=runs), 1):
            # Its own seed makes a run independent of how those before it went.
            run_seed = f"{seed}.{number}"
            tally[kind] += 1
            if kind == "kills":
                run_rng = random.Random(run_seed)
                accepted |= soak_kills.live(root, run_rng, leaks.new_label(), tally, options)
            else:
                tally += soak_promises.run(kind, run_seed, options["clock"])
            if number % 25 == 0:
                print(f"Pool {seed}: {number} of {runs} runs", file=sys.stderr)
        if accepted:
            soak_kills.check_history(root, accepted, tally, options)
    return tally


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=400)
    parser.add_argument("--pools", type=int, default=8)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--clock", type=int, default=1)
    parser.add_argument("--parts", action="store_true", help="kill in pools with named parts")
    parser.add_argument("--only", choices=KINDS, nargs="+", default=KINDS, help="kinds of run")
    parser.add_argument("--own-mounts", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if "disks" in args.only and not args.own_mounts:
        command = [*laptop.WITH_OWN_MOUNTS, sys.executable, *sys.argv, "--own-mounts"]
        os.execvp(command[0], command)
    options = {"clock": args.clock, **(PARTS if args.parts else {})}
    seeds = [f"{args.seed}.{number}" for number in range(args.pools)]
    runs = [len(range(number, args.runs, args.pools)) for number in range(args.pools)]
    with ProcessPoolExecutor(args.pools) as workers:
        soak = functools.partial(soak_one_pool, kinds=args.only, options=options)
        total = sum(workers.map(soak, seeds, runs), Counter())
    faults = ["leaked processes", "hangs", "lost jobs", "false verdicts", "crashes"]
    faults += [fault for _, fault in soak_promises.PROMISES.values()]
    for names in (("runs", *KINDS), ("jobs", "SIGKILL", "SIGSTOP", "SIGINT"), faults):
        print(", ".join(f"{total[name]} {name}" for name in names))
    sys.exit(any(total[name] for name in faults))


if __name__ == "__main__":
    main()
