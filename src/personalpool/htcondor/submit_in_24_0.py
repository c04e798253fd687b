"""A workaround for the `IndexError` of `htcondor2.Schedd.submit` in the 24.0 series, from 24.0.5.

Before it sends anything, that method reads the last character but one of the queue statement's
arguments. So it fails on `queue`, on `queue 5`, and on every description that is made from a dict.
The same call fails at a site, which is why each use of the workaround comes with a warning.
"""

from __future__ import annotations

import copy
import functools
import warnings
from collections.abc import Callable
from typing import Any

from personalpool.errors import PoolWarning
from personalpool.spec.units import version_tuple

PROBLEM = (
    "htcondor2.Schedd.submit of htcondor 24.0 raises IndexError unless the queue statement has"
    " items or a count above 9. personalpool works around that in its fixtures and `with` blocks,"
    " but the call fails anywhere else."
)
_FEWEST_CHARACTERS = 2
_MARK = "_personalpool_pads_queue_arguments"


def is_affected(version: str) -> bool:
    return (24, 0, 5) <= version_tuple(version) < (24, 1)


def mend_class(schedd_class: Any, has_a_pool: Callable[[], bool]) -> None:
    if not hasattr(schedd_class.submit, _MARK):
        schedd_class.submit = mended(schedd_class.submit, has_a_pool)


def mended(submit: Callable[..., Any], applies: Callable[[], bool]) -> Callable[..., Any]:
    """`submit` is the method of the class `Schedd`, or that of one object."""

    @functools.wraps(submit)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return submit(*args, **kwargs)
        except IndexError:
            if not (applies() and any(map(_is_too_short, [*args, *kwargs.values()]))):
                raise
        remedy = "Install htcondor 24.12, or submit through `import htcondor`."
        warnings.warn(f"{PROBLEM} {remedy}", PoolWarning, stacklevel=2)
        return submit(*map(_padded, args), **{key: _padded(arg) for key, arg in kwargs.items()})

    setattr(call, _MARK, True)
    return call


def _is_too_short(argument: Any) -> bool:
    return hasattr(argument, "getQArgs") and len(argument.getQArgs()) < _FEWEST_CHARACTERS


def _padded(argument: Any) -> Any:
    if not _is_too_short(argument):
        return argument
    description = copy.copy(argument)
    description.getQArgs = lambda: argument.getQArgs().ljust(_FEWEST_CHARACTERS)
    return description
