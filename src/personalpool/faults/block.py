"""A fault as a block, for `with` and for `async with`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, ContextDecorator
from types import TracebackType

from personalpool.system.waiting import offload


class Fault(ContextDecorator):
    """What `outage` and `frozen` return. With `async with`, neither end blocks the loop."""

    def __init__(self, make: Callable[[], AbstractContextManager[None]]) -> None:
        self._make = make
        self._open: list[AbstractContextManager[None]] = []

    def __enter__(self) -> None:
        block = self._make()
        block.__enter__()
        self._open.append(block)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self._open:
            self._open.pop().__exit__(kind, error, trace)

    async def __aenter__(self) -> None:
        await offload(self.__enter__, undo=lambda: self.__exit__(None, None, None))

    async def __aexit__(self, *exc_info: object) -> None:
        await offload(lambda: self.__exit__(None, None, None))
