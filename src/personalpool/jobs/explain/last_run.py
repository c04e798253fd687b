"""How a job's last run ended, and the end of what it wrote."""

from __future__ import annotations

import contextlib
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


def exit_of(ad: Ad) -> Exit | None:
    if ad.is_true("ExitBySignal"):
        return Exit(None, ad.integer("ExitSignal"))
    if ad.number("ExitCode") is None:
        return None
    return Exit(ad.integer("ExitCode"), None, ad.integer("JobSuccessExitCode"))


def hold_before_removal(ad: Ad) -> str:
    was_held = queue.status_before(ad) == queue.HELD
    return (ad.text("HoldReason") or ad.text("LastHoldReason")) if was_held else ""


def of_queued(layout: Layout, ad: Ad) -> LastRun:
    """Its files are its own once it has exited, since HTCondor brings them back even for a hold."""
    exit = exit_of(ad)
    said = _said(lambda stream: _in_its_file(ad, stream, is_its_own=bool(exit)))
    return _with_the_guards(layout, ad, LastRun(exit, said))


def of_ended(layout: Layout, ended: JobResult) -> LastRun:
    left = result.artifacts(ended)
    ad = left.ad.values()
    exit = exit_of(ad)

    def lines(stream: str) -> list[str]:
        file = left.output(stream)
        is_its_own = exit or not ended.removed or output.is_written_in_place(ad, stream)
        found = file.last_lines(_LINES) if file and is_its_own else []
        if file and not found and ad.text("PersonalPoolRun"):
            return Output(str(output.end_of(Path(file.path)))).last_lines(_LINES)
        return found

    return _with_the_guards(layout, ad, LastRun(exit, _said(lines)))


def said_so_far(schedd: Schedd, ad: Ad, deadline: Deadline) -> Said | None:
    """By a running job. One that transfers its files has them in its slot."""

    def lines(stream: str) -> list[str]:
        found = _in_its_file(ad, stream, is_its_own=False)
        is_a_command = bool(ad.text("PersonalPoolRun"))
        if found or (output.is_written_in_place(ad, stream) and not is_a_command):
            return found
        for _ in deadline.ticks(_PEEK_EVERY):  # a job that has just started cannot be reached yet
            with contextlib.suppress(NoAnswerError):
                text = schedd.peek(JobId.of(ad), stream, deadline.left + 1, as_a_file=is_a_command)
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


def _with_the_guards(layout: Layout, ad: Ad, run: LastRun) -> LastRun:
    """A site's guard also knows a stderr that the job discards."""
    seen: dict[str, Any] = {}
    with contextlib.suppress(OSError, ValueError):
        path = setup.report_file(str(layout.root), ad.text("GlobalJobId"))
        seen = storage.load(path, format=setup.FORMAT) or {}
    stderr = Output("", kept=seen.get("stderr", "").encode(errors="replace")).last_lines(_LINES)
    said = Said("stderr", tuple(stderr)) if stderr else run.said
    breach = seen.get("reason", "")
    return LastRun(None if breach else run.exit, said, breach)
