"""`rehearse`: a check, and then one run of the work on a throw-away pool."""

from __future__ import annotations

import dataclasses
import os
import platform
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from personalpool.control.config_checks import CannotHideWarning
from personalpool.control.snapshot import observe
from personalpool.errors import OptionError, PoolError
from personalpool.htcondor import queue as htcondor_queue
from personalpool.jobs.handle import Progress
from personalpool.pool import PersonalPool
from personalpool.report import Verdict, write_page
from personalpool.sites.check import checking
from personalpool.sites.check.checking import CheckResult, OnProgress
from personalpool.sites.check.dry_jobs import DryJob
from personalpool.sites.check.ignoring import Ignored
from personalpool.sites.check.work import Work
from personalpool.sites.findings import Rehearsal, first_line, labelled, marked_as_lack
from personalpool.sites.places import in_file
from personalpool.sites.rehearse import (
    evicting,
    interrupted,
    outputs,
    refusals,
    room,
    sealing,
    usage,
    workspace,
)
from personalpool.sites.rehearse.runner import Runner
from personalpool.sites.rehearse.runs import JobRun
from personalpool.sites.rehearse.staging import Staging, showing_macros
from personalpool.spec import layers, units
from personalpool.spec.pool_spec import PoolOptions, StrPath
from personalpool.store.layout import Layout
from personalpool.system.hints import Unpack

_SETTINGS = {
    "CONDOR_FSYNC": False,
    "MachineMaxVacateTime": 1,
    "DAGMAN_MAX_RESCUE_NUM": 0,
    "MAIL": "/bin/true",
}
_STOP_SECONDS = 10  # with `evict`, a job that still runs at the end could take minutes to leave


def rehearse(
    file: StrPath,
    *,
    timeout: units.Duration | None = None,
    keep: bool = False,
    macros: Mapping[str, Any] | None = None,
    queue: str | None = None,
    sample: int | None = None,
    out: StrPath | None = None,
    report: StrPath | None = None,
    network: bool = False,
    sealed: bool = True,
    evict: units.Duration | None = None,
    ignore: Iterable[str] = (),
    on_progress: OnProgress | None = None,
    **options: Unpack[PoolOptions],
) -> Rehearsal:
    """Check a submit file or a DAG, run it on a throw-away pool that is like a site, and judge it.

    The work can change only a private copy of its files, and reaches no network unless `network`
    is true. `sealed=False` lifts both limits. Its outputs go to a new directory in `rehearsals`, or
    to `out`, and replace no file. `sample` runs only that many jobs of each submit file. `evict`
    evicts, once, each job that has run for that long, to see whether it resumes. `keep` keeps the
    pool's directory, and `report` is a file for a page of the jobs and findings. The other
    arguments are as for `check` and `Jobs.wait`.

    Raises `OptionError` for a file that cannot be read, and as `PersonalPool.start` does. Whatever
    is wrong with the work is a finding.
    """
    request = _Request(
        limit=units.time_limit(timeout),
        sample=None if sample is None else units.count(sample, "sample", 1),
        out=None if out is None else Path(out).absolute(),
        network=network,
        sealed=sealed,
        evict=None if evict is None else units.seconds(evict, "evict"),
        on_progress=on_progress,
    )
    if request.out and request.out.exists() and not request.out.is_dir():
        raise OptionError(f"out: {out} is not a directory.", remedy="Name another.")
    if request.evict and request.limit is not None and request.evict >= request.limit:
        raise OptionError(
            f"evict: no job can run for {evict} within the time-out of {timeout}.",
            remedy="Evict sooner, or allow more time.",
        )
    work = checking.read_work(file, macros, queue, options)
    ignored = Ignored(ignore, work)
    pool = PersonalPool.temporary(**_pool_options(options, work, request), use_config=False)
    watch, manifest = room.RoomWatch(pool.local_dir.parent), Layout(pool.local_dir).manifest_file
    try:
        if keep:
            pool.keep()
        found = dataclasses.replace(
            _within_the_room(pool, work, ignored, request, watch),
            profile=checking.profile_of(options),
            directory=str(pool.local_dir) if keep else None,
        )
        if report is not None and manifest.exists():  # a full disk may have had no room for a pool
            title = first_line(found, os.fspath(file))
            results = "\n".join(usage.lines(found))
            sections = [*([("Results", results)] if results else []), *labelled(found)]
            write_page(pool.jobs().report(), report, Verdict(title, sections))
        return found
    finally:
        if watch.has_run_out and not keep and manifest.exists():
            pool.delete(force=True)  # one that has failed would stay, and keep the disk full
        pool.stop(timeout=_STOP_SECONDS if request.evict else None)


@dataclasses.dataclass(frozen=True)
class _Request:
    limit: float | None
    sample: int | None
    out: Path | None
    network: bool
    sealed: bool
    evict: float | None
    on_progress: OnProgress | None


def _pool_options(options: PoolOptions, work: Work, request: _Request) -> dict[str, Any]:
    chosen, settings = checking.site_options(options), dict[str, object](_SETTINGS)
    sources = {node.source for node in work.submissions}
    if any(source.value("universe").lower() == "java" for source in sources):
        settings["JAVA"] = shutil.which("java")
    chosen["config"] = {**settings, **(chosen.get("config") or {})}
    # Last, so that no setting of the user's takes these away.
    ours = [workspace.SETTINGS, sealing.NO_UPLOADS, sealing.SETTINGS if request.sealed else {}]
    ours.append(room.SETTINGS)
    if request.evict:
        ours.append(evicting.SETTINGS)
    texts = [checking.raw_config_text(chosen), *map(layers.settings, ours)]
    chosen["raw_config"] = "\n\n".join(texts)
    return chosen


def _within_the_room(
    pool: PersonalPool, work: Work, ignored: Ignored, request: _Request, watch: room.RoomWatch
) -> Rehearsal:
    with watch:
        try:
            found = _check_and_run(pool.initialize(), work, ignored, request, watch)
        except (PoolError, OSError) as error:
            if not watch.explains(error):
                raise
            counts = dict.fromkeys(("jobs", "succeeded", "failed", "not_run"), 0)
            unchecked = ["All of the work. Nothing is known of any job that had started."]
            found = Rehearsal("", [], [], unchecked, [], [], None, counts)
        return watch.qualified(found)


def _check_and_run(
    pool: PersonalPool, work: Work, ignored: Ignored, request: _Request, watch: room.RoomWatch
) -> Rehearsal:
    """The pool is started only if the check has found nothing."""
    site, runtime = checking.site_of(pool), observe(Layout(pool.local_dir)).tools.runtime

    def new_workspace(jobs: list[DryJob], *, afresh: bool = True) -> workspace.Workspace:
        return workspace.Workspace(
            sealing.plan(pool.local_dir, runtime, site, work, jobs, network=request.network),
            afresh=afresh,
        )

    seal: tuple[str, ...] | None = ()
    why_unsealed = ""
    if request.sealed:
        plan = new_workspace([]).plan  # for the commands of its submit files
        why_unsealed = sealing.why_impossible(plan)
        seal = None if why_unsealed else sealing.command(plan)
    appended = showing_macros if request.sample else None
    checked = checking.judge(
        checking.ask_htcondor(pool, site, work, seal, appended=appended), ignored
    )
    notes = checked.notes
    if why_unsealed:
        notes.rehearsal_blockers.add(refusals.cannot_seal(work.source, why_unsealed))
    _note_missing_java(checked)
    if sealing.cannot_keep_uploads(pool.local_dir, checked.subject.jobs):
        notes.rehearsal_blockers.add(refusals.cannot_keep_uploads(work.source))
    if seal is None or notes.findings or notes.rehearsal_blockers:
        return _rehearsal(checked, [], outputs.Changes(), outputs.Delivery())

    notes.unchecked[:] = [line for line in notes.unchecked if line != checking.LATER_FILES]
    staging = Staging(checked, request.sample, Path(tempfile.mkdtemp(dir=pool.run_dir)))
    # A submission runs its commands again, but not that of a queue statement which is sampled.
    copy = new_workspace(staging.jobs, afresh=not staging.is_sampled)
    sealing.write_programs(copy.plan, runtime, site, staging.jobs)
    staging.prepare(copy)
    if not request.sealed:
        staging.take_everything(copy)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", CannotHideWarning)
        pool.start()
    runner = Runner(pool, checked, copy, staging, seal)

    def on_progress(progress: Progress) -> None:
        watch.raise_if_hopeless()
        if request.on_progress:
            request.on_progress(progress)

    runner.run(request.limit, request.evict, on_progress)
    watch.note_holds(runner.runs)
    changes = outputs.find_changes(copy)
    delivery = outputs.deliver(copy, changes.made, work.folder, request.out, work.source.path.stem)
    notes.unchecked += _unchecked(runner.runs, checked, delivery.refused)
    if not request.sealed:
        notes.unchecked.append("Which real files the work changed. It ran without the seal.")
    return _rehearsal(checked, runner.runs, changes, delivery, is_a_sample=staging.is_sampled)


def _rehearsal(
    checked: CheckResult,
    runs: list[JobRun],
    changes: outputs.Changes,
    delivery: outputs.Delivery,
    *,
    is_a_sample: bool = False,
) -> Rehearsal:
    notes = checked.notes
    ended = [run for run in runs if run.result or run.is_held]
    jobs = max(len(runs), len(checked.subject.jobs))
    succeeded = sum(run.succeeded for run in ended)
    counts = {
        "jobs": jobs,
        "succeeded": succeeded,
        "failed": len(ended) - succeeded,
        "not_run": jobs - len(ended),
    }
    if running := sum(map(interrupted.is_running, runs)):
        counts["running"] = running  # they are among those that did not run to their end
    return Rehearsal(
        profile=checked.site.spec.profile or "",
        findings=[*notes.findings.merged(), *notes.rehearsal_blockers.merged()],
        warnings=notes.warnings.merged(),
        unchecked=list(dict.fromkeys(notes.unchecked)),
        usage=list(usage.by_submit_file(runs, is_a_sample=is_a_sample or len(ended) < jobs)),
        results=[run.result for run in runs if run.result],
        directory=None,
        counts=counts,
        kept=delivery.kept,
        out=str(delivery.directory) if delivery.directory else None,
        would_change=changes.real_files,
        observations=list(dict.fromkeys(notes.observations)),
    )


def _note_missing_java(checked: CheckResult) -> None:
    for source in {batch.source for batch in checked.subject.batches}:
        if source.value("universe").lower() == "java" and not checked.site.value("JAVA"):
            cause, remedy = "The job needs Java, which is not on this machine.", "Put java on PATH."
            checked.notes.rehearsal_blockers.add(
                marked_as_lack(in_file(source, "path", cause, remedy, "universe"))
            )


def _unchecked(ran: list[JobRun], checked: CheckResult, refused: list[str]) -> Iterator[str]:
    spec = checked.site.spec
    if not ran or not all(run.seen.get("in_container") for run in ran):
        yield (
            "The site's operating system and software. The slots only pretend: jobs use this"
            " machine's, unless they name an image."
        )
    yield f"The site's CPUs and network. Jobs ran on this {platform.machine()} machine's."
    if spec.has_fast_clock:
        yield (
            f"The real run time. Each second here counted as {spec.clock} against the site's limit."
        )
    else:
        yield "Run time on the site's machines, which may be slower."
    for run in ran:
        if run.values.integer("RequestGPUs"):
            yield "The GPU. It is a pretend one, so nothing was tried on the site's models."
        if reason := run.seen.get("not_hidden"):
            yield f"Use of this machine's files, which cannot be hidden here ({reason})."
        if run.values.integer("JobUniverse") in htcondor_queue.BESIDE_THE_SCHEDD:
            yield "Files and limits of jobs in the local and scheduler universes."
        elif run.succeeded and not run.seen:
            yield "Host files, memory, disk and lost output: USER_JOB_WRAPPER was replaced."
        if not (run.result or run.is_held):
            yield "The jobs that had not ended when the rehearsal did."
    if spec.stand_ins:
        yield "Whether the site has what the stand-ins serve, and that you may use it."
    if refused:
        yield (
            f"The outputs that could not come back, like {refused[0]}. Give them a place with"
            " --out."
        )
