"""Sending a command's input files with it, and bringing back the files that it made."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from personalpool import checksums
from personalpool.errors import JobError, OptionError


def stage(inputs: Iterable[str | os.PathLike[str]], cwd: Path, target: Path) -> dict[Path, str]:
    """Lay the inputs out under `target` as links. Returns a digest of each file.

    A path below `cwd` keeps its place. Any other arrives under its last name.
    """
    digests = {}
    target.mkdir(parents=True)
    for given in inputs:
        source = Path(os.path.normpath(cwd / given))
        place = source.relative_to(cwd) if source.is_relative_to(cwd) else Path(source.name)
        try:
            for file in _files(source):
                name = place / file.relative_to(source)
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                if name in digests and (target / name).readlink() != file:
                    what = f"Two inputs would both arrive as {name}."
                    raise OptionError(what, remedy="Rename one, or send their directories.")
                if name not in digests:
                    digests[name] = checksums.sha256(file)
                    (target / name).symlink_to(file)
            if source.is_dir():
                (target / place).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            what = f"The input {error.filename or source} cannot be read: {error.strerror}."
            raise OptionError(what, remedy="Check the path.") from None
    return digests


def collect(returned: Path, cwd: Path, digests: dict[Path, str]) -> None:
    """Move new and changed files to `cwd`. An input that the job left alone is not touched."""
    for file in _files(returned) if returned.is_dir() else ():
        name = file.relative_to(returned)
        if name not in digests or digests[name] != checksums.sha256(file):
            try:
                (cwd / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, cwd / name)
            except OSError as error:
                raise JobError(
                    f"The job ended, but {cwd / name} cannot be written: {error.strerror}.",
                    remedy=f"Its files are in {returned}.",
                ) from None


def _files(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        path.stat()
        yield from [path] if path.is_file() else []
    for parent, _, names in os.walk(path):
        yield from filter(Path.is_file, (Path(parent, name) for name in names))
