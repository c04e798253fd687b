"""`pool report`: its time and memory beside condor_history, and how true its memory figures are."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from personalpool import PersonalPool

ROUNDS = 15
ATTRIBUTES = (
    *(
        "ClusterId",
        "ProcId",
        "JobStatus",
        "Owner",
        "Cmd",
        "Args",
        "ExitCode",
        "QDate",
        "Out",
        "Err",
    ),
    *("LastRemoteHost", "JobCurrentStartDate", "CompletionDate", "RemoteUserCpu", "NumJobStarts"),
    *("MemoryUsage", "RequestMemory", "DiskUsage", "RequestDisk"),
)
# It holds so many MiB in each of so many processes, for half a second.
HOLDER = """\
import os, sys, time
began, (size, processes) = time.time(), map(int, sys.argv[1:])
children = [pid for _ in range(processes - 1) if os.getpid() == PARENT and (pid := os.fork())]
data = b"x" * (size * 2**20)
time.sleep(max(0.1, began + 0.5 - time.time()))
for line in open("/proc/self/smaps_rollup"):
    if line.startswith("Pss_Anon"):
        print(line.split()[1], flush=True)
time.sleep(0.03)
for pid in children * (os.getpid() == PARENT):
    os.waitpid(pid, 0)
""".replace("began, (", "PARENT = os.getpid()\nbegan, (")


def cost(command, env=None):
    """Seconds, CPU seconds and MB."""
    began = time.perf_counter()
    child = subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, command
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def medians(runs):
    return map(statistics.median, zip(*runs, strict=True))


def accuracy():
    Path("holder.py").write_text(HOLDER)
    items = [
        {"size": size, "n": n} for size in (20, 60, 120, 300) for n in (1, 2, 3) if size * n <= 300
    ] * 4
    job = {"executable": sys.executable, "arguments": "holder.py $(size) $(n)"}
    with PersonalPool("pool") as pool:
        jobs = pool.submit(job, itemdata=items)
        true = [sum(map(int, result.stdout.split())) / 1024 for result in jobs.wait()]
        measured = [row["memory_mb"] or 0 for row in jobs.report().rows]
    errors = [(abs(got - right), right) for got, right in zip(measured, true, strict=True)]
    within = sum(error <= max(10, right / 10) for error, right in errors)
    print(
        f"{within} of {len(errors)} within 10% or 10 MB; the worst is {max(errors)[0]:.1f} MB off"
    )


def multiply(pool, count):
    """Copies of the ten jobs that really ran, in the history and in the event log.

    As in a real sweep, each copy has ids, files and dates of its own.
    """
    clusters = range(1, count // 10 + 1)
    for path, pattern in (
        (pool.spool_dir / "history", r"(ClusterId ?= ?|#|/)1(?=\.\d[#.]|\s)"),
        (pool.log_dir / "pool-events.json", r'("Cluster": )1\b'),
        (pool.log_dir / "pool-measurements.json", r"(#)1(?=\.)"),
    ):
        ten = path.read_text()
        with path.open("w") as file:
            file.writelines(later(re.sub(pattern, rf"\g<1>{n}", ten), 2 * n) for n in clusters)
    for output in list(Path(pool.local_dir).glob("jobs.d/*/1.*.std*")):
        for n in clusters[1:]:
            output.with_name(f"{n}{output.name[1:]}").hardlink_to(output)


def later(text, seconds):
    """With each date of an ad moved on."""
    return re.sub(r"(?<=[ #])\d{10}\b", lambda date: str(int(date[0]) + seconds), text)


def scale(count):
    script = Path("fit.sh")
    script.write_text('#!/bin/sh\nsleep 0.2; echo done; [ "$1" != 3 ]\n')
    script.chmod(0o755)
    with PersonalPool(f"pool{count}") as pool:
        pool.submit({"executable": script, "arguments": "$(Process)"}, count=10).wait()
    multiply(pool, count)
    report = [sys.executable, "-m", "personalpool", "report", "--dir", pool.local_dir]
    runs = {flags: [] for flags in ((), ("--json",), ("--html", f"{count}.html"))}
    history_runs = []
    for _ in range(ROUNDS):  # by turns, since the CPU's pace varies from minute to minute
        history_runs.append(cost(["condor_history", "-af", *ATTRIBUTES], pool.env()))
        for flags, own in runs.items():
            own.append(cost([*report, *flags]))
    history, history_cpu, _ = medians(history_runs)
    print(f"{count} jobs: condor_history {history:.2f} s, {history_cpu:.2f} s of CPU")
    for flags, own in runs.items():
        seconds, cpu, memory = medians(own)
        print(
            f"  report {' '.join(flags[:1]):6} {seconds:.2f} s, {seconds / history:.1f}"
            f" times ({cpu / history_cpu:.1f} in CPU time), {memory:.0f} MB"
        )


if __name__ == "__main__":
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(sys.argv[1] if sys.argv[1:] else scratch)
        scale(1000)
        scale(10_000)
        accuracy()
