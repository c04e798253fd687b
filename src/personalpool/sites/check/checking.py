"""`check`: every problem that shows without running a job."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from personalpool.control.snapshot import observe
from personalpool.errors import OptionError
from personalpool.jobs.submit import description
from personalpool.pool import PersonalPool
from personalpool.sites.check import adapting, dry_run, lint_dag, lint_site, lint_text, policy, work
from personalpool.sites.check.dry_run import Batch
from personalpool.sites.check.lint_files import FileLint
from personalpool.sites.check.work import Work
from personalpool.sites.findings import Notes, Rehearsal
from personalpool.sites.site import Site
from personalpool.slot import setup
from personalpool.spec import language, profiles, toml_profile
from personalpool.spec.pool_spec import PoolOptions, PoolSpec, StrPath
from personalpool.store.layout import Layout
from personalpool.system.hints import Unpack
from personalpool.workfiles.submit import SubmitFile


class Survey(NamedTuple):
    work: Work
    batches: list[Batch]
    site: Site
    notes: Notes


def check(
    file: StrPath,
    *,
    macros: Mapping[str, Any] | None = None,
    queue: str | None = None,
    run_commands: bool = False,
    **options: Unpack[PoolOptions],
) -> Rehearsal:
    """Find what is wrong with a submit file or a DAG at a site. No job and no daemon is started.

    `macros` and `queue` are as KEY=VALUE and -queue for condor_submit. The profile is `site` unless
    another is given. A file that takes its items or an include from a command cannot be checked
    unless `run_commands` lets that command run.

    Raises `OptionError` for a file that cannot be read, and as `PersonalPool.initialize` does.
    Whatever is wrong with the work is a finding.
    """
    for name in ("ttl", "clock", "job_env", "port", "listen"):
        if options.get(name) is not None:
            what = f"check() starts no daemon and no job, so {name} can have no effect."
            raise OptionError(what, remedy=f"Leave out {name}.")
    notes = Notes()
    read = read_work(file, macros, queue, options)
    pool = PersonalPool.temporary(**site_options(options), use_config=False)
    try:
        site = site_of(pool.initialize())
        found = survey(pool, site, read, notes, command_wrapper=() if run_commands else None)
    finally:
        pool.stop()
    lacks = [f"{it.file}:{it.line}: {it.cause}" for it in notes.obstacles.merged()]
    jobs = sum(len(batch.jobs) for batch in found.batches)
    return Rehearsal(
        profile=profile_of(options),
        findings=notes.findings.merged(),
        warnings=notes.warnings.merged(),
        unchecked=list(dict.fromkeys([*lacks, *notes.unchecked])),
        usage=[],
        results=[],
        directory=None,
        counts={"jobs": jobs, "succeeded": 0, "failed": 0, "not_run": jobs},
    )


def profile_of(options: PoolOptions) -> str:
    return os.fspath(options.get("profile") or profiles.SITE)


def raw_config_text(options: Mapping[str, Any]) -> str:
    return PoolSpec.parse(raw_config=options.get("raw_config")).raw_config or ""


def site_options(options: PoolOptions) -> dict[str, Any]:
    """A profile that does not build on `site` is put on top of it, or it would pass anything."""
    profile = profile_of(options)
    chosen: dict[str, Any] = {**options, "profile": profile}
    chain = profiles.chain(profiles.resolve(profile))
    if profiles.SITE not in chain:
        own = raw_config_text(options)
        chosen |= {"profile": profiles.SITE, "raw_config": "\n\n".join([*chain.values(), own])}
        if profiles.is_toml(profile):
            given = {key: value for key, value in chosen.items() if value is not None}
            chosen = toml_profile.options(profiles.resolve(profile)) | given
    return chosen


def read_work(
    file: StrPath,
    macros: Mapping[str, Any] | None,
    queue: str | None,
    options: PoolOptions,
) -> Work:
    pairs = (it.partition("=") for it in description.macro_arguments(macros or {}))
    spec = toml_profile.beneath(PoolSpec.parse(**options))
    found = work.read(Path(file).absolute(), {key: value for key, _, value in pairs}, spec)
    if found.is_dag and (macros or queue is not None):
        what = "A DAG takes no macros and no queue statement."
        raise OptionError(what, remedy="Give its nodes their values with VARS.")
    if queue is not None:
        source = found.submissions[0].source
        if len(source.queues) > 1 or "\n" in queue:
            what = "The queue option takes the place of one queue statement, and is one line."
            raise OptionError(what, remedy="Leave it out, or leave the file only one.")
        line = f"queue {language.as_text('queue', queue).removeprefix('queue ')}"
        text = (
            source.replaced({source.queues[0]: line}) if source.queues else f"{source.text}{line}\n"
        )
        found.source = found.submissions[0].source = SubmitFile(source.path, text)
    return found


def site_of(pool: PersonalPool) -> Site:
    return Site(pool.settings(), observe(Layout(pool.local_dir)).spec)


def survey(
    pool: PersonalPool,
    site: Site,
    work: Work,
    notes: Notes,
    *,
    command_wrapper: tuple[str, ...] | None,
) -> Survey:
    """`pool` needs only its config. Submit files' commands run behind `command_wrapper`, if any."""
    tools = observe(Layout(pool.local_dir)).tools
    with tempfile.TemporaryDirectory(dir=pool.run_dir) as scratch:
        batches = dry_run.batches(work, tools, site.spec, Path(scratch), command_wrapper)
        judgement = policy.judge(batches, site, tools, Path(scratch))
    lint_site.look_at(judgement, batches, site, notes)
    lint_dag.look_at(work, tools, notes)
    for batch in batches:
        _note_errors(batch, site, notes)
        lint_text.look_at(batch, work, site, notes)
    FileLint(batches, work, site, notes, setup.working_copy_dir(str(pool.local_dir))).run()
    return Survey(work, batches, site, notes)


def _note_errors(batch: Batch, site: Site, notes: Notes) -> None:
    node, name = batch.nodes[0], batch.source.name
    for error in batch.errors:
        if node.comes_later and error.kind == "input":
            notes.unchecked.append(
                f"The jobs of {name}, for which an earlier step must make files."
            )
        elif dry_run.UNKNOWN_ITEM not in error.cause:
            notes.findings.add(error, node.name and f"node {node.name}")
    if batch.is_cut_short:
        notes.unchecked.append(f"The jobs of {name} after the first {dry_run.MOST_JOBS}.")
    if adapting.pretends_credentials(batch.source, site.spec):
        notes.unchecked.append(f"The credentials that {name} asks for. Here they are pretend ones.")
