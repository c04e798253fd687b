"""Judging jobs' ads by the site's transforms, submit requirements and kinds of machine.

The results are typed values. `rules/site.py` puts them into words.
"""

from __future__ import annotations

import functools
import getpass
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from personalpool.errors import ConfigError
from personalpool.htcondor import bindings
from personalpool.htcondor.tools import Tools
from personalpool.jobs.explain import expressions, matching
from personalpool.jobs.explain.matching import Mismatch
from personalpool.sites import dependencies
from personalpool.sites.check import adapting, job_files
from personalpool.sites.check.dry_jobs import UNKNOWN_ITEM, Batch, DryJob
from personalpool.sites.site import Site, expression
from personalpool.workfiles.submit import SubmitFile
from personalpool.workfiles.text import save

MOST_SHAPES = 100  # that are judged of one submit file
# Jobs that differ only in these attributes have the same shape, and fare alike.
_INCIDENTAL = {
    *(
        "procid",
        "jobstatus",
        "jobbatchid",
        "dagnodename",
        "args",
        "arguments",
        "environment",
        "iwd",
        "in",
    ),
    *("out", "err", "userlog", "transferinput", "transferoutput", "transferoutputremaps"),
    *("diskusage", "transferinputsizemb"),
}
_UNSUPPORTED_UNIVERSES = {"9": "grid", "13": "vm"}


@dataclass(frozen=True)
class SiteRefusal:
    """A submit requirement of the site's that a job does not meet."""

    name: str
    expression: str
    reason: str | None  # the site's own words, if it has any
    is_warning: bool  # the site takes the job all the same
    is_about_a_value: bool  # the profile lists it in PERSONALPOOL_VALUE_REQUIREMENTS


@dataclass(frozen=True)
class JudgedShape:
    """How the site would treat a job, and all others of its shape."""

    job: DryJob
    ad: Any  # after the site's transforms
    refusals: list[SiteRefusal]
    mismatches: list[Mismatch]  # empty too for a job that needs none of the site's machines
    unsupported_universe: str | None  # "grid" or "vm", whose jobs no personal pool runs


@dataclass(frozen=True)
class Judgement:
    shapes: list[JudgedShape]
    sampled: list[SubmitFile]  # these have more than MOST_SHAPES, so not all were judged


def judge(batches: list[Batch], site: Site, tools: Tools, scratch: Path) -> Judgement:
    """Raises `ConfigError` if HTCondor cannot apply the profile's transforms."""
    jobs: list[DryJob] = []
    sampled = []
    for batch in batches:
        shapes = _one_job_of_each_shape(batch)
        if len(shapes) > MOST_SHAPES:
            sampled.append(batch.source)
            shapes = _sample(shapes)
        jobs += shapes
    ads = _transformed(jobs, site, tools, scratch)
    judged = [judge_shape(job, ad, site) for job, ad in zip(jobs, ads, strict=True)]
    return Judgement(judged, sampled)


def mismatches(ad: Any, site: Site) -> list[Mismatch]:
    """What keeps a job from every machine of the site's, and which clauses cannot be judged."""
    unknown_in = functools.partial(_unknown_attributes, ad=ad, site=site)
    return matching.match(ad, site.machines, unknown_in).mismatches


def _unknown_attributes(clause: str, ad: Any, site: Site) -> set[str]:
    names = expressions.machine_attributes(clause, ad)
    return {name for name in names if name.lower() not in site.known_attributes}


def judge_shape(job: DryJob, ad: Any, site: Site) -> JudgedShape:
    unsupported = _UNSUPPORTED_UNIVERSES.get(job.raw("jobuniverse"))
    needs_a_machine = not unsupported and not job_files.runs_on_the_access_point(job)
    return JudgedShape(
        job=job,
        ad=ad,
        refusals=list(_refusals(ad, site)),
        mismatches=mismatches(ad, site) if needs_a_machine else [],
        unsupported_universe=unsupported,
    )


def _one_job_of_each_shape(batch: Batch) -> list[DryJob]:
    """There is none if the shapes depend on queue items that are not known yet."""
    if "queue" in batch.left_out and batch.jobs:
        judged = (value for name, value in batch.jobs[0].shared.items() if name not in _INCIDENTAL)
        if any(UNKNOWN_ITEM in value for value in judged):
            return []
    shapes: dict[object, DryJob] = {}
    for job in batch.jobs:
        own = tuple((name, value) for name, value in job.own.items() if name not in _INCIDENTAL)
        shapes.setdefault((id(job.shared), own), job)
    return list(shapes.values())


def _sample(jobs: list[DryJob]) -> list[DryJob]:
    """An even spread of the jobs, and the one with the largest request of each size."""

    def request(size: str, job: DryJob) -> int:
        text = job.raw(f"request{size}")
        return int(text) if text.isdecimal() else 0

    largest = [max(jobs, key=functools.partial(request, size)) for size in matching.SIZE_UNITS]
    return [*adapting.spread(jobs, MOST_SHAPES), *largest]


def _transformed(jobs: list[DryJob], site: Site, tools: Tools, scratch: Path) -> list[Any]:
    """The ads as the site's schedd would queue them."""
    if not jobs:
        return []
    identity = {"owner": f'"{getpass.getuser()}"', "user": f'"{getpass.getuser()}@site"'}
    texts = (
        "".join(f"{name} = {value}\n" for name, value in (job.shared | job.own | identity).items())
        for job in jobs
    )
    classad, names = bindings.classad(), _transform_names(site)
    if not names:  # the tool would crash
        return [classad.parseOne(text, classad.ParserType.Old) for text in texts]
    file = save(scratch / "shapes", "\n".join(texts))
    # The tool exits with 1 even when it succeeds, so the number of ads has to tell.
    done = tools.run("condor_transform_ads", "-jobtransforms", ",".join(names), "-long", file)
    ads = list(filter(str.strip, done.stdout.split("\n\n")))
    if len(ads) != len(jobs):
        raise ConfigError(
            "HTCondor cannot apply the profile's job transforms.",
            done.stderr.splitlines()[:4],
            f"Look for the mistake in JOB_TRANSFORM_NAME, where NAME is one of {', '.join(names)}.",
        )
    return [classad.parseOne(text, classad.ParserType.Old) for text in ads]


def _transform_names(site: Site) -> list[str]:
    return [
        name
        for name in site.listed("JOB_TRANSFORM_NAMES")
        if site.value(f"JOB_TRANSFORM_{name}") and not name.startswith("PersonalPool")
    ]


@functools.lru_cache(maxsize=1)  # it is asked for each shape
def requirements_for_a_schedd(site: Site) -> tuple[str, ...]:
    """The names of the submit requirements that only a running schedd can judge."""
    unknown = dependencies.UnknownAttributes()
    for name in _transform_names(site):
        transform = site.value(f"JOB_TRANSFORM_{name}")
        if unknown.are_read_by(transform):
            unknown.add_those_set_by(transform)

    def needs_a_schedd(name: str) -> bool:
        text = site.value(f"SUBMIT_REQUIREMENT_{name}")
        reads_its_ad = dependencies.reads_the_schedds_ad(text, site.listed("SCHEDD_ATTRS"))
        return reads_its_ad or unknown.are_read_by(text)

    return tuple(filter(needs_a_schedd, site.listed("SUBMIT_REQUIREMENT_NAMES")))


def _refusals(ad: Any, site: Site) -> Iterator[SiteRefusal]:
    about_values = site.listed("PERSONALPOOL_VALUE_REQUIREMENTS")
    for name in site.listed("SUBMIT_REQUIREMENT_NAMES"):
        if name in requirements_for_a_schedd(site):
            continue
        key = f"SUBMIT_REQUIREMENT_{name}"
        result = _evaluate(site.value(key), ad)
        is_met = type(result) in (bool, int, float) and bool(result)
        if result is None or is_met:
            continue
        reason = _evaluate(site.value(f"{key}_REASON"), ad)
        yield SiteRefusal(
            name=name,
            expression=site.value(key),
            reason=reason if isinstance(reason, str) else None,
            is_warning=_evaluate(site.value(f"{key}_IS_WARNING"), ad) is True,
            is_about_a_value=name in about_values,
        )


def _evaluate(text: str, ad: Any) -> Any:
    """The value of a schedd's expression, whose TARGET is the job. None if it is no expression."""
    tree = expression(re.sub(r"(?i)\b(target|job)\.", "", text))
    if tree is None:
        return None
    ad["PersonalPoolExpression"] = tree
    value = ad.eval("PersonalPoolExpression")
    del ad["PersonalPoolExpression"]
    return value
