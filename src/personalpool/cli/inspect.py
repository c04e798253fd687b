"""`status`, `ls`, `logs` and `config`."""

import contextlib
import dataclasses
import time
from typing import TYPE_CHECKING, Annotated

import typer

from personalpool.cli import console, flags
from personalpool.config import units
from personalpool.errors import ConfigKeyError, NotRunningError, OptionError, PoolError
from personalpool.layout import DEFAULT_NAME, Layout
from personalpool.state import RUNNING, PersonalPoolState

if TYPE_CHECKING:
    from personalpool.lifecycle.view import View
    from personalpool.status import PoolStatus


def _look(layout: Layout, *, explain: bool = True) -> "PoolStatus":
    from personalpool import status
    from personalpool.lifecycle.view import observe

    return status.of(observe(layout), explain=explain)


def status(
    layout: flags.Pool,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Keep it up to date.")] = False,
    json: flags.Json = False,
) -> None:
    """Show a pool's daemons, resources and jobs.

    Exits 0 if it is ready, 3 if it is not running, and 4 if it is failed, degraded or in between.

    \b
      pool status --watch
      pool status --json | jq .jobs.held
    """
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(layout, json)
        return
    now = _look(layout)
    if json:
        console.print_json(now.as_dict())
    else:
        from personalpool.cli.picture import picture

        console.show(picture(now, layout))
    if not now.healthy:
        raise typer.Exit(4 if now.state in (*RUNNING, PersonalPoolState.FAILED) else 3)


def _watch(layout: Layout, json: bool) -> None:
    from rich.live import Live

    from personalpool.cli.picture import picture

    in_place = console.is_terminal() and not json
    with (
        Live(console=console.rich(), auto_refresh=False, redirect_stdout=False)
        if in_place
        else contextlib.nullcontext() as live
    ):
        while True:
            now = _look(layout)
            if live:
                live.update(picture(now, layout), refresh=True)
            elif json:
                console.print_json(now.as_dict(), one_line=True)
            else:
                console.show(picture(now, layout))
                print(flush=True)
            time.sleep(1)


def ls(layout: flags.Pool, json: flags.Json = False) -> None:
    """List the pools, or with --name or --dir just one.

    \b
      pool ls --json | jq -r '.[].name'
    """
    from concurrent.futures import ThreadPoolExecutor

    from personalpool.lifecycle import directory

    def row(pool: Layout) -> tuple["PoolStatus", int] | None:
        try:
            return _look(pool, explain=json), directory.disk_use(pool)
        except PoolError as error:  # one bad directory must not hide the others
            console.error(error)
            return None

    pools = directory.known_pools() if layout.name == DEFAULT_NAME else [layout]
    with ThreadPoolExecutor(4) as threads:
        found = list(filter(None, threads.map(row, [p for p in pools if p.root.exists()])))
    if json:
        console.print_json([each.as_dict() | {"disk_bytes": disk} for each, disk in found])
    elif not found:
        console.say("There are no pools. `pool up` starts one.")
    else:
        from personalpool.cli import picture

        rows = [
            (
                each.name or each.dir,
                picture.state(each),
                "-" if each.uptime_seconds is None else units.format_duration(each.uptime_seconds),
                f"{len(each.slots)} ({sum(s.cpus for s in each.slots)} cpus)"
                if each.slots
                else "-",
                picture.job_counts(each) or "-",
                units.format_size(disk / 2**20),
            )
            for each, disk in found
        ]
        console.print_table(("NAME", "STATE", "UPTIME", "SLOTS", "JOBS", "DISK"), rows)


def _existing(layout: Layout) -> "View":
    from personalpool.lifecycle.view import observe

    if not layout.config_file.exists():
        what = f"{layout.subject} has never been started."
        raise NotRunningError(what, remedy=f"Run `{layout.command('up')}`, or see `pool ls`.")
    return observe(layout)


def _daemon_names(incomplete: str) -> list[str]:
    names = ("master", "collector", "negotiator", "schedd", "shadow", "startd", "starter", "keeper")
    return [name for name in names if name.startswith(incomplete)]


def logs(
    layout: flags.Pool,
    daemon: Annotated[
        str | None,
        typer.Argument(help="Such as schedd; all by default.", autocompletion=_daemon_names),
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    problems: Annotated[bool, typer.Option("--problems", help="Only errors and crashes.")] = False,
) -> None:
    """Show the daemons' logs, merged in time order.

    \b
      pool logs --problems
      pool logs schedd -f
    """
    from personalpool.lifecycle import logs

    view = _existing(layout)
    daemons = [daemon.lower().removeprefix("condor_")] if daemon else []
    known = sorted({*logs.files(view.log_dir).values(), *_daemon_names("")})
    if daemons and daemons[0] not in known:
        raise OptionError(
            f"There is no log of {daemon!r}.", remedy=f"Choose from {', '.join(known)}."
        )
    reader = logs.Reader(view.log_dir, {}, daemons)
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            lines = [line for line in reader.read() if line.is_problem or not problems]
            text = "".join(f"{line.time} {line.daemon:10} {line.text}\n" for line in lines)
            print(console.plain(text), end="", flush=True)
            if not follow:
                break
            time.sleep(0.1)
    if problems and not (follow or lines):
        console.say("The logs show no problems.")


def config(
    layout: flags.Pool,
    key: Annotated[
        str | None, typer.Argument(help="One setting; by default all of the pool's.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Also HTCondor's defaults.")] = False,
    json: flags.Json = False,
) -> None:
    """Show the effective settings, and which layer set each.

    \b
      pool config NUM_CPUS
    """
    from personalpool.lifecycle import settings

    found = settings.effective(_existing(layout).tools)
    if key:
        found = [setting for setting in found if setting.key.upper() == key.upper()]
        if not found:
            raise ConfigKeyError(
                f"{key} has no value.", remedy="`pool config --all` lists them all."
            )
    elif not everything:
        found = [setting for setting in found if setting.layer != settings.BUILT_IN]
    if json:
        console.print_json([dataclasses.asdict(setting) for setting in found])
    else:
        for setting in found:
            print(console.plain(f"{setting.key} = {setting.value}  # {setting.layer}"))
