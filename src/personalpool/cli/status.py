"""`status` and `ls`."""

import contextlib
import os
import time
from pathlib import Path
from typing import Annotated

import typer

from personalpool import PersonalPool, PersonalPoolState, PoolStatus, list_pools
from personalpool.cli import console, flags, picture, terminal
from personalpool.spec import units
from personalpool.state import RUNNING

_NOT_RUNNING, _UNHEALTHY = 3, 4  # exit statuses
_BLOCK_BYTES = 512


def status(
    choice: flags.Pool,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    json: flags.Json = False,
) -> None:
    """Show a pool's daemons, resources and jobs.

    Exits 0 if it is ready, 3 if it is not running, and 4 if it is failed, degraded or in between.

    \b
      pool status --watch
      pool status --json | jq .jobs.held
    """
    pool = choice.open()
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(pool, json)
        return
    now = pool.status()
    if json:
        console.print_json(now.as_dict())
    else:
        terminal.show(picture.picture(now))
    if not now.healthy:
        at_rest = now.state not in (*RUNNING, PersonalPoolState.FAILED)
        raise typer.Exit(_NOT_RUNNING if at_rest else _UNHEALTHY)


def _watch(pool: PersonalPool, json: bool) -> None:
    with terminal.redrawing() as draw:
        while True:
            if json:
                console.print_json(pool.status().as_dict(), one_line=True)
            else:
                draw(picture.picture(pool.status()))
            time.sleep(1)


def ls(choice: flags.Pool, json: flags.Json = False) -> None:
    """List the pools, or with --name or --dir just one.

    \b
      pool ls --json | jq -r '.[].name'
    """
    if choice.flagged is None:
        found = list_pools()
    else:
        found = [choice.open().status()] if choice.flagged.root.exists() else []
    if json:
        console.print_json([each.as_dict() | {"disk_bytes": _disk_use(each.dir)} for each in found])
    elif found:
        headings = ("NAME", "STATE", "UPTIME", "SLOTS", "JOBS", "DISK")
        terminal.show(terminal.table(headings, [_row(each) for each in found]))
    else:
        console.say("There are no pools. `pool up` starts one.")


def _row(pool: PoolStatus) -> tuple[object, ...]:
    cpus = sum(slot.cpus for slot in pool.slots)
    return (
        pool.name or pool.dir,
        picture.state(pool),
        "-" if pool.uptime_seconds is None else units.format_duration(pool.uptime_seconds),
        f"{len(pool.slots)} ({cpus} cpus)" if pool.slots else "-",
        picture.job_counts(pool) or "-",
        units.format_size(_disk_use(pool.dir) / 2**20),
    )


def _disk_use(directory: Path) -> int:
    total = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(parent, name)).st_blocks * _BLOCK_BYTES
    return total
