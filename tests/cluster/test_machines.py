"""Heads and workers with different users and no shared directory, across network namespaces."""

import json
import os
import sys

import pytest

from support import eventually, lines, write
from support.network import Network

pytestmark = pytest.mark.root

# The first run never ends. A rerun elsewhere ends at once.
JOB = """\
executable = /bin/sh
arguments = "-c 'hostname; [ `hostname` != first ] || sleep 600'"
requirements = NumShadowStarts > 0 || PersonalPoolHost == "first"
output = out
stream_output = true
queue
"""


@pytest.fixture
def network():
    with Network() as made:
        yield made


def start_head(network):
    head = network.machine("head")
    head.pool("up", "--listen", head.address, "--cpus", "0")
    return head


def join(network, head, name, **options):
    worker = network.machine(name, **options)
    # Set this to try a mixed pool.
    runtime = os.environ.get("WORKER_RUNTIME", os.environ["PERSONALPOOL_RUNTIME"])
    worker.pool("join", "-", "--runtime", runtime, stdin=head.pool("invite", name))
    return worker


@pytest.mark.slow
def test_a_firewalled_worker_runs_jobs_and_returns_after_a_head_restart(network):
    head = start_head(network)
    worker = join(network, head, "lab1", firewalled=True)
    assert head.workers()["lab1"]["host"] == "lab1"
    write(head.home / "in", "sent\n")
    script = "hostname; id -u; cat in; echo made > out"
    assert head.pool("run", "--input", "in", "sh", "-c", script) == "lab1\n3\nsent\n"
    assert lines(head.home / "out") == ["made"]
    assert worker.run("ls", head.run("pwd").stdout.strip()).stdout == ""

    address = json.loads(head.pool("status", "--json"))["address"]
    assert json.loads(head.pool("restart", "--json"))["address"] == address
    eventually(lambda: head.workers()["lab1"]["state"] == "joined")
    assert head.pool("run", "hostname") == "lab1\n"


def test_a_head_requires_encryption_and_a_loopback_pool_cannot_be_reached(network):
    head, outsider = start_head(network), network.machine("outsider")
    assert "AES" in head.pool("exec", "condor_ping", "-type", "collector", "-table", "READ")
    connect = "import socket, sys; socket.create_connection(sys.argv[1:], 20)"
    for machine, other, code in ((head, outsider, 0), (outsider, head, 1)):
        port = json.loads(machine.pool("up", "--json"))["address"].partition(":")[2]
        assert other.run(sys.executable, "-c", connect, machine.address, port).returncode == code


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["killed", "cut off"])
def test_a_lost_workers_job_ends_once_elsewhere(loss, network):
    head = start_head(network)
    first = join(network, head, "first")
    join(network, head, "second")
    head.pool("submit", write(head.home / "job.sub", JOB).name)
    eventually(lambda: lines(head.home / "out") == ["first"])
    first.pull_the_plug() if loss == "killed" else network.cut(first)
    eventually((head.home / ".condor/personal/spool/history").exists, 240)
    history = eventually(lambda: head.pool("exec", "condor_history", "-af", "ExitCode"))
    assert (history, lines(head.home / "out")[-1]) == ("0\n", "second")
