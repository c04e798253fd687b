"""Choosing what a retry does with each job that did not succeed. Nothing here changes the pool."""

from __future__ import annotations

import functools
import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from personalpool.control.snapshot import observe
from personalpool.htcondor import queue, tries
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.ids import EVERY_JOB, JobId, abbreviate
from personalpool.htcondor.queue import Queued
from personalpool.htcondor.schedd import Schedd
from personalpool.jobs import ad_copy, result
from personalpool.jobs.ad_copy import Attributes
from personalpool.jobs.explain import dag_log, dags, queued
from personalpool.jobs.explain.dag_state import DagState
from personalpool.jobs.explain.reasons import Unmatchable
from personalpool.jobs.retry import copies
from personalpool.jobs.retry.resubmissions import ATTRIBUTES, Resubmissions
from personalpool.jobs.track.follower import Follower

_SPOOLING = 16  # the hold code of a job whose client is still sending its files
_NO_AD = "The history has no ad for it, so submit it again."
_STILL_RUNNING = "A node has failed in a DAG that is still running. Retry that when it has ended."
_CALLED_A_SUCCESS = (
    "A FINAL node or an abort made the DAG a success. To run its failed nodes, submit it again."
)
_ANSWER_SECONDS = 120  # for the whole ads of many thousands of held jobs


class Retry(NamedTuple):
    """One job to submit."""

    earlier: tuple[JobId, ...]  # all that it supersedes. The job that it repeats is the last.
    attributes: Attributes
    command: ad_copy.RecordedCommand | None = None  # for a job of `run_job`


@dataclass
class Plan:
    retries: list[Retry] = field(default_factory=list)
    # A DAG that is in the queue would take the removal of a stuck node for its failure.
    releases: dict[JobId, JobId] = field(default_factory=dict)  # each with its outermost DAGMan
    left_out: dict[str, list[str]] = field(default_factory=dict)  # ids, by the reason
    leaves_work_undone: bool = False  # or else all of those have been submitted again by hand

    def notes(self) -> list[str]:
        return [f"Not retried: {abbreviate(ids)}. {why}" for why, ids in self.left_out.items()]


def make(schedd: Schedd, follower: Follower, requests: Attributes) -> Plan:
    return _Planner(schedd, follower, requests).plan()


def _is_a_dagman(ad: Ad) -> bool:
    """One that a wrapper started is known by what it has put into its ad."""
    return bool(dag_log.path_of(ad)) or ad.number("DAG_Status") is not None


class _Planner:
    def __init__(self, schedd: Schedd, follower: Follower, requests: Attributes) -> None:
        self._schedd, self._follower, self._requests = schedd, follower, requests
        self._plan = Plan()
        self._saved = ad_copy.saved_by_transforms(schedd.tools)
        self._failed_dags: set[JobId] = set()
        self._unmatchable: set[JobId] = set()
        self._chosen: dict[JobId, Attributes] = {}  # the jobs that did not succeed

    def plan(self) -> Plan:
        in_the_queue = self._follower.sync(self._schedd, _ANSWER_SECONDS)
        held = {job.id for job in in_the_queue if job.status == queue.HELD}
        self._unmatchable = self._find_unmatchable(in_the_queue) if self._requests else set()
        texts = self._schedd.ad_texts(held | self._unmatchable, _ANSWER_SECONDS)
        for job, ended in self._follower.latest_results().items():
            final = result.artifacts(ended).ad
            if not ended.succeeded and final.is_whole:
                texts[job] = final.text
            elif not ended.succeeded:
                self._leave_out(job, _NO_AD)
        self._chosen = {job: ad_copy.parse(texts[job]) for job in sorted(texts)}
        for job, attributes in self._chosen.items():
            self._consider(job, attributes)
        self._resume_dags()
        self._note_failed_nodes(in_the_queue)
        self._note_jobs_without_a_record()
        return self._plan

    def _leave_out(self, job: JobId, why: str, *, is_undone: bool = True) -> None:
        self._plan.leaves_work_undone |= is_undone
        self._plan.left_out.setdefault(why, []).append(f"{self._schedd.prefix}{job}")

    def _note_jobs_without_a_record(self) -> None:
        ledger = self._follower.ledger
        for job in ledger.lost:
            self._leave_out(job, _NO_AD)
        for job in sorted({*ledger.shortfalls, *ledger.cut_off_by_removal()}):
            why = "Its factory ended before it made this job and the rest. Submit those again."
            self._leave_out(job, why)

    def _consider(self, job: JobId, attributes: Attributes) -> None:
        ad = Ad.from_expressions(attributes)
        is_held = queue.status_of(ad) == queue.HELD
        if not (is_held or job in self._follower.results or job in self._unmatchable):
            return  # it was released meanwhile
        if is_held and ad.integer("HoldReasonCode") == _SPOOLING:
            self._leave_out(job, "Its client has not finished sending its files.")
        elif ad.integer("DAGManJobId") or _is_a_dagman(ad):
            self._consider_part_of_a_dag(job, ad, is_held or job in self._unmatchable)
        elif ad.text("PersonalPoolRun"):
            self._add_command(job, ad, attributes)
        elif objection := self._resubmissions.objection(job, ad):
            self._leave_out(job, objection.why, is_undone=not objection.is_certain)
        else:
            self._add((*tries.in_ad(ad), job), self._as_submitted(attributes) | self._requests)

    def _find_unmatchable(self, in_the_queue: Sequence[Queued]) -> set[JobId]:
        """Other requests may let these run."""
        idle = [job for job in in_the_queue if job.wants_slot]
        daemons = observe(self._schedd.layout).daemons
        groups = queued.group_jobs(daemons, self._schedd, idle, {}, _ANSWER_SECONDS) if idle else []
        return {job for each in groups if isinstance(each.reason, Unmatchable) for job in each.ids}

    @functools.cached_property
    def _resubmissions(self) -> Resubmissions:
        results = self._everyone.results.items()
        ads = {
            job: result.artifacts(ended).ad.values() for job, ended in results if ended.succeeded
        }
        under_way = self._schedd.query("JobStatus <= 2", ATTRIBUTES, timeout=_ANSWER_SECONDS)
        ads |= {JobId.from_ad(ad): ad for ad in under_way}
        chosen = {job: Ad.from_expressions(each) for job, each in self._chosen.items()}
        return Resubmissions(ads, chosen, self._follower.selection)

    def _as_submitted(self, attributes: Attributes) -> Attributes:
        return copies.as_submitted(attributes, self._saved)

    def _add(self, earlier: tuple[JobId, ...], attributes: Attributes) -> None:
        directory = Ad.from_expressions(attributes).text("Iwd")
        if os.path.isdir(directory):
            self._plan.retries.append(Retry(earlier, attributes))
        else:
            self._leave_out(earlier[-1], f"Its directory {directory} is gone.")

    def _add_command(self, job: JobId, ad: Ad, attributes: Attributes) -> None:
        command = ad_copy.recorded_command(ad)
        if not command:
            self._leave_out(job, "Its command was not recorded, so run it again.")
        elif command.inputs:
            self._leave_out(job, "Only `pool run` brings back its files, so run it again.")
        elif not os.path.isdir(command.cwd):
            self._leave_out(job, f"Its directory {command.cwd} is gone.")
        else:
            own = self._as_submitted(attributes)
            requests = {name: own[name] for name in own if name.startswith("Request")}
            earlier = (*tries.in_ad(ad), job)
            self._plan.retries.append(Retry(earlier, requests | self._requests, command))

    # DAGs

    @functools.cached_property
    def _everyone(self) -> Follower:
        """A node may have been chosen without its DAG, and a DAG without its other runs."""
        everyone = self._follower.since_the_beginning(EVERY_JOB)
        everyone.sync(self._schedd, _ANSWER_SECONDS)
        return everyone

    @functools.cached_property
    def _dagmans(self) -> dict[JobId, Ad]:
        """Those in the queue, and those that have ended."""
        wanted = ("ClusterId", "ProcId", "DAGManJobId", "Cmd", "Iwd", "Err", "DAG_Status")
        in_the_queue = self._schedd.query(f"JobUniverse == {queue.SCHEDULER}", wanted)
        ads = {JobId.from_ad(ad): ad for ad in in_the_queue}
        for job, ended in self._everyone.results.items():
            ad = result.artifacts(ended).ad.values()
            if ad.integer("JobUniverse") == queue.SCHEDULER:
                ads[job] = ad
        return {job: ad for job, ad in ads.items() if _is_a_dagman(ad)}

    def _outermost(self, job: JobId, ad: Ad) -> JobId:
        while cluster := ad.integer("DAGManJobId"):
            if cluster >= job.cluster:  # a job may set that attribute to anything
                break
            job = JobId(cluster, 0)
            ad = self._dagmans.get(job) or Ad.from_expressions({})
        return job

    def _consider_part_of_a_dag(self, job: JobId, ad: Ad, is_stuck: bool) -> None:
        dag = self._outermost(job, ad)
        ended = self._everyone.results.get(dag)
        if dag not in self._dagmans:
            self._leave_out(job, "The history has no ad for its DAG, so submit that again.")
        elif not ended and is_stuck:
            self._plan.releases[job] = dag
        elif not ended:
            self._leave_out(job, _STILL_RUNNING)
        elif not (ended.succeeded or self._everyone.is_superseded(dag)):
            self._failed_dags.add(dag)
        elif dag not in self._follower.results and dag in self._called_a_success:
            self._leave_out(job, _CALLED_A_SUCCESS)

    @functools.cached_property
    def _called_a_success(self) -> set[JobId]:
        return {job for job, _ in dags.succeeded_despite_failures(self._everyone)}

    def _resume_dags(self) -> None:
        """The runs of one DAG share its rescue files, so only the latest can go on."""
        for dag in sorted(self._failed_dags):
            runs = self._runs_of(dag)
            if runs[-1] == dag:
                self._resume(runs)
            elif runs[-1] not in self._failed_dags:
                later = f"{self._schedd.prefix}{runs[-1]}"
                self._leave_out(
                    dag, f"The DAG has been submitted again since, as {later}.", is_undone=False
                )

    def _runs_of(self, dag: JobId) -> list[JobId]:
        if not (log := dag_log.path_of(self._dagmans[dag])):
            return [dag]
        return sorted(job for job, ad in self._dagmans.items() if dag_log.path_of(ad) == log)

    def _resume(self, runs: list[JobId]) -> None:
        dag = runs[-1]
        attributes = ad_copy.parse(result.artifacts(self._everyone.results[dag]).ad.text)
        if "SUBMIT_Iwd" in attributes:
            why = "Its rescue file was written to the spool. Fetch that, and submit the DAG again."
            self._leave_out(dag, why)
            return
        if file := next(self._unresumable_files(dag), None):
            why = (
                f"The rescue file of {file.name} is gone, so its finished nodes would run again."
                " Submit the DAG anew."
            )
            self._leave_out(dag, why)
            return
        # With the failed sub-DAGs listed, a ledger can tell that their nodes are superseded too.
        failed_runs = self._failed_dags.intersection(runs)
        parts = [
            job
            for job, ad in self._dagmans.items()
            if job != dag and self._outermost(job, ad) in failed_runs and self._has_failed(job)
        ]
        before = {each for run in failed_runs for each in tries.in_ad(self._dagmans[run])}
        variables = copies.environment_raising(self._schedd.tools, self._requests)
        resuming = copies.resuming(self._as_submitted(attributes), dag.cluster, variables)
        self._add((*sorted({*before, *parts}), dag), resuming)

    def _unresumable_files(self, dag: JobId) -> Iterator[Path]:
        """Of it and its unfinished sub-DAGs, those with finished nodes and no rescue file."""
        ad = self._dagmans[dag]
        if not (log := dag_log.path_of(ad)):
            return
        file, state = (
            dag_log.dag_file(ad, log),
            DagState(self._schedd.layout, ad, log, has_ended=True),
        )
        rescue_files = file.parent.glob(f"{glob.escape(file.name)}*.rescue[0-9][0-9][0-9]")
        if not any(rescue_files) and (counts := state.counts()) and counts.done:
            yield file
        settled = state.settled_clusters()
        for job, inner in self._dagmans.items():
            is_a_sub_dag = job.cluster > inner.integer("DAGManJobId") == dag.cluster
            if is_a_sub_dag and job.cluster not in settled and self._has_failed(job):
                yield from self._unresumable_files(job)

    def _note_failed_nodes(self, in_the_queue: Sequence[Queued]) -> None:
        """Those of the chosen DAGs that are still running, or that DAGMan has called a success."""
        running = {
            job.id for job in in_the_queue if job.universe == queue.SCHEDULER and not job.dag
        }
        texts = self._schedd.ad_texts(running, _ANSWER_SECONDS)
        for job, text in texts.items():
            if dags.has_failed_nodes(self._follower, Ad.from_lines(text)):
                self._leave_out(job, _STILL_RUNNING)
        for job, _ in dags.succeeded_despite_failures(self._follower):
            self._leave_out(job, _CALLED_A_SUCCESS)

    def _has_failed(self, job: JobId) -> bool:
        ended = self._everyone.results.get(job)
        return bool(ended and not ended.succeeded)
