"""Which job a running `condor_starter` has. It keeps the job's ad where it works."""

from __future__ import annotations

import contextlib
import os


def scratch_dir(starter: int) -> str:
    """The job's scratch directory, or an empty string if the starter is gone."""
    try:
        return os.readlink(f"/proc/{starter}/cwd")
    except OSError:
        return ""


def job_attribute(starter: int, name: str) -> str:
    """The value as the job's ad spells it, or an empty string."""
    prefix = f"{name} = ".encode()
    for file in (".job.ad", "../htcondor/.job.ad"):
        with contextlib.suppress(OSError), open(f"/proc/{starter}/cwd/{file}", "rb") as ad:
            for line in ad:
                if line.startswith(prefix):
                    return os.fsdecode(line.removeprefix(prefix).strip())
    return ""


def global_job_id(starter: int) -> str:
    return job_attribute(starter, "GlobalJobId").strip('"')
