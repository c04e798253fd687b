"""Waiting for jobs with a progress bar, and saying how they did."""

import contextlib
import time
import warnings

from personalpool import JobError, Jobs, NoJobsWarning, PersonalPool, Progress
from personalpool.cli import console
from personalpool.cli.progress import LazyBar
from personalpool.htcondor.ids import abbreviate
from personalpool.jobs import result
from personalpool.spec import units
from personalpool.store.layout import Layout

_MOST_NODES, _MOST_REASONS = 3, 10


def wait(jobs: Jobs, layout: Layout, limit: float | None, *, is_dag: bool = False) -> None:
    """Raises unless every job succeeds."""
    began = time.monotonic()
    warnings.simplefilter("ignore", NoJobsWarning)
    try:
        with contextlib.closing(LazyBar()) as bar:

            def show(progress: Progress) -> None:
                label = f"{'Nodes' if is_dag else 'Jobs'} {progress.done}/{progress.total or '?'}"
                nodes = abbreviate(progress.nodes, _MOST_NODES)
                bar.update(f"{label}: {nodes}" if nodes else label, progress.done, progress.total)

            results = jobs.wait(limit, on_progress=show)
    except KeyboardInterrupt:
        console.say(f"The jobs go on. `{layout.command('jobs')}` shows them.")
        raise
    if not results:
        console.say("There is no job to wait for.", "yellow")
        return
    took = units.format_duration(time.monotonic() - began)
    everything = units.counted(len(results), "job")
    successes = sum(each.succeeded for each in results)
    if failed := [each.id for each in result.failures(results)]:
        if successes + len(failed) < len(results):
            jobs = PersonalPool.open(layout.root).jobs(*failed)
        details = [
            line for each in jobs.explain()[:_MOST_REASONS] for line in str(each).split("\n")
        ]
        raise JobError(f"{len(failed)} of {everything} failed, in {took}.", details)
    subject = "The DAG" if is_dag else units.counted(successes, "job")
    console.say(f"{subject} succeeded, in {took}.", "green")
    if successes < len(results):
        console.say(f"{len(results) - successes} more failed, in a DAG that succeeded anyway.")
