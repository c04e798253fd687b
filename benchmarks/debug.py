"""The time from typing `pool debug ID` to its prompt, on a pseudo-terminal.

It fails if the median in a running pool is over the goal. A stopped pool is timed for comparison.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from personalpool import PersonalPool

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.commands import POOL, Programs

GOAL_SECONDS = 2
JOB = {"executable": "/bin/false", "request_cpus": 1, "request_memory": 128, "request_disk": "1G"}
SENT = {"should_transfer_files": "YES", "transfer_input_files": "data.txt"}
CASES = {
    "file transfer": ("default", SENT),
    "shared file system": ("default", {"should_transfer_files": "NO"}),
    "a site's profile": ("ospool", SENT),
}


def seconds_to_prompt(pool, job):
    with Programs() as programs:
        began = time.monotonic()
        terminal = programs.on_terminal([*POOL, "debug", job, "-d", pool.local_dir])
        terminal.read(f"job {job}$ ")
        seconds = time.monotonic() - began
        terminal.file.write(b"exit 7\r")
        assert terminal.child.wait(60) == 7, terminal.read()
    return seconds


def measure(name, pool, job, runs):
    times = [seconds_to_prompt(pool, job) for _ in range(runs)]
    median = statistics.median(times)
    print(f"{name:32} median {median:.2f} s, slowest {max(times):.2f} s", flush=True)
    return median


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    runs = parser.parse_args().runs
    medians = []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        Path("data.txt").write_text("1,2\n")
        for number, (name, (profile, commands)) in enumerate(CASES.items()):
            with PersonalPool(f"pool{number}", profile=profile) as pool:
                [result] = pool.submit(JOB | commands).wait(60)
                medians.append(measure(name, pool, result.id, runs))
            measure(f"{name}, stopped", pool, result.id, runs)
    sys.exit(max(medians) > GOAL_SECONDS)


if __name__ == "__main__":
    main()
