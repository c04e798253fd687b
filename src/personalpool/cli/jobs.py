"""`run` and `submit`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

import typer

from personalpool import (
    CommandNotFoundError,
    JobError,
    OptionError,
    PersonalPool,
    PersonalPoolState,
)
from personalpool.cli import console, flags, verdict
from personalpool.spec import units
from personalpool.spec.checks import parse_settings
from personalpool.store.layout import DEFAULT_NAME
from personalpool.workfiles.dag import is_a_dag


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD...", show_default=False)],
    choice: flags.Pool,
    cpus: Annotated[str | None, flags.text("N", "CPUs that the job needs.")] = None,
    memory: Annotated[str | None, flags.text("SIZE", "Memory that it needs, like 4G.")] = None,
    gpus: Annotated[str | None, flags.text("N", "GPUs that it needs.")] = None,
    inputs: Annotated[
        list[str] | None,
        flags.text("FILE", "Send a file or directory with it. May be repeated.", "--input"),
    ] = None,
    timeout: Annotated[str | None, flags.text("DURATION", "Remove it after this long.")] = None,
    runtime: flags.Runtime = None,
    schedd: flags.Schedd = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id, and leave it to run.")
    ] = False,
) -> None:
    """Run a command as a job, on the running pool or else on a throw-away one.

    It gets this directory and environment, and its output is streamed. The exit status is its
    own, or 124 for a time-out, 125 if the pool failed or held the job, and 127 for no such command.

    \b
      pool run --cpus 2 -- make -j2
      pool run --input fit.py --input data -- python3 fit.py
    """

    def show(stream: str, chunk: bytes) -> None:
        file = getattr(sys, stream).buffer
        file.write(chunk)
        file.flush()

    if detach:
        if inputs or timeout or runtime:
            what = "--detach takes no --input, --timeout or --runtime."
            raise OptionError(what, remedy="Write a submit file for that, or wait for the job.")
        jobs = choice.open().start_job(command, cpus=cpus, memory=memory, gpus=gpus, schedd=schedd)
        print(*jobs.ids)
        return
    with contextlib.ExitStack() as stack:
        pool = choice.open(runtime=runtime)
        if pool.state in (PersonalPoolState.STARTING, PersonalPoolState.READY):
            if runtime or pool.state is PersonalPoolState.STARTING:
                pool.start(exist_ok=True)  # waits for it to be ready, and compares its runtime
        elif not schedd:  # a throw-away pool would have no such schedd
            if choice.layout.name != DEFAULT_NAME:
                console.say(f"{choice.layout.subject} is not running: using a throw-away pool.")
            pool = stack.enter_context(PersonalPool.temporary(runtime=runtime))
        try:
            result = pool.run_job(
                command, cpus=cpus, memory=memory, gpus=gpus, inputs=inputs or None,
                timeout=timeout, on_output=show, schedd=schedd,
            )  # fmt: skip
        except CommandNotFoundError:
            raise typer.Exit(127) from None  # the job has said so
    if result.removed:
        raise JobError(f"Job {result.id} was removed before it ended.")
    raise typer.Exit(result.returncode if result.returncode >= 0 else 128 - result.returncode)


def submit(
    file: Annotated[
        str, typer.Argument(help="A submit file or a DAG; - reads stdin.", show_default=False)
    ],
    choice: flags.Pool,
    macros: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="As for condor_submit.")
    ] = None,
    queue: Annotated[
        str | None, flags.text("TEXT", "Takes the place of the file's queue statement.")
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and exit 1 if a job fails.")] = False,
    timeout: Annotated[str | None, flags.text("DURATION", "Wait at most this long.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Run a DAG whole, whatever rescue files there are.")
    ] = False,
    schedd: flags.Schedd = None,
) -> None:
    """Submit a submit file or a DAG, and print its cluster number.

    \b
      pool submit sweep.sub seed=7 --wait
      pool submit sweep.sub --queue 'seed in (7 23)'
      pool submit diamond.dag
    """
    limit = units.time_limit(timeout)
    is_dag = file != "-" and is_a_dag(Path(file))
    if is_dag and macros:
        raise OptionError("A DAG takes no KEY=VALUE.", remedy="Use VARS in the DAG.")
    if is_dag and queue is not None:
        raise OptionError("A DAG has no queue statement.", remedy="Leave out --queue.")
    if force and not is_dag:
        raise OptionError(
            "--force is for a DAG, and this is a submit file.", remedy="Leave it out."
        )
    pool = choice.open()
    if is_dag:
        jobs = pool.submit_dag(file, force=force, schedd=schedd)
    else:
        source = sys.stdin.buffer if file == "-" else file
        jobs = pool.submit(
            source, macros=parse_settings(macros or []), queue=queue, capture=False, schedd=schedd
        )
    if not jobs:
        what = f"{'The description' if file == '-' else file} queues no job."
        remedy = "Check its queue statement: the count is 0, its list is empty, or no file matches."
        if wait or timeout:
            raise JobError(what, remedy=remedy)
        console.say(f"{what} {remedy}", "yellow")
        return
    is_elsewhere = schedd and schedd != next(iter(pool.schedds))
    for cluster in jobs.clusters:
        print(f"{schedd}#{cluster}" if is_elsewhere else cluster, flush=True)
    console.say(f"Submitted {'the DAG' if is_dag else units.counted(len(jobs), 'job')}.")
    if wait or timeout:
        verdict.wait(jobs, choice.layout, limit, is_dag=is_dag)
