"""The memory and disk that the rehearsed jobs used, also those that had not ended."""

from __future__ import annotations

from collections.abc import Iterator

from personalpool.report import advice
from personalpool.sites.findings import Rehearsal, Usage
from personalpool.sites.rehearse.runs import JobRun
from personalpool.spec import units

_WHEN_LOWERED = "A request is lowered only if all of the jobs ran, succeeded and were measured."


def by_submit_file(runs: list[JobRun], *, is_a_sample: bool) -> Iterator[Usage]:
    by_file: dict[str, list[JobRun]] = {}
    for run in runs:
        by_file.setdefault(run.source.name, []).append(run)
    for file, same in by_file.items():
        if started := sum(map(_has_started, same)):
            memory = [_use(run, "memory", run.measured.memory_mb) for run in same]
            disk = [_use(run, "disk", run.measured.disk_mb) for run in same]
            yield Usage(file, started, *_figures(memory, is_a_sample), *_figures(disk, is_a_sample))


def _has_started(run: JobRun) -> bool:
    """The job wrapper reports only at a job's end, but it measures from the start."""
    is_measured = run.measured.memory_mb is not None
    return run.seen.get("breach") != "start" and bool(run.seen or is_measured)


def _use(run: JobRun, resource: str, used: int | None) -> advice.Use:
    return advice.job_use(resource, run.values, used, has_succeeded=run.succeeded)


def _figures(uses: list[advice.Use], is_a_sample: bool) -> tuple[int | None, int, int | None]:
    """The most that was used, the most that was requested, and what to request."""
    used = max(filter(None, (use.used for use in uses)), default=None)
    requested = max(use.requested or 0 for use in uses)
    return used, requested, advice.suggest(uses, is_a_sample=is_a_sample).mib if used else None


def lines(report: Rehearsal) -> Iterator[str]:
    """How the jobs fared and what they used, for the terminal and the page alike."""
    counts, size = report.counts, units.format_size
    running = counts.get("running", 0)
    not_run = counts["not_run"] - running
    if not_run == counts["jobs"] and not report.usage:
        if all(each.kind != "room" for each in report.findings):  # or else that is not known
            yield "No job has run."
        return
    unfinished = f", {running} had not ended" if running else ""
    yield (
        f"Of {units.counted(counts['jobs'], 'job')}, {counts['succeeded']} succeeded,"
        f" {counts['failed']} failed{unfinished} and {not_run} did not run."
    )
    so_far, is_any_kept = " so far" if running else "", False
    for each in report.usage:
        yield f"{each.file}, {units.counted(each.jobs, 'job')}:"
        for what, used, requested, suggested in (
            ("memory", each.memory_mb, each.requested_memory_mb, each.suggested_memory_mb),
            ("disk", each.disk_mb, each.requested_disk_mb, each.suggested_disk_mb),
        ):
            if used is None:
                yield f"  {what}: not measured, requested {size(requested)}."
                continue
            line = f"  {what}: used {size(used)}{so_far}, requested {size(requested)}."
            if not report.passed:  # its findings say what to change
                yield line
            elif suggested in (None, requested):
                is_any_kept |= suggested != advice.enough(used)
                yield f"{line} Keep that request."
            else:
                yield f"{line} Suggested: request_{what} = {suggested}MB"
    if is_any_kept:
        yield _WHEN_LOWERED
