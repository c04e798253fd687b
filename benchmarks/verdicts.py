"""Random submit descriptions, each submitted through us and through condor_submit.

It fails if a verdict differs from that of condor_history, or a wait ends in any other error.
"""

import argparse
import logging
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from personalpool import PersonalPool, PoolError

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import descriptions


def compare(seeds):
    logging.disable(logging.WARNING)  # condor_submit warns of the variables that go unused
    found = []
    with tempfile.TemporaryDirectory() as scratch, PersonalPool.temporary(cpus=8) as pool:
        for seed in seeds:
            try:
                with pool.scope():
                    problems = descriptions.disagreements(pool, seed, Path(scratch, str(seed)))
            except PoolError as error:
                problems = [f"seed {seed}: {error}\n{Path('job.sub').read_text()}"]
                pool.jobs(ended=False).remove()
            print(*problems, sep="\n", end="", flush=True)
            found += problems
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--descriptions", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="seed")
    parser.add_argument("--pools", type=int, default=8)
    args = parser.parse_args()
    seeds = range(args.first, args.first + args.descriptions)
    with ProcessPoolExecutor(args.pools) as workers:
        shares = [seeds[number :: args.pools] for number in range(args.pools)]
        count = sum(map(len, workers.map(compare, shares)))
    print(f"{len(seeds)} descriptions, {count} disagreements")
    sys.exit(bool(count))


if __name__ == "__main__":
    main()
