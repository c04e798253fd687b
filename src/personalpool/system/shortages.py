"""Telling a shortage of descriptors, processes or memory from a fault of what was being used."""

from __future__ import annotations

import contextlib
import errno
import re
from collections.abc import Iterator

from personalpool.errors import PoolError

# By errno: what ran out, and the remedy.
_CAUSES = {
    errno.EMFILE: ("the limit on open files is reached", "Close some, or raise `ulimit -n`."),
    errno.ENFILE: (
        "this machine has too many open files",
        "End some programs, or raise fs.file-max.",
    ),
    errno.EAGAIN: (
        "the limit on processes is reached",
        "End some, or raise `ulimit -u` or the container's limit on pids.",
    ),
    errno.ENOMEM: ("there is too little memory", "Free some, or raise `ulimit -v`."),
    errno.E2BIG: (
        "its command line or its environment is too long",
        "Linux allows 128 KiB for one argument or variable. Put long values in a file, such as"
        " the submit description.",
    ),
}
# How the loader, a shell, Python and the daemons word them. The loader has no text for some.
_REPORTS = {
    errno.ENFILE: r"Too many open files in system|shared object file: Error 23\b",
    errno.EMFILE: r"Too many open files|shared object file: Error 24\b",
    errno.EAGAIN: r"Cannot fork|(fork|clone|BlockingIOError).*Resource temporarily unavailable",
    errno.ENOMEM: r"Cannot allocate memory",
}


def error_for(number: int | None, subject: str) -> PoolError | None:
    """The error if that errno is a shortage, or None. `subject` is like "condor_q cannot run"."""
    if number is None or number not in _CAUSES:
        return None
    cause, remedy = _CAUSES[number]
    return PoolError(f"{subject}: {cause}.", remedy=remedy)


def reported_in(text: str, subject: str) -> PoolError | None:
    """As `error_for`, from what a program that failed has printed."""
    numbers = (number for number, words in _REPORTS.items() if re.search(words, text))
    return error_for(next(numbers, None), subject)


@contextlib.contextmanager
def explained(subject: str) -> Iterator[None]:
    """Turn a shortage into an error that is no `OSError`, and so passes the handlers of those."""
    try:
        yield
    except OSError as error:
        if shortage := error_for(error.errno, subject):
            raise shortage from error
        raise
