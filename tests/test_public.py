"""The public surface. A line of public.txt is a promise: add lines, and never change one."""

import dataclasses
import enum
import inspect
import json
import typing
from pathlib import Path

import pytest
import typer

import personalpool
from personalpool import pytest_plugin
from personalpool.cli.app import build
from personalpool.install import cache

from support import write


def python_names():
    for name in personalpool.__all__:
        cls = getattr(personalpool, name)
        if inspect.isfunction(cls):
            yield from signatures(cls)
            continue
        if not inspect.isclass(cls):
            yield from (f"literal {name}: {value}" for value in typing.get_args(cls))
            continue
        bases = [base.__name__ for base in cls.__bases__ if base is not object]
        yield f"class {cls.__name__}({', '.join(bases)})"
        fields = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        own = cls.__members__ if issubclass(cls, enum.Enum) else vars(cls)
        for name in {*own, *(field.name for field in fields)}:
            member = getattr(cls, name, None)
            built_by_users = cls in (personalpool.PersonalPool, personalpool.SetCondorConfig)
            if not name.startswith("_") or (name == "__init__" and built_by_users):
                yield f"{cls.__name__}.{name}"
                if inspect.isroutine(member):
                    yield from (f"{cls.__name__}.{name}({p})" for p in parameters(member))


def signatures(function):
    """The present one, and the promised ones to which it has only added."""
    own, start = list(parameters(function)), f"{function.__name__}("
    yield f"{start}{', '.join(own)})"
    for line in promised():
        if line.startswith(start) and set(line[len(start) : -1].split(", ")) <= set(own):
            yield line


def parameters(function):
    found = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for number, parameter in enumerate(found):
        place = f"{number}: " if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else ""
        yield place + str(parameter.replace(annotation=parameter.empty))


def flags(command, path):
    yield path
    for parameter in command.params:
        yield from (f"{path} {flag}" for flag in parameter.opts if flag.startswith("-"))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from flags(subcommand, f"{path} {name}")


def attributes():
    """Those that only an instance has."""
    for made in (
        personalpool.PersonalPool(use_config=False),
        personalpool.SetCondorConfig("file"),
        personalpool.PoolError("what"),
    ):
        yield from (f"{type(made).__name__}.{name}" for name in vars(made) if name[0] != "_")


def json_keys(value, path):
    for item in value if isinstance(value, list) else [value]:
        for key, inner in item.items() if isinstance(item, dict) else ():
            yield f"{path}.{key}"
            yield from json_keys(inner, f"{path}.{key}")


def promised():
    return set(Path(__file__).with_name("public.txt").read_text().splitlines())


def surface(pytestconfig):
    yield from attributes()
    yield from python_names()
    yield from flags(typer.main.get_command(build()), "pool")
    yield from (f"fixture {name}" for name in vars(pytest_plugin) if name.startswith("personal_"))
    yield from (f"option {name}" for name in vars(pytestconfig.option) if "personal_pool" in name)


def test_the_public_names_are_the_promised_ones(pytestconfig):
    names = {line for line in promised() if not line.startswith("json ")}
    assert set(surface(pytestconfig)) == names


def test_check_refuses_an_option_that_only_a_running_pool_would_notice():
    with pytest.raises(personalpool.OptionError, match="Leave out ttl"):
        personalpool.check(write("job.sub", "executable = /bin/true\nqueue\n"), ttl="1h")


def test_the_json_keys_are_the_promised_ones(cli, runtime):
    cli("up", "--listen", "127.0.0.1")
    cli("invite", "lab1")
    cli("submit", write("job.sub", "executable = /bin/true\nhold = true\nqueue\n"))
    marker = {"format": 1, "version": runtime.version, "source": "", "installed_at": 1}
    write(cache.directory() / "any/runtime.json", json.dumps(marker))
    found = set()
    for command in ("status", "up", "ls", "config", "workers", "doctor", "runtime list", "jobs"):
        found.update(json_keys(cli.json(*command.split()), f"json {command}: "))
    assert found == {line for line in promised() if line.startswith("json ")}
