"""`run` and `submit`."""

import contextlib
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from personalpool import CommandNotFoundError, JobError, Jobs, PersonalPool, PersonalPoolState
from personalpool.cli import bars, console, flags
from personalpool.config import units
from personalpool.jobs.dag import looks_like_one
from personalpool.jobs.result import outcome
from personalpool.jobs.tracker import abbreviate
from personalpool.layout import DEFAULT_NAME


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

    with contextlib.ExitStack() as stack:
        pool = choice.open(runtime=runtime)
        if pool.state in (PersonalPoolState.STARTING, PersonalPoolState.READY):
            pool.start(exist_ok=True)  # waits for it to be ready, and compares its runtime
        else:
            if choice.layout.name != DEFAULT_NAME:
                console.say(f"{choice.layout.subject} is not running: using a throw-away pool.")
            pool = stack.enter_context(PersonalPool.temporary(runtime=runtime))
        try:
            result = pool.run_job(
                command, cpus=cpus, memory=memory, gpus=gpus, inputs=inputs or None,
                timeout=timeout, on_output=show,
            )  # fmt: skip
        except CommandNotFoundError:
            raise typer.Exit(127) from None  # the job has said so
    if result.removed:
        raise JobError(f"Job {result.id} was removed before it ended.")
    raise typer.Exit(result.returncode if result.returncode >= 0 else 128 - result.returncode)


def submit(
    file: Annotated[str, typer.Argument(help="A submit file or a DAG.", show_default=False)],
    choice: flags.Pool,
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and exit 1 if a job fails.")] = False,
    timeout: Annotated[str | None, flags.text("DURATION", "Wait at most this long.")] = None,
) -> None:
    """Submit a submit file or a DAG, and print its cluster number.

    \b
      pool submit sweep.sub --wait
      pool submit diamond.dag
    """
    limit = units.time_limit(timeout)
    is_dag = looks_like_one(Path(file))
    pool = choice.open()
    jobs = pool.submit_dag(file) if is_dag else pool.submit(file, capture=False)
    print(*dict.fromkeys(id.partition(".")[0] for id in jobs.ids), sep="\n", flush=True)
    console.say(f"Submitted {'the DAG' if is_dag else _jobs(len(jobs))}.")
    if wait or timeout:
        try:
            _wait(jobs, is_dag, limit)
        except KeyboardInterrupt:
            console.say(f"The jobs go on. `{choice.layout.command('status')}` shows them.")
            raise


def _jobs(count: int) -> str:
    return units.counted(count, "job")


def _wait(jobs: Jobs, is_dag: bool, limit: float | None) -> None:
    began, label = time.monotonic(), "Nodes" if is_dag else "Jobs"
    with contextlib.closing(bars.Bar()) as bar:
        results = jobs.wait(limit, on_progress=lambda done, total: bar.update(label, done, total))
    failures = [result for result in results if result.returncode]
    took = units.format_duration(time.monotonic() - began)
    if failures:
        ways = Counter(map(outcome, failures)).most_common(10)
        raise JobError(
            f"{len(failures)} of {_jobs(len(results))} failed, in {took}.",
            [
                f"{abbreviate([r.id for r in failures if outcome(r) == way])}: {way}"
                for way, _ in ways
            ],
        )
    console.say(f"{'The DAG' if is_dag else _jobs(len(results))} succeeded, in {took}.", "green")
