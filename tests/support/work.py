"""Small pieces of work, as a researcher would write them."""

import shutil
import textwrap
from pathlib import Path

# The caller's own Python may be hidden from a job.
PERL = shutil.which("perl", path="/usr/bin:/bin")


def fill(megabytes, then=""):
    """A shell command that holds this much memory."""
    return f"{PERL} -e 'vec($a, {megabytes} * 2**20, 8) = 1; $a =~ tr/\\0/x/; {then}'"


def write(script="echo done", lines="", queue="queue", name="job", **files):
    """The script has no execute bit. {here} stands for this directory."""
    here = str(Path.cwd())
    script = script if script.startswith("#!") else f"#!/bin/sh\n{script}"
    Path(f"{name}.sh").write_bytes(script.replace("{here}", here).encode() + b"\n")
    for file, text in files.items():
        Path(file.replace("_", ".")).write_text(text)
    lines = textwrap.dedent(lines).replace("{here}", here)
    start = f"executable = {name}.sh\noutput = {name}.out\nerror = {name}.err\n"
    Path(f"{name}.sub").write_text(f"{start}{lines}\n{queue}\n")
    return f"{name}.sub"
