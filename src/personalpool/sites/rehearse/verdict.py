"""Gathering the findings on the jobs of one rehearsal into its notes."""

from __future__ import annotations

import contextlib
import dataclasses

from personalpool.errors import (
    JobError,
    PoolError,
    PoolTimeoutError,
    SubmitError,
)
from personalpool.jobs import job_secrets, result
from personalpool.jobs.explain import reasons
from personalpool.jobs.explain.reasons import JobGroup
from personalpool.jobs.handle import reasons_of
from personalpool.jobs.result import JobResult, failures
from personalpool.pool import PersonalPool
from personalpool.seal import plan as plans
from personalpool.seal import record
from personalpool.seal.plan import Attempt
from personalpool.sites.check.checking import CheckResult
from personalpool.sites.findings import Finding, Findings
from personalpool.sites.rehearse import (
    gathering,
    judging,
    refusals,
    results,
    runs,
    scripts,
    software,
)
from personalpool.sites.rehearse.evidence import Evidence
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
        self._gathered: dict[str, Evidence] = {}  # by the job's id

    def note(self, into: Findings, finding: Finding, run: JobRun | None = None) -> None:
        is_hindered = (run.id if run else None) in self._hindered
        if is_hindered and not finding.lack and finding.kind not in refusals.CERTAIN_KINDS:
            if finding.kind == "failed" and run and not self._work.is_dag:
                return  # the refusal has its output, and is its cause
            finding = dataclasses.replace(finding, remedy="", lack=into is self._notes.findings)
        if run and run.id in self.given_less and finding.kind in _KINDS_OF_A_SMALL_SLOT:
            remedy = "It got less than it requested. Add a larger machine to the profile."
            finding = dataclasses.replace(finding, remedy=remedy, lack=into is self._notes.findings)
        secrets = job_secrets.learn([job_secrets.Given.from_ad(run.values)] if run else [], "")

        def plain(text: str) -> str:
            return secrets.mask(self._workspace.without_root(text, self._layout.root))

        finding = dataclasses.replace(
            finding,
            cause=plain(finding.cause),
            remedy=plain(finding.remedy),
            details=tuple(map(plain, finding.details)),
        )
        into.add(finding, *((run.label, run.id) if run else finding.jobs[:1]))

    def judge(self, error: PoolError | None) -> None:
        everything, notes = self._pool.jobs(), self._notes
        ended: list[JobResult] = []
        groups = reasons_of(everything) if error else []
        ads = everything.ads()
        with contextlib.suppress(JobError, PoolTimeoutError):
            ended += everything.as_completed(0) if ads else ()
        found = runs.collect(self._layout.root, self._checked, ads, ended, everything.events())
        self.runs = [run for run in found if not run.values.text("Cmd").endswith("/condor_dagman")]
        self.note_refusals(has_failed=bool(error or failures(ended)))
        for run in self.runs:
            self._judge_one(run, is_forgiven=self._work.is_dag and not error and not run.succeeded)
        succeeded = [each for each in self.runs if each.succeeded]
        for run, finding in results.overwritten_outputs(succeeded):
            self.note(notes.warnings, finding, run)
        self._note_what_was_taken(succeeded)
        self._judge_scripts(groups)
        by_id = {run.id: run for run in found}
        for group in groups if not (notes.findings or notes.rehearsal_blockers) else ():
            for run in filter(None, (by_id.get(str(job)) for job in group.ids)):
                for finding in judging.waiting_findings(group.reason, run, self._layout):
                    self.note(notes.findings, finding, run)
        if error and (
            not (notes.findings or notes.rehearsal_blockers) or isinstance(error, PoolTimeoutError)
        ):
            self.note(notes.findings, self._unexplained(error, groups))
        if not (self.runs or notes.findings or notes.rehearsal_blockers):
            cause = "No job ran, so nothing is known of the work."
            remedy = "Rehearse it with a job in its queue statement, or a node that is not done."
            self.note(
                notes.findings,
                Finding("queue", cause, remedy, (), self._work.source.name, lack=True),
            )
        if any(run.seen.get("breach") == "" and not run.records for run in self.runs):
            notes.unchecked.append(
                "The causes of failures, and what the jobs missed or took from this machine."
                " Their system calls were not watched, which takes the seal."
            )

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
            judged = judging.job_findings(run, self._evidence(run)) if run else ()
            if run and not any(each.kind == "host-file" and not mild for each, mild in judged):
                for finding in refused.host_files():
                    self.note(self._notes.findings, finding, run)
            for finding in refused.lacks(run.source if run else self._work.source):
                self.note(self._notes.findings, finding, run)
                self._hindered.update(each.id if each else None for each in affected)

    def _as_far_as_known(self, finding: Finding, name: str) -> Finding:
        """A node may fail for want of what a node outside the sample would have made."""
        # One that the check did not see has a file that an earlier step made.
        is_late = all(each.comes_later for each in self._work.submissions if each.name == name)
        if is_late and self._staging.is_sampled and finding.kind in ("input", "failed", "output"):
            remedy = "It may need what the sample left out. Rehearse the DAG whole."
            return dataclasses.replace(finding, remedy=remedy, lack=True)
        return finding

    def _evidence(self, run: JobRun) -> Evidence:
        if run.id not in self._gathered:
            self._gathered[run.id] = gathering.of_a_job(run, self._workspace.plan)
        return self._gathered[run.id]

    def _judge_one(self, run: JobRun, *, is_forgiven: bool) -> None:
        """A DAG may succeed although a node failed, by a retry or a POST script."""
        notes, has_findings = self._notes, False
        for finding, is_a_warning in judging.job_findings(run, self._evidence(run)):
            if is_forgiven and finding.kind == "failed" and run.result and not finding.lack:
                notes.observations.append(
                    f"The job of {run.label} {result.outcome(run.result)}. The DAG went on, by a"
                    " retry or a POST script."
                )
                continue
            into = notes.warnings if is_a_warning or is_forgiven else notes.findings
            self.note(into, self._as_far_as_known(finding, run.node_name), run)
            has_findings = has_findings or not is_a_warning
        if self._evidence(run).targets(record.TRUNCATED):
            notes.unchecked.append(
                "Much of what a job did. It used more files than a record holds."
            )
        if not run.succeeded:
            return
        for finding in (*judging.too_many_cpus(run), *results.overwritten_inputs(run)):
            self.note(notes.warnings, finding, run)
        if not has_findings and (lost := results.lost_output(run, self._layout.jobs_dir)):
            finding, is_all = lost
            self.note(notes.findings if is_all else notes.warnings, finding, run)

    def _judge_scripts(self, groups: list[JobGroup]) -> None:
        checked, plan = self._checked, self._workspace.plan
        ran = scripts.records(checked, plan)
        for finding in scripts.findings(self._failed_by_a_script(groups), ran, checked, plan):
            node = finding.jobs[0].removeprefix("node ")
            self.note(self._notes.findings, self._as_far_as_known(finding, node))
        for finding in scripts.warnings(ran, checked, plan):
            self.note(self._notes.warnings, finding)

    def _note_what_was_taken(self, succeeded: list[JobRun]) -> None:
        in_slots = [self._evidence(run) for run in succeeded if run.seen]
        names = [name for each in in_slots for name in software.taken_from_this_machine(each)]
        if names:
            self._notes.observations.append(
                software.must_be_at_the_site(list(dict.fromkeys(names)))
            )
        for each in in_slots:
            too_old, newest = software.too_old_systems(each), software.newest_glibc(each)
            if too_old and newest and too_old != each.systems:
                self._notes.observations.append(
                    f"{newest[1]} needs glibc {newest[0]}, so it cannot start on the site's"
                    f" machines with {' or '.join(too_old)}."
                )

    def _failed_by_a_script(self, groups: list[JobGroup]) -> list[reasons.FailedNode]:
        """A POST script that only passes on its job's failure is no news."""
        failed_jobs = {run.node_name for run in self.runs if not run.succeeded}
        return [node for node in _failed_nodes(groups) if node.name not in failed_jobs]

    def _unexplained(self, error: PoolError, groups: list[JobGroup]) -> Finding:
        source = self._work.source
        if isinstance(error, PoolTimeoutError):
            cause = "The work did not end in time, so it is not known to succeed."
            remedy = "Allow more time, or rehearse less, as with --sample 3."
            return Finding("timeout", cause, remedy, error.details, source.name, lack=True)
        nodes = {node.name: node for node in self._work.submissions}
        for failed in _failed_nodes(groups):
            node = nodes.get(failed.name)
            if failed.submit_error:
                refused = SubmitError(error.what, [failed.submit_error])
                finding = judging.refusal(refused, node.source if node else source)
                finding = dataclasses.replace(finding, jobs=(f"node {failed.name}",))
                return self._as_far_as_known(finding, failed.name)
        # Nothing is known of a script that was not watched, or that could not be started.
        remedy = "If it is a script that failed, it may need what only the access point has."
        return Finding(
            "failed", error.what, remedy, error.details, source.name, lack=self._work.has_scripts
        )


def _failed_nodes(groups: list[JobGroup]) -> list[reasons.FailedNode]:
    dags = (group.reason for group in groups if isinstance(group.reason, reasons.DagFailed))
    return [node for each in dags for node in each.nodes]
