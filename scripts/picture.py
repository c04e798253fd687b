"""Write docs/status.svg, from what `pool status` shows on a terminal."""

import os
import pty
import re
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.text import Text

from personalpool import PersonalPool
from personalpool.install import find

WIDTH = 88
SLEEP = {"executable": "/bin/sleep", "arguments": "600"}


def main():
    runtime, shown = find.find().root, bytearray()

    def read(fd):
        shown.extend(data := os.read(fd, 4096))
        return data

    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, TERM="xterm-256color", COLUMNS=str(WIDTH))
        os.environ.pop("NO_COLOR", None)
        with PersonalPool(runtime=runtime, cpus=16, memory="64G", gpus=2) as pool:
            pool.submit(SLEEP | {"request_cpus": 2, "request_memory": "4G"}, 5).wait_for("running")
            pool.submit(SLEEP | {"request_gpus": 1, "request_memory": "8G"}).wait_for("running")
            pool.submit(SLEEP | {"request_cpus": 64})
            pool.submit(SLEEP | {"hold": True}, 2)
            while pool.status().slots[0].jobs < 6:
                time.sleep(0.2)
            pty.spawn([sys.executable, "-m", "personalpool", "status"], read)

    with open(os.devnull, "w") as nowhere:
        console = Console(record=True, width=WIDTH, file=nowhere)
        console.print(Text.from_ansi(shown.decode().replace("\r", "").rstrip()))
    # Rich's template loads a font from the web.
    svg = re.sub(
        r"@font-face \{.*?\}", "", console.export_svg(title="pool status"), flags=re.DOTALL
    )
    Path(__file__).parents[1].joinpath("docs/status.svg").write_text(
        svg.replace("<svg ", '<svg xml:space="preserve" ', 1)
    )


if __name__ == "__main__":
    main()
