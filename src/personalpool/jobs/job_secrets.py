"""Where the secrets of a pool's jobs are to be learnt."""

from __future__ import annotations

import contextlib
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from personalpool.htcondor.ads import Ad
from personalpool.jobs.masking import Secrets, is_secret_name, split_words
from personalpool.system import environ

ATTRIBUTES = ("Environment", "Env", "Arguments", "Args", "JobDescription")

# What this process has given to commands' jobs. No ad holds it, and its file ends with the job.
_given_to_commands: set[tuple[str, str]] = set()


class Given(NamedTuple):
    """What a job was given, as its ad has it."""

    environment: str
    old_environment: str  # in the old syntax
    arguments: str
    description: str

    @classmethod
    def from_ad(cls, ad: Ad) -> Given:
        return cls(
            sys.intern(ad.text("Environment")),  # with getenv, many jobs have the same large one
            sys.intern(ad.text("Env")),
            ad.text("Arguments") or ad.text("Args"),
            ad.text("JobDescription"),
        )


def remember(variables: Mapping[str, str]) -> None:
    """Have later reports of this process mask the secrets among a command's variables."""
    _given_to_commands.update(
        (name, value) for name, value in variables.items() if is_secret_name(name) or "@" in value
    )


def learn(jobs: Sequence[Given], pools_environment: str) -> Secrets:
    """With those of this process's own environment, which a command's job inherits."""
    secrets = Secrets()
    variables = {*environ.current().items(), *_given_to_commands.copy()}
    for environment in {pools_environment.strip('"'), *(job.environment for job in jobs)}:
        variables.update(_pairs(split_words(environment)))
    for environment in {job.old_environment for job in jobs}:
        variables.update(_pairs(environment.split(";")))
    for name, value in variables:
        secrets.learn_variables({name: value})
    for arguments in {job.arguments for job in jobs}:
        secrets.learn_arguments(split_words(arguments))
    for description in {job.description for job in jobs}:
        secrets.learn_text(description)
        with contextlib.suppress(ValueError):  # it was cut inside quotes
            secrets.learn_arguments(shlex.split(description))
    return secrets


def _pairs(assignments: Iterable[str]) -> Iterable[tuple[str, str]]:
    return (assignment.partition("=")[::2] for assignment in assignments)
