"""`run` and `submit`."""

import contextlib
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from personalpool.cli import console, flags
from personalpool.config import units
from personalpool.errors import CommandNotFoundError, JobError
from personalpool.layout import DEFAULT_NAME, Layout
from personalpool.state import PersonalPoolState
from personalpool.waiting import Deadline

if TYPE_CHECKING:
    from personalpool.jobs.tracker import Tracker


def run(
    command: Annotated[list[str], typer.Argument(metavar="-- CMD...", show_default=False)],
    layout: flags.Pool,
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
    from personalpool.cli.lifecycle import require_same_options
    from personalpool.config.options import Options
    from personalpool.jobs import run as runner
    from personalpool.lifecycle.view import observe
    from personalpool.pool import PersonalPool

    def show(stream: str, chunk: bytes) -> None:
        file = getattr(sys, stream).buffer
        file.write(chunk)
        file.flush()

    job = runner.Command.parse(
        command, cpus=cpus, memory=memory, gpus=gpus, inputs=inputs or None, timeout=timeout
    )
    Deadline(60).until(lambda: observe(layout).state is not PersonalPoolState.STARTING)
    with contextlib.ExitStack() as stack:
        if (view := observe(layout)).running:
            require_same_options(view, Options.parse(runtime=runtime))
        else:
            if layout.name != DEFAULT_NAME:
                console.say(f"{layout.subject} is not running: using a throw-away pool.")
            pool = PersonalPool.temporary(runtime=runtime, use_config=False)
            stack.callback(pool.stop)
            view = observe(Layout(pool.start().local_dir))
        try:
            result = runner.run(view, job, show=show)
        except CommandNotFoundError:
            raise typer.Exit(127) from None  # the job has said so
    if result.removed:
        raise JobError(f"Job {result.id} was removed before it ended.")
    raise typer.Exit(result.returncode if result.returncode >= 0 else 128 - result.returncode)


def submit(
    file: Annotated[str, typer.Argument(help="A submit file or a DAG.", show_default=False)],
    layout: flags.Pool,
    wait: Annotated[bool, typer.Option("--wait", help="Wait, and exit 1 if a job fails.")] = False,
    timeout: Annotated[str | None, flags.text("DURATION", "Wait at most this long.")] = None,
) -> None:
    """Submit a submit file or a DAG, and print its cluster number.

    \b
      pool submit sweep.sub --wait
      pool submit diamond.dag
    """
    from personalpool.jobs import dag
    from personalpool.jobs import submit as submitter
    from personalpool.lifecycle.view import observe

    limit = units.time_limit(timeout)
    if dag.looks_like_one(Path(file)):
        tracker, log = dag.start(observe(layout), file)
    else:
        tracker, log = submitter.submit(observe(layout), file, capture=False), None
    print(*sorted(tracker.clusters), sep="\n", flush=True)
    console.say(f"Submitted {'the DAG' if log else _jobs(len(tracker.jobs))}.")
    if wait or timeout:
        try:
            _wait(tracker, log, Deadline(limit))
        except KeyboardInterrupt:
            console.say(f"The jobs go on. `{layout.command('status')}` shows them.")
            raise


def _jobs(count: int) -> str:
    return f"{count} job{'s' * (count != 1)}"


def _wait(tracker: "Tracker", dag_log: Path | None, deadline: Deadline) -> None:
    from personalpool.jobs import dag
    from personalpool.jobs.result import outcome
    from personalpool.jobs.tracker import abbreviate

    try:
        with console.progress_bar() as bar:
            task = bar.add_task("Nodes" if dag_log else "Jobs", total=None)
            for _ in tracker.rounds(deadline):
                if tracker.done:
                    break
                if not bar.disable:
                    jobs = (len(tracker.ended), len(tracker.jobs))
                    done, total = dag.progress(dag_log) if dag_log else jobs
                    if total:
                        bar.update(task, completed=done, total=total)
    except JobError:
        console.say(
            "So far: " + ", ".join(f"{n} {word}" for word, n in tracker.counts().items()) + "."
        )
        raise
    tracker.settle()
    results = [tracker.result(job) for job in sorted(tracker.ended)]
    failures = [result for result in results if result.returncode]
    took = units.format_duration(deadline.elapsed)
    if dag_log and failures:
        raise dag.failure(failures[0], dag_log)
    if failures:
        ways = Counter(map(outcome, failures)).most_common(10)
        raise JobError(
            f"{len(failures)} of {_jobs(len(results))} failed, in {took}.",
            [
                f"{abbreviate([r.id for r in failures if outcome(r) == way])}: {way}"
                for way, _ in ways
            ],
        )
    console.say(f"{'The DAG' if dag_log else _jobs(len(results))} succeeded, in {took}.", "green")
