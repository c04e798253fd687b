"""The pool of `pool exec --temp -- pytest`.

Code under test may have found that pool as it was imported. So unmarked tests get it too, or
else a warning: jobs that go there would not be seen.
"""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

from personalpool import AlreadyRunningError, PersonalPool, PersonalPoolState, PoolWarning
from personalpool.system import environ


class Outer:
    def __init__(self, *, is_shared: bool) -> None:
        directory = os.environ.get(environ.OUTER_POOL)
        self._directory = Path(directory) if directory else None
        self._why_not = "xdist's workers would remove each other's jobs there" if is_shared else ""

    def is_its(self, pool: PersonalPool) -> bool:
        return pool.local_dir == self._directory

    def give_up(self, why: str) -> None:
        self._why_not = why

    def pool(self, options: dict[str, Any]) -> PersonalPool | None:
        """The outer pool, or None if none can be used. `options` are those of pytest's flags."""
        if self._directory is None:
            return None
        if not (why := self._why_not or _objection(PersonalPool.open(self._directory, **options))):
            return PersonalPool.attach(self._directory)
        text = (
            f"personal_pool is not the pool of `pool exec --temp`, because {why}. It does not see"
            " jobs that go there, as from a Schedd() that was made at import."
        )
        warnings.warn(PoolWarning(text), stacklevel=1)
        return None


def _objection(pool: PersonalPool) -> str:
    if pool.state is not PersonalPoolState.READY:
        return "that one is not running"
    try:
        pool.start(exist_ok=True)
    except AlreadyRunningError as error:
        return f"pytest's options ask for another ({'; '.join(error.details)})"
    return ""
