"""Running the work that has been staged."""

from __future__ import annotations

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

from personalpool.control.handles import shared_handles
from personalpool.control.snapshot import observe
from personalpool.errors import (
    JobError,
    JobUnmatchableError,
    PoolError,
    PoolFailedError,
    PoolTimeoutError,
    SubmitError,
)
from personalpool.htcondor.ids import JobId, Selection
from personalpool.jobs.explain import matching, reasons
from personalpool.jobs.handle import Jobs, Progress, reasons_of
from personalpool.jobs.submit import dag, send
from personalpool.pool import PersonalPool
from personalpool.sites.check import checking, policy
from personalpool.sites.check.checking import CheckResult, OnProgress
from personalpool.sites.check.dry_jobs import DryJob
from personalpool.sites.check.rules import RULES
from personalpool.sites.check.work import Submission
from personalpool.sites.rehearse import fitting, interrupted, judging, runs
from personalpool.sites.rehearse.evicting import Evictor
from personalpool.sites.rehearse.runs import JobRun
from personalpool.sites.rehearse.staging import Staging
from personalpool.sites.rehearse.verdict import Judge
from personalpool.sites.rehearse.workspace import Workspace
from personalpool.store.layout import Layout
from personalpool.system.waiting import Deadline
from personalpool.workfiles.text import save

_ANSWER_SECONDS = 30


class Runner:
    def __init__(
        self,
        pool: PersonalPool,
        checked: CheckResult,
        workspace: Workspace,
        staging: Staging,
        seal: tuple[str, ...],
    ) -> None:
        """`seal` goes in front of the tools that read the work, which may run its commands."""
        self._seal = seal
        self._pool, self._checked = pool, checked
        self._workspace, self._staging = workspace, staging
        self._judge = Judge(pool, checked, workspace, staging)
        self._layout, self._notes, self._work = Layout(pool.local_dir), checked.notes, checked.work

    @property
    def runs(self) -> list[JobRun]:
        return self._judge.runs

    def run(self, limit: float | None, evict: float | None, on_progress: OnProgress | None) -> None:
        """Each job is evicted once, after `evict` seconds."""
        evictor = Evictor(observe(self._layout).daemons.schedds[0], evict) if evict else None
        try:
            jobs = self._submit()
        except PoolFailedError:  # no verdict on the work
            raise
        except SubmitError as error:
            self._judge.note_refusals(has_failed=True)
            self._judge.note(self._notes.findings, judging.refusal(error, self._work.source))
            return

        def on_each_round(progress: Progress) -> None:
            if evictor:
                evictor.evict_due()
            if on_progress:
                on_progress(progress)

        self._judge.judge(self._wait(jobs, limit, on_each_round if evictor else on_progress))
        if evictor:
            interrupted.note_evictions(self._judge, self._notes, evictor.evictions(), evictor.after)
        interrupted.note_failed_checkpoints(self._judge, self._notes)
        interrupted.note_unfinished(self.runs, self._notes)

    def _wait(
        self, jobs: Jobs, limit: float | None, on_progress: OnProgress | None
    ) -> PoolError | None:
        """Returns the error that ended the wait, if one did."""
        deadline = Deadline(limit)
        while True:
            try:
                jobs.wait(None if limit is None else deadline.left, on_progress=on_progress)
                return None
            except (JobError, PoolTimeoutError) as error:
                if not (isinstance(error, JobUnmatchableError) and self._set_requirements_aside()):
                    return error

    def _submit(self) -> Jobs:
        source, schedd = self._work.source, observe(self._layout).daemons.schedds[0]
        schedd.tools = dataclasses.replace(schedd.tools, wrapper=self._seal)
        handles = shared_handles(self._layout.root)
        if self._work.is_dag:
            path, folder = map(self._workspace.path_of, (source.path, self._work.folder))
            return dag.start(schedd, handles, path, False, folder)
        source = self._work.submissions[0].source
        macros = {name: each.value for name, each in self._work.submissions[0].variables.items()}
        file = Path(tempfile.mkdtemp(dir=self._layout.run_dir), source.path.name)
        save(file, self._staging.description(source))
        # What was captured would be sent to the destination too.
        capture = not source.get("output_destination")
        return send.submit(schedd, handles, file, None, None, macros, capture)

    def _set_requirements_aside(self) -> bool:
        """Fit the jobs that want a machine which the profile does not list to the slots here.

        Returns whether any job was changed.
        """
        daemons, has_changed = observe(self._layout).daemons, False
        schedd = daemons.schedds[0]
        slots = list(map(matching.emptied, daemons.collector.whole_slots(_ANSWER_SECONDS)))
        for group in reasons_of(self._pool.jobs()):
            if not isinstance(group.reason, reasons.Unmatchable):
                continue
            alike: dict[object, list[JobRun]] = {}
            ads = list(schedd.classads(group.ids).values())
            for run in runs.collect(self._layout.root, self._checked, ads, [], []):
                alike.setdefault(fitting.what_is_matched(run.ad), []).append(run)
            for same in alike.values():
                fit = self._fit(same[0], slots)
                if fit.edits:
                    jobs = frozenset(JobId.from_ad(run.values) for run in same)
                    schedd.edit(Selection(jobs=jobs), fit.edits)
                    self._notes.unchecked += fit.unchecked
                    has_changed = True
                if fit.gets_less:
                    self._judge.given_less.update(run.id for run in same)
                if self._notes.findings or self._notes.rehearsal_blockers:
                    return False
        return has_changed

    def _fit(self, run: JobRun, slots: list[Any]) -> fitting.Fit:
        site, notes = self._checked.site, self._notes
        # The queued ad is judged, since the check cannot see a job whose file a DAG makes later.
        job = DryJob(Submission(run.source, run.folder, {}), {}, {}, run.ad["ProcId"])
        shape = policy.judge_shape(job, run.ad, site)
        judgement = policy.Judgement([shape], [])
        subject = dataclasses.replace(self._checked.subject, batches=[], judgement=judgement)
        rules = (rule for rule in RULES.values() if rule.kind == "requirements")
        checking.apply_rules(subject, self._checked.ignored, notes, rules)
        if notes.findings or notes.rehearsal_blockers or not slots:
            return fitting.Fit()
        return fitting.fit(run.ad, slots, shape.mismatches)
