"""A pool's status as a person sees it."""

from __future__ import annotations

import sys
from collections.abc import Callable

from rich.console import Group
from rich.table import Table
from rich.text import Text

from personalpool import PoolStatus
from personalpool.cli import console, terminal
from personalpool.cli.console import plain
from personalpool.spec import units
from personalpool.state import RUNNING, PersonalPoolState
from personalpool.store.layout import Layout

_MOST_REASONS = 5
_JOB_STYLES = {"running": "green", "held": "red", "unmatchable": "yellow", "stuck": "red"}


def state(status: PoolStatus) -> tuple[str, str]:
    """The word for the pool's state, and the style in which to show it."""
    if status.state is PersonalPoolState.READY:
        return ("ready", "bold green") if status.healthy else ("degraded", "bold yellow")
    if status.state is PersonalPoolState.FAILED:
        return "failed", "bold red"
    if status.state in RUNNING:
        return status.state.name.lower(), "yellow"
    return "stopped" if status.state is PersonalPoolState.STOPPED else "not running", "dim"


def job_counts(status: PoolStatus) -> str:
    return ", ".join(f"{n} {name}" for name, n in status.jobs.items() if n and name != "total")


def picture(status: PoolStatus) -> Group:
    layout = Layout(status.dir)
    facts = []
    if status.uptime_seconds is not None:
        facts += [f"up {units.format_duration(status.uptime_seconds)}"]
        facts += [f"HTCondor {status.condor_version}"]
    if status.address:
        role = {"pool": "", "head": "head at ", "worker": "worker of "}[status.role]
        facts.append(role + status.address)
    if status.restarts:
        facts.append(units.counted(status.restarts, "restart"))
    title = Text.assemble((plain(status.name or status.dir), "bold"), "  ", state(status))
    title.append("  " + ", ".join(facts), "dim")

    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for problem in status.problems:
        grid.add_row("Problem", Text(plain(problem), "red"))
    if status.reason and not status.problems and status.state not in RUNNING:
        grid.add_row("Reason", Text(plain(status.reason)))
    if status.daemons:
        names = (
            Text(plain(d.name), "green") if d.running else Text(f"{plain(d.name)} (down)", "red")
            for d in status.daemons
        )
        grid.add_row("Daemons", Text(" ").join(names))
    if workers := sorted({slot.worker for slot in status.slots if slot.worker}):
        grid.add_row("Workers", Text(plain(" ".join(workers))))
    resources: list[tuple[str, str, str, Callable[[int], str]]] = [
        ("CPUs", "cpus_used", "cpus", str),
        ("Memory", "memory_used_mb", "memory_mb", units.format_size),
        ("GPUs", "gpus_used", "gpus", str),
    ]
    for label, *amounts, spell in resources:
        used, total = (sum(getattr(slot, name) for slot in status.slots) for name in amounts)
        if total:
            grid.add_row(label, _bar(used / total).append(f"  {spell(used)} of {spell(total)}"))
    if status.state in RUNNING or status.jobs["total"]:
        counts = Text(job_counts(status) or "none")
        for word, style in _JOB_STYLES.items():
            counts.highlight_regex(rf"\d+ {word}", style)
        grid.add_row("Jobs", counts)
    for group in status.stuck[:_MOST_REASONS]:
        unlisted = group.count - len(group.ids)
        more = f" and {unlisted} more" if unlisted else ""
        which = (f"{', '.join(group.ids)}{more} {group.status}: ", _JOB_STYLES[group.status])
        grid.add_row("", Text.assemble(which, plain(group.reason)))
    if rest := status.stuck[_MOST_REASONS:]:
        jobs = sum(group.count for group in rest)
        grid.add_row("", Text(f"{jobs} more, for {len(rest)} other reasons; --json has them all"))
    if status.problems:
        grid.add_row("More", Text(plain(layout.command("logs --problems"))))
    if status.state not in RUNNING:
        grid.add_row("Start", Text(plain(layout.command("up"))))
    return Group(title, grid)


def _bar(fraction: float) -> Text:
    width = max(8, min(24, terminal.rich().width - 34))
    filled = min(width, max(round(fraction * width), fraction > 0))
    full, empty = "█░" if console.is_terminal() and sys.stdout.encoding.lower() == "utf-8" else "#."
    return Text.assemble((full * filled, "cyan"), (empty * (width - filled), "dim"))
