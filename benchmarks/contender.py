"""One timed run of one kind of pool, in a process of its own. `speed.py` runs this.

Usage: contender.py personalpool|clock|personal|bare cycle|work|suite RUNTIME DIRECTORY PHASE
"""

import contextlib
import itertools
import json
import math
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

os.environ.setdefault("CONDOR_CONFIG", os.devnull)

import htcondor2
import htcondor2.personal

import personalpool.control.controller  # noqa: F401  (no contender's imports are timed)
from personalpool import PersonalPool
from personalpool.install import find

STALL_SECONDS = 45
SIZES = itertools.cycle([("1", "1GB"), ("2", "2GB"), ("1", "512MB")])
SUITE = """
import contender, pytest

@pytest.fixture(scope="session")
def stock_pool(tmp_path_factory):
    pool = contender.Personal(contender.find.named({runtime!r}), tmp_path_factory.mktemp("pool"))
    pool.start()
    yield
    pool.stop()

@pytest.mark.parametrize("number", range(20))
def test_one_job({fixture}, number):
    contender.jobs(1)
"""
DIAMOND = """\
JOB A node.sub
JOB B node.sub
JOB C node.sub
JOB D node.sub
PARENT A CHILD B C
PARENT B C CHILD D
"""


class Product:
    def __init__(self, runtime, directory):
        self.make = lambda: PersonalPool(directory, runtime=runtime.root)

    def start(self):
        self.pool = self.make().start()

    def stop(self):
        self.pool.stop()


class FastClock(Product):
    def __init__(self, runtime, directory):
        self.make = lambda: PersonalPool(directory, runtime=runtime.root, clock=60)


class Personal(Product):
    """With only the settings that it needs to run on the same daemons, on loopback."""

    def __init__(self, runtime, directory):
        config = runtime.paths | {
            "NETWORK_INTERFACE": "127.0.0.1",
            "BIND_ALL_INTERFACES": "false",
            "NETWORK_HOSTNAME": "localhost",
            "SEC_FS_ENFORCE_CHANNEL_BINDING": "false",
            "DAGMAN_AVOID_SLASH_TMP": "false",
        }
        os.environ["PATH"] = f"{runtime.root}/bin:{runtime.root}/sbin:{os.environ['PATH']}"
        self.make = lambda: htcondor2.personal.PersonalPool(directory, config=config)


class Bare:
    """The floor: the product's config, written beforehand, and nothing but condor_master."""

    def __init__(self, runtime, directory):
        self.log_dir = PersonalPool(directory, runtime=runtime.root).log_dir
        self.command = [runtime.program("condor_master"), "-f"]

    def address(self, daemon):
        return (self.log_dir / f".{daemon}_address").read_text().splitlines()[0]

    def start(self):
        self.master = subprocess.Popen(self.command)
        while True:
            with contextlib.suppress(OSError, IndexError, htcondor2.HTCondorException):
                # Asking the startd wakes it, so that it advertises at the start of a second.
                htcondor2.Collector(self.address("startd")).query(htcondor2.AdType.Startd)
                ads = htcondor2.Collector(self.address("collector")).query(projection=["MyType"])
                types = {ad["MyType"] for ad in ads}
                if {"Scheduler", "Negotiator"} <= types and types & {"Machine", "Slot"}:
                    return
            time.sleep(0.005)

    def stop(self):
        self.master.terminate()
        self.master.wait()


def run(description, count=1):
    """Submit through the stock bindings, and wait on the event log."""
    log = Path(description.get("log") or f"{os.urandom(4).hex()}.log").absolute()
    description["log"] = str(log)
    htcondor2.Schedd().submit(description, count=count)
    deadline = time.monotonic() + STALL_SECONDS
    while (log.read_text() if log.exists() else "").count("(return value 0)") < count:
        if time.monotonic() > deadline:
            assert "dag" in str(description), "Only a DAG is known to stall."
            return
        time.sleep(0.002 if count == 1 else 0.02)


def jobs(count):
    """Each call's are of another size than the last's."""
    cpus, memory = next(SIZES)
    job = {"executable": "/bin/true", "request_memory": memory}
    run(htcondor2.Submit(job | {"request_cpus": cpus if count == 1 else "1"}), count)


def suite(kind, runtime, directory):
    """A whole run of pytest: one pool, and 20 tests with one job each."""
    fixture = "personal_pool" if kind != "personal" else "stock_pool"
    mark = "pytestmark = pytest.mark.personal_pool(clock=60)" if kind == "clock" else ""
    Path("test_suite.py").write_text(SUITE.format(fixture=fixture, runtime=runtime) + mark)
    env = {**os.environ, "PERSONALPOOL_RUNTIME": runtime, "PYTHONPATH": str(Path(__file__).parent)}
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={directory}/tmp"]
    subprocess.run(command, env=env, stdout=subprocess.DEVNULL, check=True)


def diamond():
    Path("node.sub").write_text("executable = /bin/true\nqueue\n")
    Path("diamond.dag").write_text(DIAMOND)
    run(htcondor2.Submit.from_dag("diamond.dag"))


def main(kind, scenario, runtime, directory, phase):
    os.chdir(directory)
    if scenario == "suite":
        began = time.perf_counter()
        suite(kind, runtime, directory)
        print(json.dumps({"suite": time.perf_counter() - began}))
        return
    kinds = {"personalpool": Product, "clock": FastClock, "personal": Personal, "bare": Bare}
    pool = kinds[kind](find.named(runtime), Path(directory, "pool"))
    times = {}

    def timed(name, action, *args):
        began = time.perf_counter()
        action(*args)
        took = time.perf_counter() - began
        times[name] = took if took < STALL_SECONDS else math.inf

    time.sleep((float(phase) - time.time()) % 1)
    timed("start", pool.start)
    try:
        timed("first", jobs, 1)
        if scenario == "work":
            timed("next", lambda: [jobs(1) for _ in range(3)])
            times["next"] /= 3
            rested = []
            for _ in range(3):
                time.sleep(1 + random.random())
                timed("rested", jobs, 1)
                rested.append(times["rested"])
            times["rested"] = statistics.mean(rested)
            timed("hundred", jobs, 100)
            timed("dag", diamond)
    finally:
        timed("stop", pool.stop)
    if scenario == "cycle":
        times["cycle"] = sum(times.values())
    else:
        times = {name: times[name] for name in ("next", "rested", "hundred", "dag")}
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
