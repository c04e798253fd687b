"""Telling whether a job may have failed for a lack of this machine's."""

from __future__ import annotations

import os
import re

from personalpool.sites.check import paths
from personalpool.sites.findings import Finding, marked_as_lack
from personalpool.sites.rehearse import causes
from personalpool.sites.rehearse.runs import JobRun
from personalpool.slot import job_wrapper, setup

_SYSTEM = ("/usr", "/opt", "/etc", "/bin", "/lib", "/lib64")
_ERROR = re.compile(
    r"error|fatal|fail|cannot|could not|unable|denied|refused|\b(no|not)\b", re.IGNORECASE
)
_PATH = re.compile(r"(?<![\w/.}])/[\w./+@-]+")
# What the job must have asked for, what it said, what is lacking, and the remedy.
_COMPLAINTS = (
    ("RequestGPUs", r"cuda|gpu|nvidia", "a real GPU", "Give it a way to run without one."),
    (
        "PersonalPool(Services|Token|Proxy|Kerberos)",
        r"token|proxy|credential|certificate|kerberos|authenticat|authoriz",
        "your credentials",
        "Rehearse it on data that needs none.",
    ),
    (
        "(Container|Singularity)Image",
        r"^FATAL: .*(image|pull|fetch|container creation|mount)",
        "an image that Apptainer can start",
        "Serve a local one with --stand-in.",
    ),
    (
        "Cmd",
        r"could not resolve|unable to resolve|name resolution|name or service not known"
        r"|no such host"
        r"|network is unreachable|connection (refused|timed out)|failed to connect",
        "a network that reaches its server",
        "Rehearse it on a local copy of what it fetches.",
    ),
    (
        "Cmd",
        r"error while loading shared|GLIBC\w*_[\d.]+. not found|Illegal instruction|Exec format",
        "the system or the CPU for which its program was built",
        "Name an image that has it in container_image.",
    ),
)


def find_lack(run: JobRun) -> Finding | None:
    """For a job that failed. The site's own files come first, since all else may follow from
    them."""
    complaints = [
        line for line in run.complaints if re.search(job_wrapper.MISSING, line, re.IGNORECASE)
    ]
    said = [(path.rstrip("."), (line,)) for line in complaints for path in _PATH.findall(line)]
    named = [
        (path, tuple(run.stderr[-3:])) for path in causes.paths_in(run) if run.site.shares(path)
    ]
    for path, details in (*said, *named):
        if may_be_the_sites(run, path):
            cause = f"The job uses {path}, which is not on this machine."
            remedy = paths.stand_in_advice(path)
            return marked_as_lack(
                run.finding("site-file", cause, remedy, path, "executable", details=details)
            )
    asked = [name for name in run.ad if run.values.text(name) or run.values.number(name)]
    errors = [line for line in run.stderr if line == run.stderr[-1] or _ERROR.search(line)]
    for attribute, words, lack, remedy in _COMPLAINTS:
        lines = [line for line in errors if re.search(words, line, re.IGNORECASE)]
        if lines and any(re.fullmatch(attribute, name, re.IGNORECASE) for name in asked):
            cause = f"The job failed, and may need {lack}, which is not to be had here."
            return marked_as_lack(
                run.finding("failed", cause, remedy, "executable", details=tuple(lines[-3:]))
            )
    return None


def may_be_the_sites(run: JobRun, path: str) -> bool:
    """Whether it is missing here, and where the site's machines might have it."""
    is_the_systems = any(setup.is_within(path, each) for each in _SYSTEM) and not run.seen.get(
        "in_container"
    )
    is_the_jobs = setup.is_within(path, run.setup.root) or setup.is_within(path, str(run.folder))
    is_missing = (
        not is_the_jobs
        and not os.path.exists(path)
        and not run.site.serves(path)
        and path.count("/") > 1
    )
    is_outside_a_slot = not run.seen.get("hidden")
    return is_missing and (is_the_systems or is_outside_a_slot or run.site.shares(path))
