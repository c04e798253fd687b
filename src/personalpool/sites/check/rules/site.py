"""What the site's own rules and machines make of a job."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from typing import TypeVar

from personalpool.htcondor.ads import Ad
from personalpool.jobs.explain import expressions, matching
from personalpool.jobs.explain.matching import SetAside
from personalpool.jobs.explain.reasons import NoSuchResource, TooLarge, UnmetClause
from personalpool.sites import places
from personalpool.sites.check import refused_paths
from personalpool.sites.check.policy import JudgedShape, SiteRefusal
from personalpool.sites.check.rules.base import (
    DELETE,
    Problem,
    Severity,
    add,
    at_job,
    give,
    rule,
    sentences,
    with_command,
    with_text,
    write,
)
from personalpool.sites.check.subject import Subject
from personalpool.sites.site import Site, is_beyond_any_site
from personalpool.slot.setup import is_within
from personalpool.spec import units
from personalpool.spec.names import did_you_mean
from personalpool.workfiles.submit import canonical

_Mismatch = TypeVar("_Mismatch")
_NO_MACHINE = "No kind of machine at the site could run the job:"
_GPU_COMMANDS = (
    *("require_gpus", "gpus_minimum_capability", "gpus_minimum_memory"),
    *("gpus_maximum_capability", "gpus_minimum_runtime"),
)
_DEFAULT_UNITS = {"memory": "MB", "disk": "KB"}  # of a request that is a bare number
_RESOURCES = {name: name for name in ("cpus", "gpus", "memory", "disk")}
_RESOURCES |= {"mem": "memory", "ram": "memory", "cores": "cpus", "threads": "cpus"}
_NEAR = 0.87  # how like an attribute a name must be to count as a misspelling


def _mismatches(subject: Subject, kind: type[_Mismatch]) -> Iterator[tuple[JudgedShape, _Mismatch]]:
    for shape in subject.judgement.shapes:
        yield from ((shape, each) for each in shape.mismatches if isinstance(each, kind))


def _refusals(subject: Subject) -> Iterator[tuple[JudgedShape, SiteRefusal]]:
    return ((shape, each) for shape in subject.judgement.shapes for each in shape.refusals)


def _refused(shape: JudgedShape, refusal: SiteRefusal) -> Problem:
    """It points at the line of an attribute that the reason quotes, or that the rule reads."""
    reason = refusal.reason or f"It does not meet {refusal.expression}."
    names = re.findall(r"(\w+) = ", reason)
    # A profile keeps an attribute as it was written in one whose name ends in Text.
    names += [name.removesuffix("Text") for _, name in expressions.references(refusal.expression)]
    commands = [
        "accounting_group" if name == "AcctGroup" else name
        for name in names
        if name != "JobUniverse"
    ]
    cause = reason if refusal.is_warning else f"The site would refuse it: {reason}"
    return at_job(shape.job, cause, "", *commands)


@rule("site-refuses", Severity.ERROR, "refused")
def site_refuses(subject: Subject) -> Iterator[Problem]:
    """The job breaks a submit requirement of the site's.

    The finding has the site's own reason.

    Example for --profile igwn:
        executable = job.sh
        queue
    """
    for shape, refusal in _refusals(subject):
        if not refusal.is_warning and not refusal.is_about_a_value:
            problem = _refused(shape, refusal)
            lacks_a_group = "AcctGroup" in refusal.expression and not problem.line
            yield problem._replace(
                remedy=add("accounting_group = YOUR.GROUP") if lacks_a_group else ""
            )


@rule("unknown-site-value", Severity.ERROR, "value")
def unknown_site_value(subject: Subject) -> Iterator[Problem]:
    """An attribute that the site reads has a value which the site does not define.

    Whatever the site does with it, the job does not get the class that was meant.

    Example for --profile cern:
        executable = job.sh
        +JobFlavour = "expresso"
        queue
    """
    for shape, refusal in _refusals(subject):
        if not refusal.is_warning and refusal.is_about_a_value:
            problem = _refused(shape, refusal)
            line = problem.file.lines[problem.line - 1] if problem.line else ""
            name, _, value = map(str.strip, line.partition("="))
            choices = re.findall(r'"(\w+)"', problem.cause.partition(". Use ")[2])
            near = did_you_mean(value.strip('"'), choices, 0.5)
            yield problem._replace(remedy=write(f'{name} = "{near}"') if near else "")


@rule("site-warns", Severity.WARNING, "refused")
def site_warns(subject: Subject) -> Iterator[Problem]:
    """The job breaks a rule of the site's that only warns.

    The finding has the site's own reason.

    Example for --profile mine.conf:
        ==> job.sub <==
        executable = job.sh
        +Urgent = true
        queue
        ==> mine.conf <==
        SUBMIT_REQUIREMENT_NAMES = Calm
        SUBMIT_REQUIREMENT_Calm = Urgent =!= true
        SUBMIT_REQUIREMENT_Calm_IS_WARNING = true
    """
    for shape, refusal in _refusals(subject):
        if refusal.is_warning:
            problem = _refused(shape, refusal)
            # Without its request, a job would get next to nothing.
            is_optional = problem.line and not re.search(r"\bRequest\w", refusal.expression)
            yield problem._replace(remedy=f"If it is not needed: {DELETE}" if is_optional else "")


@rule("refused-path", Severity.ERROR, "refused")
def refused_path(subject: Subject) -> Iterator[Problem]:
    """The description names a file on a file system that the site's access point cannot use.

    CERN's usual schedds refuse `/eos` in a submit file, and hold a job whose output is remapped
    there. The job itself may use such a path, so its arguments and its script may name one.

    Example for --profile cern:
        executable = job.sh
        output = /eos/user/a/ann/job.out
        queue
    """
    site = subject.site
    refused = site.value("PERSONALPOOL_REFUSED_PATH")
    for found in refused_paths.find(subject, refused) if refused else ():
        if found.command == "transfer_output_remaps":
            cause = f"The site's access point cannot write to {refused}, so it would hold the job."
        else:
            cause = f"The site would refuse it: {found.command} is on {refused}."
        way = _way_around(found, site) or f"Otherwise keep the file elsewhere than on {refused}."
        remedy = sentences(site.value("PERSONALPOOL_REFUSED_PATH_ADVICE"), way)
        line = places.line_of(found.source, found.command, refused)
        yield Problem(found.source, line, cause, remedy, found.job)


def _way_around(found: refused_paths.RefusedPath, site: Site) -> str:
    """The line is made of the value as it was written, so that it keeps its macros."""
    command, value = found.command, found.source.value(found.command)
    url = site.value("PERSONALPOOL_REFUSED_PATH_URL")
    server, _, top = url.rpartition("//")
    is_served = bool(url) and is_within(found.path, f"/{top}")
    as_urls = (
        re.sub(rf"(?<![\w/.)])/{re.escape(top)}\b", lambda _: url, value) if is_served else value
    )
    if is_served and as_urls == value and value.startswith("$(") and "," not in value:
        as_urls = f"{server}/{value}"  # a macro holds the path
    if canonical(command) in ("initialdir", "iwd"):
        return sentences("Otherwise submit from a directory elsewhere.", DELETE if value else "")
    if command in ("transfer_input_files", "output_destination"):
        return write(f"{command} = {as_urls}") if as_urls != value else ""
    if command == "transfer_output_remaps":
        target = re.search(rf'{re.escape(url)}[^;"]*/', as_urls) if is_served else None
        advice = "Otherwise send all outputs there by URL, under their own names."
        if not target:
            return ""
        folder = target[0]
        if "$(" in value.rpartition("/")[2]:  # the remap is what keeps the jobs' files apart
            folder += "$(Cluster).$(Process)/"
            advice += " Add MY.XRDCP_CREATE_DIR = true too."
        return sentences(advice, write(f"output_destination = {folder}"))
    if "/" not in value:
        return ""
    advice = "Otherwise keep the file beside the submit file."
    if command in ("output", "error") and is_served:
        folder = os.path.dirname(as_urls) if as_urls != value else f"{server}//PATH"
        advice += f" To have all outputs sent there, add output_destination = {folder}/ too."
    return sentences(advice, write(f"{command} = {os.path.basename(value)}"))


@rule("unknown-resource", Severity.ERROR, "requirements")
def unknown_resource(subject: Subject) -> Iterator[Problem]:
    """The job requests a resource that no machine has.

    Any `request_NAME` asks for a resource of that name, so the job stays idle for ever. If your
    site has it, say so with `--set MACHINE_RESOURCE_NAME=AMOUNT`.

    Example:
        executable = job.sh
        request_cores = 4
        queue
    """
    for shape, missing in _mismatches(subject, NoSuchResource):
        command = f"request_{missing.resource}"
        statement, remedy = shape.job.source.get(command), ""
        if statement and (near := did_you_mean(missing.resource, _RESOURCES, 0.75)):
            remedy = with_command(statement, f"request_{_RESOURCES[near]}")
        elif statement:
            remedy = DELETE
        name = statement.name if statement else command
        cause = f"{name} is not a command, and no machine has such a resource."
        yield at_job(shape.job, cause, remedy, command, "requirements")


def amount(resource: str, number: float) -> str:
    if resource in _DEFAULT_UNITS:
        return f"{units.format_size(number)} of {resource}"
    return f"{number:g} {resource}"


def _as_written(resource: str, number: float) -> str:
    return f"{number:.0f}MB" if resource in _DEFAULT_UNITS else f"{number:g}"


def _too_large(subject: Subject) -> Iterator[tuple[JudgedShape, TooLarge]]:
    """A site may derive one request from another. Then only the one that was written counts."""
    for shape in subject.judgement.shapes:
        requests = [each for each in shape.mismatches if isinstance(each, TooLarge)]
        written = [each for each in requests if shape.job.source.get(f"request_{each.resource}")]
        yield from ((shape, each) for each in written or requests)


def _unmet_requests(subject: Subject) -> Iterator[tuple[JudgedShape, str, SetAside]]:
    """A request that has no value yet says nothing of the machines."""
    for shape, each in _mismatches(subject, SetAside):
        resource = matching.requested_resource(each.clause, shape.ad)
        if resource and Ad.evaluating(shape.ad).number(f"Request{resource}"):
            yield shape, resource, each


def _to_list_it(site: Site, option: str) -> str:
    if site.spec.machines or not option:
        return "If the site has such a machine, add it to the profile."
    return f"If the site has such a machine, say so. {give(option)}"


@rule("impossible-request", Severity.ERROR, "requirements")
def impossible_request(subject: Subject) -> Iterator[Problem]:
    """A request is larger than any site's machines.

    Most often it is in bytes, where HTCondor takes MB of memory and KB of disk.

    Example:
        executable = job.sh
        request_memory = 2000000000
        queue
    """
    for shape, request in _too_large(subject):
        if is_beyond_any_site(request):
            resource, wanted, most = request
            command = f"request_{resource}"
            value, note, instead = shape.job.source.value(command), "", most
            if resource in _DEFAULT_UNITS and value.isdecimal():
                note = f"Without a unit, the number is in {_DEFAULT_UNITS[resource]}."
                instead = min(most, max(1, int(value) / 2**20))
            cause = f"{_NO_MACHINE} it asks for {amount(resource, wanted)}."
            remedy = sentences(note, write(f"{command} = {_as_written(resource, instead)}"))
            yield at_job(shape.job, cause, remedy, command)


@rule("unlisted-size", Severity.WARNING, "requirements")
def unlisted_size(subject: Subject) -> Iterator[Problem]:
    """A request is larger than the profile's machines.

    Those are only examples, and the site may have larger ones. A rehearsal gives the job as much
    as they have.

    Example:
        executable = job.sh
        request_cpus = 96
        queue
    """
    site = subject.site
    for shape, request in _too_large(subject):
        if not is_beyond_any_site(request):
            resource, wanted, most = request
            asked, there = amount(resource, wanted), amount(resource, most)
            cause = f"The job asks for {asked}, and the profile's machines have {there}."
            remedy = _to_list_it(site, f"--{resource} {_as_written(resource, wanted)}")
            yield at_job(shape.job, cause, remedy, f"request_{resource}")
    for shape, resource, unmet in _unmet_requests(subject):
        # The amount of a resource that is a list, or that a program counts, is not known here.
        is_counted = any(value.isdecimal() for value in _values(subject, resource))
        if (is_counted or resource == "disk") and "AvailableGPUs" not in unmet.clause:
            cause = f"No machine of the profile's has the {resource} and all else the job wants."
            yield at_job(shape.job, cause, _to_list_it(site, ""), f"request_{resource}")


@rule("unlisted-gpu", Severity.WARNING, "requirements")
def unlisted_gpu(subject: Subject) -> Iterator[Problem]:
    """None of the profile's GPUs, or of their drivers, is as the job wants.

    Those are only examples, and the site may have others. A rehearsal gives the job any of them.

    Example for --profile cern:
        executable = job.sh
        request_gpus = 1
        gpus_minimum_capability = 9.0
        queue
    """
    site = subject.site
    for shape, _, unmet in _unmet_requests(subject):
        if "AvailableGPUs" in unmet.clause:
            gpus = (gpu for machine in site.machines for gpu in machine.eval("AvailableGPUs"))
            models = ", ".join(sorted({gpu["DeviceName"] for gpu in gpus}))
            cause = f"None of the profile's GPUs is as the job wants. It has {models}."
            is_about_the_driver = "Version" in str(shape.ad.get("RequireGPUs"))
            flag = "" if "H200" in models else "--gpus 1xH200"  # the best model that we know
            remedy = "" if is_about_the_driver else _to_list_it(site, flag)
            yield at_job(shape.job, cause, remedy, *_GPU_COMMANDS)


def _without_transfer(subject: Subject) -> Iterator[JudgedShape]:
    unmet = _mismatches(subject, UnmetClause)
    return (shape for shape, each in unmet if "FileSystemDomain" in each.clause)


@rule("no-shared-file-system", Severity.ERROR, "requirements")
def no_shared_file_system(subject: Subject) -> Iterator[Problem]:
    """The job transfers no files, and the site's machines share none with its access point.

    It stays idle for ever.

    Example for --profile ospool:
        executable = job.sh
        should_transfer_files = NO
        queue
    """
    for shape in () if "unknown" in subject.site.shared else _without_transfer(subject):
        cause, command = f"{_NO_MACHINE} it needs a shared file system.", "should_transfer_files"
        yield at_job(shape.job, cause, write(f"{command} = YES"), command)


@rule("unknown-file-system", Severity.NOTE, "requirements")
def unknown_file_system(subject: Subject) -> Iterator[Problem]:
    """The job transfers no files, and the profile does not say what its machines share.

    A TOML profile says so with a line like `shared = ["/home"]`.

    Example:
        executable = job.sh
        should_transfer_files = NO
        queue
    """
    for shape in _without_transfer(subject) if "unknown" in subject.site.shared else ():
        cause, command = (
            "The job needs a shared file system, and the profile names none.",
            "should_transfer_files",
        )
        advice = 'If the site has one, say so in a TOML profile, like shared = ["/home"]. If not:'
        yield at_job(shape.job, cause, sentences(advice, write(f"{command} = YES")), command)


@rule("unmet-requirement", Severity.ERROR, "requirements")
def unmet_requirement(subject: Subject) -> Iterator[Problem]:
    """No machine of the site's meets a requirement.

    The rule judges only attributes of which the profile knows every value that the site has. Any
    other part of the requirements is set aside, and listed as not checked.

    Example for --profile chtc:
        executable = job.sh
        requirements = OpSysMajorVer == 7
        queue
    """
    for shape, unmet in _mismatches(subject, UnmetClause):
        if "FileSystemDomain" in unmet.clause:
            continue
        names = sorted(expressions.machine_attributes(unmet.clause, shape.ad))
        offers = [
            f"{name} is {' or '.join(_values(subject, name)) or 'undefined'}" for name in names
        ]
        with_the_rest = " together with the job's other requirements" if unmet.is_met_alone else ""
        cause = f"{_NO_MACHINE} none meets {unmet.clause}{with_the_rest}."
        facts = f"At the site, {'; '.join(offers)}." if names else "It is false on any machine."
        is_the_whole_line = "&&" not in shape.job.source.value("requirements")
        remedy = sentences(facts, f"To take any machine: {DELETE}" if is_the_whole_line else "")
        yield at_job(
            shape.job, cause, remedy, "requirements", *(f"request_{name}" for name in names)
        )


def _values(subject: Subject, name: str) -> list[str]:
    return sorted(
        {str(machine.lookup(name)) for machine in subject.site.machines if name in machine}
    )


def set_aside(subject: Subject) -> Iterator[tuple[JudgedShape, SetAside]]:
    """The user's own clauses. condor_submit adds some about features that no profile lists."""
    for shape, each in _mismatches(subject, SetAside):
        text = "\n".join(file.text for file in (shape.job.source, *subject.work.included))
        if any(re.search(rf"\b{name}\b", text, re.IGNORECASE) for name in each.unknown):
            yield shape, each


def not_checked(clause: SetAside) -> str:
    names = ", ".join(sorted(clause.unknown))
    return f"The requirement {clause.clause}. The profile does not know the site's {names}."


@rule("misspelt-machine-attribute", Severity.WARNING, "requirements")
def misspelt_machine_attribute(subject: Subject) -> Iterator[Problem]:
    """A requirement has a near miss of a machine's attribute, or text without quotes.

    An attribute that no machine has is undefined, so no machine meets the requirement.

    Example for --profile chtc:
        executable = job.sh
        requirements = HasCHTCStagin
        queue
    """
    for shape, clause in set_aside(subject):
        site, source = subject.site, shape.job.source
        listed = {name.lower() for name in site.attribute_names}
        values = {
            str(machine.lookup(name)).lower() for machine in site.machines for name in machine
        }
        for name in sorted(each for each in clause.unknown if each.lower() not in listed):
            if f'"{name.lower()}"' in values:
                cause = f"Without quotes, {name} is the name of an attribute, and not text."
                remedy = with_text(source, "requirements", name, f'"{name}"')
            elif near := did_you_mean(name, site.attribute_names, _NEAR):
                cause = f"The profile's machines have no attribute {name}."
                remedy = sentences(
                    f"Did you mean {near}?", with_text(source, "requirements", name, near)
                )
            else:
                continue
            yield at_job(shape.job, cause, remedy, "requirements")


@rule("too-many-jobs", Severity.WARNING, "queue")
def too_many_jobs(subject: Subject) -> Iterator[Problem]:
    """A file queues more jobs than a schedd takes at once.

    The limit is 20,000, unless the site has changed it. A factory makes its jobs little by little.

    Example for --set MAX_JOBS_PER_SUBMISSION=100:
        executable = job.sh
        queue 200
    """
    limit = subject.site.value("MAX_JOBS_PER_SUBMISSION")
    for batch in subject.batches if limit.isdecimal() else ():
        files = (batch.source, *(subject.work.included if batch.source.has_includes else ()))
        is_a_factory = any(file.get("max_idle") or file.get("max_materialize") for file in files)
        if len(batch.jobs) > int(limit) * len(batch.submissions) and not is_a_factory:
            cause = f"A schedd takes at most {limit} jobs at once, unless the site allows more."
            yield at_job(batch.jobs[0], cause, add("max_idle = 1000"), "queue")._replace(job="")


@rule("unsupported-universe", Severity.NOTE, "requirements")
def unsupported_universe(subject: Subject) -> Iterator[Problem]:
    """The job is of the grid or the vm universe.

    No personal pool runs those.

    Example:
        universe = grid
        grid_resource = batch slurm
        executable = job.sh
        queue
    """
    for shape in subject.judgement.shapes:
        if shape.unsupported_universe:
            cause = f"Jobs of the {shape.unsupported_universe} universe cannot be run here."
            yield at_job(
                shape.job, cause, f"To try its program: {write('universe = vanilla')}", "universe"
            )
