"""The section that a failing test's report gains."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from personalpool.errors import PoolError
from personalpool.jobs import events, history, matching, queue, result
from personalpool.layout import Layout
from personalpool.lifecycle import logs
from personalpool.lifecycle.view import View, observe

_MOST_JOBS = 8
_MOST_PROBLEMS = 10


class Watch:
    """Notes where a pool's logs and history end when a test begins."""

    def __init__(self, layout: Layout, jobs: str = "true") -> None:
        view = observe(layout)
        self.layout = layout
        self._jobs = jobs
        self._logs = logs.Reader(view.log_dir, logs.offsets(view.log_dir))
        self._history = history.History(Path(view.record.settings.get("HISTORY", os.devnull)))
        self._history.clusters = range(2**31)

    def describe(self) -> str:
        view = observe(self.layout)
        lines = [] if view.running else [f"The pool is {view.state.name}. {view.reason}".strip()]
        lines += self._describe_jobs(view) or ["No jobs."]
        problems = list(dict.fromkeys(str(line) for line in self._logs.read() if line.is_problem))
        if problems:
            lines += ["Problems in the logs:", *(f"  {p}" for p in problems[-_MOST_PROBLEMS:])]
        return "\n".join(
            [*lines, f"Logs are kept in {view.log_dir} ({self.layout.command('logs')})"]
        )

    def _describe_jobs(self, view: View) -> list[str]:
        queued: list[queue.Queued] = []
        verdicts = {}
        with contextlib.suppress(PoolError):
            queued = queue.look(view.require_running("SCHEDD"), self._jobs, 5)
            verdicts = matching.unmatchable(view, queued, 5)
        jobs: dict[events.JobId, tuple[int, str]] = {}  # a rank, which puts the telling ones first
        for job in queued:
            why = verdicts.get(job.shape) if job.wants_slot else job.hold_reason
            jobs[job.id] = (job.status != events.HELD, job.status + (f": {why}" if why else ""))
        for ended in self._history.jobs():
            status, code, signal = history.ending(self._history.find(ended) or "")
            how = f"killed by signal {signal}" if signal else f"exit code {code}"
            jobs[ended] = (
                2 * (code == 0),
                status if status == events.REMOVED else f"{status}, {how}",
            )
        lines = []
        for id in sorted(jobs, key=lambda id: (jobs[id][0], id))[:_MOST_JOBS]:
            lines.append(f"Job {events.format_id(id)} {jobs[id][1]}")
            with contextlib.suppress(PoolError, OSError):
                ad = self._history.find(id) or view.tools.output(
                    "condor_q", "-long", events.format_id(id)
                )
                lines += [f"  stderr: {line}" for line in result.stderr_tail(self.layout.root, ad)]
        return lines + [f"and {len(jobs) - _MOST_JOBS} more jobs"] * (len(jobs) > _MOST_JOBS)
