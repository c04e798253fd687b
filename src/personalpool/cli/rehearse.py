"""`check`, `rehearse` and `capture`."""

import contextlib
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

import personalpool
from personalpool import Finding, OptionError, PersonalPool, Rehearsal
from personalpool.cli import console, flags, pool_flags, progress
from personalpool.jobs.handle import debug_advice
from personalpool.sites.check.rules import RULES
from personalpool.sites.findings import first_line
from personalpool.spec import textfile, units
from personalpool.spec.checks import parse_settings
from personalpool.workfiles.text import shown

_MOST_FINDINGS = 20
_EXIT_CODES = {"pass": 0, "unknown": 3, "fail": 1}  # from the best to the worst
Queue = Annotated[str | None, flags.text("TEXT", "Takes the place of the file's queue statement.")]
Ignore = Annotated[
    list[str] | None, flags.text("RULE", "Drop this rule's findings. May be repeated.")
]


def check(
    _: flags.Logging,
    options: pool_flags.Check,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="FILE... [KEY=VALUE]...", show_default=False)
    ] = None,
    ignore: Ignore = None,
    rules: Annotated[
        bool, typer.Option("--rules", help="List the rules, and check nothing.")
    ] = False,
    as_json: flags.Json = False,
    queue: Queue = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit 1 for a warning too.")] = False,
    run_commands: Annotated[
        bool, typer.Option("--run-commands", help="Let `queue from CMD |` and includes run CMD.")
    ] = False,
) -> None:
    """Find what is wrong with submit files and DAGs, without running them.

    The exit status is 0 if nothing was found, 1 if the work would fail at the site, and 3 if it
    could not be checked.

    \b
      pool check fit.sub --profile chtc
    """
    if rules:
        for rule in RULES.values():
            print(f"{rule.name:28} {rule.severity.value:8} {rule.summary}")
        return
    words = words or []
    pairs = [word for word in words if re.match(r"\+?[\w.]+=", word) and not Path(word).exists()]
    if not (files := [word for word in words if word not in pairs]):
        raise OptionError("There is no file to check.", remedy="Name a submit file or a DAG.")
    macros = parse_settings(pairs)
    with contextlib.closing(progress.JobCounter("Checking", "nodes are checked")) as counter:
        reports = [
            personalpool.check(
                file, macros=macros, queue=queue, run_commands=run_commands,
                ignore=_names(ignore), on_progress=counter.show, **options,
            )
            for file in files
        ]  # fmt: skip
    if as_json:
        data = [
            report.to_json() | {"file": file} for file, report in zip(files, reports, strict=True)
        ]
        console.print_json(data if files[1:] else data[0])
    else:
        texts = (
            "\n".join(_lines(*each, has_run=False)) for each in zip(files, reports, strict=True)
        )
        print(console.plain("\n\n".join(texts)))
    verdicts = ("fail" if strict and report.warnings else report.verdict for report in reports)
    raise typer.Exit(_EXIT_CODES[max(verdicts, key=list(_EXIT_CODES).index)])


def rehearse(
    file: Annotated[str, typer.Argument(help="A submit file or a DAG.", show_default=False)],
    _: flags.Logging,
    options: pool_flags.Machine,
    macros: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", show_default=False)
    ] = None,
    as_json: flags.Json = False,
    queue: Queue = None,
    ignore: Ignore = None,
    sample: Annotated[int | None, flags.text("N", "Run only N jobs of each submit file.")] = None,
    out: Annotated[
        str | None, flags.text("DIR", "Put the outputs here, and not in rehearsals/.")
    ] = None,
    page: Annotated[
        str | None, flags.text("FILE", "Write a page of the jobs and findings.", "--report")
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Keep the pool's directory.")] = False,
    network: Annotated[
        bool, typer.Option("--network", help="Let the work's programs use the network.")
    ] = False,
    unsealed: Annotated[
        bool, typer.Option("--unsealed", help="Let the work change real files and use the network.")
    ] = False,
    evict: Annotated[
        str | None, flags.text("AFTER", "Evict each job once, when it has run for this long.")
    ] = None,
    timeout: Annotated[str | None, flags.text("DURATION", "Give up after this long.")] = None,
) -> None:
    """Learn here what would fail at a site.

    The work is checked, and then really runs on a throw-away pool that behaves like the site. The
    exit status is 0 if it would succeed there, 1 if it would fail, and 3 if that is not known.

    \b
      pool rehearse fit.sub --profile ospool --sample 3 --stand-in osdf:///ospool/me=data
    """
    logging.getLogger("personalpool.jobs.submit.send").disabled = True  # the check has its warnings
    with contextlib.closing(progress.JobCounter()) as counter:
        report = personalpool.rehearse(
            file, timeout=timeout, keep=keep, macros=parse_settings(macros or []), queue=queue,
            sample=sample, out=out, report=page, network=network, sealed=not unsealed,
            evict=evict, ignore=_names(ignore), on_progress=counter.show, **options,
        )  # fmt: skip
    if as_json:
        console.print_json(report.to_json())
    else:
        print(console.plain("\n".join([*_lines(file, report, has_run=True), *_way_in(report)])))
    raise typer.Exit(_EXIT_CODES[report.verdict])


def capture(
    _: flags.Logging,
    output: Annotated[
        str | None, flags.text("FILE", "The profile to write.", "--output", "-o")
    ] = None,
    attribute: Annotated[
        list[str] | None,
        flags.text("NAME", "Also copy this attribute of machines. May be repeated."),
    ] = None,
    schedd: Annotated[str | None, flags.text("NAME", "Another schedd than this machine's.")] = None,
) -> None:
    """On an access point, write a profile of its pool.

    It only reads, with the HTCondor tools on PATH. Without -o, the profile is printed.

    \b
      pool capture -o twin.toml
    """
    from personalpool.sites.capture import capturing

    if output and not output.lower().endswith(".toml"):
        raise OptionError(f"{output} would not be read as TOML.", remedy="End its name in .toml.")
    text, left_out = capturing.capture(attribute or (), schedd)
    if not output:
        print(text, end="")
        return
    textfile.write(output, text)
    console.say(
        "\n  ".join(
            [f"Wrote {output}. Read it before you share it. Left out or replaced:", *left_out]
        )
    )


def _names(rules: list[str] | None) -> list[str]:
    return [name for text in rules or () for name in text.split(",")]


def _lines(file: str, report: Rehearsal, *, has_run: bool) -> Iterator[str]:
    if report.passed and not has_run and report.warnings:
        yield f"{file} has {units.counted(len(report.warnings), 'warning')}."
    elif report.passed and not has_run:
        yield f"No problem found in {file}."
    else:
        yield first_line(report, file)
    yield from _listed("Finding", [each for each in report.findings if not each.lack])
    yield from _listed("Unknown", [each for each in report.findings if each.lack])
    yield from _listed("Warning", report.warnings)
    if has_run:
        yield from _results(report)
        yield from _observations(report)
        yield from _files(report)
    if report.unchecked:
        yield "\nNot checked:"
        yield from (f"  {line}" for line in report.unchecked)
    if report.directory:
        yield f"\nThe pool's directory is kept: {report.directory}"


def _way_in(report: Rehearsal) -> Iterator[str]:
    if report.directory and report.counts["failed"]:
        yield from filter(None, [debug_advice(PersonalPool.open(report.directory).jobs())])
    elif report.counts["failed"]:
        yield "\nWith --keep, `pool debug` can open a shell in a new sandbox of a job that failed."


def _results(report: Rehearsal) -> Iterator[str]:
    from personalpool.sites.rehearse import usage  # which a check has no need to load

    if lines := list(usage.lines(report)):
        yield "\n" + "\n".join(lines)


def _observations(report: Rehearsal) -> Iterator[str]:
    if report.observations:
        yield "\nObserved:"
    yield from (f"  {line}" for line in report.observations[:_MOST_FINDINGS])
    if len(report.observations) > _MOST_FINDINGS:
        yield f"  and {len(report.observations) - _MOST_FINDINGS} more, which --json lists"


def _files(report: Rehearsal) -> Iterator[str]:
    if report.out:
        yield f"\nThe outputs are in {shown(report.out)}."
    yield from _pairs("These files were kept, and the rehearsal's own are beside them", report.kept)
    yield from _pairs("A real run would change these files of yours", report.would_change)


def _pairs(heading: str, pairs: dict[str, str]) -> Iterator[str]:
    if pairs:
        yield f"\n{heading}:"
    yield from (f"  {left}: {right}" for left, right in list(pairs.items())[:_MOST_FINDINGS])
    if len(pairs) > _MOST_FINDINGS:
        yield f"  and {len(pairs) - _MOST_FINDINGS} more, which --json lists"


def _listed(label: str, findings: list[Finding]) -> Iterator[str]:
    for finding in findings[:_MOST_FINDINGS]:
        yield f"\n{label} ({finding.rule or finding.kind}): {finding}"
    if len(findings) > _MOST_FINDINGS:
        yield f"\n{len(findings) - _MOST_FINDINGS} more are in the output of --json."
