"""personalpool, htcondor2.personal and a bare master, taking turns on the same daemons."""

import argparse
import json
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from personalpool.install import find

ROWS = {
    "cycle": "Start, one job, stop",
    "start": "Start until ready",
    "first": "First job, submit to end",
    "next": "Next job, of another size",
    "rested": "A job after a pause of 1 to 2 s",
    "hundred": "100 trivial jobs",
    "stop": "Stop",
    "dag": "Diamond DAG",
    "suite": "pytest: 20 tests, a job each",
}
KINDS = {
    "personal": "`htcondor2.personal`",
    "personalpool": "personalpool",
    "clock": "With `clock=60`",
    "bare": "Bare master",
}
# htcondor2.personal hangs as root, so root runs every contender as another user.
AS_USER = ["unshare", "--map-user=1", "--map-group=1"] if os.geteuid() == 0 else []


def rounds(scenario, count):
    """HTCondor's timers tick on whole seconds, so each round starts at a random fraction of one.

    One fraction is drawn from each of `count` equal parts of a second, which steadies the medians.
    """
    return [(scenario, (n + random.random()) / count) for n in random.sample(range(count), count)]


def measure(kind, scenario, runtime, phase):
    with tempfile.TemporaryDirectory() as directory:
        script = Path(__file__).with_name("contender.py")
        command = [*AS_USER, sys.executable, script, kind, scenario, runtime.root]
        command += [directory, str(phase)]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def table(times, kinds):
    lines = ["| Seconds: median (worst) | " + " | ".join(KINDS[k] for k in kinds) + " |"]
    lines.append("|---" * (len(kinds) + 1) + "|")
    for row, label in ROWS.items():
        medians = {kind: statistics.median(times[kind, row]) for kind in kinds if times[kind, row]}
        cells = dict.fromkeys(kinds, "")
        for kind, median in medians.items():
            cells[kind] = f"{median:.2f} ({max(times[kind, row]):.2f})"
            if kind in ("personalpool", "clock") and medians.get("personal", math.inf) < math.inf:
                cells[kind] += f" **{medians['personal'] / median:.1f}×**"  # noqa: RUF001
        lines.append(f"| {label} | {' | '.join(cells.values())} |")
    return "\n".join(lines).replace("inf (inf)", "inf").replace("inf", "stalled")


def chart(times):
    """Paired bars on a logarithmic axis, as SVG."""

    def x(seconds):
        return 190 + 110 * (math.log10(seconds) + 2)

    bottom = 40 + 42 * len(ROWS)
    parts = [f'<rect width="700" height="{bottom + 30}" fill="white"/>']
    for tick in (0.01, 0.1, 1, 10, 100):
        parts.append(f'<path d="M{x(tick):.0f} 34V{bottom}" stroke="#ddd"/>')
        parts.append(
            f'<text x="{x(tick):.0f}" y="{bottom + 18}" text-anchor="middle">{tick} s</text>'
        )
    for offset, (kind, colour) in enumerate(
        {"personal": "#999", "personalpool": "#0b6fb8"}.items()
    ):
        parts.append(
            f'<rect x="{190 + 170 * offset}" y="10" width="12" height="12" fill="{colour}"/>'
        )
        parts.append(f'<text x="{208 + 170 * offset}" y="21">{KINDS[kind].strip("`")}</text>')
        for number, row in enumerate(ROWS):
            median, y = statistics.median(times[kind, row]), 40 + 42 * number + 16 * offset
            if median == math.inf:
                parts.append(f'<text x="195" y="{y + 12}">stalled</text>')
                continue
            width = x(median) - 190
            parts.append(f'<rect x="190" y="{y}" width="{width:.0f}" height="14" fill="{colour}"/>')
            parts.append(f'<text x="{x(median) + 5:.0f}" y="{y + 12}">{median:.2f}</text>')
    for number, label in enumerate(ROWS.values()):
        parts.append(f'<text x="180" y="{60 + 42 * number}" text-anchor="end">{label}</text>')
    head = f'viewBox="0 0 700 {bottom + 30}" font-family="sans-serif" font-size="13"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {head}>\n' + "\n".join(parts) + "\n</svg>\n"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=15, help="runs with one job")
    parser.add_argument("--workloads", type=int, default=5, help="runs with 107 jobs and a DAG")
    parser.add_argument("--suites", type=int, default=3, help="runs of pytest")
    parser.add_argument("--only", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    args = parser.parse_args()
    runtime = find.find()
    times = defaultdict(list)
    counts = {"cycle": args.cycles, "work": args.workloads, "suite": args.suites}
    for scenario, phase in (each for count in counts.items() for each in rounds(*count)):
        for kind in args.only:
            if kind != "bare" or scenario == "cycle":
                measured = measure(kind, scenario, runtime, phase)
                print(kind, {k: round(v, 2) for k, v in measured.items()}, file=sys.stderr)
                for row, seconds in measured.items():
                    times[kind, row].append(seconds)
    print(f"HTCondor {runtime.version}, {os.cpu_count()} cores\n\n{table(times, args.only)}")
    if args.chart:
        args.chart.write_text(chart(times))


if __name__ == "__main__":
    main()
