"""Whether we read random submit files and DAGs, valid and damaged, as HTCondor's own tools do.

    differential.py [--files 10000] [--seed 0]
    differential.py --case KIND:SEED        repeat one case, and show its files

It exits with 1 if there is a disagreement. It needs HTCondor 25, for condor_dag_checker.
"""

import argparse
import collections
import contextlib
import itertools
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from personalpool import PersonalPool

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.differential import Comparison

ROUND = [*["submit_file"] * 5, *["dag"] * 3, "dag_with_dagman", "dag_with_dagman", "similar_nodes"]


def compare(comparison, kind, seed):
    try:
        comparison.run(kind, seed)
    except Exception as error:  # a crash counts too
        comparison.counts["disagreements"] += 1
        print(f"{kind}:{seed}: {type(error).__name__}: {error}", flush=True)


@contextlib.contextmanager
def new_comparison(*, running):
    pool = PersonalPool.temporary(profile="site", use_config=False)
    try:
        yield Comparison(pool.start() if running else pool.initialize())
    finally:
        pool.stop()


def share(kinds, seeds, files, seconds):
    """The work of one process. Returns its counts."""
    deadline = time.monotonic() + seconds
    with new_comparison(running=False) as comparison:
        for kind, seed in zip(itertools.cycle(kinds), seeds, strict=False):
            if comparison.counts["files"] >= files or time.monotonic() > deadline:
                break
            compare(comparison, kind, seed)
    return comparison.counts


def everything(given):
    cores, kinds = len(os.sched_getaffinity(0)), given.kind or ROUND
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn")) as processes:
        seeds = [range(given.seed + n, sys.maxsize, cores) for n in range(cores)]
        limits = given.files / cores, given.seconds
        futures = [processes.submit(share, kinds, own, *limits) for own in seeds]
        counts = sum((future.result() for future in futures), collections.Counter())
    with new_comparison(running=bool(given.real_runs)) as comparison:
        for n in range(given.real_runs):
            compare(comparison, "real_run", given.seed + n)
    return counts + comparison.counts


def one_case(kind, seed):
    with new_comparison(running=kind == "real_run") as comparison:
        compare(comparison, kind, seed)
    for name, text in comparison.files.items():
        print(f"==> {name} <==\n{text}")
    return comparison.counts


def main(given):
    began = time.monotonic()
    counts = one_case(*given.case.split(":")) if given.case else everything(given)
    disagreements = counts.pop("disagreements", 0)
    for what, count in sorted(counts.items()):
        print(f"{count:6} {what}")
    seconds, cpu = time.monotonic() - began, sum(os.times()[:4])
    print(f"{disagreements:6} disagreements, in {seconds:.0f} s ({cpu:.0f} s of CPU time)")
    return disagreements


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--files", type=int, default=10_000, help="how many to generate")
    parser.add_argument("--seconds", type=float, default=3600, help="stop generating after that")
    parser.add_argument("--seed", type=int, default=0, help="that of the first case")
    parser.add_argument("--kind", action="append", choices=sorted(set(ROUND)), help="only these")
    parser.add_argument("--real-runs", type=int, default=5, help="DAGs to submit to a real pool")
    parser.add_argument("--case", metavar="KIND:SEED")
    sys.exit(1 if main(parser.parse_args()) else 0)
