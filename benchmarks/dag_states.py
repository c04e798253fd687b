"""Whether each node of seeded random DAGs has the state that DAGMan's own status file gives it.

    dag_states.py [--dags 200] [--seed 0] [--keep DIR]

The DAGs have scripts, retries, aborts, splices, sub-DAGs and rescue runs. It exits with 1 if there
is a disagreement.
"""

import argparse
import collections
import sys
import tempfile
import time
from pathlib import Path

from personalpool import PersonalPool

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import random_dags

AT_ONCE, TIMEOUT = 20, 300


def main(given):
    began, counts, disagreements = time.monotonic(), collections.Counter(), 0
    seeds = range(given.seed, given.seed + given.dags)
    with tempfile.TemporaryDirectory() as scratch, PersonalPool.temporary(clock=5, cpus=8) as pool:
        folder = Path(given.keep or scratch)
        folder.mkdir(exist_ok=True)
        for start in range(0, len(seeds), AT_ONCE):
            batch = seeds[start : start + AT_ONCE]
            for text in random_dags.compare(pool, batch, folder, TIMEOUT, counts):
                disagreements += 1
                print(text, flush=True)
    for what, count in sorted(counts.items()):
        print(f"{count:6} {what}")
    print(f"{disagreements:6} disagreements, in {time.monotonic() - began:.0f} s")
    return disagreements


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--dags", type=int, default=200, help="how many to make")
    parser.add_argument("--seed", type=int, default=0, help="that of the first")
    parser.add_argument("--keep", metavar="DIR", help="leave their files in this new directory")
    sys.exit(1 if main(parser.parse_args()) else 0)
