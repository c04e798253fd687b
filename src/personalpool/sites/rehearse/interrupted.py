"""What the report says of jobs that were evicted, or that were still running at its end."""

from __future__ import annotations

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator, Mapping

from personalpool.htcondor import queue
from personalpool.seal.record import Record
from personalpool.sites.findings import Finding, Notes, in_words
from personalpool.sites.rehearse import job_state, programs, results, resuming
from personalpool.sites.rehearse.evicting import Eviction
from personalpool.sites.rehearse.resuming import End, EvictedJob, Problem
from personalpool.sites.rehearse.runs import JobRun
from personalpool.sites.rehearse.saving import Saving
from personalpool.sites.rehearse.verdict import Judge
from personalpool.slot.setup import is_within
from personalpool.spec import units

_MINUTE = 60
_FAILED_TO_CHECKPOINT = 36  # HoldReasonCode
_TIMER_SECONDS = 1  # by which the startd's timer, in whole seconds, may fire early


def is_running(run: JobRun) -> bool:
    return not run.result and queue.status_of(run.values) == queue.RUNNING


def note_unfinished(runs: list[JobRun], notes: Notes) -> None:
    """Their memory and disk are in the report's usage."""
    sentences: dict[str, list[JobRun]] = {}
    for run in filter(is_running, runs):
        sentences.setdefault(f"had not ended. {_files_so_far(run)}", []).append(run)
    notes.observations += _observations(sentences)


def _files_so_far(run: JobRun) -> str:
    if not run.records:
        return "Which files it had written was not checked."
    paths = job_state.written(run.last_records)
    back: list[str] = []
    lost: list[str] = []
    for name in filter(None, (results.as_the_job_names_it(path, run) for path in paths)):
        if os.path.isabs(name):
            comes_back = run.site.shares(name)
        else:
            comes_back = _runs_in_place(run) or results.comes_back(name, run)
        (back if comes_back else lost).append(name)
    parts = [f"{in_words(_in_brief(back))}, which would come back"] if back else []
    parts += [f"{in_words(_in_brief(lost))}, which would not come back"] if lost else []
    return f"So far it had written {', and '.join(parts) or 'no file'}."


def _in_brief(paths: list[str]) -> list[str]:
    """Several files of one directory, such as unpacked software, are counted and not named."""
    by_top: dict[str, list[str]] = {}
    for path in paths:
        top = os.path.dirname(path) if os.path.isabs(path) else path.partition("/")[0]
        by_top.setdefault(top, []).append(path)
    return [f"{len(own)} files in {top}/" if own[1:] else own[0] for top, own in by_top.items()]


def note_failed_checkpoints(judge: Judge, notes: Notes) -> None:
    """HTCondor's hold reason does not say which file it could not save."""
    for run in judge.runs:
        if run.records and run.hold and run.hold.get("HoldReasonCode") == _FAILED_TO_CHECKPOINT:
            saving = Saving.from_ad(
                run.values, run.source, in_place=False, is_one_of_many=len(judge.runs) > 1
            )
            if problem := resuming.failed_checkpoint(saving, run.last_records):
                _note(judge, notes, problem, run)


def note_evictions(
    judge: Judge, notes: Notes, evictions: Mapping[str, Eviction], after: float
) -> None:
    """`evictions` are by the jobs' ids."""
    sentences: dict[str, list[JobRun]] = {}
    spared = []
    jobs_of_file = Counter(run.source for run in judge.runs)
    for run in judge.runs:
        if run.id not in evictions:
            spared.append(run)
            continue
        job = _evicted_job(run, evictions[run.id], is_one_of_many=jobs_of_file[run.source] > 1)
        if not job.before:
            sentences.setdefault(_unwatched(job), []).append(run)
            cause = "Whether the job resumes after an eviction was not checked: it was not watched."
            remedy = "Rehearse it without --unsealed, and let it run longer before --evict."
            _note(judge, notes, Problem("unknown", cause, [remedy], ()), run)
            continue
        outcome = resuming.judge(job)
        sentences.setdefault(outcome.observation, []).append(run)
        if outcome.problem:
            _note(judge, notes, outcome.problem, run)
    notes.observations += _observations(sentences)

    duration = f"{after:g}s" if after < _MINUTE else units.format_duration(after)
    if spared:
        notes.unchecked.append(
            f"Whether {_labels(spared)} would survive an eviction. No eviction was tried: the job"
            f" or the rehearsal ended before the job had run in a slot for {duration}."
        )
    if judge.runs and not sentences and not notes.findings:
        cause = f"No job ran in a slot for {duration}, so none was evicted."
        remedy = "Give --evict a shorter time, or the jobs more work."
        judge.note(notes.findings, Finding("eviction", cause, remedy, lack=True))
    if sentences:
        notes.unchecked.append(
            "Whether the results after an eviction are right, and whether the site gives a job as"
            " much time to leave. A machine that fails gives none."
        )


def _evicted_job(run: JobRun, eviction: Eviction, *, is_one_of_many: bool) -> EvictedJob:
    sandboxes = list(dict.fromkeys(each.sandbox for each in run.records))
    left = [each for each in sandboxes if each and is_within(each, eviction.sandbox)]
    later = sandboxes[sandboxes.index(left[0]) + 1 :] if left else []
    before = [each for each in run.records if each.sandbox in left]
    saving = Saving.from_ad(
        run.values, run.source, in_place=_runs_in_place(run), is_one_of_many=is_one_of_many
    )
    allowed = run.values.number("PersonalPoolVacateSeconds") or 0
    # That time includes HTCondor's own delays, so it counts only against a job not seen to leave.
    took_long = (eviction.seconds_to_leave or 0) >= max(allowed - _TIMER_SECONDS, allowed / 2)
    was_killed = took_long and not _was_seen_to_leave(eviction, saving, before)
    return EvictedJob(
        saving,
        before,
        after=[each for each in run.records if each.sandbox in later[:1]],
        end="leaving" if eviction.seconds_to_leave is None else _end(run),
        was_killed_after=allowed if was_killed else None,
    )


def _was_seen_to_leave(eviction: Eviction, saving: Saving, starts: list[Record]) -> bool:
    if saving.on_evict:
        return eviction.has_sent_files
    ran = programs.read(starts[-1]) if starts else []
    return bool(ran) and ran[0].last.status is not None


def _runs_in_place(run: JobRun) -> bool:
    if run.values.integer("JobUniverse") in queue.BESIDE_THE_SCHEDD:
        return True
    return any(each.start.directory.endswith(str(run.folder)) for each in run.records)


def _end(run: JobRun) -> End:
    if run.result:
        return "succeeded" if run.succeeded else "failed"
    return "held" if run.is_held else "unfinished"


def _unwatched(job: EvictedJob) -> str:
    endings = {"succeeded": "then succeeded", "failed": "then failed", "held": "then held"}
    return f"was evicted, and {endings.get(job.end, 'had not ended when the rehearsal did')}."


def _note(judge: Judge, notes: Notes, problem: Problem, run: JobRun) -> None:
    finding = run.finding("eviction", problem.cause, "\n  ".join(problem.steps), *problem.commands)
    finding = dataclasses.replace(finding, lack=problem.severity == "unknown")
    judge.note(notes.warnings if problem.severity == "warning" else notes.findings, finding, run)


def _observations(sentences: dict[str, list[JobRun]]) -> Iterator[str]:
    for sentence, runs in sentences.items():
        subject = f"Each of {_labels(runs)}" if runs[1:] else _labels(runs)
        yield f"{subject[0].upper()}{subject[1:]} {sentence}"


def _labels(runs: list[JobRun]) -> str:
    return in_words([run.label for run in runs])
