"""The state of a job: files that it wrote in one sandbox, and looked for in the next."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from personalpool.seal.record import FOUND, MISSED, RAN, READ, REMOVED, WROTE, Record
from personalpool.slot.setup import is_within

_LOOKS = (MISSED, FOUND, READ)
# These look at a path only because they are about to write it.
_FILE_TOOLS = {
    *("cp", "mv", "ln", "mkdir", "install", "rsync", "as", "ld"),
    *("tar", "zip", "unzip", "gzip", "gunzip", "bzip2", "xz", "zstd"),
}
_NOT_STATE = re.compile(
    r"(^|/)(__pycache__|\.cache|\.config|\.personalpool)(/|$)|^_condor_|^/(proc|sys|dev(?!/shm/))/"
)


@dataclass(frozen=True)
class _Step:
    program: tuple[int, int]  # the numbers of the start and of the program
    name: str  # of the program
    verb: str
    path: str


@dataclass
class State:
    """A directory's name ends in a slash."""

    found: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    # All that it found is older than all that it lost, and it never brought any of that up to
    # date. Such a file may say that a step is done, or only that the job has begun.
    has_only_markers: bool = False


def written(records: Iterable[Record]) -> list[str]:
    """The files that these starts wrote and left, without caches and directories."""
    left: dict[str, None] = {}
    directories: set[str] = set()
    just_removed = ""  # a rename removes one name, and at once writes another
    for step in _steps(records):
        if step.verb == WROTE:
            moved = []
            if just_removed in directories:
                moved = [path for path in left if is_within(path, just_removed)]
            for path in moved:
                del left[path]
            paths = [step.path + path.removeprefix(just_removed) for path in moved] or [step.path]
            left.update(dict.fromkeys(paths))
            directories.update(each for path in paths for each in _directories_of(path))
            if step.name == "mkdir":
                directories.add(step.path)
        just_removed = step.path if step.verb == REMOVED else ""
        left.pop(just_removed, None)
    return [path for path in left if path not in directories and not _NOT_STATE.search(path)]


def present(records: list[Record]) -> list[str]:
    """The paths that are known to have been there at the end."""
    last_verbs = {step.path: step.verb for step in _steps(records)}
    seen = [path for path, verb in last_verbs.items() if verb not in (MISSED, REMOVED)]
    return [*seen, *written(records)]


def compare(before: list[Record], after: list[Record], is_kept: Callable[[str], bool]) -> State:
    """`is_kept` says whether a file outlasts the eviction, for where the records cannot show it."""
    # A directory that is still empty looks like a file.
    filled_later = {each for path in written(after) for each in _directories_of(path)}
    files = dict.fromkeys(path for path in written(before) if path not in filled_later)
    first_verbs: dict[str, str] = {}
    for step in _steps(before):
        first_verbs.setdefault(step.path, step.verb)
    steps = list(_without_preparations(list(_steps(after))))
    by_path: dict[str, list[_Step]] = {}
    for step in steps:
        if step.path in files:
            by_path.setdefault(step.path, []).append(step)

    state = State()
    for path, own in by_path.items():
        if not _looks_for_it(own):
            continue
        # What the job finds may be an input that was sent anew, a file that it has just touched,
        # or one that only this machine still has.
        may_be_another = (
            first_verbs.get(path) in (FOUND, READ) or own[0].verb == WROTE or os.path.isabs(path)
        )
        is_there = own[0].verb != MISSED and (not may_be_another or is_kept(path))
        (state.found if is_there else state.lost).append(path)

    directories = {directory: path for path in files for directory in _directories_of(path)}
    explained = {each for path in (*state.found, *state.lost) for each in _directories_of(path)}
    for directory in _searched(steps, directories.keys() - explained):
        if first_verbs.get(directory) not in (FOUND, READ):  # or else it is an input
            is_there = is_kept(directories[directory])
            (state.found if is_there else state.lost).append(f"{directory}/")

    if state.found and state.lost:
        older = _written_before(state.lost, files)
        state.has_only_markers = all(
            path in older and not {READ, WROTE} <= {step.verb for step in by_path[path]}
            for path in state.found
        )
    return state


def _written_before(paths: Iterable[str], files: Iterable[str]) -> set[str]:
    """`files` are in the order of their first writing. `paths` may be their directories."""
    names = {path.removesuffix("/") for path in paths}
    return set(
        itertools.takewhile(lambda file: names.isdisjoint([file, *_directories_of(file)]), files)
    )


def tested(records: list[Record]) -> set[str]:
    """The paths that these starts missed, so that an empty file there could mislead them."""
    steps = _without_preparations(list(_steps(records)))
    return {step.path for step in steps if step.verb == MISSED and step.name != "touch"}


def _steps(records: Iterable[Record]) -> Iterator[_Step]:
    for number, record in enumerate(records):
        names: dict[int, str] = {}
        for program, verb, target in record.actions:
            if verb == RAN:
                names[program] = os.path.basename(target)
            elif verb in (*_LOOKS, WROTE, REMOVED):
                yield _Step((number, program), names.get(program, ""), verb, target)


def _directories_of(path: str) -> Iterator[str]:
    while (path := os.path.dirname(path)).strip("/"):
        yield path


def _without_preparations(steps: list[_Step]) -> Iterator[_Step]:
    """`cp a b` looks for both, but wants only `a`."""
    last_writes = {
        (step.program, path): number
        for number, step in enumerate(steps)
        if step.verb == WROTE
        for path in (step.path, *_directories_of(step.path))
    }
    for number, step in enumerate(steps):
        writes_it_later = last_writes.get((step.program, step.path), -1) > number
        prepares = step.name == "rm" or (step.name in _FILE_TOOLS and writes_it_later)
        if not (step.verb in _LOOKS and prepares):
            yield step


def _looks_for_it(steps: list[_Step]) -> bool:
    """Whether these steps, all on one file, make use of what it held before, or would."""
    verbs = [step.verb for step in steps if step.name != "touch"]
    for verb in verbs:
        if verb != FOUND:
            return verb in (MISSED, READ)
    return bool(verbs)  # to be there is all that a marker like step1.done has to do


def _searched(steps: list[_Step], directories: set[str]) -> list[str]:
    """Those of the directories that the job listed, or missed, before it wrote anything in them."""
    searched: dict[str, None] = {}
    filled: set[str] = set()
    # Programs and libraries are loaded between a test for a directory and the `mkdir`.
    near = [step for step in steps if not os.path.isabs(step.path) or step.path in directories]
    for step, following in zip(near, near[1:] + near[-1:], strict=True):
        if step.verb == WROTE:
            filled.update(_directories_of(step.path))
        elif step.path in directories and step.path not in filled:
            makes_it = following.verb == WROTE and is_within(step.path, following.path)
            if step.verb == READ or (step.verb == MISSED and not makes_it):
                searched[step.path] = None
    return list(searched)
