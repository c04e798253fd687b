"""The public surface. A line of public.txt is a promise: add lines, and never change one."""

import dataclasses
import enum
import inspect
from pathlib import Path

import typer

import personalpool
from personalpool import pytest_plugin, status
from personalpool.cli.app import app


def python_names():
    nested = (status.Daemon, status.Slot, status.Stuck)
    for cls in (*(getattr(personalpool, name) for name in personalpool.__all__), *nested):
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


def surface(pytestconfig):
    yield from python_names()
    yield from flags(typer.main.get_command(app), "pool")
    yield from (f"fixture {name}" for name in vars(pytest_plugin) if name.startswith("personal_"))
    yield from (f"option {name}" for name in vars(pytestconfig.option) if "personal_pool" in name)


def test_the_public_names_are_the_promised_ones(pytestconfig):
    promised = Path(__file__).with_name("public.txt").read_text().splitlines()
    assert set(surface(pytestconfig)) == set(promised)
