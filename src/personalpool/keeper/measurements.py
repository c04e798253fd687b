"""What a pool knows of its past and HTCondor does not: its jobs' true usage, and its faults.

The file has a JSON object on each line. Of several lines on one job, the largest figures count.
"""

from __future__ import annotations

import contextlib
import json
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

FORMAT = 1
_MOST_BYTES = 10**7  # in each of two files


def _file(log_dir: str) -> str:
    return os.path.join(log_dir, "pool-measurements.json")


def add(log_dir: str, **values: object) -> None:
    """A full disk loses the line, and nothing else."""
    with contextlib.suppress(OSError), open(_file(log_dir), "ab", buffering=0) as file:
        file.write(json.dumps({"format": FORMAT, **values}).encode() + b"\n")
        if file.tell() > _MOST_BYTES:
            os.replace(_file(log_dir), _file(log_dir) + ".old")


def read(log_dir: str) -> Iterator[dict[str, Any]]:
    for name in (_file(log_dir) + ".old", _file(log_dir)):
        with contextlib.suppress(OSError), open(name, "rb") as file:
            for line in file:
                with contextlib.suppress(ValueError):
                    if (values := json.loads(line)).get("format") == FORMAT:
                        yield values
