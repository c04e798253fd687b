"""The `pool` command. Typer and rich are used only in this package.

Each command imports what it needs when it runs, so that none pays for the others.
"""

import io
import signal
import sys


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        from personalpool.cli.app import app

        app(prog_name="pool")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
