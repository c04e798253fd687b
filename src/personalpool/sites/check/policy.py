"""Judging jobs' ads by the site's transforms, submit requirements and kinds of machine."""

from __future__ import annotations

import getpass
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from personalpool.errors import ConfigError
from personalpool.htcondor import bindings
from personalpool.htcondor.ads import Ad
from personalpool.htcondor.tools import Tools
from personalpool.jobs.explain import matching
from personalpool.sites.check import adapting, job_files
from personalpool.sites.check.dry_run import UNKNOWN_ITEM, Batch, DryJob
from personalpool.sites.findings import Finding, Notes, as_a_lack
from personalpool.sites.places import in_file
from personalpool.sites.site import Site, expression
from personalpool.spec import units
from personalpool.spec.names import did_you_mean
from personalpool.workfiles.submit import SubmitFile
from personalpool.workfiles.text import save

_MOST_SHAPES = 100  # of one description
# Jobs that differ only in these fare alike.
_INCIDENTAL = {
    *("procid", "jobstatus", "jobdescription", "args", "arguments", "environment", "iwd", "in"),
    *("out", "err", "userlog", "transferinput", "transferoutput", "transferoutputremaps"),
    *("diskusage", "transferinputsizemb"),
}
_SIZES = {"cpus": 1, "gpus": 1, "memory": 1, "disk": 1024}  # and what makes them MiB
_STRING = re.compile(r'"(?:\\.|[^"\\])*"')
_REFERENCE = re.compile(r"(?<![\w.])(?:(my|target|other)\.)?([a-z_]\w*)\b(?!\s*\()", re.IGNORECASE)
_KEYWORDS = {"true", "false", "undefined", "error", "is", "isnt"}
_OF_A_GPU = (
    "require_gpus",
    "gpus_minimum_capability",
    "gpus_minimum_memory",
    "gpus_maximum_capability",
)
_GPU_FACTS = {"capability", "globalmemorymb", "devicename", "driverversion", "maxsupportedversion"}
_NOT_HERE = {"9": "the grid universe", "13": "the vm universe"}


def look_at(batches: list[Batch], site: Site, tools: Tools, scratch: Path, notes: Notes) -> None:
    jobs = [(batch.source, job) for batch in batches for job in _shapes(batch, notes)]
    for (source, job), ad in zip(jobs, _transformed(jobs, site, tools, scratch), strict=True):
        for finding, is_a_warning in _refusals(ad, source, site):
            (notes.warnings if is_a_warning else notes.findings).add(finding, job.label)
        if what := _NOT_HERE.get(job.raw("jobuniverse")):
            cause = f"Jobs of {what} cannot be run here."
            notes.obstacles.add(as_a_lack(in_file(source, "requirements", cause, "", "universe")))
        elif not job_files.runs_on_the_access_point(job):
            match(ad, source, site, notes, job.label)
    for batch in batches:
        limit = site.value("MAX_JOBS_PER_SUBMISSION")
        is_a_factory = batch.source.get("max_idle") or batch.source.get("max_materialize")
        if (
            limit.isdecimal()
            and len(batch.jobs) > int(limit) * len(batch.nodes)
            and not is_a_factory
        ):
            cause = f"A schedd takes at most {limit} jobs at once, unless the site allows more."
            notes.warnings.add(
                in_file(batch.source, "queue", cause, "Add: max_idle = 1000", "queue")
            )


def _shapes(batch: Batch, notes: Notes) -> list[DryJob]:
    """One job for each way in which they differ, or else a sample with the largest requests."""
    shapes: dict[object, DryJob] = {}
    for job in batch.jobs:
        own = tuple(pair for pair in job.own.items() if pair[0] not in _INCIDENTAL)
        shapes.setdefault((id(job.shared), own), job)
    if "queue" in batch.left_out and batch.jobs:
        judged = (value for name, value in batch.jobs[0].shared.items() if name not in _INCIDENTAL)
        if any(UNKNOWN_ITEM in value for value in judged):
            return []
    jobs = list(shapes.values())
    if len(jobs) <= _MOST_SHAPES:
        return jobs
    notes.unchecked.append(
        f"The site's rules for all but {_MOST_SHAPES} of the different jobs of {batch.source.name}."
    )

    def largest(name: str) -> DryJob:
        return max(jobs, key=lambda job: int(it) if (it := job.raw(name)).isdecimal() else 0)

    return [*adapting.spread(jobs, _MOST_SHAPES), *(largest(f"request{it}") for it in _SIZES)]


def _transformed(
    jobs: list[tuple[SubmitFile, DryJob]], site: Site, tools: Tools, scratch: Path
) -> list[Any]:
    """The ads as the site's schedd would queue them."""
    if not jobs:
        return []
    identity = {"owner": f'"{getpass.getuser()}"', "user": f'"{getpass.getuser()}@site"'}
    texts = (
        "".join(f"{name} = {value}\n" for name, value in (job.shared | job.own | identity).items())
        for _, job in jobs
    )
    file = save(scratch / "shapes", "\n".join(texts))
    names = [it for it in site.listed("JOB_TRANSFORM_NAMES") if site.value(f"JOB_TRANSFORM_{it}")]
    names = [it for it in names if not it.startswith("PersonalPool")]
    # Its exit status is 1 when all is well.
    done = tools.run("condor_transform_ads", "-jobtransforms", ",".join(names), "-long", file)
    ads, classad = list(filter(str.strip, done.stdout.split("\n\n"))), bindings.classad()
    if len(ads) != len(jobs):
        what = "HTCondor cannot apply the profile's job transforms."
        raise ConfigError(what, done.stderr.splitlines()[:4], "Correct them.")
    return [classad.parseOne(it, classad.ParserType.Old) for it in ads]


def _refusals(ad: Any, source: SubmitFile, site: Site) -> Iterator[tuple[Finding, bool]]:
    """Each with whether the site only warns of it."""

    def value(key: str) -> Any:
        tree = expression(re.sub(r"(?i)\btarget\.", "", site.value(key)))
        if tree is None:
            return None
        ad["PersonalPoolTrial"] = tree
        return ad.eval("PersonalPoolTrial")

    for name in site.listed("SUBMIT_REQUIREMENT_NAMES"):
        key = f"SUBMIT_REQUIREMENT_{name}"
        if (verdict := value(key)) is None or (type(verdict) in (bool, int, float) and verdict):
            continue
        reason = value(f"{key}_REASON")
        reason = reason if isinstance(reason, str) else f"It does not meet {site.value(key)}."
        clues = [*re.findall(r"\+(\w+) =", reason), *(it for _, it in _references(site.value(key)))]
        clues = [
            {"AcctGroup": "accounting_group"}.get(it, it) for it in clues if it != "JobUniverse"
        ]
        kind = "value" if "is not defined here" in reason else "refused"
        is_a_warning = value(f"{key}_IS_WARNING") is True
        cause = reason if is_a_warning else f"The site would refuse it: {reason}"
        yield in_file(source, kind, cause, "", *clues), is_a_warning


def _references(text: str) -> list[tuple[str, str]]:
    found = _REFERENCE.findall(_STRING.sub('""', text))
    return [(scope.lower(), name) for scope, name in found if name.lower() not in _KEYWORDS]


def _of_the_machine(text: str, ad: Any, depth: int = 3) -> set[str]:
    """The attributes of a machine on which an expression of the job depends."""
    names = set()
    for scope, name in _references(text):
        if scope == "my" or (not scope and name in ad):
            is_followed = depth and name in ad and name.lower() != "requiregpus"
            names |= _of_the_machine(str(ad.lookup(name)), ad, depth - 1) if is_followed else set()
        else:
            names.add(name)
    return names


def match(ad: Any, source: SubmitFile, site: Site, notes: Notes, label: str) -> None:
    """Note what keeps the job from every machine of the site's, and what cannot be known."""
    machines, values = site.machines, Ad.evaluating(ad)
    for resource, unit in _SIZES.items():
        wanted = values.number(f"Request{resource}") or 0
        fitting = [it for it in machines if (Ad.evaluating(it).number(resource) or 0) >= wanted]
        if not fitting:
            most = max(Ad.evaluating(it).number(resource) or 0 for it in machines)
            finding = _too_large(source, site, resource, wanted / unit, most / unit)
            (notes.obstacles if finding.lack else notes.findings).add(finding, label)
        machines = fitting or machines
    for clause in matching.clauses(str(ad.get("Requirements", "true"))):
        names = _of_the_machine(clause, ad)
        if {name.lower() for name in names} & {
            *_SIZES,
            "condorversion",
        } and "request" in clause.lower():
            continue
        fitting = [it for it in machines if matching.could_hold(clause, ad, it)]
        unknown = {name for name in names if name.lower() not in site.known_attributes}
        if "AvailableGPUs" in clause:
            asked = {it.lower() for _, it in _references(str(ad.get("RequireGPUs", "")))}
            unknown |= {it for it in asked - _GPU_FACTS if it not in ad}
        if fitting:
            machines = fitting if not unknown else machines
        elif not unknown and ("FileSystemDomain" in clause or source.get("requirements") or names):
            finding = _unmet(source, site, matching.readable(clause), names)
            (notes.obstacles if finding.lack else notes.findings).add(finding, label)
        elif any(re.search(rf"\b{name}\b", source.text, re.IGNORECASE) for name in unknown):
            _set_aside(source, site, matching.readable(clause), unknown, notes)


def _too_large(
    source: SubmitFile, site: Site, resource: str, wanted: float, most: float
) -> Finding:
    def amount(number: float) -> str:
        is_a_size = resource in ("memory", "disk")
        return (
            f"{units.format_size(number)} of {resource}" if is_a_size else f"{number:g} {resource}"
        )

    command = f"request_{resource}"
    if not site.is_beyond_doubt(resource, wanted):
        cause = (
            f"The job asks for {amount(wanted)}, and the profile's machines have {amount(most)}."
        )
        remedy = f"If the site has such a machine, say so with --{resource}."
        return as_a_lack(in_file(source, "requirements", cause, remedy, command))
    cause = f"No kind of machine at the site could run the job: it asks for {amount(wanted)}."
    remedy = f"Ask for {amount(most)} at most."
    if resource in ("memory", "disk") and source.value(command).isdecimal():
        remedy += f" Without a unit, the number is in {'MB' if resource == 'memory' else 'KB'}."
    return in_file(source, "requirements", cause, remedy, command)


def _unmet(source: SubmitFile, site: Site, clause: str, names: set[str]) -> Finding:
    start = "No kind of machine at the site could run the job:"
    if "FileSystemDomain" in clause and "unknown" in site.shared:
        cause = "The job needs a shared file system, and the profile names none."
        remedy = 'If the site has one, say so in a TOML profile: shared = ["/home"]'
        return as_a_lack(in_file(source, "requirements", cause, remedy, "should_transfer_files"))
    if "FileSystemDomain" in clause:
        cause = f"{start} it needs a shared file system."
        return in_file(source, "requirements", cause, "Set it to YES.", "should_transfer_files")
    if "AvailableGPUs" in clause:
        models = {it["DeviceName"] for ad in site.machines for it in ad.eval("AvailableGPUs")}
        remedy = f"Allow one of {', '.join(sorted(models))}."
        return in_file(source, "requirements", f"{start} no GPU meets this.", remedy, *_OF_A_GPU)
    offers = []
    for name in sorted(names):
        values = sorted({str(ad.lookup(name)) for ad in site.machines if name in ad})
        offers.append(f"{name} is {' or '.join(values) or 'undefined'}")
    remedy = f"At the site, {'; '.join(offers)}." if names else "It can never be true. Correct it."
    return in_file(source, "requirements", f"{start} none meets {clause}.", remedy, "requirements")


def _set_aside(
    source: SubmitFile, site: Site, clause: str, unknown: set[str], notes: Notes
) -> None:
    notes.unchecked.append(
        f"The requirement {clause}. The profile does not know the site's"
        f" {', '.join(sorted(unknown))}."
    )
    listed = {name.lower() for name in site.attribute_names}
    texts = {str(ad.lookup(name)).lower() for ad in site.machines for name in ad}
    for name in sorted(it for it in unknown if it.lower() not in listed):
        if f'"{name.lower()}"' in texts:
            cause = f"Without quotes, {name} is the name of an attribute, and not text."
            remedy = f'Write "{name}".'
        elif near := did_you_mean(name, site.attribute_names, 0.87):
            cause = f"The profile's machines have no attribute {name}."
            remedy = f"Did you mean {near}?"
        else:
            continue
        notes.warnings.add(in_file(source, "requirements", cause, remedy, "requirements"))


def without_unmet_clauses(ad: Any, slots: list[Any]) -> tuple[str, list[str]]:
    """The job's requirements as far as a slot here meets them, and the clauses that were
    dropped."""
    kept, dropped = ["true"], list[str]()
    for clause in matching.clauses(str(ad.get("Requirements", "true"))):
        fitting = [slot for slot in slots if matching.could_hold(clause, ad, slot)]
        (kept if fitting else dropped).append(clause)
        slots = fitting or slots
    return " && ".join(f"({it})" for it in kept), list(map(matching.readable, dropped))
