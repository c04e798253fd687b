"""`rehearse`: one run of some work, from a throw-away pool to a verdict."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import os
import platform
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from personalpool.control.unmet import CannotHideWarning
from personalpool.errors import JobError, PoolError, PoolFailedError, PoolTimeoutError, SubmitError
from personalpool.htcondor import queue
from personalpool.jobs.explain.reasons import DagFailed, JobGroup
from personalpool.jobs.handle import Jobs, reasons_of
from personalpool.jobs.result import JobResult
from personalpool.jobs.submit import dag, repair
from personalpool.pool import PersonalPool
from personalpool.sites import causes, judging, runs
from personalpool.sites.report import Finding, Rehearsal
from personalpool.sites.runs import Run, SubmitFile
from personalpool.spec import profiles, textfile, units
from personalpool.spec.pool_spec import PoolOptions, StrPath
from personalpool.store.layout import Layout
from personalpool.system.hints import Unpack

_SETTINGS = {
    "CONDOR_FSYNC": False,
    "MachineMaxVacateTime": 1,
    # Every node is rehearsed, and the real run skips none for what happened here.
    "DAGMAN_AUTO_RESCUE": False,
    "DAGMAN_MAX_RESCUE_NUM": 0,
}
# With these lying about, condor_submit_dag would refuse the real run.
_DAGMANS_OWN = re.compile(
    r"\.(condor\.sub|dagman\.(out|log)|lib\.(out|err)|lock|metrics|nodes\.log|utf8)$"
)


def rehearse(
    file: StrPath,
    *,
    timeout: units.Duration | None = None,
    keep: bool = False,
    **options: Unpack[PoolOptions],
) -> Rehearsal:
    """Run a submit file or a DAG on a throw-away pool that behaves like a site, and judge it.

    The profile is `site` unless another is given. `keep` keeps the pool's directory.

    Raises `OptionError` for a file that cannot be read, and as `PersonalPool.start` does. Whatever
    is wrong with the work is a finding.
    """
    path, limit = Path(file).absolute(), units.time_limit(timeout)
    repair.read(path, "submit file or DAG")  # a file that cannot be read is no verdict
    pool = PersonalPool.temporary(**site_options(options), use_config=False)
    is_dag = dag.looks_like_one(path)
    with _leaving_no_files_of_dagman(path) if is_dag else contextlib.nullcontext():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CannotHideWarning)
            pool.start()
        try:
            if keep:
                pool.keep()
            report = on_pool(pool, path, limit, options)
            return dataclasses.replace(report, directory=str(pool.local_dir) if keep else None)
        finally:
            pool.stop()


def on_pool(pool: PersonalPool, file: Path, limit: float | None, options: PoolOptions) -> Rehearsal:
    """Judge work on a running pool that was started with `site_options(options)`."""
    trial = Trial(pool, file)
    trial.run(dag.looks_like_one(file), limit)
    return Rehearsal(
        profile=os.fspath(options.get("profile") or profiles.SITE),
        findings=judging.merged(trial.findings),
        warnings=judging.merged(trial.warnings),
        unchecked=list(dict.fromkeys(_unchecked(trial.runs, options))),
        usage=list(judging.usage(trial.runs)),
        results=[run.result for run in trial.runs if run.result],
        directory=None,
    )


def site_options(options: PoolOptions) -> dict[str, Any]:
    """A profile that does not build on `site` is put on top of it, or it would pass anything."""
    profile = os.fspath(options.get("profile") or profiles.SITE)
    chosen: dict[str, Any] = {**options, "profile": profile}
    chosen["config"] = {**_SETTINGS, **(options.get("config") or {})}
    chain = profiles.chain(profiles.resolve(profile))
    if profiles.SITE not in chain:
        own = options.get("raw_config") or ""
        own = own if isinstance(own, str) else textfile.read(own, "config file")
        chosen |= {"profile": profiles.SITE, "raw_config": "\n\n".join([*chain.values(), own])}
    return chosen


@contextlib.contextmanager
def _leaving_no_files_of_dagman(file: Path) -> Iterator[None]:
    def listed() -> set[Path]:
        return set(file.parent.glob(f"{glob.escape(file.name)}.*"))

    before = listed()
    try:
        yield
    finally:
        for path in listed() - before:
            if _DAGMANS_OWN.search(path.name):
                path.unlink(missing_ok=True)


class Trial:
    """Collects findings and warnings, each with the id of its job."""

    def __init__(self, pool: PersonalPool, file: Path) -> None:
        self._pool, self._source = pool, SubmitFile(file)
        self._layout = Layout(pool.local_dir)
        self.findings: list[tuple[str, Finding]] = []
        self.warnings: list[tuple[str, Finding]] = []
        self.runs: list[Run] = []

    def run(self, is_dag: bool, limit: float | None) -> None:
        try:
            jobs = self._submit(is_dag)
        except PoolFailedError:  # no verdict on the work
            raise
        except SubmitError as error:
            self.findings.append(("", judging.refusal(error, self._source)))
            return
        for warning in jobs.warnings:
            clues = re.findall(r"the line '\+?(\w+)", warning)
            self.warnings.append(("", self._source.finding("submit", warning, "", *clues)))
        try:
            if not jobs:
                raise JobError("The file queues no job.")
            jobs.wait(limit)
        except (JobError, PoolTimeoutError) as error:
            self._judge(error, is_dag)
        else:
            self._judge(None, is_dag)

    def _submit(self, is_dag: bool) -> Jobs:
        if is_dag:
            return self._pool.submit_dag(self._source.path)
        # What was captured would be sent to the destination too.
        sends_all = any(
            line.lower().startswith("output_destination") for line in self._source.lines
        )
        return self._pool.submit(self._source.path, capture=not sends_all)

    def _judge(self, error: PoolError | None, is_dag: bool) -> None:
        everything = self._pool.jobs()
        results: list[JobResult] = []
        groups = reasons_of(everything) if error else []
        ads = everything.ads()
        with contextlib.suppress(JobError, PoolTimeoutError):
            results += everything.as_completed(0) if ads else ()
        file = self._source.path
        found = runs.collect(self._pool.local_dir, file, ads, results, everything.events())
        self.runs = [run for run in found if not (is_dag and "DAGNodeName" not in run.ad)]
        for run in self.runs:
            # A DAG may succeed although a node failed, by a retry or a POST script.
            is_forgiven = is_dag and not error and not run.succeeded
            into = self.warnings if is_forgiven else self.findings
            into += [(run.id, finding) for finding in judging.of_job(run)]
            if run.succeeded:
                self._look_closer(run)
        by_id = {run.id: run for run in found}
        for group in groups:
            for run in filter(None, (by_id.get(str(job)) for job in group.ids)):
                found_here = judging.of_waiting(group.reason, run, self._layout)
                self.findings += [(run.id, finding) for finding in found_here]
        if error and (not self.findings or isinstance(error, PoolTimeoutError)):
            self.findings.append(("", self._unexplained(error, groups)))

    def _look_closer(self, run: Run) -> None:
        for finding, is_here in causes.missing_software(run):
            (self.findings if is_here else self.warnings).append((run.id, finding))
        if lost := causes.lost_output(run, self._layout.jobs_dir):
            finding, is_all = lost
            (self.findings if is_all else self.warnings).append((run.id, finding))

    def _unexplained(self, error: PoolError, groups: list[JobGroup]) -> Finding:
        if isinstance(error, PoolTimeoutError):
            cause = f"The work did not end in time, so it is not known to succeed. {error.what}"
            return Finding("timeout", cause, "Allow more time, or rehearse less.", error.details)
        dags = (group.reason for group in groups if isinstance(group.reason, DagFailed))
        for node in (node for each in dags for node in each.nodes if node.submit_error):
            refused = SubmitError(error.what, [node.submit_error])
            return judging.refusal(refused, runs.source_of_node(self._source.path, node.name))
        return Finding("failed", error.what, "", error.details, self._source.name)


def _unchecked(ran: list[Run], options: PoolOptions) -> Iterator[str]:
    if not ran or not all(run.seen.get("in_container") for run in ran):
        yield (
            "The site's operating system and software. The slots only pretend: jobs use this"
            " machine's, unless they name an image."
        )
    yield f"The site's CPUs and network. Jobs ran on this {platform.machine()} machine's."
    rate = int(options.get("clock") or 1)
    if rate > 1:
        yield f"The real run time. Each second here counted as {rate} against the site's limit."
    else:
        yield "Run time on the site's machines, which may be slower."
    for run in ran:
        if run.number("RequestGPUs"):
            yield "The GPU. It is a pretend one, so nothing was tried on the site's models."
        if reason := run.seen.get("not_hidden"):
            yield f"Use of this machine's files, which cannot be hidden here ({reason})."
        if run.number("JobUniverse") in (queue.SCHEDULER, queue.LOCAL):
            yield "Files and limits of jobs in the local and scheduler universes."
        elif run.succeeded and not run.seen:
            yield "Host files, memory, disk and lost output: USER_JOB_WRAPPER was replaced."
        if not (run.result or run.is_held):
            yield "The jobs that had not ended when the rehearsal did."
    if options.get("stand_ins"):
        yield "Whether the URLs exist at the site, and that you may use them."
