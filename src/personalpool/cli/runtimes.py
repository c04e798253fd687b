"""`runtime install`, `list`, `path` and `remove`."""

from typing import Annotated

import typer

from personalpool.cli import console, flags, terminal
from personalpool.errors import RuntimeUnavailableError
from personalpool.install import faketime, find, host, runtimes, sources
from personalpool.install.fetch import install as fetch


def _names(incomplete: str) -> list[str]:
    return [each.name for each in runtimes.available() if each.name.startswith(incomplete)]


def install(
    _: flags.Logging,
    suite: Annotated[str | None, flags.text("SUITE", "From this apt suite, like unstable.")] = None,
    version: Annotated[str | None, flags.text("X", "An official release, like 25.0.3.")] = None,
    origin: Annotated[str | None, flags.text("FILE|URL", "From this tarball.", "--from")] = None,
    sha256: Annotated[str | None, flags.text("HEX", "The tarball's checksum.")] = None,
) -> None:
    """Install an HTCondor into the cache, and print its name. The first pool does so by itself.

    It also fetches libfaketime, so that the fast clock works later without a network.

    \b
      pool runtime install --suite unstable
      pool runtime install --from condor.tar.gz
    """
    entry = fetch(suite=suite, version=version, origin=origin, sha256=sha256)
    console.say(f"HTCondor {entry.version} is installed in {entry.directory}.")
    if entry.runtime != sources.at_hand():
        console.say(f"To use it: --runtime {entry.name}, or {host.RUNTIME_VARIABLE}={entry.name}")
    try:
        faketime.find()
    except RuntimeUnavailableError as error:
        console.say(f"{error}\nEverything else works without it.", "yellow")
    print(entry.name)


def list_(_: flags.Logging, json: flags.Json = False) -> None:
    """List the installed runtimes, and mark the one that a new pool gets.

    \b
      pool runtime list --json
    """
    try:
        default = find.default()
    except RuntimeUnavailableError as error:
        console.error(error)
        default = None
    rows = [
        {
            "name": each.name,
            "version": each.version,
            "source": each.source,
            "path": str(each.runtime.root),
            "default": each.runtime == default,
        }
        for each in runtimes.available()
    ]
    if json:
        console.print_json(rows)
    elif rows:
        cells = [list((row | {"default": "*" if row["default"] else ""}).values()) for row in rows]
        terminal.show(terminal.table(("NAME", "VERSION", "SOURCE", "PATH", "DEFAULT"), cells))
    else:
        console.say("No runtime is installed. `pool runtime install` gets one.")


def path(
    choice: flags.Pool,
    runtime: Annotated[
        str | None, typer.Argument(help="By default the pool's own.", autocompletion=_names)
    ] = None,
) -> None:
    """Print the directory that holds HTCondor's bin/ and sbin/.

    \b
      ls "$(pool runtime path)/bin"
    """
    print(runtimes.chosen_for(choice.layout, runtime).root)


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
    name, pools = runtimes.remove(runtime)
    console.say(f"The runtime {name} is removed.")
    for pool in pools:
        console.say(f"At its next start, {pool.label} gets the default runtime instead.")
