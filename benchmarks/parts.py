"""The start and the memory of pools with named parts, taking turns with a plain pool."""

import argparse
import random
import re
import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

from personalpool import PersonalPool

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import leaks

POOLS = {
    "Plain": {},
    "2 schedds, 3 machines, tokens": {
        "schedds": ["ap1", "ap2"],
        "machines": {"cpu": {"cpus": 32, "count": 2}, "gpu": {"gpus": "4xA100"}},
        "tokens": ["scitokens"],
    },
    "10 schedds, 30 machines": {
        "schedds": [f"ap{number}" for number in range(10)],
        "machines": {"cpu": {"count": 30}},
    },
}


def measure(options):
    """Seconds until it is ready, and its processes' MB (PSS)."""
    with leaks.labelled(label := leaks.new_label()):
        began = time.monotonic()
        with PersonalPool.temporary(**options):
            took = time.monotonic() - began
            sizes = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in leaks.find(label))
            return took, sum(int(re.search(r"Pss: +(\d+)", it)[1]) for it in sizes) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9)
    runs, found = parser.parse_args().runs, defaultdict(list)
    for number in range(runs):
        for name, options in POOLS.items():
            phase = (number + random.random()) / runs  # HTCondor's timers tick on whole seconds
            time.sleep((phase - time.time()) % 1)
            found[name].append(measure(options))
    for name, measured in found.items():
        seconds, megabytes = map(statistics.median, zip(*measured, strict=True))
        print(f"| {name} | {seconds:.2f} s | {megabytes:.0f} MB |")


if __name__ == "__main__":
    main()
