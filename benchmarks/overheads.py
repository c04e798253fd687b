"""What the product itself costs: commands, the fixture, an idle pool, and growth with the count."""

import argparse
import functools
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from personalpool import PersonalPool
from personalpool.system import processes

POOL = str(Path(sys.executable).with_name("pool"))
TRIVIAL, SLEEPER = {"executable": "/bin/true"}, {"executable": "/bin/sleep", "arguments": "600"}
TESTS = """
import time, pytest

@pytest.mark.parametrize("n", range(21))
def test_empty(personal_pool, n):
    pass

@pytest.mark.parametrize("n", range(21))
def test_busy(personal_pool, n):
    personal_pool.submit({"executable": "/bin/sleep", "arguments": "60"}).wait_for("running")
    time.sleep(0.2)
"""
CONFTEST = """
def pytest_runtest_logreport(report):
    if report.when != "call":
        print("\\ncost", report.nodeid, report.duration)
"""


def new_pool(**options):
    return PersonalPool.temporary(use_config=False, profile="default", **options)


def seconds(action, *args, **options):
    began = time.perf_counter()
    action(*args, **options)
    return time.perf_counter() - began


def median(action, *args, runs=21, **options):
    return statistics.median(seconds(action, *args, **options) for _ in range(runs))


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def own_time(statement, setup=""):
    """Of one statement in a new process."""
    code = f"import time\n{setup}\nt = time.perf_counter()\n{statement}\n"
    runs = (
        output(sys.executable, "-c", code + "print(time.perf_counter() - t)") for _ in range(11)
    )
    return statistics.median(map(float, runs))


def commands():
    yield "import personalpool", f"{own_time('import personalpool') * 1000:.0f} ms"
    full = "from personalpool import PersonalPool"
    yield full, f"{own_time(full) * 1000:.0f} ms"
    first_use = own_time(f"{full}; PersonalPool(use_config=False)")
    yield "The same, and making one", f"{first_use * 1000:.0f} ms"
    plugin = own_time("import personalpool.pytest_plugin", "import pytest")
    yield "The plugin, in a run that does not use it", f"{plugin * 1000:.0f} ms"
    with new_pool() as pool:
        attach = own_time(f"PersonalPool.attach({str(pool.local_dir)!r})", full)
        yield "attach()", f"{attach * 1000:.0f} ms"
        for verb in ("status", "env"):
            yield f"pool {verb}", f"{median(output, POOL, verb, '-d', pool.local_dir):.2f} s"


def fixture():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_it.py").write_text(TESTS)
        Path(folder, "conftest.py").write_text(CONFTEST)
        said = output(sys.executable, "-m", "pytest", "-qs", cwd=folder)
    for name, label in (("empty", "an empty queue"), ("busy", "a job running")):
        phases = [float(cost) for cost in re.findall(rf"cost \S+{name}\S+ ([\d.e-]+)", said)]
        costs = [sum(phases[n : n + 2]) for n in range(2, 40, 2)]  # without start and stop
        yield f"The fixture, with {label}", f"{statistics.median(costs) * 1000:.0f} ms"


def family(pool):
    keeper = int(Path(f"/proc/{pool.condor_master.pid}/stat").read_text().split()[3])
    return [keeper, *(process.pid for process in processes.descendants(keeper))]


def pss_mb(pool):
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in family(pool))
    return sum(int(re.search(r"Pss: +(\d+)", text)[1]) for text in rollups) / 1024


def idle():
    def cpu_seconds(pool):
        stats = (Path(f"/proc/{pid}/schedstat").read_text().split() for pid in family(pool))
        return sum(int(stat[0]) for stat in stats) / 1e9

    def log_size(pool):
        return sum(file.stat().st_size for file in pool.log_dir.iterdir())

    with new_pool() as plain, new_pool(clock=60) as fast:
        pools = {"An idle pool": plain, "With clock=60": fast}
        time.sleep(20)
        before = [(cpu_seconds(pool), log_size(pool)) for pool in pools.values()]
        time.sleep(60)
        for (label, pool), (used, size) in zip(pools.items(), before, strict=True):
            share, logged = (cpu_seconds(pool) - used) / 60, (log_size(pool) - size) / 1024
            held = f"{pss_mb(pool):.0f} MB PSS"
            yield label, f"{share:.2%} of a core, {held}, {logged:.0f} KB of logs a minute"


def running():
    for count in (100, 1000):
        with new_pool() as pool:
            took = seconds(lambda: pool.submit(TRIVIAL, count).wait())  # noqa: B023
            yield f"{count} jobs run", f"{took:.1f} s"
    pools = [new_pool() for _ in range(16)]
    with ThreadPoolExecutor(len(pools)) as threads:
        took = seconds(lambda: list(threads.map(PersonalPool.start, pools)))
        ready = sum(pool.status().healthy for pool in pools)
        list(threads.map(PersonalPool.stop, pools))
    yield "16 pools started at once", f"{ready} ready after {took:.1f} s"


def queueing():
    for count in (1000, 10000):
        with new_pool(cpus=1) as pool:
            pool.submit(SLEEPER).wait_for("running")
            took = seconds(pool.submit, TRIVIAL, count)
            yield f"Queueing {count} jobs", f"{took:.1f} s, {pss_mb(pool):.0f} MB in the pool"
            status = (output, POOL, "status", "-d", pool.local_dir)
            yield "pool status with them", f"{median(*status, runs=11):.2f} s"
            pool.submit(TRIVIAL | {"request_cpus": 2})
            yield "And with one that cannot match", f"{median(*status, runs=11):.2f} s"


def listing():
    for count in (1000, 10000):
        with new_pool(cpus=1) as pool:
            pool.submit(SLEEPER).wait_for("running")
            queued = pool.submit(TRIVIAL, count)
            command = (POOL, "jobs", "--all", "-d", pool.local_dir)
            for state in ("queued", "ended"):
                cost = f"{seconds(lambda: pool.jobs().info()):.2f} s"
                held = peak_mb(lambda: pool.jobs().info())
                whole = f"pool jobs {seconds(output, *command):.2f} s"
                yield f"pool.jobs().info(), {count} {state}", f"{cost}, {held:.1f} MB; {whole}"
                queued.remove()
            now = median(lambda: len(pool.jobs(ended=False)), runs=5)
            yield f"pool.jobs(ended=False) after {count}", f"{now * 1000:.0f} ms"


def peak_mb(action):
    """In a run of its own, since tracing is slow."""
    tracemalloc.start()
    action()
    peak = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    return peak


def dags():
    """Nodes that run nothing, so that this is the cost of DAGMan and of following it."""
    for count in (1000, 10000):
        with tempfile.TemporaryDirectory() as folder, PersonalPool.temporary() as pool:
            dag = Path(folder, "wide.dag")
            dag.write_text("".join(f"JOB n{n} none.sub NOOP\n" for n in range(count)))
            began = time.perf_counter()
            pool.submit_dag(dag).wait(on_progress=id)
            took = time.perf_counter() - began
            following = functools.partial(pool.submit_dag(dag).wait, on_progress=id)
            yield f"A DAG of {count} nodes", f"{took:.1f} s, {peak_mb(following):.1f} MB to wait"


def noticing():
    with PersonalPool.temporary() as pool:
        delays = []
        for _ in range(11):
            jobs = pool.submit({"executable": "/bin/sleep", "arguments": "0.3"})
            jobs.wait()
            delays.append(time.time() - jobs.events()[-1].time.timestamp())
    yield (
        "From a job's last event until wait() returns",
        f"{statistics.median(delays) * 1000:.0f} ms",
    )


def rehearsal():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.sub").write_text("executable = /bin/true\nqueue\n")
        for command in (("run", "--", "true"), ("rehearse", "a.sub")):
            times = []
            for number in range(8):
                time.sleep((number / 8 - time.time()) % 1)  # the daemons' timers tick on seconds
                times.append(seconds(output, POOL, *command, cwd=folder))
            yield f"pool {command[0]}, with its own pool", f"{statistics.median(times):.2f} s"


def install():
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "XDG_CACHE_HOME": cache}
        took = seconds(output, POOL, "runtime", "install", env=env)
        size = output("du", "-sm", cache).split()[0]
    yield "pool runtime install", f"{took:.1f} s, {size} MB"


def main():
    every = (
        install,
        commands,
        fixture,
        idle,
        running,
        queueing,
        listing,
        dags,
        noticing,
        rehearsal,
    )
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    for name in parser.parse_args().only:
        for label, figure in parts[name]():
            print(f"| {label} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
