"""Random tests that leave jobs behind. Each must find an empty queue and free slots."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from support import random_tests


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tests", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        module = "if True:" + random_tests.module(args.tests, args.seed)
        Path(folder, "test_random.py").write_text(module)
        command = [sys.executable, "-m", "pytest", "-q", "--durations=0", "--durations-min=0"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    print(done.stdout if done.returncode else done.stdout.splitlines()[-1])
    teardowns = [float(it) for it in re.findall(r"^([\d.]+)s teardown", done.stdout, re.MULTILINE)]
    print(f"Teardown: median {statistics.median(teardowns):.2f} s, worst {max(teardowns):.2f} s")
    return done.returncode


if __name__ == "__main__":
    sys.exit(main())
