"""The type of pytest's `personal_pool_factory` fixture."""

from __future__ import annotations

from typing import Protocol

from personalpool.pool import PersonalPool
from personalpool.spec.pool_spec import StartOptions
from personalpool.system.hints import Unpack


class PoolFactory(Protocol):
    """Starts a temporary pool with the options of `PersonalPool.temporary`."""

    def __call__(self, **options: Unpack[StartOptions]) -> PersonalPool: ...
