"""What a pool knows of its past and HTCondor does not: its jobs' true usage, and its faults.

The file has a JSON object on each line. A job's lines have `job`, which is its GlobalJobId, and
`memory_kib`, `disk_kib` and `cpu_seconds`. Of several lines on one job, the largest figures count.
A figure of 0 means that it was not measured.
"""

from __future__ import annotations

import contextlib
import json

from personalpool.system.measurement_file import FORMAT, measurements_file

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


def read(log_dir: str, containing: bytes = b"") -> Iterator[dict[str, Any]]:
    """Every line that is whole, the oldest first. Only those `containing` this are parsed."""
    for name in (measurements_file(log_dir) + ".old", measurements_file(log_dir)):
        with contextlib.suppress(OSError), open(name, "rb") as file:
            for line in file:
                if containing not in line:
                    continue
                try:
                    values = json.loads(line)
                except ValueError:
                    continue
                if isinstance(values, dict) and values.get("format") == FORMAT:
                    if "job" in values:
                        values.setdefault("disk_kib", 0)  # 0.3.0 measured no disk
                    yield values
