"""`runtime install`, `list`, `path` and `remove`."""

from typing import Annotated

import typer

from personalpool.cli import console, flags
from personalpool.errors import RuntimeUnavailableError


def _names(incomplete: str) -> list[str]:
    from personalpool.runtime import cache

    return [entry.name for entry in cache.entries() if entry.name.startswith(incomplete)]


def install(
    _: flags.Logging,
    suite: Annotated[str | None, flags.text("SUITE", "From this apt suite, like unstable.")] = None,
    version: Annotated[str | None, flags.text("X", "An official release, like 25.0.3.")] = None,
    origin: Annotated[str | None, flags.text("FILE|URL", "From this tarball.", "--from")] = None,
    sha256: Annotated[str | None, flags.text("HEX", "The tarball's checksum.")] = None,
) -> None:
    """Install an HTCondor into the cache, and print its name. The first pool does so by itself.

    \b
      pool runtime install --suite unstable
      pool runtime install --from condor.tar.gz
    """
    from personalpool.runtime import find
    from personalpool.runtime.install import install as fetch

    entry = fetch(suite=suite, version=version, origin=origin, sha256=sha256)
    console.say(f"HTCondor {entry.version} is installed in {entry.directory}.")
    if entry.runtime != find.unchosen():
        console.say(f"To use it: --runtime {entry.name}, or {find.VARIABLE}={entry.name}")
    print(entry.name)


def list_(_: flags.Logging, json: flags.Json = False) -> None:
    """List the installed runtimes, and mark the one that a new pool gets.

    \b
      pool runtime list --json
    """
    from personalpool.runtime import cache, find

    found = [(entry.name, entry.version, entry.source, entry.runtime) for entry in cache.entries()]
    if system := find.installed():
        found.insert(0, ("system", system.version, "this machine", system))
    try:
        default = find.existing()
    except RuntimeUnavailableError as error:
        console.error(error)
        default = None
    rows = [
        {"name": n, "version": v, "source": s, "path": str(each.root), "default": each == default}
        for n, v, s, each in found
    ]
    if json:
        console.print_json(rows)
    elif rows:
        cells = [[*list(row.values())[:4], "*" * bool(row["default"])] for row in rows]
        console.print_table(("NAME", "VERSION", "SOURCE", "PATH", "DEFAULT"), cells)
    else:
        console.say("No runtime is installed. `pool runtime install` gets one.")


def path(
    layout: flags.Pool,
    runtime: Annotated[
        str | None, typer.Argument(help="By default the pool's own.", autocompletion=_names)
    ] = None,
) -> None:
    """Print the directory that holds HTCondor's bin/ and sbin/.

    \b
      ls "$(pool runtime path)/bin"
    """
    from personalpool.lifecycle import directory
    from personalpool.runtime import find

    print(find.find(runtime, directory.remembered_runtime(layout)).root)


def remove(
    _: flags.Logging,
    runtime: Annotated[
        str | None, typer.Argument(help="Needed if there are several.", autocompletion=_names)
    ] = None,
) -> None:
    """Delete a runtime from the cache, unless a pool is running on it.

    \b
      pool runtime remove 25
    """
    from personalpool import processes
    from personalpool.lifecycle import directory
    from personalpool.runtime import cache

    entries = cache.entries()
    entry = cache.lookup(runtime) if runtime else entries[0] if len(entries) == 1 else None
    if entry is None:
        raise RuntimeUnavailableError(
            f"There is no runtime {runtime!r} in the cache."
            if runtime
            else "Name the runtime to remove.",
            remedy=f"Installed: {', '.join(each.name for each in entries) or 'none'}.",
        )
    if masters := processes.masters_from(str(entry.directory)):
        raise RuntimeUnavailableError(
            f"The runtime {entry.name} is in use, and was not removed.",
            [f"condor_master, pid {master.pid}" for master in masters],
            "Stop those pools first. `pool ls` shows the named ones.",
        )
    cache.remove(entry)
    console.say(f"The runtime {entry.name} is removed.")
    for pool in directory.known_pools():
        if str(entry.runtime.root) == directory.remembered_runtime(pool):
            console.say(f"At its next start, {pool.label} gets the default runtime instead.")
