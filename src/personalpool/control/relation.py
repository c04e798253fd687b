"""What an object is to its pool, and the one table of what follows from that."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Relation(enum.Enum):
    BYSTANDER = enum.auto()  # it only knows the directory; so does a fork of any other
    OWNER = enum.auto()  # it started the pool, which ends with its process
    DETACHED = enum.auto()  # the pool is to outlive it
    ATTACHED = enum.auto()  # it uses a pool that someone else started


class Covers(enum.Enum):
    """To which run of the pool a rule applies."""

    NO_RUN = enum.auto()
    OWN_RUN = enum.auto()  # the one that the object started, and none that was started since
    ANY_RUN = enum.auto()


class Rules(NamedTuple):
    start_accepts: Covers  # start() returns at once for such a pool, and refuses another
    after_start: Relation
    stop_ends: Covers  # with force, any run
    after_stop: Relation
    after_restart: Relation  # of a running pool. Any other is a start
    after_detach: Relation
    stops_at_exit: bool


RULES = {
    Relation.BYSTANDER: Rules(
        start_accepts=Covers.NO_RUN,
        after_start=Relation.OWNER,
        stop_ends=Covers.NO_RUN,
        after_stop=Relation.BYSTANDER,
        after_restart=Relation.ATTACHED,
        after_detach=Relation.DETACHED,
        stops_at_exit=False,
    ),
    Relation.OWNER: Rules(
        start_accepts=Covers.OWN_RUN,
        after_start=Relation.OWNER,
        stop_ends=Covers.OWN_RUN,
        after_stop=Relation.BYSTANDER,
        after_restart=Relation.OWNER,
        after_detach=Relation.DETACHED,
        stops_at_exit=True,
    ),
    Relation.DETACHED: Rules(
        start_accepts=Covers.OWN_RUN,
        after_start=Relation.DETACHED,
        stop_ends=Covers.NO_RUN,
        after_stop=Relation.DETACHED,
        after_restart=Relation.DETACHED,
        after_detach=Relation.DETACHED,
        stops_at_exit=False,
    ),
    Relation.ATTACHED: Rules(
        start_accepts=Covers.ANY_RUN,
        after_start=Relation.OWNER,
        stop_ends=Covers.ANY_RUN,
        after_stop=Relation.BYSTANDER,
        after_restart=Relation.ATTACHED,
        after_detach=Relation.DETACHED,
        stops_at_exit=False,
    ),
}
