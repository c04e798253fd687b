"""How far `pool check` and `pool rehearse` can be trusted, and how quick they are.

    rehearsal.py speed
    rehearsal.py corpus INDEX [--run]   the verdict on each of other people's files
    rehearsal.py plant INDEX            mistakes planted in those files

INDEX has a line for each file, with tabs between its directory, its name, its site's profile and
its macros. `--run` runs other people's code, so give it an account and a network of its own.
"""

import argparse
import collections
import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import mistakes

import personalpool


def speed():
    def seconds(*words):
        times = []
        for _ in range(5):
            began = time.perf_counter()
            command = [sys.executable, "-m", "personalpool", *words]
            subprocess.run(command, check=True, capture_output=True)
            times.append(time.perf_counter() - began)
        return statistics.median(times)

    job = "executable = /bin/echo\narguments = $({0})\noutput = $({0}).out\nqueue {1}\n"
    Path("one.sub").write_text(job.format("Process", 1))
    Path("sweep.sub").write_text(job.format("Process", 10_000))
    Path("node.sub").write_text(job.format("n", ""))
    nodes = "".join(f'JOB n{n} node.sub\nVARS n{n} n="{n}"\n' for n in range(1000))
    edges = "".join(f"PARENT n{n // 2} CHILD n{n}\n" for n in range(1, 1000))
    Path("tree.dag").write_text(nodes + edges)
    for command in (
        *("check one.sub", "check sweep.sub", "check tree.dag"),
        *("rehearse one.sub", "rehearse sweep.sub --sample 5"),
    ):
        print(f"{seconds(*command.split()):5.2f} s  pool {command}")


def entries(index):
    for line in index.read_text().splitlines():
        folder, file, profile, macros, *_ = line.split("\t")
        os.chdir(index.parent / folder)
        yield (
            Path(file),
            {"profile": profile, "macros": dict(it.split("=", 1) for it in macros.split())},
        )


def corpus(index, run):
    verdicts = collections.Counter()
    for file, options in entries(index):
        with tempfile.TemporaryDirectory() as out:
            if run:
                report = personalpool.rehearse(file, sample=2, out=out, timeout=20, **options)
            else:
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
    """A mistake is caught if something new is said at its line. It counts as cured if the
    advice has the words that undo it."""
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
        for kind, text, line, advice in sorted(planted, key=lambda it: counts[it[0]]["planted"])[
            :each
        ]:
            with holding(file, text):
                new = [it for it in said() if it[1] not in before]
            remedies = [f"{cause} {remedy}" for place, cause, remedy in new if place == line]
            has_the_cure = any(advice.lower() in it.lower() for it in remedies)
            counts[kind].update(planted=1, caught=bool(remedies), cured=has_the_cure)
            if not has_the_cure:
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
    parser.add_argument("--run", action="store_true")
    parser.add_argument("--each", type=int, default=6, help="mistakes in each file")
    given = parser.parse_args()
    if given.what == "speed":
        with tempfile.TemporaryDirectory() as scratch:
            os.chdir(scratch)
            speed()
    elif given.what == "corpus":
        corpus(given.index, given.run)
    else:
        plant(given.index, given.each)
