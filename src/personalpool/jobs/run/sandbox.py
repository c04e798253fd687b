"""Sending a command's input files with it, and bringing back the files that it made."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from personalpool.errors import JobError, OptionError
from personalpool.jobs.run import relay
from personalpool.system import checksums, shortages

log = logging.getLogger(__name__)


@dataclass
class Inputs:
    """What was sent, by its path in the sandbox."""

    digests: dict[Path, str] = field(default_factory=dict)
    # HTCondor carries neither of these, so the job makes them.
    links: dict[Path, str] = field(default_factory=dict)  # that lead nowhere, or in a circle
    fifos: set[Path] = field(default_factory=set)


def link_inputs(inputs: Iterable[str | os.PathLike[str]], cwd: Path, target: Path) -> Inputs:
    """Lay the inputs out under `target`, as links to their files. Links among them are followed.

    A path below `cwd` keeps its place. Any other arrives under its last name.
    """
    linked = Inputs()

    def add(source: Path, name: Path, above: tuple[Path, ...]) -> None:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_file():
            if name not in linked.digests:
                linked.digests[name] = checksums.sha256(source)
                (target / name).symlink_to(source)
            elif (target / name).readlink() != source:
                what = f"Two inputs would both arrive as {name}."
                raise OptionError(what, remedy="Rename one, or send their directories.")
        elif source.is_dir() and source.resolve() not in above:
            (target / name).mkdir(exist_ok=True)
            if source.resolve() != target.resolve():  # the pool may be among the inputs
                for entry in source.iterdir():
                    add(entry, name / entry.name, (*above, source.resolve()))
        elif source.is_symlink():
            linked.links[name] = os.readlink(source)
        elif source.is_fifo():
            linked.fifos.add(name)
        else:
            log.warning("The input %s is a socket or a device, which cannot be sent.", source)

    target.mkdir(parents=True)
    for given in inputs:
        source = Path(os.path.normpath(cwd / given))
        try:
            source.stat()
            name = source.relative_to(cwd) if source.is_relative_to(cwd) else Path(source.name)
            with shortages.explained(f"The input {source} cannot be read"):
                add(source, name, ())
        except OSError as error:
            if str(error.filename2 or error.filename).startswith(str(target)):
                raise  # the pool's own directory is at fault
            what = f"The input {error.filename or source} cannot be read: {error.strerror}."
            raise OptionError(what, remedy="Check the path.") from None
    return linked


def collect(folder: Path, cwd: Path, sent: Inputs) -> None:
    """Move what is new or changed to `cwd`. An input that the job left alone is not touched."""
    returned = folder / relay.WORK
    try:
        for parent, _, files in os.walk(returned):
            place = Path(parent).relative_to(returned)
            (cwd / place).mkdir(exist_ok=True)
            for name in (place / file for file in files):
                if name not in sent.digests or sent.digests[name] != checksums.sha256(
                    returned / name
                ):
                    shutil.move(returned / name, cwd / name)
        _make_specials(folder / relay.SPECIALS, cwd, sent)
    except OSError as error:
        with contextlib.suppress(OSError):  # under this name, they outlive a temporary pool
            returned = returned.rename(folder / "results")
        raise JobError(
            f"The job ended, but {error.filename2 or error.filename} cannot be written:"
            f" {error.strerror}.",
            remedy=f"Its files are in {returned}.",
        ) from None


def _make_specials(listing: Path, cwd: Path, sent: Inputs) -> None:
    fields = listing.read_bytes().split(b"\0") if listing.exists() else []
    made_links: set[Path] = set()
    for kind, raw_name, target in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
        name = Path(os.fsdecode(raw_name))
        path = cwd / name
        # The list comes from a worker, which may choose only what lands in the job's directory.
        if name.is_absolute() or ".." in name.parts or made_links.intersection(name.parents):
            continue
        if kind == relay.LINK and sent.links.get(name) != os.fsdecode(target):
            if path.is_symlink() or not path.is_dir():
                path.unlink(missing_ok=True)
            path.symlink_to(os.fsdecode(target))
            made_links.add(name)
        elif kind == relay.FIFO and not (name in sent.fifos or os.path.lexists(path)):
            os.mkfifo(path)
