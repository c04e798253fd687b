"""How far `pool check` and `pool rehearse` can be trusted, and how quick they are.

    rehearsal.py speed
    rehearsal.py corpus INDEX   the check's verdict on each of other people's files
    rehearsal.py plant INDEX    mistakes planted in those files

INDEX has a line for each file, with tabs between its directory, its name, its site's profile and
its macros. real_work.py measures rehearsals of other people's work.
"""

import argparse
import collections
import contextlib
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mistakes

import personalpool
from personalpool.control.snapshot import observe
from personalpool.store.layout import Layout

POOL = [sys.executable, "-m", "personalpool"]
OPTIONAL_LINES = [
    *("error = {n}.err", "log = {n}.log", "request_memory = {size}GB", "request_disk = {size}GB"),
    *("request_cpus = {size}", "environment = \"N={n}\"", "+Sample = {n}", "priority = {size}"),
    *("max_retries = {size}", "batch_name = b{n}", "+Stage = {size}", "description = {n}"),
    "transfer_output_files = r{n}",
]  # fmt: skip
COMPUTE = """#!/usr/bin/python3
import time
began = time.perf_counter()
import argparse, asyncio, csv, decimal, json, logging, multiprocessing, random, statistics
for block in range(1000):
    hits = sum(random.random() ** 2 + random.random() ** 2 < 1 for _ in range(60_000))
    with open("progress.csv", "a") as file:
        print(block, hits, file=file)
print(time.perf_counter() - began, time.process_time())
"""


def timed(label, command, runs, env=None):
    """Prints and returns the median of the time that it takes."""
    times, before = [], resource.getrusage(resource.RUSAGE_CHILDREN)
    for _ in range(runs):
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, env=env)
        times.append(time.perf_counter() - began)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) / runs
    print(f"{statistics.median(times):6.2f} s ({cpu:6.2f} s of CPU time)  {label}", flush=True)
    return statistics.median(times)


def write_distinct_files(name, shapes, count=5000):
    """A DAG with a submit file for each node. Files of one shape have the same commands."""
    os.mkdir(name)
    for n in range(count):
        chosen = [line for bit, line in enumerate(OPTIONAL_LINES) if n % shapes >> bit & 1]
        lines = ["executable = /bin/echo", "arguments = {n}", "output = {n}.out", *chosen, "queue"]
        Path(name, f"{n}.sub").write_text("\n".join(lines).format(n=n, size=1 + n % 3) + "\n")
    nodes = "".join(f"JOB n{n} {name}/{n}.sub\n" for n in range(count))
    edges = "".join(f"PARENT n{n // 2} CHILD n{n}\n" for n in range(1, count))
    Path(f"{name}.dag").write_text(nodes + edges)


def sample_of_a_chain(runs=5):
    Path("link.sub").write_text("executable = /bin/echo\noutput = $(JOB).out\nqueue\n")
    seconds = {}
    for length, options in ((3, []), (500, ["--sample", "3"])):
        nodes = "".join(f"JOB n{n} link.sub\n" for n in range(length))
        edges = "".join(f"PARENT n{n - 1} CHILD n{n}\n" for n in range(1, length))
        Path(f"chain-{length}.dag").write_text(nodes + edges)
        words = ["rehearse", f"chain-{length}.dag", *options]
        seconds[length] = timed(" ".join(["pool", *words]), [*POOL, *words], runs)
    ratio = seconds[500] / seconds[3]
    print(f"{ratio:6.2f} times for 3 of a chain of 500 against a chain of 3. The target is 3.")


def cost_of_watching(runs=5):
    """The job times itself, from before its imports. Without the seal, nothing watches it."""
    Path("compute.py").write_text(COMPUTE)
    Path("compute.sub").write_text("executable = compute.py\noutput = compute.out\nqueue\n")
    seconds, waits = {True: [], False: []}, {True: [], False: []}
    for _ in range(runs):
        for sealed, times in seconds.items():
            report = personalpool.rehearse("compute.sub", sealed=sealed)
            wall, cpu = map(float, Path(report.out, "compute.out").read_text().split())
            times.append(wall)
            waits[sealed].append(wall - cpu)
    watched, alone = (statistics.median(seconds[each]) for each in (True, False))
    print(f"{watched:6.2f} s for a job that is watched, and {alone:.2f} s for one that is not")
    print(f"{watched / alone - 1:6.1%} more. The target is at most 10%.")
    waited = statistics.median(waits[True]) - statistics.median(waits[False])
    print(
        f"{waited:6.2f} s more off the CPU, which is the part that the CPU's own pace cannot blur"
    )


def speed():
    def pool(words, runs=5):
        return timed(f"pool {words}", [*POOL, *words.split()], runs)

    job = "executable = /bin/echo\narguments = $({0})\noutput = $({0}).out\nqueue {1}\n"
    Path("one.sub").write_text(job.format("Process", 1))
    Path("sweep.sub").write_text(job.format("Process", 10_000))
    Path("node.sub").write_text(job.format("n", ""))
    nodes = "".join(f'JOB n{n} node.sub\nVARS n{n} n="{n}"\n' for n in range(1000))
    edges = "".join(f"PARENT n{n // 2} CHILD n{n}\n" for n in range(1, 1000))
    Path("tree.dag").write_text(nodes + edges)
    pool("check one.sub")
    ours = pool("check sweep.sub")
    site = personalpool.PersonalPool("pool", profile="site").initialize()
    tools = observe(Layout(site.local_dir)).tools
    command = [tools.runtime.program("condor_submit"), "-dry-run", "ads", "sweep.sub"]
    theirs = timed("condor_submit -dry-run ads sweep.sub", command, 5, tools.own_env())
    print(f"{ours / theirs:6.2f} times as long for 10,000 jobs. The target is 1.5.")
    for words in ("check tree.dag", "rehearse one.sub", "rehearse sweep.sub --sample 5"):
        pool(words)
    sample_of_a_chain()
    cost_of_watching()
    print("DAGs of 5,000 distinct submit files. The target is 20 s.")
    for shapes in (1, 256, 5000):
        write_distinct_files(f"shapes-{shapes}", shapes)
        pool(f"check shapes-{shapes}.dag", runs=1)


def entries(index):
    for line in index.read_text().splitlines():
        folder, file, profile, macros, *_ = line.split("\t")
        os.chdir(index.parent / folder)
        yield (
            Path(file),
            {"profile": profile, "macros": dict(it.split("=", 1) for it in macros.split())},
        )


def corpus(index):
    verdicts = collections.Counter()
    for file, options in entries(index):
        report = personalpool.check(file, **options)
        verdicts[report.verdict] += 1
        print(
            f"{report.verdict}: {file.absolute().relative_to(index.parent)} ({options['profile']})"
        )
        for label, found in (("finding", report.findings), ("warning", report.warnings)):
            for it in found:
                print(
                    f"    {'lack' if it.lack else label} {it.file}:{it.line} {it.cause}",
                    *it.details[-1:],
                )
    print(dict(verdicts))


@contextlib.contextmanager
def holding(file, text):
    original = file.read_bytes()
    file.write_text(text, errors="surrogateescape")
    try:
        yield
    finally:
        file.write_bytes(original)


def plant(index, each):
    """A mistake is caught if something new is said at its line."""
    counts = collections.defaultdict(collections.Counter)
    places = [(Path.cwd(), *entry) for entry in entries(index)]
    for folder, file, options in places:
        os.chdir(folder)

        def said(file=file, options=options):
            report = personalpool.check(file, **options)
            return {
                (it.line, it.cause, it.remedy)
                for it in (*report.findings, *report.warnings)
                if it.file == os.path.normpath(file)
            }

        before = {cause for _, cause, _ in said()}
        planted = mistakes.planted(file.read_text(errors="surrogateescape"))
        for kind, text, line in sorted(planted, key=lambda it: counts[it[0]]["planted"])[:each]:
            with holding(file, text):
                new = [it for it in said() if it[1] not in before]
            is_caught = any(place == line for place, *_ in new)
            counts[kind].update(planted=1, caught=int(is_caught))
            if not is_caught:
                print(f"missed: {kind} in {file.absolute().relative_to(index.parent)}:{line}", new)
    for kind, count in sorted(counts.items()):
        print(f"{kind}: {dict(count)}")
    print(len(counts), "kinds:", dict(sum(counts.values(), collections.Counter())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["speed", "corpus", "plant"])
    parser.add_argument("index", type=lambda path: Path(path).absolute(), nargs="?")
    parser.add_argument("--each", type=int, default=6, help="mistakes in each file")
    given = parser.parse_args()
    if given.what == "speed":
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            speed()
    elif given.what == "corpus":
        corpus(given.index)
    else:
        plant(given.index, given.each)
