"""Reading the daemons' logs: merged in time order, from a given point, and across rotation."""

from __future__ import annotations

import contextlib
import heapq
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from personalpool.errors import ConfigError, OptionError
from personalpool.keeper.settings import Settings
from personalpool.store.layout import DAEMON_NAMES
from personalpool.system.waiting import Deadline

Offsets = dict[str, list[int]]  # file name: [inode, size]

_DAEMONS = {
    "Sched": "schedd",
    "Start": "startd",
    "SharedPort": "shared_port",
    "Proc": "procd",
    "Cred": "credd",
}
_FILE = re.compile(r"([A-Za-z]+)Log(?:@[\w-]+)?(\.[\w-]+)?")
_STAMP = re.compile(r"(\d\d)/(\d\d)/(\d\d) (\d\d:\d\d:\d\d)(\.\d+)? ?:? ?(?:\(pid:\d+\) )?")
_PROBLEM = re.compile(
    r"ERROR|EXCEPT|DENIED|FAILED|[Ff]ailed to|[Cc]an(not|'t) |bind failed|died (due to|of)"
    r"|\) exited with status [1-9]|master exited|Caught signal|going into Hold|No space left"
)
# What a healthy pool logs.
_HARMLESS = re.compile(
    r"Daemon Log is logging|\.update\.ad|Failed to open /proc/|cgroup|condor_gpu_utilization"
    r"|Can't find address for negotiator|Failed to send RESCHEDULE|Can't open directory \"/dev"
    r"|ERROR in transform \w+ : *$|SharedPortEndpoint|/proc/\d+|no match found"
    r"|ToE tag| 0 failed to load|DockerAPI::detect|DOCKER_NETWORK_NAME|Incoming datagram"
    r" improperly sized"
    r"|can't find resource with ClaimId|No family with the given PID"
    # What our own probes cause, when one gives up or comes too early.
    r"|Can't receive command request from|GET_JOB_CONNECT_INFO failed"
)


@dataclass(frozen=True)
class LogRecord:
    """One line of a daemon's log."""

    time: str  # 2026-12-25 07:22:07.976, which sorts
    daemon: str
    file: str
    text: str

    @property
    def is_problem(self) -> bool:
        """Whether it tells of an error or a crash."""
        return bool(_PROBLEM.search(self.text)) and not _HARMLESS.search(self.text)

    def __str__(self) -> str:
        return f"log/{self.file}: {self.text}"


def select(log_dir: Path, daemon: str | None, settings: Settings) -> LogReader:
    """A reader of one daemon's log, or of all, from the beginning."""
    if daemon is None:
        return LogReader(log_dir, {})
    name = daemon.lower().removeprefix("condor_")
    parts = {
        word.lower(): [
            settings.name(other) for other in settings.daemons if word in _words(settings, other)
        ]
        for key in settings.daemons
        for word in _words(settings, key)
    }
    if name in parts:
        return LogReader(log_dir, {}, parts[name])
    known = sorted({*files(log_dir).values(), *DAEMON_NAMES, *parts})
    if name not in known:
        remedy = f"Choose from {', '.join(known)}."
        raise OptionError(f"There is no log of {daemon!r}.", remedy=remedy)
    own = settings.log_file(name.upper())
    if own and name not in files(log_dir).values() and os.path.exists(own):
        what = f"The config sends the log of the {name} to {own}."
        raise ConfigError(what, remedy=f"Read that file, or leave {name.upper()}_LOG out.")
    return LogReader(log_dir, {}, [name])


def _words(settings: Settings, daemon: str) -> set[str]:
    return {settings.name(daemon), settings.kind(daemon)} - {""}


def part_of(file: str) -> str:
    """The named schedd or machine whose log this is, or an empty string."""
    return file.partition("@")[2].partition(".")[0]


def files(log_dir: Path) -> dict[Path, str]:
    """Each current log, and the daemon that writes it."""
    found = {}
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        for name in filter(None, map(_FILE.fullmatch, sorted(os.listdir(log_dir)))):
            if name[2] not in (".old", ".lock"):
                found[log_dir / name[0]] = _DAEMONS.get(name[1], name[1].lower())
    return found


def offsets(log_dir: Path) -> Offsets:
    """The present end of each log."""
    ends = {}
    for path in files(log_dir):
        with contextlib.suppress(FileNotFoundError):
            stat = path.stat()
            ends[path.name] = [stat.st_ino, stat.st_size]
    return ends


class LogReader:
    """Each `read` returns the whole lines that were written since the last.

    `daemons` may also hold the names of parts.
    """

    def __init__(
        self, log_dir: Path, since: Mapping[str, Sequence[int]], daemons: Iterable[str] = ()
    ) -> None:
        self._dir = log_dir
        self._offsets = {name: list(offset) for name, offset in since.items()}
        self._daemons = set(daemons)

    def read(self) -> list[LogRecord]:
        logs = [
            _parse(self._new_text(path), daemon, path.name)
            for path, daemon in files(self._dir).items()
            # The procd's log is a dump of process tables: it is shown only on request.
            if self._daemons & {daemon, part_of(path.name)}
            or not (self._daemons or daemon == "procd")
        ]
        return list(heapq.merge(*logs, key=lambda line: line.time))

    def follow(self) -> Iterator[LogRecord]:
        for _ in Deadline(None).ticks(0.1):
            yield from self.read()

    def _new_text(self, path: Path) -> str:
        inode, position = self._offsets.get(path.name, (0, 0))
        with contextlib.ExitStack() as stack:
            parts = []
            for part in (path, f"{path}.old"):  # newest first, so that a rotation loses nothing
                with contextlib.suppress(OSError):
                    file = stack.enter_context(open(part, "rb"))
                    parts.append((os.fstat(file.fileno()), file))
            unread = {}
            for stat, file in parts:
                known = stat.st_ino == inode and stat.st_size >= position
                unread[stat.st_ino] = (file, position if known else 0)
                if known:
                    break
            text = b""
            for inode, (file, position) in reversed(unread.items()):
                file.seek(position)
                whole = b"".join(file.read().rpartition(b"\n")[:2])
                self._offsets[path.name] = [inode, position + len(whole)]
                text += whole
        return text.decode(errors="replace")


def _parse(text: str, daemon: str, file: str) -> list[LogRecord]:
    lines, time = [], ""
    for line in text.split("\n"):
        if stamp := _STAMP.match(line):
            month, day, year, clock, fraction = stamp.groups()
            time, line = f"20{year}-{month}-{day} {clock}{fraction or '.000'}", line[stamp.end() :]
        if line.strip():
            lines.append(LogRecord(time, daemon, file, line))
    return lines
