"""The files that a job wrote only on the way to its results. Nothing here does I/O."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field

from personalpool.seal import record
from personalpool.seal.record import Record

_BUILD_TOOL = re.compile(r"(.+-)?(as|ld(\.\w+)?|ar|ranlib|cc1(plus)?|f951|javac|install)")


@dataclass
class _Redirections:
    """The files that a shell has just opened for as many commands, which begin in any order."""

    files: int = 0
    commands: set[int] = field(default_factory=set)


def find(one: Record, results: set[str]) -> set[str]:
    """What it built or ran, and what went into one of `results` by any number of steps."""
    used = set(one.targets(record.RAN))
    builders: set[int] = set()
    writers: dict[str, list[tuple[int, _Redirections]]] = {}
    read_again: dict[int, set[str]] = {}
    latest: dict[int, _Redirections] = {}  # by shell
    shells: dict[int, int] = {}  # by command
    for program, verb, target in one.actions:
        if verb == record.RAN and _BUILD_TOOL.fullmatch(os.path.basename(target)):
            builders.add(program)
        elif verb == record.READ and target in writers:
            read_again.setdefault(program, set()).add(target)
            if os.path.isabs(target):  # scratch space, such as /tmp
                used.add(target)
        elif verb == record.WROTE:
            redirections = latest.setdefault(program, _Redirections())
            redirections.files += 1
            writers.setdefault(target, []).append((program, redirections))
            if program in builders:
                used.add(target)
        elif verb == record.STARTED and program in latest:
            latest[program].commands.add(int(target))
            shells[int(target)] = program
            if len(latest[program].commands) == latest[program].files:
                del latest[program]
        elif verb == record.EXITED and program in shells:
            waiting = latest.get(shells[program])
            if waiting and program in waiting.commands:  # so the next command has other files
                del latest[shells[program]]

    wanted = [*results, *(path for program in builders for path in read_again.pop(program, ()))]
    while wanted:
        used.add(path := wanted.pop())
        for program, redirections in writers.pop(path, ()):
            for writer in (program, *redirections.commands):
                wanted += read_again.pop(writer, ())
    return used
