"""The job that a starter is about to run, as its command line and environment describe it."""

from __future__ import annotations

import contextlib
import os
import re
import signal

from personalpool.slot.setup import is_within

# Nothing is there. A rehearsal's watcher begins a job's record when it sees a look at this path.
ABOUT_TO_START = "/proc/self/personalpool-job"
# The attribute that makes a job a visit of `pool debug`. It names the visit's folder.
VISIT = "PersonalPoolVisit"
NO_VISIT = f"{VISIT} is undefined"  # as a constraint


class CannotStartError(Exception):
    """The job cannot start. The message has the cause and the remedy."""


class MissingDependencyError(CannotStartError):
    """This machine lacks something that the site has."""


class StandInError(MissingDependencyError):
    """The job's image is a URL that no local file serves."""


class StartingJob:
    def __init__(self, argv: list[str]) -> None:
        self.argv = argv
        self.prefix: list[str] = []  # a program that runs `argv` in its turn
        self.streams: list[int] = []  # in place of the starter's stdin, stdout and stderr
        with open("/proc/self/environ", "rb") as file:  # as it was before Python added to it
            pairs = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
        self.env = {name: value for name, _, value in pairs if name}
        self.scratch = self.outside(self.env.get("_CONDOR_SCRATCH_DIR", os.getcwd()))
        self._ads = {name: self._read_ad(f"_CONDOR_{name}_AD") for name in ("JOB", "MACHINE")}

    def outside(self, path: str) -> str:
        """The path on this machine for one that the starter gave for inside a container."""
        for flag, bind in zip(self.argv, self.argv[1:], strict=False):
            source, _, target = bind.rpartition(":")
            if flag == "-B" and source and "-W" in self.argv and is_within(path, target):
                return source + path.removeprefix(target)
        return path

    def _read_ad(self, variable: str) -> dict[str, str]:
        with open(self.outside(self.env[variable]), errors="surrogateescape") as file:
            lines = (line.rstrip("\n").partition(" = ") for line in file)
            return {name.lower(): value for name, _, value in lines}

    def text(self, name: str, ad: str = "JOB") -> str:
        value = self._ads[ad].get(name.lower(), "")
        return value[1:-1].replace('\\"', '"') if value.startswith('"') else value

    def number(self, name: str, ad: str = "JOB") -> int:
        """The attribute's value, or 0 if that is not a plain number."""
        value = self.text(name, ad)
        return int(float(value)) if re.fullmatch(r"\d+(\.\d*)?", value) else 0

    @property
    def id(self) -> str:
        return self.text("GlobalJobId")

    def execute(self) -> None:
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        if self.streams:
            self._take_streams()
        argv = [*self.prefix, *self.argv]
        os.execve(argv[0], argv, self.env)

    def _take_streams(self) -> None:
        for number, stream in enumerate(self.streams):
            os.dup2(stream, number)
            os.close(stream)
        with contextlib.suppress(PermissionError):  # the starter has given it a session already
            os.setsid()
        if os.isatty(0):  # the first terminal that a session's leader opens controls the session
            os.close(os.open(os.ttyname(0), os.O_RDWR))
