"""Flags that several commands share.

A parameter annotated with `Group(function)` stands for that function's flags, and receives what
the function makes of them.
"""

import functools
import inspect
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from personalpool.cli.choice import Choice
from personalpool.spec import units
from personalpool.store.layout import Layout, known_pools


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


Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Show what is being done.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Runtime = Annotated[str | None, text("NAME|DIR", "The HTCondor to run on.")]
Schedd = Annotated[str | None, text("NAME", "One of the pool's named schedds.", "--schedd")]
Ids = Annotated[
    list[str] | None, typer.Argument(metavar="[ID]...", help="Like 12.0, 12 or ap2#12.0.")
]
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


Pool = Annotated[Choice, Group(_choice)]


def _start_timeout(
    timeout: Annotated[str, text("DURATION", "Give up if not ready by then (60s).")] = "60",
) -> float:
    return units.seconds(timeout, "timeout")


StartTimeout = Annotated[float, Group(_start_timeout)]
