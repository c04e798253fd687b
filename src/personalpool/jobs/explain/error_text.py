"""A failed job's error in one line, and which such errors are the same.

`pool why`, a wait's message and the report all group failures by this.
"""

from __future__ import annotations

import re

from personalpool.jobs import result
from personalpool.jobs.result import JobResult

_ANNOUNCES_AN_ERROR = re.compile(r"(?:fatal|error)\b", re.IGNORECASE)
# What differs among the jobs of a sweep: paths, quoted file names, and words with a digit. An
# error's own number is no such word, and a quoted bare name is mostly that of a module or a key.
_PARTICULARS = re.compile(
    r"(?P<kept>\b(?:error|errno|status|code|signal|http) \d+\b|(?<!\w)['\"][a-z_]+['\"])"
    r"""|(?<!\w)'[^']*'|"[^"]*"|(?<!\S)\S*[/\d]\S*""",
    re.IGNORECASE,
)


def of_job(ended: JobResult) -> str:
    """Empty if its stderr is empty, was discarded or has been overwritten."""
    return of_lines(result.artifacts(ended).stderr_tail())


def of_lines(stderr: list[str]) -> str:
    """Its last line, and before it one that begins with "Error": R's last is always the same."""
    lines = [line.strip() for line in stderr if line.strip()]
    announced = [line for line in lines if _ANNOUNCES_AN_ERROR.match(line)]
    return " ".join(dict.fromkeys(announced[-1:] + lines[-1:]))


def likeness(error: str) -> str:
    """Equal for errors that differ only in the particulars of each job."""
    return _PARTICULARS.sub(lambda found: found["kept"] or "*", error)
