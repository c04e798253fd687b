"""Gathering the findings on the jobs of one rehearsal into its notes."""

from __future__ import annotations

import contextlib
import dataclasses
import functools

from personalpool.errors import (
    JobError,
    PoolError,
    PoolTimeoutError,
    SubmitError,
)
from personalpool.jobs.explain import reasons
from personalpool.jobs.explain.reasons import JobGroup
from personalpool.jobs.handle import reasons_of
from personalpool.jobs.result import JobResult, failures
from personalpool.pool import PersonalPool
from personalpool.seal import plan as plans
from personalpool.seal.plan import Attempt
from personalpool.sites.check.checking import CheckResult
from personalpool.sites.findings import Finding, Findings, marked_as_lack
from personalpool.sites.rehearse import causes, judging, lacks, refusals, runs
from personalpool.sites.rehearse.runs import JobRun
from personalpool.sites.rehearse.staging import Staging
from personalpool.sites.rehearse.workspace import Workspace
from personalpool.store.layout import Layout

# A job that got less than it requested may have these findings for that reason alone.
_KINDS_OF_A_SMALL_SLOT = ("memory", "disk", "failed")


class Judge:
    def __init__(
        self, pool: PersonalPool, checked: CheckResult, workspace: Workspace, staging: Staging
    ) -> None:
        self._pool, self._checked = pool, checked
        self._workspace, self._staging = workspace, staging
        self._layout, self._notes, self._work = Layout(pool.local_dir), checked.notes, checked.work
        self._hindered: set[str | None] = set()  # the ids of jobs that the seal may have made fail
        self.given_less: set[str] = set()  # the ids of jobs whose requests were lowered
        self.runs: list[JobRun] = []

    def note(self, into: Findings, finding: Finding, run: JobRun | None = None) -> None:
        is_hindered = (run.id if run else None) in self._hindered
        if is_hindered and not finding.lack and finding.kind not in refusals.CERTAIN_KINDS:
            finding = dataclasses.replace(finding, remedy="", lack=into is self._notes.findings)
        if run and run.id in self.given_less and finding.kind in _KINDS_OF_A_SMALL_SLOT:
            remedy = "It got less than it requested. Add a larger machine to the profile."
            finding = dataclasses.replace(finding, remedy=remedy, lack=into is self._notes.findings)
        plain = functools.partial(self._workspace.without_root, pool_dir=self._layout.root)
        finding = dataclasses.replace(
            finding,
            cause=plain(finding.cause),
            remedy=plain(finding.remedy),
            details=tuple(map(plain, finding.details)),
        )
        into.add(finding, *((run.label, run.id) if run else ()))

    def judge(self, error: PoolError | None) -> None:
        everything, notes = self._pool.jobs(), self._notes
        results: list[JobResult] = []
        groups = reasons_of(everything) if error else []
        ads = everything.ads()
        with contextlib.suppress(JobError, PoolTimeoutError):
            results += everything.as_completed(0) if ads else ()
        found = runs.collect(self._layout.root, self._checked, ads, results, everything.events())
        self.runs = [run for run in found if not run.values.text("Cmd").endswith("/condor_dagman")]
        self.note_refusals(has_failed=bool(error or failures(results)))
        for run in self.runs:
            # A DAG may succeed although a node failed, by a retry or a POST script.
            is_forgiven = self._work.is_dag and not error and not run.succeeded
            may_do_without = run.succeeded and causes.brings_back_a_file(run)
            for finding in judging.job_findings(run):
                is_doubtful = is_forgiven or (may_do_without and finding.kind == "input")
                self.note(
                    notes.warnings if is_doubtful else notes.findings,
                    self._as_far_as_known(finding, run.node_name),
                    run,
                )
            if run.succeeded:
                self._look_closer(run)
        for run, finding in causes.overwritten_outputs(
            [each for each in self.runs if each.succeeded]
        ):
            self.note(notes.warnings, finding, run)
        by_id = {run.id: run for run in found}
        for group in groups if not (notes.findings or notes.rehearsal_blockers) else ():
            for run in filter(None, (by_id.get(str(job)) for job in group.ids)):
                for finding in judging.waiting_findings(group.reason, run, self._layout):
                    self.note(notes.findings, finding, run)
        if error and (
            not (notes.findings or notes.rehearsal_blockers) or isinstance(error, PoolTimeoutError)
        ):
            self.note(notes.findings, self._unexplained(error, groups))

    def note_refusals(self, *, has_failed: bool) -> None:
        by_job = {run.values.text("GlobalJobId"): run for run in self.runs}
        attempts: dict[str, list[Attempt]] = {}
        for attempt in plans.read_attempts(self._workspace.plan.root):
            attempts.setdefault(attempt.job if attempt.job in by_job else "", []).append(attempt)
        for job, own in attempts.items():
            run = by_job.get(job)
            # A script, or a DAG's node, may have been fetching what any later job needs.
            affected: list[JobRun | None] = (
                [run] if run and not self._work.is_dag else [*self.runs, None]
            )
            is_fatal = has_failed and not all(each and each.succeeded for each in affected)
            refused = refusals.Refusals(own, run, has_failed=is_fatal)
            self._notes.unchecked += refused.unchecked()
            if run and not any(each.kind == "host-file" for each in judging.job_findings(run)):
                for finding in refused.host_files():
                    self.note(self._notes.findings, finding, run)
            for finding in refused.lacks(run.source if run else self._work.source):
                self.note(self._notes.findings, finding, run)
                self._hindered.update(each.id if each else None for each in affected)

    def _as_far_as_known(self, finding: Finding, name: str) -> Finding:
        """A node may fail for want of what a node outside the sample would have made."""
        is_late = any(each.name == name and each.comes_later for each in self._work.submissions)
        if is_late and self._staging.is_sampled and finding.kind in ("input", "failed", "output"):
            remedy = "It may need what the sample left out. Rehearse the DAG whole."
            return dataclasses.replace(finding, remedy=remedy, lack=True)
        return finding

    def _look_closer(self, run: JobRun) -> None:
        notes, lack = self._notes, lacks.find_lack(run) if run.complaints else None
        software = list(causes.missing_software(run))
        for finding in (*software, *([lack] if lack else [])):
            # It exited well, but its work was not done.
            self.note(notes.findings, marked_as_lack(finding) if lack else finding, run)
        for finding in (
            *(() if software else causes.hidden_crash(run)),
            *causes.too_many_cpus(run),
        ):
            self.note(notes.warnings, finding, run)
        if not lack and (lost := causes.lost_output(run, self._layout.jobs_dir)):
            finding, is_all = lost
            self.note(notes.findings if is_all else notes.warnings, finding, run)

    def _unexplained(self, error: PoolError, groups: list[JobGroup]) -> Finding:
        source = self._work.source
        if isinstance(error, PoolTimeoutError):
            cause = "The work did not end in time, so it is not known to succeed."
            remedy = "Allow more time, or rehearse less, as with --sample 3."
            return Finding("timeout", cause, remedy, error.details, source.name, lack=True)
        dags = (group.reason for group in groups if isinstance(group.reason, reasons.DagFailed))
        nodes = {node.name: node for node in self._work.submissions}
        for failed in (node for each in dags for node in each.nodes):
            node = nodes.get(failed.name)
            if failed.submit_error:
                refused = SubmitError(error.what, [failed.submit_error])
                finding = judging.refusal(refused, node.source if node else source)
                finding = dataclasses.replace(finding, jobs=(f"node {failed.name}",))
                return self._as_far_as_known(finding, failed.name)
        # A script runs on the access point, of whose software and files nothing is known.
        remedy = "If it is a script that failed, it may need what only the access point has."
        return Finding(
            "failed", error.what, remedy, error.details, source.name, lack=self._work.has_scripts
        )
