"""Pretend credentials, for a rehearsed job that would get real ones at its site."""

from __future__ import annotations

import os
import re

from personalpool.slot.job import StartingJob

_TEXT = "This is a pretend credential, which no service takes.\n"


def supply(job: StartingJob, folder: str) -> None:
    """`folder` is in the job's scratch directory."""
    inside = job.env.get("_CONDOR_SCRATCH_DIR", job.scratch) + folder.removeprefix(job.scratch)

    def write(name: str) -> str:
        os.makedirs(folder, exist_ok=True)
        with open(os.path.join(folder, name), "w") as file:
            file.write(_TEXT)
        return os.path.join(inside, name)

    variables = {}
    for service in re.findall(r"[\w-]+", job.text("PersonalPoolServices")):
        variables["_CONDOR_CREDS"] = os.path.dirname(write(f"{service}.use"))
    for attribute, variable in (("Token", "BEARER_TOKEN_FILE"), ("Proxy", "X509_USER_PROXY")):
        if job.text(f"PersonalPool{attribute}"):
            variables[variable] = write(attribute.lower())
    for name, value in variables.items():
        job.env[name] = job.env[f"APPTAINERENV_{name}"] = value
