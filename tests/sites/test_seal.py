"""What a rehearsal's verdict says about the things that the seal kept the work from doing."""

import http.server
import json
import os
import subprocess
import threading
from pathlib import Path

import pytest

from personalpool import check, rehearse

from support import PATIENCE
from support import write as save
from support.commands import POOL
from support.kernels import as_in_docker, without_landlock
from support.work import PERL, write


@pytest.fixture(autouse=True)
def work(monkeypatch):
    os.mkdir("work")
    monkeypatch.chdir("work")


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests.append(self.command)
            self.send_response(200)
            self.send_header("Content-Length", "5")
            self.end_headers()
            self.wfile.write(b"data\n")

        do_PUT = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.place = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


def run(machine, *arguments):
    command = machine([*POOL, "rehearse", *arguments, "--json"])
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, timeout=PATIENCE).stdout)


def test_a_script_that_writes_elsewhere_makes_the_verdict_unknown():
    real = save("../elsewhere/ledger", "real").resolve()
    write()
    save("pre.sh", f"#!/bin/sh\necho trial >{real}; true\n")
    save("a.dag", "JOB A job.sub NOOP\nSCRIPT PRE A pre.sh\n")
    report = rehearse("a.dag", clock=20, timeout=PATIENCE)
    assert (report.verdict, real.read_text()) == ("unknown", "real")
    assert [(it.kind, str(real) in it.cause) for it in report.findings] == [("write", True)]


def test_a_job_that_writes_to_the_submit_directory_fails_without_namespaces_too():
    report = run(as_in_docker, write("echo trial >{here}/data.csv", data_csv="real"))
    assert [it["kind"] for it in report["findings"]] == ["host-file"]
    assert Path("data.csv").read_text() == "real"


def test_a_job_reaches_a_server_only_with_network(server):
    connect = "-MIO::Socket::INET -e 'IO::Socket::INET->new(shift) or exit 1'"
    file = write(f"{PERL} {connect} {server.place}")
    report = rehearse(file, timeout=PATIENCE)
    assert report.verdict == "unknown"
    [refused] = [it for it in report.findings if it.kind == "network"]
    assert server.place in refused.cause
    assert "--network" in refused.remedy
    assert rehearse(file, network=True, timeout=PATIENCE).passed


def test_a_refusal_that_one_job_ignores_does_not_hide_anothers_mistake(server):
    connect = f"{PERL} -MIO::Socket::INET -e 'IO::Socket::INET->new(shift)' {server.place}"
    script = f'if [ "$1" = 0 ]; then {connect}; else cat data.csv; fi'
    report = rehearse(write(script, "arguments = $(Process)", "queue 2", data_csv="1"))
    assert (report.verdict, [it.kind for it in report.findings]) == ("fail", ["input"])


def test_the_command_of_a_queue_statement_may_make_the_inputs():
    save("split.sh", "#!/bin/sh\nfor n in 1 2 3; do echo $n >part$n; echo part$n; done\n")
    lines = "arguments = $(f)\ntransfer_input_files = $(f)"
    report = rehearse(write('cat "$1"', lines, "queue f from ./split.sh |"), sample=1)
    assert (report.findings, report.results[0].stdout) == ([], "1\n")
    assert not Path("part1").exists()


def test_an_input_is_fetched_and_an_upload_stays_here_for_the_next_node(server):
    remap = f'transfer_output_remaps = "made = http://{server.place}/up/made"'
    write("cat in in >made", f"transfer_input_files = http://{server.place}/in\n{remap}", name="a")
    write("cat made", f"transfer_input_files = http://{server.place}/up/made", name="b")
    save("a.dag", "JOB A a.sub\nJOB B b.sub\nPARENT A CHILD B\n")
    report = rehearse("a.dag", clock=5, timeout=PATIENCE)
    assert (report.findings, report.results[1].stdout) == ([], "data\ndata\n")
    assert Path(report.out, "http", server.place, "up/made").exists()
    assert "PUT" not in server.requests


def test_a_machine_that_cannot_seal_runs_nothing_unless_it_is_told_to():
    def bare(command):
        return as_in_docker(without_landlock(command))

    save("data/a.csv", "1,2")
    file = write("cat data/a.csv", "transfer_input_files = data")
    report = run(bare, file)
    assert (report["verdict"], report["results"]) == ("unknown", [])
    assert "--unsealed" in report["findings"][0]["remedy"]
    assert run(bare, file, "--unsealed")["verdict"] == "pass"
    assert Path("rehearsals/job-1/job.out").read_text() == "1,2"


@pytest.mark.parametrize(
    "lines",
    [
        "queue x from ./next.sh |",
        "command = ./next.sh |\nqueue x from $(command)",
        "include : ./next.sh |\nqueue",
        "include command into saved : ./next.sh\nqueue",
        "include : inner\nqueue",
    ],
)
def test_a_check_runs_a_files_command_only_if_it_is_asked_to(lines):
    save("next.sh", "#!/bin/sh\necho ran >>ledger; echo arguments=1\n")
    save("inner", "include : ./next.sh |\n")
    save("job.sub", f"executable = /bin/true\n{lines}\n")
    before = os.listdir()
    report = check("job.sub")
    assert (report.verdict, os.listdir()) == ("unknown", before)
    assert "--run-commands" in report.findings[0].remedy
    assert check("job.sub", run_commands=True).passed
    assert Path("ledger").exists()
