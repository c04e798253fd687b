"""Unpacking a tarball that may be damaged or hostile."""

from __future__ import annotations

import os
import shutil
import tarfile
import zlib
from pathlib import Path

from personalpool.errors import RuntimeUnavailableError
from personalpool.install.progress import reporter

SIZE_LIMIT = 5 * 2**30
MEMBER_LIMIT = 200_000


def unpack(archive: Path, target: Path) -> None:
    """Unpack files, directories and links, all of which must stay inside `target`.

    tarfile's own filters are missing from early 3.10 and 3.11 releases, and set no size limit.
    """
    target.mkdir()
    target = target.resolve()
    links: dict[Path, tarfile.TarInfo] = {}
    size = 0
    try:
        with tarfile.open(archive) as tar:
            for number, member in enumerate(tar):
                size += member.size
                if size > SIZE_LIMIT or number > MEMBER_LIMIT:
                    raise _refusal("it unpacks to over 5 GB or 200,000 files")
                reporter.get().step("Unpacking", size)
                path = _inside(target, member.name, member)
                path.parent.mkdir(parents=True, exist_ok=True)
                if member.issym() and os.path.isabs(member.linkname):
                    continue  # official tarballs have some into /etc, which nothing here needs
                if member.issym():
                    links[path] = member  # made last, so that nothing is written through one
                elif member.isdir():
                    path.mkdir(exist_ok=True)
                elif member.islnk():
                    os.link(_inside(target, member.linkname, member), path)
                elif member.isfile() and (content := tar.extractfile(member)):
                    with path.open("wb") as file:
                        shutil.copyfileobj(content, file)
                    path.chmod(0o755 if member.mode & 0o100 else 0o644)
                else:
                    raise _refusal(f"{member.name!r} is a device or a pipe")
        for path, member in links.items():
            if os.path.lexists(path):
                raise _refusal(f"{member.name!r} is a link through which files could escape")
            path.symlink_to(member.linkname)
    except (
        *(tarfile.TarError, EOFError, zlib.error),
        *(FileExistsError, FileNotFoundError, NotADirectoryError, IsADirectoryError),
    ) as error:
        problem = str(error).splitlines()[0].rstrip(":")
        raise _refusal(f"it is damaged or no tar archive ({problem})") from None
    for path, member in links.items():
        if not Path(os.path.realpath(path)).is_relative_to(target):
            raise _refusal(f"the link {member.name!r} escapes its directory")


def _inside(target: Path, name: str, member: tarfile.TarInfo) -> Path:
    if os.path.isabs(name) or ".." in Path(name).parts:
        raise _refusal(f"the member {member.name!r} escapes its directory")
    return target / name


def _refusal(why: str) -> RuntimeUnavailableError:
    return RuntimeUnavailableError(
        f"The archive was refused: {why}.", remedy="Get an official HTCondor tarball again."
    )
