"""`retry`."""

from typing import Annotated

import typer

from personalpool.cli import console, flags, verdict
from personalpool.spec import units


def retry(
    choice: flags.Pool,
    ids: flags.Ids = None,
    cpus: Annotated[str | None, flags.text("N", "CPUs that each job now needs.")] = None,
    memory: Annotated[str | None, flags.text("SIZE", "Memory that it needs, like 4G.")] = None,
    disk: Annotated[str | None, flags.text("SIZE", "Disk that it needs, like 10G.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and exit 1 if a job fails.")] = False,
    timeout: Annotated[str | None, flags.text("DURATION", "Wait at most this long.")] = None,
) -> None:
    """Queue again the jobs that failed, were removed or are held.

    Each has the arguments and file names that it had, and the script and inputs as they are now.
    A DAG resumes from its rescue file. Without ids, it covers every job that the pool knows.

    \b
      pool retry
      pool retry 12 --memory 4G --wait
    """
    limit = units.time_limit(timeout)
    selected = choice.open().jobs(*ids or ())
    retried = selected.retry(cpus=cpus, memory=memory, disk=disk).ids
    for cluster in dict.fromkeys(id.rpartition(".")[0] for id in retried):
        print(cluster, flush=True)
    if retried:
        console.say(f"Queued {units.counted(len(retried), 'job')} again.")
    else:
        console.say("There is nothing to retry.")
    if wait or timeout:
        verdict.wait(selected, choice.layout, limit)
