"""Whether `pool rehearse` passes work that runs at its site, and finds mistakes planted in it.

    real_work.py run INDEX [NAME...]     rehearses each work, and follows the advice that it got
    real_work.py plant INDEX [NAME...]   rehearses works with a run-time mistake planted in each

A NAME is a pattern like `dag-*` or `*/python/*`. Each result is appended to a file of JSON lines,
and the totals come from the latest result of every row, so some rows can be run again alone.
The works are other people's code. They run on a fresh copy, in a network namespace of their own.

INDEX is a JSON list. Each item has the fields of `Work`, which are described in this file.
"""

import argparse
import collections
import contextlib
import dataclasses
import fnmatch
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import run_time_mistakes

POOL = [sys.executable, "-m", "personalpool"]
# A rehearsal ends itself at its --timeout. This is for one that hangs.
HUNG_AFTER_SECONDS = 900
MAX_ROUNDS = 2


@dataclasses.dataclass(frozen=True)
class Work:
    name: str
    directory: str  # Relative to the index. It is copied into a new home directory.
    file: str
    profile: str
    source: str
    set_aside: bool
    options: list[str]
    # What the user does after a report that is not a pass. Each round has `advice`, which is text
    # that the report's findings must contain, and `options` to add or an `edit` for the shell.
    rounds: list[dict]
    # Text from each warning that was judged to be true. Any other warning counts as false.
    true_warnings: list[str] = dataclasses.field(default_factory=list)
    # For a work that takes planted mistakes: its `language`, the `program` to change and the
    # `submit` file that runs it. Optional: a pattern for the `input` that it reads, and whether it
    # runs in an `image` or is `wrapped` in another script.
    plant: dict | None = None
    timeout: str = "2m"
    under: str | None = None  # Where the home directory is made, like /home.
    note: str | None = None


def enter_network_namespace():
    """Starts this program again where the only network interface is loopback."""
    as_user = ["--map-current-user", "--keep-caps"] if os.geteuid() else []
    script = 'ip link set lo up && exec "$@" --isolated'
    command = ["unshare", "--net", *as_user, "sh", "-c", script, "sh", sys.executable, *sys.argv]
    os.execvp(command[0], command)


@contextlib.contextmanager
def fresh_copy(work, index, keep):
    home = Path(tempfile.mkdtemp(prefix="real-work-", dir=work.under))
    original = index.parent / work.directory
    try:
        yield Path(shutil.copytree(original, home / original.name, symlinks=True))
    finally:
        if keep:
            print(f"    The copy is in {home / original.name}.")
        else:
            shutil.rmtree(home)


def environment(copy):
    cache = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
    return {**os.environ, "HOME": str(copy.parent), "XDG_CACHE_HOME": str(cache)}


def edit(copy, script):
    subprocess.run(["sh", "-ec", script], cwd=copy, env=environment(copy), check=True)


def rehearse(work, copy, options):
    """Returns the report, with the verdict `error` if the command gave none."""
    file = copy / work.file
    words = ["rehearse", file.name, "--profile", work.profile, "--timeout", work.timeout, *options]
    began = time.monotonic()
    process = subprocess.run(
        [*POOL, *words, "--json"],
        cwd=file.parent,
        env=environment(copy),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=HUNG_AFTER_SECONDS,
    )
    try:
        report = json.loads(process.stdout)
    except ValueError:
        report = {}
    if "verdict" not in report:
        output = process.stdout + process.stderr
        report = {"verdict": "error", "findings": [], "warnings": [], "error": output}
    return {**report, "command": ["pool", *words], "seconds": round(time.monotonic() - began, 1)}


def print_report(report):
    print(f"    {report['verdict']} in {report['seconds']} s", report.get("error", ""))
    for label in ("findings", "warnings"):
        for finding in report[label]:
            print(f"      {label[:-1]} ({finding['rule'] or finding['kind']}): {finding['cause']}")
            for line in (*finding["details"][-3:], finding["remedy"]):
                print(f"          {line}")


def run_work(work, copy):
    options = list(work.options)
    reports = [rehearse(work, copy, options)]
    is_advised = True
    for step in work.rounds[:MAX_ROUNDS]:
        if reports[-1]["verdict"] == "pass":
            break
        findings = reports[-1]["findings"] + reports[-1]["warnings"]
        said = [finding[key] for finding in findings for key in ("cause", "remedy")]
        is_advised &= step["advice"] in "\n".join(said)
        edit(copy, step.get("edit", ""))
        options += step.get("options", [])
        reports.append(rehearse(work, copy, options))
    false_warnings = {
        warning["cause"]
        for report in reports
        for warning in report["warnings"]
        if not any(text in warning["cause"] for text in work.true_warnings)
    }
    if reports[-1]["verdict"] != "pass":
        outcome = "no pass"
    elif not is_advised:
        outcome = "pass by a step that was not advised"
    elif false_warnings:
        outcome = "pass with a false warning"
    else:
        outcome = "pass"
    group = "set aside" if work.set_aside else "the others"
    return {"outcome": outcome, "groups": [group], "reports": reports}


def run_planted(work, copy, planting):
    options = list(work.options)
    for step in work.rounds:
        edit(copy, step.get("edit", ""))
        options += step.get("options", [])
    planting.apply(copy, work.plant)
    edit(copy, planting.preparation(work.plant))
    report = rehearse(work, copy, options)
    findings = report["findings"] + report["warnings"]
    is_caught = any(planting.is_named_by(finding, work.plant) for finding in findings)
    return {
        "outcome": "caught" if is_caught else "missed",
        "groups": ["all", planting.language, planting.variant],
        "work": work.name,
        "reports": [report],
    }


def planted_rows(works):
    """Gives each planting to the suitable work that has had the fewest so far."""
    uses = collections.Counter()
    for planting in run_time_mistakes.plantings():
        suitable = [work for work in works if work.plant and planting.suits(work)]
        if not suitable:
            print(f"No work suits {planting.name}.")
            continue
        work = min(suitable, key=lambda work: uses[work.name])
        uses[work.name] += 1
        yield planting.name, work, planting


def latest_results(file):
    lines = file.read_text().splitlines() if file.exists() else []
    return {result["name"]: result for result in map(json.loads, lines)}


def is_success(result):
    return result["outcome"] in ("pass", "caught")


def print_totals(results):
    totals = collections.defaultdict(collections.Counter)
    for result in results:
        for group in result["groups"]:
            totals[group][result["outcome"]] += 1
        if not is_success(result):
            print(f"{result['outcome']}: {result['name']}")
    for group, outcomes in totals.items():
        print(f"{group}, of {outcomes.total()}: {dict(outcomes)}")


def measure(arguments):
    works = [Work(**fields) for fields in json.loads(arguments.index.read_text())]
    works = [work for work in works if work.set_aside == arguments.set_aside]
    if arguments.mode == "plant":
        rows = list(planted_rows(works))
    else:
        rows = [(work.name, work, None) for work in works]
    file = arguments.results or arguments.index.with_name(f"{arguments.mode}.jsonl")
    earlier = latest_results(file)
    for name, work, planting in rows:
        if not any(fnmatch.fnmatch(name, pattern) for pattern in arguments.names):
            continue
        if arguments.failures and name in earlier and is_success(earlier[name]):
            continue
        with fresh_copy(work, arguments.index, arguments.keep) as copy:
            result = run_planted(work, copy, planting) if planting else run_work(work, copy)
            print(f"{result['outcome']}: {name}", f"in {work.name}" if planting else "")
            for report in result["reports"]:
                print_report(report)
        with file.open("a") as lines:
            print(json.dumps({"name": name, **result}), file=lines)
    print("\nThe latest result of each row:")
    print_totals(latest_results(file).values())


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("mode", choices=["run", "plant"])
    parser.add_argument("index", type=Path)
    parser.add_argument("names", nargs="*", default=["*"])
    parser.add_argument("--set-aside", action="store_true", help="only the works set aside")
    parser.add_argument("--failures", action="store_true", help="skip rows that last succeeded")
    parser.add_argument("--results", type=Path, help="by default, MODE.jsonl beside the index")
    parser.add_argument("--keep", action="store_true", help="keep each copy")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.isolated:
        enter_network_namespace()
    sys.stdout.reconfigure(line_buffering=True)
    # The server that planted jobs call. It exists only in this namespace.
    host, _ = run_time_mistakes.SERVER
    subprocess.run(["ip", "address", "add", f"{host}/32", "dev", "lo", "scope", "host"], check=True)
    with socket.create_server(run_time_mistakes.SERVER):
        measure(arguments)


if __name__ == "__main__":
    main()
