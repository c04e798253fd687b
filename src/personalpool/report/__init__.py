"""What some jobs did: a row for each, a summary of all, and a page."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from personalpool.control.snapshot import Snapshot, observe
from personalpool.errors import PoolError
from personalpool.jobs.explain import ended, words
from personalpool.jobs.explain.words import Explanation
from personalpool.jobs.handle import reasons_of_queued
from personalpool.jobs.track.follower import Follower
from personalpool.report import dags, summary
from personalpool.report.rows import Records, Row, collect, with_nodes
from personalpool.report.summary import Verdict as Verdict
from personalpool.spec import textfile

COLUMNS = tuple(field.name for field in dataclasses.fields(Row))


class Report:
    """What some jobs were, where and how long they ran, and what they used. `str()` sums it up."""

    def __init__(self, records: Records, explain: Callable[[], list[Explanation]]) -> None:
        self._records, self._explain = records, explain

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One for each job, as `pool report --json` prints it. What was not measured is None."""
        return [job.row.as_dict() for job in self._records.jobs]

    @functools.cached_property
    def _explained(self) -> Mapping[str, Explanation]:
        return {id: told for told in self._explain() for id in told.ids}

    def __str__(self) -> str:
        reported = dags.Dags(self._records)
        causes = summary.causes(self._records, reported, self._explained)
        return "\n".join(summary.lines(self._records, reported, causes))

    def write_html(self, path: str | os.PathLike[str]) -> None:
        """Write a page that needs no network. Raises `OptionError` if the file cannot be made."""
        write_page(self, path)


def build(followers: Sequence[Follower]) -> Report:
    """The report on the followers' jobs, and on the nodes of any DAG among them."""
    snapshot = observe(followers[0].schedd.layout)
    followers = [with_nodes(snapshot, follower) for follower in followers]
    explain = functools.partial(_explanations, snapshot, followers)
    return Report(collect(snapshot, followers), explain)


def _explanations(snapshot: Snapshot, followers: Sequence[Follower]) -> list[Explanation]:
    """Queued jobs are explained only if every daemon works, so that a report never hangs."""
    groups = [
        group
        for follower in followers
        for group in ended.group_failed_jobs(snapshot, follower, by_error=False)
    ]
    processes = snapshot.daemons.processes().values()
    if snapshot.running and all(process and process.working for process in processes):
        with contextlib.suppress(PoolError):
            groups += reasons_of_queued(followers)
    return [words.explanation(group, snapshot.layout) for group in groups]


def write_page(
    report: Report, path: str | os.PathLike[str], verdict: Verdict | None = None
) -> None:
    from personalpool.report import page  # whose libraries take a tenth of a second to load

    textfile.write(path, page.render(report._records, report._explained, verdict))
