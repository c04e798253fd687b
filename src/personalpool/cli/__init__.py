"""The `pool` command. Typer and rich are used only in this package.

A command parses its arguments, calls the public API and prints.
"""

import io
import signal
import sys


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        from personalpool.cli.app import build  # here, so that an early Ctrl-C is quiet too

        build(sys.argv[1:])(prog_name="pool")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
