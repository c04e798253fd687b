"""How a job's last run ended, and the end of what it wrote."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from personalpool.htcondor import queue
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import JobId
from personalpool.htcondor.schedd import Schedd
from personalpool.htcondor.tools import NoAnswerError
from personalpool.jobs import output, result
from personalpool.jobs.explain.reasons import LastRun, Said
from personalpool.jobs.result import Exit, JobResult
from personalpool.slot import setup
from personalpool.store.layout import Layout
from personalpool.store.output import Output
from personalpool.system import storage
from personalpool.system.waiting import Deadline

_LINES = 5
_PEEK_EVERY = 0.3  # seconds
_LOG_BYTES = 2**19  # about 150 runs
# A job begins, exits, or is told to end.
_STARTERS_LINE = re.compile(
    r"\(pid:(\d+)\) (?:\([\d.]+\) +)?(?:Starting a LOCAL universe job with ID: (\S+)"
    r"|Process exited, pid=\d+, (status|signal)=(\d+)|(?:Hold|Remove|Shutdown\w+) all jobs)"
)


def exit_of(ad: Ad) -> Exit | None:
    if ad.is_true("ExitBySignal"):
        return Exit(None, ad.integer("ExitSignal"))
    if ad.number("ExitCode") is None:
        return None
    return Exit(ad.integer("ExitCode"), None, ad.integer("JobSuccessExitCode"))


def exit_on_record(layout: Layout, ad: Ad) -> Exit | None:
    """A local-universe job's ad gets no exit status until the job completes."""
    exit = exit_of(ad)
    if exit or ad.integer("JobUniverse") != queue.LOCAL or not ad.integer("NumJobStarts"):
        return exit
    schedd = ad.text("GlobalJobId").partition("#")[0]
    logs = (layout.log_dir / name for name in (f"StarterLog@{schedd}", "StarterLog"))
    text = next(filter(None, (storage.tail(log, _LOG_BYTES) for log in logs)), b"")
    return _exit_in_the_starters_log(text.decode(errors="replace"), ad)


def _exit_in_the_starters_log(text: str, ad: Ad) -> Exit | None:
    """Of the job's last run that ended by itself. Starters share the log, and sign with a pid."""
    own_id, exit, starter = str(JobId.from_ad(ad)), None, ""
    for pid, job, how, number in _STARTERS_LINE.findall(text):
        if job == own_id:
            starter = pid
        elif pid == starter:
            starter = ""
            if how == "status":
                exit = Exit(int(number), None, ad.integer("JobSuccessExitCode"))
            elif how == "signal":
                exit = Exit(None, int(number))
    return exit


def hold_before_removal(ad: Ad) -> str:
    was_held = queue.status_before(ad) == queue.HELD
    return (ad.text("HoldReason") or ad.text("LastHoldReason")) if was_held else ""


def for_queued_job(layout: Layout, ad: Ad) -> LastRun:
    """Its files are its own once it has exited, since HTCondor brings them back even for a hold."""
    exit = exit_on_record(layout, ad)
    said = _said(lambda stream: _in_its_file(ad, stream, is_its_own=bool(exit)))
    return with_wrapper_report(layout, ad, LastRun(exit, said))


def for_ended_job(layout: Layout, ended: JobResult) -> LastRun:
    left = result.artifacts(ended)
    ad = left.ad.values()
    exit = exit_on_record(layout, ad)

    def lines(stream: str) -> list[str]:
        file = left.output(stream)
        is_its_own = exit or not ended.removed or output.is_written_in_place(ad, stream)
        found = file.last_lines(_LINES) if file and is_its_own else []
        if file and not found and ad.text("PersonalPoolRun"):
            return Output(str(output.end_of(Path(file.path)))).last_lines(_LINES)
        return found

    return with_wrapper_report(layout, ad, LastRun(exit, _said(lines)))


def said_so_far(schedd: Schedd, ad: Ad, deadline: Deadline) -> Said | None:
    """By a running job. One that transfers its files has them in its slot."""

    def lines(stream: str) -> list[str]:
        found = _in_its_file(ad, stream, is_its_own=False)
        is_a_command = bool(ad.text("PersonalPoolRun"))
        if found or (output.is_written_in_place(ad, stream) and not is_a_command):
            return found
        for _ in deadline.ticks(_PEEK_EVERY):  # a job that has just started cannot be reached yet
            with contextlib.suppress(NoAnswerError):
                text = schedd.peek(
                    JobId.from_ad(ad), stream, deadline.left + 1, as_a_file=is_a_command
                )
                return Output("", kept=text.encode()).last_lines(_LINES)
        return []

    return _said(lines)


def _in_its_file(ad: Ad, stream: str, *, is_its_own: bool) -> list[str]:
    path = output.path_of(ad, stream)
    if path and path.is_file() and (is_its_own or output.is_written_in_place(ad, stream)):
        return Output(str(path)).last_lines(_LINES)
    return []


def _said(lines_of: Callable[[str], list[str]]) -> Said | None:
    for stream in ("stderr", "stdout"):
        if lines := lines_of(stream):
            return Said(stream, tuple(lines))
    return None


def with_wrapper_report(layout: Layout, ad: Ad, run: LastRun) -> LastRun:
    """A site's job wrapper knows why it ended a job, and a stderr that the job discards."""
    seen: dict[str, Any] = {}
    with contextlib.suppress(OSError, ValueError):
        path = setup.report_file(str(layout.root), ad.text("GlobalJobId"))
        seen = storage.load(path, format=setup.FORMAT) or {}
    stderr = Output("", kept=seen.get("stderr", "").encode(errors="replace")).last_lines(_LINES)
    said = Said("stderr", tuple(stderr)) if stderr else run.said
    breach = seen.get("reason", "")
    return LastRun(None if breach else run.exit, said, breach)
