"""What a rehearsal tells the seal, and the attempts that the seal reports back."""

from __future__ import annotations

import contextlib
import json
import os
from typing import NamedTuple

# The kinds of attempt.
REFUSED_WRITE = "refused-write"
REDIRECTED_WRITE = "redirected-write"  # to a real path, which changed the working copy instead
CONNECTION = "connection"
UNSUPPORTED = "unsupported"  # something that would have worked without the seal

DNS_PORT = 53
# What is in these is this machine's, and not the user's. They are never copied.
SYSTEM_DIRECTORIES = (
    "/usr",
    "/etc",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/proc",
    "/sys",
    "/nix",
)


class Attempt(NamedTuple):
    kind: str
    target: str
    program: str
    job: str  # a GlobalJobId. Empty for a program that no starter runs, such as a DAG's script.


class SealPlan(NamedTuple):
    """All of its paths are real ones, with no link in them."""

    root: str  # the pool's directory
    private: list[str]  # the user's directories in which the work may write. It gets a copy.
    direct: list[str]  # directories that are never copied, such as the system's
    stand_ins: dict[str, str]  # each absolute path of the site's, with the local one
    dags: list[str]  # the files of their real runs are left out of the copy
    left_out: list[str]  # and so are these
    network: bool  # whether the work's programs may connect to anything
    curl_plugin: str  # HTCondor's program that may always download

    @classmethod
    def load(cls, root: str) -> SealPlan:
        with open(os.path.join(directory(root), "plan.json"), encoding="utf-8") as file:
            return cls(**json.load(file))

    def save(self) -> None:
        for folder in (temp_dir(self.root), listeners_dir(self.root)):
            os.makedirs(folder, exist_ok=True)
        with open(os.path.join(directory(self.root), "plan.json"), "w", encoding="utf-8") as file:
            json.dump(self._asdict(), file)


def is_the_systems(path: str) -> bool:
    return "/".join(path.split("/", 2)[:2]) in SYSTEM_DIRECTORIES


def directory(root: str) -> str:
    return os.path.join(root, "run", "seal")


def temp_dir(root: str) -> str:
    """The TMPDIR of the programs that run on the access point."""
    return os.path.join(directory(root), "tmp")


def listeners_dir(root: str) -> str:
    """Has a file for each socket on which a sealed process has listened, named by its inode."""
    return os.path.join(directory(root), "listeners")


def uploads_dir(root: str) -> str:
    """Holds what jobs sent to a URL, under its scheme, host and path."""
    return os.path.join(directory(root), "uploads")


def attempts_file(root: str) -> str:
    return os.path.join(directory(root), "attempts.jsonl")


def add_attempt(root: str, attempt: Attempt) -> None:
    with open(attempts_file(root), "a", encoding="utf-8") as file:
        file.write(json.dumps(attempt) + "\n")


def read_attempts(root: str) -> list[Attempt]:
    with contextlib.suppress(FileNotFoundError), open(attempts_file(root), "rb") as file:
        return [Attempt(*json.loads(line)) for line in file if line.endswith(b"\n")]
    return []
