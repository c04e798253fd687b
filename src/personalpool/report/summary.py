"""What a report says of all its jobs together."""

from __future__ import annotations

import heapq
import math
import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from personalpool.jobs import result
from personalpool.jobs.explain import error_text
from personalpool.jobs.explain.node_log import NodeState
from personalpool.jobs.explain.words import Explanation
from personalpool.report import advice, dags
from personalpool.report.labels import Labels
from personalpool.report.rows import JobRecord, Records
from personalpool.spec import units

OUTCOMES = ("succeeded", "failed", "completed", "removed", "held", "running", "suspended", "idle")
_AND_THE_LIKE = " (or the like, with other numbers or names)"
_LINES_OF_CAUSES, _MOST_PROGRAMS, _MOST_NAMED, _MOST_TRIES = 9, 2, 3, 3


class Verdict(NamedTuple):
    """What a rehearsal says. On its page, that takes the place of a report's own advice."""

    title: str
    sections: Sequence[tuple[str, str]]  # each text with its heading


class Cause(NamedTuple):
    text: str
    jobs: list[JobRecord]
    remedy: str = ""
    nodes: Sequence[dags.Node] = ()  # if it is theirs. They may have had several jobs, or none.

    @property
    def size(self) -> int:
        return len(self.nodes or self.jobs)

    @property
    def details(self) -> list[str]:
        """A lone node's tries, and what the nodes have blocked."""
        tries = self.nodes[0].numbered_tries() if len(self.nodes) == 1 else []
        if len(tries) > _MOST_TRIES:
            tries[1 : 1 - _MOST_TRIES] = ["..."]
        return list(filter(None, (" ".join(tries), dags.blocked_sentence(list(self.nodes)))))


class Spread(NamedTuple):
    """As text: the least, the median, the 90th percentile and the most."""

    name: str
    figures: tuple[str, ...]
    requested: str
    measured: int


def duration(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else units.format_duration(seconds)


class _Measure(NamedTuple):
    name: str
    figure: Callable[[JobRecord], float | None]
    show: Callable[[float], str]
    request: Callable[[JobRecord], float | None] = lambda job: None


_WAITING = _Measure("Waiting", attrgetter("wait_seconds"), duration)
_RUNNING = _Measure("Running", attrgetter("run_seconds"), duration)
_MEMORY = _Measure(
    "Memory", attrgetter("memory.used"), units.format_size, attrgetter("memory.requested")
)
_DISK = _Measure("Disk", attrgetter("disk.used"), units.format_size, attrgetter("disk.requested"))


def counts(jobs: list[JobRecord]) -> dict[str, int]:
    found = Counter(job.outcome for job in jobs)
    return {outcome: found[outcome] for outcome in OUTCOMES if found[outcome]}


def causes(
    records: Records, reported: dags.Dags, explained: Mapping[str, Explanation]
) -> list[Cause]:
    """The commonest first."""
    jobs = [
        job
        for job in records.jobs
        if not (reported.is_tried_again(job) or reported.is_told_by_its_node(job))
    ]
    found = [*map(_cause_of_nodes, reported.failures()), *_causes_of_jobs(jobs, explained)]
    return sorted(found, key=lambda cause: -cause.size)


def _cause_of_nodes(nodes: list[dags.Node]) -> Cause:
    text = nodes[0].cause
    if any(node.error != nodes[0].error for node in nodes):
        text += _AND_THE_LIKE
    jobs = [job for node in nodes for job in node.jobs]
    return Cause(f"failed: {text}", jobs, nodes=nodes)


def _causes_of_jobs(jobs: list[JobRecord], explained: Mapping[str, Explanation]) -> list[Cause]:
    """Jobs with one exit status differ by their errors."""
    groups: dict[str, Cause] = {}
    for job in jobs:
        told = explained.get(job.id)
        status = told.status if told else job.outcome
        if status in ("succeeded", "completed", "running", "idle", "suspended"):
            continue
        text = f"{status}: {told.reason if told else job.row.hold_reason or ''}".rstrip(": ")
        if job.result and job.outcome == "failed" and not job.own_dag:
            error = error_text.of_job(job.result)
            text = ": ".join(filter(None, (result.outcome(job.result), error)))
        heading, _, rest = text.partition(": ")
        key = f"{heading}: {error_text.likeness(rest)}"
        group = groups.setdefault(key, Cause(text, [], told.remedy if told else ""))
        group.jobs.append(job)
        if text != group.text and not group.text.endswith(_AND_THE_LIKE):
            groups[key] = group._replace(text=group.text + _AND_THE_LIKE)
    return list(groups.values())


def _without_dagmans(jobs: list[JobRecord]) -> list[JobRecord]:
    return [job for job in jobs if not job.own_dag]


def _figures(jobs: list[JobRecord], figure: Callable[[JobRecord], float | None]) -> list[float]:
    """In ascending order, without those that were not measured."""
    return sorted(value for value in map(figure, jobs) if value is not None)


def spreads(jobs: list[JobRecord]) -> Iterator[Spread]:
    jobs = _without_dagmans(jobs)
    for name, figure, show, request in (_WAITING, _RUNNING, _MEMORY, _DISK):
        values, asked = _figures(jobs, figure), _figures(jobs, request)
        requested = " to ".join(dict.fromkeys(map(show, asked[:1] + asked[-1:])))
        figures = ("-", "-", "-", "-")
        if values:
            high = values[math.ceil(0.9 * len(values)) - 1]
            figures = show(values[0]), show(statistics.median(values)), show(high), show(values[-1])
        yield Spread(name, figures, requested, len(values))


def suggestions(records: Records) -> list[str]:
    """For each program, from every try of its jobs. The program with the most jobs is first."""
    by_program: dict[str, list[JobRecord]] = {}
    for job in records.jobs:
        if job.is_in_a_slot:
            by_program.setdefault(job.program, []).append(job)
    # The nodes that such a DAG has not submitted may need more.
    has_a_rest = any(job.own_dag and job.outcome != "succeeded" for job in records.latest_tries)
    found = []
    for program, jobs in sorted(by_program.items(), key=lambda pair: -len(pair[1])):
        is_a_sample = records.is_a_sample or records.is_cut_short or bool(records.unmade)
        is_a_sample |= has_a_rest and any(job.dagman for job in jobs)
        by_resource = {
            resource: advice.suggest(_uses(jobs, resource), is_a_sample=is_a_sample)
            for resource in ("memory", "disk")
        }
        if line := _suggestion_in_words(program, by_resource):
            found.append(line)
    return found


def _uses(jobs: list[JobRecord], resource: str) -> list[advice.Use]:
    """An earlier try must be covered too, but a later one that succeeded settles any doubt."""
    uses = [getattr(job, resource) for job in jobs if not job.is_superseded]
    earlier = [getattr(job, resource) for job in jobs if job.is_superseded]
    if not uses or any(use.doubt is advice.Doubt.UNFINISHED for use in uses):
        return uses + earlier
    least_to_cover = (
        max(use.used or 0, use.requested or 0) if use.has_outgrown else use.used for use in earlier
    )
    return uses + [advice.Use(mib, uses[-1].requested) for mib in least_to_cover if mib]


def _suggestion_in_words(program: str, by_resource: dict[str, advice.Suggestion]) -> str:
    requests = [
        f"request_{resource} = {each.mib}MB{' or more' if each.is_a_minimum else ''}"
        for resource, each in by_resource.items()
        if each.mib and not each.kept_because
    ]
    if requests:
        return f"Suggested for {program}: {', '.join(requests)}"
    doubt = next(filter(None, (each.kept_because for each in by_resource.values())), None)
    return f"Do not lower the requests of {program} yet: {doubt.value}." if doubt else ""


def extremes(jobs: list[JobRecord]) -> Iterator[tuple[str, list[tuple[JobRecord, str]]]]:
    """Under each heading, a few jobs with their figures."""
    for heading, measure in (("Longest runs", _RUNNING), ("Most memory", _MEMORY)):
        known = [(figure, job) for job in _without_dagmans(jobs) if (figure := measure.figure(job))]
        if largest := heapq.nlargest(_MOST_NAMED, known, key=lambda pair: pair[0]):
            yield heading, [(job, measure.show(figure)) for figure, job in largest]


def headline(records: Records, reported: dags.Dags) -> str:
    """A DAG counts by its nodes, and not by its jobs."""
    if not records.jobs:
        return "There are no jobs."
    others = [job for job in records.jobs if not reported.includes(job)]
    jobs = [job for job in others if not job.is_superseded]
    sentences = list(filter(None, [reported.headline()]))
    if jobs:
        outcomes = ", ".join(f"{number} {outcome}" for outcome, number in counts(jobs).items())
        noun = "other job" if sentences else "job"
        sentences.append(f"{units.counted(len(jobs), noun)}: {outcomes}.")
    if earlier := len(others) - len(jobs):
        tries = "1 earlier try was" if earlier == 1 else f"{earlier} earlier tries were"
        sentences.append(f"{tries} repeated.")
    if records.unmade:
        sentences.append(f"A factory has yet to make {records.unmade} more.")
    if records.is_cut_short:
        sentences.append("A factory ended before it had made all its jobs.")
    return " ".join(sentences)


def shares(records: Records, reported: dags.Dags) -> dict[str, int]:
    """What the headline counts, by outcome."""
    others = [job for job in records.latest_tries if not reported.includes(job)]
    return Counter(reported.counts()) + Counter(counts(others))


def _cause_lines(cause: Cause, labels: Labels) -> list[str]:
    details = [f"  {line}" for line in cause.details]
    if len(cause.nodes) == 1:
        return [f"Node {cause.nodes[0].name} {cause.text}", *details]
    if cause.nodes:
        heading, names = "Nodes", [node.name for node in cause.nodes[: _MOST_NAMED + 1]]
    else:
        heading, names = labels.listed(cause.jobs[: _MOST_NAMED + 1])
    more = cause.size - len(names)
    return [
        f"{cause.size}{' nodes' if cause.nodes else ''} {cause.text}",
        f"  {heading}: {'; '.join(names)}" + (f"; and {more} more" if more else ""),
        *details,
    ]


def _problem_lines(reported: dags.Dags, found: list[Cause], labels: Labels) -> list[str]:
    lines = []
    if in_scripts := reported.nodes_in(NodeState.IN_A_SCRIPT):
        more = f" {len(in_scripts) - 1} more are in scripts." if in_scripts[1:] else ""
        lines.append(f"Node {in_scripts[0].name}: {in_scripts[0].waits_for}{more}")
    for place, cause in enumerate(found):
        own = _cause_lines(cause, labels)
        if len(lines) + len(own) + bool(found[place + 1 :]) > _LINES_OF_CAUSES:
            rest = found[place:]
            others = units.counted(len(rest), "other cause")
            return [*lines, f"{sum(each.size for each in rest)} more, for {others}."]
        lines += own
    return lines


def lines(records: Records, reported: dags.Dags, found: list[Cause]) -> Iterator[str]:
    """At most 23, however many jobs there are."""
    yield headline(records, reported)
    if not (jobs := records.jobs):
        return
    labels = Labels(jobs)
    if problems := _problem_lines(reported, found, labels):
        yield from ("", *problems)
    yield ""
    yield (
        " " * 8
        + "".join(f"{cell:>10}" for cell in ("least", "median", "90%", "most"))
        + "  requested"
    )
    for name, figures, requested, _ in spreads(jobs):
        yield f"{name:8}" + "".join(f"{cell:>10}" for cell in figures) + f"  {requested}".rstrip()
    yield ""
    yield from suggestions(records)[:_MOST_PROGRAMS]
    for heading, ranked in extremes(jobs):
        kind, names = labels.listed([job for job, _ in ranked])
        named = (f"{name} took {figure}" for name, (_, figure) in zip(names, ranked, strict=True))
        yield f"{heading} ({kind.lower()}): {'; '.join(named)}"
