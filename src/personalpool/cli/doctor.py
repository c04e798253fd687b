"""`doctor`."""

import dataclasses

import typer
from rich.text import Text

from personalpool import checkup
from personalpool.cli import console, flags, terminal

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red"}
_LEVEL_WIDTH, _CHECK_WIDTH = 8, 12


def doctor(choice: flags.Pool, runtime: flags.Runtime = None, json: flags.Json = False) -> None:
    """Check this machine, then run a real job. Exits 1 if a check fails.

    The job runs on the pool if that is up, and otherwise on a throw-away one.

    \b
      pool doctor
    """
    report = []
    for check, finding in checkup.run(choice.layout, runtime):
        report.append({"check": check, **dataclasses.asdict(finding)})
        if not json:
            text = console.plain(f"{finding.what}\n{finding.remedy}".strip())
            line = Text.assemble(
                (finding.level.ljust(_LEVEL_WIDTH), _STYLES[finding.level]),
                check.ljust(_CHECK_WIDTH),
                text.replace("\n", "\n" + " " * (_LEVEL_WIDTH + _CHECK_WIDTH)),
            )
            terminal.rich().print(line, soft_wrap=True)
    if json:
        console.print_json(report)
    if any(finding["level"] == "failed" for finding in report):
        raise typer.Exit(1)
