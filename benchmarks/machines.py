"""A head and its workers in network namespaces: joining, throughput and recovery. Needs root."""

import os
import sys
import time
from collections import Counter
from pathlib import Path

from personalpool.install import find

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import eventually, lines, write
from support.network import Network

WORKERS, JOBS = 8, 1000
BATCH = f"executable = /bin/sleep\narguments = 0.2\nlog = batch.log\nqueue {JOBS}\n"
PINNED = """\
executable = /bin/sh
arguments = "-c 'hostname; [ `hostname` != {0} ] || sleep 600'"
requirements = NumShadowStarts > 0 || PersonalPoolHost == "{0}"
output = {0}.out
stream_output = true
queue
"""


def report(label, began, more=""):
    print(f"| {label} | {time.monotonic() - began:.1f} s{more} |", flush=True)


def main(network):
    head = network.machine("head")
    head.pool("up", "--listen", head.address, "--cpus", "0")
    workers = {f"w{n}": network.machine(f"w{n}", firewalled=True) for n in range(WORKERS)}
    for name, worker in workers.items():
        ticket, began = head.pool("invite", name), time.monotonic()
        worker.pool("join", "-", "--cpus", "2", stdin=ticket)
    report("pool join", began)

    def joined():
        return sum(each["state"] == "joined" for each in head.workers().values())

    def completed():
        return sum("Job terminated" in line for line in lines(head.home / "batch.log"))

    began = time.monotonic()
    head.pool("restart")
    eventually(lambda: joined() == WORKERS)
    report(f"Head restarted, until all {WORKERS} workers are back", began)

    began = time.monotonic()
    head.pool("submit", write(head.home / "batch.sub", BATCH).name)
    eventually(lambda: completed() >= JOBS / 2, 600)
    workers["w0"].pull_the_plug()
    eventually(lambda: not head.pool("exec", "condor_q", "-af", "ProcId"), 600)
    ends = head.pool("exec", "condor_history", "-af", "ProcId", "ExitCode").splitlines()
    assert Counter(ends) == Counter(f"{number} 0" for number in range(JOBS))
    report(f"{JOBS} jobs, with a worker killed midway", began, "; each ended once")

    for name, label, lose in (
        ("w1", "Worker killed", workers["w1"].pull_the_plug),
        ("w2", "Link cut", lambda: network.cut(workers["w2"])),
    ):
        out = head.home / f"{name}.out"
        head.pool("submit", write(head.home / "pinned.sub", PINNED.format(name)).name)
        eventually(lambda: lines(out))  # noqa: B023
        began = time.monotonic()
        lose()
        eventually(lambda: set(lines(out)) - {name}, 300)  # noqa: B023
        report(f"{label}, until its job runs elsewhere", began)


if __name__ == "__main__":
    os.environ["PERSONALPOOL_RUNTIME"] = str(find.find().root)
    with Network() as made:
        main(made)
