"""Writing to a pool's file of measurements, which keeper/measurements.py describes and reads."""

from __future__ import annotations

import contextlib
import json
import os

FORMAT = 1
_MOST_BYTES = 10**7  # in the file of measurements, and again in its predecessor


def measurements_file(log_dir: str) -> str:
    return os.path.join(log_dir, "pool-measurements.json")


def add_measurement(log_dir: str, **values: object) -> None:
    """Append one line. A full disk loses that line, and nothing else."""
    path = measurements_file(log_dir)
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
        file.write(json.dumps({"format": FORMAT, **values}).encode() + b"\n")
        # Another writer may have rotated the file already.
        if file.tell() > _MOST_BYTES and os.path.getsize(path) > _MOST_BYTES:
            os.replace(path, path + ".old")
