"""What the pool tells the programs of this package, and what they tell it back."""

from __future__ import annotations

import json
import os
import stat
from collections import namedtuple

FORMAT = 1


class Setup(namedtuple("Setup", "root libexec tools apptainer hidden kept stand_ins")):
    """`hidden` paths are the caller's own, and `kept` ones are needed although they lie in them."""

    @classmethod
    def load(cls, root: str) -> Setup:
        with open(setup_file(root), encoding="utf-8") as file:
            stored = json.load(file)
        return cls(
            root,
            stored["libexec"],
            stored["tools"],
            stored["apptainer"],
            stored["hidden"],
            stored["kept"],
            stored["stand_ins"],
        )

    def to_json(self) -> dict[str, object]:
        return {
            "libexec": self.libexec,
            "tools": self.tools,
            "apptainer": self.apptainer,
            "hidden": self.hidden,
            "kept": self.kept,
            "stand_ins": self.stand_ins,
        }

    @property
    def log_dir(self) -> str:
        """The pool's LOG, as the state file of keeper/record.py has it."""
        with open(os.path.join(self.root, "run", "state.json"), encoding="utf-8") as file:
            return str(json.load(file)["settings"]["LOG"])

    def stand_in_for(self, url: str) -> str | None:
        return stand_in_for(url, self.stand_ins)

    @property
    def mounts(self) -> dict[str, str]:
        """The site's absolute paths that have a stand-in, each with the path to show there."""
        mounts = {}
        for prefix, local in self.stand_ins.items():
            if prefix.startswith("/"):
                copy = working_copy_dir(self.root) + os.path.realpath(local)  # only in a rehearsal
                mounts[prefix.rstrip("/")] = copy if os.path.isdir(copy) else local
        return mounts


def stand_in_for(url: str, stand_ins: dict[str, str]) -> str | None:
    """The local path under the longest prefix that fits. `a:///b` is the same as `a://b`."""
    parts = _parts(url.partition("?")[0])
    for prefix in sorted(stand_ins, key=lambda prefix: len(_parts(prefix)), reverse=True):
        if parts[: len(start := _parts(prefix))] == start and ".." not in parts:
            return os.path.join(stand_ins[prefix], *parts[len(start) :])
    return None


def _parts(url: str) -> list[str]:
    return [part for part in url.split("/") if part]


def no_stand_in(url: str) -> str:
    option = f"--stand-in {url.partition('?')[0]}=PATH"
    return f"{url} has no stand-in. Serve it from a local copy with {option}."


def directory(root: str) -> str:
    return os.path.join(root, "run", "slot")


def working_copy_dir(root: str) -> str:
    """Where a rehearsal keeps its copy of the user's files, each under its absolute path."""
    return os.path.join(root, "view")


def is_placeholder(status: os.stat_result) -> bool:
    """Whether a file of the working copy only stands for the user's, which is not copied yet."""
    return stat.S_ISREG(status.st_mode) and bool(status.st_mode & stat.S_ISVTX)


def setup_file(root: str) -> str:
    return os.path.join(directory(root), "setup.json")


def report_file(root: str, global_job_id: str) -> str:
    """Where the job wrapper says what it saw of a job's last run."""
    return os.path.join(directory(root), "reports", f"{global_job_id.replace('/', '_')}.json")


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")
