"""`jobs`, `why`, `output`, `wait` and `cancel`: anyone's jobs."""

import contextlib
import shutil
import sys
import time
from pathlib import Path
from typing import IO, Annotated, Literal

import typer

from personalpool import JobError, JobInfo, Jobs, OptionError, PoolFailedError
from personalpool.cli import console, flags, terminal, verdict
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import abbreviate
from personalpool.jobs import listing
from personalpool.jobs.handle import debug_advice, failures_within_successes
from personalpool.jobs.output import is_written_in_place, path_of
from personalpool.spec import units

_HEADINGS = ("ID", "STATUS", "OWNER", "SUBMITTED", "COMMAND")
_STYLES = {"running": "green", "held": "red", "failed": "red", "removed": "yellow"}
_COMMAND_WIDTH = 60
_MOST_CAUSES = 10  # that `why` shows of the history, unless it is given ids
_MOST_RICH_ROWS = 200  # rich takes a millisecond for each
_LOOK_EVERY = 0.5  # seconds, until a job writes to its output file
_CHECKED_BYTES = 256


def jobs(
    choice: flags.Pool,
    ids: flags.Ids = None,
    schedd: flags.Schedd = None,
    everything: Annotated[bool, typer.Option("--all", help="Also those that have ended.")] = False,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    json: flags.Json = False,
) -> None:
    """List the jobs in the queue, or those with these ids.

    \b
      pool jobs --watch
      pool jobs --all --json | jq -r '.[] | select(.succeeded == false) | .id'
    """
    everything = everything or bool(ids)
    selected = choice.open().jobs(*ids or (), ended=everything, schedd=schedd)

    def listed() -> list[JobInfo]:
        return [job for job in selected.info() if everything or job.succeeded is None]

    if not watch:
        _print(listed(), json)
        return
    with contextlib.suppress(KeyboardInterrupt), terminal.redrawing() as draw:
        while True:
            if json:
                console.print_json([job.as_dict() for job in listed()], one_line=True)
            else:
                room = shutil.get_terminal_size().lines - 2
                running_first = sorted(listed(), key=lambda job: job.status != "running")
                draw(terminal.table(_HEADINGS, [_row(job) for job in running_first[:room]]))
            time.sleep(1)


def _print(found: list[JobInfo], json: bool) -> None:
    if json:
        console.print_json([job.as_dict() for job in found])
    elif not found:
        console.say("There are no jobs.")
    elif len(found) <= _MOST_RICH_ROWS:
        terminal.show(terminal.table(_HEADINGS, [_row(job) for job in found]))
    else:
        terminal.print_columns(_HEADINGS, [_row(job) for job in found])


def _row(job: JobInfo) -> tuple[object, ...]:
    status = listing.outcome(job)
    style = _STYLES.get(status, "")
    if status == "failed":
        status += f" (signal {job.signal})" if job.signal else f" (exit {job.exit_code})"
    submitted = job.submitted_at.strftime("%m-%d %H:%M:%S") if job.submitted_at else "-"
    command = f"node {job.node}: {job.command}" if job.node else job.command
    return job.id, (status, style), job.owner or "-", submitted, command[:_COMMAND_WIDTH]


def why(choice: flags.Pool, ids: flags.Ids = None) -> None:
    """Say why jobs are idle, held or failed, and what to do.

    Without ids, it explains the queue, and if that is empty the latest jobs that failed.

    \b
      pool why
      pool why 12.0
    """
    pool = choice.open()
    selected = pool.jobs(*ids or (), ended=bool(ids))
    explanations = selected.explain()
    if not (explanations or ids):
        selected = pool.jobs()
        explanations = selected.explain()
        if earlier := explanations[:-_MOST_CAUSES]:
            some = abbreviate([each.ids[0] for each in earlier])
            print(f"Earlier jobs failed too, such as {some}. Give their ids to see why.")
            del explanations[:-_MOST_CAUSES]
    for explanation in explanations:
        print(console.plain(explanation))
    if advice := debug_advice(selected):
        print(console.plain(advice))
    if not explanations:
        print("Succeeded." if ids else "No job is waiting, and none has failed.")
    for line in failures_within_successes(selected) if ids else ():
        print(console.plain(line))


def output(
    id: Annotated[str, typer.Argument(help="A job, like 12.0.", show_default=False)],
    choice: flags.Pool,
    stderr: Annotated[bool, typer.Option("--stderr", help="Its stderr instead.")] = False,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
) -> None:
    """Print a job's output.

    A job that transfers its files has none until it ends, unless it sets stream_output.

    \b
      pool output 12.0 -f
    """
    selected = choice.open().jobs(id)
    latest = set(selected.ids)
    found = [job for job in selected.info() if job.id in latest]
    if len(found) != 1:
        what = f"{id} is {units.counted(len(found), 'job')} in the queue or the history."
        raise OptionError(what, remedy=f"Name one, like {id}.0.")
    [job] = found
    stream: Literal["stdout", "stderr"] = "stderr" if stderr else "stdout"
    printer = _Printer(selected, stream)
    if job.succeeded is None:
        if not (job.stderr_file if stderr else job.stdout_file):
            raise JobError(f"Job {job.id} discards that output.", remedy="Name a file for it.")
        if not follow:
            printer.print_so_far()
            console.say(f"Job {job.id} is {job.status}, so there may be more.")
            return
    [result] = selected.wait(on_progress=printer.print_so_far if job.succeeded is None else None)
    with result.open(stream) as file:
        printer.print_rest(file)


class _Printer:
    """Prints each byte of one job's output once, and nothing that the file held before."""

    def __init__(self, job: Jobs, stream: str) -> None:
        self._job, self._stream = job, stream
        self._path: Path | None = None  # once the job writes to it
        self._next_look = 0.0
        self._position, self._last_bytes = 0, b""

    def print_so_far(self, progress: object = None) -> None:
        if self._path is None and time.monotonic() >= self._next_look:
            with contextlib.suppress(PoolFailedError):  # the schedd may be restarting
                for ad in self._job.ads():
                    if is_written_in_place(Ad.evaluating(ad), self._stream):
                        self._path = path_of(Ad.evaluating(ad), self._stream)
            self._next_look = time.monotonic() + _LOOK_EVERY
        if self._path and self._path.exists():
            with self._path.open("rb") as file:
                self.print_rest(file)

    def print_rest(self, file: IO[bytes]) -> None:
        file.seek(self._position - len(self._last_bytes))
        if file.read(len(self._last_bytes)) != self._last_bytes:  # a rerun starts it again
            self._position, self._last_bytes = file.seek(0), b""
        while chunk := file.read(2**20):
            sys.stdout.buffer.write(chunk)
            self._position += len(chunk)
            self._last_bytes = (self._last_bytes + chunk)[-_CHECKED_BYTES:]
        sys.stdout.buffer.flush()


def wait(
    choice: flags.Pool,
    ids: flags.Ids = None,
    timeout: Annotated[str | None, flags.text("DURATION", "Wait at most this long.")] = None,
) -> None:
    """Wait for jobs, and exit 1 unless all succeed. Without ids, for all that the pool knows.

    \b
      pool wait 12 --timeout 10m
    """
    limit = units.time_limit(timeout)
    verdict.wait(choice.open().jobs(*ids or ()), choice.layout, limit)


def cancel(
    choice: flags.Pool,
    ids: flags.Ids = None,
    everything: Annotated[bool, typer.Option("--all", help="Every unfinished job.")] = False,
) -> None:
    """Remove jobs, and return once they are gone.

    \b
      pool cancel 12.0 13
    """
    if bool(ids) == everything:
        raise OptionError("Name the jobs to remove, or give --all.", remedy="Give one of the two.")
    selected = choice.open().jobs(*ids or (), ended=not everything)
    found = selected.info()
    queued = sum(job.succeeded is None for job in found)
    selected.remove()
    ended = f" {len(found) - queued} had ended already." if ids and len(found) > queued else ""
    console.say(f"Removed {units.counted(queued, 'job')}.{ended}")
