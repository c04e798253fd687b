"""`rehearse`."""

import logging
from collections.abc import Iterator
from typing import Annotated

import typer

from personalpool import Finding, Rehearsal
from personalpool import rehearse as run_rehearsal
from personalpool.cli import console, flags, pool_flags
from personalpool.htcondor.ids import abbreviate
from personalpool.spec import units

_MOST_FINDINGS = 20


def rehearse(
    file: Annotated[str, typer.Argument(help="A submit file or a DAG.", show_default=False)],
    _: flags.Logging,
    options: pool_flags.Machine,
    as_json: flags.Json = False,
    keep: Annotated[bool, typer.Option("--keep", help="Keep the pool's directory.")] = False,
    timeout: Annotated[str | None, flags.text("DURATION", "Give up after this long.")] = None,
) -> None:
    """Learn here what would fail at a site.

    The work really runs, on a throw-away pool that behaves like the site. The exit status is 0 if
    it would succeed there, and 1 if not.

    \b
      pool rehearse fit.sub --profile ospool --stand-in osdf:///ospool/me=data
    """
    logging.getLogger(
        "personalpool.jobs.submit.send"
    ).disabled = True  # the verdict has its warnings
    report = run_rehearsal(file, timeout=timeout, keep=keep, **options)
    if as_json:
        console.print_json(report.to_json())
    else:
        print(console.plain("\n".join(_lines(file, report))))
    raise typer.Exit(0 if report.passed else 1)


def _lines(file: str, report: Rehearsal) -> Iterator[str]:
    yield f"{file} would {'succeed' if report.passed else 'fail'} at {report.profile}."
    yield from _listed("Finding", report.findings)
    yield from _listed("Warning", report.warnings)
    size = units.format_size
    for it in report.usage if report.passed else ():
        yield f"\n{it.file}, {units.counted(it.jobs, 'job')}:"
        for what, used, requested, enough in (
            ("memory", it.memory_mb, it.requested_memory_mb, it.suggested_memory_mb),
            ("disk", it.disk_mb, it.requested_disk_mb, it.suggested_disk_mb),
        ):
            suggestion = f"Suggested: request_{what} = {enough}MB"
            yield f"  {what}: used {size(used)}, requested {size(requested)}. {suggestion}"
    yield "\nNot checked:"
    yield from (f"  {line}" for line in report.unchecked)
    if report.directory:
        yield f"\nThe pool's directory is kept: {report.directory}"


def _listed(label: str, findings: list[Finding]) -> Iterator[str]:
    for finding in findings[:_MOST_FINDINGS]:
        jobs = f", job {abbreviate(finding.ids, 3)}" if finding.ids else ""
        yield f"\n{label} ({finding.kind}{jobs}): {finding}"
    if len(findings) > _MOST_FINDINGS:
        yield f"\n{len(findings) - _MOST_FINDINGS} more are in the output of --json."
