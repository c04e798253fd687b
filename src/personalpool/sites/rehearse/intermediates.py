"""The files that a job wrote only on the way to its results. Nothing here does I/O."""

from __future__ import annotations

import os
import re

from personalpool.seal import record
from personalpool.seal.record import Record

_BUILD_TOOL = re.compile(r"(.+-)?(as|ld(\.\w+)?|ar|ranlib|cc1(plus)?|f951|javac|install)")


def find(one: Record, results: set[str]) -> set[str]:
    """What it built or ran, and what went into one of `results` by any number of steps."""
    used = set(one.targets(record.RAN))
    builders: set[int] = set()
    # Files are named by their paths, and pipes by their numbers.
    writers: dict[str, list[int]] = {}
    sources: dict[int, list[str]] = {}
    for program, verb, target in one.actions:
        if verb == record.RAN and _BUILD_TOOL.fullmatch(os.path.basename(target)):
            builders.add(program)
        elif verb in (record.WROTE, record.REDIRECTED):
            writers.setdefault(target, []).append(program)
            if program in builders:
                used.add(target)
        elif verb == record.READ and target in writers:
            sources.setdefault(program, []).append(target)
            if os.path.isabs(target):  # scratch space, such as /tmp
                used.add(target)
        elif verb == record.PIPED_OUT:
            writers.setdefault(f"pipe:{target}", []).append(program)
        elif verb == record.PIPED_IN:
            sources.setdefault(program, []).append(f"pipe:{target}")

    wanted = [*results, *(each for program in builders for each in sources.pop(program, ()))]
    while wanted:
        used.add(name := wanted.pop())
        for program in writers.pop(name, ()):
            wanted += sources.pop(program, ())
    return used
