"""`check`: every problem that shows without running a job."""

from __future__ import annotations

import dataclasses
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from personalpool.control.snapshot import observe
from personalpool.errors import OptionError
from personalpool.jobs.handle import Progress
from personalpool.jobs.submit import description
from personalpool.pool import PersonalPool
from personalpool.sites.check import dag_syntax, policy, work
from personalpool.sites.check.batching import Batcher
from personalpool.sites.check.condor_submit import MOST_JOBS, CondorSubmit
from personalpool.sites.check.ignoring import Ignored
from personalpool.sites.check.rules import RULES, Rule, Severity, files
from personalpool.sites.check.rules import site as site_rules
from personalpool.sites.check.subject import Subject
from personalpool.sites.check.work import Work
from personalpool.sites.findings import Notes, Rehearsal
from personalpool.sites.places import at_line
from personalpool.sites.site import Site
from personalpool.slot import setup
from personalpool.spec import layers, profiles, toml_profile
from personalpool.spec.pool_spec import PoolOptions, PoolSpec, StrPath
from personalpool.store.layout import Layout
from personalpool.system.hints import Unpack
from personalpool.workfiles.submit import SubmitFile

OnProgress = Callable[[Progress], object]
LATER_FILES = "Whether earlier nodes and scripts make the files that later nodes need."


@dataclasses.dataclass(frozen=True)
class CheckResult:
    """A rehearsal goes on from this, and adds to its notes."""

    subject: Subject
    ignored: Ignored
    notes: Notes

    @property
    def work(self) -> Work:
        return self.subject.work

    @property
    def site(self) -> Site:
        return self.subject.site


def check(
    file: StrPath,
    *,
    macros: Mapping[str, Any] | None = None,
    queue: str | None = None,
    run_commands: bool = False,
    ignore: Iterable[str] = (),
    on_progress: OnProgress | None = None,
    **options: Unpack[PoolOptions],
) -> Rehearsal:
    """Find what is wrong with a submit file or a DAG at a site. No job and no daemon is started.

    `macros` and `queue` are as KEY=VALUE and -queue for condor_submit. The profile is `site` unless
    another is given. A file that takes its items or an include from a command cannot be checked
    unless `run_commands` lets that command run. `ignore` names rules whose findings are dropped.
    `on_progress` is told how many of a DAG's nodes have been read.

    Raises `OptionError` for a file that cannot be read and for an unknown rule, and as
    `PersonalPool.initialize` does. Whatever is wrong with the work is a finding.
    """
    for name in ("ttl", "clock", "job_env", "port", "listen"):
        if options.get(name) is not None:
            what = f"check() starts no daemon and no job, so {name} can have no effect."
            raise OptionError(what, remedy=f"Leave out {name}.")
    found = read_work(file, macros, queue, options)
    ignored = Ignored(ignore, found)
    pool = PersonalPool.temporary(**site_options(options), use_config=False)
    try:
        pool.initialize()
        subject = ask_htcondor(pool, None, found, () if run_commands else None, on_progress)
    finally:
        pool.stop()
    notes = judge(subject, ignored).notes
    set_aside = [
        f"{each.file}:{each.line}: {each.cause} [{each.rule}]"
        for each in notes.rehearsal_blockers.merged()
    ]
    jobs = len(subject.jobs)
    return Rehearsal(
        profile=profile_of(options),
        findings=notes.findings.merged(),
        warnings=notes.warnings.merged(),
        unchecked=list(dict.fromkeys([*set_aside, *notes.unchecked])),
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
        # The settings come again, because they must win over the profile as they do in a pool.
        settings = layers.settings(PoolSpec.parse(config=options.get("config")).config or {})
        texts = [*chain.values(), settings, raw_config_text(options)]
        chosen |= {"profile": profiles.SITE, "raw_config": "\n\n".join(texts)}
        if profiles.is_toml(profile):
            given = {key: value for key, value in chosen.items() if value is not None}
            chosen = toml_profile.options(profiles.resolve(profile)) | given
    return chosen


def site_of(pool: PersonalPool) -> Site:
    return Site(pool.settings(), observe(Layout(pool.local_dir)).spec)


def read_work(
    file: StrPath, macros: Mapping[str, Any] | None, queue: str | None, options: PoolOptions
) -> Work:
    pairs = (word.partition("=") for word in description.macro_arguments(macros or {}))
    spec = toml_profile.beneath(PoolSpec.parse(**options))
    return work.read(Path(file).absolute(), {key: value for key, _, value in pairs}, queue, spec)


def ask_htcondor(
    pool: PersonalPool,
    site: Site | None,
    work: Work,
    command_wrapper: tuple[str, ...] | None,
    on_progress: OnProgress | None = None,
    appended: Callable[[SubmitFile], list[str]] | None = None,
) -> Subject:
    """`pool` needs only its config. A file's commands run behind `command_wrapper`, or not at all.

    `appended` gives lines that condor_submit is to add to a description. If `site` is None, it is
    read from the pool while condor_submit runs.
    """
    snapshot = observe(Layout(pool.local_dir))
    tools = snapshot.tools

    def on_done(count: int) -> None:
        if on_progress and work.is_dag:
            on_progress(Progress(count, len(work.submissions), ()))

    with tempfile.TemporaryDirectory(dir=pool.run_dir) as scratch:
        condor_submit = CondorSubmit(tools, command_wrapper)
        batcher = Batcher(condor_submit, snapshot.spec, Path(scratch), on_done, appended)
        with batcher.running(work.submissions) as results:
            site = site or site_of(pool)
            batches = list(results)
        judgement = policy.judge(batches, site, tools, Path(scratch))
    problems = None
    if dag_syntax.can_ask(tools):
        problems = list(dag_syntax.problems(work.dags, tools))
    return Subject(
        work, site, batches, judgement, problems, setup.working_copy_dir(str(pool.local_dir))
    )


def judge(subject: Subject, ignored: Ignored) -> CheckResult:
    notes = Notes()
    apply_rules(subject, ignored, notes, RULES.values())
    notes.unchecked += _not_checked(subject)
    return CheckResult(subject, ignored, notes)


def apply_rules(subject: Subject, ignored: Ignored, notes: Notes, rules: Iterable[Rule]) -> None:
    places = {
        Severity.ERROR: notes.findings,
        Severity.WARNING: notes.warnings,
        Severity.UNKNOWN: notes.findings,
        Severity.NOTE: notes.rehearsal_blockers,
    }
    for rule in (each for each in rules if each.name not in ignored.everywhere):
        is_a_lack = rule.severity in (Severity.UNKNOWN, Severity.NOTE)
        for file, line, cause, remedy, job in rule.find(subject):
            if not ignored.at(rule.name, file.name, line):
                finding = at_line(file, line, rule.kind, cause, remedy)
                finding = dataclasses.replace(finding, rule=rule.name, lack=is_a_lack)
                places[rule.severity].add(finding, job)


def _not_checked(subject: Subject) -> Iterator[str]:
    work = subject.work
    if work.is_dag and subject.syntax_problems is None:
        yield "The DAG's syntax, for which HTCondor has a tool only from version 25."
    if skipped := len(work.submissions) - sum(len(each.submissions) for each in subject.batches):
        yield f"{skipped} nodes that are like those which condor_submit has refused."
    for batch in subject.batches:
        name = batch.source.name
        if batch.is_cut_short:
            yield f"The jobs of {name} after the first {MOST_JOBS}."
        if batch.asks_for_credentials and not subject.site.spec.tokens:
            yield f"The credentials that {name} asks for. Here they are pretend ones."
        if batch.refusals and batch.submissions[0].comes_later and not batch.jobs:
            yield f"The jobs of {name}."
    if files.has_files_of_earlier_steps(subject):
        yield LATER_FILES
    for source in subject.judgement.sampled:
        yield f"The site's rules for all but {policy.MOST_SHAPES} of the jobs of {source.name}."
    for name in policy.requirements_for_a_schedd(subject.site):
        yield f"The submit requirement {name}, which reads what only the site's schedd knows."
    for _, clause in site_rules.set_aside(subject):
        yield site_rules.not_checked(clause)
