"""Getting the ads of all the work's jobs, with few runs of condor_submit.

A run takes 20 ms, and a DAG may have thousands of nodes that differ only in some values. Such nodes
become the items of one description. The first and the last of them are also run as they are saved,
and if either gives another ad that way, so are all the others.
"""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import re
import tempfile
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from personalpool.jobs.submit import description
from personalpool.sites.check import dry_run, job_files
from personalpool.sites.check.condor_submit import CondorSubmit, Ending
from personalpool.sites.check.dry_jobs import Batch, DryJob, by_job
from personalpool.sites.check.dry_run import DryRun
from personalpool.sites.check.work import Submission
from personalpool.spec.pool_spec import PoolSpec
from personalpool.workfiles import macros
from personalpool.workfiles.submit import QUEUE, SubmitFile
from personalpool.workfiles.text import save

_FEWEST_TOGETHER, _MOST_TOGETHER = 4, 1000
_MOST_REFUSED = 10  # of one shape. The others are not looked into.
# These differ between any two runs.
_INCIDENTAL = {"clusterid", "procid", "qdate", "enteredcurrentstatus", "jobsubmitfile"}
# A job keeps its cluster's attribute where its own value is empty or turns something off. So values
# that do, or that may because they are only macros, must be the same in all the jobs of one run.
_SWITCH = re.compile(r'(?:\$\w*\([^()]*\)|[\s",])*|true|false|yes|no|0|/dev/null', re.IGNORECASE)
_SIZES = ("executablesize", "imagesize", "diskusage")  # each includes the executable's KB

_Line = tuple[str, str]  # a name and a value. One that assigns nothing has no name.


class Batcher:
    def __init__(
        self,
        condor_submit: CondorSubmit,
        spec: PoolSpec,
        scratch: Path,
        on_done: Callable[[int], object],
        appended: Callable[[SubmitFile], list[str]] | None,
    ) -> None:
        """`on_done` is told how many submissions are done. `appended` gives more lines for one."""
        self._condor_submit, self._spec, self._scratch = condor_submit, spec, scratch
        self._on_done, self._appended = on_done, appended
        self._done, self._lock = 0, threading.Lock()

    @contextlib.contextmanager
    def running(self, submissions: list[Submission]) -> Iterator[Iterator[Batch]]:
        """Works in the background. Submissions that are in no batch were not looked into."""
        shapes: dict[Hashable, list[Submission]] = {}
        for submission in submissions:
            shapes.setdefault(_shape(submission), []).append(submission)
        groups = [
            group[start : start + _MOST_TOGETHER]
            for group in shapes.values()
            for start in range(0, len(group), _MOST_TOGETHER)
        ]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            try:
                futures = [threads.submit(self._group, group) for group in groups]
                yield (batch for future in futures for batch in future.result())
            except BaseException:  # such as Ctrl-C
                self._condor_submit.cancel()
                threads.shutdown(cancel_futures=True)
                raise

    def _group(self, group: list[Submission]) -> list[Batch]:
        batches: list[Batch] = []
        waiting = [group]
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            while waiting and sum(bool(each.refusals) for each in batches) < _MOST_REFUSED:
                first, *others = members = waiting.pop()
                run = self._dry_run(first, Path(folder))
                batch = run.run()
                if len(members) < _FEWEST_TOGETHER or batch.refusals or not _can_lead(run, first):
                    waiting += [others] if others else []
                elif (jobs := self._together(members, run, Path(folder))) is None:
                    half = len(others) // 2  # one of them is refused
                    waiting += [others[half:], others[:half]]
                elif self._agree(jobs, batch, members[-1], Path(folder)):
                    batch = dataclasses.replace(batch, submissions=members, jobs=jobs)
                else:
                    waiting += [[each] for each in reversed(others)]
                batches.append(batch)
                self._count(len(batch.submissions))
        return batches

    def _dry_run(self, submission: Submission, folder: Path) -> DryRun:
        appended = self._appended(submission.source) if self._appended else []
        return DryRun(submission, self._condor_submit, self._spec, folder, appended)

    def _count(self, more: int) -> None:
        with self._lock:
            self._done += more
            self._on_done(self._done)

    def _together(
        self, members: list[Submission], first: DryRun, folder: Path
    ) -> list[DryJob] | None:
        """None unless condor_submit takes them all."""
        lines = [_lines(member) for member in members]
        varying = [n for n, line in enumerate(lines[0]) if any(own[n] != line for own in lines)]
        rows = [
            {f"PersonalPool{n}": own[n][1] for n in varying}
            | dict.fromkeys(("Cluster", "ClusterId"), str(member.number))
            | dict.fromkeys(("Process", "ProcId"), "$(Step)")
            | dict.fromkeys(("Row", "ItemIndex"), "0")
            | {"Item": ""}  # which a plain queue statement empties
            for member, own in zip(members, lines, strict=True)
        ]
        columns, items = description.table(rows)
        text = description.separators(items)
        for n, (name, value) in enumerate(lines[0]):
            value = f"$(PersonalPool{n})" if n in varying else value
            text += f"{name} = {value}\n" if name else f"{value}\n"
        count = _count(members[0].source)
        text += "".join(f"{line}\n" for line in first.appended)
        text += f"queue {count} {columns} from {save(folder / 'items', items)}\n"
        answer = self._condor_submit.run(
            save(folder / "together.sub", text),
            [],
            cwd=members[0].folder,
            ads_file=folder / "ads",
            cluster=members[0].number,
            may_run_commands=members[0].source.may_run_commands,
        )
        ads = list(by_job(answer.ads))
        if answer.ending is not Ending.ACCEPTED or len(ads) != count * len(members):
            return None
        jobs = [DryJob(members[n // count], *ad, n % count) for n, ad in enumerate(ads)]
        _correct_sizes(jobs)
        return jobs

    def _agree(self, jobs: list[DryJob], first: Batch, last: Submission, folder: Path) -> bool:
        if _attributes(jobs[0]) != _attributes(first.jobs[0]):
            return False
        alone = self._dry_run(last, folder).run()
        return bool(alone.jobs) and _attributes(jobs[-1]) == _attributes(alone.jobs[-1])


def _can_lead(run: DryRun, submission: Submission) -> bool:
    return run.has_run_as_saved or (submission.source.is_inline and not run.uses_stand_ins)


def _correct_sizes(jobs: list[DryJob]) -> None:
    """condor_submit measures only the first executable of a cluster."""

    def kilobytes(job: DryJob) -> int:
        path = job_files.executable(job)
        return math.ceil(os.path.getsize(path) / 1024) if os.path.isfile(path) else 0

    first = kilobytes(jobs[0])
    for job in jobs if jobs[0].raw("executablesize") == str(first) else ():
        if "cmd" in job.own and (more := kilobytes(job) - first):
            for name in (name for name in _SIZES if job.raw(name).isdecimal()):
                job.own[name] = str(int(job.raw(name)) + more)


def _attributes(job: DryJob) -> dict[str, str]:
    return {
        name: value for name, value in (job.shared | job.own).items() if name not in _INCIDENTAL
    }


def _lines(submission: Submission) -> list[_Line]:
    """All that condor_submit gets before the queue statement, in its order."""
    assert submission.node
    variables = submission.variables.items()
    queues = submission.source.queues
    end = queues[0].first if queues else math.inf
    return [
        *dry_run.variables_of_dagman(submission.node.name).items(),
        *((name, each.value) for name, each in variables if not each.is_appended),
        *((each.name, each.value) for each in submission.source.statements if each.first < end),
        *((name, each.value) for name, each in variables if each.is_appended),
    ]


def _count(source: SubmitFile) -> int:
    return int(source.queues[0].value or 1) if source.queues else 1


def _form(value: str) -> Hashable:
    """Quotes around a value and the kinds of URL in it decide which attributes a job gets."""
    return value.startswith('"'), frozenset(re.findall(r"\b\w+://", value))


def _shape(submission: Submission) -> Hashable:
    """Submissions of one shape differ only in values that an item can hold."""
    source = submission.source
    queues = [each.value for each in source.statements if each.name == QUEUE]
    is_plain = (
        submission.node
        and (source.is_readable_as_saved or source.is_inline)
        and not queues[1:]
        and all(re.fullmatch(r"|[1-9]\d?", count) for count in queues)
        and not re.search("SUBMIT_FILE|@=", source.text.lstrip("\n"), re.IGNORECASE)
    )
    if not is_plain:
        return submission

    def is_fixed(name: str, value: str) -> bool:
        # A macro's earlier value is put into it at once, and a cluster has one universe.
        is_extended = name.lower() in macros.references(value)
        if not name or is_extended or name.lower() == "universe":
            return True
        return bool(_SWITCH.fullmatch(value)) or "\x1f" in value

    lines = _lines(submission)
    if any(not name and ("$" in value or "defined" in value) for name, value in lines):
        return submission  # an `if` or an include is settled before there is an item
    if any(name.lower() == "step" for name in submission.variables):
        return submission  # condor_submit's own wins over a variable, but not over a line
    shape = tuple((name, value if is_fixed(name, value) else _form(value)) for name, value in lines)
    return submission.folder, tuple(queues), shape
