"""Whether an evicted job resumed, began again or broke. It is judged without any I/O."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from personalpool.seal.paths import SCRATCH
from personalpool.seal.record import EXITED, Record
from personalpool.sites.check.rules.base import sentences
from personalpool.sites.findings import in_words
from personalpool.sites.rehearse import job_state
from personalpool.sites.rehearse.saving import Saving
from personalpool.slot.setup import is_within
from personalpool.spec import units

End = Literal["succeeded", "failed", "held", "unfinished", "leaving"]
Severity = Literal["finding", "warning", "unknown"]

_SAVING_COMMANDS = ("checkpoint_exit_code", "when_to_transfer_output", "queue")
_EXIT_ON_SIGNAL = "Have the job exit when it gets SIGTERM, or the signal that kill_sig names."
_PASS_IT_ON = "A script must start its program with `exec`, or pass the signal on."
_LEAVE_IN_TIME = (_EXIT_ON_SIGNAL, _PASS_IT_ON, "If it needs longer, raise job_max_vacate_time.")


@dataclass(frozen=True)
class EvictedJob:
    saving: Saving
    before: list[Record]  # its starts in the sandbox that it had to leave
    after: list[Record]  # and in the next
    end: End = "succeeded"
    was_killed_after: float | None = None  # the seconds that it had to leave, if it needed more


@dataclass(frozen=True)
class Problem:
    severity: Severity
    cause: str
    steps: Sequence[str]  # all of them together are the remedy
    commands: Sequence[str] = _SAVING_COMMANDS  # it is about the first that the file has


@dataclass(frozen=True)
class Outcome:
    observation: str  # a sentence without its subject, like "resumed from state.json."
    problem: Problem | None = None


def judge(job: EvictedJob) -> Outcome:
    if job.end == "leaving":
        cause = "The job was told to leave its slot, and was still there when the rehearsal ended."
        problem = Problem("unknown", cause, [_EXIT_ON_SIGNAL, _PASS_IT_ON], ["executable"])
        return Outcome("was evicted, and had not left when the rehearsal ended.", problem)
    return _after_leaving(job)


def _after_leaving(job: EvictedJob) -> Outcome:
    missing = _missing_outputs(job)
    state = job_state.compare(job.before, job.after, lambda path: _is_kept(job, path, missing))
    # To do again what came after the last checkpoint is as it should be.
    state.lost = [path for path in state.lost if not _is_checkpointed(job, path)]
    problem = None
    if missing:
        problem = _failed_transfer(job, missing, state.found + state.lost)
    elif state.lost:
        problem = _lost_state(job, state)
    elif state.found and job.end == "failed":
        problem = _unusable_state(state.found)
    elif job.after and job.end == "succeeded" and job.saving.is_asked_for and not state.found:
        problem = _no_state(job)
    return Outcome(_observation(job, state), problem)


def failed_checkpoint(saving: Saving, starts: list[Record]) -> Problem | None:
    """Why HTCondor could not save a checkpoint of these starts, if they show it."""
    # The starter goes on to run the job again, until the hold takes effect.
    for count in range(1, len(starts) + 1):
        if missing := saving.missing_at_checkpoint(job_state.present(starts[:count])):
            break
    else:
        return None
    cause = (
        f"The job had not made {in_words(missing)} when it exited with {saving.checkpoint_code},"
        " so its checkpoint could not be saved."
    )
    files = [path for path in job_state.written(starts[:count]) if not os.path.isabs(path)]
    if saving.checkpoint_files is None and files:
        return Problem("finding", cause, saving.lines_for_checkpoints(files))
    step = "In transfer_checkpoint_files, name only what the job has made at every checkpoint."
    return Problem("finding", cause, [step], ["transfer_checkpoint_files", *_SAVING_COMMANDS])


def _observation(job: EvictedJob, state: job_state.State) -> str:
    found, lost = state.found, state.lost
    had_lost = f"It had lost {in_words(lost)}." if lost else ""
    if job.end in ("failed", "held"):
        ending = "failed" if job.end == "failed" else "was held"
        return sentences(f"broke: it {ending} after the eviction.", had_lost)
    if not job.after:
        return "was evicted, and had not started again when the rehearsal ended."
    if lost and state.has_only_markers:
        older = f"It found only {in_words(found)}, which it had written earlier."
        return sentences("may have begun again after the eviction.", had_lost, older)
    if found:
        return sentences(f"resumed from {in_words(found)} after the eviction.", had_lost)
    if job.end == "unfinished" and not lost:
        return "was evicted, and had looked for none of its earlier files when the rehearsal ended."
    if files := job_state.written(job.before):
        unused = f"It had written {in_words(files)}, and was not seen to look for that."
    else:
        unused = "It had written no file by then."
    return f"began again after the eviction. {had_lost or unused}"


def _missing_outputs(job: EvictedJob) -> list[str]:
    if not job.saving.on_evict or job.saving.in_place:
        return []
    return job.saving.missing_at_eviction(job_state.present(job.before))


def _is_checkpointed(job: EvictedJob, path: str) -> bool:
    return len(job.before) > 1 and job.saving.saves_at_checkpoint(path)


def _is_kept(job: EvictedJob, path: str, missing_outputs: list[str]) -> bool:
    if os.path.isabs(path):  # the seal lets a job write elsewhere only on a shared file system
        return not any(is_within(path, folder) for folder in SCRATCH)
    was_transferred = not missing_outputs and job.was_killed_after is None
    return (
        job.saving.in_place
        or (was_transferred and job.saving.saves_at_eviction(path))
        or _is_checkpointed(job, path)
    )


def _lines_for_evictions(job: EvictedJob, state: list[str]) -> list[str]:
    own = [path for path in state if not os.path.isabs(path)]
    results = [
        path for path in job_state.written(job.after or job.before) if not os.path.isabs(path)
    ]
    present, tested = job_state.present(job.before), job_state.tested(job.before + job.after)
    return job.saving.lines_for_evictions(own, present, results, tested)


def _failed_transfer(job: EvictedJob, missing: list[str], state: list[str]) -> Problem:
    cause = (
        f"The job had not made {in_words(missing)} when it was evicted, so none of its files could"
        " be saved. Some versions of HTCondor hold such a job, and others let it begin again."
    )
    return Problem("finding", cause, _lines_for_evictions(job, state), ["transfer_output_files"])


def _severity_of_a_loss(saving: Saving, state: job_state.State) -> Severity:
    # A job that begins again still succeeds, so it fails only if its description wants more.
    if saving.is_asked_for and not state.found:
        return "finding"
    return "unknown" if saving.is_asked_for and state.has_only_markers else "warning"


def _lost_state(job: EvictedJob, state: job_state.State) -> Problem:
    saving, found, lost = job.saving, state.found, state.lost
    severity = _severity_of_a_loss(saving, state)
    cause = f"The job wrote {in_words(lost)}, looked for that after an eviction, and had lost it."
    if not (saving.is_asked_for or found):  # it may have looked only before it wrote the file anew
        cause += " That matters if it can resume from there."
    if state.has_only_markers:
        cause += " What it found is older, and may only show that it had begun."
    if any(map(os.path.isabs, lost)):
        step = "Keep the state in the job's own directory, since no other is saved."
        return Problem(severity, cause, [step], ["executable"])

    if job.was_killed_after is not None and any(map(saving.saves_at_eviction, lost)):
        cause += f" {_killed(job.was_killed_after)}"
        return Problem(severity, cause, _LEAVE_IN_TIME, ["job_max_vacate_time", "executable"])
    if saving.checkpoint_code is None:
        steps = _lines_for_evictions(job, found + lost)
        if job.was_killed_after is not None:
            cause += f" {_killed(job.was_killed_after)}"
            steps += _LEAVE_IN_TIME
        return Problem(severity, cause, steps, ["transfer_output_files", *_SAVING_COMMANDS])

    code = saving.checkpoint_code
    has_no_checkpoint = len(job.before) == 1
    if has_no_checkpoint and str(code) in job.before[0].targets(EXITED):
        cause += f" An exit with {code} saves nothing once the job has been told to leave."
        commands = ["transfer_output_files", *_SAVING_COMMANDS]
        return Problem(severity, cause, _lines_for_evictions(job, found + lost), commands)
    if not all(map(saving.saves_at_checkpoint, lost)):
        steps = saving.lines_for_checkpoints(found + lost)
        return Problem(severity, cause, steps, ["transfer_checkpoint_files", *_SAVING_COMMANDS])
    cause = (
        f"The job was evicted before it first exited with {code}, so it had no checkpoint to"
        " resume from."
    )
    return Problem("unknown", cause, ["Give --evict a longer time, or checkpoint sooner."])


def _killed(seconds: float) -> str:
    return (
        f"It had not left {units.format_duration(seconds)} after it was told to, so it was killed"
        " and nothing was saved."
    )


def _unusable_state(found: list[str]) -> Problem:
    cause = (
        f"The job failed after it had found {in_words(found)}, which it wrote before an eviction."
    )
    steps = [
        "An eviction can leave a file half written. Write it under another name, and rename that.",
        "Rehearse without --evict to see whether the job fails anyway.",
    ]
    return Problem("warning", cause, steps, ["executable"])


def _no_state(job: EvictedJob) -> Problem:
    cause = "The description saves the job's files for a new start, but the job began again."
    if job.was_killed_after is not None and job.saving.on_evict:
        cause += f" {_killed(job.was_killed_after)}"
        return Problem("warning", cause, _LEAVE_IN_TIME, ["job_max_vacate_time", "executable"])
    steps = [
        "Have the job write its state as it goes, and look for that when it starts.",
        "If it first writes its state later than this, give --evict a longer time.",
        "If it does so on a signal, its script must start it with `exec`, or pass the signal on.",
    ]
    return Problem("warning", cause, steps)
