"""The findings that come of the site's rules and machines, with a function for each mistake."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from personalpool.jobs.explain import expressions
from personalpool.jobs.explain.matching import Mismatch, NoSuchResource, SetAside
from personalpool.jobs.explain.reasons import TooLarge, UnmetClause
from personalpool.sites.check.dry_run import Batch
from personalpool.sites.check.policy import MOST_SHAPES, Judgement, Refusal
from personalpool.sites.findings import Finding, Notes, as_a_lack
from personalpool.sites.places import in_file
from personalpool.sites.site import Site
from personalpool.spec import units
from personalpool.spec.names import did_you_mean
from personalpool.workfiles.submit import SubmitFile

_NO_MACHINE = "No kind of machine at the site could run the job:"
_GPU_COMMANDS = (
    "require_gpus",
    "gpus_minimum_capability",
    "gpus_minimum_memory",
    "gpus_maximum_capability",
)
_DEFAULT_UNITS = {"memory": "MB", "disk": "KB"}  # of a request that is a bare number
_NEAR = 0.87  # how like an attribute a name must be to count as a misspelling


def look_at(judgement: Judgement, batches: list[Batch], site: Site, notes: Notes) -> None:
    for source in judgement.sampled:
        notes.unchecked.append(
            f"The site's rules for all but {MOST_SHAPES} of the different jobs of {source.name}."
        )
    for shape in judgement.shapes:
        source, label = shape.source, shape.job.label
        for refusal in shape.refusals:
            into = notes.warnings if refusal.is_warning else notes.findings
            into.add(_refused(refusal, source), label)
        if shape.unsupported_universe:
            notes.obstacles.add(_unsupported_universe(shape.unsupported_universe, source))
        note_mismatches(shape.mismatches, shape.ad, source, site, notes, label)
    for batch in batches:
        if warning := _too_many_jobs(batch, site):
            notes.warnings.add(warning)


def note_mismatches(
    mismatches: list[Mismatch], ad: Any, source: SubmitFile, site: Site, notes: Notes, label: str
) -> None:
    for mismatch in mismatches:
        if not isinstance(mismatch, SetAside):
            finding = _finding_for(mismatch, ad, source, site)
            into = notes.obstacles if finding.lack else notes.findings
            into.add(finding, label)
        elif _is_the_users(mismatch, source):
            notes.unchecked.append(not_checked(mismatch))
            for warning in _mistyped_attributes(mismatch, source, site):
                notes.warnings.add(warning)


def not_checked(set_aside: SetAside) -> str:
    names = ", ".join(sorted(set_aside.unknown))
    return f"The requirement {set_aside.clause}. The profile does not know the site's {names}."


def _is_the_users(set_aside: SetAside, source: SubmitFile) -> bool:
    """condor_submit adds clauses about HTCondor's own features, which no profile lists."""
    return any(re.search(rf"\b{name}\b", source.text, re.IGNORECASE) for name in set_aside.unknown)


def _finding_for(
    mismatch: TooLarge | NoSuchResource | UnmetClause, ad: Any, source: SubmitFile, site: Site
) -> Finding:
    if isinstance(mismatch, NoSuchResource):
        return _no_such_resource(mismatch, source)
    if isinstance(mismatch, TooLarge):
        if site.is_beyond_doubt(mismatch.resource, mismatch.wanted):
            return _larger_than_the_site(mismatch, source)
        return _larger_than_the_profile(mismatch, source)
    if "FileSystemDomain" in mismatch.clause:
        return _no_shared_file_system(source, site)
    if "AvailableGPUs" in mismatch.clause:
        return _no_such_gpu(source, site)
    return _unmet_clause(mismatch, ad, source, site)


def _refused(refusal: Refusal, source: SubmitFile) -> Finding:
    reason = refusal.reason or f"It does not meet {refusal.expression}."
    cause = reason if refusal.is_warning else f"The site would refuse it: {reason}"
    # The line to show is that of an attribute which the reason quotes, or the rule reads.
    names = re.findall(r"\+(\w+) =", reason)
    names += [name for _, name in expressions.references(refusal.expression)]
    clues = [
        "accounting_group" if name == "AcctGroup" else name
        for name in names
        if name != "JobUniverse"
    ]
    return in_file(source, "value" if refusal.is_about_a_value else "refused", cause, "", *clues)


def _unsupported_universe(universe: str, source: SubmitFile) -> Finding:
    cause = f"Jobs of the {universe} universe cannot be run here."
    return as_a_lack(in_file(source, "requirements", cause, "", "universe"))


def _too_many_jobs(batch: Batch, site: Site) -> Finding | None:
    limit = site.value("MAX_JOBS_PER_SUBMISSION")
    is_a_factory = batch.source.get("max_idle") or batch.source.get("max_materialize")
    if is_a_factory or not limit.isdecimal() or len(batch.jobs) <= int(limit) * len(batch.nodes):
        return None
    cause = f"A schedd takes at most {limit} jobs at once, unless the site allows more."
    return in_file(batch.source, "queue", cause, "Add: max_idle = 1000", "queue")


def _amount(resource: str, number: float) -> str:
    if resource in _DEFAULT_UNITS:
        return f"{units.format_size(number)} of {resource}"
    return f"{number:g} {resource}"


def _larger_than_the_site(too_large: TooLarge, source: SubmitFile) -> Finding:
    resource, wanted, most = too_large
    command = f"request_{resource}"
    cause = f"{_NO_MACHINE} it asks for {_amount(resource, wanted)}."
    remedy = f"Ask for {_amount(resource, most)} at most."
    if resource in _DEFAULT_UNITS and source.value(command).isdecimal():
        remedy += f" Without a unit, the number is in {_DEFAULT_UNITS[resource]}."
    return in_file(source, "requirements", cause, remedy, command)


def _larger_than_the_profile(too_large: TooLarge, source: SubmitFile) -> Finding:
    resource, wanted, most = too_large
    cause = (
        f"The job asks for {_amount(resource, wanted)},"
        f" and the profile's machines have {_amount(resource, most)}."
    )
    remedy = f"If the site has such a machine, say so with --{resource}."
    return as_a_lack(in_file(source, "requirements", cause, remedy, f"request_{resource}"))


def _no_such_resource(missing: NoSuchResource, source: SubmitFile) -> Finding:
    """No profile lists all of a site's custom resources, so this is not known to fail there."""
    name = missing.resource
    cause = (
        f"The job asks for a resource called {name}, which none of the profile's machines has."
        " Where no machine has it, the job stays idle for ever."
    )
    remedy = (
        f"Delete request_{name}. If the site has that resource, say so with"
        f" --set MACHINE_RESOURCE_{name}=AMOUNT."
    )
    return as_a_lack(
        in_file(source, "requirements", cause, remedy, f"request_{name}", "requirements")
    )


def _no_shared_file_system(source: SubmitFile, site: Site) -> Finding:
    command = "should_transfer_files"
    if "unknown" in site.shared:
        cause = "The job needs a shared file system, and the profile names none."
        remedy = 'If the site has one, say so in a TOML profile: shared = ["/home"]'
        return as_a_lack(in_file(source, "requirements", cause, remedy, command))
    cause = f"{_NO_MACHINE} it needs a shared file system."
    return in_file(source, "requirements", cause, f"Write: {command} = YES", command)


def _no_such_gpu(source: SubmitFile, site: Site) -> Finding:
    models = {gpu["DeviceName"] for ad in site.machines for gpu in ad.eval("AvailableGPUs")}
    cause, remedy = (
        f"{_NO_MACHINE} no GPU meets this.",
        f"Allow one of {', '.join(sorted(models))}.",
    )
    return in_file(source, "requirements", cause, remedy, *_GPU_COMMANDS)


def _unmet_clause(unmet: UnmetClause, ad: Any, source: SubmitFile, site: Site) -> Finding:
    names = sorted(expressions.machine_attributes(unmet.clause, ad))
    offers = []
    for name in names:
        values = sorted({str(machine.lookup(name)) for machine in site.machines if name in machine})
        offers.append(f"{name} is {' or '.join(values) or 'undefined'}")
    with_the_rest = " together with the job's other requirements" if unmet.is_met_alone else ""
    cause = f"{_NO_MACHINE} none meets {unmet.clause}{with_the_rest}."
    remedy = f"At the site, {'; '.join(offers)}." if names else "It is false on any machine."
    requests = [f"request_{name}" for name in names]
    return in_file(source, "requirements", cause, remedy, *requests, "requirements")


def _mistyped_attributes(set_aside: SetAside, source: SubmitFile, site: Site) -> Iterator[Finding]:
    listed = {name.lower() for name in site.attribute_names}
    values = {str(ad.lookup(name)).lower() for ad in site.machines for name in ad}
    for name in sorted(set_aside.unknown):
        if name.lower() in listed:
            continue
        if f'"{name.lower()}"' in values:
            cause = f"Without quotes, {name} is the name of an attribute, and not text."
            yield in_file(source, "requirements", cause, f'Write "{name}".', "requirements")
        elif near := did_you_mean(name, site.attribute_names, _NEAR):
            cause = f"The profile's machines have no attribute {name}."
            yield in_file(source, "requirements", cause, f"Did you mean {near}?", "requirements")
