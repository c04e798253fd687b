"""The value of `transfer_output_remaps`, which a job's ad holds as it was written."""

from __future__ import annotations

import re

_PAIR = re.compile(r"((?:\\.|[^;=])+)=((?:\\.|[^;])*)")


def parse(text: str) -> dict[str, str]:
    """Each name in the sandbox, with where it goes. A backslash escapes, and the first one wins."""
    remaps: dict[str, str] = {}
    for pair in _PAIR.findall(text):
        name, target = (re.sub(r"\\(.)", r"\1", side.strip()) for side in pair)
        if target:
            remaps.setdefault(name, target)
    return remaps
