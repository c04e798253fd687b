"""`pool debug` in the kept directory of a rehearsal."""

import re
import shlex
import socket
from pathlib import Path

from support import PATIENCE, eventually, write


def kept_command(cli, description, *options):
    write("job.sub", description + "\nqueue\n")
    done = cli("rehearse", "job.sub", "--keep", "--timeout", PATIENCE, *options, code=1)
    return shlex.split(re.search(r"pool (debug .*)", done.stdout)[1])


def test_the_seal_holds_and_a_killed_client_leaves_no_pool(cli, temp_dir, left):
    data = write("data.txt", "data")
    command = kept_command(cli, "executable = /bin/false", "--profile", "test")
    with socket.create_server(("127.0.0.1", 0)) as server:
        script = f"echo new > {data}; : </dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        child = cli.start(*command, "--", "bash", "-c", f"{script}; echo $?; sleep 600")
        assert child.stdout.readline() == "1\n"
    child.kill()
    eventually(lambda: not left())
    assert data.read_text() == "data"
    assert cli.json("status", *command[2:], code=None)["jobs"]["total"] == 0


def test_an_image_that_has_only_a_shell_gets_a_terminal(cli, temp_dir, with_apptainer):
    write("job.sh", "#!/bin/sh\ncat /inside\nexit 3\n")
    job = "executable = job.sh\ncontainer_image = image.sif\nrequest_disk = 1G"
    terminal = cli.on_terminal(*kept_command(cli, job, "--profile", "ospool"))
    assert "./job.sh" in terminal.read("job 1.0$ ")
    terminal.file.write(b"./job.sh; echo status$?; cat\r")
    assert "in the image" in terminal.read("status3")
    terminal.file.write(b"\x03")
    terminal.read("^C")
    terminal.file.write(f"[ -e {Path('job.sub').absolute()} ] || exit 5\r".encode())
    assert terminal.child.wait(PATIENCE) == 5
