"""The files that hold the environment of a command's job. They may have secrets, and go with it.

A job needs them for as long as it may be started again. Whoever sees it end deletes them, and the
keeper learns of the end from a log that the job is given for that purpose.
"""

from __future__ import annotations

import contextlib
import os
import re

from personalpool.system import storage

INHERITED = "here"  # the caller's variables, which are never sent to another machine
GIVEN = "environment"

_LOOK_EVERY = 1  # seconds
_TAIL_BYTES = 2**14
_END = re.compile(rb"^00[59] |JobTerminatedEvent|JobAbortedEvent", re.MULTILINE)  # in any format


def logs_dir(root: str) -> str:
    """Each log there is named after its job's folder in jobs.d."""
    return os.path.join(root, "jobs.d", "unfinished")


def delete(root: str, name: str) -> None:
    files = [os.path.join(root, "jobs.d", name, file) for file in (INHERITED, GIVEN)]
    for path in (*files, os.path.join(logs_dir(root), name)):
        with contextlib.suppress(OSError):
            os.unlink(path)


def delete_those_of_ended_jobs(root: str) -> float:
    """This is a chore, so it returns the seconds until its next turn."""
    with contextlib.suppress(OSError):
        for name in os.listdir(logs_dir(root)):
            if _END.search(storage.tail(os.path.join(logs_dir(root), name), _TAIL_BYTES)):
                delete(root, name)
    return _LOOK_EVERY
