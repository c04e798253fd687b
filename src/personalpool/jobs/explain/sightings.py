"""Whether a reason has lasted long enough to give up for. Only queries show that, not the clock."""

from __future__ import annotations

from collections.abc import Iterable

from personalpool.jobs.explain import reasons
from personalpool.jobs.explain.reasons import Reason


class Sightings:
    """The reasons that make waiting pointless if they last, as the queries in a row found them."""

    def __init__(self) -> None:
        self._lasted: set[object] = set()
        self._ends_of_patience: dict[object, float] = {}

    def note(self, found: Iterable[Reason], began: float, ended: float) -> None:
        """A query saw what it found at some time between its beginning and its end."""
        earlier, self._ends_of_patience, self._lasted = self._ends_of_patience, {}, set()
        for reason in found:
            key, patience = reasons.key(reason), reasons.patience(reason)
            if patience is None:
                continue
            end = earlier.get(key, ended + patience)
            self._ends_of_patience[key] = end
            if patience == 0 or began >= end:
                self._lasted.add(key)

    def has_lasted(self, reason: Reason) -> bool:
        return reasons.key(reason) in self._lasted

    @property
    def next_decisive_query(self) -> float:
        """The first time at which a query could show that another reason has lasted."""
        ends = (end for key, end in self._ends_of_patience.items() if key not in self._lasted)
        return min(ends, default=float("inf"))
