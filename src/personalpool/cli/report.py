"""`report`."""

import csv
import gc
import shutil
import sys
from typing import Annotated

import typer

from personalpool import OptionError
from personalpool.cli import console, flags
from personalpool.report import COLUMNS

# A spreadsheet takes text that begins with one of these for a formula.
_FORMULA = ("=", "+", "-", "@", "\t", "\r")


def report(
    choice: flags.Pool,
    ids: flags.Ids = None,
    schedd: flags.Schedd = None,
    as_json: flags.Json = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    html: Annotated[str | None, flags.text("FILE", "Write a page that needs no network.")] = None,
) -> None:
    """Show what jobs did: their failures, times, memory and disk.

    Without ids, it covers every job that the pool knows. The pool need not be running.

    \b
      pool report
      pool report 12 --html sweep.html
    """
    if as_json and as_csv:
        raise OptionError("--json and --csv exclude each other.", remedy="Give one.")
    gc.disable()  # a report frees none of its many objects, so collecting would only cost time
    found = choice.open().jobs(*ids or (), schedd=schedd).report()
    if html is not None:
        found.write_html(html)
        console.say(f"Wrote {html}.")
    if as_json:
        console.print_json(found.rows)
    elif as_csv:
        writer = csv.writer(sys.stdout)
        writer.writerow(COLUMNS)
        writer.writerows([_cell(row[key]) for key in COLUMNS] for row in found.rows)
    elif not html:
        width = shutil.get_terminal_size().columns if console.is_terminal() else 200
        for line in map(console.plain, str(found).split("\n")):
            print(line if len(line) <= width else line[: width - 3] + "...")


def _cell(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(_FORMULA) else value
