"""The slot's side of `pool debug`: a shell or a command takes the place of the job's program.

A visit's executable is `ENTRANCE` in its folder, beside a socket on which the client listens. The
job wrapper and the container program call `connect` themselves, before they shut that folder out.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import socket

from personalpool.slot import setup
from personalpool.slot.job import VISIT, CannotStartError, StartingJob

ENTRANCE, SOCKET = "enter", "socket"
PADDING = ".personalpool-padding"  # an input that is there only for the time that it takes
_STREAMS = 3


def connect(job: StartingJob, *, sees_callers_files: bool = False) -> bool:
    """Give the job the client's command and streams. Returns whether it will run in a copy.

    Raises `CannotStartError` if the client has gone.
    """
    folder, cwd = job.text(VISIT), os.getcwd()
    start = job.argv.index(os.path.join(folder, ENTRANCE))
    in_place = not setup.is_within(cwd, os.path.realpath(job.scratch))
    with socket.socket(socket.AF_UNIX) as client, client.makefile("rwb") as messages:
        try:
            os.chdir(folder)  # a socket's path may have only 107 bytes
            client.connect(SOCKET)
        except OSError as error:
            raise CannotStartError(f"`pool debug` cannot be reached: {error.strerror}.") from None
        finally:
            os.chdir(cwd)
        question = {"arguments": job.argv[start + 1 :], "in_place": in_place}
        messages.write(json.dumps(question).encode() + b"\n")
        messages.flush()
        job.streams = socket.recv_fds(client, 1, _STREAMS)[1]
        answer = json.loads(messages.readline())

    shutil.rmtree(os.path.join(job.scratch, PADDING), ignore_errors=True)
    if answer["executable"] and not in_place:  # it came as an input, whose mode HTCondor keeps
        with contextlib.suppress(FileNotFoundError):
            os.chmod(answer["executable"], 0o755)
    job.argv[start:] = answer["argv"]
    if sees_callers_files:  # as the script of `run_job` has it
        job.env |= answer["environment"]
    job.prefix = [*answer["seal"], job.scratch] if answer["seal"] else []
    return bool(job.prefix)


def main(*argv: str) -> None:
    job = StartingJob(list(argv))
    connect(job, sees_callers_files=True)
    job.execute()
