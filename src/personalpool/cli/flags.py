"""Flags that several commands share.

A parameter annotated with `Group(function)` stands for that function's flags, and receives what
the function makes of them.
"""

import functools
import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from personalpool.cli.choice import Choice
from personalpool.config import profiles, units
from personalpool.config.options import PoolOptions, parse_settings
from personalpool.layout import Layout, known_pools


@dataclass(frozen=True)
class Group:
    read: Callable[..., Any]


def expand(command: Callable[..., Any]) -> Callable[..., Any]:
    """`command` with each group replaced by its flags, as typer needs to see it."""
    groups: dict[str, tuple[Callable[..., Any], list[str]]] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        group = getattr(parameter.annotation, "__metadata__", [None])[0]
        if isinstance(group, Group):
            read = expand(group.read)
            members = inspect.signature(read).parameters
            groups[name] = (read, list(members))
            parameters += members.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def expanded(**given: Any) -> Any:
        for name, (read, members) in groups.items():
            values = {member: given.pop(member) for member in members}
            given[name] = read(**values)
        return command(**given)

    keywords = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in parameters]
    expanded.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    expanded.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return expanded


def text(metavar: str, help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False, **settings)


def _pool_names(incomplete: str) -> list[str]:
    return [pool.name for pool in known_pools() if pool.name and pool.name.startswith(incomplete)]


def _profile_names(incomplete: str) -> list[str]:
    return [name for name in profiles.names() if name.startswith(incomplete)]


Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show what is being done.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Runtime = Annotated[str | None, text("NAME|DIR", "The HTCondor to run on.")]
Clock = Annotated[str | None, text("N", "Run the daemons' time N times as fast.")]
Foreground = Annotated[
    bool, typer.Option("--foreground", help="Stay until the pool ends, and end it when stopped.")
]


def log_level(verbose: Verbose = False) -> None:
    if verbose:
        logging.basicConfig(format="%(relativeCreated)5.0f ms %(message)s")
        logging.getLogger("personalpool").setLevel(logging.DEBUG)


Logging = Annotated[None, Group(log_level)]


def _choice(
    _: Logging,
    name: Annotated[
        str | None, text("NAME", "The pool's name.", "--name", "-n", autocompletion=_pool_names)
    ] = None,
    directory: Annotated[str | None, text("DIR", "The pool's directory.", "--dir", "-d")] = None,
) -> Choice:
    flagged = name is not None or directory is not None
    return Choice(Layout.locate(directory, name) if flagged else None)


def _machine(
    cpus: Annotated[str | None, text("N", "CPUs to offer; may exceed the hardware.")] = None,
    memory: Annotated[str | None, text("SIZE", "Memory to offer, like 4G.")] = None,
    disk: Annotated[str | None, text("SIZE", "Disk to offer, like 20G.")] = None,
    gpus: Annotated[
        str | None, text("N", "GPUs to offer; missing ones are simulated. Also like 2xA100.")
    ] = None,
    profile: Annotated[
        str | None, text("NAME", "A profile, or a config file.", autocompletion=_profile_names)
    ] = None,
    settings: Annotated[
        list[str] | None, text("KEY=VALUE", "An HTCondor setting. May be repeated.", "--set")
    ] = None,
    config: Annotated[str | None, text("FILE", "An HTCondor config file; wins over --set.")] = None,
    runtime: Runtime = None,
    ttl: Annotated[str | None, text("DURATION", "Stop after this long, like 2h.")] = None,
    job_env: Annotated[
        list[str] | None, text("KEY=VALUE", "A variable for every job. May be repeated.")
    ] = None,
    clock: Clock = None,
    stand_in: Annotated[
        list[str] | None, text("PREFIX=PATH", "Serve such URLs from local files. May be repeated.")
    ] = None,
) -> PoolOptions:
    return PoolOptions(
        cpus=cpus,
        memory=memory,
        disk=disk,
        gpus=gpus,
        profile=profile,
        config=parse_settings(settings) if settings else None,
        raw_config=None if config is None else Path(config),
        runtime=runtime,
        ttl=ttl,
        job_env=parse_settings(job_env) if job_env else None,
        clock=clock,
        stand_ins=parse_settings(stand_in) if stand_in else None,
    )


Pool = Annotated[Choice, Group(_choice)]
Machine = Annotated[PoolOptions, Group(_machine)]


def _with_network(
    options: Machine,
    port: Annotated[str | None, text("PORT", "The pool's port, or a range like 9618-9700.")] = None,
    listen: Annotated[
        str | None, text("ADDRESS", "Let other machines join at this address.")
    ] = None,
) -> PoolOptions:
    return {**options, "port": port, "listen": listen}


def _start_timeout(
    timeout: Annotated[str, text("DURATION", "Give up if not ready by then (60s).")] = "60",
) -> float:
    return units.seconds(timeout, "timeout")


Network = Annotated[PoolOptions, Group(_with_network)]
StartTimeout = Annotated[float, Group(_start_timeout)]
