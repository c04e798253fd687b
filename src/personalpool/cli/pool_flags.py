"""The flags that describe a pool: one line for each keyword of `PoolOptions`.

`machines` and `shared` have none. They come from a TOML profile.
"""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, NamedTuple, cast

from personalpool.cli import flags
from personalpool.spec import profiles
from personalpool.spec.checks import parse_settings
from personalpool.spec.pool_spec import PoolOptions


class Flag(NamedTuple):
    name: str
    metavar: str
    help: str
    read: Callable[[Any], object] = str  # makes the keyword's value
    repeats: bool = False
    choices: Callable[[], list[str]] = list  # for the shell's completion


def _pairs(name: str, metavar: str, help: str) -> Flag:
    return Flag(name, metavar, f"{help} May be repeated.", parse_settings, repeats=True)


_OF_ANY_POOL = {
    "cpus": Flag("--cpus", "N", "CPUs to offer; may exceed the hardware."),
    "memory": Flag("--memory", "SIZE", "Memory to offer, like 4G."),
    "disk": Flag("--disk", "SIZE", "Disk to offer, like 20G."),
    "gpus": Flag("--gpus", "N", "GPUs to offer; missing ones are simulated. Also like 2xA100."),
    "profile": Flag("--profile", "NAME", "A profile, or a profile's file.", choices=profiles.names),
    "config": _pairs("--set", "KEY=VALUE", "An HTCondor setting."),
    "raw_config": Flag("--config", "FILE", "An HTCondor config file; wins over --set.", Path),
    "runtime": Flag("--runtime", "NAME|DIR", "The HTCondor to run on."),
    "ttl": Flag("--ttl", "DURATION", "Stop after this long, like 2h."),
    "job_env": _pairs("--job-env", "KEY=VALUE", "A variable for every job."),
    "clock": Flag("--clock", "N", "Run the daemons' time N times as fast."),
    "stand_ins": _pairs(
        "--stand-in", "PREFIX=PATH", "Serve a site's URLs or paths from local files."
    ),
}
# Neither a worker nor a rehearsal takes these.
_OF_A_WHOLE_POOL = {
    "port": Flag("--port", "PORT", "The pool's port, or a range like 9618-9700."),
    "listen": Flag("--listen", "ADDRESS", "Let other machines join at this address."),
    "schedds": Flag("--schedd", "NAME", "A named schedd. May be repeated.", list, repeats=True),
    "tokens": Flag("--token", "NAME", "A token service. May be repeated.", list, repeats=True),
}


def _parameter(keyword: str, flag: Flag) -> inspect.Parameter:
    def complete(incomplete: str) -> list[str]:
        return [choice for choice in flag.choices() if choice.startswith(incomplete)]

    completion = complete if flag.choices is not list else None
    option = flags.text(flag.metavar, flag.help, flag.name, autocompletion=completion)
    kind = list[str] | None if flag.repeats else str | None
    return inspect.Parameter(
        keyword, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )


def _group(table: dict[str, Flag], without: Collection[str] = ()) -> flags.Group:
    def read(**given: Any) -> PoolOptions:
        values = {
            key: table[key].read(value) for key, value in given.items() if value not in (None, [])
        }
        return cast(PoolOptions, values)

    parameters = [
        _parameter(keyword, flag) for keyword, flag in table.items() if keyword not in without
    ]
    vars(read)["__signature__"] = inspect.Signature(parameters)
    return flags.Group(read)


Machine = Annotated[PoolOptions, _group(_OF_ANY_POOL)]
Worker = Annotated[PoolOptions, _group(_OF_ANY_POOL, without=["clock"])]  # it keeps real time
# A check starts no daemon and no job.
Check = Annotated[PoolOptions, _group(_OF_ANY_POOL, without=["ttl", "clock", "job_env"])]
WholePool = Annotated[PoolOptions, _group(_OF_ANY_POOL | _OF_A_WHOLE_POOL)]
