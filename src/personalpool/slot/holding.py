"""Having a job held, for what the job wrapper has seen."""

from __future__ import annotations

import os
import re
import signal
import subprocess
from collections.abc import Mapping

from personalpool.slot.job import StartingJob
from personalpool.slot.setup import Setup
from personalpool.system import processes

OUT_OF_RESOURCES = 34  # HoldReasonCode
SUBCODES = {"memory": 102, "disk": 104}
_SECONDS = 30


def as_out_of_resources(
    job: StartingJob, pool: Setup, resource: str, reason: str, usage: dict[str, int]
) -> bool:
    """Hold the job with the code that a site's cgroups give. A worker cannot, and gets False.

    No policy can give that code, so the job is held and then edited. Its shadow is paused
    meanwhile, since it writes the hold's event from the ad as it exits.
    """
    id = f"{job.number('ClusterId')}.{job.number('ProcId')}"
    shadow, config = _shadow(id, job.id.partition("#")[0])
    if not shadow:
        return False

    def run(tool: str, *arguments: object) -> bool:
        command = [os.path.join(pool.tools, tool), *map(str, arguments)]
        env = {"CONDOR_CONFIG": config}
        return not subprocess.run(
            command, env=env, capture_output=True, timeout=_SECONDS
        ).returncode

    edits = {"HoldReason": _quoted(reason), **usage, "HoldReasonCode": OUT_OF_RESOURCES}
    _tell_the_starter(job, pool, usage)  # whose last update would replace them with its samples
    shadow.signal(signal.SIGSTOP)
    try:
        return run("condor_hold", "-reason", reason, "-subcode", SUBCODES[resource], id) and run(
            "condor_qedit", id, *(word for pair in edits.items() for word in pair)
        )
    except subprocess.TimeoutExpired:
        return False
    finally:
        shadow.signal(signal.SIGCONT)


def _shadow(id: str, schedd: str) -> tuple[processes.Process | None, str]:
    """The job's shadow and its config file. It descends from the same master as this process."""
    master = processes.parent(processes.parent(os.getppid()))
    daemons = processes.children(master)
    for process in (child for daemon in daemons for child in processes.children(daemon.pid)):
        if process.program == "condor_shadow" and id in process.argv:
            config = processes.variable(process, "CONDOR_CONFIG")
            if os.path.basename(config) in ("condor_config", f"{schedd}.conf"):
                return process, config
    return None, ""


def by_policy(job: StartingJob, pool: Setup, reason: str) -> None:
    """The profile's SYSTEM_PERIODIC_HOLD looks at these attributes as the job exits."""
    marks = {"Reason": _quoted(reason), "Try": job.number("NumShadowStarts")}
    _tell_the_starter(job, pool, {f"ChirpPersonalPool{name}": marks[name] for name in marks})


def _tell_the_starter(job: StartingJob, pool: Setup, attributes: Mapping[str, object]) -> None:
    chirp = [os.path.join(pool.libexec, "condor_chirp"), "set_job_attr_delayed"]
    config = job.outside(job.env.get("_CONDOR_CHIRP_CONFIG", ""))
    for name, value in attributes.items():
        env = {"_CONDOR_CHIRP_CONFIG": config, "CONDOR_CONFIG": "ONLY_ENV"}
        subprocess.run([*chirp, name, str(value)], env=env, capture_output=True)


def _quoted(reason: str) -> str:
    return '"' + re.sub(r'[^ -~]|["\\]', "?", reason)[:800] + '"'
