"""What an object is to its pool, and the one table of what follows from that."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Relation(enum.Enum):
    BYSTANDER = enum.auto()  # it only knows the directory; so does a fork of any other
    OWNER = enum.auto()  # it started the pool, which ends with its process
    DETACHED = enum.auto()  # the pool is to outlive it
    ATTACHED = enum.auto()  # it has taken up a pool that someone else started


class Reach(enum.Enum):
    """Which running pool an object takes for its own."""

    NONE = enum.auto()
    OWN_LIFE = enum.auto()  # the one that it started, and none that was started since
    ANY_LIFE = enum.auto()


class Rules(NamedTuple):
    start_accepts: Reach  # start() returns at once for such a pool, and refuses another
    after_start: Relation
    stop_ends: Reach  # with force, any life
    after_stop: Relation
    after_restart: Relation  # of a running pool. Any other is a start
    after_detach: Relation
    stops_at_exit: bool


RULES = {
    Relation.BYSTANDER: Rules(
        start_accepts=Reach.NONE,
        after_start=Relation.OWNER,
        stop_ends=Reach.NONE,
        after_stop=Relation.BYSTANDER,
        after_restart=Relation.ATTACHED,
        after_detach=Relation.DETACHED,
        stops_at_exit=False,
    ),
    Relation.OWNER: Rules(
        start_accepts=Reach.OWN_LIFE,
        after_start=Relation.OWNER,
        stop_ends=Reach.OWN_LIFE,
        after_stop=Relation.BYSTANDER,
        after_restart=Relation.OWNER,
        after_detach=Relation.DETACHED,
        stops_at_exit=True,
    ),
    Relation.DETACHED: Rules(
        start_accepts=Reach.OWN_LIFE,
        after_start=Relation.DETACHED,
        stop_ends=Reach.NONE,
        after_stop=Relation.DETACHED,
        after_restart=Relation.DETACHED,
        after_detach=Relation.DETACHED,
        stops_at_exit=False,
    ),
    Relation.ATTACHED: Rules(
        start_accepts=Reach.ANY_LIFE,
        after_start=Relation.OWNER,
        stop_ends=Reach.ANY_LIFE,
        after_stop=Relation.BYSTANDER,
        after_restart=Relation.ATTACHED,
        after_detach=Relation.DETACHED,
        stops_at_exit=False,
    ),
}
