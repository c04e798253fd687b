"""Making English of reasons. Waits, `pool why`, `pool status` and pytest's report all use this."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from personalpool.errors import (
    DagFailedError,
    JobError,
    JobHeldError,
    JobStuckError,
    JobUnmatchableError,
)
from personalpool.htcondor.ids import abbreviate
from personalpool.htcondor.queue import HELD, RUNNING
from personalpool.jobs.explain import reasons
from personalpool.jobs.explain.reasons import HoldOutlook, JobGroup, Lack, Reason, Usual
from personalpool.slot import container
from personalpool.spec import units
from personalpool.store.layout import Layout

_MOST_NODES = 10
_PRETEND = "Change the job, or the pool: its cpus, memory and gpus may exceed the hardware."
_AGAIN = "Fix why it fails, or limit the runs that on_exit_remove or periodic_release gives it."
_RELEASE = "Fix the cause and release it (`condor_release`), or remove it."
_USUAL = {
    Usual.RUNNING: "Not ended yet.",
    Usual.RUNNING_BESIDE_THE_SCHEDD: "Running beside the schedd, as DAGMan does.",
    Usual.SUSPENDED: "Someone paused it.",
    Usual.AWAITS_A_SLOT: "Waiting for a slot that fits to become free.",
    Usual.AWAITS_THE_SCHEDD: "Waiting for the schedd to start it.",
    Usual.AWAITS_ITS_TIME: "Waiting for its deferral_time or cron time.",
    Usual.NOT_MADE_YET: "Not in the queue yet: max_materialize or max_idle holds them back.",
}
_LACKS = {
    Lack.SLOTS: "needs a slot, and the pool has none",
    Lack.APPTAINER: "needs a container, and the pool found no Apptainer",
    Lack.SHARED_FILE_SYSTEM: (
        "needs a shared file system; no slot has one (should_transfer_files = YES)"
    ),
}


@dataclass(frozen=True)
class Explanation:
    """Why some jobs are where they are, for one reason."""

    status: str  # a job status, or "unmatchable", "stuck" or "failed"
    reason: str
    details: tuple[str, ...] = ()  # the daemons' own words, or the end of the job's stderr
    remedy: str = ""
    ids: tuple[str, ...] = ()
    unlisted: int = 0  # further jobs, of a factory that has too many to list

    def __str__(self) -> str:
        count = len(self.ids) + self.unlisted
        first = f"{count} {self.status}: {abbreviate(self.ids, total=count)}. {self.reason}"
        return "\n".join([first, *(f"  {line}" for line in self.details)])


class Words(NamedTuple):
    sentence: str
    details: tuple[str, ...] = ()
    remedy: str = ""


def explanation(group: JobGroup, layout: Layout) -> Explanation:
    status, ids = reasons.status_of(group.reason), tuple(map(str, group.ids))
    return Explanation(status, *of(group.reason, layout), ids, group.unlisted)


def error(group: JobGroup, layout: Layout) -> JobError:
    """What a wait raises for these jobs."""
    sentence, details, remedy = of(group.reason, layout)
    node = f" (node {group.first.node})" if group.first and group.first.node else ""
    job = f"Job {group.ids[0]}{node}"
    others = f" (with {group.size - 1} more)" if group.size > 1 else ""
    match group.reason:
        case reasons.DagFailed(nodes=nodes):
            failure = DagFailedError(sentence, details, remedy)
            failure.nodes = tuple(node.name for node in nodes)
            return failure
        case reasons.NeverMade():
            return JobStuckError(sentence, details, remedy)
        case reasons.Held():
            return JobHeldError(f"{job} is {HELD}{others}: {sentence}", details, remedy)
        case reasons.Unmatchable():
            what = f"{job} can never run{others}: it {sentence}."
            return JobUnmatchableError(what, details, remedy)
    return JobStuckError(f"{job} is stuck{others}: {sentence}", details, remedy)


def of(reason: Reason, layout: Layout) -> Words:
    match reason:
        case Usual():
            return Words(_USUAL[reason])
        case reasons.NotAnalysed(is_for_a_grid=True):
            return Words("Not analysed: a grid job waits for another system.")
        case reasons.NotAnalysed():
            remedy = f"`{layout.command('why')} ID` analyses one job."
            return Words("Not analysed, so it is not known whether it can run.", remedy=remedy)
        case reasons.Held():
            return _held(reason)
        case reasons.Unmatchable(obstacle=obstacle):
            remedy = container.INSTALL if obstacle is Lack.APPTAINER else _PRETEND
            return Words(of_obstacle(obstacle), remedy=remedy)
        case reasons.ScheddTooSmall(clause, cpus, memory_mb):
            has = f"{cpus} cpus and {units.format_size(memory_mb)} of memory"
            unmet = f"requires {clause}, which the schedd's machine, with {has}, does not meet"
            return Words(f"it runs beside the schedd, and {unmet}.", remedy="Change the job.")
        case reasons.RefusedBySchedd(attribute, expression):
            refusal = f"the schedd refuses it: {attribute} = {expression}"
            return Words(f"it runs beside the schedd, and {refusal}.", remedy="Change the job.")
        case reasons.NoDedicatedSlot(scheduler):
            return Words(
                "the parallel universe needs slots with a DedicatedScheduler, and none has one.",
                remedy=f'Set DedicatedScheduler = "{scheduler}" and add it to STARTD_ATTRS.',
            )
        case reasons.TooManyNodes(wanted, room):
            sentence = f"it needs {wanted} machines at once, and the pool has room for {room}."
            return Words(sentence, remedy="Give the pool more cpus or memory.")
        case reasons.DaemonNotListed(key):
            sentence = f"the pool has no {key.lower()}, without which no job gets a slot."
            return Words(sentence, remedy=f"Add {key} to DAEMON_LIST.")
        case reasons.DaemonDown(name, is_frozen):
            sentence = f"the {name} is {'frozen' if is_frozen else 'not running'}."
            return Words(sentence, remedy=f"See `{layout.command('logs --problems')}`.")
        case reasons.CrashLoop(log_lines):
            remedy = f"Fix the cause, or remove the job. More: {layout.command('logs')}"
            return Words("its shadow or starter dies at each try.", log_lines, remedy)
        case reasons.DagmanLoop(log, log_lines):
            return Words(
                "DAGMan exits in a way for which the schedd starts it again, each time.",
                log_lines or (f"{log} has no complete run: DAGMan dies as it starts.",),
                f"Remove the DAG, and fix the cause. More: {log}",
            )
        case reasons.UncountedRetries():
            return Words(
                "it fails and is run again for ever: HTCondor counts no retries in its universe.",
                remedy="Remove it. To limit its runs, use NumJobStarts in on_exit_remove.",
            )
        case reasons.RunsAgain():
            return _runs_again(reason)
        case reasons.Restarted(starts):
            return Words(f"Started {starts} times, after evictions or by its retries.")
        case reasons.HeldBack(by_negotiator):
            return Words(f"The negotiator holds it back: {by_negotiator}.")
        case reasons.FactoryPaused(pause_reason):
            sentence = f"the schedd makes no more jobs of its cluster: {pause_reason}"
            return Words(sentence, remedy="Release the cluster, or remove it.")
        case reasons.FactoryFull(made):
            return Words(
                f"after {units.counted(made, 'job')}, its cluster's max_materialize is used up by"
                " those that have ended and stay for leave_in_queue.",
                remedy="Remove the ended jobs by their ids (`pool cancel`), or use max_idle.",
            )
        case reasons.Failed(exit, stderr):
            return Words(f"It {exit}.", _quoted(stderr))
        case reasons.Removed(remove_reason, stderr):
            sentence = f"It was removed: {remove_reason}" if remove_reason else "It was removed."
            return Words(sentence, _quoted(stderr))
        case reasons.NeverMade(job, schedds_words):
            return Words(
                f"The schedd never made job {job}, nor the rest of its cluster.",
                tuple(filter(None, map(str.strip, schedds_words.splitlines()))),
                "Correct the description, and submit those jobs again.",
            )
        case reasons.DagFailed():
            return _failed_dag(reason)


def of_obstacle(obstacle: reasons.Obstacle) -> str:
    """It follows "it", the job."""
    match obstacle:
        case Lack():
            return _LACKS[obstacle]
        case reasons.TooLarge("memory" | "disk" as resource, wanted, most):
            request = f"{units.format_size(wanted)} of {resource}"
            return f"requests {request}; the largest slot has {units.format_size(most)}"
        case reasons.TooLarge(resource, wanted, most):
            return f"requests {wanted:.0f} {resource}; the largest slot has {most:.0f}"
        case reasons.UnmetClause(clause, is_met_alone):
            return f"requires {clause}; no slot has that" + (
                " and the rest" if is_met_alone else ""
            )
        case reasons.RefusedByStart(expression):
            return f"is refused by every slot that fits: START = {expression}"


def _held(held: reasons.Held) -> Words:
    match held.outlook:
        case HoldOutlook.LASTS:
            return Words(held.hold_reason, (held.flaw.text,) if held.flaw else (), _RELEASE)
        case HoldOutlook.NOT_ANALYSED:
            return Words(held.hold_reason, ("Not analysed: a policy may release it.",), _RELEASE)
        case HoldOutlook.HAS_ENDED:
            end = "its hold has just ended"
        case HoldOutlook.SPOOLING:
            end = "its input is being spooled"
        case reasons.Policy(name, action):
            end = f"{name if name.isupper() else f'its {name}'} will {action} it"
    outlook = f"This is not for good: {end}."
    if held.holds > 1:
        so_far = f"So far: {_tally(held.starts, held.holds)}."
        return Words(held.hold_reason, (outlook, so_far), _AGAIN)
    return Words(held.hold_reason, (outlook,))


def _runs_again(again: reasons.RunsAgain) -> Words:
    doing = "Running again" if again.status == RUNNING else "Waiting to run again"
    details = [f"Its last run {again.last_exit}."] if again.last_exit else []
    details += [f"Its last hold: {again.last_hold}"] if again.last_hold else []
    return Words(f"{doing}, after {_tally(again.starts, again.holds)}.", tuple(details), _AGAIN)


def _tally(starts: int, holds: int) -> str:
    return units.counted(starts, "start") + (
        f" and {units.counted(holds, 'hold')}" if holds else ""
    )


def _quoted(stderr: tuple[str, ...], indent: str = "") -> tuple[str, ...]:
    return tuple(f"{indent}stderr: {line}" for line in stderr)


def _failed_dag(dag: reasons.DagFailed) -> Words:
    details = ["ABORT-DAG-ON ended it."] if dag.was_aborted else []
    for node in dag.nodes[:_MOST_NODES]:
        refusal = node.submit_error and f"it could not be submitted: {node.submit_error}"
        details += [f"{node.name}: {refusal or node.dagmans_words}", *_quoted(node.stderr, "  ")]
    details += dag.log_lines
    for name in dag.files_with_a_bom:
        details.append(f"{name} begins with a byte-order mark. Save it as UTF-8 without one.")
    sentence = f"The DAG failed: DAGMan {dag.exit}."
    if names := [node.name for node in dag.nodes]:
        sentence = f"The DAG failed, in {'nodes' if names[1:] else 'node'} {abbreviate(names)}."
    return Words(sentence, tuple(details), f"Fix that and submit it again. More: {dag.log}")
