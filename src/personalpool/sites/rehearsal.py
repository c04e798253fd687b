"""`rehearse`: a check, and then one run of the work on a throw-away pool."""

from __future__ import annotations

import dataclasses
import os
import platform
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from personalpool.control.unmet import CannotHideWarning
from personalpool.errors import OptionError
from personalpool.htcondor import queue as htcondor_queue
from personalpool.jobs.report.report import write_page
from personalpool.pool import PersonalPool
from personalpool.sites import checking, judging, lint_files, view
from personalpool.sites.checking import Survey
from personalpool.sites.report import Notes, Rehearsal, as_a_lack, first_line, labelled
from personalpool.sites.runs import Run
from personalpool.sites.sources import shown
from personalpool.sites.staging import Staging
from personalpool.sites.trial import OnProgress, Trial
from personalpool.sites.work import Work
from personalpool.spec import layers, units
from personalpool.spec.pool_spec import PoolOptions, StrPath
from personalpool.system.hints import Unpack

_SETTINGS = {
    "CONDOR_FSYNC": False,
    "MachineMaxVacateTime": 1,
    "DAGMAN_MAX_RESCUE_NUM": 0,
    "MAIL": "/bin/true",
}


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
    on_progress: OnProgress | None = None,
    **options: Unpack[PoolOptions],
) -> Rehearsal:
    """Check a submit file or a DAG, run it on a throw-away pool that is like a site, and judge it.

    It runs on a copy of its files. What it makes comes back, or goes to the directory `out`, and
    replaces no file. `sample` runs only that many jobs of each submit file. `keep` keeps the pool's
    directory, and `report` is a file for a page of the jobs and findings. The other arguments are
    as for `check` and `Jobs.wait`.

    Raises `OptionError` for a file that cannot be read, and as `PersonalPool.start` does. Whatever
    is wrong with the work is a finding.
    """
    limit, notes = units.time_limit(timeout), Notes()
    count = None if sample is None else units.count(sample, "sample", 1)
    if out is not None and Path(out).exists() and not Path(out).is_dir():
        raise OptionError(f"out: {out} is not a directory.", remedy="Name another.")
    work = checking.read_work(file, macros, queue, options, notes)
    pool = PersonalPool.temporary(**pool_options(options, work), use_config=False)
    try:
        if keep:
            pool.keep()
        survey = checking.survey(pool.initialize(), work, notes)
        found = dataclasses.replace(
            on_pool(pool, survey, limit, count, out, on_progress),
            profile=checking.profile_of(options),
            directory=str(pool.local_dir) if keep else None,
        )
        if report is not None:
            title = first_line(found, os.fspath(file))
            write_page(pool.jobs().report(), report, title, list(labelled(found)))
        return found
    finally:
        pool.stop()


def pool_options(options: PoolOptions, work: Work | None) -> dict[str, Any]:
    chosen, settings = checking.site_options(options), dict[str, object](_SETTINGS)
    sources = {node.source for node in work.nodes if node.source} if work else ()
    if any(source.value("universe").lower() == "java" for source in sources):
        settings["JAVA"] = shutil.which("java")
    chosen["config"] = {**settings, **(chosen.get("config") or {})}
    # Last, so that no setting of the user's takes the transforms away.
    chosen["raw_config"] = f"{checking.raw_config_text(chosen)}\n\n{layers.settings(view.SETTINGS)}"
    return chosen


def on_pool(
    pool: PersonalPool,
    survey: Survey,
    limit: float | None,
    sample: int | None = None,
    out: StrPath | None = None,
    on_progress: OnProgress | None = None,
) -> Rehearsal:
    """`pool` has the `pool_options`. It is started only if the check has found nothing."""
    notes, runs, kept = survey.notes, list[Run](), dict[str, str]()
    _note_missing_java(survey)
    if not (notes.findings or notes.obstacles):
        notes.unchecked[:] = [it for it in notes.unchecked if it != lint_files.LATER_FILES]
        copy = view.View(pool.local_dir, survey.work)
        staging = Staging(survey, copy, sample, Path(tempfile.mkdtemp(dir=pool.run_dir)))
        staging.fill_view()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", CannotHideWarning)
            pool.start()
        trial = Trial(pool, survey, copy, staging)
        trial.run(limit, on_progress)
        kept, refused = copy.deliver(None if out is None else Path(out).absolute())
        runs = trial.runs
        notes.unchecked += _unchecked(runs, survey, copy, refused)
    ended = [run for run in runs if run.result or run.is_held]
    jobs = max(len(runs), sum(len(batch.jobs) for batch in survey.batches))
    succeeded = sum(run.succeeded for run in ended)
    return Rehearsal(
        profile=survey.site.spec.profile or "",
        findings=[*notes.findings.merged(), *notes.obstacles.merged()],
        warnings=notes.warnings.merged(),
        unchecked=list(dict.fromkeys(notes.unchecked)),
        usage=list(judging.usage(runs)),
        results=[run.result for run in runs if run.result],
        directory=None,
        counts={
            "jobs": jobs,
            "succeeded": succeeded,
            "failed": len(ended) - succeeded,
            "not_run": jobs - len(ended),
        },
        kept=kept,
    )


def _note_missing_java(survey: Survey) -> None:
    for source in {batch.source for batch in survey.batches}:
        if source.value("universe").lower() == "java" and not survey.site.value("JAVA"):
            cause, remedy = "The job needs Java, which is not on this machine.", "Put java on PATH."
            survey.notes.obstacles.add(as_a_lack(source.finding("path", cause, remedy, "universe")))


def _unchecked(
    ran: list[Run], survey: Survey, copy: view.View, refused: list[str]
) -> Iterator[str]:
    spec = survey.site.spec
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
        if run.number("RequestGPUs"):
            yield "The GPU. It is a pretend one, so nothing was tried on the site's models."
        if reason := run.seen.get("not_hidden"):
            yield f"Use of this machine's files, which cannot be hidden here ({reason})."
        if run.number("JobUniverse") in htcondor_queue.BESIDE_THE_SCHEDD:
            yield "Files and limits of jobs in the local and scheduler universes."
        elif run.succeeded and not run.seen:
            yield "Host files, memory, disk and lost output: USER_JOB_WRAPPER was replaced."
        if not (run.result or run.is_held):
            yield "The jobs that had not ended when the rehearsal did."
    if spec.stand_ins:
        yield "Whether the site has what the stand-ins serve, and that you may use it."
    if copy.left_out:
        names = ", ".join(map(shown, copy.left_out[:3]))
        yield f"Scripts' use of what there was no room to copy, like {names}."
    if refused:
        yield (
            f"The outputs that could not come back, like {refused[0]}. Give them a place with"
            " --out."
        )
