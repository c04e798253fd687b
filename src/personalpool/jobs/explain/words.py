"""Putting reasons into words. Waits, `pool why`, `pool status` and pytest's report all use this."""

from __future__ import annotations

import time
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
from personalpool.jobs.explain import reasons, remedies
from personalpool.jobs.explain.reasons import (
    ExplainedStatus,
    HoldOutlook,
    JobGroup,
    Missing,
    Reason,
    Usual,
)
from personalpool.spec import units
from personalpool.store.layout import Layout

_MOST_NODES, _MOST_TRIES = 10, 5
_AGAIN = (
    "To limit its runs, add `|| NumJobStarts >= 3` to on_exit_remove,"
    " or `&& NumHolds < 3` to periodic_release."
)
_USE_A_SLOT = "To run it in a slot instead, write `universe = vanilla`."
_USUAL = {
    Usual.RUNNING_BESIDE_THE_SCHEDD: "Running beside the schedd.",
    Usual.SUSPENDED: "Someone paused it.",
    Usual.AWAITS_A_SLOT: "Waiting for a slot that fits to become free.",
    Usual.AWAITS_THE_SCHEDD: "Waiting for the schedd to start it.",
    Usual.AWAITS_ITS_TIME: "Waiting for its deferral_time or cron time.",
    Usual.NOT_MADE_YET: "Not in the queue yet: max_materialize or max_idle holds them back.",
}
_MISSING = {
    Missing.SLOTS: "needs a slot, and the pool has none",
    Missing.APPTAINER: "needs a container, and the pool found no Apptainer",
    Missing.SHARED_FILE_SYSTEM: (
        "needs a shared file system; no slot has one (should_transfer_files = YES)"
    ),
}


@dataclass(frozen=True)
class Explanation:
    """Why some jobs are where they are, for one reason."""

    status: ExplainedStatus
    reason: str
    details: tuple[str, ...] = ()  # the daemons' own words, or the end of the job's stderr
    remedy: str = ""
    ids: tuple[str, ...] = ()
    unlisted: int = 0  # further jobs, of a factory that has too many to list

    def __str__(self) -> str:
        count = len(self.ids) + self.unlisted
        jobs = f"{'Jobs' if count > 1 else 'Job'} {abbreviate(self.ids, total=count)}"
        return paragraph(f"{jobs} {self.status}: {self.reason}", *self.details, self.remedy)


def paragraph(heading: str, *lines: str) -> str:
    """The layout of whatever is said about a job: a heading, and indented lines under it."""
    return "\n  ".join([heading, *filter(None, lines)])


class Words(NamedTuple):
    sentence: str
    details: tuple[str, ...] = ()
    remedy: str = ""


def explanation(group: JobGroup, layout: Layout) -> Explanation:
    status, ids = reasons.status_of(group.reason), group.names
    sentence, details, remedy = describe(group.reason, layout)
    if group.nodes:
        details = (f"{'Nodes' if group.nodes[1:] else 'Node'}: {abbreviate(group.nodes)}", *details)
    return Explanation(status, sentence, details, remedy, ids, group.unlisted)


def error(group: JobGroup, layout: Layout) -> JobError:
    """What a wait raises for these jobs."""
    sentence, details, remedy = describe(group.reason, layout)
    node = f" (node {group.nodes[0]})" if group.nodes else ""
    job = f"Job {group.prefix}{group.ids[0]}{node}"
    others = f" (with {group.size - 1} more)" if group.size > 1 else ""
    match group.reason:
        case reasons.DagFailed(nodes=nodes):
            failure = DagFailedError(sentence, details, remedy)
            failure.nodes = tuple(node.name for node in nodes if not node.is_in_a_sub_dag)
            return failure
        case reasons.NeverMade():
            return JobStuckError(sentence, details, remedy)
        case reasons.Held():
            return JobHeldError(f"{job} is {HELD}{others}: {sentence}", details, remedy)
        case reasons.Unmatchable():
            what = f"{job} can never run{others}: it {sentence}."
            return JobUnmatchableError(what, details, remedy)
    return JobStuckError(f"{job} is stuck{others}: {sentence}", details, remedy)


def describe(reason: Reason, layout: Layout) -> Words:
    match reason:
        case Usual():
            return Words(_USUAL[reason])
        case reasons.Running(said):
            return Words("Not ended yet.", quoted(said))
        case reasons.DagRunning():
            return _running_dag(reason)
        case reasons.MissedDeferral():
            return _missed_deferral(reason)
        case reasons.NoDirectory(path):
            remedy = "Make that directory or, from a remote client, submit with -spool."
            return Words(f"the schedd has no directory {path} to start it in.", remedy=remedy)
        case reasons.OnlyVisits():
            remedy = f"Leave that shell, and run `{layout.command('up')}`."
            return Words("`pool debug` has started the pool, which runs no job.", remedy=remedy)
        case reasons.NotAnalysed(is_for_a_grid=True):
            return Words("Not analysed: a grid job waits for another system.")
        case reasons.NotAnalysed():
            remedy = f"`{layout.command('why')} ID` analyses one job."
            return Words("Not analysed, so it is not known whether it can run.", remedy=remedy)
        case reasons.Held():
            return _held(reason, remedies.for_hold(reason, layout))
        case reasons.MayFlock(cause):
            return Words(f"Only a pool of FLOCK_TO could run it. Here it {describe_cause(cause)}.")
        case reasons.Unmatchable(cause=cause, by_kind=by_kind):
            kinds = tuple(f"On {kind}, it {_on_a_kind(own)}." for kind, own in by_kind)
            return Words(describe_cause(cause), kinds, remedies.for_no_slot(cause, layout))
        case reasons.ScheddTooSmall(clause, cpus, memory_mb):
            has = f"{cpus} cpus and {units.format_size(memory_mb)} of memory"
            unmet = f"requires {clause}, which the schedd's machine, with {has}, does not meet"
            return Words(f"it runs beside the schedd, and {unmet}.", remedy=_USE_A_SLOT)
        case reasons.RefusedBySchedd(attribute, expression):
            refusal = f"the schedd refuses it: {attribute} = {expression}"
            return Words(f"it runs beside the schedd, and {refusal}.", remedy=_USE_A_SLOT)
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
            remedy = f"See `{layout.command('logs --problems')}`."
            return Words("its shadow or starter dies at each try.", log_lines, remedy)
        case reasons.DagmanLoop(log, log_lines):
            return Words(
                "DAGMan exits in a way for which the schedd starts it again, each time.",
                log_lines or (f"{log} has no complete run: DAGMan dies as it starts.",),
                f"Remove the DAG with `{layout.command('cancel')} ID`. More: {log}",
            )
        case reasons.UncountedRetries(last_run):
            return Words(
                "it fails and is run again for ever: HTCondor counts no retries in its universe.",
                _last_run(last_run),
                "Remove it. To limit its runs, use NumJobStarts in on_exit_remove.",
            )
        case reasons.RunsAgain():
            return _runs_again(reason)
        case reasons.Restarted(starts):
            return Words(f"Started {starts} times, after evictions or by its retries.")
        case reasons.HeldBack(by_negotiator):
            return Words(f"The negotiator holds it back: {by_negotiator}.")
        case reasons.FactoryPaused(pause_reason):
            sentence = f"the schedd makes no more jobs of its cluster: {pause_reason}"
            return Words(
                sentence,
                remedy="`condor_release CLUSTER` resumes it, and `pool cancel CLUSTER` removes it.",
            )
        case reasons.FactoryFull(made):
            return Words(
                f"after {units.counted(made, 'job')}, its cluster's max_materialize is used up by"
                " those that have ended and stay for leave_in_queue.",
                remedy="Remove the ended jobs by their ids (`pool cancel`), or use max_idle.",
            )
        case reasons.Failed(exit, other_errors=errors) if errors:
            remedy = f"`{layout.command('why')} ID` shows one job's."
            return Words(f"It {exit}, with one of {errors} other errors.", remedy=remedy)
        case reasons.Failed(exit, said, made_good_by):
            if made_good_by:
                return Words(f"It {exit}. Job {made_good_by} did the same later, and succeeded.")
            like = ("The others have the like, with other numbers or names.",)
            return Words(f"It {exit}.", quoted(said) + (like if reason.errors_vary else ()))
        case reasons.Removed():
            return _removed(reason)
        case reasons.NeverMade(job, schedds_words):
            return Words(
                f"The schedd never made job {job}, nor the rest of its cluster.",
                tuple(filter(None, map(str.strip, schedds_words.splitlines()))),
                "Those jobs did not run, so they must be submitted again.",
            )
        case reasons.DagFailed():
            return _failed_dag(reason)


def describe_cause(cause: reasons.NoSlotCause) -> str:
    """The rest of a sentence whose subject is the job, like "needs a slot, and ..."."""
    match cause:
        case Missing():
            return _MISSING[cause]
        case reasons.TooLarge("memory" | "disk" as resource, wanted, most):
            request = f"{units.format_size(wanted)} of {resource}"
            return f"requests {request}; the largest slot has {units.format_size(most)}"
        case reasons.TooLarge(resource, wanted, most):
            return f"requests {wanted:.0f} {resource}; the largest slot has {most:.0f}"
        case reasons.NoSuchResource(resource):
            return f"has request_{resource}, and no machine has a resource of that name"
        case reasons.UnmetClause(clause, is_met_alone):
            return f"requires {clause}; no slot has that" + (
                " and the rest" if is_met_alone else ""
            )
        case reasons.RefusedByStart(expression):
            return f"is refused by every slot that fits: START = {expression}"


def _on_a_kind(cause: reasons.NoSlotCause) -> str:
    match cause:
        case reasons.TooLarge("memory" | "disk" as resource, wanted, most):
            size = units.format_size
            return f"needs {size(wanted)} of {resource}, and the machine has {size(most)}"
        case reasons.TooLarge(resource, wanted, most):
            return f"needs {wanted:.0f} {resource}, and the machine has {most:.0f}"
        case reasons.UnmetClause(clause):
            return f"fails on {clause}"
    return describe_cause(cause)


def _held(held: reasons.Held, remedy: str) -> Words:
    before = (*([str(held.flaw)] if held.flaw else ()), *_last_run(held.last_run))
    match held.outlook:
        case HoldOutlook.LASTS:
            return Words(held.hold_reason, before, remedy)
        case HoldOutlook.PAST_MAX_RELEASES:
            holds = units.counted(held.holds, "hold")
            limit = f"After {holds}, SYSTEM_MAX_RELEASES lets no policy release it."
            return Words(held.hold_reason, (limit, *before), remedy)
        case HoldOutlook.NOT_ANALYSED:
            return Words(held.hold_reason, ("Not analysed: a policy may release it.",), remedy)
        case HoldOutlook.HAS_ENDED:
            end = "its hold has just ended"
        case HoldOutlook.SPOOLING:
            end = "its input is being spooled"
        case reasons.Policy(name, action):
            end = f"{name if name.isupper() else f'its {name}'} will {action} it"
    outlook = f"This is not for good: {end}."
    if held.holds > 1:
        so_far = f"So far: {_tally(held.starts, held.holds)}."
        return Words(held.hold_reason, (outlook, so_far, *before), _AGAIN)
    return Words(held.hold_reason, (outlook, *before))


def _runs_again(again: reasons.RunsAgain) -> Words:
    doing = "Running again" if again.status == RUNNING else "Waiting to run again"
    details = list(_last_run(again.last_run))
    details += [f"Its last hold: {again.last_hold}"] if again.last_hold else []
    return Words(f"{doing}, after {_tally(again.starts, again.holds)}.", tuple(details), _AGAIN)


def _tally(starts: int, holds: int) -> str:
    return units.counted(starts, "start") + (
        f" and {units.counted(holds, 'hold')}" if holds else ""
    )


def quoted(said: reasons.Said | None) -> tuple[str, ...]:
    return tuple(f"{said.stream}: {line}" for line in said.lines) if said else ()


def _last_run(run: reasons.LastRun) -> tuple[str, ...]:
    lines = [f"Its last run {run.exit}."] if run.exit else []
    lines += [f"In its slot: {run.ended_by_wrapper}"] if run.ended_by_wrapper else []
    return (*lines, *quoted(run.said))


def _removed(removed: reasons.Removed) -> Words:
    before = [f"It was held: {removed.hold_reason}"] if removed.hold_reason else []
    if removed.cause:
        before.append(f"It could never run: it {describe_cause(removed.cause)}.")
    if removed.dag:
        before += [*_nodes(removed.dag.failed), *_counts(removed.dag.counts, "not run")]
    by = f": {removed.remove_reason}" if removed.remove_reason else "."
    return Words(f"It was removed{by}", (*before, *_last_run(removed.last_run)))


def _missed_deferral(missed: reasons.MissedDeferral) -> Words:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(missed.closed_at))
    remedy = "Give it a later deferral_time, or a deferral_window."
    if missed.is_on_a_fast_clock:
        remedy += " The pool's clock runs ahead of yours, so count from ServerTime or QDate."
    return Words(
        f"its deferral_time and window passed at {when}, so it will never start.", (), remedy
    )


def failed_node(node: reasons.FailedNode) -> Words:
    words, details = node.dagmans_words, quoted(node.said)
    if node.submit_error:
        words = f"it could not be submitted: {node.submit_error}"
    elif node.script_error:
        words = f"its script could not be started: {node.flaw or node.script_error}"
    elif node.removal:
        words, details, _ = _removed(node.removal)
    tries = [f"Try {number}: {failure}" for number, failure in enumerate(node.tries, 1)]
    if len(tries) > _MOST_TRIES:
        tries[1 : 2 - _MOST_TRIES] = ["..."]
    blocked = [f"It blocked {abbreviate(node.blocked)}."] if node.blocked else []
    return Words(words, (*tries, *details, *blocked))


def _nodes(nodes: tuple[reasons.FailedNode, ...]) -> list[str]:
    lines = []
    for node in nodes[:_MOST_NODES]:
        words, details, _ = failed_node(node)
        lines += [f"{node.name}: {words}", *(f"  {line}" for line in details)]
    return lines


def in_a_script(node: reasons.NodeInScript) -> str:
    script = f"its {node.when} script {node.program}".rstrip()
    if not node.deferrals:
        return f"It is in {script}."
    times = units.counted(node.deferrals, "time")
    return f"It waits for {script}, which has deferred {times} with status {node.deferral_status}."


def _counts(counts: reasons.NodeCounts | None, rest: str) -> list[str]:
    if counts is None:
        return []
    others = counts.total - counts.done - counts.failed
    of_all = f"Of {units.counted(counts.total, 'node')}"
    return [f"{of_all}: {counts.done} done, {counts.failed} failed, {others} {rest}."]


def _named(nodes: tuple[reasons.FailedNode, ...]) -> str:
    names = [node.name for node in nodes if not node.is_in_a_sub_dag]
    return f"{'nodes' if names[1:] else 'node'} {abbreviate(names)}"


def _running_dag(dag: reasons.DagRunning) -> Words:
    scripts = [f"{node.name}: {in_a_script(node)}" for node in dag.in_scripts[:_MOST_NODES]]
    if more := len(dag.in_scripts[_MOST_NODES:]):
        scripts.append(f"{more} more are in scripts.")
    details = (*_nodes(dag.failed), *scripts, *_counts(dag.counts, "not ended"))
    if dag.failed:
        return Words(f"The DAG goes on, but has failed in {_named(dag.failed)}.", details)
    return Words("The DAG is running.", details)


def despite_success(dag: reasons.DagFailed) -> list[str]:
    cause = "ABORT-DAG-ON" if dag.was_aborted else "Its FINAL node"
    return [f"{cause} made the DAG a success, although this failed:", *_nodes(dag.nodes)]


def _failed_dag(dag: reasons.DagFailed) -> Words:
    details = ["ABORT-DAG-ON ended it."] if dag.was_aborted else []
    details += [*_nodes(dag.nodes), *dag.log_lines, *_counts(dag.counts, "not run")]
    for name in dag.files_with_a_bom:
        details.append(f"{name} begins with a byte-order mark. Save it as UTF-8 without one.")
    where = f", in {_named(dag.nodes)}" if dag.nodes else f": DAGMan {dag.exit}"
    if dag.is_made_good:
        return Words(f"The DAG failed{where}. A later run of it succeeded.")
    remedy = f"More: {dag.log}"
    return Words(f"The DAG failed{where}.", tuple(details), remedy)
